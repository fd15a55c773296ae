//! What a rule is asked, and what it answers.

use crate::ids::CandidateId;
use crate::set::CandidateSet;

/// What a rule may choose from, for one lane.
#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    /// The candidates that suit the lane.
    pub(super) suited: CandidateSet,
    pub(super) free: CandidateSet,
}

impl Offer {
    pub(super) fn takers(self) -> CandidateSet {
        self.suited & self.free
    }
}

/// A candidate with a free slot, and the requests of a lane to give it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pick {
    pub(crate) candidate: CandidateId,
    pub(crate) position: usize,
    /// How many it takes from there on, as one batch.
    pub(crate) count: usize,
}

impl Pick {
    pub(super) fn one(candidate: CandidateId, position: usize) -> Self {
        Self { candidate, position, count: 1 }
    }
}

/// How many requests are on their way to a candidate's memory domain, and are not yet on a slot.
pub(super) type Backlog<'a> = &'a dyn Fn(CandidateId) -> usize;
