//! The choices that the tuner has, and what each is expected to deliver.

use super::contention::Contention;
use crate::candidate::Candidate;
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

/// What is known of the devices.
pub(super) struct Speeds<'a> {
    pub(super) candidates: &'a [Candidate],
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

/// The share of their capacity up to which devices keep a short queue.
const HEADROOM: f64 = 0.75;
/// A slowdown below this does not show in a caller's latency.
pub(super) const NOTICEABLE: f64 = 0.04;

/// Up to this many devices, every subset is considered.
const EXHAUSTIVE: usize = 8;

impl Speeds<'_> {
    pub(super) fn fastest_first(&self) -> Vec<CandidateId> {
        let mut order: Vec<_> = self.usable.iter().collect();
        order.sort_by(|&a, &b| self.candidates[a].usual().total_cmp(&self.candidates[b].usual()));
        order
    }

    /// For a caller with `depth` requests in flight. `order` is [`Self::fastest_first`].
    pub(super) fn outlook(&self, order: &[CandidateId], plan: Plan, depth: usize) -> Outlook {
        let mut shares = [0u16; crate::MAX_CANDIDATES];
        let mut outlook = Outlook::default();
        let mut units = 0;
        let mut rate = 0.0;
        for &index in order.iter().filter(|&&index| !plan.left_out.has(index)) {
            let candidate = &self.candidates[index];
            let ahead = if plan.eager { units } else { units.max((rate * candidate.usual()) as usize) };
            let share = candidate.units.min(depth.saturating_sub(ahead));
            if share == 0 {
                break;
            }
            shares[index.index()] = share as u16;
            outlook.used.set(index, true);
            units += share;
            rate += share as f64 / candidate.usual();
        }
        outlook.units = units;
        for index in outlook.used.iter() {
            let prediction = self.contention.predict(self.candidates, index, outlook.used);
            let rate = f64::from(shares[index.index()]) / prediction.service;
            outlook.rate += rate;
            outlook.doubt = outlook.doubt.hypot(rate * prediction.doubt);
            outlook.slowest = outlook.slowest.max(prediction.service);
        }
        let harms =
            |&index: &CandidateId| outlook.used.iter().any(|victim| self.contention.proven_harm(index, victim) > 0.0);
        outlook.interfering = (self.usable - plan.left_out - outlook.used).iter().filter(harms).collect();
        outlook
    }

    /// Whether any device is known to slow another.
    pub(super) fn is_contended(&self) -> bool {
        let harms = |candidate| {
            (self.usable - CandidateSet::only(candidate))
                .iter()
                .any(|victim| self.contention.proven_harm(candidate, victim) > NOTICEABLE)
        };
        self.usable.iter().any(harms)
    }

    /// What these devices deliver when there is no end of work.
    pub(super) fn capacity(&self, set: CandidateSet) -> f64 {
        let rate = |index: CandidateId| {
            self.candidates[index].units as f64 / self.contention.service(self.candidates, index, set)
        };
        set.iter().map(rate).sum()
    }

    /// For a caller at its own pace, with bursts of `depth`: the device with the best latency alone, whichever others
    /// disturb nothing, and as many more as it takes to carry `demand` with room to spare.
    pub(super) fn enough_for(&self, demand: f64, depth: usize) -> CandidateSet {
        let is_enough = |set| HEADROOM * self.capacity(set) > demand;
        let burst_time = |&index: &CandidateId| {
            let alone = self.contention.service(self.candidates, index, CandidateSet::EMPTY);
            (depth.div_ceil(self.candidates[index].units) as f64 * alone) as u64
        };
        let able = self.usable.iter().filter(|&index| is_enough(CandidateSet::only(index))).collect();
        let mut kept: CandidateSet = self.usable.prefer(able).iter().min_by_key(burst_time).into_iter().collect();
        for index in self.fastest_first() {
            let harm = |other| self.contention.proven_harm(index, other).max(self.contention.proven_harm(other, index));
            let joined = kept | CandidateSet::only(index);
            let is_needed = || !is_enough(kept) && self.capacity(joined) > self.capacity(kept);
            if (kept - CandidateSet::only(index)).iter().all(|other| harm(other) < NOTICEABLE) || is_needed() {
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
                let time = self.contention.service(self.candidates, candidate, joined);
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
                .map(|bits| CandidateSet(bits).iter().map(|place| order[place]).collect())
                .collect();
        }
        let fastest = (1..=order.len()).map(|count| order[..count].iter().copied().collect());
        let toggled = order.iter().map(|&index| CandidateSet(current.0 ^ CandidateSet::only(index).0));
        fastest.chain(toggled).chain([current]).filter(|set| !set.is_empty()).collect()
    }
}
