//! What all the models together have on one piece of hardware, at one moment.

use crate::devices::Slots;
use crate::situation::Situation;
use crate::{CandidateId, CandidateSet, ModelId, Nanos, Priority};
use std::ops::{Index, IndexMut};

// These two were tuned on `profiles/xavier-two-models.toml`.
/// A deadline counts as safe only with this much to spare, for jitter and for waking threads.
pub(super) const DEADLINE_MARGIN: f64 = 1.1;
/// A model with a deadline keeps as many devices as carry its load at this share of their capacity. Evenly paced
/// requests do not queue at that.
const HEADROOM: f64 = 0.8;
/// Shares of a piece of hardware are sums of fractions, and must not miss 1 by a rounding.
pub(super) const ROUNDING: f64 = 1e-6;

/// One value for each priority.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ByPriority<T>([T; 3]);

impl<T: Copy> ByPriority<T> {
    pub(super) fn above(self, priority: Priority) -> impl Iterator<Item = T> {
        self.0.into_iter().skip(priority as usize + 1)
    }

    pub(super) fn up_to(self, priority: Priority) -> impl Iterator<Item = T> {
        self.0.into_iter().take(priority as usize + 1)
    }
}

impl<T> Index<Priority> for ByPriority<T> {
    type Output = T;

    fn index(&self, priority: Priority) -> &T {
        &self.0[priority as usize]
    }
}

impl<T> IndexMut<Priority> for ByPriority<T> {
    fn index_mut(&mut self, priority: Priority) -> &mut T {
        &mut self.0[priority as usize]
    }
}

/// A model's right to the next free unit. The greater comes first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Claim {
    pub(super) is_starved: bool,
    pub(super) priority: Priority,
    /// Its rate here over the rate that it has been getting.
    pub(super) gain: f64,
    pub(super) model: ModelId,
}

/// What the models of one priority have here.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Class {
    /// Their runs, in units of a full device: 2 is one that computes and one that waits, for each unit.
    pub(super) depth: f64,
    /// How many are active and could use it, and how many of those have runs here or are waiting for it.
    pub(super) active: u32,
    pub(super) pressing: u32,
    /// When one last started a request here.
    pub(super) last_started: Option<Nanos>,
    /// One with a backlog keeps it full.
    pub(super) is_saturated: bool,
    /// The longest that another model's run may take without harm, if that is limited.
    pub(super) slack: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Hardware {
    pub(super) classes: ByPriority<Class>,
    /// How many runs it has, and how many of those are overdue. Those count for no depth, since they may never end.
    pub(super) runs: usize,
    pub(super) overdue: usize,
    /// The share of its units that are computing, and the time until all its runs should have ended.
    pub(super) held: f64,
    pub(super) work: f64,
    /// The longest usual run of the models that are active here.
    pub(super) longest: f64,
    /// The best of the models that wait for it, and the best of those that may start now and have not declined.
    pub(super) first_in_line: Option<Claim>,
    pub(super) next: Option<Claim>,
}

pub(super) fn overdue(slots: &Slots) -> usize {
    slots.runs().iter().filter(|run| run.is_overdue).count()
}

pub(super) fn depth(slots: &Slots) -> f64 {
    (slots.runs().len() - overdue(slots)) as f64 / slots.units() as f64
}

pub(super) fn is_pressing(slots: &Slots, is_waited_for: bool) -> bool {
    is_waited_for || !slots.runs().is_empty()
}

/// The fastest candidates, as many as a model needs to meet its deadline at its present load.
fn needed_for_deadline(at: &Situation, time_allowed: f64) -> CandidateSet {
    let view = at.view;
    let able = (view.availability().working & view.costs.known()).filter(|id| view.cost(id).alone() < time_allowed);
    let by_rate = |a: &CandidateId, b: &CandidateId| view.rate(*a).total_cmp(&view.rate(*b));
    let (mut needed, mut unmet) = (CandidateSet::EMPTY, at.requests.demand().rate(view.now));
    while let Some(fastest) = (able - needed).iter().max_by(by_rate).filter(|_| unmet > 0.0) {
        needed.set(fastest, true);
        unmet -= HEADROOM * view.rate(fastest);
    }
    needed
}

/// Adds one model's part. It `waits_for` some of its candidates.
pub(super) fn count(
    all: &mut [Hardware],
    at: &Situation,
    priority: Priority,
    shared: CandidateSet,
    waits_for: CandidateSet,
) {
    let (view, now, demand) = (at.view, at.view.now, at.requests.demand());
    let time_allowed = demand.time_allowed(now).map(|time| time as f64);
    let needed = time_allowed.map_or(CandidateSet::EMPTY, |time| needed_for_deadline(at, time));
    for id in shared.iter() {
        let (slots, cost) = (view.slots(id), view.cost(id));
        let hardware = &mut all[view.candidates()[id].hardware.index()];
        let class = &mut hardware.classes[priority];
        if !slots.runs().is_empty() {
            hardware.runs += slots.runs().len();
            hardware.overdue += overdue(slots);
            hardware.held += slots.units_held().saturating_sub(overdue(slots)) as f64 / slots.units() as f64;
            hardware.work += view.forecast(id).work_left();
            class.depth += depth(slots);
        }
        if !demand.is_active(now) || !view.availability().open.has(id) {
            continue;
        }
        hardware.longest = hardware.longest.max(view.longest_expected(id));
        class.active += 1;
        class.pressing += u32::from(is_pressing(slots, waits_for.has(id)));
        class.is_saturated |= demand.has_backlog(now) && slots.has_real_work() && depth(slots) > 1.0 - ROUNDING;
        if slots.has_real_work() || cost.base().samples() > 2 {
            class.last_started = class.last_started.max(Some(slots.last_started()));
        }
        let slack = match time_allowed.filter(|_| needed.has(id)) {
            Some(_) if demand.has_missed_deadline(now) => 0.0,
            Some(time) => time - DEADLINE_MARGIN * cost.usual(),
            None => continue,
        };
        class.slack = Some(class.slack.map_or(slack, |other| other.min(slack)));
    }
}
