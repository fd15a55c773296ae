//! What happens to one model when a run fails or hangs, a device is lost, or time runs out.

use super::{InFlight, Model};
use crate::candidate::{Candidate, Recovery, Run, Status};
use crate::*;

/// No run counts as hung sooner than this, unless the user says so.
const LEAST_HANG: Nanos = SECOND;
/// Nor sooner than this many times the usual run, or the longest.
const HUNG_AFTER_USUAL: f64 = 10.0;
const HUNG_AFTER_LONGEST: f64 = 2.0;
const FIRST_BACK_OFF: Nanos = 25 * MILLISECOND;
const LONGEST_BACK_OFF: Nanos = 500 * MILLISECOND;
/// Each probe that takes a device down under other models makes the next wait four times as long, up to eight minutes.
const MOST_STRIKES: u32 = 5;
/// A device that fails one request in five does this once in 400,000 requests.
const ERRORS_FOR_QUARANTINE: u32 = 8;

impl Candidate {
    /// No run needs looking at sooner.
    #[inline]
    pub(super) fn least_patience(&self) -> Nanos {
        self.config.hang_after.unwrap_or(LEAST_HANG).min(self.config.timeout)
    }

    /// Its runs wait for one another, so the largest counts for all. A scratch request may be of any size seen.
    fn hang_after(&self, largest_ever: f64) -> Nanos {
        let size = |run: &Run| if run.is_scratch() { largest_ever } else { run.cargo.size };
        let weight = self.runs.iter().map(|run| self.curve.cautious_weight(size(run))).fold(0.0, f64::max);
        // The longest run keeps the watchdog quiet on a model whose time varies with its inputs' values.
        let usual = weight * (HUNG_AFTER_USUAL * self.service.mean).max(HUNG_AFTER_LONGEST * self.longest);
        self.config.hang_after.unwrap_or(LEAST_HANG.max(usual as Nanos))
    }
}

impl Model {
    /// Acts on a run's outcome.
    #[inline(never)]
    pub(super) fn settle(&mut self, candidate: CandidateId, run: &Run, outcome: Outcome, actions: &mut Actions) {
        if self.candidates[candidate].status == Status::Probing {
            return self.judge_probe(candidate, outcome, actions);
        }
        if matches!(outcome, Outcome::Transient | Outcome::Unsupported | Outcome::BadRequest) && run.is_scratch() {
            self.policy.survey_failed(self.now, candidate);
        }
        self.candidates[candidate].errors_in_a_row += u32::from(outcome == Outcome::Transient);
        // Errors count against a device only once the same request is known to work elsewhere.
        let mut to_blame = if run.is_scratch() { CandidateSet::only(candidate) } else { CandidateSet::EMPTY };
        if matches!(outcome, Outcome::Unsupported | Outcome::Transient) && self.candidates[candidate].service.is_known()
        {
            self.candidates[candidate].growth.failed(run.cargo.size);
        }
        for id in run.requests() {
            let in_flight = &mut self.requests[id];
            match outcome {
                // One of them may be at fault, or their number. Halving finds out which in a few runs.
                Outcome::BadRequest | Outcome::Unsupported | Outcome::Transient if run.cargo.requests > 1 => {
                    in_flight.most_joined = (run.cargo.requests / 2) as u16;
                    in_flight.refusals += 1;
                    actions.push((self.id, Action::Refund { id }));
                    self.retry(id, actions);
                }
                Outcome::Done | Outcome::BadRequest => {
                    let failed_on = self.end(id);
                    to_blame = if outcome == Outcome::Done { to_blame | failed_on } else { CandidateSet::EMPTY };
                    actions.push((self.id, Action::Deliver { id }));
                }
                _ => {
                    in_flight.request.allowed.set(candidate, outcome != Outcome::Unsupported);
                    in_flight.failed_on.set(candidate, true);
                    in_flight.refusals += u32::from(outcome == Outcome::Unsupported);
                    in_flight.losses += u32::from(outcome == Outcome::Lost);
                    actions.push((self.id, Action::Retry { id }));
                    self.retry(id, actions);
                }
            }
        }
        if outcome == Outcome::Lost {
            self.findings.lost.set(candidate, true);
            self.lose_domain(candidate, Loss::Reported, actions);
        }
        for candidate in (to_blame & self.open).iter() {
            if self.candidates[candidate].errors_in_a_row >= ERRORS_FOR_QUARANTINE {
                self.lose(candidate, Loss::Errors, actions);
            }
        }
    }

    fn with_status(&self, is_wanted: impl Fn(&Candidate) -> bool) -> CandidateSet {
        self.everyone.iter().filter(|&candidate| is_wanted(&self.candidates[candidate])).collect()
    }

    /// Queues a request again, unless a healthy device is running it or it has had its chances.
    fn retry(&mut self, id: RequestId, actions: &mut Actions) {
        self.dequeue(id);
        let compiling = self.with_status(|candidate| candidate.status == Status::Compiling) | self.coming;
        let unavailable = self.with_status(|candidate| candidate.status == Status::Unavailable);
        let barred = self.requests[id].request.allowed - self.permitted(&self.requests[id]);
        let InFlight { request, running_on, failed_on, attempts, refusals, .. } = &mut self.requests[id];
        let failures = attempts.saturating_sub(*refusals);
        let untried = request.allowed - *failed_on;
        // Quick failures must not use up every attempt before a device that may do better has compiled.
        if failures + 1 == MAX_ATTEMPTS && !(untried & compiling).is_empty() {
            request.allowed = untried;
        }
        let may_try = failures < MAX_ATTEMPTS && !(request.allowed - *running_on - unavailable - barred).is_empty();
        if may_try && (*running_on - self.overdue).is_empty() {
            self.enqueue(id);
        } else if running_on.is_empty() {
            self.fail(id, Failure::GaveUp, actions);
        }
    }

    pub(super) fn fail(&mut self, id: RequestId, failure: Failure, actions: &mut Actions) {
        let Some(&InFlight { running_on, .. }) = self.requests.get(id) else { return };
        for candidate in running_on.iter() {
            let generation = self.candidates[candidate].generation;
            // If every run of the first device expired, no other could ever be verified.
            let must_finish = |run: &Run| failure == Failure::Expired && self.is_awaited_reference(run);
            let own = self.candidates[candidate].runs.iter().filter(|run| run.requests().eq([id]) && !must_finish(run));
            actions.extend(
                own.map(|run| (self.id, Action::Stop { run: RunId { candidate, slot: run.slot, generation } })),
            );
        }
        self.end(id);
        actions.push((self.id, Action::Fail { id, failure }));
        self.stop_awaited_references(running_on, actions);
    }

    /// Such a run of an expired request may be endless. Each that is stopped earns the next twice its time.
    fn stop_awaited_references(&mut self, among: CandidateSet, actions: &mut Actions) {
        for candidate in among.iter() {
            for index in 0..self.candidates[candidate].runs.len() {
                let own = &self.candidates[candidate];
                let run = &own.runs[index];
                let patience = LEAST_HANG.max((2.0 * own.time_for(run.cargo.size)) as Nanos);
                let (id, issued) = (RunId { candidate, slot: run.slot, generation: own.generation }, run.issued);
                if run.is_reference() && !run.is_wanted() && self.has_come(issued + patience) {
                    self.candidates[candidate].runs[index].duty = None;
                    actions.push((self.id, Action::Stop { run: id }));
                }
            }
        }
    }

    fn lose_domain(&mut self, candidate: CandidateId, loss: Loss, actions: &mut Actions) {
        self.lose(candidate, loss, actions);
        for mate in self.candidates[candidate].fault_mates.iter() {
            if self.candidates[mate].status == Status::Ready {
                self.lose(mate, Loss::With { model: self.id, candidate }, actions);
            }
        }
    }

    pub(crate) fn lose(&mut self, id: CandidateId, loss: Loss, actions: &mut Actions) {
        let candidate = &mut self.candidates[id];
        if candidate.status == Status::Ready {
            candidate.recovery = Recovery { lost_at: self.now, ..Recovery::default() };
        }
        self.load.computing -= candidate.computing().len();
        if !candidate.runs.is_empty() {
            self.reserved = self.reserved - candidate.fault_mates;
        }
        let runs = candidate.abandon(self.now);
        self.overdue.set(id, false);
        self.rebuild_later(id);
        actions.push((self.id, Action::Quarantine { candidate: id, loss }));
        for request in runs.iter().flat_map(Run::requests) {
            let in_flight = &mut self.requests[request];
            in_flight.running_on.set(id, false);
            in_flight.losses += 1;
            self.retry(request, actions);
        }
    }

    fn rebuild_later(&mut self, id: CandidateId) {
        let candidate = &mut self.candidates[id];
        let recovery = &mut candidate.recovery;
        if candidate.status != Status::Ready {
            recovery.longest_turn = recovery.longest_turn.max(self.now - recovery.tried_at);
        }
        recovery.is_returning = false;
        recovery.back_off = match recovery.strikes {
            0 => (recovery.back_off * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF),
            strikes => LONGEST_BACK_OFF << (2 * strikes.min(MOST_STRIKES)),
        };
        let rebuild_at = self.now + recovery.back_off;
        candidate.status = Status::Lost { rebuild_at };
        // Another model may be waiting for its turn to probe.
        self.wake_at = self.wake_at.min(rebuild_at.min(self.now + LONGEST_BACK_OFF));
        self.refresh(id);
    }

    pub(super) fn ready(&mut self, id: CandidateId, slots: usize, units: usize, actions: &mut Actions) {
        let candidate = &mut self.candidates[id];
        candidate.free_slots = (0..slots.max(1)).rev().collect();
        candidate.units = units.clamp(1, slots.max(1));
        if candidate.status == Status::Compiling {
            candidate.status = Status::Ready;
            self.note_compiled(id);
            self.refresh(id);
        } else {
            candidate.status = Status::Probing;
            self.measure(id, actions);
        }
    }

    pub(super) fn not_ready(&mut self, id: CandidateId) {
        match self.candidates[id].status {
            Status::Compiling if self.variants.has(id) => self.fall_asleep(id),
            Status::Compiling => {
                self.candidates[id].status = Status::Unavailable;
                self.refresh(id);
            }
            _ => self.rebuild_later(id),
        }
    }

    pub(super) fn await_return(&mut self, id: CandidateId) {
        if matches!(self.candidates[id].status, Status::Compiling | Status::Unavailable) {
            self.candidates[id].recovery = Recovery { lost_at: self.now, tried_at: self.now, ..Recovery::default() };
            self.rebuild_later(id);
        }
    }

    fn judge_probe(&mut self, id: CandidateId, outcome: Outcome, actions: &mut Actions) {
        let candidate = &mut self.candidates[id];
        // A device that finds fault with the probe's input is alive.
        if matches!(outcome, Outcome::Transient | Outcome::Lost) {
            candidate.recovery.strikes += u32::from(outcome == Outcome::Lost && candidate.recovery.has_company);
            return self.lose(id, Loss::Reported, actions);
        }
        candidate.status = Status::Ready;
        candidate.recovery.is_returning = false;
        candidate.errors_in_a_row = 0;
        self.findings.back.set(id, true);
        self.refresh(id);
        actions.push((self.id, Action::Readmit { candidate: id }));
    }

    /// Moves the start of each run, and of each loss, past a time in which nothing could happen.
    pub(crate) fn discount(&mut self, time: Nanos) {
        let later = |since: Nanos| since.saturating_add(time).min(self.now);
        for candidate in &mut self.candidates {
            candidate.recovery.lost_at = later(candidate.recovery.lost_at);
            // A run that spanned it may have been reported first, and is no sign of large inputs.
            if candidate.longest * candidate.typical >= time as f64 / 2.0
                && candidate.last_finished + time / 2 > self.now
            {
                candidate.longest = 0.0;
            }
            for run in &mut candidate.runs {
                run.watched_from += later(run.issued) - run.issued;
                run.issued = later(run.issued);
                run.began = later(run.began);
            }
        }
    }

    pub(crate) fn tick(&mut self, actions: &mut Actions) {
        self.expire(actions);
        self.wake_at = self.deadlines.first().map_or(NEVER, |&(deadline, _)| deadline);
        self.everyone.iter().for_each(|candidate| self.watch(candidate, actions));
        self.stop_awaited_references(self.load.busy, actions);
        self.race_untimed(actions);
        if self.has_to_verify() {
            self.verify(actions);
        }
        self.referee(actions);
    }

    /// Whether `time` has come. If it has not, asks to be woken then.
    pub(super) fn has_come(&mut self, time: Nanos) -> bool {
        if time > self.now {
            self.wake_at = self.wake_at.min(time);
        }
        time <= self.now
    }

    fn watch(&mut self, id: CandidateId, actions: &mut Actions) {
        let candidate = &self.candidates[id];
        let timeout = candidate.config.timeout;
        let hang_after = candidate.hang_after(self.mix.largest_ever);
        let Some(oldest) = candidate.runs.iter().map(|run| run.watched_from).min() else { return };
        let oldest_on_time = candidate.runs.iter().filter(|run| !run.overdue).map(|run| run.watched_from).min();
        if self.has_come(oldest.saturating_add(timeout)) {
            let candidate = &mut self.candidates[id];
            candidate.recovery.strikes +=
                u32::from(candidate.status == Status::Probing && candidate.recovery.has_company);
            self.findings.timed_out.set(id, true);
            return self.lose_domain(id, Loss::TimedOut, actions);
        }
        if !oldest_on_time.is_some_and(|since| self.has_come(since.saturating_add(hang_after))) {
            return;
        }
        if !self.overdue.has(id) {
            self.overdue.set(id, true);
            self.refresh_load(id);
            actions.push((self.id, Action::Overdue { candidate: id }));
        }
        self.reserved = self.reserved - self.candidates[id].fault_mates;
        // Whatever waits behind the overdue run is stuck too. A request is issued at most once to each device.
        self.candidates[id].runs.iter_mut().for_each(|run| run.overdue = true);
        let stuck: Vec<_> = self.candidates[id].runs.iter().flat_map(Run::requests).collect();
        stuck.into_iter().for_each(|request| self.retry(request, actions));
    }

    /// Fails the requests that no device will ever finish, or, when closing, will finish soon.
    pub(super) fn fail_stranded(&mut self, actions: &mut Actions) {
        if self.queue.lanes.iter().all(|lane| !(lane.route.allowed & self.open).is_empty()) && !self.is_closing {
            return;
        }
        let compiling = self.with_status(|candidate| candidate.status == Status::Compiling) | self.coming;
        let hopeful = compiling
            | (self.asleep - self.variants)
            | self.with_status(|it| it.status == Status::Ready || it.recovery.is_returning);
        let unavailable = self.with_status(|candidate| candidate.status == Status::Unavailable);
        let mut stranded = Vec::new();
        for lane in 0..self.queue.lanes.len() {
            let allowed = self.queue.lanes[lane].route.allowed;
            let last_loss =
                (allowed - unavailable).iter().map(|candidate| self.candidates[candidate].recovery.lost_at).max();
            if (allowed & hopeful).is_empty() && self.has_come(last_loss.map_or(0, |time| time + GRACE)) {
                stranded.extend(self.queue.lanes[lane].requests.iter().map(|it| (it.id, Failure::NoDevice)));
            }
        }
        stranded.retain(|&(id, _)| self.requests[id].running_on.is_empty());
        let working = self.healthy() | compiling;
        if self.is_closing && working != self.everyone {
            let is_hopeless =
                |it: &InFlight| (self.permitted(it) & working | (it.running_on - self.overdue)).is_empty();
            let hopeless = self.requests.iter().filter(|(_, in_flight)| is_hopeless(in_flight));
            stranded.extend(hopeless.map(|(id, _)| (id, Failure::Cancelled)));
        }
        stranded.into_iter().for_each(|(id, failure)| self.fail(id, failure, actions));
    }
}
