//! Sharing's own record of one model.

use crate::rate::Rate;
use crate::set::CandidateSet;
use crate::time::Nanos;

#[derive(Debug)]
pub(super) struct User {
    /// The candidates whose hardware, or fault domain, another model has too.
    pub(super) shared: CandidateSet,
    /// For each candidate, the requests that have started there.
    pub(super) given: Vec<Rate>,
}

impl User {
    /// What it has been getting in all, in requests a nanosecond.
    pub(super) fn rate(&self, now: Nanos) -> f64 {
        self.given.iter().map(|given| given.at(now)).sum()
    }
}
