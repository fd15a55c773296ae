//! Carries out the scheduler's decisions about engines: to compile one, to let it go, and to remember the winner.

use super::effects::Deferred;
use super::records::{Entry, ModelRecord, SlowJob};
use super::requests::Queue;
use crate::setup::Recalled;
use infermux_runtime::{CompileArgs, Inputs as _};
use infermux_sched::{Action, CandidateId, NEVER, RequestId};
use infermux_types::Shape;
use std::time::Duration;

#[cold]
pub(super) fn handle(record: &mut ModelRecord, action: Action) -> Deferred {
    let outlets = record.outlets.clone();
    match action {
        Action::Compile { candidate, workers, like } => {
            record.candidates[candidate].args = tuned_args(record, candidate, workers, like);
            Deferred::SlowJob { outlets, job: SlowJob::Compile(candidate) }
        }
        Action::Release { candidate } => {
            record.brief.set(candidate, false);
            let candidate = &mut record.candidates[candidate];
            Deferred::Release { model: candidate.model.take(), workers: std::mem::take(&mut candidate.workers) }
        }
        Action::Decided { candidate } => Deferred::SlowJob { outlets, job: SlowJob::Remember(candidate) },
        _ => unreachable!("it is not about engines"),
    }
}

fn tuned_args(record: &ModelRecord, id: CandidateId, workers: Option<usize>, like: Option<RequestId>) -> CompileArgs {
    let model = record.outlets.model();
    let mut args = model.candidates[model.engine_of(id)].args.clone();
    args.workers = workers.or(args.workers);
    if let Some(like) = like {
        let inputs = match &record.entries[like] {
            Entry::Request(request) => request.submission.lease.inputs(),
            Entry::Part(part) => &part.part.inputs,
        };
        let specs = model.interface().required_inputs().iter().enumerate();
        let shape = |index| Shape::new(inputs.tensor(index).shape()).expect("a tensor has it");
        args.shapes = specs.map(|(index, spec)| (spec.name().into(), shape(index))).collect();
    }
    args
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

    /// The result of the race on a candidate's hardware, unless it has begun again or had no entrant.
    pub(crate) fn result_of_race(&self, candidate: CandidateId) -> Option<Recalled> {
        let model = self.model();
        let state = self.dispatcher.lock();
        let schedule = &state.scheduler[self.id];
        let choice = schedule.choice(candidate)?;
        let engines = model.listed().filter(|&id| model.candidates[candidate].config.rivals.has(id));
        let showings: Vec<_> = engines.map(|id| (id, schedule.showing(id))).collect();
        let winner = &state.models[self.id].candidates[choice.winner];
        let (shapes, compile_time) = (winner.args.shapes.clone(), winner.compile_time);
        let has_had_entrants = showings.iter().any(|(_, showing)| showing.rate.or(showing.difference).is_some());
        has_had_entrants.then_some(Recalled { choice, shapes, compile_time, showings })
    }
}
