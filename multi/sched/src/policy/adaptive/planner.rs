//! Keeps the plan that suits the caller, from what each period delivers.
//!
//! | the caller | the plan comes from |
//! |---|---|
//! | waits on the devices | `tuner`, which tries other plans |
//! | sets its own pace | `paced`, which works one out, since a trial could only add latency |
//! | has other models beside it | nowhere: what a plan delivers is then their doing too, so every device is used |

use super::meter::{Meter, Period};
use super::paced::Paced;
use super::plan::{Plan, Speeds, Unused};
use super::tuner::{Tuner, WORTH_TRYING};
use crate::ids::CandidateId;
use crate::set::CandidateSet;
use crate::time::{MILLISECOND, Nanos, SECOND};
use crate::view::View;

// These were tuned on the first 300 random machines of `tests/virtual_clock`, and checked on 1,000 others.
const SHORTEST_PERIOD: Nanos = 20 * MILLISECOND;
const LEAST_REQUESTS_IN_A_PERIOD: u32 = 4;
/// The share of the time with work in hand above which a caller is saturating, and below which it stops being so.
const SATURATED_ABOVE: f64 = 0.93;
const PACED_BELOW: f64 = 0.7;
/// How much of the way to a period's figure the pressure goes. It falls slowly, so that one stall ends no trial.
const PRESSURE_RISES_BY: f64 = 0.6;
const PRESSURE_FALLS_BY: f64 = 0.25;
/// A caller waits on the devices if some requests are waiting for this share of the time.
const CLOSED_LOOP_WAITING: f64 = 0.95;
const LONG_BACKLOG: f64 = SECOND as f64;

#[derive(Debug)]
pub(super) struct Planner {
    meter: Meter,
    next_period: Nanos,
    tuner: Tuner,
    paced: Paced,
    pressure: f64,
    is_saturated: bool,
    /// The candidates that were usable, and whether other models were active, in the latest period.
    conditions: (CandidateSet, bool),
}

/// Whether a caller at its own pace has a backlog that is more than chance.
fn is_falling_behind(speeds: &Speeds, period: Period) -> bool {
    period.is_paced() && period.depth > 2 * speeds.usable.iter().map(|id| speeds.view.slots(id).count()).sum::<usize>()
}

impl Planner {
    pub(super) fn new(candidates: usize, for_latency: bool) -> Self {
        let (meter, paced, conditions) = Default::default();
        let tuner = Tuner::new(candidates, for_latency);
        Self { meter, next_period: 0, tuner, paced, pressure: 0.0, is_saturated: false, conditions }
    }

    pub(super) fn plan(&self, view: View) -> Plan {
        self.tuner.on_trial().filter(|_| !view.neighbours.are_active).unwrap_or_else(|| self.settled_plan(view))
    }

    fn settled_plan(&self, view: View) -> Plan {
        match (view.neighbours.are_active, self.is_saturated) {
            (true, _) => Plan::default(),
            (false, true) => self.paced.spread(self.tuner.best()),
            (false, false) => self.paced.spread(self.paced.plan(self.meter.in_flight())),
        }
    }

    pub(super) fn is_saturated(&self) -> bool {
        self.is_saturated
    }

    pub(super) fn why_left_out(&self, speeds: &Speeds, id: CandidateId) -> Option<Unused> {
        let left_out = self.settled_plan(speeds.view).left_out & speeds.usable;
        let kept = Some(speeds.usable - left_out).filter(|kept| left_out.has(id) && !kept.is_empty())?;
        let measured = self.tuner.rates_with_and_without(id);
        let modelled = || [kept | CandidateSet::only(id), kept].map(|set| speeds.capacity(set));
        let [with, without] = measured.unwrap_or_else(modelled).map(|rate| rate * SECOND as f64);
        (with < without * (1.0 + WORTH_TRYING)).then_some(Unused::DoesNotHelp {
            with,
            without,
            measured: measured.is_some(),
        })
    }

    pub(super) fn advance(&mut self, view: View, in_flight: usize) {
        self.meter.advance(view, in_flight);
    }

    /// A device's speed has changed, so what was learnt about plans no longer holds.
    pub(super) fn start_afresh(&mut self) {
        self.tuner.forget();
    }

    /// The application has got so many typical requests.
    pub(super) fn delivered(&mut self, work: f64, speeds: &Speeds) {
        let view = speeds.view;
        if self.meter.delivered(work) < LEAST_REQUESTS_IN_A_PERIOD || view.now < self.next_period {
            return;
        }
        let in_use = speeds.usable.prefer(speeds.usable - self.plan(view).left_out);
        let Some(fastest) = speeds.fastest_first().into_iter().find(|&id| in_use.has(id)) else { return };
        let period = self.meter.read(view, fastest);
        let conditions = (speeds.usable, view.neighbours.are_active);
        if std::mem::replace(&mut self.conditions, conditions) != conditions {
            self.tuner.call_off();
            self.tuner.forget();
        }
        self.follow_pressure(view, period);
        self.paced.review(speeds, period, self.is_saturated);
        self.paced.review_spreading(speeds, period, fastest, in_use);
        if !self.is_saturated {
            self.tuner.rest();
        } else if !view.neighbours.are_active {
            self.tuner.review(speeds, period, is_falling_behind(speeds, period));
        }
        // A stall behind a slow device shows only over the whole of its run. A caller at its own pace has no stalls.
        let working = in_use.filter(|id| view.slots(id).has_real_work());
        let slowest = working.iter().map(|id| view.longest_expected(id)).fold(self.tuner.slowest_on_trial(), f64::max);
        let slowest = if is_falling_behind(speeds, period) { 0.0 } else { slowest };
        self.next_period = view.now + SHORTEST_PERIOD.max(slowest as Nanos);
    }

    fn follow_pressure(&mut self, view: View, period: Period) {
        // Under an eager plan a slow device is never without a request, however light the load.
        let is_eager = self.settled_plan(view).eager && self.tuner.on_trial().is_none();
        let occupied = if is_eager { period.fastest_busy } else { period.occupied };
        // A burst that is being worked off says nothing of the next, and would be over before a trial was.
        let is_draining = period.arrivals == 0 && (period.depth as f64) < LONG_BACKLOG * period.rate;
        let waits =
            period.depth > 1 && (period.is_closed_loop() || period.waiting > CLOSED_LOOP_WAITING && !is_draining);
        let pressure = if waits { occupied } else { occupied / 2.0 };
        let step = if pressure > self.pressure { PRESSURE_RISES_BY } else { PRESSURE_FALLS_BY };
        self.pressure += (pressure - self.pressure) * step;
        self.is_saturated = self.pressure > if self.is_saturated { PACED_BELOW } else { SATURATED_ABOVE };
    }
}
