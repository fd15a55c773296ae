//! The choices that the tuner has, and what each is expected to deliver.

use super::contention::Contention;
use crate::member::Member;
use crate::{MemberId, MemberSet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Plan {
    /// Named this way round so that a device that joins late is in.
    pub(super) left_out: MemberSet,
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
    pub(super) members: &'a [Member],
    /// Healthy, and of known speed.
    pub(super) usable: MemberSet,
    pub(super) contention: &'a Contention,
}

/// What a plan is expected to deliver, in requests a nanosecond.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Outlook {
    pub(super) rate: f64,
    pub(super) doubt: f64,
    /// The devices that would get work.
    pub(super) used: MemberSet,
    /// How many requests they would compute at once.
    pub(super) units: usize,
    /// Those that would get work only now and then, and would slow the others when they did.
    pub(super) interfering: MemberSet,
    /// The longest service time among them.
    pub(super) slowest: f64,
}

/// A device that is worth its harm while at least `from` requests are in flight.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reserve {
    pub(super) member: MemberId,
    pub(super) from: usize,
}

/// The share of their capacity up to which devices keep a short queue.
const HEADROOM: f64 = 0.75;
/// A slowdown below this does not show in a caller's latency.
pub(super) const NOTICEABLE: f64 = 0.04;

/// Up to this many devices, every subset is considered.
const EXHAUSTIVE: usize = 8;

impl Speeds<'_> {
    pub(super) fn fastest_first(&self) -> Vec<MemberId> {
        let mut order: Vec<_> = self.usable.iter().collect();
        order.sort_by(|&a, &b| self.members[a].usual().total_cmp(&self.members[b].usual()));
        order
    }

    /// For a caller with `depth` requests in flight. `order` is [`Self::fastest_first`].
    pub(super) fn outlook(&self, order: &[MemberId], plan: Plan, depth: usize) -> Outlook {
        let mut shares = [0u16; crate::MAX_MEMBERS];
        let mut outlook = Outlook::default();
        let mut units = 0;
        let mut rate = 0.0;
        for &index in order.iter().filter(|&&index| !plan.left_out.has(index)) {
            let member = &self.members[index];
            let ahead = if plan.eager { units } else { units.max((rate * member.usual()) as usize) };
            let share = member.units.min(depth.saturating_sub(ahead));
            if share == 0 {
                break;
            }
            shares[index.index()] = share as u16;
            outlook.used.set(index, true);
            units += share;
            rate += share as f64 / member.usual();
        }
        outlook.units = units;
        for index in outlook.used.iter() {
            let prediction = self.contention.predict(self.members, index, outlook.used);
            let rate = f64::from(shares[index.index()]) / prediction.service;
            outlook.rate += rate;
            outlook.doubt = outlook.doubt.hypot(rate * prediction.doubt);
            outlook.slowest = outlook.slowest.max(prediction.service);
        }
        let harms =
            |&index: &MemberId| outlook.used.iter().any(|victim| self.contention.proven_harm(index, victim) > 0.0);
        outlook.interfering = (self.usable - plan.left_out - outlook.used).iter().filter(harms).collect();
        outlook
    }

    /// Whether any device is known to slow another.
    pub(super) fn is_contended(&self) -> bool {
        let harms = |member| {
            (self.usable - MemberSet::only(member))
                .iter()
                .any(|victim| self.contention.proven_harm(member, victim) > NOTICEABLE)
        };
        self.usable.iter().any(harms)
    }

    /// What these devices deliver when there is no end of work.
    pub(super) fn capacity(&self, set: MemberSet) -> f64 {
        let rate =
            |index: MemberId| self.members[index].units as f64 / self.contention.service(self.members, index, set);
        set.iter().map(rate).sum()
    }

    /// For a caller at its own pace, with bursts of `depth`: the device with the best latency alone, whichever others
    /// disturb nothing, and as many more as it takes to carry `demand` with room to spare.
    pub(super) fn enough_for(&self, demand: f64, depth: usize) -> MemberSet {
        let is_enough = |set| HEADROOM * self.capacity(set) > demand;
        let burst_time = |&index: &MemberId| {
            let alone = self.contention.service(self.members, index, MemberSet::EMPTY);
            (depth.div_ceil(self.members[index].units) as f64 * alone) as u64
        };
        let able = self.usable.iter().filter(|&index| is_enough(MemberSet::only(index))).collect();
        let mut kept: MemberSet = self.usable.prefer(able).iter().min_by_key(burst_time).into_iter().collect();
        for index in self.fastest_first() {
            let harm = |other| self.contention.proven_harm(index, other).max(self.contention.proven_harm(other, index));
            let joined = kept | MemberSet::only(index);
            let is_needed = || !is_enough(kept) && self.capacity(joined) > self.capacity(kept);
            if (kept - MemberSet::only(index)).iter().all(|other| harm(other) < NOTICEABLE) || is_needed() {
                kept = joined;
            }
        }
        kept
    }

    /// The other devices that would add to what `kept` delivers, in the order in which a growing backlog needs them.
    pub(super) fn reserves(&self, mut kept: MemberSet) -> Vec<Reserve> {
        let mut reserves = Vec::new();
        for member in self.fastest_first() {
            let joined = kept | MemberSet::only(member);
            if self.capacity(joined) > (1.0 + NOTICEABLE) * self.capacity(kept) {
                let time = self.contention.service(self.members, member, joined);
                reserves.push(Reserve { member, from: (time * self.capacity(kept)) as usize + 1 });
                kept = joined;
            }
        }
        reserves
    }

    /// The sets worth considering instead of `current`.
    pub(super) fn alternatives(&self, order: &[MemberId], current: MemberSet) -> Vec<MemberSet> {
        if order.len() <= EXHAUSTIVE {
            return (1..1u64 << order.len())
                .map(|bits| MemberSet(bits).iter().map(|place| order[place]).collect())
                .collect();
        }
        let fastest = (1..=order.len()).map(|count| order[..count].iter().copied().collect());
        let toggled = order.iter().map(|&index| MemberSet(current.0 ^ MemberSet::only(index).0));
        fastest.chain(toggled).chain([current]).filter(|set| !set.is_empty()).collect()
    }
}
