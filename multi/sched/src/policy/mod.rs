//! Which device gets which request. Each policy answers the same few questions.

mod adaptive;
mod priority;
mod round_robin;

use crate::member::Member;
use crate::{MemberId, MemberSet, Nanos};
use adaptive::Adaptive;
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
}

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

    /// Chooses for a lane of `length` requests that may use `candidates`, of which at least one is `free`.
    pub(crate) fn pick(
        &mut self,
        now: Nanos,
        members: &[Member],
        candidates: MemberSet,
        free: MemberSet,
        busy: MemberSet,
        length: usize,
    ) -> Option<Pick> {
        let member = match self {
            Self::Adaptive(adaptive) => return adaptive.pick(now, members, candidates, free, busy, length),
            Self::Priority => priority::first(members, candidates & free),
            Self::RoundRobin(turns) => turns.pick(members, candidates, free),
        };
        member.map(|member| Pick { member, position: 0 })
    }

    /// Chooses the device, among at least one, whose memory domain the next request is lent.
    pub(crate) fn lend(&mut self, now: Nanos, members: &[Member], candidates: MemberSet, backlog: Backlog) -> MemberId {
        let member = match self {
            Self::Adaptive(adaptive) => adaptive.lend(now, members, candidates, backlog),
            Self::Priority => None,
            Self::RoundRobin(turns) => turns.lend(members, candidates),
        };
        member.unwrap_or_else(|| priority::lend(members, candidates, backlog))
    }

    /// One of `others` that is worth a copy, to take the last of `length` requests that wait for `home`.
    pub(crate) fn rescue(
        &self,
        now: Nanos,
        members: &[Member],
        home: MemberSet,
        others: MemberSet,
        length: usize,
    ) -> Option<MemberId> {
        self.adaptive().and_then(|_| adaptive::rescue(now, members, home, others, length))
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
    pub(crate) fn survey(&mut self, now: Nanos, members: &[Member], idle: MemberSet) -> MemberSet {
        match self {
            Self::Adaptive(adaptive) => adaptive.survey(now, members, idle),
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
    /// Whether the application gets its answer.
    pub(crate) delivered: bool,
}

/// The factor by which one device's being busy lengthens another's runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slowdown {
    pub(crate) logarithm: f64,
    pub(crate) deviation: f64,
}
