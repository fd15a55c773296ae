//! Carries out the scheduler's decisions about races: to compile a candidate, to release one, and to remember their progress.

use super::effects::Deferred;
use super::records::{Entry, ModelRecord, SlowJob};
use super::requests::Queue;
use crate::setup::Recalled;
use infermux_runtime::{CompileArgs, Inputs as _};
use infermux_sched::{Action, CandidateId, Event, RequestId};
use infermux_types::{Error, Shape};
use std::time::Duration;

pub(super) fn handle(record: &mut ModelRecord, action: Action) -> Deferred {
    let outlets = record.outlets.clone();
    match action {
        Action::Compile { candidate, like, is_trial } => {
            if let Some(like) = like {
                record.candidates[candidate].args.shapes = shapes_of(record, like);
            }
            Deferred::SlowJob { outlets, job: SlowJob::Compile { candidate, is_trial } }
        }
        Action::Release { candidate } => {
            let candidate = &mut record.candidates[candidate];
            Deferred::Release { model: candidate.model.take(), workers: std::mem::take(&mut candidate.workers) }
        }
        Action::Save { candidate } => Deferred::SlowJob { outlets, job: SlowJob::Remember(candidate) },
        _ => unreachable!("it is not about a race"),
    }
}

fn shapes_of(record: &ModelRecord, request: RequestId) -> Vec<(String, Shape)> {
    let inputs = match &record.entries[request] {
        Entry::Request(request) => request.submission.lease.inputs(),
        Entry::Part(part) => &part.part.inputs,
    };
    let specs = record.outlets.model().interface().required_inputs().iter().enumerate();
    let shape = |index| Shape::new(inputs.tensor(index).shape()).expect("a tensor has it");
    specs.map(|(index, spec)| (spec.name().into(), shape(index))).collect()
}

impl Queue {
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
}
