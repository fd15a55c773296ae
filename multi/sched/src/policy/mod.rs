//! Which device gets which request. Each policy answers the same few questions.

mod adaptive;
mod priority;
mod round_robin;

use crate::candidate::Candidate;
use crate::model::Lane;
use crate::{CandidateId, CandidateSet, Nanos};
use adaptive::Adaptive;
pub(crate) use adaptive::{Promises, WORTH_A_MOVE};
use round_robin::RoundRobin;

/// How to choose among devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// By measured speed, leaving out devices that do not help.
    Adaptive {
        /// Never hold a request longer than it must be held, even to finish more of them.
        for_latency: bool,
    },
    /// The first device in the list that has a free slot.
    Priority,
    /// Each device in turn, waiting for it if need be.
    RoundRobin,
}

/// Why a working device is given nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unused {
    /// It does not raise throughput. Both are in requests a second.
    DoesNotHelp {
        /// Throughput with it.
        with: f64,
        /// Throughput without it.
        without: f64,
        /// Whether a trial delivered these, or they were worked out from the devices' service times.
        measured: bool,
    },
    /// The others finish every request sooner.
    NotNeeded,
    /// Other models have a better claim to its hardware.
    Taken,
    /// With several models at work, it slows the other devices by more than it adds.
    SlowsOthers,
}

/// How much work there is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    /// Submitted and not ended.
    pub(crate) requests: usize,
    /// Units that are computing.
    pub(crate) computing: usize,
    pub(crate) busy: CandidateSet,
}

/// A device with a free slot, and the place in its lane of the request to give it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pick {
    pub(crate) candidate: CandidateId,
    pub(crate) position: usize,
    /// How many it takes from there on, as one batch.
    pub(crate) count: usize,
}

impl Pick {
    pub(crate) fn one(candidate: CandidateId, position: usize) -> Self {
        Self { candidate, position, count: 1 }
    }
}

/// What a policy may choose from, for one lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    /// At least one of these is free.
    pub(crate) choices: CandidateSet,
    pub(crate) free: CandidateSet,
    pub(crate) busy: CandidateSet,
    pub(crate) sizes_vary: bool,
    /// Requests are missing their deadlines, so an idle device is a waste.
    pub(crate) is_overloaded: bool,
}

/// The size of the request at a place in a lane.
type Sizes<'a> = &'a dyn Fn(usize) -> f64;

/// How many requests are on their way to a device's memory domain, and are not yet on a slot.
type Backlog<'a> = &'a dyn Fn(&Candidate) -> usize;

#[derive(Debug)]
pub(crate) enum Chooser {
    Adaptive(Box<Adaptive>),
    Priority,
    RoundRobin(RoundRobin),
}

impl Chooser {
    pub(crate) fn new(policy: Policy, candidates: usize) -> Self {
        match policy {
            Policy::Adaptive { for_latency } if candidates > 1 => {
                Self::Adaptive(Box::new(Adaptive::new(candidates, for_latency)))
            }
            Policy::RoundRobin => Self::RoundRobin(RoundRobin::new(candidates)),
            Policy::Adaptive { .. } | Policy::Priority => Self::Priority,
        }
    }

    /// Chooses for a lane of `length` requests.
    #[inline]
    pub(crate) fn pick(
        &mut self,
        now: Nanos,
        candidates: &[Candidate],
        offer: Offer,
        length: usize,
        sizes: Sizes,
    ) -> Option<Pick> {
        let candidate = match self {
            Self::Adaptive(adaptive) => return adaptive.pick(now, candidates, offer, length, sizes),
            Self::Priority => priority::first(candidates, offer.choices & offer.free),
            Self::RoundRobin(turns) => turns.pick(candidates, offer.choices, offer.free),
        };
        candidate.map(|candidate| Pick::one(candidate, 0))
    }

    /// Chooses a device for a lane whose requests can be joined, and the size that it should take. `full` has the size
    /// of each one's largest batch.
    pub(crate) fn share(
        &mut self,
        now: Nanos,
        candidates: &[Candidate],
        mut offer: Offer,
        lane: &Lane,
        full: &[f64],
        promises: &mut Promises,
    ) -> Option<(CandidateId, f64)> {
        let length = lane.requests.len();
        let known = offer
            .choices
            .iter()
            .filter(|&candidate| candidates[candidate].service.is_known())
            .collect::<CandidateSet>();
        // A device that is alone still has its units to share among.
        let is_by_forecast = self.is_adaptive() || candidates.len() == 1;
        if is_by_forecast && !known.is_empty() && (length > 1 || !promises.is_empty()) {
            offer.choices = known;
            return adaptive::share(now, candidates, offer, lane, full, promises);
        }
        let pick = self.pick(now, candidates, offer, length, &|position| lane.requests[position].size);
        if pick.is_none() && is_by_forecast && !known.is_empty() {
            offer.choices = known;
            return adaptive::share(now, candidates, offer, lane, full, promises);
        }
        pick.map(|pick| (pick.candidate, f64::INFINITY))
    }

    /// Chooses the device, among at least one, whose memory domain the next request is lent.
    pub(crate) fn lend(
        &mut self,
        now: Nanos,
        candidates: &[Candidate],
        choices: CandidateSet,
        backlog: Backlog,
        size: Option<f64>,
    ) -> CandidateId {
        let candidate = match self {
            Self::Adaptive(adaptive) => adaptive.lend(now, candidates, choices, backlog, size),
            Self::Priority => None,
            Self::RoundRobin(turns) => turns.lend(candidates, choices),
        };
        candidate.unwrap_or_else(|| priority::lend(candidates, choices, backlog))
    }

    /// One of `others` that is worth a copy, to take a request that has so many `ahead` of it at `home`.
    pub(crate) fn rescue(
        &self,
        now: Nanos,
        candidates: &[Candidate],
        home: CandidateSet,
        others: CandidateSet,
        ahead: usize,
        size: f64,
    ) -> Option<CandidateId> {
        self.adaptive().and_then(|_| adaptive::rescue(now, candidates, home, others, ahead, size))
    }

    /// The choices, where more are `expected` to be verified soon. A fixed policy waits for those as it was told to.
    pub(crate) fn with_expected(
        &self,
        candidates: &[Candidate],
        choices: CandidateSet,
        expected: CandidateSet,
    ) -> CandidateSet {
        match self {
            Self::Adaptive(_) => choices,
            Self::RoundRobin(_) => choices | expected,
            Self::Priority => priority::first(candidates, choices | expected)
                .filter(|&first| expected.has(first))
                .map_or(choices, CandidateSet::only),
        }
    }

    /// The devices that are worth using.
    pub(crate) fn wanted(&self) -> CandidateSet {
        self.adaptive().map_or(CandidateSet::ALL, Adaptive::wanted)
    }

    pub(crate) fn unused(
        &self,
        candidates: &[Candidate],
        healthy: CandidateSet,
        candidate: CandidateId,
    ) -> Option<Unused> {
        self.adaptive()?.unused(candidates, healthy, candidate)
    }

    /// Time has passed under this load, with other models busy on some of the hardware.
    #[inline]
    pub(crate) fn advance(&mut self, now: Nanos, load: Load, others: CandidateSet) {
        if let Self::Adaptive(adaptive) = self {
            adaptive.advance(now, load, others);
        }
    }

    /// Whether other models are active on its hardware.
    pub(crate) fn set_sharing(&mut self, is_sharing: bool) {
        if let Self::Adaptive(adaptive) = self {
            adaptive.set_sharing(is_sharing);
        }
    }

    pub(crate) fn slowdown(&self, culprit: CandidateId, victim: CandidateId) -> Option<Slowdown> {
        self.adaptive()?.slowdown(culprit, victim)
    }

    /// Whether it may be told to leave a device out. The others do as the user has said.
    pub(crate) fn is_adaptive(&self) -> bool {
        self.adaptive().is_some()
    }

    /// A run has succeeded. Its candidate's record already says so.
    pub(crate) fn observe(&mut self, now: Nanos, candidates: &[Candidate], healthy: CandidateSet, timing: Timing) {
        if let Self::Adaptive(adaptive) = self {
            adaptive.observe(now, candidates, healthy, timing);
        }
    }

    /// Which of the `idle` devices to time with a scratch request.
    #[inline]
    pub(crate) fn survey(
        &mut self,
        now: Nanos,
        candidates: &[Candidate],
        idle: CandidateSet,
        load: Load,
    ) -> CandidateSet {
        match self {
            Self::Adaptive(adaptive) => adaptive.survey(now, candidates, idle, load),
            _ => CandidateSet::EMPTY,
        }
    }

    pub(crate) fn survey_failed(&mut self, now: Nanos, candidate: CandidateId) {
        if let Self::Adaptive(adaptive) = self {
            adaptive.survey_failed(now, candidate);
        }
    }

    fn adaptive(&self) -> Option<&Adaptive> {
        if let Self::Adaptive(adaptive) = self { Some(adaptive) } else { None }
    }
}

/// One successful run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) candidate: CandidateId,
    /// How long it held a unit.
    pub(crate) service: f64,
    pub(crate) weight: f64,
    /// How many typical requests the application gets from it.
    pub(crate) delivered: f64,
}

/// The factor by which one device's being busy lengthens another's runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slowdown {
    pub(crate) logarithm: f64,
    pub(crate) deviation: f64,
}
