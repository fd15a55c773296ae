//! Leaves out hardware that slows the rest by more than it adds, while several models keep the machine busy.
//!
//! A model that is alone finds that out by trials of its own. Among several, each knows only how its own runs are
//! slowed, and only once the culprit has been seen both busy and idle.

use super::shortlist::Everyone;
use super::tenant::Tenant;
use super::user::User;
use crate::{CandidateSet, HardwareId, MILLISECOND, Nanos, Priority, SECOND};

// These were tuned on the random machines of `tests/virtual_clock/random_models.rs`.
/// A change must be worth this share of one model's throughput.
const WORTH_CHANGING: f64 = 0.03;
/// How many deviations better than its forecast a change may turn out to be, as in a model's own trials.
const OPTIMISM: f64 = 2.5;
/// A period, and so a trial, lasts for three of the longest runs, within these limits.
const RUNS_IN_A_PERIOD: f64 = 3.0;
const SHORTEST_PERIOD: Nanos = 60 * MILLISECOND;
const LONGEST_PERIOD: Nanos = SECOND;
/// Hardware rests from trials for twice as many periods after each, up to two to this power.
const MOST_DOUBLINGS: u32 = 9;

#[derive(Debug, Default)]
pub(super) struct Interference {
    /// By `HardwareId`.
    records: Vec<Record>,
    /// The highest priority that has a backlog. Its models are the ones whose throughput counts.
    judges: Priority,
    on_trial: Option<usize>,
    next_review: Nanos,
}

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    is_left_out: bool,
    trials: u32,
    next_trial: Nanos,
}

/// What taking one piece of hardware out of use, or into use, would gain, in shares of a model's throughput.
#[derive(Clone, Copy, Default)]
struct Forecast {
    gain: f64,
    doubt: f64,
}

impl Interference {
    /// The priority for whose sake this hardware is left out, if it is.
    pub(super) fn left_out_for(&self, hardware: HardwareId) -> Option<Priority> {
        self.records.get(hardware.index()).filter(|record| record.is_left_out).map(|_| self.judges)
    }

    pub(super) fn review(&mut self, all: &Everyone<impl Tenant>, count: usize) {
        let now = all.now;
        if now < self.next_review {
            return;
        }
        let models = || all.users.iter().map(|(id, user)| (&all.models[id], user));
        let loaded =
            || models().filter(|(it, _)| it.view(now).neighbours.are_active && it.requests().demand().has_backlog(now));
        let times = loaded().map(|(model, _)| model.view(now)).flat_map(|view| {
            let working = view.availability().busy.filter(|id| view.slots(id).has_real_work());
            working.iter().map(move |id| view.longest_expected(id))
        });
        let longest = times.fold(0.0, f64::max);
        let period = ((RUNS_IN_A_PERIOD * longest) as Nanos).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        self.next_review = now + period;
        self.records.resize(count, Record::default());
        let on_trial = self.on_trial.take();
        let Some(judges) = loaded().map(|(model, _)| model.priority()).max() else {
            return self.records.iter_mut().for_each(|record| record.is_left_out = false);
        };
        self.judges = judges;
        if let Some(record) = on_trial.and_then(|index| self.records.get_mut(index)) {
            record.is_left_out ^= true;
            return;
        }
        let forecasts = (0..count).map(|index| {
            let judges = loaded().filter(|(model, _)| model.priority() == judges);
            (index, forecast(judges, HardwareId::new(index), self.records[index].is_left_out, now))
        });
        let is_sure = |forecast: Forecast| forecast.gain - forecast.doubt > WORTH_CHANGING;
        let is_due = |&(index, forecast): &(usize, Forecast)| {
            let is_hopeful = forecast.gain + OPTIMISM * forecast.doubt > WORTH_CHANGING;
            is_sure(forecast) || is_hopeful && self.records[index].next_trial <= now
        };
        let Some((index, best)) = forecasts.filter(is_due).max_by(|(_, a), (_, b)| a.gain.total_cmp(&b.gain)) else {
            return;
        };
        let record = &mut self.records[index];
        record.is_left_out ^= true;
        if is_sure(best) {
            // The rates that the next forecast rests on take a while to follow.
            self.next_review += 2 * period;
        } else {
            record.trials += 1;
            record.next_trial = now + (period << (2 + record.trials).min(MOST_DOUBLINGS));
            self.on_trial = Some(index);
        }
    }
}

fn forecast<'a>(
    models: impl Iterator<Item = (&'a (impl Tenant + 'a), &'a User)>,
    hardware: HardwareId,
    is_left_out: bool,
    now: Nanos,
) -> Forecast {
    let mut adds = 0f64;
    let mut costs = Forecast::default();
    for (model, user) in models {
        let (view, total) = (model.view(now), user.rate(now));
        let working = view.availability().working;
        let culprit = (working & user.shared).filter(|id| view.candidates()[id].hardware == hardware).first();
        let Some(culprit) = culprit.filter(|&id| total > 0.0 && view.cost(id).is_known()) else { continue };
        // Whoever gains most would get it.
        adds = if is_left_out {
            adds.max((view.rate(culprit) / total).ln_1p())
        } else {
            adds + user.given[culprit].at(now) / total
        };
        for victim in (working - CandidateSet::only(culprit)).iter() {
            let Some(slowdown) = model.slowdown(culprit, victim) else { continue };
            let share = user.given[victim].at(now) / total;
            let change = if is_left_out { -(-slowdown.logarithm).exp_m1() } else { slowdown.logarithm.exp_m1() };
            costs.gain += share * change;
            costs.doubt = costs.doubt.hypot(share * slowdown.deviation);
        }
    }
    match (is_left_out, adds > 0.0) {
        (true, _) => Forecast { gain: adds - costs.gain, ..costs },
        (false, true) => Forecast { gain: costs.gain - adds, ..costs },
        (false, false) => Forecast::default(),
    }
}
