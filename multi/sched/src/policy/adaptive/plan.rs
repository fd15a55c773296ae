//! The choices that the planner has, and what each is expected to deliver.

use super::contention::Contention;
use crate::view::View;
use crate::{CandidateId, CandidateSet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    /// Named this way round so that a device that joins late is in.
    pub(super) left_out: CandidateSet,
    /// An idle device takes a request even if another would finish it sooner. That delivers more to a caller that
    /// has few requests in flight and takes results in any order, and far less to one that takes them in order.
    pub(super) eager: bool,
    /// An eager device takes only what the faster ones have no slot for, which stalls an in-order caller less.
    pub(super) defers: bool,
    /// A free slot takes a request even if that will end a good deal later there, since others will come behind it.
    pub(super) fills_slots: bool,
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

/// What is known of the devices.
pub(super) struct Speeds<'a> {
    pub(super) view: View<'a>,
    /// Healthy, and of known speed.
    pub(super) usable: CandidateSet,
    pub(super) contention: &'a Contention,
}

/// What a plan is expected to deliver, in requests a nanosecond.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Outlook {
    pub(super) rate: f64,
    pub(super) doubt: f64,
    /// The devices that would get work.
    pub(super) used: CandidateSet,
    /// How many requests they would compute at once.
    pub(super) units: usize,
    /// Those that would get work only now and then, and would slow the others when they did.
    pub(super) interfering: CandidateSet,
    /// The longest service time among them.
    pub(super) slowest: f64,
}

/// A device that is worth its harm while at least `from` requests are in flight.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reserve {
    pub(super) candidate: CandidateId,
    pub(super) from: usize,
}

// These two were tuned on the cameras of `tests/virtual_clock`.
/// The share of their capacity up to which devices keep a short queue.
const HEADROOM: f64 = 0.75;
/// A slowdown below this does not show in a caller's latency.
pub(super) const NOTICEABLE: f64 = 0.04;

/// Up to this many devices, every subset is considered.
const EXHAUSTIVE: usize = 8;

impl Speeds<'_> {
    pub(super) fn fastest_first(&self) -> Vec<CandidateId> {
        let mut order: Vec<_> = self.usable.iter().collect();
        order.sort_by(|&a, &b| self.view.cost(a).usual().total_cmp(&self.view.cost(b).usual()));
        order
    }

    /// For a caller with `depth` requests in flight. `order` is [`Self::fastest_first`].
    pub(super) fn outlook(&self, order: &[CandidateId], plan: Plan, depth: usize) -> Outlook {
        let mut shares = [0u16; crate::MAX_CANDIDATES];
        let mut outlook = Outlook::default();
        let mut units = 0;
        let mut rate = 0.0;
        for &id in order.iter().filter(|&&id| !plan.left_out.has(id)) {
            let usual = self.view.cost(id).usual();
            let ahead = if plan.eager { units } else { units.max((rate * usual) as usize) };
            let share = self.view.units(id).min(depth.saturating_sub(ahead));
            if share == 0 {
                break;
            }
            shares[id.index()] = share as u16;
            outlook.used.set(id, true);
            units += share;
            rate += share as f64 / usual;
        }
        outlook.units = units;
        for id in outlook.used.iter() {
            let prediction = self.contention.predict(self.view, id, outlook.used);
            let rate = f64::from(shares[id.index()]) / prediction.service;
            outlook.rate += rate;
            outlook.doubt = outlook.doubt.hypot(rate * prediction.doubt);
            outlook.slowest = outlook.slowest.max(prediction.service);
        }
        let harms = |&id: &CandidateId| outlook.used.iter().any(|victim| self.contention.proven_harm(id, victim) > 0.0);
        outlook.interfering = (self.usable - plan.left_out - outlook.used).iter().filter(harms).collect();
        outlook
    }

    /// What these devices deliver when there is no end of work.
    pub(super) fn capacity(&self, set: CandidateSet) -> f64 {
        let rate = |id: CandidateId| self.view.units(id) as f64 / self.contention.service(self.view, id, set);
        set.iter().map(rate).sum()
    }

    /// For a caller at its own pace, with bursts of `depth`: the device with the best latency alone, whichever others
    /// disturb nothing, and as many more as it takes to carry `demand` with room to spare.
    pub(super) fn enough_for(&self, demand: f64, depth: usize) -> CandidateSet {
        let is_enough = |set| HEADROOM * self.capacity(set) > demand;
        let burst_time = |&id: &CandidateId| {
            let alone = self.contention.service(self.view, id, CandidateSet::EMPTY);
            (depth.div_ceil(self.view.units(id)) as f64 * alone) as u64
        };
        let able = self.usable.iter().filter(|&id| is_enough(CandidateSet::only(id))).collect();
        let mut kept: CandidateSet = self.usable.prefer(able).iter().min_by_key(burst_time).into_iter().collect();
        for id in self.fastest_first() {
            let harm = |other| self.contention.proven_harm(id, other).max(self.contention.proven_harm(other, id));
            let joined = kept | CandidateSet::only(id);
            let is_needed = || !is_enough(kept) && self.capacity(joined) > self.capacity(kept);
            if (kept - CandidateSet::only(id)).iter().all(|other| harm(other) < NOTICEABLE) || is_needed() {
                kept = joined;
            }
        }
        kept
    }

    /// The other devices that would add to what `kept` delivers, in the order in which a growing backlog needs them.
    pub(super) fn reserves(&self, mut kept: CandidateSet) -> Vec<Reserve> {
        let mut reserves = Vec::new();
        for candidate in self.fastest_first() {
            let joined = kept | CandidateSet::only(candidate);
            if self.capacity(joined) > (1.0 + NOTICEABLE) * self.capacity(kept) {
                let time = self.contention.service(self.view, candidate, joined);
                reserves.push(Reserve { candidate, from: (time * self.capacity(kept)) as usize + 1 });
                kept = joined;
            }
        }
        reserves
    }

    /// The sets worth considering instead of `current`.
    pub(super) fn alternatives(&self, order: &[CandidateId], current: CandidateSet) -> Vec<CandidateSet> {
        if order.len() <= EXHAUSTIVE {
            return (1..1u64 << order.len())
                .map(|bits| (0..order.len()).filter(|place| bits >> place & 1 == 1).map(|place| order[place]).collect())
                .collect();
        }
        let fastest = (1..=order.len()).map(|count| order[..count].iter().copied().collect());
        let toggled = order.iter().map(|&id| (current | CandidateSet::only(id)) - (current & CandidateSet::only(id)));
        fastest.chain(toggled).chain([current]).filter(|set| !set.is_empty()).collect()
    }
}
