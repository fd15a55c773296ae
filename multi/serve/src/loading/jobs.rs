//! What the dispatcher has others do, since it takes time.

use super::LoadedModel;
use super::compile::Occasion;
use crate::background::{Niceness, Work};
use crate::dispatch::SlowJob;
use infermux_sched::CandidateId;
use std::io;
use std::sync::Arc;

impl LoadedModel {
    pub(super) fn start_job(self: Arc<Self>, job: SlowJob) {
        match job {
            SlowJob::Compile { candidate, is_trial } => {
                self.start_compiling(candidate, if is_trial { Occasion::Trial } else { Occasion::Late })
            }
            SlowJob::Rebuild(candidate) => self.start_rebuild(candidate),
            SlowJob::Remember(candidate) => {
                let this = self.clone();
                let remember = move || this.save_race(candidate).unwrap_or_else(|why| tracing::info!("{why}"));
                self.spawn("infermux-cache".into(), Niceness::default(), Work::Sure, remember, drop);
            }
            SlowJob::Consult(check, against) => self.start_consulting(check, against),
        }
    }

    /// Writes down how far the race on a candidate's hardware has got.
    pub(crate) fn save_race(&self, candidate: CandidateId) -> io::Result<()> {
        let model = self.described();
        let competitors = model.candidates[candidate].config.competitors;
        let records = model.records.iter().find(|records| competitors.has(records.first));
        let records = records.ok_or_else(|| match model.candidates[candidate].config.may_sleep {
            true => io::Error::other("there is no cache folder: set cache_dir"),
            false => io::Error::other("the model's files cannot be kept open, perhaps because there are over 16"),
        })?;
        let saved = records.save(&model.candidates, || self.dispatch.progress_of_race(candidate));
        saved
            .map_err(|why| io::Error::other(format!("cannot save the choice in {}: {why}", records.folder().display())))
    }
}
