//! One model, the caller that uses it, and what that caller got.

use crate::machine::{Caller, MS};
use infermux_sched::*;
use slotmap::SlotMap;
use std::collections::BTreeSet;

#[derive(Clone, Debug)]
pub struct Ending {
    pub started: Nanos,
    pub ended: Nanos,
    pub attempts: u32,
    /// The device that answered.
    pub result: Result<usize, Failure>,
    pub moved: bool,
    pub is_wrong: bool,
}

#[derive(Clone, Copy)]
pub struct Started {
    pub serial: u64,
    pub at: Nanos,
    pub attempts: u32,
    /// The devices that have declined it, which costs it no attempt.
    pub refused_by: CandidateSet,
    pub home: CandidateId,
    pub deadline: Nanos,
    pub size: f64,
}

pub struct App {
    pub id: ModelId,
    pub policy: PolicyKind,
    pub priority: Priority,
    pub caller: Option<Caller>,
    /// How many times as long as the machine says it takes on each device.
    pub factors: Vec<f64>,
    pub rebuild_time: Nanos,
    /// For each request, by its serial number.
    pub deadline_of: fn(u64) -> Option<Nanos>,
    /// For those that have none of their own.
    pub deadline: Option<Nanos>,
    /// In rows. The scheduler is told this, and not how hard a request's values make it.
    pub size_of: fn(u64) -> f64,
    pub hardness_of: fn(u64) -> f64,
    pub joining: Joining,
    /// It starts no more than this many.
    pub total: u64,
    pub outcome_of: fn(u64, usize) -> Outcome,
    pub scratch_outcome: Outcome,
    /// For each device, how much longer a scratch request takes than a real one.
    pub scratch_delay_of: fn(usize) -> Nanos,
    pub is_random: bool,
    pub pace: Pace,
    /// Equal for equal inputs, and `None` for those that have calibrated.
    pub request_of: fn(u64) -> Option<u64>,
    /// It is off where a test is of a policy's speed. `verifying` has what it then costs.
    pub is_verified: bool,
    /// Whether the processor can run it, and how long it then takes to compile and do so.
    pub third_opinion_takes: Option<Nanos>,
    /// For a model that picks, as a detector does: the share of requests on which right devices pick differently.
    pub share_of_ties: f64,
    /// It has a tolerance, which this device's answers are beyond.
    pub beyond_tolerance: Option<usize>,

    pub endings: Vec<Ending>,
    /// Everything but runs and their ends.
    pub log: Vec<(Nanos, Action)>,
    pub scratch_runs: usize,
    /// The size that a scratch request has, and whether the next success is to replace it.
    pub sample: (f64, bool),
    pub started: u64,
    pub requests: SlotMap<RequestId, Started>,
    pub unfinished: BTreeSet<u64>,
    pub next_frame: Nanos,
}

impl App {
    pub fn new(caller: Caller) -> Self {
        Self {
            id: ModelId::default(),
            policy: PolicyKind::Adaptive { for_latency: false },
            priority: Priority::Medium,
            caller: Some(caller),
            factors: vec![1.0; MAX_CANDIDATES],
            rebuild_time: MILLISECOND,
            deadline_of: |_| None,
            deadline: None,
            size_of: |_| 1.0,
            hardness_of: |_| 1.0,
            joining: Joining::Never,
            total: u64::MAX,
            outcome_of: |_, _| Outcome::Done,
            scratch_outcome: Outcome::Done,
            scratch_delay_of: |_| 0,
            is_random: false,
            pace: Pace::WithinBudget,
            request_of: Some,
            is_verified: false,
            third_opinion_takes: Some(300 * MILLISECOND),
            share_of_ties: 0.0,
            beyond_tolerance: None,
            endings: Vec::new(),
            log: Vec::new(),
            scratch_runs: 0,
            sample: (1.0, true),
            started: 0,
            requests: SlotMap::default(),
            unfinished: BTreeSet::new(),
            next_frame: 0,
        }
    }

    pub fn verified(caller: Caller) -> Self {
        Self { is_verified: true, ..Self::new(caller) }
    }

    /// How many requests the caller starts now.
    pub fn calls(&mut self, now: Nanos) -> usize {
        // A caller whose requests all fail at once takes a breath.
        let is_spinning = self.endings.last().is_some_and(|last| last.result.is_err() && last.started == now);
        if is_spinning && !matches!(self.caller, Some(Caller::Paced { .. } | Caller::Poisson(_))) {
            self.next_frame = now + MILLISECOND;
        }
        match self.caller {
            _ if now < self.next_frame || self.started >= self.total => 0,
            Some(Caller::AnyOrder(depth)) => usize::from(self.unfinished.len() < depth),
            Some(Caller::InOrder(depth)) => {
                usize::from(self.unfinished.first().is_none_or(|oldest| self.started - oldest < depth as u64))
            }
            Some(Caller::Paced { burst, interval }) => {
                self.next_frame += interval;
                burst
            }
            Some(Caller::Poisson(interval)) => {
                let luck = fastrand::Rng::with_seed(self.started).f64();
                self.next_frame += (-(1.0 - luck).ln() * interval as f64) as Nanos;
                1
            }
            None => 0,
        }
    }

    /// Answers a second between two times.
    pub fn rate(&self, from: Nanos, to: Nanos) -> f64 {
        self.ended_between(from, to).iter().filter(|ending| ending.result.is_ok()).count() as f64 * SECOND as f64
            / (to - from) as f64
    }

    pub fn ended_between(&self, from: Nanos, to: Nanos) -> &[Ending] {
        let before = |time| self.endings.partition_point(|ending| ending.ended <= time);
        &self.endings[before(from)..before(to)]
    }

    pub fn latency_percentile(&self, percent: usize) -> f64 {
        let mut latencies: Vec<_> = self.endings.iter().map(|ending| ending.ended - ending.started).collect();
        latencies.sort_unstable();
        latencies[(latencies.len() - 1) * percent / 100] as f64 / MS
    }

    pub fn failures(&self) -> usize {
        self.endings.iter().filter(|ending| ending.result.is_err()).count()
    }

    pub fn count(&self, is_wanted: fn(&Action) -> bool) -> usize {
        self.log.iter().filter(|(_, action)| is_wanted(action)).count()
    }

    pub fn quarantines(&self) -> usize {
        self.count(|action| matches!(action, Action::Quarantine { .. }))
    }
}
