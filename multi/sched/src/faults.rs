//! What happens when a run fails or hangs, a device is lost, or time runs out.

use crate::device::{Device, Health, Run};
use crate::scheduler::Books;
use crate::*;

/// No run counts as hung sooner than this, unless the user says so.
const LEAST_HANG: Nanos = SECOND;
const FIRST_BACK_OFF: Nanos = 25 * MILLISECOND;
const LONGEST_BACK_OFF: Nanos = 500 * MILLISECOND;
/// A device that fails one request in five does this once in 400,000 requests.
const ERRORS_FOR_QUARANTINE: u32 = 8;

impl Device {
    pub(crate) fn hang_after(&self) -> Nanos {
        // The longest run keeps the watchdog quiet on a model whose time varies with its input.
        let usual = || LEAST_HANG.max((10.0 * self.service.mean).max(2.0 * self.longest) as Nanos);
        self.config.hang_after.unwrap_or_else(usual)
    }
}

impl Scheduler {
    /// Acts on a run's outcome.
    pub(crate) fn settle(&mut self, device: usize, run: Run, outcome: Outcome, actions: &mut Vec<Action>) {
        if self.devices[device].health == Health::Probing {
            return self.judge_probe(device, outcome, actions);
        }
        if matches!(outcome, Outcome::Transient | Outcome::Unsupported | Outcome::BadRequest) && run.is_scratch {
            self.policy.survey_failed(self.now, device);
        }
        self.devices[device].errors_in_a_row += u32::from(outcome == Outcome::Transient);
        // Errors count against a device only once the same request is known to work elsewhere.
        let mut to_blame = if run.is_scratch { DeviceSet::only(device) } else { DeviceSet::EMPTY };
        match (run.job, outcome) {
            (None, _) => {}
            (Some(id), Outcome::Done | Outcome::BadRequest) => {
                let failed_on = self.end(id);
                to_blame = if outcome == Outcome::Done { failed_on } else { DeviceSet::EMPTY };
                actions.push(Action::Deliver(id));
            }
            (Some(id), _) => {
                let books = self.books(id);
                books.job.allowed.set(device, outcome != Outcome::Unsupported);
                books.failed_on.set(device, true);
                books.refusals += u32::from(outcome == Outcome::Unsupported);
                books.losses += u32::from(outcome == Outcome::Lost);
                actions.push(Action::Retry(id));
                self.retry(id, actions);
            }
        }
        if outcome == Outcome::Lost {
            self.lose_domain(device, Loss::Reported, actions);
        }
        for device in (to_blame & self.open).iter() {
            if self.devices[device].errors_in_a_row >= ERRORS_FOR_QUARANTINE {
                self.lose(device, Loss::Errors, actions);
            }
        }
    }

    /// Queues a request again, unless a healthy device is running it or it has had its chances.
    fn retry(&mut self, id: JobId, actions: &mut Vec<Action>) {
        self.dequeue(id);
        let books = *self.books(id);
        let untried = books.job.allowed - books.failed_on;
        // Quick failures must not use up every attempt before a device that may do better has compiled.
        if books.attempts - books.refusals + 1 == MAX_ATTEMPTS
            && untried.iter().any(|device| self.devices[device].health == Health::Compiling)
        {
            self.books(id).job.allowed = untried;
        }
        let books = *self.books(id);
        let exists = |device: usize| self.devices[device].health != Health::Unavailable;
        let may_try =
            books.attempts - books.refusals < MAX_ATTEMPTS && (books.job.allowed - books.running_on).iter().any(exists);
        if may_try && (books.running_on - self.overdue).is_empty() {
            self.enqueue(id);
        } else if books.running_on.is_empty() {
            self.fail(id, Failure::GaveUp, actions);
        }
    }

    pub(crate) fn fail(&mut self, id: JobId, failure: Failure, actions: &mut Vec<Action>) {
        if self.jobs.get(id).is_some_and(Option::is_some) {
            self.end(id);
            actions.push(Action::Fail(id, failure));
        }
    }

    fn lose_domain(&mut self, device: usize, loss: Loss, actions: &mut Vec<Action>) {
        self.lose(device, loss, actions);
        for mate in self.devices[device].fault_mates.iter() {
            if self.devices[mate].health == Health::Ready {
                self.lose(mate, Loss::With(device), actions);
            }
        }
    }

    fn lose(&mut self, index: usize, loss: Loss, actions: &mut Vec<Action>) {
        let device = &mut self.devices[index];
        if device.health == Health::Ready {
            (device.lost_at, device.back_off) = (self.now, 0);
        }
        self.load.computing -= device.computing().len();
        if !device.runs.is_empty() {
            self.reserved = self.reserved - device.fault_mates;
        }
        let runs = device.abandon(self.now);
        self.overdue.set(index, false);
        self.rebuild_later(index);
        actions.push(Action::Quarantine(index, loss));
        for id in runs.iter().filter_map(|run| run.job) {
            let books = self.books(id);
            books.running_on.set(index, false);
            books.losses += 1;
            self.retry(id, actions);
        }
    }

    fn rebuild_later(&mut self, index: usize) {
        let device = &mut self.devices[index];
        device.back_off = (device.back_off * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
        device.health = Health::Lost { rebuild_at: self.now + device.back_off };
        self.wake_at = self.wake_at.min(self.now + device.back_off);
        self.refresh(index);
    }

    pub(crate) fn ready(&mut self, index: usize, slots: usize, units: usize, actions: &mut Vec<Action>) {
        let device = &mut self.devices[index];
        device.free_slots = (0..slots.max(1)).rev().collect();
        device.units = units.clamp(1, slots.max(1));
        if device.health == Health::Compiling {
            device.health = Health::Ready;
            self.refresh(index);
        } else {
            device.health = Health::Probing;
            actions.push(Action::Measure(self.issue(index, None)));
        }
    }

    pub(crate) fn not_ready(&mut self, index: usize) {
        match self.devices[index].health {
            Health::Compiling => self.devices[index].health = Health::Unavailable,
            _ => self.rebuild_later(index),
        }
    }

    fn judge_probe(&mut self, index: usize, outcome: Outcome, actions: &mut Vec<Action>) {
        // A device that finds fault with the probe's input is alive.
        if matches!(outcome, Outcome::Transient | Outcome::Lost) {
            return self.lose(index, Loss::Reported, actions);
        }
        let device = &mut self.devices[index];
        (device.health, device.errors_in_a_row) = (Health::Ready, 0);
        self.refresh(index);
        actions.push(Action::Readmit(index));
    }

    pub(crate) fn expire(&mut self, actions: &mut Vec<Action>) {
        while let Some(&(_, id)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= self.now) {
            self.fail(id, Failure::Expired, actions);
        }
    }

    /// Moves the start of each run, and of each loss, past a time in which nothing could happen.
    pub(crate) fn discount(&mut self, time: Nanos) {
        let later = |since: Nanos| since.saturating_add(time).min(self.now);
        for device in &mut self.devices {
            device.lost_at = later(device.lost_at);
            // A run that spanned it may have been reported first, and is no sign of large inputs.
            if device.longest >= time as f64 / 2.0 && device.last_finished + time / 2 > self.now {
                device.longest = 0.0;
            }
            for run in &mut device.runs {
                (run.issued, run.began) = (later(run.issued), later(run.began));
            }
        }
    }

    pub(crate) fn tick(&mut self, actions: &mut Vec<Action>) {
        self.expire(actions);
        self.wake_at = self.deadlines.first().map_or(NEVER, |&(deadline, _)| deadline);
        for index in 0..self.devices.len() {
            self.watch(index, actions);
            if let Health::Lost { rebuild_at } = self.devices[index].health
                && !self.closing
                && self.has_come(rebuild_at)
            {
                self.devices[index].health = Health::Rebuilding;
                actions.push(Action::Rebuild(index));
            }
        }
    }

    /// Whether `time` has come. If it has not, asks to be woken then.
    fn has_come(&mut self, time: Nanos) -> bool {
        if time > self.now {
            self.wake_at = self.wake_at.min(time);
        }
        time <= self.now
    }

    fn watch(&mut self, index: usize, actions: &mut Vec<Action>) {
        let device = &self.devices[index];
        let (timeout, hang_after) = (device.config.timeout, device.hang_after());
        let Some(oldest) = device.runs.iter().map(|run| run.issued).min() else { return };
        let oldest_on_time = device.runs.iter().filter(|run| !run.overdue).map(|run| run.issued).min();
        if self.has_come(oldest.saturating_add(timeout)) {
            return self.lose_domain(index, Loss::TimedOut, actions);
        }
        if !oldest_on_time.is_some_and(|issued| self.has_come(issued.saturating_add(hang_after))) {
            return;
        }
        if !self.overdue.has(index) {
            self.overdue.set(index, true);
            actions.push(Action::Overdue(index));
        }
        self.reserved = self.reserved - self.devices[index].fault_mates;
        // Whatever waits behind the overdue run is stuck too. A request is issued at most once to each device.
        self.devices[index].runs.iter_mut().for_each(|run| run.overdue = true);
        let stuck: Vec<_> = self.devices[index].runs.iter().filter_map(|run| run.job).collect();
        stuck.into_iter().for_each(|id| self.retry(id, actions));
    }

    /// Fails the requests that no device will ever finish, or, when closing, will finish soon.
    pub(crate) fn fail_stranded(&mut self, actions: &mut Vec<Action>) {
        let with = |health| {
            (0..self.devices.len()).filter(|&index| self.devices[index].health == health).collect::<DeviceSet>()
        };
        if self.queue.lanes.is_empty() && !self.closing {
            return;
        }
        let (compiling, ready, unavailable) = (with(Health::Compiling), with(Health::Ready), with(Health::Unavailable));
        let mut stranded = Vec::new();
        for lane in 0..self.queue.lanes.len() {
            let allowed = self.queue.lanes[lane].route.allowed;
            let give_up_at = (allowed - unavailable).iter().map(|device| self.devices[device].lost_at + GRACE).max();
            if (allowed & (ready | compiling)).is_empty() && self.has_come(give_up_at.unwrap_or(0)) {
                stranded.extend(self.queue.lanes[lane].jobs.iter().map(|&(_, id)| (id, Failure::NoDevice)));
            }
        }
        stranded.retain(|&(id, _)| self.books(id).running_on.is_empty());
        let working = self.healthy() | compiling;
        if self.closing && working != self.everyone {
            let hopeless = |books: &Books| (books.job.allowed & working | (books.running_on - self.overdue)).is_empty();
            let ids = (0..self.jobs.len()).filter(|&id| self.jobs[id].as_ref().is_some_and(hopeless));
            stranded.extend(ids.map(|id| (id, Failure::Cancelled)));
        }
        stranded.into_iter().for_each(|(id, failure)| self.fail(id, failure, actions));
    }
}
