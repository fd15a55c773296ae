//! The rules that a user can name. Each answers the same few questions.

use super::adaptive::Adaptive;
use super::offer::{Backlog, Offer, Pick};
use super::priority;
use super::round_robin::RoundRobin;
use crate::ids::CandidateId;
use crate::message::PolicyKind;
use crate::requests::Lane;
use crate::set::CandidateSet;
use crate::view::View;

#[derive(Debug)]
pub(super) enum Rule {
    Adaptive(Box<Adaptive>),
    Priority,
    RoundRobin(RoundRobin),
}

impl Rule {
    pub(super) fn new(kind: PolicyKind, candidates: usize) -> Self {
        match kind {
            PolicyKind::Adaptive { for_latency } => Self::Adaptive(Box::new(Adaptive::new(candidates, for_latency))),
            PolicyKind::Priority => Self::Priority,
            PolicyKind::RoundRobin => Self::RoundRobin(RoundRobin::new(candidates)),
        }
    }

    /// Chooses a free candidate and one request of the lane, unless it is better to wait.
    pub(super) fn pick(&mut self, view: View, offer: Offer, lane: &Lane) -> Option<Pick> {
        let candidate = match self {
            Self::Adaptive(adaptive) => return adaptive.pick(view, offer, lane),
            Self::Priority => priority::first(view, offer.takers()),
            Self::RoundRobin(turns) => turns.pick(view, offer),
        };
        candidate.map(|candidate| Pick::one(candidate, 0))
    }

    /// Chooses the candidate whose memory domain the next request is lent.
    pub(super) fn lend(
        &mut self,
        view: View,
        among: CandidateSet,
        backlog: Backlog,
        size: Option<f64>,
    ) -> Option<CandidateId> {
        let candidate = match self {
            Self::Adaptive(adaptive) => adaptive.lend(view, among, backlog, size),
            Self::Priority => None,
            Self::RoundRobin(turns) => turns.lend(view, among),
        };
        candidate.or_else(|| priority::lend(view, among, backlog))
    }

    pub(super) fn adaptive(&self) -> Option<&Adaptive> {
        if let Self::Adaptive(adaptive) = self { Some(adaptive) } else { None }
    }

    pub(super) fn adaptive_mut(&mut self) -> Option<&mut Adaptive> {
        if let Self::Adaptive(adaptive) = self { Some(adaptive) } else { None }
    }
}
