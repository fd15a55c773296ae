//! One challenger's meeting with the incumbent: it compiles, is verified, and is then timed in rounds.

use super::rounds::{Result, Rounds, Sample};
use crate::ids::CandidateId;
use crate::situation::Situation;
use crate::time::{MILLISECOND, Nanos};
use crate::view::View;

// These were tuned on `RTEN` and software Vulkan, the slowest engines of `make bench`.
/// A challenger whose checks take this many times as long as the incumbent's runs, and this much more, gets no requests.
/// Checks run beside real runs, which may double their time, and keep each of their threads waiting for time slices.
const FAR_BEHIND: f64 = 4.0;
const WAITING: f64 = 20.0 * MILLISECOND as f64;
/// On the processor, a first run that takes longer than this is not merely cold.
const COLD_RUN: f64 = 100.0 * MILLISECOND as f64;
/// A challenger gets no requests if one would take more than this share of its deadline there, and longer than now.
const SHARE_OF_DEADLINE: f64 = 0.5;
/// One that refuses or fails so many requests in a row would never finish its turn.
const MOST_DECLINED: u32 = 8;

#[derive(Debug)]
pub(super) struct Challenge {
    pub(super) challenger: CandidateId,
    began: Nanos,
    stage: Stage,
    declined_in_a_row: u32,
}

#[derive(Debug)]
enum Stage {
    Preparing,
    Timing(Box<Rounds>),
    Timed(Result),
}

/// How a challenge ends.
pub(super) enum Ending {
    Timed(Result),
    /// Its checks alone show that it cannot win, with any settings.
    FarBehind(Result),
    /// It does not work, or its answers differ.
    Failed,
    /// It works, but cannot be timed on this traffic.
    Untimed,
}

impl Challenge {
    pub(super) fn new(challenger: CandidateId, began: Nanos) -> Self {
        Self { challenger, began, stage: Stage::Preparing, declined_in_a_row: 0 }
    }

    pub(super) fn is_challengers_turn(&self) -> bool {
        matches!(&self.stage, Stage::Timing(rounds) if rounds.is_challengers_turn())
    }

    /// Takes in a run of whichever has its turn.
    pub(super) fn timed(&mut self, view: View, incumbent: CandidateId, sample: Sample) {
        if let Stage::Timing(rounds) = &mut self.stage
            && let Some(result) = rounds.add(sample, view.cost(incumbent))
        {
            self.stage = Stage::Timed(result);
        }
    }

    pub(super) fn answered(&mut self, id: CandidateId, has_succeeded: bool) {
        if id == self.challenger {
            self.declined_in_a_row = if has_succeeded { 0 } else { self.declined_in_a_row + 1 };
        }
    }

    /// `parallel` requests could be running at once, and each is `allowed` so much time.
    pub(super) fn follow(
        &mut self,
        at: &Situation,
        incumbent: CandidateId,
        parallel: f64,
        allowed: Nanos,
    ) -> Option<Ending> {
        let (view, id) = (at.view, self.challenger);
        if view.availability().compiling.has(id) {
            return None;
        }
        let may_wait = view.devices[id].is_ready() && matches!(self.stage, Stage::Preparing);
        if !view.availability().working.has(id) && !may_wait || at.clearance.left_out.has(id) {
            return Some(Ending::Failed);
        }
        match self.stage {
            Stage::Timed(result) => return Some(Ending::Timed(result)),
            Stage::Timing(_) => return (self.declined_in_a_row >= MOST_DECLINED).then_some(Ending::Untimed),
            Stage::Preparing => {}
        }
        let (own, theirs, is_verified) = (view.cost(id), view.cost(incumbent), at.clearance.cleared.has(id));
        let is_warm = is_verified || view.candidates()[id].is_processor && own.usual() > COLD_RUN;
        // Its times from before may be those of far larger requests.
        let has_run = view.slots(id).last_finished() >= self.began;
        if is_warm && has_run && own.alone() > FAR_BEHIND * theirs.alone() + WAITING {
            let incumbents_rate = parallel.min(view.units(incumbent) as f64) / theirs.usual();
            let challengers_rate = incumbents_rate * theirs.alone() / own.alone();
            return Some(Ending::FarBehind(Result { incumbents_rate, challengers_rate, challenger_wins: false }));
        }
        if is_verified && own.usual() <= (SHARE_OF_DEADLINE * allowed as f64).max(2.0 * theirs.usual()) {
            (self.stage, self.declined_in_a_row) = (Stage::Timing(Box::new(Rounds::new())), 0);
            return None;
        }
        (is_verified || at.clearance.uncheckable.has(id)).then_some(Ending::Untimed)
    }
}
