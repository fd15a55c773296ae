//! One model's parts. It hands each event to the parts, and turns their decisions into actions.

// The views of a model. They are macros so that they borrow only the parts that they read.
macro_rules! view {
    ($model:ident) => {
        view!($model, $model.clock.now())
    };
    ($model:ident, $now:expr) => {
        crate::view::View { now: $now, devices: &$model.devices, costs: &$model.costs, neighbours: &$model.neighbours }
    };
}

macro_rules! access {
    ($model:ident) => {
        crate::requests::Access { devices: &$model.devices, clearance: &$model.verifier.clearance(&$model.devices) }
    };
}

macro_rules! situation {
    ($model:ident $(, $now:expr)?) => {
        crate::situation::Situation {
            view: view!($model $(, $now)?),
            requests: &$model.requests,
            clearance: $model.verifier.clearance(&$model.devices),
            standings: $model.selector.standings(&$model.devices),
            policy: $model.policy.kind(),
            wanted: $model.policy.wanted(view!($model)),
        }
    };
}

mod endings;
mod questions;

use crate::answer::Duty;
use crate::candidates::{CandidateConfig, Candidates};
use crate::cost::CostModel;
use crate::decisions::Neighbours;
use crate::devices::{Alarm, Devices, Work};
use crate::ids::{CandidateId, ModelId, RequestId};
use crate::message::{Action, Event, Failure, Loss, PolicyKind, Priority, Request, RunId};
use crate::policy::{self, Policy};
use crate::requests::{Arrival, Requests};
use crate::selector::{Selector, Step};
use crate::set::CandidateSet;
use crate::sharing::Notice;
use crate::time::{Clock, Nanos};
use crate::verifier::Verifier;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Stage {
    Open,
    Closing,
    Retired,
}

/// Decides which candidate runs each request of one model.
#[derive(Debug)]
pub struct Model {
    id: ModelId,
    priority: Priority,
    stage: Stage,
    clock: Clock,
    requests: Requests,
    devices: Devices,
    costs: CostModel,
    verifier: Verifier,
    selector: Selector,
    policy: Policy,
    /// What sharing has last said.
    neighbours: Neighbours,
    /// Decided, and not yet handed to the scheduler.
    actions: Vec<Action>,
}

impl Model {
    pub(crate) fn new(id: ModelId, policy: PolicyKind, priority: Priority, configs: &[CandidateConfig]) -> Self {
        let candidates = Candidates::new(configs);
        Self {
            id,
            priority,
            stage: Stage::Open,
            clock: Clock::at(0),
            requests: Requests::default(),
            devices: Devices::new(&candidates),
            costs: CostModel::new(candidates.count()),
            verifier: Verifier::new(&candidates),
            selector: Selector::new(&candidates),
            policy: Policy::new(policy, candidates.count()),
            neighbours: Neighbours::default(),
            actions: Vec::new(),
        }
    }

    /// Comes before anything that changes the load.
    pub(crate) fn advance(&mut self, now: Nanos) {
        self.clock.advance(now);
        self.policy.advance(view!(self), self.requests.count());
    }

    /// Hands over what is to be done, and returns when the model next needs a tick.
    pub(crate) fn flush(&mut self, actions: &mut Vec<(ModelId, Action)>) -> Nanos {
        actions.extend(self.actions.drain(..).map(|action| (self.id, action)));
        self.clock.alarm().min(self.requests.next_deadline())
    }

    pub(crate) fn take(&mut self, event: Event, arrival: Arrival) {
        let now = self.clock.now();
        match event {
            Event::Submit { id, request } => self.submit(id, request, arrival),
            Event::Finished { run, outcome, details } => {
                // Whether a late answer counts must not depend on which comes first, it or the tick.
                self.expire();
                self.actions.retain(|action| *action != Action::Stop { run });
                self.finished(run, outcome, details);
            }
            Event::Consulted { check, time, report } => self.verifier.consulted(now, check, report, time),
            Event::Cancel { id } => self.fail(id, Failure::Cancelled),
            Event::Ready { candidate, slots, units, joining, took } => {
                self.devices.ready(candidate, slots, units, joining);
                match self.devices[candidate].is_probing() {
                    true => self.measure(candidate),
                    false => self.selector.compiled(now, candidate, took),
                }
            }
            Event::Skipped { candidate } => self.devices.release(now, candidate),
            Event::NotReady { candidate } => self.devices.not_ready(&mut self.clock, candidate),
            Event::Await { candidate } => self.devices.await_return(&mut self.clock, candidate),
            Event::Pause { candidate } => self.devices.set_paused(candidate, true),
            Event::Resume { candidate } => self.devices.set_paused(candidate, false),
            Event::CompileAll if self.stage == Stage::Open => {
                self.selector.untried(&self.devices).iter().for_each(|id| self.wake(id, None, false));
            }
            Event::Tune { samples } if self.stage == Stage::Open => {
                let steps = self.selector.tune(&situation!(self));
                self.carry_out(steps);
                self.verifier.begin_tuning(samples);
            }
            Event::CompileAll | Event::Tune { .. } => {}
            Event::Close if self.stage == Stage::Open => self.stage = Stage::Closing,
            Event::Close => {}
            Event::Retire => {
                self.stage = Stage::Retired;
                self.devices.retire(now);
            }
        }
        // A tick may come late, and an expired request must not start meanwhile.
        self.expire();
        self.verify();
        self.select();
    }

    /// Does whatever is due.
    pub(crate) fn tick(&mut self) {
        self.clock = Clock::at(self.clock.now());
        self.expire();
        for id in self.devices.availability().busy.iter() {
            let longest_normal = self.costs.longest_normal(id, self.devices[id].slots());
            match self.devices.watch(&mut self.clock, id, longest_normal) {
                Some(Alarm::TimedOut) => self.lose_domain(id, Loss::TimedOut),
                Some(Alarm::Overdue { is_new, stuck }) => {
                    self.actions.extend(is_new.then_some(Action::Overdue { candidate: id }));
                    stuck.into_iter().for_each(|request| self.retry(request));
                }
                None => {}
            }
        }
        self.stop_overdue_references();
        self.verify();
        self.select();
        self.hedge();
    }

    pub(crate) fn hear(&mut self, now: Nanos, notice: Notice) {
        match notice {
            Notice::MovedUp(candidate) => self.devices.move_up(now, candidate),
            Notice::Neighbours(neighbours) => {
                if neighbours.busy != self.neighbours.busy {
                    self.advance(now);
                }
                self.neighbours = neighbours;
            }
        }
    }

    /// The whole process has stood still for about this long.
    pub(crate) fn discount(&mut self, time: Nanos) {
        let now = self.clock.now();
        self.devices.discount(now, time);
        self.devices
            .candidates()
            .all()
            .iter()
            .for_each(|id| self.costs.discount(now, time, id, self.devices[id].slots()));
    }

    fn submit(&mut self, id: RequestId, request: Request, arrival: Arrival) {
        let (now, request) = (self.clock.now(), Request { size: request.size.max(1), ..request });
        if let Some(replaced) = self.requests.add(now, (id, request), arrival, access!(self)) {
            self.fail(replaced, Failure::Cancelled);
        }
        self.costs.submitted(request.size as f64);
        self.selector.submitted(now, &request, self.requests.count());
    }

    /// Starts waiting requests on one of `offered`, if the policy wants to.
    pub(crate) fn start_next(&mut self, offered: CandidateSet) -> Option<CandidateId> {
        self.expire();
        if !self.requests.are_waiting() {
            return None;
        }
        let mut at = situation!(self);
        if !at.free().meets(offered) {
            return None;
        }
        while let Some(hopeless) = policy::first_hopeless(&at) {
            self.requests.pass_over(hopeless, access!(self));
            at = situation!(self);
        }
        let (lane, pick) = self.policy.next(&at, offered)?;
        let (id, is_exclusive) = (pick.candidate, self.requests.lanes()[lane].route.alone);
        let (requests, size) = self.requests.start(id, lane, pick.position, pick.count);
        let duty = self.verifier.duty_for(view!(self), id, self.requests.shape_of(requests[0]));
        self.costs.started(id, size);
        let run = self.start(id, Work { requests, size, duty, is_exclusive, ..Work::default() });
        let requests = &self.devices[id].slots().runs().last().expect("it has just started").work.requests;
        self.actions.push(Action::Run { id: requests[0], run });
        self.actions.extend(requests[1..].iter().map(|&id| Action::Join { id }));
        if let Some(Duty::Keep { why, .. }) = duty {
            self.actions.push(Action::Keep { why });
        }
        if !self.costs[id].is_known() {
            policy::watch_for_hedging(&mut self.clock, self.policy.kind());
        }
        Some(id)
    }

    fn start(&mut self, id: CandidateId, work: Work) -> RunId {
        let queue = self.neighbours.queue(id);
        let work = Work { weight: self.costs[id].weight(work.size), is_behind_others: queue.is_full, ..work };
        self.devices.start(&mut self.clock, id, work, queue.others_done_at)
    }

    fn start_scratch(&mut self, id: CandidateId, duty: Option<Duty>) -> RunId {
        self.start(id, Work { size: self.costs.usual_size(), duty, ..Work::default() })
    }

    fn measure(&mut self, id: CandidateId) {
        let run = self.start_scratch(id, None);
        self.actions.push(Action::Measure { run });
    }

    fn hedge(&mut self) {
        let at = situation!(self);
        for id in policy::due_for_hedging(&mut self.clock, &at) {
            self.requests.hedge(id, access!(self));
            self.actions.push(Action::Refund { id });
        }
    }

    /// What is left to do once the waiting requests have had their chance.
    pub(crate) fn follow_up(&mut self) {
        if self.requests.are_waiting() {
            self.start_checks(true);
        }
        let may_wake = self.devices.availability().asleep & self.devices.availability().coming;
        if self.requests.are_waiting() && !may_wake.is_empty() {
            for id in (situation!(self).needed() & may_wake).iter() {
                self.selector.woken(id);
                self.wake(id, None, false);
            }
        }
        if self.requests.are_waiting() || self.stage >= Stage::Closing {
            for (id, failure) in self.requests.stranded(&mut self.clock, access!(self), self.stage >= Stage::Closing) {
                self.fail(id, failure);
            }
        }
        if self.stage == Stage::Open {
            self.policy.due_for_timing(&situation!(self)).iter().for_each(|id| self.measure(id));
        }
    }

    /// Comes before waiting requests start, so that a check gets a slot.
    fn verify(&mut self) {
        self.actions.extend(self.verifier.plan(self.clock.now(), &self.devices));
        self.requests.reroute(access!(self));
        // It is otherwise the requests that keep the probes going, so an idle model does nothing.
        if self.requests.are_waiting() {
            self.verifier.await_probes(&mut self.clock, &self.devices);
        }
        self.start_checks(false);
    }

    fn start_checks(&mut self, is_request_stuck: bool) {
        // A model that is closing still has to verify a candidate that its last requests are waiting for.
        if self.stage == Stage::Retired || self.stage == Stage::Closing && !self.requests.are_waiting() {
            return;
        }
        let availability = self.devices.availability();
        (self.verifier.wanted() & availability.asleep & availability.coming)
            .iter()
            .for_each(|id| self.wake(id, None, false));
        for (candidate, check) in self.verifier.start_checks(view!(self), &self.requests, is_request_stuck) {
            let run = candidate.map(|id| self.start_scratch(id, Some(Duty::Check(check))));
            self.actions.push(run.map_or(Action::Consult { check }, |run| Action::Check { run, check }));
        }
    }

    fn select(&mut self) {
        if !self.selector.has_races() {
            return;
        }
        let steps = self.selector.follow(&situation!(self), self.stage >= Stage::Closing);
        self.carry_out(steps);
    }

    /// Takes the selector's steps, and releases the standbys that it has no more use for.
    fn carry_out(&mut self, steps: Vec<Step>) {
        for step in steps {
            match step {
                Step::Wake { candidate, like, is_trial } => self.wake(candidate, like, is_trial),
                Step::Save { candidate } => self.actions.push(Action::Save { candidate }),
            }
        }
        let at = situation!(self);
        for candidate in self.selector.unneeded(&mut self.clock, &at).iter().filter(|_| self.stage == Stage::Open) {
            self.devices.release(self.clock.now(), candidate);
            self.verifier.release(candidate);
            self.requests.reroute(access!(self));
            self.actions.push(Action::Release { candidate });
        }
    }

    /// Has a candidate compiled that is asleep, for the shape of request `like` if there is one.
    fn wake(&mut self, candidate: CandidateId, like: Option<RequestId>, is_trial: bool) {
        self.devices.wake(candidate, like.map(|id| self.requests.shape_of(id)));
        if self.devices.candidates().extras().has(candidate) {
            self.costs.forget(candidate);
            self.verifier.forget(candidate);
        }
        self.requests.reroute(access!(self));
        self.actions.push(Action::Compile { candidate, like, is_trial });
    }
}
