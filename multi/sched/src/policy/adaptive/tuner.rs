//! Tries other plans while the application is waiting on the devices, and keeps the one that delivers most.
//!
//! Every factor here was tuned on the first 300 random machines of `tests/virtual_clock`, and checked on 1,000 others.

use super::meter::Period;
use super::plan::{Plan, Speeds};
use crate::ids::CandidateId;
use crate::set::CandidateSet;
use crate::time::{MILLISECOND, Nanos, SECOND};
use crate::trial::{Periods, Terms, Trial};

/// A plan is measured for three periods before another is tried, or for two if they take this long.
const LONG_RECORD: f64 = 100.0 * MILLISECOND as f64;
/// The share of throughput that lost trials may cost, and how much they may cost in one go, as time at full rate.
const BUDGET: f64 = 0.006;
const ALLOWANCE: f64 = 100.0 * MILLISECOND as f64;
/// A plan must promise this much more to be tried.
pub(super) const WORTH_TRYING: f64 = 0.012;
const TERMS: Terms = Terms { worth_keeping: 0.005, doubt: 0.0 };
/// A plan that the model is this sure of is tried even when the budget is spent.
const SURE_GAIN: f64 = 0.02;
/// How many deviations above its forecast a plan may turn out to be.
const OPTIMISM: f64 = 2.5;
const LONGEST_TRIAL: f64 = 3.0 * SECOND as f64;
/// An eager trial that delivers less than this share has stalled a caller that takes its results in order.
const STALLED: f64 = 0.85;
/// A plan that lost rests for this long, and twice as long at each further defeat.
const FIRST_BACK_OFF: f64 = 2.0 * SECOND as f64;
const MOST_DOUBLINGS: i32 = 5;
const LONGEST_BACK_OFF: Nanos = 300 * SECOND;
/// It bounds memory where there are many devices. A plan that is forgotten may only be tried sooner.
const DEFEATS_REMEMBERED: usize = 64;

#[derive(Debug)]
pub(super) struct Tuner {
    for_latency: bool,
    best: Plan,
    has_won: bool,
    /// What `best` delivers, and how many requests it has computing and in flight.
    rate: Periods,
    computing: Periods,
    depth: usize,
    /// The period under way spans a change, and says nothing of either side.
    is_disturbed: bool,
    attempt: Option<Attempt>,
    defeats: Vec<Defeat>,
    /// A caller that one eager plan has stalled would be stalled by the others too.
    eager_retry_at: Nanos,
    credit: f64,
    next_review: Nanos,
    /// For a candidate that a trial left out, the rates with it and without it.
    findings: Vec<Option<[f64; 2]>>,
}

/// What makes two plans the same in effect.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Key {
    given_work: CandidateSet,
    eager: bool,
}

/// A plan that is on trial.
#[derive(Debug)]
struct Attempt {
    plan: Plan,
    key: Key,
    slowest: f64,
    /// Work that was placed under the old plan has finished.
    is_settled: bool,
    trial: Trial,
    computing: Periods,
    /// What it has cost so far, as time at the old rate.
    cost: f64,
    age: f64,
}

#[derive(Debug)]
struct Defeat {
    key: Key,
    deferred: bool,
    count: i32,
    retry_at: Nanos,
}

impl Tuner {
    pub(super) fn new(candidates: usize, for_latency: bool) -> Self {
        Self {
            for_latency,
            best: Plan::default(),
            has_won: false,
            rate: Periods::default(),
            computing: Periods::default(),
            depth: 0,
            is_disturbed: false,
            attempt: None,
            defeats: Vec::new(),
            eager_retry_at: 0,
            credit: ALLOWANCE,
            next_review: 0,
            findings: vec![None; candidates],
        }
    }

    pub(super) fn best(&self) -> Plan {
        self.best
    }

    pub(super) fn on_trial(&self) -> Option<Plan> {
        self.attempt.as_ref().map(|attempt| attempt.plan)
    }

    pub(super) fn slowest_on_trial(&self) -> f64 {
        self.attempt.as_ref().map_or(0.0, |attempt| attempt.slowest)
    }

    pub(super) fn rates_with_and_without(&self, id: CandidateId) -> Option<[f64; 2]> {
        self.findings[id]
    }

    pub(super) fn call_off(&mut self) {
        self.attempt = None;
    }

    fn measure_anew(&mut self) {
        (self.rate, self.computing, self.depth) = Default::default();
    }

    /// What was learnt about plans no longer holds.
    pub(super) fn forget(&mut self) {
        if self.attempt.is_none() {
            self.measure_anew();
            (self.next_review, self.is_disturbed) = (0, true);
        }
        self.defeats.clear();
        self.findings.fill(None);
    }

    /// The caller sets its own pace. If it was the eager rule that starved the fastest device, it must win its place again.
    pub(super) fn rest(&mut self) {
        self.call_off();
        self.measure_anew();
        self.best.eager = false;
    }

    /// Takes in a period in which the caller was waiting on the devices.
    pub(super) fn review(&mut self, speeds: &Speeds, period: Period, is_falling_behind: bool) {
        if self.attempt.is_some() {
            return self.judge(speeds, period);
        }
        if is_falling_behind && !self.has_won {
            // Its backlog may be the very work of devices that slow one another, and trials take long to show that.
            let kept = speeds.enough_for(0.0, 1);
            self.best.left_out = speeds.usable - kept - speeds.reserves(kept).iter().map(|it| it.candidate).collect();
        }
        if std::mem::take(&mut self.is_disturbed) {
            return;
        }
        self.rate.add(period.rate, period.length);
        self.computing.add(period.computing, period.length);
        self.depth = period.depth.max(self.depth - self.depth.div_ceil(4));
        self.credit = (self.credit + BUDGET * period.length).min(ALLOWANCE);
        let periods = if self.rate.time() > LONG_RECORD { 2 } else { 3 };
        if self.rate.count() >= periods && speeds.view.now >= self.next_review {
            self.attempt = self.propose(speeds);
            // The search grows with the square of the devices, or faster.
            self.next_review = speeds.view.now + speeds.usable.len().pow(2) as Nanos * 4 * MILLISECOND;
        }
    }

    /// The most promising plan that is worth a trial, and that the budget allows.
    fn propose(&self, speeds: &Speeds) -> Option<Attempt> {
        let (order, to_beat) = (speeds.fastest_first(), self.rate.mean());
        let current = speeds.outlook(&order, self.best, self.depth);
        let sets = speeds.alternatives(&order, speeds.usable - self.best.left_out);
        let plans = sets.into_iter().flat_map(|set| {
            [false, true].map(|eager| Plan { left_out: speeds.usable - set, eager, ..Plan::default() })
        });
        let may_be_eager = !self.for_latency && (self.best.eager || speeds.view.now >= self.eager_retry_at);
        let scored = plans.filter(|plan| may_be_eager || !plan.eager).filter_map(|plan| {
            let outlook = speeds.outlook(&order, plan, self.depth);
            let key = Key { given_work: outlook.used | outlook.interfering, eager: plan.eager };
            // Between two rules that keep the same devices full, there is nothing to choose.
            let is_full = self.computing.mean() > (1.0 - WORTH_TRYING) * outlook.units as f64
                || to_beat > (1.0 - WORTH_TRYING) * outlook.rate;
            let changes_nothing =
                key.given_work == current.used | current.interfering && (plan.eager == self.best.eager || is_full);
            let defeat = self.defeats.iter().find(|defeat| defeat.key == key);
            let is_resting = defeat.is_some_and(|defeat| defeat.retry_at > speeds.view.now);
            let (gain, doubt) = (outlook.rate / to_beat - 1.0, outlook.doubt / to_beat);
            if changes_nothing
                || is_resting
                || !outlook.interfering.is_empty()
                || gain + OPTIMISM * doubt <= WORTH_TRYING
            {
                return None;
            }
            let turns_eager = plan.eager && !self.best.eager;
            let has_lost = defeat.is_some() || turns_eager && self.defeats.iter().any(|defeat| defeat.key.eager);
            // Never to be slower than the best device is the promise, so its first trial does not wait for credit.
            let is_fastest_alone = !plan.eager && outlook.used == CandidateSet::only(order[0]);
            let is_affordable = self.credit > 0.0 || !has_lost && (is_fastest_alone || gain - doubt > SURE_GAIN);
            // Going eager stalls an in-order caller for as long as the slowest run.
            let risk = if turns_eager { 0.003 + outlook.slowest / (20 * SECOND) as f64 } else { 0.0 };
            // Among equals, leave out little.
            let score = gain + doubt - risk - 1e-4 * plan.left_out.len() as f64;
            // The two ways of being eager take turns.
            let defers = plan.eager && defeat.map_or(self.best.eager && self.best.defers, |defeat| !defeat.deferred);
            is_affordable.then_some((score, Plan { defers, ..plan }, key, outlook.slowest))
        });
        let (_, plan, key, slowest) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
        let (trial, computing) = (Trial::new(self.rate, TERMS), Periods::default());
        Some(Attempt { plan, key, slowest, is_settled: false, trial, computing, cost: 0.0, age: 0.0 })
    }

    fn judge(&mut self, speeds: &Speeds, period: Period) {
        let Some(attempt) = &mut self.attempt else { return };
        attempt.cost += period.length * (1.0 - period.rate / self.rate.mean());
        attempt.age += period.length;
        if !attempt.is_settled {
            attempt.is_settled =
                !(attempt.plan.left_out & speeds.usable).iter().any(|id| speeds.view.slots(id).has_real_work());
            if attempt.age > 4.0 * LONGEST_TRIAL.max(attempt.slowest) {
                self.conclude(speeds.view.now, period.rate, false);
            } else if attempt.is_settled {
                attempt.age = 0.0;
            }
            return;
        }
        attempt.trial.add(period.rate, period.length);
        attempt.computing.add(period.computing, period.length);
        let (trial, new) = (attempt.trial, attempt.trial.periods());
        let is_too_dear =
            trial.gain() < 0.0 && new.count() >= 2 && attempt.cost > ALLOWANCE / 4.0 + attempt.slowest / 8.0;
        // Going on for much longer than the old plan was measured would add no certainty.
        let is_long = attempt.age > LONGEST_TRIAL.min(3.0 * self.rate.time()) && new.count() >= 3;
        if let Some(has_won) = trial.verdict(is_too_dear || is_long) {
            self.conclude(speeds.view.now, new.mean(), has_won);
        }
    }

    fn conclude(&mut self, now: Nanos, rate: f64, has_won: bool) {
        let Some(Attempt { plan, key, trial, computing, cost, .. }) = self.attempt.take() else { return };
        let mut sides = [(plan, rate), (self.best, self.rate.mean())];
        sides.rotate_left(usize::from(!has_won));
        let [(winner, without), (loser, with)] = sides;
        (winner.left_out - loser.left_out).iter().for_each(|id| self.findings[id] = Some([with, without]));
        self.next_review = 0;
        if has_won {
            (self.best, self.has_won, self.credit) = (plan, true, ALLOWANCE);
            (self.rate, self.computing) = (trial.periods(), computing);
            // A short win shows that it is better, but not how good: the old plan's stall may still have been draining.
            if self.rate.count() <= 4 {
                self.measure_anew();
            }
            return;
        }
        self.credit -= cost.max(0.0);
        self.is_disturbed = true;
        let earlier = self.defeats.extract_if(.., |defeat| defeat.key == key).next();
        let count = earlier.map_or(0, |defeat| defeat.count + 1).min(MOST_DOUBLINGS);
        let rest = (FIRST_BACK_OFF.max(cost / BUDGET) * 2f64.powi(count)) as Nanos;
        self.defeats.push(Defeat { key, deferred: plan.defers, count, retry_at: now + rest.min(LONGEST_BACK_OFF) });
        if plan.eager && !self.best.eager && rate < STALLED * self.rate.mean() {
            self.eager_retry_at = now + 2 * rest;
        }
        if self.defeats.len() > DEFEATS_REMEMBERED {
            self.defeats.remove(0);
        }
    }
}
