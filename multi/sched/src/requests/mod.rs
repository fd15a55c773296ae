//! One model's requests: the queue in which they wait, their deadlines and their attempts.

mod demand;
mod queue;
mod record;

use crate::ids::{CandidateId, RequestId, RequestIds};
use crate::message::{Failure, Outcome, Request};
use crate::set::CandidateSet;
use crate::time::{Clock, NEVER, Nanos, SECOND};
use demand::Demand;
use queue::Queue;
pub(crate) use queue::{Arrival, Lane, Route, Waiting};
pub use record::MAX_ATTEMPTS;
use record::Record;
pub(crate) use record::{Access, MOST_JOINED};
use slotmap::SecondaryMap;
use std::collections::BTreeSet;

/// How long requests wait after the loss of the last device that could run them.
pub const GRACE: Nanos = 5 * SECOND;
/// A model counts as overloaded for this long after a request has expired.
const OVERLOADED_FOR: Nanos = SECOND;

/// What the end of a run means for one of its requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    /// It ends with this run's answer, or with its error if it is itself at fault.
    Deliver,
    Retry,
    /// Its batch has failed, which costs it no attempt.
    RetryInSmallerBatch,
}

/// Where a request that has ended had been.
pub(crate) struct Ended {
    pub(crate) running_on: CandidateSet,
    pub(crate) failed_on: CandidateSet,
}

/// A request that is running, and could also be started elsewhere.
pub(crate) struct Hedge {
    pub(crate) request: Request,
    pub(crate) running_on: CandidateSet,
    pub(crate) others: CandidateSet,
}

#[derive(Debug, Default)]
pub(crate) struct Requests {
    records: SecondaryMap<RequestId, Record>,
    queue: Queue,
    deadlines: BTreeSet<(Nanos, RequestId)>,
    /// The candidates that were barred, and those that were absent, when the waiting requests were put in their lanes.
    routed_around: [CandidateSet; 2],
    demand: Demand,
    /// When it last came to have requests, or to have none.
    changed_at: Nanos,
    overloaded_until: Nanos,
    /// The rows have been found to depend on one another.
    has_mixed_rows: bool,
}

impl Requests {
    /// How many have been submitted and have not ended.
    pub(crate) fn count(&self) -> usize {
        self.records.len()
    }

    /// The lane whose first request is oldest comes first.
    pub(crate) fn lanes(&self) -> &[Lane] {
        self.queue.lanes()
    }

    pub(crate) fn are_waiting(&self) -> bool {
        !self.lanes().is_empty()
    }

    pub(crate) fn has_not_started(&self, id: RequestId) -> bool {
        self.records.get(id).is_some_and(|record| record.attempts == 0)
    }

    pub(crate) fn running_on(&self, id: RequestId) -> Option<CandidateSet> {
        self.records.get(id).map(|record| record.running_on)
    }

    pub(crate) fn shape_of(&self, id: RequestId) -> u64 {
        self.records[id].request.shape
    }

    pub(crate) fn any_of_shape(&self, shape: u64) -> Option<RequestId> {
        self.records.iter().find(|(_, record)| record.request.shape == shape).map(|(id, _)| id)
    }

    pub(crate) fn is_barred_from(&self, id: RequestId, candidate: CandidateId, access: Access) -> bool {
        access.clearance.barred.has(candidate) && !self.records[id].permitted(access).has(candidate)
    }

    pub(crate) fn may_join_rows(&self) -> bool {
        !self.has_mixed_rows
    }

    pub(crate) fn demand(&self) -> &Demand {
        &self.demand
    }

    /// When it last came to have requests, or to have none.
    pub(crate) fn changed_at(&self) -> Nanos {
        self.changed_at
    }

    pub(crate) fn next_deadline(&self) -> Nanos {
        self.deadlines.first().map_or(NEVER, |&(deadline, _)| deadline)
    }

    /// Whether it has lately had more requests than can meet their deadlines.
    pub(crate) fn is_overloaded(&self, now: Nanos) -> bool {
        now < self.overloaded_until
    }

    /// Queues a new request. If it `replaces` one that has not started, it takes that one's place in the order, and
    /// returns it to be cancelled.
    pub(crate) fn add(
        &mut self,
        now: Nanos,
        (id, mut request): (RequestId, Request),
        arrival: Arrival,
        access: Access,
    ) -> Option<RequestId> {
        request.allowed = request.allowed & access.devices.candidates().all();
        request.rows = request.rows.filter(|rows| !self.has_mixed_rows && self.queue.has_room_for(rows.shape));
        let mut record = Record::new(request, arrival, now);
        let replaced = request.replaces.filter(|&old| self.has_not_started(old));
        if let Some(old) = replaced {
            self.dequeue(old);
            (record.arrival, record.submitted_at) = (self.records[old].arrival, self.records[old].submitted_at);
        }
        if request.deadline != NEVER {
            self.deadlines.insert((request.deadline, id));
        }
        if self.records.is_empty() {
            self.changed_at = now;
        }
        self.demand.submitted(now, request.deadline);
        self.records.insert(id, record);
        self.enqueue(id, access);
        replaced
    }

    fn enqueue(&mut self, id: RequestId, access: Access) {
        let record = &mut self.records[id];
        let route = record.route(access);
        record.queued = Some(route);
        self.queue.insert(route, record.waiting(id));
    }

    fn dequeue(&mut self, id: RequestId) {
        let record = &mut self.records[id];
        if let Some(route) = record.queued.take() {
            self.queue.remove(route, record.arrival);
        }
    }

    /// Puts the waiting requests in other lanes, if the candidates that they may use have changed.
    pub(crate) fn reroute(&mut self, access: Access) {
        let around = [access.clearance.barred, access.absent()];
        if std::mem::replace(&mut self.routed_around, around) != around {
            self.enqueue_anew(access);
        }
    }

    /// From now on no rows are joined, even of the requests that are waiting.
    pub(crate) fn stop_joining_rows(&mut self, access: Access) {
        self.has_mixed_rows = true;
        self.records.values_mut().for_each(|record| record.request.rows = None);
        self.enqueue_anew(access);
    }

    fn enqueue_anew(&mut self, access: Access) {
        for lane in std::mem::take(&mut self.queue).lanes() {
            lane.requests.iter().for_each(|waiting| self.enqueue(waiting.id, access));
        }
    }

    /// Moves a waiting request to a lane for those that will hardly meet their deadlines.
    pub(crate) fn pass_over(&mut self, id: RequestId, access: Access) {
        self.dequeue(id);
        self.records[id].is_late = true;
        self.enqueue(id, access);
    }

    /// Takes `count` neighbours out of a lane, for one run. Returns them, and the size of them all.
    pub(crate) fn start(&mut self, on: CandidateId, lane: usize, position: usize, count: usize) -> (RequestIds, f64) {
        let ids = self.queue.take(lane, position, count);
        let mut size = 0.0;
        for &id in &ids {
            let record = &mut self.records[id];
            record.queued = None;
            record.attempts += 1;
            record.running_on.set(on, true);
            size += record.request.size as f64;
        }
        (ids, size)
    }

    /// Takes in the end of a request's run, which began with `joined` requests. Call [`end`](Self::end) or
    /// [`retry`](Self::retry) next.
    pub(crate) fn ran(&mut self, id: RequestId, on: CandidateId, outcome: Outcome, joined: usize) -> Fate {
        let record = &mut self.records[id];
        record.running_on.set(on, false);
        match outcome {
            // One of them may be at fault, or their number. Halving finds out which in a few runs.
            Outcome::BadRequest | Outcome::Unsupported | Outcome::Transient if joined > 1 => {
                record.most_joined = (joined / 2) as u16;
                record.excused += 1;
                Fate::RetryInSmallerBatch
            }
            Outcome::Done | Outcome::BadRequest => Fate::Deliver,
            _ => {
                record.request.allowed.set(on, outcome != Outcome::Unsupported);
                record.failed_on.set(on, true);
                record.excused += u32::from(outcome == Outcome::Unsupported);
                record.losses += u32::from(outcome == Outcome::Lost);
                Fate::Retry
            }
        }
    }

    /// The candidate that was running a request has been lost.
    pub(crate) fn lost(&mut self, id: RequestId, on: CandidateId) {
        self.records[id].running_on.set(on, false);
        self.records[id].losses += 1;
    }

    /// Queues a request again, unless a healthy device is running it. Returns false if it has had its chances.
    pub(crate) fn retry(&mut self, id: RequestId, access: Access) -> bool {
        self.dequeue(id);
        let (record, availability) = (&mut self.records[id], access.devices.availability());
        let untried = record.request.allowed - record.failed_on;
        // Quick failures must not use up every attempt before a device that may do better has compiled.
        if record.failures() + 1 == MAX_ATTEMPTS && untried.meets(availability.compiling | availability.coming) {
            record.request.allowed = untried;
        }
        let Record { running_on, .. } = *record;
        let may_try =
            record.failures() < MAX_ATTEMPTS && (record.permitted(access) - running_on).meets(availability.able);
        if may_try && (running_on - availability.overdue).is_empty() {
            self.enqueue(id, access);
        }
        may_try || !running_on.is_empty()
    }

    /// `None` if it may not be hedged, already is, or has nowhere else to go.
    pub(crate) fn hedge_for(&self, id: RequestId, access: Access) -> Option<Hedge> {
        let record @ &Record { request, running_on, hedged_on, queued, .. } = &self.records[id];
        let others = record.route(access).allowed;
        let is_open = request.may_hedge && !(running_on - hedged_on).is_empty() && queued.is_none();
        (is_open && !others.is_empty()).then_some(Hedge { request, running_on, others })
    }

    /// Queues a running request for a second candidate. The first answer wins.
    pub(crate) fn hedge(&mut self, id: RequestId, access: Access) {
        let record = &mut self.records[id];
        record.excused += 1;
        record.hedged_on = record.hedged_on | record.running_on;
        self.enqueue(id, access);
    }

    pub(crate) fn end(&mut self, now: Nanos, id: RequestId) -> Ended {
        self.dequeue(id);
        let Record { request, running_on, failed_on, .. } = self.records.remove(id).expect("a request ends once");
        self.deadlines.remove(&(request.deadline, id));
        if self.records.is_empty() {
            self.changed_at = now;
            self.demand.rested(now);
        }
        Ended { running_on, failed_on }
    }

    /// A request whose deadline has passed, which is then to be ended.
    pub(crate) fn next_expired(&mut self, now: Nanos) -> Option<RequestId> {
        let &(_, id) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now)?;
        self.demand.missed_deadline(now);
        self.overloaded_until = now + OVERLOADED_FOR;
        Some(id)
    }

    /// The requests that no device will ever finish or, when the model is closing, will finish soon.
    pub(crate) fn stranded(&self, clock: &mut Clock, access: Access, is_closing: bool) -> Vec<(RequestId, Failure)> {
        let (devices, availability) = (access.devices, access.devices.availability());
        let mut stranded = Vec::new();
        for Lane { route, requests, .. } in self.lanes().iter().filter(|it| !it.route.allowed.meets(availability.open))
        {
            let may_serve = |id: CandidateId| devices[id].is_ready() || devices[id].is_returning();
            let has_hope = route.allowed.meets(availability.compiling | availability.asleep);
            let last_loss = (route.allowed & availability.able).iter().map(|id| devices[id].lost_at()).max();
            if !has_hope && !route.allowed.iter().any(may_serve) && clock.has_come(last_loss.map_or(0, |at| at + GRACE))
            {
                let idle = requests.iter().filter(|it| self.records[it.id].running_on.is_empty());
                stranded.extend(idle.map(|it| (it.id, Failure::NoDevice)));
            }
        }
        let working = availability.working | availability.compiling | availability.coming;
        if is_closing && working != devices.candidates().all() {
            let is_hopeless =
                |it: &Record| !it.permitted(access).meets(working) && (it.running_on - availability.overdue).is_empty();
            let hopeless = self.records.iter().filter(|(_, record)| is_hopeless(record));
            stranded.extend(hopeless.map(|(id, _)| (id, Failure::Cancelled)));
        }
        stranded
    }
}

#[cfg(test)]
mod tests;
