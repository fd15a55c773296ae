//! What all the models together have on one piece of hardware, at one moment.

use crate::candidate::{Candidate, Status};
use crate::model::Model;
use crate::{CandidateId, CandidateSet, ModelId, Nanos, Priority};
use std::ops::{Index, IndexMut};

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

pub(super) fn overdue(candidate: &Candidate) -> usize {
    candidate.runs.iter().filter(|run| run.overdue).count()
}

pub(super) fn depth(candidate: &Candidate) -> f64 {
    (candidate.runs.len() - overdue(candidate)) as f64 / candidate.units as f64
}

/// The fastest candidates, as many as a model needs to meet its deadline at its present load.
fn needed_for_deadline(model: &Model, now: Nanos, time_allowed: f64) -> CandidateSet {
    let is_able = |&id: &CandidateId| {
        let candidate = &model.candidates[id];
        candidate.service.is_known() && candidate.usual() / candidate.economy < time_allowed
    };
    let able: CandidateSet = model.healthy().iter().filter(is_able).collect();
    let by_rate =
        |a: &CandidateId, b: &CandidateId| model.candidates[*a].rate().total_cmp(&model.candidates[*b].rate());
    let mut needed = CandidateSet::EMPTY;
    let mut unmet = model.demand.asked.at(now);
    while let Some(fastest) = (able - needed).iter().max_by(by_rate).filter(|_| unmet > 0.0) {
        needed.set(fastest, true);
        unmet -= HEADROOM * model.candidates[fastest].rate();
    }
    needed
}

/// Adds one model's part. It `waits_for` some of its candidates.
pub(super) fn count(all: &mut [Hardware], model: &Model, waits_for: CandidateSet, now: Nanos) {
    let is_active = model.demand.is_active(now);
    let has_backlog = model.demand.has_backlog(now);
    let time_allowed = model.demand.time_allowed(now).map(|time| time as f64);
    let needed = time_allowed.map_or(CandidateSet::EMPTY, |time| needed_for_deadline(model, now, time));
    for id in model.shared.iter() {
        let candidate = &model.candidates[id];
        let hardware = &mut all[candidate.config.hardware.index()];
        let class = &mut hardware.classes[model.priority];
        if !candidate.runs.is_empty() {
            hardware.runs += candidate.runs.len();
            hardware.overdue += overdue(candidate);
            hardware.held += candidate.units_held().saturating_sub(overdue(candidate)) as f64 / candidate.units as f64;
            hardware.work += candidate.work_left(now);
            class.depth += depth(candidate);
        }
        if !is_active || candidate.status != Status::Ready || candidate.paused {
            continue;
        }
        hardware.longest = hardware.longest.max(candidate.longest_expected());
        class.active += 1;
        class.pressing += u32::from(is_pressing(candidate, waits_for.has(id)));
        class.is_saturated |= has_backlog && candidate.has_real_work() && depth(candidate) > 1.0 - ROUNDING;
        if candidate.has_real_work() || candidate.service.samples > 2 {
            class.last_started = class.last_started.max(Some(candidate.last_started));
        }
        let slack = match time_allowed.filter(|_| needed.has(id)) {
            Some(_) if model.demand.has_missed_deadline(now) => 0.0,
            Some(time) => time - DEADLINE_MARGIN * candidate.usual(),
            None => continue,
        };
        class.slack = Some(class.slack.map_or(slack, |other| other.min(slack)));
    }
}

pub(super) fn is_pressing(candidate: &Candidate, is_waited_for: bool) -> bool {
    is_waited_for || !candidate.runs.is_empty()
}
