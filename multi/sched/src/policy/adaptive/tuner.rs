//! Tries other plans while the application is waiting on the devices, and keeps the one that delivers most.
//!
//! ```text
//!              keeps the devices busy            a plan promises more
//!     light ────────────────────────▶ saturated ──────────────────────▶ on trial
//!       ▲ ◀──────────────────────────     ▲ ◀──────────────────────────     │
//!       │        sets its own pace        │     won: it is the best now;    │
//!       │                                 │     lost: it rests a while      │
//!       └──────── no other model is ──────┴─ shared ◀── another model is active
//!                 active any more
//! ```
//!
//! Every factor here was tuned on the first 300 random machines of `tests/virtual_clock`, and checked on 1,000 others.

use super::super::{Load, Unused};
use super::meter::{Meter, Period, Record};
use super::plan::{Plan, Reserve, Speeds};
use super::spreading::Spreading;
use crate::{CandidateId, CandidateSet, MILLISECOND, Nanos, SECOND};

const SHORTEST_PERIOD: Nanos = 20 * MILLISECOND;
const LEAST_REQUESTS_IN_A_PERIOD: u32 = 4;
/// A plan is measured for three periods before another is tried, or for two if they take this long.
const LONG_RECORD: f64 = 100.0 * MILLISECOND as f64;
/// The share of throughput that lost trials may cost, and how much they may cost in one go, as time at full rate.
const BUDGET: f64 = 0.006;
const ALLOWANCE: f64 = 100.0 * MILLISECOND as f64;
/// A plan must promise this much more to be tried, and deliver this much more to be kept.
const WORTH_TRYING: f64 = 0.012;
const WORTH_KEEPING: f64 = 0.005;
/// A plan that the model is this sure of is tried even when the budget is spent.
const SURE_GAIN: f64 = 0.02;
/// How many deviations above its forecast a plan may turn out to be. Under contention it can be sure and wrong about a
/// set that has never run, so this grows by one, up to a limit, for each so many nanoseconds without a win.
const LEAST_OPTIMISM: f64 = 2.5;
const MOST_OPTIMISM: f64 = 6.0;
const BOLDER_EVERY: f64 = 2.0 * SECOND as f64;
const LONGEST_TRIAL: f64 = 3.0 * SECOND as f64;
/// The share of the time with work in hand above which a caller is saturating, and below which it stops being so.
const SATURATED_ABOVE: f64 = 0.93;
const LIGHT_BELOW: f64 = 0.7;
/// How much of the way to a period's figure the pressure goes. It falls slowly, so that one stall ends no trial.
const PRESSURE_RISES_BY: f64 = 0.6;
const PRESSURE_FALLS_BY: f64 = 0.25;
const DEMAND_FOLLOWS_BY: f64 = 0.3;
/// A caller follows the devices if this share of its requests come as others end, or if some nearly always wait.
const CLOSED_LOOP_REACTIONS: f64 = 0.7;
const CLOSED_LOOP_WAITING: f64 = 0.95;
const LONG_BACKLOG: f64 = SECOND as f64;
/// No two rates are known more exactly than this share, however long they were measured.
const LEAST_ERROR: f64 = 0.002;
/// A trial that delivers less than this share, by so many standard errors, ends before it has settled.
const FAR_WORSE: f64 = 0.8;
const FAR_WORSE_BY: f64 = 3.0;
/// By how many standard errors a trial must lose, and win. A wrong win is kept, so it takes more.
const LOSES_BY: f64 = 2.0;
const WINS_BY: f64 = 2.5;
/// An eager trial that delivers less than this share has stalled a caller that takes its results in order.
const STALLED: f64 = 0.85;
/// A plan that lost rests for this long, and twice as long at each further defeat.
const FIRST_BACK_OFF: f64 = 2.0 * SECOND as f64;
const MOST_DOUBLINGS: i32 = 5;
const LONGEST_BACK_OFF: Nanos = 300 * SECOND;
const DEFEATS_REMEMBERED: usize = 64;

#[derive(Debug)]
pub(super) struct Tuner {
    for_latency: bool,
    meter: Meter,
    /// The plan for a caller that keeps the devices busy, and what it delivers.
    best: Plan,
    record: Record,
    trial: Option<Trial>,
    /// The period under way spans a change, and says nothing of either side.
    is_disturbed: bool,
    /// The plan for a caller that does not. Its throughput is its own pace, so a trial could only add latency.
    light: Plan,
    /// The devices that it leaves out, but that would shorten a backlog.
    reserves: Vec<Reserve>,
    spreading: Spreading,
    /// Other models are active. What a plan delivers is then their doing too, so a trial would show nothing.
    is_sharing: bool,
    is_saturated: bool,
    pressure: f64,
    /// Recent throughput.
    demand: f64,
    /// The devices that have been measured under `record`.
    usable: CandidateSet,
    defeats: Vec<Defeat>,
    /// A caller that one eager plan has stalled would be stalled by the others too.
    eager_retry_at: Nanos,
    credit: f64,
    next_period: Nanos,
    next_review: Nanos,
    last_win: Nanos,
    verdicts: Vec<Option<Verdict>>,
}

/// What makes two plans the same in effect.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Key {
    given_work: CandidateSet,
    eager: bool,
}

/// Throughput with a device that a trial left out, and without it.
#[derive(Clone, Copy, Debug)]
struct Verdict {
    with: f64,
    without: f64,
}

#[derive(Debug)]
struct Trial {
    plan: Plan,
    key: Key,
    slowest: f64,
    /// Work that was placed under the old plan has finished.
    settled: bool,
    record: Record,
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

/// Whether a caller at its own pace has a backlog that is more than chance.
fn is_falling_behind(speeds: &Speeds, period: Period) -> bool {
    period.is_paced() && period.depth > 2 * speeds.usable.iter().map(|id| speeds.candidates[id].slots()).sum::<usize>()
}

impl Tuner {
    pub(super) fn new(candidates: usize, for_latency: bool) -> Self {
        Self {
            for_latency,
            meter: Meter::default(),
            best: Plan::default(),
            record: Record::default(),
            trial: None,
            is_disturbed: false,
            light: Plan::default(),
            reserves: Vec::new(),
            spreading: Spreading::default(),
            is_sharing: false,
            is_saturated: false,
            pressure: 0.0,
            demand: 0.0,
            usable: CandidateSet::EMPTY,
            defeats: Vec::new(),
            eager_retry_at: 0,
            credit: ALLOWANCE,
            next_period: 0,
            next_review: 0,
            last_win: 0,
            verdicts: vec![None; candidates],
        }
    }

    #[inline]
    pub(super) fn plan(&self) -> Plan {
        self.trial.as_ref().map_or(self.settled_plan(), |trial| trial.plan)
    }

    fn settled_plan(&self) -> Plan {
        let mut plan = match (self.is_sharing, self.is_saturated) {
            (true, _) => return Plan::default(),
            (false, true) => self.best,
            (false, false) => self.light,
        };
        let called_up =
            self.reserves.iter().take_while(|reserve| !self.is_saturated && reserve.from <= self.meter.requests);
        called_up.for_each(|reserve| plan.left_out.set(reserve.candidate, false));
        if self.spreading.is_on() { Plan { eager: true, defers: true, fills_slots: true, ..plan } } else { plan }
    }

    pub(super) fn set_sharing(&mut self, is_sharing: bool) {
        if is_sharing != std::mem::replace(&mut self.is_sharing, is_sharing) {
            self.trial = None;
            self.forget_plans();
        }
    }

    pub(super) fn verdict(&self, speeds: &Speeds, candidate: CandidateId) -> Option<Unused> {
        let left_out = self.settled_plan().left_out & speeds.usable;
        let kept = speeds.usable - left_out;
        let modelled =
            || Verdict { with: speeds.capacity(kept | CandidateSet::only(candidate)), without: speeds.capacity(kept) };
        let Verdict { with, without } =
            (left_out.has(candidate) && !kept.is_empty()).then(|| self.verdicts[candidate].unwrap_or_else(modelled))?;
        let per_second = |rate| rate * SECOND as f64;
        (with < without * (1.0 + WORTH_TRYING)).then(|| Unused::DoesNotHelp {
            with: per_second(with),
            without: per_second(without),
            measured: self.verdicts[candidate].is_some(),
        })
    }

    pub(super) fn is_saturated(&self) -> bool {
        self.is_saturated
    }

    pub(super) fn advance(&mut self, now: Nanos, load: Load) {
        self.meter.advance(now, load);
    }

    /// What was learnt about plans no longer holds.
    pub(super) fn forget_plans(&mut self) {
        if self.trial.is_none() {
            self.record = Record::default();
            self.next_review = 0;
            self.is_disturbed = true;
        }
        self.defeats.clear();
        self.verdicts.fill(None);
    }

    pub(super) fn delivered(&mut self, now: Nanos, work: f64, speeds: &Speeds) {
        self.meter.delivered += 1;
        self.meter.work += work;
        if now < self.next_period || self.meter.delivered < LEAST_REQUESTS_IN_A_PERIOD {
            return;
        }
        let in_use = speeds.usable.prefer(speeds.usable - self.plan().left_out);
        let service = |candidate: CandidateId| speeds.candidates[candidate].usual();
        let Some(fastest) = in_use.iter().min_by(|&a, &b| service(a).total_cmp(&service(b))) else { return };
        let period = self.meter.read(now, speeds.candidates, fastest);
        if self.usable != speeds.usable {
            self.usable = speeds.usable;
            self.trial = None;
            self.forget_plans();
        }
        self.follow_load(speeds, period);
        let capacity = 1.0 / speeds.contention.service(speeds.candidates, fastest, in_use);
        self.spreading.review(now, period, capacity * speeds.candidates[fastest].units as f64, service(fastest));
        if self.trial.is_some() {
            self.judge(now, speeds, period);
        } else if self.is_saturated && !self.is_sharing && !std::mem::take(&mut self.is_disturbed) {
            self.record.add(period);
            self.credit = (self.credit + BUDGET * period.length).min(ALLOWANCE);
            let periods = if self.record.time > LONG_RECORD { 1.5 } else { 2.5 };
            if self.record.count > periods && now >= self.next_review {
                self.trial = self.propose(now, speeds);
                // The search grows with the square of the devices, or faster.
                self.next_review = now + speeds.usable.len().pow(2) as Nanos * 4 * MILLISECOND;
            }
        }
        // A stall behind a slow device shows only over the whole of its run. A caller at its own pace has no stalls.
        let works = |&candidate: &CandidateId| speeds.candidates[candidate].has_real_work();
        let slowest = in_use
            .iter()
            .filter(works)
            .map(|candidate| speeds.candidates[candidate].longest_expected())
            .chain(self.trial.as_ref().map(|trial| trial.slowest));
        let slowest = if is_falling_behind(speeds, period) { 0.0 } else { slowest.fold(0.0, f64::max) };
        self.next_period = now + SHORTEST_PERIOD.max(slowest as Nanos);
    }

    fn follow_load(&mut self, speeds: &Speeds, period: Period) {
        // Under an eager plan a slow device is never without a request, however light the load.
        let is_eager = self.settled_plan().eager && self.trial.is_none();
        let occupied = if is_eager { period.fastest_busy } else { period.occupied };
        // A burst that is being worked off says nothing of the next, and would be over before a trial was.
        let is_draining = period.arrivals == 0 && (period.depth as f64) < LONG_BACKLOG * period.rate;
        let follows_the_candidates = period.depth > 1
            && (period.reactions > CLOSED_LOOP_REACTIONS || period.waiting > CLOSED_LOOP_WAITING && !is_draining);
        let pressure = if follows_the_candidates { occupied } else { occupied / 2.0 };
        self.pressure +=
            (pressure - self.pressure) * if pressure > self.pressure { PRESSURE_RISES_BY } else { PRESSURE_FALLS_BY };
        self.is_saturated = self.pressure > if self.is_saturated { LIGHT_BELOW } else { SATURATED_ABOVE };
        self.demand += (period.rate - self.demand) * DEMAND_FOLLOWS_BY;
        if self.is_saturated && is_falling_behind(speeds, period) && self.trial.is_none() && self.last_win == 0 {
            // Its backlog may be the very work of devices that slow one another, and trials take long to show that.
            let mut kept = speeds.enough_for(0.0, 1);
            speeds.reserves(kept).iter().for_each(|reserve| kept.set(reserve.candidate, true));
            self.best.left_out = speeds.usable - kept;
        }
        if !self.is_saturated {
            // If it was the eager rule that starved the fastest device, it must win its place again.
            self.trial = None;
            self.record = Record::default();
            self.best.eager = false;
            // One request at a time has no company to fear, and each device must be able to show its time alone.
            let kept = if period.depth > 1 { speeds.enough_for(self.demand, period.depth) } else { speeds.usable };
            self.light.left_out = speeds.usable - kept;
            let has_no_use = kept == speeds.usable || period.reactions > CLOSED_LOOP_REACTIONS;
            self.reserves = if has_no_use { Vec::new() } else { speeds.reserves(kept) };
        }
    }

    fn propose(&self, now: Nanos, speeds: &Speeds) -> Option<Trial> {
        let order = speeds.fastest_first();
        let depth = self.record.depth;
        let to_beat = self.record.rate();
        let current = speeds.outlook(&order, self.best, depth);
        let quiet = if speeds.is_contended() { now.saturating_sub(self.last_win) } else { 0 };
        let optimism = (LEAST_OPTIMISM + quiet as f64 / BOLDER_EVERY).min(MOST_OPTIMISM);
        let may_be_eager = !self.for_latency && (self.best.eager || now >= self.eager_retry_at);
        let sets = speeds.alternatives(&order, speeds.usable - self.best.left_out);
        let plans = sets.into_iter().flat_map(|set| {
            [false, true].map(|eager| Plan { left_out: speeds.usable - set, eager, ..Plan::default() })
        });
        let scored = plans.filter(|plan| may_be_eager || !plan.eager).filter_map(|plan| {
            let outlook = speeds.outlook(&order, plan, depth);
            let key = Key { given_work: outlook.used | outlook.interfering, eager: plan.eager };
            // Between two rules that keep the same devices full, there is nothing to choose.
            let is_full = self.record.computing() > (1.0 - WORTH_TRYING) * outlook.units as f64
                || to_beat > (1.0 - WORTH_TRYING) * outlook.rate;
            let changes_nothing =
                key.given_work == current.used | current.interfering && (plan.eager == self.best.eager || is_full);
            let defeat = self.defeats.iter().find(|defeat| defeat.key == key);
            if changes_nothing || !outlook.interfering.is_empty() || defeat.is_some_and(|defeat| defeat.retry_at > now)
            {
                return None;
            }
            let gain = outlook.rate / to_beat - 1.0;
            let doubt = outlook.doubt / to_beat;
            let turns_eager = plan.eager && !self.best.eager;
            let lost_before = defeat.is_some() || turns_eager && self.defeats.iter().any(|defeat| defeat.key.eager);
            // Never to be slower than the best device is the promise, so its first trial does not wait for credit.
            let is_fastest_alone = !plan.eager && outlook.used == CandidateSet::only(order[0]);
            let affordable = self.credit > 0.0 || !lost_before && (is_fastest_alone || gain - doubt > SURE_GAIN);
            // Going eager stalls an in-order caller for as long as the slowest run.
            let risk = if turns_eager { 0.003 + outlook.slowest / (20 * SECOND) as f64 } else { 0.0 };
            // Among equals, leave out little.
            let score = gain + doubt - risk - 1e-4 * plan.left_out.len() as f64;
            let hope = gain + optimism * doubt;
            // The two ways of being eager take turns.
            let defers = plan.eager && defeat.map_or(self.best.eager && self.best.defers, |defeat| !defeat.deferred);
            let trial = Trial {
                plan: Plan { defers, ..plan },
                key,
                slowest: outlook.slowest,
                settled: false,
                record: Record::default(),
                cost: 0.0,
                age: 0.0,
            };
            (affordable && hope > WORTH_TRYING).then_some((score, trial))
        });
        scored.max_by(|(a, _), (b, _)| a.total_cmp(b)).map(|(_, trial)| trial)
    }

    fn judge(&mut self, now: Nanos, speeds: &Speeds, period: Period) {
        let (Some(trial), old) = (&mut self.trial, self.record) else { return };
        trial.cost += period.length * (1.0 - period.rate / old.rate());
        trial.age += period.length;
        let error = |noise: f64, time: f64| (noise / time + old.noise() / old.time).sqrt() / old.rate() + LEAST_ERROR;
        if !trial.settled {
            let left_out = trial.plan.left_out & speeds.usable;
            trial.settled = !left_out.iter().any(|candidate| speeds.candidates[candidate].has_real_work());
            let is_far_worse = period.rate / old.rate() < FAR_WORSE - FAR_WORSE_BY * error(old.noise(), period.length);
            if is_far_worse || trial.age > 4.0 * LONGEST_TRIAL.max(trial.slowest) {
                self.conclude(now, period.rate, false);
            } else if trial.settled {
                trial.age = 0.0;
            }
            return;
        }
        trial.record.add(period);
        let new = trial.record;
        let noise = if new.count < 4.0 { old.noise().max(new.noise()) } else { new.noise() };
        let gain = new.rate() / old.rate() - 1.0;
        let error = error(noise, new.time);
        let too_dear = gain < 0.0 && new.count > 1.5 && trial.cost > ALLOWANCE / 4.0 + trial.slowest / 8.0;
        // Going on for much longer than the old plan was measured would add no certainty.
        let out_of_time = trial.age > LONGEST_TRIAL.min(3.0 * old.time) && new.count > 2.5;
        if gain + LOSES_BY * error < WORTH_KEEPING || too_dear {
            self.conclude(now, new.rate(), false);
        } else if new.count > 1.5 && gain > WORTH_KEEPING.max(WINS_BY * error) {
            self.conclude(now, new.rate(), true);
        } else if out_of_time {
            self.conclude(now, new.rate(), gain > WORTH_KEEPING.max(error));
        }
    }

    fn conclude(&mut self, now: Nanos, rate: f64, won: bool) {
        let Some(trial) = self.trial.take() else { return };
        let (winner, loser) = if won { (trial.plan, self.best) } else { (self.best, trial.plan) };
        let old = self.record.rate();
        let verdict = if won { Verdict { with: old, without: rate } } else { Verdict { with: rate, without: old } };
        (winner.left_out - loser.left_out).iter().for_each(|candidate| self.verdicts[candidate] = Some(verdict));
        self.next_review = 0;
        if won {
            self.last_win = now;
            // A short win shows that it is better, but not how good: the old plan's stall may still have been draining.
            let record = if trial.record.count > 4.0 { trial.record } else { Record::default() };
            self.best = trial.plan;
            self.record = record;
            self.credit = ALLOWANCE;
            return;
        }
        self.credit -= trial.cost.max(0.0);
        self.is_disturbed = true;
        let key = trial.key;
        let earlier = self.defeats.iter().position(|defeat| defeat.key == key).map(|index| self.defeats.remove(index));
        let count = earlier.map_or(0, |defeat| defeat.count + 1).min(MOST_DOUBLINGS);
        let rest = FIRST_BACK_OFF.max(trial.cost / BUDGET) * 2f64.powi(count);
        self.defeats.push(Defeat {
            key,
            deferred: trial.plan.defers,
            count,
            retry_at: now + (rest as Nanos).min(LONGEST_BACK_OFF),
        });
        if trial.plan.eager && !self.best.eager && rate < STALLED * self.record.rate() {
            self.eager_retry_at = now + (2.0 * rest) as Nanos;
        }
        if self.defeats.len() > DEFEATS_REMEMBERED {
            self.defeats.remove(0);
        }
    }
}
