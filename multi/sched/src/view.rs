//! A read-only view of one model's devices and their costs at one moment, and the forecasts that follow from it.

use crate::candidates::Candidates;
use crate::cost::{Cost, CostModel};
use crate::decisions::Neighbours;
use crate::devices::{Availability, Devices, Run, Slots};
use crate::ids::CandidateId;
use crate::set::CandidateSet;
use crate::time::Nanos;

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(crate) now: Nanos,
    pub(crate) devices: &'a Devices,
    pub(crate) costs: &'a CostModel,
    pub(crate) neighbours: &'a Neighbours,
}

impl<'a> View<'a> {
    pub(crate) fn candidates(self) -> &'a Candidates {
        self.devices.candidates()
    }

    pub(crate) fn availability(self) -> &'a Availability {
        self.devices.availability()
    }

    /// The candidates whose hardware has a run, of this model or of another.
    pub(crate) fn busy(self) -> CandidateSet {
        self.availability().busy | self.neighbours.busy
    }

    pub(crate) fn slots(self, id: CandidateId) -> &'a Slots {
        self.devices[id].slots()
    }

    pub(crate) fn units(self, id: CandidateId) -> usize {
        self.slots(id).units()
    }

    pub(crate) fn rank(self, id: CandidateId) -> usize {
        self.devices[id].rank()
    }

    pub(crate) fn cost(self, id: CandidateId) -> &'a Cost {
        &self.costs[id]
    }

    /// Typical requests a nanosecond with the hardware to itself, or infinity while that is unknown.
    pub(crate) fn rate(self, id: CandidateId) -> f64 {
        self.units(id) as f64 / self.cost(id).usual()
    }

    /// The longest that one of its runs, or a typical one, should take.
    pub(crate) fn longest_expected(self, id: CandidateId) -> f64 {
        let cost = self.cost(id);
        self.slots(id).runs().iter().map(|run| cost.base().mean() * run.work.weight).fold(cost.alone(), f64::max)
    }

    pub(crate) fn forecast(self, id: CandidateId) -> Forecast<'a> {
        let (now, slots, cost) = (self.now, self.slots(id), self.cost(id));
        let others = self.neighbours.queue(id).others_done_at.saturating_sub(now) as f64;
        Forecast { now, slots, cost, others }
    }
}

/// When one candidate could finish more work. All times are in nanoseconds from now.
#[derive(Clone, Copy)]
pub(crate) struct Forecast<'a> {
    now: Nanos,
    slots: &'a Slots,
    cost: &'a Cost,
    /// The time until the hardware is through with other models' runs.
    others: f64,
}

impl Forecast<'_> {
    fn time_left(self, run: &Run) -> f64 {
        let (elapsed, weight, usual) = (run.elapsed(self.now), run.work.weight, self.cost.base());
        // A late run is not about to end just because it is late.
        let late = (elapsed - usual.mean() * weight) / 2.0;
        (usual.mean() * weight - elapsed).max(late).max(usual.spread() * weight / 2.0)
    }

    /// When each unit is free of what it computes, and of other models' runs. Among runs of one size, the soonest is first.
    fn units_free_in(self) -> impl Iterator<Item = f64> {
        let computing = self.slots.computing();
        let idle = std::iter::repeat_n(0.0, self.slots.units() - computing.len());
        idle.chain(computing.iter().map(move |run| self.time_left(run))).map(move |time| time + self.others)
    }

    fn work_queued(self) -> f64 {
        self.slots.queued().iter().map(|run| self.cost.base().mean() * run.work.weight).sum()
    }

    /// The same, with what waits in its own queue spread over them.
    pub(crate) fn units_ready_in(self) -> impl Iterator<Item = f64> {
        let queued = self.work_queued() / self.slots.units() as f64;
        self.units_free_in().map(move |time| time + queued)
    }

    /// When a new run would begin.
    pub(crate) fn ready_in(self) -> f64 {
        self.units_ready_in().fold(f64::INFINITY, f64::min)
    }

    /// For how long its runs would keep all of the hardware busy.
    pub(crate) fn work_left(self) -> f64 {
        let computing: f64 = self.slots.computing().iter().map(|run| self.time_left(run)).sum();
        (computing + self.work_queued()) / self.slots.units() as f64
    }

    /// When it would finish one more typical request.
    pub(crate) fn finishes_next_in(self) -> f64 {
        let (queued, units) = (self.slots.queued().len(), self.slots.units());
        let free_in = self.units_free_in().nth(queued % units).unwrap_or_default();
        let rounds = (queued / units) as f64;
        let ahead = if rounds > 0.0 { rounds * self.work_queued() / queued as f64 } else { 0.0 };
        free_in + ahead + self.cost.usual()
    }

    /// How many more typical requests it could finish within `time`.
    pub(crate) fn finishes_within(self, time: f64) -> usize {
        let pace = self.cost.usual();
        let queued = (self.work_queued() / pace + 0.5) as usize;
        let count = self.units_free_in().map(|free_in| ((time - free_in) / pace) as usize);
        count.fold(0, usize::saturating_add).saturating_sub(queued)
    }
}
