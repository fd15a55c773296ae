//! How much time may go to trials. It is earned by computing, so a short program pays nothing.

use super::standby::Standby;
use crate::ids::CandidateId;
use crate::set::CandidateSet;
use crate::time::{MILLISECOND, Nanos};
use crate::view::View;

/// Of the time for which the model has computed.
const SHARE: f64 = 0.03;
/// So many refits may be unpaid. Traffic that keeps changing then gets them only as fast as they are earned.
const REFITS_ON_CREDIT: f64 = 2.0;

// These were measured with ONNX Runtime and OpenVINO on the models of `make bench`.
/// A version that has never compiled is taken to need so many times as long as the quickest that has, and this much more.
const UNKNOWN_COMPILE: Nanos = 4;
const LOADING: Nanos = 100 * MILLISECOND;
/// What its checks and its turns lose: so many of the incumbent's runs, and this much more.
const RUNS_LOST: f64 = 8.0;
const RUNS_LOST_TO_AN_APPROXIMATION: f64 = 24.0;
const TIME_LOST: f64 = 100.0 * MILLISECOND as f64;

/// When the selector tries other candidates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    /// It only fits the incumbent's division of the cores to the traffic.
    Never,
    /// Once the model has earned each trial.
    #[default]
    WithinBudget,
    /// Whatever they cost.
    AtOnce,
}

/// Why a candidate is tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// It might be faster. That is paid for in advance.
    Explore,
    /// The incumbent was chosen for other traffic, and waiting would cost more than the trial.
    Refit,
}

/// In nanoseconds.
#[derive(Debug, Default)]
pub(super) struct Budget {
    pub(super) savings: f64,
    refit_debt: f64,
}

impl Budget {
    /// Nothing is saved up while there is nothing left to try, or a later race would have no limit.
    pub(super) fn earn(&mut self, computed: f64, has_more_to_try: bool) {
        self.refit_debt = (self.refit_debt - SHARE * computed).max(0.0);
        self.savings += if has_more_to_try { SHARE * computed } else { 0.0 };
    }

    pub(super) fn allows(&self, purpose: Purpose, cost: f64) -> bool {
        match purpose {
            Purpose::Explore => self.savings >= cost,
            Purpose::Refit => self.refit_debt <= REFITS_ON_CREDIT * cost,
        }
    }

    /// A cost below zero is a refund.
    pub(super) fn charge(&mut self, purpose: Purpose, cost: f64) {
        match purpose {
            Purpose::Explore => self.savings -= cost,
            Purpose::Refit => self.refit_debt += cost,
        }
    }
}

/// What it should cost to compile, verify and time a challenger.
pub(super) fn estimate(view: View, standbys: &[Standby], incumbent: CandidateId, challenger: CandidateId) -> f64 {
    let (candidates, config) = (view.candidates(), view.candidates()[challenger]);
    let quickest = |among: CandidateSet| among.iter().filter_map(|id| standbys[id].compile_time).min();
    let guess = || UNKNOWN_COMPILE * quickest(config.competitors).unwrap_or(0) + LOADING + config.conversion_time;
    let compiling = match view.availability().asleep.has(challenger) {
        true => quickest(candidates.same_version(challenger)).unwrap_or_else(guess),
        false => 0,
    };
    let runs = if candidates.approximations().has(challenger) { RUNS_LOST_TO_AN_APPROXIMATION } else { RUNS_LOST };
    let run = Some(view.cost(incumbent)).filter(|cost| cost.is_known()).map_or(0.0, |cost| cost.alone());
    compiling as f64 + runs * run + TIME_LOST
}
