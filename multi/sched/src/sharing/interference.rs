//! Leaves out hardware that slows the rest by more than it adds, while several models keep the machine busy.
//!
//! A model that is alone finds that out by trials of its own. Among several, each knows only how its own runs are
//! slowed, and only once the culprit has been seen both busy and idle.

use super::Models;
use crate::model::Model;
use crate::*;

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

    pub(super) fn review(&mut self, models: &Models, count: usize, now: Nanos) {
        if now < self.next_review {
            return;
        }
        let active = || models.values().filter(|model| model.neighbours.are_active && model.demand.is_active(now));
        let loaded = || active().filter(|model| model.demand.has_backlog(now));
        let times = loaded().flat_map(|model| &model.candidates).filter(|candidate| candidate.has_real_work());
        let longest = times.map(|candidate| candidate.longest_expected()).fold(0.0, f64::max);
        let period = ((RUNS_IN_A_PERIOD * longest) as Nanos).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        self.next_review = now + period;
        self.records.resize(count, Record::default());
        let on_trial = self.on_trial.take();
        let Some(judges) = loaded().map(|model| model.priority).max() else {
            return self.records.iter_mut().for_each(|record| record.is_left_out = false);
        };
        self.judges = judges;
        if let Some(record) = on_trial.and_then(|index| self.records.get_mut(index)) {
            record.is_left_out ^= true;
            return;
        }
        let forecasts = (0..count).map(|index| {
            let judges = loaded().filter(|model| model.priority == judges);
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
    models: impl Iterator<Item = &'a Model>,
    hardware: HardwareId,
    is_left_out: bool,
    now: Nanos,
) -> Forecast {
    let mut adds = 0f64;
    let mut costs = Forecast::default();
    for model in models {
        let is_there = |&id: &CandidateId| model.candidates[id].config.hardware == hardware;
        let Some(culprit) = (model.healthy() & model.shared).iter().find(is_there) else { continue };
        let total: f64 = model.candidates.iter().map(|candidate| candidate.given.at(now)).sum();
        let candidate = &model.candidates[culprit];
        if total == 0.0 || !candidate.service.is_known() {
            continue;
        }
        // Whoever gains most would get it.
        adds = if is_left_out {
            adds.max((candidate.rate() / total).ln_1p())
        } else {
            adds + candidate.given.at(now) / total
        };
        for victim in (model.healthy() - CandidateSet::only(culprit)).iter() {
            let Some(slowdown) = model.slowdown(culprit, victim) else { continue };
            let share = model.candidates[victim].given.at(now) / total;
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
