//! What the dispatcher has others do, since it takes time.

use super::LoadedModel;
use crate::background::{Niceness, Work};
use crate::dispatch::SlowJob;
use crate::setup;
use std::sync::Arc;

impl LoadedModel {
    pub(super) fn start_job(self: Arc<Self>, job: SlowJob) {
        match job {
            SlowJob::Compile(candidate) => self.start_compiling(candidate, true),
            SlowJob::Rebuild(candidate) => self.start_rebuild(candidate),
            SlowJob::Remember(candidate) => {
                let Some(result) = self.queue.result_of_race(candidate) else { return };
                let this = self.clone();
                let remember = move || setup::remember(&this.described().candidates, &this.described().options, result);
                self.spawn("infermux-cache".into(), Niceness::default(), Work::Sure, remember, drop);
            }
            SlowJob::Consult(check, against) => self.start_consulting(check, against),
        }
    }
}
