//! One model's requests, and their life when nothing goes wrong. `faults` has the rest.

mod choosing;
mod faults;
mod queue;

use crate::demand::Demand;
use crate::member::{Member, Status};
use crate::policy::{Chooser, Load, Timing};
use crate::*;
pub(crate) use choosing::Neighbours;
pub(crate) use queue::Arrival;
use queue::{Lane, Queue, Route};
use slotmap::SecondaryMap;
use std::collections::BTreeSet;

/// The share of `longest` that is kept at each run, so that one large input is remembered for some hundreds.
const LONGEST_FADES_BY: f64 = 0.995;

/// A request that has not ended.
#[derive(Clone, Copy, Debug)]
struct InFlight {
    request: Request,
    arrival: Arrival,
    submitted_at: Nanos,
    queued: Option<Route>,
    /// More than one only after a hang.
    running_on: MemberSet,
    failed_on: MemberSet,
    attempts: u32,
    /// The attempts that a device declined. They are no failures, and each leaves one device fewer to try.
    refusals: u32,
    losses: u32,
}

/// What a model has found out about its devices, for the other models.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Findings {
    pub(crate) lost: MemberSet,
    pub(crate) timed_out: MemberSet,
    pub(crate) back: MemberSet,
}

/// Decides which device runs each request of one model.
#[derive(Debug)]
pub struct Model {
    pub(crate) id: ModelId,
    pub(crate) priority: Priority,
    pub(crate) members: Vec<Member>,
    /// The members whose hardware it takes turns on with other models.
    pub(crate) shared: MemberSet,
    pub(crate) neighbours: Neighbours,
    pub(crate) demand: Demand,
    pub(crate) findings: Findings,
    pub(crate) wake_at: Nanos,
    pub(crate) is_closing: bool,
    pub(crate) is_retired: bool,
    requests: SecondaryMap<RequestId, InFlight>,
    queue: Queue,
    deadlines: BTreeSet<(Nanos, RequestId)>,
    policy: Chooser,
    everyone: MemberSet,
    /// Ready and not paused.
    open: MemberSet,
    overdue: MemberSet,
    /// Kept for a request that must run alone.
    reserved: MemberSet,
    /// Has a free slot.
    free: MemberSet,
    load: Load,
    /// The leases that the application is still filling, under the first member of each memory domain.
    leases: Vec<usize>,
    now: Nanos,
}

/// What the application's handles may ask and change.
impl Model {
    /// Chooses the memory domain to lend the next request's inputs from, and counts the lease until [`Self::unlend`].
    /// It answers with that domain's first member.
    pub fn lend(&mut self, now: Nanos, allowed: MemberSet) -> MemberId {
        self.now = self.now.max(now);
        let allowed = allowed & self.everyone;
        let candidates = self.candidates(Route { allowed, untried: allowed, preferred: allowed, alone: false });
        let first_mate = |member: &Member| member.memory_mates.iter().next().unwrap_or_default();
        let backlog = |member: &Member| self.leases[first_mate(member)] + self.queue.waiting_for(member.memory_mates);
        let chosen = match candidates.is_empty() {
            true => allowed.iter().next().unwrap_or_default(),
            false => self.policy.lend(self.now, &self.members, candidates, &backlog),
        };
        let home = first_mate(&self.members[chosen]);
        self.leases[home] += 1;
        home
    }

    /// A lease from [`Self::lend`] has been started, or given back.
    pub fn unlend(&mut self, home: MemberId) {
        self.leases[home] -= 1;
    }

    /// Moves these members to the front of the list.
    pub fn reorder(&mut self, first: &[MemberId]) {
        let mut order: Vec<_> = self.everyone.iter().collect();
        order.sort_by_key(|member| {
            (first.iter().position(|named| named == member).unwrap_or(MAX_MEMBERS), self.members[*member].rank)
        });
        order.into_iter().enumerate().for_each(|(rank, member)| self.members[member].rank = rank);
    }

    /// Where a member stands.
    pub fn state(&self, member: MemberId) -> State {
        match self.members[member].status {
            Status::Compiling => State::Compiling,
            Status::Unavailable => State::Unavailable,
            Status::Lost { .. } | Status::Rebuilding | Status::Probing => State::Lost,
            Status::Ready if self.overdue.has(member) => State::Overdue,
            Status::Ready if self.members[member].paused => State::Paused,
            Status::Ready => State::Serving,
        }
    }

    /// Why the policy leaves a serving member without work, if it does.
    pub fn unused(&self, member: MemberId) -> Option<Unused> {
        let Neighbours { left_out, barred, contested, .. } = self.neighbours;
        Some(match self.policy.unused(&self.members, self.healthy(), member)? {
            Unused::NotNeeded if left_out.has(member) => Unused::SlowsOthers,
            Unused::NotNeeded if (barred | contested).has(member) => Unused::Taken,
            why => why,
        })
    }

    /// How long a request holds one of the device's units, once that has been measured.
    #[inline]
    pub fn service_time(&self, member: MemberId) -> Option<Nanos> {
        let service = &self.members[member].service;
        service.is_known().then_some(service.mean as Nanos)
    }

    /// For how long the model has kept the device fully busy, counting a half-busy moment as half.
    pub fn busy_time(&self, now: Nanos, member: MemberId) -> Nanos {
        self.members[member].busy_time(now)
    }

    /// Whether a request has yet to start on any device.
    pub fn is_waiting(&self, id: RequestId) -> bool {
        self.requests.get(id).is_some_and(|request| request.attempts == 0)
    }

    /// Whether a run that has been issued is still of use to anyone.
    pub fn wants(&self, id: RunId) -> bool {
        let member = &self.members[id.member];
        member.generation == id.generation
            && member.runs.iter().any(|run| run.slot == id.slot && (run.request.is_some() || run.is_scratch))
    }

    /// Whether a new request would have to wait its turn at those of these members that serve.
    #[inline]
    pub fn would_wait(&self, members: MemberSet) -> bool {
        let members = members & self.open;
        let is_ahead = |lane: &Lane| !(lane.route.allowed & members).is_empty();
        !members.is_empty() && (self.free & members).is_empty() || self.queue.lanes.iter().any(is_ahead)
    }

    /// How many requests have been submitted and have not ended.
    pub fn in_flight(&self) -> usize {
        self.load.requests
    }
}

impl Model {
    pub(crate) fn new(id: ModelId, policy: Policy, priority: Priority, members: &[MemberConfig]) -> Self {
        assert!(members.len() <= MAX_MEMBERS);
        let everyone = MemberId::first(members.len());
        Self {
            id,
            priority,
            members: everyone.clone().map(|member| Member::new(member, members)).collect(),
            shared: MemberSet::EMPTY,
            neighbours: Neighbours::default(),
            demand: Demand::default(),
            findings: Findings::default(),
            wake_at: NEVER,
            is_closing: false,
            is_retired: false,
            requests: SecondaryMap::new(),
            queue: Queue::default(),
            deadlines: BTreeSet::new(),
            policy: Chooser::new(policy, members.len()),
            everyone: everyone.collect(),
            open: MemberSet::EMPTY,
            overdue: MemberSet::EMPTY,
            reserved: MemberSet::EMPTY,
            free: MemberSet::EMPTY,
            load: Load::default(),
            leases: vec![0; members.len()],
            now: 0,
        }
    }

    /// Comes before anything that changes the load. Time that goes backwards stands still.
    #[inline]
    pub(crate) fn advance(&mut self, now: Nanos) {
        self.now = self.now.max(now);
        self.policy.advance(self.now, self.load, self.neighbours.busy);
    }

    #[inline]
    pub(crate) fn take(&mut self, event: Event, arrival: Arrival, actions: &mut Actions) {
        match event {
            Event::Submit { id, request } => self.submit(id, request, arrival, actions),
            Event::Finished { run, outcome } => {
                // Whether a late answer counts must not depend on which comes first, it or the tick.
                self.expire(actions);
                self.finished(run, outcome, actions)
            }
            Event::Cancel { id } => self.fail(id, Failure::Cancelled, actions),
            Event::Ready { member, slots, units } => self.ready(member, slots, units, actions),
            Event::NotReady { member } => self.not_ready(member),
            Event::Pause { member } | Event::Resume { member } => {
                self.members[member].paused = matches!(event, Event::Pause { .. });
                self.refresh(member);
            }
            Event::Close => self.is_closing = true,
            Event::Retire => self.retire(),
        }
        // A tick may come late, and an expired request must not start meanwhile.
        self.expire(actions);
    }

    /// What is left to do once the waiting requests have had their chance.
    #[inline]
    pub(crate) fn follow_up(&mut self, actions: &mut Actions) {
        if self.is_closing || self.open != self.everyone {
            self.fail_stranded(actions);
        }
        if !self.is_closing && self.load.requests > 0 {
            let idle = self.healthy() - self.load.busy - self.reserved - self.neighbours.not_to_time;
            for member in self.policy.survey(self.now, &self.members, idle).iter() {
                let run = self.issue(member, None);
                actions.push((self.id, Action::Measure { run }));
            }
        }
    }

    pub(crate) fn healthy(&self) -> MemberSet {
        self.open - self.overdue
    }

    /// Says whose hardware other models have too.
    pub(crate) fn share(&mut self, shared: MemberSet) {
        // It has not been keeping count.
        if self.shared.is_empty() {
            self.demand = Demand::default();
            if self.load.requests > 0 {
                self.demand.submitted(self.now, NEVER);
            }
        }
        self.shared = shared;
        self.meet(Neighbours::default());
        for id in (self.everyone - shared).iter() {
            let member = &mut self.members[id];
            member.others_done_at = 0;
            member.is_behind_others = false;
            while member.behind_others_since().is_some() {
                member.move_up(self.now);
            }
        }
    }

    /// Brings the sets into line with a member's record.
    fn refresh(&mut self, id: MemberId) {
        let member = &self.members[id];
        self.open.set(id, member.status == Status::Ready && !member.paused);
        self.free.set(id, !member.free_slots.is_empty());
        self.load.busy.set(id, !member.runs.is_empty());
    }

    fn submit(&mut self, id: RequestId, mut request: Request, mut arrival: Arrival, actions: &mut Actions) {
        let mut submitted_at = self.now;
        if let Some(old) = request.replaces.filter(|&old| self.is_waiting(old)) {
            arrival = self.requests[old].arrival;
            submitted_at = self.requests[old].submitted_at;
            self.fail(old, Failure::Cancelled, actions);
        }
        request.allowed = request.allowed & self.everyone;
        if request.deadline != NEVER {
            self.deadlines.insert((request.deadline, id));
            self.wake_at = self.wake_at.min(request.deadline);
        }
        let in_flight = InFlight {
            request,
            arrival,
            submitted_at,
            queued: None,
            running_on: MemberSet::EMPTY,
            failed_on: MemberSet::EMPTY,
            attempts: 0,
            refusals: 0,
            losses: 0,
        };
        let route = self.route(&in_flight);
        self.requests.insert(id, in_flight);
        self.load.requests += 1;
        if !self.shared.is_empty() {
            self.demand.submitted(self.now, request.deadline);
        } else if let Some(member) = self.pick_at_once(route, request.deadline) {
            return self.start(id, member, actions);
        }
        self.enqueue(id);
    }

    #[inline]
    fn route(&self, in_flight: &InFlight) -> Route {
        let allowed = in_flight.request.allowed - in_flight.running_on;
        let untried = allowed.prefer(allowed - in_flight.failed_on);
        let home = in_flight.request.home.map_or(allowed, |member| self.members[member].memory_mates);
        Route { allowed, untried, preferred: untried.prefer(home), alone: in_flight.losses >= 2 }
    }

    fn enqueue(&mut self, id: RequestId) {
        let route = self.route(&self.requests[id]);
        let in_flight = &mut self.requests[id];
        in_flight.queued = Some(route);
        self.queue.insert(route, in_flight.arrival, id);
    }

    fn dequeue(&mut self, id: RequestId) {
        let in_flight = &mut self.requests[id];
        if let Some(route) = in_flight.queued.take() {
            self.queue.remove(route, in_flight.arrival);
        }
    }

    /// Forgets a request. Runs of it that have not returned become nobody's. Returns the members that failed it.
    #[inline]
    fn end(&mut self, id: RequestId) -> MemberSet {
        let ended = self.requests.remove(id).expect("a request ends once");
        if let Some(route) = ended.queued {
            self.queue.remove(route, ended.arrival);
        }
        if ended.request.deadline != NEVER {
            self.deadlines.remove(&(ended.request.deadline, id));
        }
        for member in ended.running_on.iter() {
            let runs = self.members[member].runs.iter_mut();
            runs.filter(|run| run.request == Some(id)).for_each(|run| run.request = None);
        }
        self.load.requests -= 1;
        if self.load.requests == 0 {
            self.demand.rested(self.now);
        }
        ended.failed_on
    }

    #[inline]
    fn start(&mut self, id: RequestId, member: MemberId, actions: &mut Actions) {
        let in_flight = &mut self.requests[id];
        in_flight.queued = None;
        in_flight.attempts += 1;
        in_flight.running_on.set(member, true);
        let run = self.issue(member, Some(id));
        actions.push((self.id, Action::Run { id, run }));
    }

    #[inline]
    fn issue(&mut self, id: MemberId, request: Option<RequestId>) -> RunId {
        let member = &mut self.members[id];
        self.load.computing += usize::from(member.has_idle_unit());
        let run = member.start(self.now, request);
        let patience = member.hang_after().min(member.config.timeout);
        self.wake_at = self.wake_at.min(run.watched_from.saturating_add(patience));
        let generation = member.generation;
        self.refresh(id);
        RunId { member: id, slot: run.slot, generation }
    }

    fn finished(&mut self, id: RunId, outcome: Outcome, actions: &mut Actions) {
        let now = self.now;
        let member = &mut self.members[id.member];
        let Some(run) = (member.generation == id.generation).then(|| member.finish(now, id.slot)).flatten() else {
            return;
        };
        self.load.computing -= usize::from(member.has_idle_unit());
        self.reserved = self.reserved - member.fault_mates;
        if run.overdue {
            self.overdue.set(id.member, member.runs.iter().any(|run| run.overdue));
        }
        self.refresh(id.member);
        if let Some(request) = run.request {
            self.requests[request].running_on.set(id.member, false);
        }
        if outcome == Outcome::Done {
            let member = &mut self.members[id.member];
            let service = now.saturating_sub(run.began) as f64;
            member.errors_in_a_row = 0;
            // A cold start is no sign of large inputs, nor is a stall that another device has made up for.
            if run.issued >= *member.warm_since.get_or_insert(now) && (!run.overdue || run.request.is_some()) {
                member.longest = (member.longest * LONGEST_FADES_BY).max(now.saturating_sub(run.watched_from) as f64);
            }
            member.service.add(service);
            let timing = Timing { member: id.member, service, delivered: run.request.is_some() };
            self.policy.observe(now, &self.members, self.healthy(), timing);
        }
        self.settle(id.member, run, outcome, actions);
    }

    fn retire(&mut self) {
        self.is_retired = true;
        self.load.computing = 0;
        self.reserved = MemberSet::EMPTY;
        for member in self.everyone.iter() {
            self.members[member].abandon(self.now);
            self.refresh(member);
        }
    }
}
