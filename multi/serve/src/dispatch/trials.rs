//! What the threads that compile and consult ask of the dispatcher, and tell it, during a race or a dispute.

use super::requests::Dispatch;
use crate::setup::Recalled;
use infermux_runtime::CompileArgs;
use infermux_sched::{CandidateId, CheckId, Event, Nanos, Report};
use infermux_types::Error;
use std::time::Duration;

impl Dispatch {
    /// What a candidate is to be compiled with now.
    pub(crate) fn args(&self, candidate: CandidateId) -> CompileArgs {
        self.dispatcher.lock().models[self.id].candidates[candidate].args.clone()
    }

    pub(crate) fn note_compile_time(&self, candidate: CandidateId, time: Duration) {
        self.dispatcher.lock().models[self.id].candidates[candidate].compile_time = Some(time);
    }

    /// A candidate has not been compiled for its trial, and sleeps on.
    pub(crate) fn skip(&self, candidate: CandidateId, why: Error) {
        let mut state = self.dispatcher.lock();
        state.models[self.id].candidates[candidate].skipped_for = Some(why);
        self.step(state, Event::Skipped { candidate });
    }

    /// How far the race on a candidate's hardware has got.
    pub(crate) fn progress_of_race(&self, candidate: CandidateId) -> Option<Recalled> {
        let model = self.model();
        let state = self.dispatcher.lock();
        let schedule = &state.scheduler[self.id];
        let progress = schedule.progress(candidate)?;
        let versions = model.versions().filter(|&id| model.candidates[candidate].config.competitors.has(id));
        let showings = versions.map(|id| (id, schedule.showing(id))).collect();
        let winner = &state.models[self.id].candidates[progress.winner];
        Some(Recalled { progress, shapes: winner.args.shapes.clone(), compile_time: winner.compile_time, showings })
    }

    /// The processor has given its opinion, or could not.
    pub(crate) fn consulted(&self, check: CheckId, report: Option<Report>, time: Nanos) {
        self.step(self.dispatcher.lock(), Event::Consulted { check, time, report });
    }
}
