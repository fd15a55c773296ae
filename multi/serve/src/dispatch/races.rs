//! Carries out the scheduler's decisions about races: to compile a candidate, to release one, and to remember the winner.

use super::effects::Deferred;
use super::records::{Entry, ModelRecord, SlowJob};
use super::requests::Queue;
use crate::setup::Recalled;
use infermux_runtime::{CompileArgs, Inputs as _};
use infermux_sched::{Action, CandidateId, NEVER, RequestId};
use infermux_types::Shape;
use std::time::Duration;

pub(super) fn handle(record: &mut ModelRecord, action: Action) -> Deferred {
    let outlets = record.outlets.clone();
    match action {
        Action::Compile { candidate, like } => {
            if let Some(like) = like {
                record.candidates[candidate].args.shapes = shapes_of(record, like);
            }
            Deferred::SlowJob { outlets, job: SlowJob::Compile(candidate) }
        }
        Action::Release { candidate } => {
            let candidate = &mut record.candidates[candidate];
            Deferred::Release { model: candidate.model.take(), workers: std::mem::take(&mut candidate.workers) }
        }
        Action::Decided { candidate } => Deferred::SlowJob { outlets, job: SlowJob::Remember(candidate) },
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

    pub(crate) fn postpone_races(&self, patience: Duration) {
        self.dispatcher.lock().scheduler[self.id].postpone_races(patience.as_nanos().try_into().unwrap_or(NEVER));
    }

    /// The result of the race on a candidate's hardware, unless it has begun again or had no challenger.
    pub(crate) fn result_of_race(&self, candidate: CandidateId) -> Option<Recalled> {
        let model = self.model();
        let state = self.dispatcher.lock();
        let schedule = &state.scheduler[self.id];
        let choice = schedule.choice(candidate)?;
        let engines = model.listed().filter(|&id| model.candidates[candidate].config.competitors.has(id));
        let showings: Vec<_> = engines.map(|id| (id, schedule.showing(id))).collect();
        let winner = &state.models[self.id].candidates[choice.winner];
        let (shapes, compile_time) = (winner.args.shapes.clone(), winner.compile_time);
        let has_had_challengers = showings.iter().any(|(_, showing)| showing.rate.or(showing.difference).is_some());
        has_had_challengers.then_some(Recalled { choice, shapes, compile_time, showings })
    }
}
