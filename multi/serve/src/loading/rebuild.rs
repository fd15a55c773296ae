//! Gives a model new slots on a device that was lost.

use super::LoadedModel;
use crate::background::Work;
use crate::dispatch::Rebuilding;
use infermux_sched::CandidateId;
use infermux_types::{Result, error};
use std::sync::Arc;
use std::time::Duration;

impl LoadedModel {
    pub(super) fn start_rebuild(self: Arc<Self>, id: CandidateId) {
        let this = self.clone();
        let dispatch = self.dispatch.clone();
        let rebuild = move || this.rebuild(id).unwrap_or_else(|error| _ = this.dispatch.give_up(id, error));
        self.spawn_for(id, "rebuild", rebuild, move |error| _ = dispatch.give_up(id, error));
    }

    fn rebuild(&self, id: CandidateId) -> Result<()> {
        let candidate = &self.described().candidates[id];
        if let Some(supervisor) = &candidate.supervisor {
            supervisor.replace_faulty_child(|| self.dispatch.is_in_use(candidate.config.domain));
        }
        let Rebuilding { count, old_model, slots, last_error } = self.dispatch.begin_rebuild(id);
        // A probe that hangs keeps its thread, so their number must be bounded.
        if self.context().outstanding.count(Work::MayHang(id)) > 2 * slots + 2 {
            return Err(last_error.unwrap_or_else(|| error!(Lost, "its earlier runs are still hung")));
        }
        // New slots may be all that it takes, and compiling can take minutes, so the two are tried in turn.
        if old_model.filter(|_| count % 2 == 1).is_some_and(|model| self.activate(id, model, Duration::ZERO).is_ok()) {
            return Ok(());
        }
        if self.described().options.holds_files || candidate.config.version > 0 {
            let model = self.files_of(id)?.with_original(|path| self.compile_candidate(id, path))?;
            return self.activate(id, model, Duration::ZERO);
        }
        let check_files = || {
            candidate.files.check_unchanged().inspect_err(|why| {
                if self.dispatch.keep_out(id) {
                    tracing::warn!("{} stays out of service: {why}", candidate.label);
                }
            })
        };
        check_files()?;
        let model = self.compile_candidate(id, candidate.args.path.as_ref())?;
        // A file may have been replaced just before the plugin opened it.
        check_files()?;
        self.activate(id, model, Duration::ZERO)
    }
}
