//! Which device gets which request. Each policy answers the same few questions.

mod adaptive;
mod priority;
mod round_robin;

use crate::member::Member;
use crate::model::Lane;
use crate::{MemberId, MemberSet, Nanos};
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
    pub(crate) busy: MemberSet,
}

/// A device with a free slot, and the place in its lane of the request to give it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pick {
    pub(crate) member: MemberId,
    pub(crate) position: usize,
    /// How many it takes from there on, as one batch.
    pub(crate) count: usize,
}

impl Pick {
    pub(crate) fn one(member: MemberId, position: usize) -> Self {
        Self { member, position, count: 1 }
    }
}

/// What a policy may choose from, for one lane.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    /// At least one of these is free.
    pub(crate) candidates: MemberSet,
    pub(crate) free: MemberSet,
    pub(crate) busy: MemberSet,
    pub(crate) sizes_vary: bool,
    /// Requests are missing their deadlines, so an idle device is a waste.
    pub(crate) is_overloaded: bool,
}

/// The size of the request at a place in a lane.
type Sizes<'a> = &'a dyn Fn(usize) -> f64;

/// How many requests are on their way to a device's memory domain, and are not yet on a slot.
type Backlog<'a> = &'a dyn Fn(&Member) -> usize;

#[derive(Debug)]
pub(crate) enum Chooser {
    Adaptive(Box<Adaptive>),
    Priority,
    RoundRobin(RoundRobin),
}

impl Chooser {
    pub(crate) fn new(policy: Policy, members: usize) -> Self {
        match policy {
            Policy::Adaptive { for_latency } if members > 1 => {
                Self::Adaptive(Box::new(Adaptive::new(members, for_latency)))
            }
            Policy::RoundRobin => Self::RoundRobin(RoundRobin::new(members)),
            Policy::Adaptive { .. } | Policy::Priority => Self::Priority,
        }
    }

    /// Chooses for a lane of `length` requests.
    #[inline]
    pub(crate) fn pick(
        &mut self,
        now: Nanos,
        members: &[Member],
        offer: Offer,
        length: usize,
        sizes: Sizes,
    ) -> Option<Pick> {
        let member = match self {
            Self::Adaptive(adaptive) => return adaptive.pick(now, members, offer, length, sizes),
            Self::Priority => priority::first(members, offer.candidates & offer.free),
            Self::RoundRobin(turns) => turns.pick(members, offer.candidates, offer.free),
        };
        member.map(|member| Pick::one(member, 0))
    }

    /// Chooses a device for a lane whose requests can be joined, and the size that it should take. `full` has the size
    /// of each one's largest batch.
    pub(crate) fn share(
        &mut self,
        now: Nanos,
        members: &[Member],
        mut offer: Offer,
        lane: &Lane,
        full: &[f64],
        promises: &mut Promises,
    ) -> Option<(MemberId, f64)> {
        let length = lane.requests.len();
        let known = offer.candidates.iter().filter(|&member| members[member].service.is_known()).collect::<MemberSet>();
        // A device that is alone still has its units to share among.
        let is_by_forecast = self.is_adaptive() || members.len() == 1;
        if is_by_forecast && !known.is_empty() && (length > 1 || !promises.is_empty()) {
            offer.candidates = known;
            return adaptive::share(now, members, offer, lane, full, promises);
        }
        let pick = self.pick(now, members, offer, length, &|position| lane.requests[position].size);
        if pick.is_none() && is_by_forecast && !known.is_empty() {
            offer.candidates = known;
            return adaptive::share(now, members, offer, lane, full, promises);
        }
        pick.map(|pick| (pick.member, f64::INFINITY))
    }

    /// Chooses the device, among at least one, whose memory domain the next request is lent.
    pub(crate) fn lend(
        &mut self,
        now: Nanos,
        members: &[Member],
        candidates: MemberSet,
        backlog: Backlog,
        size: Option<f64>,
    ) -> MemberId {
        let member = match self {
            Self::Adaptive(adaptive) => adaptive.lend(now, members, candidates, backlog, size),
            Self::Priority => None,
            Self::RoundRobin(turns) => turns.lend(members, candidates),
        };
        member.unwrap_or_else(|| priority::lend(members, candidates, backlog))
    }

    /// One of `others` that is worth a copy, to take a request that has so many `ahead` of it at `home`.
    pub(crate) fn rescue(
        &self,
        now: Nanos,
        members: &[Member],
        home: MemberSet,
        others: MemberSet,
        ahead: usize,
        size: f64,
    ) -> Option<MemberId> {
        self.adaptive().and_then(|_| adaptive::rescue(now, members, home, others, ahead, size))
    }

    /// The candidates, where more are `expected` to be verified soon. A fixed policy waits for those as it was told to.
    pub(crate) fn with_expected(&self, members: &[Member], candidates: MemberSet, expected: MemberSet) -> MemberSet {
        match self {
            Self::Adaptive(_) => candidates,
            Self::RoundRobin(_) => candidates | expected,
            Self::Priority => priority::first(members, candidates | expected)
                .filter(|&first| expected.has(first))
                .map_or(candidates, MemberSet::only),
        }
    }

    /// The devices that are worth using.
    pub(crate) fn wanted(&self) -> MemberSet {
        self.adaptive().map_or(MemberSet::ALL, Adaptive::wanted)
    }

    pub(crate) fn unused(&self, members: &[Member], healthy: MemberSet, member: MemberId) -> Option<Unused> {
        self.adaptive()?.unused(members, healthy, member)
    }

    /// Time has passed under this load, with other models busy on some of the hardware.
    #[inline]
    pub(crate) fn advance(&mut self, now: Nanos, load: Load, others: MemberSet) {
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

    pub(crate) fn slowdown(&self, culprit: MemberId, victim: MemberId) -> Option<Slowdown> {
        self.adaptive()?.slowdown(culprit, victim)
    }

    /// Whether it may be told to leave a device out. The others do as the user has said.
    pub(crate) fn is_adaptive(&self) -> bool {
        self.adaptive().is_some()
    }

    /// A run has succeeded. Its member's record already says so.
    pub(crate) fn observe(&mut self, now: Nanos, members: &[Member], healthy: MemberSet, timing: Timing) {
        if let Self::Adaptive(adaptive) = self {
            adaptive.observe(now, members, healthy, timing);
        }
    }

    /// Which of the `idle` devices to time with a scratch request.
    #[inline]
    pub(crate) fn survey(&mut self, now: Nanos, members: &[Member], idle: MemberSet, load: Load) -> MemberSet {
        match self {
            Self::Adaptive(adaptive) => adaptive.survey(now, members, idle, load),
            _ => MemberSet::EMPTY,
        }
    }

    pub(crate) fn survey_failed(&mut self, now: Nanos, member: MemberId) {
        if let Self::Adaptive(adaptive) = self {
            adaptive.survey_failed(now, member);
        }
    }

    fn adaptive(&self) -> Option<&Adaptive> {
        if let Self::Adaptive(adaptive) = self { Some(adaptive) } else { None }
    }
}

/// One successful run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) member: MemberId,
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
