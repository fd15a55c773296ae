//! One model's requests, and their life when nothing goes wrong. `faults` has the rest.

mod alternatives;
mod batches;
mod choosing;
mod cold;
mod deadlines;
mod faults;
mod queue;
mod verifying;

use crate::candidate::{Candidate, Cargo, Run, Status};
use crate::cost::Mix;
use crate::demand::Demand;
use crate::policy::{Chooser, Load, Timing};
use crate::verifier::Verifier;
use crate::*;
use alternatives::Race;
pub(crate) use alternatives::Standby;
pub(crate) use choosing::Neighbours;
pub(crate) use queue::{Arrival, Lane, Waiting};
use queue::{Queue, Route};
use slotmap::SecondaryMap;
use std::collections::BTreeSet;

/// The share of `longest` that is kept at each run, so that one large input is remembered for some hundreds.
const LONGEST_FADES_BY: f64 = 0.995;

/// Telling the policy of a run this short takes a good part of its time. While such runs come one at a time, it is told
/// of one in each so many nanoseconds, and the others go where that one went.
const TRIVIAL_RUN: f64 = 3e3;
const COASTS_FOR: Nanos = 50_000;

/// A request that has not ended.
#[derive(Clone, Copy, Debug)]
struct InFlight {
    request: Request,
    arrival: Arrival,
    submitted_at: Nanos,
    queued: Option<Route>,
    /// More than one only after a hang.
    running_on: CandidateSet,
    failed_on: CandidateSet,
    attempts: u32,
    /// The attempts that were no failures of its own: a device declined, its batch failed, or it was raced.
    refusals: u32,
    losses: u32,
    /// The untimed candidates on which it has been raced.
    raced_on: CandidateSet,
    is_late: bool,
    most_joined: u16,
}

/// What a model has found out about its devices, for the other models.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Findings {
    pub(crate) lost: CandidateSet,
    pub(crate) timed_out: CandidateSet,
    pub(crate) back: CandidateSet,
}

/// Decides which device runs each request of one model.
#[derive(Debug)]
pub struct Model {
    pub(crate) id: ModelId,
    pub(crate) priority: Priority,
    pub(crate) candidates: Vec<Candidate>,
    /// The candidates whose hardware it takes turns on with other models.
    pub(crate) shared: CandidateSet,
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
    everyone: CandidateSet,
    /// Ready and not paused.
    open: CandidateSet,
    overdue: CandidateSet,
    paused: CandidateSet,
    asleep: CandidateSet,
    /// Compiling, or ready to be woken, and not paused.
    coming: CandidateSet,
    /// The candidates of all its races. Each race has one holder, one that is on track, and perhaps an entrant.
    rivals: CandidateSet,
    variants: CandidateSet,
    holders: CandidateSet,
    on_track: CandidateSet,
    entrants: CandidateSet,
    races: Vec<Race>,
    verifier: Verifier,
    /// Unverified, and about to be checked. They get no request meanwhile.
    held: CandidateSet,
    /// Those that the waiting requests have been routed around, since their answers differ.
    barred: CandidateSet,
    /// For the next event.
    report: Option<Report>,
    /// Kept for a request that must run alone.
    reserved: CandidateSet,
    /// Has a free slot.
    free: CandidateSet,
    load: Load,
    /// When it last came to have requests, or to have none.
    load_changed_at: Nanos,
    mix: Mix,
    /// The candidates that run batches, and whether rows may still be gathered for them.
    joiners: CandidateSet,
    may_gather: bool,
    /// Until then, it has more requests than can meet their deadlines.
    overloaded_until: Nanos,
    coasts_until: Nanos,
    coasts_on: CandidateId,
    /// The leases that the application is still filling, under the first candidate of each memory domain.
    leases: Vec<usize>,
    now: Nanos,
}

/// What the application's handles may ask and change.
impl Model {
    /// Chooses the memory domain to lend the next request's inputs from, and counts the lease until [`Self::unlend`].
    /// It answers with that domain's first candidate. Without a `size`, it takes the request to be a typical one.
    pub fn lend(&mut self, now: Nanos, allowed: CandidateSet, size: Option<u64>) -> CandidateId {
        self.now = self.now.max(now);
        let allowed = allowed & self.everyone;
        // Those that are about to be verified will be ready by the time that their requests are.
        let expected = (self.verifier.unverified() & self.healthy()) - (self.rivals - self.on_track);
        let is_new = |&id: &CandidateId| self.verifier.failures(id) == 0 && !self.verifier.in_dispute().has(id);
        let choices =
            self.choices(Route::to(allowed - self.barred)) | (allowed & expected).iter().filter(is_new).collect();
        let first_mate = |candidate: &Candidate| candidate.memory_mates.iter().next().unwrap_or_default();
        let usual_size = self.mix.mean(|size| size);
        let backlog = |candidate: &Candidate| {
            self.leases[first_mate(candidate)] + self.queue.waiting_for(candidate.memory_mates, usual_size)
        };
        let chosen = match choices.is_empty() {
            true => allowed.iter().next().unwrap_or_default(),
            false => {
                self.policy.lend(self.now, &self.candidates, choices, &backlog, size.map(|size| size.max(1) as f64))
            }
        };
        let home = first_mate(&self.candidates[chosen]);
        self.leases[home] += 1;
        home
    }

    /// A lease from [`Self::lend`] has been started, or given back.
    pub fn unlend(&mut self, home: CandidateId) {
        self.leases[home] -= 1;
    }

    /// Moves these candidates to the front of the list.
    pub fn reorder(&mut self, first: &[CandidateId]) {
        let mut order: Vec<_> = self.everyone.iter().collect();
        order.sort_by_key(|candidate| {
            (
                first.iter().position(|named| named == candidate).unwrap_or(MAX_CANDIDATES),
                self.candidates[*candidate].rank,
            )
        });
        order.into_iter().enumerate().for_each(|(rank, candidate)| self.candidates[candidate].rank = rank);
    }

    /// Where a candidate stands.
    pub fn state(&self, candidate: CandidateId) -> State {
        match self.candidates[candidate].status {
            Status::Asleep if self.candidates[candidate].paused => State::Paused,
            Status::Asleep => State::Asleep,
            Status::Compiling => State::Compiling,
            Status::Unavailable => State::Unavailable,
            Status::Lost { .. } | Status::Rebuilding | Status::Probing => State::Lost,
            Status::Ready if self.overdue.has(candidate) => State::Overdue,
            Status::Ready if self.candidates[candidate].paused => State::Paused,
            Status::Ready => State::Serving,
        }
    }

    /// Why the policy leaves a serving candidate without work, if it does.
    pub fn unused(&self, candidate: CandidateId) -> Option<Unused> {
        let Neighbours { left_out, barred, contested, .. } = self.neighbours;
        // With no other hardware at work, it was only waiting for an entrant's heat to end.
        if self.holders.has(candidate) && (self.fielded() - self.candidates[candidate].config.rivals).is_empty() {
            return None;
        }
        Some(match self.policy.unused(&self.candidates, self.fielded(), candidate)? {
            Unused::NotNeeded if left_out.has(candidate) => Unused::SlowsOthers,
            Unused::NotNeeded if (barred | contested).has(candidate) => Unused::Taken,
            why => why,
        })
    }

    /// How long a request holds one of the device's units, once that has been measured.
    #[inline]
    pub fn service_time(&self, candidate: CandidateId) -> Option<Nanos> {
        let candidate = &self.candidates[candidate];
        candidate.service.is_known().then_some(candidate.usual() as Nanos)
    }

    /// Corrects what is known of a run that has finished, before the event: the size of a scratch request, and the
    /// time that went on other things than the run.
    pub fn amend(&mut self, id: RunId, size: Option<u64>, excused: Nanos) {
        let candidate = &mut self.candidates[id.candidate];
        let is_it = |run: &&mut Run| candidate.generation == id.generation && run.slot == id.slot;
        let has_shared_a_unit = candidate.runs.len() > candidate.units;
        let latest_end = candidate.last_finished;
        if let Some(run) = candidate.runs.iter_mut().find(is_it) {
            // The other work went through the device's queue in turns with the next run.
            run.is_disturbed = excused > 0 && (has_shared_a_unit || run.began == latest_end && run.issued < latest_end);
            run.cargo.size = size.map_or(run.cargo.size, |size| size.max(1) as f64);
            run.excused = excused;
            run.began += excused;
            run.watched_from += excused;
        }
    }

    /// For how long the model has kept the device fully busy, counting a half-busy moment as half.
    pub fn busy_time(&self, now: Nanos, candidate: CandidateId) -> Nanos {
        self.candidates[candidate].busy_time(now)
    }

    /// Whether a request has yet to start on any device.
    pub fn is_waiting(&self, id: RequestId) -> bool {
        self.requests.get(id).is_some_and(|request| request.attempts == 0)
    }

    /// Whether a new request would have to wait its turn at those of these candidates that serve.
    #[inline]
    pub fn would_wait(&self, candidates: CandidateSet) -> bool {
        let candidates = candidates & self.open;
        let is_ahead = |lane: &Lane| !(lane.route.allowed & candidates).is_empty();
        !candidates.is_empty() && (self.free & candidates).is_empty() || self.queue.lanes.iter().any(is_ahead)
    }

    /// How many requests have been submitted and have not ended.
    pub fn in_flight(&self) -> usize {
        self.load.requests
    }
}

impl Model {
    pub(crate) fn new(id: ModelId, policy: Policy, priority: Priority, candidates: &[CandidateConfig]) -> Self {
        assert!(candidates.len() <= MAX_CANDIDATES);
        let everyone = CandidateId::first(candidates.len());
        let those =
            |is_it: &dyn Fn(CandidateId) -> bool| everyone.clone().filter(|&id| is_it(id)).collect::<CandidateSet>();
        let holders = those(&|id| candidates[id].rivals.iter().next() == Some(id));
        let mut model = Self {
            id,
            priority,
            candidates: everyone.clone().map(|candidate| Candidate::new(candidate, candidates)).collect(),
            shared: CandidateSet::EMPTY,
            neighbours: Neighbours::default(),
            demand: Demand::default(),
            findings: Findings::default(),
            wake_at: NEVER,
            is_closing: false,
            is_retired: false,
            requests: SecondaryMap::new(),
            queue: Queue::default(),
            deadlines: BTreeSet::new(),
            policy: Chooser::new(policy, candidates.len()),
            everyone: those(&|_| true),
            open: CandidateSet::EMPTY,
            overdue: CandidateSet::EMPTY,
            paused: CandidateSet::EMPTY,
            asleep: CandidateSet::EMPTY,
            coming: CandidateSet::EMPTY,
            rivals: those(&|id| !candidates[id].rivals.is_empty()),
            variants: those(&|id| candidates[id].variant_of.is_some()),
            holders,
            on_track: holders,
            entrants: CandidateSet::EMPTY,
            races: holders.iter().map(|holder| Race::new(holder, candidates)).collect(),
            verifier: Verifier::new(candidates),
            held: CandidateSet::EMPTY,
            barred: CandidateSet::EMPTY,
            report: None,
            reserved: CandidateSet::EMPTY,
            free: CandidateSet::EMPTY,
            load: Load::default(),
            load_changed_at: 0,
            mix: Mix::default(),
            joiners: CandidateSet::EMPTY,
            may_gather: true,
            overloaded_until: 0,
            coasts_until: 0,
            coasts_on: CandidateId::default(),
            leases: vec![0; candidates.len()],
            now: 0,
        };
        everyone.for_each(|candidate| model.refresh(candidate));
        model
    }

    /// Comes before anything that changes the load. Time that goes backwards stands still.
    #[inline]
    pub(crate) fn advance(&mut self, now: Nanos) {
        self.now = self.now.max(now);
        if !self.is_coasting() {
            self.policy.advance(self.now, self.load, self.neighbours.busy);
        }
    }

    #[inline]
    fn is_coasting(&self) -> bool {
        self.now < self.coasts_until && self.load.requests <= 1
    }

    #[inline]
    pub(crate) fn take(&mut self, event: Event, arrival: Arrival, actions: &mut Actions) {
        match event {
            Event::Submit { id, request } => self.submit(id, request, arrival, actions),
            Event::Finished { run, outcome } => {
                // Whether a late answer counts must not depend on which comes first, it or the tick.
                self.expire(actions);
                actions.retain(|action| *action != (self.id, Action::Stop { run }));
                self.finished(run, outcome, actions)
            }
            Event::Consulted { check, time } => self.verifier.checked(self.now, check, self.report.take(), time as f64),
            Event::Cancel { id } => self.fail(id, Failure::Cancelled, actions),
            Event::Ready { candidate, slots, units, joining } => {
                self.candidates[candidate].joining = joining;
                self.joiners.set(candidate, joining != Joining::Never);
                self.ready(candidate, slots, units, actions)
            }
            Event::NotReady { candidate } => self.not_ready(candidate),
            Event::Await { candidate } => self.await_return(candidate),
            Event::Pause { candidate } | Event::Resume { candidate } => {
                self.candidates[candidate].paused = matches!(event, Event::Pause { .. });
                self.refresh(candidate);
            }
            Event::CompileAll => self.wake_untried(actions),
            Event::Close => self.is_closing = true,
            Event::Retire => self.retire(),
        }
        // A tick may come late, and an expired request must not start meanwhile.
        self.expire(actions);
        if self.has_to_verify() {
            self.verify(actions);
        }
        if !self.rivals.is_empty() && !self.is_coasting() {
            self.referee(actions);
        }
    }

    /// What is left to do once the waiting requests have had their chance.
    #[inline]
    pub(crate) fn follow_up(&mut self, actions: &mut Actions) {
        if self.is_closing || self.open - self.barred != self.everyone {
            if self.has_waiting() && !self.asleep.is_empty() {
                self.wake_needed(actions);
            }
            self.fail_stranded(actions);
        }
        // A holder with no other hardware beside it has nothing to be compared with.
        let is_alone = !self.rivals.is_empty() && self.fielded().len() <= 1;
        if !self.is_closing && !self.is_coasting() && !is_alone {
            let idle = self.fielded() - self.load.busy - self.reserved - self.neighbours.not_to_time;
            for candidate in self.policy.survey(self.now, &self.candidates, idle, self.load).iter() {
                self.measure(candidate, actions);
            }
        }
    }

    #[cold]
    fn measure(&mut self, candidate: CandidateId, actions: &mut Actions) {
        let run = self.issue(candidate, None, Cargo { size: self.mix.mean(|size| size), requests: 0 });
        actions.push((self.id, Action::Measure { run }));
    }

    #[inline]
    pub(crate) fn healthy(&self) -> CandidateSet {
        self.open - self.overdue
    }

    /// Says whose hardware other models have too.
    pub(crate) fn share(&mut self, shared: CandidateSet) {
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
            let candidate = &mut self.candidates[id];
            candidate.others_done_at = 0;
            candidate.is_behind_others = false;
            candidate.longest_batch = None;
            while candidate.behind_others_since().is_some() {
                candidate.move_up(self.now);
            }
        }
    }

    /// Brings the sets into line with a candidate's record.
    fn refresh(&mut self, id: CandidateId) {
        let candidate = &self.candidates[id];
        self.open.set(id, candidate.status == Status::Ready && !candidate.paused);
        self.paused.set(id, candidate.paused);
        self.asleep.set(id, candidate.status == Status::Asleep);
        let may_be_woken = candidate.status == Status::Asleep && candidate.config.variant_of.is_none();
        self.coming.set(id, (candidate.status == Status::Compiling || may_be_woken) && !candidate.paused);
        self.refresh_load(id);
    }

    /// The same, where only its runs have changed.
    #[inline]
    fn refresh_load(&mut self, id: CandidateId) {
        let candidate = &self.candidates[id];
        self.free.set(id, !candidate.free_slots.is_empty());
        self.load.busy.set(id, !candidate.runs.is_empty());
        for runner in (self.on_track & candidate.config.rivals).iter() {
            self.free.set(runner, !self.candidates[runner].free_slots.is_empty() && self.has_room_on_hardware(runner));
        }
    }

    fn submit(&mut self, id: RequestId, mut request: Request, mut arrival: Arrival, actions: &mut Actions) {
        let mut submitted_at = self.now;
        if let Some(old) = request.replaces.filter(|&old| self.is_waiting(old)) {
            arrival = self.requests[old].arrival;
            submitted_at = self.requests[old].submitted_at;
            self.fail(old, Failure::Cancelled, actions);
        }
        request.allowed = self.admitted(&request);
        request.size = request.size.max(1);
        request.rows = request.rows.filter(|rows| self.queue.has_room_for(rows.shape));
        self.mix.add(request.size as f64);
        if request.deadline != NEVER {
            self.deadlines.insert((request.deadline, id));
            self.wake_at = self.wake_at.min(request.deadline);
        }
        let in_flight = InFlight {
            request,
            arrival,
            submitted_at,
            queued: None,
            running_on: CandidateSet::EMPTY,
            failed_on: CandidateSet::EMPTY,
            attempts: 0,
            refusals: 0,
            losses: 0,
            raced_on: CandidateSet::EMPTY,
            is_late: false,
            most_joined: batches::MOST_JOINED,
        };
        let route = self.route(&in_flight);
        self.requests.insert(id, in_flight);
        self.load.requests += 1;
        if self.load.requests == 1 {
            self.load_changed_at = self.now;
        }
        self.observe_request(&request);
        if !self.shared.is_empty() {
            self.demand.submitted(self.now, request.deadline);
        } else if let Some(candidate) = self.pick_at_once(route, &request) {
            return self.start(id, candidate, actions);
        }
        self.enqueue(id);
    }

    #[inline]
    fn route(&self, in_flight: &InFlight) -> Route {
        let mut allowed = self.permitted(in_flight) - in_flight.running_on;
        // Only other hardware can race a run that is merely slow.
        for candidate in (in_flight.running_on - self.overdue).iter() {
            allowed = allowed - self.candidates[candidate].config.rivals;
        }
        let mut untried = allowed.prefer(allowed - in_flight.failed_on);
        // One passing error is no reason to take an unverified candidate's answer.
        if in_flight.attempts == in_flight.refusals + 1 && (untried - self.verifier.unverified()).is_empty() {
            untried = untried | (allowed & self.healthy());
        }
        let home = in_flight.request.home.map_or(allowed, |candidate| self.candidates[candidate].memory_mates);
        let alone = in_flight.losses >= 2;
        Route {
            allowed,
            untried,
            preferred: untried.prefer(home),
            alone,
            is_late: in_flight.is_late && !alone,
            shape: in_flight.request.rows.map(|rows| rows.shape),
            most_joined: in_flight.most_joined,
        }
    }

    fn enqueue(&mut self, id: RequestId) {
        let route = self.route(&self.requests[id]);
        let in_flight = &mut self.requests[id];
        in_flight.queued = Some(route);
        let Request { size, deadline, .. } = in_flight.request;
        self.queue.insert(route, Waiting { arrival: in_flight.arrival, id, size: size as f64, deadline });
    }

    fn dequeue(&mut self, id: RequestId) {
        let in_flight = &mut self.requests[id];
        if let Some(route) = in_flight.queued.take() {
            self.queue.remove(route, in_flight.arrival);
        }
    }

    /// Forgets a request. Runs of it that have not returned become nobody's. Returns the candidates that failed it.
    #[inline]
    fn end(&mut self, id: RequestId) -> CandidateSet {
        let ended = self.requests.remove(id).expect("a request ends once");
        if let Some(route) = ended.queued {
            self.queue.remove(route, ended.arrival);
        }
        if ended.request.deadline != NEVER {
            self.deadlines.remove(&(ended.request.deadline, id));
        }
        for candidate in ended.running_on.iter() {
            for run in &mut self.candidates[candidate].runs {
                run.request.take_if(|other| *other == id);
                run.company.retain(|other| *other != id);
            }
        }
        self.load.requests -= 1;
        if self.load.requests == 0 {
            self.load_changed_at = self.now;
            self.demand.rested(self.now);
        }
        ended.failed_on
    }

    #[inline]
    fn start(&mut self, id: RequestId, candidate: CandidateId, actions: &mut Actions) {
        let cargo = Cargo { size: self.begin_attempt(id, candidate), requests: 1 };
        let run = self.issue(candidate, Some(id), cargo);
        actions.push((self.id, Action::Run { id, run }));
        self.offer_to_verifier(id, candidate, actions);
    }

    fn start_batch(&mut self, mut ids: Vec<RequestId>, candidate: CandidateId, actions: &mut Actions) {
        let cargo = Cargo { size: ids.iter().map(|&id| self.begin_attempt(id, candidate)).sum(), requests: ids.len() };
        let id = ids.remove(0);
        let run = self.issue(candidate, Some(id), cargo);
        actions.push((self.id, Action::Run { id, run }));
        actions.extend(ids.iter().map(|&id| (self.id, Action::Join { id })));
        self.offer_to_verifier(id, candidate, actions);
        let candidate = &mut self.candidates[candidate];
        candidate.growth.started(cargo.size);
        candidate.runs.last_mut().expect("it was just issued").company = ids;
    }

    /// Returns its size.
    #[inline]
    fn begin_attempt(&mut self, id: RequestId, candidate: CandidateId) -> f64 {
        let in_flight = &mut self.requests[id];
        in_flight.queued = None;
        in_flight.attempts += 1;
        in_flight.running_on.set(candidate, true);
        in_flight.request.size as f64
    }

    #[inline]
    fn issue(&mut self, id: CandidateId, request: Option<RequestId>, cargo: Cargo) -> RunId {
        let candidate = &mut self.candidates[id];
        self.load.computing += usize::from(candidate.has_idle_unit());
        let &mut Run { slot, watched_from, .. } = candidate.start(self.now, request, cargo);
        let mut patience = candidate.least_patience();
        if !candidate.service.is_known() && self.policy.is_adaptive() && request.is_some() {
            patience = patience.min(cold::LOOK_EVERY);
        }
        self.wake_at = self.wake_at.min(watched_from.saturating_add(patience));
        let generation = candidate.generation;
        self.refresh_load(id);
        RunId { candidate: id, slot, generation }
    }

    fn finished(&mut self, id: RunId, mut outcome: Outcome, actions: &mut Actions) {
        let now = self.now;
        let report = self.report.take();
        let candidate = &mut self.candidates[id.candidate];
        let Some(run) = (candidate.generation == id.generation).then(|| candidate.finish(now, id.slot)).flatten()
        else {
            return;
        };
        self.load.computing -= usize::from(candidate.has_idle_unit());
        self.reserved = self.reserved - candidate.fault_mates;
        if run.overdue {
            self.overdue.set(id.candidate, candidate.runs.iter().any(|run| run.overdue));
        }
        self.refresh_load(id.candidate);
        for requests in [run.request.as_slice(), &run.company] {
            requests.iter().for_each(|&request| self.requests[request].running_on.set(id.candidate, false));
        }
        if outcome == Outcome::Done {
            let candidate = &mut self.candidates[id.candidate];
            let is_timed = !run.is_disturbed || !candidate.service.is_known();
            let service =
                if is_timed { now.saturating_sub(run.began) as f64 } else { candidate.time_for(run.cargo.size) };
            let weight = if is_timed { candidate.learn(run.cargo, service, &self.mix) } else { run.weight };
            candidate.errors_in_a_row = 0;
            // A cold start is no sign of slow inputs, nor is a stall that another device has made up for.
            if run.issued >= *candidate.warm_since.get_or_insert(now) && (!run.overdue || run.is_wanted()) {
                let taken = now.saturating_sub(run.watched_from) as f64 / weight;
                candidate.longest = (candidate.longest * LONGEST_FADES_BY).max(taken);
            }
            if self.now >= self.coasts_until || self.load.requests > 1 {
                let delivered = if run.is_wanted() { candidate.work(run.cargo) } else { 0.0 };
                let timing = Timing { candidate: id.candidate, service, weight, delivered };
                self.policy.observe(now, &self.candidates, self.fielded(), timing);
                let is_lone = self.load.requests == 1 && delivered > 0.0 && self.shared.is_empty();
                let is_lone = is_lone && self.fielded().has(id.candidate);
                if service < TRIVIAL_RUN && is_lone && !self.mix.is_varied() && self.policy.is_adaptive() {
                    self.coasts_until = now + COASTS_FOR;
                    self.coasts_on = id.candidate;
                }
                if self.rivals.has(id.candidate) && !run.is_scratch() {
                    self.observe_run(id.candidate, &run);
                }
            }
        }
        if outcome == Outcome::Stopped && !run.is_wanted() && !run.is_scratch() {
            return self.learn_from_stopped(id.candidate, &run);
        }
        if run.duty.is_some() {
            self.finish_duty(id.candidate, &run, outcome, report);
        }
        if !run.is_scratch() {
            // It was left out while it ran.
            let is_barred = |request| !self.permitted(&self.requests[request]).has(id.candidate);
            if self.barred.has(id.candidate) && outcome == Outcome::Done && run.requests().any(is_barred) {
                outcome = Outcome::Unsupported;
            }
            let declined = &mut self.candidates[id.candidate].declined_in_a_row;
            *declined = if outcome == Outcome::Done { 0 } else { declined.saturating_add(1) };
        }
        match run.request {
            // The usual case, in brief.
            Some(request)
                if outcome == Outcome::Done && run.cargo.requests == 1 && self.requests[request].attempts == 1 =>
            {
                self.end(request);
                actions.push((self.id, Action::Deliver { id: request }));
            }
            _ => self.settle(id.candidate, &run, outcome, actions),
        }
    }

    /// A run that was stopped shows only that it would have taken longer. Without that, a device that has slowed down
    /// would never be known to have, since all its runs would expire.
    #[cold]
    fn learn_from_stopped(&mut self, id: CandidateId, run: &Run) {
        let candidate = &mut self.candidates[id];
        let service = self.now.saturating_sub(run.began) as f64;
        if service > candidate.time_for(run.cargo.size) {
            let weight = candidate.learn(run.cargo, service, &self.mix);
            let timing = Timing { candidate: id, service, weight, delivered: 0.0 };
            self.policy.observe(self.now, &self.candidates, self.fielded(), timing);
        }
    }

    fn retire(&mut self) {
        self.is_retired = true;
        self.load.computing = 0;
        self.reserved = CandidateSet::EMPTY;
        for candidate in self.everyone.iter() {
            self.candidates[candidate].abandon(self.now);
            self.refresh(candidate);
        }
    }
}
