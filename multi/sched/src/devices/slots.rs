//! One candidate's slots, and the runs on them.

use crate::answer::Duty;
use crate::ids::RequestIds;
use crate::message::Details;
use crate::time::Nanos;

/// What a run has to do.
#[derive(Clone, Debug, Default)]
pub(crate) struct Work {
    /// It has none if it is a scratch request or a check.
    pub(crate) requests: RequestIds,
    pub(crate) size: f64,
    /// How long it should take, as a multiple of the candidate's base time.
    pub(crate) weight: f64,
    pub(crate) duty: Option<Duty>,
    /// Nothing else may start in its fault domain while it runs.
    pub(crate) is_exclusive: bool,
    /// It is in the hardware's own queue, behind another model's run.
    pub(crate) is_behind_others: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Run {
    /// A request that ends without this run is taken out of it.
    pub(crate) work: Work,
    /// How many requests it began with.
    pub(crate) joined: usize,
    pub(crate) slot: usize,
    pub(crate) is_overdue: bool,
    /// Its time is partly other work's, and teaches nothing.
    pub(crate) is_disturbed: bool,
    pub(crate) issued: Nanos,
    /// When the watchdog starts to count, which leaves time for other models' runs.
    pub(crate) watched_from: Nanos,
    /// When it got a unit, if it has one.
    pub(crate) began: Nanos,
}

impl Run {
    pub(crate) fn is_scratch(&self) -> bool {
        self.joined == 0
    }

    pub(crate) fn is_wanted(&self) -> bool {
        !self.work.requests.is_empty()
    }

    /// For how long it has computed, if it has a unit.
    pub(crate) fn elapsed(&self, now: Nanos) -> f64 {
        if self.work.is_behind_others { 0.0 } else { now.saturating_sub(self.began) as f64 }
    }
}

#[derive(Debug)]
pub(crate) struct Slots {
    units: usize,
    /// Oldest first. The first `units` of them compute, and the rest wait in the device's own queue.
    runs: Vec<Run>,
    /// The slot freed last is used first, since its caches are warm.
    free: Vec<usize>,
    generation: u32,
    last_started: Nanos,
    last_finished: Nanos,
    /// Unit-time spent computing, up to `accounted_until`.
    busy: Nanos,
    accounted_until: Nanos,
}

impl Slots {
    /// How many runs compute at once.
    pub(crate) fn units(&self) -> usize {
        self.units
    }

    pub(crate) fn count(&self) -> usize {
        self.runs.len() + self.free.len()
    }

    pub(crate) fn runs(&self) -> &[Run] {
        &self.runs
    }

    pub(crate) fn computing(&self) -> &[Run] {
        &self.runs[..self.runs.len().min(self.units)]
    }

    /// The runs in the device's own queue.
    pub(crate) fn queued(&self) -> &[Run] {
        &self.runs[self.computing().len()..]
    }

    /// How many units its runs hold, which other models' runs may keep below `computing`.
    pub(crate) fn units_held(&self) -> usize {
        self.runs.iter().filter(|run| !run.work.is_behind_others).take(self.units).count()
    }

    pub(crate) fn has_real_work(&self) -> bool {
        self.runs.iter().any(|run| !run.is_scratch())
    }

    pub(crate) fn has_idle_unit(&self) -> bool {
        self.runs.len() < self.units
    }

    pub(crate) fn generation(&self) -> u32 {
        self.generation
    }

    pub(crate) fn last_started(&self) -> Nanos {
        self.last_started
    }

    pub(crate) fn last_finished(&self) -> Nanos {
        self.last_finished
    }

    /// The time for which it has been fully busy, counting a half-busy moment as half.
    pub(crate) fn busy_time(&self, now: Nanos) -> Nanos {
        self.unit_time(now) / self.units as Nanos
    }

    fn unit_time(&self, now: Nanos) -> Nanos {
        self.busy + now.saturating_sub(self.accounted_until) * self.units_held() as Nanos
    }

    fn account(&mut self, now: Nanos) {
        self.busy = self.unit_time(now);
        self.accounted_until = now;
    }

    pub(super) fn none() -> Self {
        let (runs, free) = Default::default();
        Self { units: 1, runs, free, generation: 0, last_started: 0, last_finished: 0, busy: 0, accounted_until: 0 }
    }

    pub(super) fn open(&mut self, slots: usize, units: usize) {
        self.free = (0..slots.max(1)).rev().collect();
        self.units = units.clamp(1, self.free.len());
    }

    pub(super) fn has_free(&self) -> bool {
        !self.free.is_empty()
    }

    pub(super) fn runs_mut(&mut self) -> &mut [Run] {
        &mut self.runs
    }

    /// Returns the slot.
    pub(super) fn start(&mut self, now: Nanos, work: Work, watched_from: Nanos) -> usize {
        self.account(now);
        self.last_started = now;
        let slot = self.free.pop().expect("a policy picks only a candidate with a free slot");
        let joined = work.requests.len();
        let (is_overdue, is_disturbed) = (false, false);
        self.runs.push(Run { work, joined, slot, is_overdue, is_disturbed, issued: now, watched_from, began: now });
        slot
    }

    /// The oldest run that was behind other models' has come to the front of the hardware's queue.
    pub(super) fn move_up(&mut self, now: Nanos) {
        self.account(now);
        if let Some(run) = self.runs.iter_mut().find(|run| run.work.is_behind_others) {
            run.work.is_behind_others = false;
            run.began = now;
        }
    }

    /// Ends a run. Its `began` is then when the unit that it used last came free, plus the time that is excused.
    pub(super) fn finish(&mut self, now: Nanos, slot: usize, details: &Details) -> Option<Run> {
        let index = self.runs.iter().position(|run| run.slot == slot)?;
        self.account(now);
        let mut run = self.runs.remove(index);
        // The excused work went through the device's queue in turns with the next run.
        let had_queued = run.began == self.last_finished && run.issued < self.last_finished;
        let took_turns = details.excused > 0 && (self.runs.len() >= self.units || had_queued);
        // Nobody knows when a run began that never came to the front of the hardware's queue, if it began at all.
        run.is_disturbed = took_turns || run.work.is_behind_others;
        run.work.size = details.size.map_or(run.work.size, |size| size.max(1) as f64);
        run.began += details.excused;
        run.watched_from += details.excused;
        if index >= self.units {
            // It overtook a run that we took to be computing.
            run.began = std::mem::replace(&mut self.runs[0].began, now);
            self.runs[..self.units].rotate_left(1);
        } else if let Some(next) = self.runs.get_mut(self.units - 1) {
            next.began = now;
        }
        // Those behind a far larger run have had good reason to wait.
        for behind in self.runs.iter_mut().filter(|behind| run.work.weight > 2.0 * behind.work.weight) {
            behind.watched_from = behind.watched_from.max(now);
        }
        self.free.push(slot);
        self.last_finished = now;
        Some(run)
    }

    /// Forgets the slots, and returns their runs. An answer that still comes from one is ignored.
    pub(super) fn abandon(&mut self, now: Nanos) -> Vec<Run> {
        self.account(now);
        self.generation = self.generation.wrapping_add(1);
        self.free.clear();
        std::mem::take(&mut self.runs)
    }
}
