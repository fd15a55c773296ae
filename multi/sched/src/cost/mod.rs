//! How long a request of some size takes on each candidate.
//!
//! A run takes its candidate's *base time* times its *weight*. The base time follows the device's speed within a few
//! runs, whatever their sizes. The weights depend on the size, and are learnt slowly. With one size, the only weight is 1.

mod batch_limit;
mod curve;
mod estimate;
mod mix;

use crate::devices::{Device, Run, Slots};
use crate::ids::CandidateId;
use crate::message::{Joining, Outcome};
use crate::set::CandidateSet;
use crate::time::Nanos;
use batch_limit::BatchLimit;
use curve::Curve;
use estimate::Estimate;
use mix::Mix;
use std::ops::Index;

/// How quickly the saving from batches is followed. It was tuned on `profiles/three-gpus-bert.toml`.
const ECONOMY_FOLLOWS_BY: f64 = 0.2;
/// The share of the longest run that is kept at each run, so that one hard input is remembered for some hundreds.
const LONGEST_FADES_BY: f64 = 0.995;
/// A run is not hung until it has taken this many times the usual run, and this many times the longest.
const HUNG_AFTER_USUAL: f64 = 10.0;
const HUNG_AFTER_LONGEST: f64 = 2.0;

/// One run that has been timed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) candidate: CandidateId,
    /// How long it held a unit.
    pub(crate) service: f64,
    pub(crate) weight: f64,
    /// How many typical requests the application gets from it.
    pub(crate) delivered: f64,
}

/// What is known of one candidate's times. All of them are in nanoseconds.
#[derive(Debug)]
pub(crate) struct Cost {
    base: Estimate,
    curve: Curve,
    /// The mean weight of the model's requests, and the share of that which they cost in the batches that it gets.
    typical: f64,
    economy: f64,
    batch_limit: BatchLimit,
    /// A slowly fading record of its longest run, over that run's weight.
    longest: f64,
    /// When it first answered.
    warm_since: Option<Nanos>,
}

impl Default for Cost {
    fn default() -> Self {
        let (base, curve, batch_limit) = Default::default();
        Self { base, curve, typical: 1.0, economy: 1.0, batch_limit, longest: 0.0, warm_since: None }
    }
}

impl Cost {
    pub(crate) fn is_known(&self) -> bool {
        self.base.is_known()
    }

    /// The time of a run whose weight is 1.
    pub(crate) fn base(&self) -> &Estimate {
        &self.base
    }

    pub(crate) fn batch_limit(&self) -> &BatchLimit {
        &self.batch_limit
    }

    pub(crate) fn weight(&self, size: f64) -> f64 {
        self.curve.weight(size)
    }

    /// The weight of a typical request, or of its share of a batch.
    pub(crate) fn usual_weight(&self) -> f64 {
        self.typical * self.economy
    }

    /// For how long a typical request holds a unit, or its share of that in a batch.
    pub(crate) fn usual(&self) -> f64 {
        self.base.mean() * self.usual_weight()
    }

    /// The same for a typical request that runs alone.
    pub(crate) fn alone(&self) -> f64 {
        self.base.mean() * self.typical
    }

    /// The same for a run of this size.
    pub(crate) fn time_for(&self, size: f64) -> f64 {
        self.base.mean() * self.weight(size)
    }

    /// What that may turn out to be, for a size that it has hardly run.
    pub(crate) fn hope_for(&self, size: f64) -> f64 {
        self.base.mean() * self.curve.hopeful_weight(size)
    }

    /// How many typical requests a run is worth.
    pub(crate) fn worth(&self, run: &Run) -> f64 {
        self.weight_apart(run) / self.typical
    }

    /// What a run's requests would weigh if each ran alone.
    fn weight_apart(&self, run: &Run) -> f64 {
        let requests = run.joined.max(1) as f64;
        requests * self.weight(run.work.size / requests)
    }

    /// Returns the run's weight.
    fn learn(&mut self, run: &Run, time: f64, joining: Joining, mix: &Mix) -> f64 {
        let weight = self.curve.learn(&mut self.base, run.work.size, time, self.typical);
        self.typical = match mix.is_varied() {
            // A device that was taken to be slow at sizes that it has not tried would never get to try them.
            true => mix.mean(|size| (self.weight(size) * self.curve.hopeful_weight(size)).sqrt()),
            false => mix.mean(|size| self.weight(size)),
        };
        if joining != Joining::Never {
            self.batch_limit.succeeded(run.work.size, self.curve.best_size());
            if !run.is_scratch() {
                let economy = self.weight(run.work.size) / self.weight_apart(run);
                self.economy += (economy - self.economy) * ECONOMY_FOLLOWS_BY;
            }
        }
        weight
    }
}

#[derive(Debug)]
pub(crate) struct CostModel {
    each: Vec<Cost>,
    known: CandidateSet,
    mix: Mix,
}

impl Index<CandidateId> for CostModel {
    type Output = Cost;

    fn index(&self, id: CandidateId) -> &Cost {
        &self.each[id]
    }
}

impl CostModel {
    pub(crate) fn new(candidates: usize) -> Self {
        Self {
            each: (0..candidates).map(|_| Cost::default()).collect(),
            known: CandidateSet::EMPTY,
            mix: Mix::default(),
        }
    }

    /// The candidates that have been timed.
    pub(crate) fn known(&self) -> CandidateSet {
        self.known
    }

    /// The mean size of recent requests.
    pub(crate) fn usual_size(&self) -> f64 {
        self.mix.mean(|size| size)
    }

    pub(crate) fn sizes_vary(&self) -> bool {
        self.mix.is_varied()
    }

    /// The longest that these runs could take without being hung. They wait for one another, so the largest counts for
    /// all, and a scratch request may be of any size that has been seen.
    pub(crate) fn longest_normal(&self, id: CandidateId, slots: &Slots) -> Nanos {
        let cost = &self.each[id];
        let size = |run: &Run| if run.is_scratch() { self.mix.largest_ever() } else { run.work.size };
        let weight = slots.runs().iter().map(|run| cost.curve.cautious_weight(size(run))).fold(0.0, f64::max);
        // The longest run keeps the watchdog quiet on a model whose time varies with its inputs' values.
        (weight * (HUNG_AFTER_USUAL * cost.base.mean()).max(HUNG_AFTER_LONGEST * cost.longest)) as Nanos
    }

    pub(crate) fn submitted(&mut self, size: f64) {
        self.mix.add(size);
    }

    pub(crate) fn started(&mut self, id: CandidateId, size: f64) {
        self.each[id].batch_limit.started(size);
    }

    /// Takes in a run that has ended, and returns its timing if it has one.
    pub(crate) fn finished(
        &mut self,
        now: Nanos,
        id: CandidateId,
        device: &Device,
        run: &Run,
        outcome: Outcome,
    ) -> Option<Timing> {
        // The run may have been too large for the device.
        if matches!(outcome, Outcome::Unsupported | Outcome::Transient) && self.known.has(id) {
            self.each[id].batch_limit.failed(run.work.size);
        }
        match outcome {
            Outcome::Done => Some(self.succeeded(now, id, device, run)),
            Outcome::Stopped if !run.is_wanted() && !run.is_scratch() => self.stopped(now, id, device, run),
            _ => None,
        }
    }

    fn succeeded(&mut self, now: Nanos, id: CandidateId, device: &Device, run: &Run) -> Timing {
        self.known.set(id, true);
        let cost = &mut self.each[id];
        let (service, weight) = if run.is_disturbed && cost.is_known() {
            (cost.time_for(run.work.size), run.work.weight)
        } else {
            let service = now.saturating_sub(run.began) as f64;
            (service, cost.learn(run, service, device.joining(), &self.mix))
        };
        // A cold start is no sign of slow inputs, nor is a stall that another device has made up for.
        if run.issued >= *cost.warm_since.get_or_insert(now) && (!run.is_overdue || run.is_wanted()) {
            cost.longest = (cost.longest * LONGEST_FADES_BY).max(now.saturating_sub(run.watched_from) as f64 / weight);
        }
        Timing { candidate: id, service, weight, delivered: if run.is_wanted() { cost.worth(run) } else { 0.0 } }
    }

    /// A run that was stopped shows only that it would have taken longer. Without that, a device that has slowed down
    /// would never be known to have, since all its runs would expire.
    fn stopped(&mut self, now: Nanos, id: CandidateId, device: &Device, run: &Run) -> Option<Timing> {
        let (cost, service) = (&mut self.each[id], now.saturating_sub(run.began) as f64);
        let is_news = !run.work.is_behind_others && service > cost.time_for(run.work.size);
        let weight = is_news.then(|| cost.learn(run, service, device.joining(), &self.mix))?;
        self.known.set(id, true);
        Some(Timing { candidate: id, service, weight, delivered: 0.0 })
    }

    /// For a candidate that is compiled anew, for other traffic.
    pub(crate) fn forget(&mut self, id: CandidateId) {
        self.each[id] = Cost::default();
        self.known.set(id, false);
    }

    /// The process has stood still for `time`. A run that spanned that is no sign of hard inputs.
    pub(crate) fn discount(&mut self, now: Nanos, time: Nanos, id: CandidateId, slots: &Slots) {
        let cost = &mut self.each[id];
        if cost.longest * cost.typical >= time as f64 / 2.0 && slots.last_finished() + time / 2 > now {
            cost.longest = 0.0;
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::fixture::{A, B, Fixture};
    use crate::{CandidateSet, MILLISECOND};

    #[test]
    fn only_a_candidate_that_has_run_is_known_and_one_hard_input_makes_the_watchdog_patient() {
        let mut it = Fixture::new();
        let longest_normal = |it: &mut Fixture, milliseconds: &[u64]| {
            milliseconds.iter().for_each(|&time| _ = it.run(B, time));
            let run = it.start(B);
            let longest = it.costs.longest_normal(B, it.devices[B].slots());
            it.devices.finish(it.clock.now(), run, crate::Outcome::Stopped, &Default::default());
            longest / MILLISECOND
        };
        assert_eq!(longest_normal(&mut it, &[900, 10, 10]), 100);
        assert_eq!(longest_normal(&mut it, &[500]), 1000);
        assert_eq!((it.costs.known(), it.costs[A].is_known()), (CandidateSet::only(B), false));
    }
}
