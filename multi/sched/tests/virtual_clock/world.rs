//! Plays the engine, the devices and the application, and checks the scheduler's promises at every step.

use crate::machine::{Caller, Fault, MS, Machine};
use fastrand::Rng;
use infermux_sched::*;
use std::collections::{BTreeSet, VecDeque};

#[derive(Clone, Debug)]
pub struct Ending {
    pub started: Nanos,
    pub ended: Nanos,
    pub attempts: u32,
    /// The device that answered.
    pub result: Result<usize, Failure>,
    pub moved: bool,
}

#[derive(Clone, Copy)]
struct Request {
    serial: u64,
    started: Nanos,
    attempts: u32,
    /// The devices that have declined it, which costs it no attempt.
    refused_by: DeviceSet,
    home: usize,
    deadline: Nanos,
}

struct Run {
    attempt: Attempt,
    serial: Option<u64>,
    work: f64,
}

pub struct World {
    pub scheduler: Scheduler,
    pub machine: Machine,
    pub caller: Option<Caller>,
    pub now: Nanos,
    pub endings: Vec<Ending>,
    /// Everything but runs and their ends.
    pub log: Vec<(Nanos, Action)>,
    pub scratch_runs: usize,
    /// For each request, by its serial number.
    pub deadline_of: fn(u64) -> Option<Nanos>,
    pub size_of: fn(u64) -> f64,
    pub outcome_of: fn(u64, usize) -> Outcome,
    random: Rng,
    queues: Vec<Vec<Run>>,
    /// Events that will happen whatever else does.
    scheduled: Vec<(Nanos, Event, Option<u64>)>,
    requests: Vec<Option<Request>>,
    free_ids: Vec<JobId>,
    unfinished: BTreeSet<u64>,
    pub started: u64,
    next_frame: Nanos,
    inbox: VecDeque<(Event, Option<u64>)>,
    actions: Vec<Action>,
}

impl World {
    pub fn new(machine: &Machine, policy: Policy, caller: Caller) -> Self {
        let count = machine.devices.len();
        let config = |index: usize| DeviceConfig {
            memory_domain: machine.devices[index].memory,
            fault_domain: machine.devices[index].fault_domain.unwrap_or(index),
            hang_after: None,
            timeout: 60 * SECOND,
        };
        let ready = |device: usize| {
            (Event::Ready { device, slots: machine.devices[device].slots, units: machine.devices[device].units }, None)
        };
        Self {
            scheduler: Scheduler::new(policy, &(0..count).map(config).collect::<Vec<_>>()),
            machine: machine.clone(),
            caller: Some(caller),
            now: 0,
            endings: Vec::new(),
            log: Vec::new(),
            scratch_runs: 0,
            deadline_of: |_| None,
            size_of: |_| 1.0,
            outcome_of: |_, _| Outcome::Done,
            random: Rng::with_seed(7),
            queues: (0..count).map(|_| Vec::new()).collect(),
            scheduled: Vec::new(),
            requests: Vec::new(),
            free_ids: Vec::new(),
            unfinished: BTreeSet::new(),
            started: 0,
            next_frame: 0,
            inbox: (0..count).map(ready).collect(),
            actions: Vec::new(),
        }
    }

    pub fn adaptive(machine: &Machine, caller: Caller) -> Self {
        Self::new(machine, Policy::Adaptive { for_latency: false }, caller)
    }

    /// Only these devices, first idle first, in this order.
    pub fn fixed(machine: &Machine, devices: &[usize], caller: Caller) -> Self {
        let mut world = Self::new(machine, Policy::Priority, caller);
        world.scheduler.reorder(devices);
        (0..machine.devices.len())
            .filter(|device| !devices.contains(device))
            .for_each(|device| world.send(Event::Pause(device, true)));
        world
    }

    pub fn send(&mut self, event: Event) {
        self.inbox.push_back((event, None));
    }

    pub fn until(mut self, end: Nanos) -> Self {
        self.run_until(end);
        self
    }

    /// Stops the caller, and runs until every request has ended.
    pub fn drain(&mut self, limit: Nanos) {
        self.caller = None;
        let end = self.now + limit;
        while !self.unfinished.is_empty() {
            assert!(self.now < end, "{} requests never ended", self.unfinished.len());
            self.run_until(self.now + 10 * MILLISECOND);
        }
        assert_eq!((self.scheduler.in_flight(), self.endings.len() as u64), (0, self.started));
    }

    /// Answers a second between two times.
    pub fn rate(&self, from: Nanos, to: Nanos) -> f64 {
        self.ended_between(from, to).iter().filter(|ending| ending.result.is_ok()).count() as f64 * SECOND as f64
            / (to - from) as f64
    }

    pub fn ended_between(&self, from: Nanos, to: Nanos) -> &[Ending] {
        let before = |time| self.endings.partition_point(|ending| ending.ended <= time);
        &self.endings[before(from)..before(to)]
    }

    pub fn latency_percentile(&self, percent: usize) -> f64 {
        let mut latencies: Vec<_> = self.endings.iter().map(|ending| ending.ended - ending.started).collect();
        latencies.sort_unstable();
        latencies[(latencies.len() - 1) * percent / 100] as f64 / MS
    }

    pub fn failures(&self) -> usize {
        self.endings.iter().filter(|ending| ending.result.is_err()).count()
    }

    fn faults(&self, device: usize) -> impl Iterator<Item = (Fault, Nanos)> {
        let domain = |device: usize| self.machine.devices[device].fault_domain.unwrap_or(device);
        let reaches =
            move |other: usize, fault| other == device || fault == Fault::Lost && domain(other) == domain(device);
        let active =
            self.machine.faults.iter().filter(move |&&(other, fault, from, until)| {
                reaches(other, fault) && (from..until).contains(&self.now)
            });
        active.map(|&(_, fault, _, until)| (fault, until))
    }

    fn slowness(&self, device: usize) -> f64 {
        let others = self.machine.devices[device].slowdown.iter().filter(|(other, _)| !self.queues[*other].is_empty());
        let throttled =
            self.faults(device).map(|(fault, _)| if let Fault::Slow(factor) = fault { factor } else { 1.0 });
        others.map(|(_, factor)| *factor).chain(throttled).product()
    }

    pub fn run_until(&mut self, end: Nanos) {
        let mut slowness = [1.0; MAX_DEVICES];
        let mut steps_at_this_time = 0;
        loop {
            while let Some((event, serial)) = self.inbox.pop_front() {
                self.step(event, serial);
            }
            if self.call() || self.finish_runs() {
                steps_at_this_time += 1;
                assert!(steps_at_this_time < 100_000, "time stands still at {}", self.now);
                continue;
            }
            if self.now >= end {
                return;
            }
            let mut next = end.min(self.scheduler.wake_at());
            for (device, queue) in self.queues.iter().enumerate().filter(|(_, queue)| !queue.is_empty()) {
                slowness[device] = self.slowness(device);
                let computing = queue.iter().take(self.machine.devices[device].units);
                next = computing
                    .map(|run| self.now + (run.work * slowness[device]).ceil() as Nanos)
                    .fold(next, Nanos::min);
            }
            let edges = self.machine.faults.iter().flat_map(|&(_, _, from, until)| [from, until]);
            let others = edges.chain(self.scheduled.iter().map(|(time, ..)| *time)).chain([self.next_frame]);
            next = others.filter(|&time| time > self.now).fold(next, Nanos::min).max(self.now + 1);
            for (device, queue) in self.queues.iter_mut().enumerate() {
                let computing = queue.iter_mut().take(self.machine.devices[device].units);
                computing.for_each(|run| run.work -= (next - self.now) as f64 / slowness[device]);
            }
            (self.now, steps_at_this_time) = (next, 0);
            if self.now >= self.scheduler.wake_at() {
                self.send(Event::Tick);
            }
        }
    }

    fn finish_runs(&mut self) -> bool {
        let now = self.now;
        self.inbox
            .extend(self.scheduled.extract_if(.., |(time, ..)| *time <= now).map(|(_, event, serial)| (event, serial)));
        for device in 0..self.queues.len() {
            if self.queues[device].is_empty() {
                continue;
            }
            let struck = self.faults(device).find_map(|(fault, until)| match fault {
                Fault::Lost => Some((now + MILLISECOND / 10, Outcome::Lost)),
                Fault::Hang => Some((until, Outcome::Transient)),
                _ => None,
            });
            if let Some((time, outcome)) = struck {
                self.scheduled.extend(
                    self.queues[device].drain(..).map(|run| (time, Event::Finished(run.attempt, outcome), run.serial)),
                );
            }
            let units = self.machine.devices[device].units;
            if let Some(index) = self.queues[device].iter().take(units).position(|run| run.work <= 0.5) {
                let (run, luck) = (self.queues[device].remove(index), self.random.f64());
                let fails = self.faults(device).any(|(fault, _)| matches!(fault, Fault::Error(rate) if luck < rate));
                let outcome = if fails {
                    Outcome::Transient
                } else {
                    run.serial.map_or(Outcome::Done, |serial| (self.outcome_of)(serial, device))
                };
                self.inbox.push_back((Event::Finished(run.attempt, outcome), run.serial));
                break;
            }
        }
        !self.inbox.is_empty()
    }

    /// Starts a request if the caller would.
    fn call(&mut self) -> bool {
        // A caller whose requests all fail at once takes a breath.
        let is_spinning = self.endings.last().is_some_and(|last| last.result.is_err() && last.started == self.now);
        if is_spinning && !matches!(self.caller, Some(Caller::Paced { .. })) {
            self.next_frame = self.now + MILLISECOND;
        }
        let count = match self.caller {
            _ if self.now < self.next_frame => 0,
            Some(Caller::AnyOrder(depth)) => usize::from(self.unfinished.len() < depth),
            Some(Caller::InOrder(depth)) => {
                usize::from(self.unfinished.first().is_none_or(|oldest| self.started - oldest < depth as u64))
            }
            Some(Caller::Paced { burst, interval }) => {
                self.next_frame += interval;
                burst
            }
            None => 0,
        };
        for _ in 0..count {
            self.start();
        }
        count > 0
    }

    pub fn start(&mut self) -> JobId {
        let home = self.scheduler.lend(self.now, DeviceSet::ALL);
        self.scheduler.unlend(home);
        let (id, serial) = (self.free_ids.pop().unwrap_or(self.requests.len()), self.started);
        let deadline = (self.deadline_of)(serial).map_or(NEVER, |time| self.now + time);
        self.requests.resize(self.requests.len().max(id + 1), None);
        let refused_by = DeviceSet::EMPTY;
        self.requests[id] = Some(Request { serial, started: self.now, attempts: 0, refused_by, home, deadline });
        self.unfinished.insert(serial);
        self.started += 1;
        self.step(Event::Submit(id, Job { home: Some(home), deadline, ..Job::default() }), None);
        id
    }

    fn step(&mut self, event: Event, finished_serial: Option<u64>) {
        let mut actions = std::mem::take(&mut self.actions);
        if let Event::Finished(attempt, Outcome::Unsupported) = event
            && self.scheduler.wants(attempt)
        {
            let refused = self.requests.iter_mut().flatten().find(|request| Some(request.serial) == finished_serial);
            refused.into_iter().for_each(|request| request.refused_by.set(attempt.device, true));
        }
        self.scheduler.step(self.now, event, &mut actions);
        for action in actions.drain(..) {
            match (action, event) {
                (Action::Run(id, attempt), _) => {
                    let request = self.requests[id].as_mut().expect("a request runs after it has ended");
                    request.attempts += 1;
                    assert!(request.attempts - request.refused_by.len() as u32 <= MAX_ATTEMPTS);
                    assert!(!request.refused_by.has(attempt.device) && self.now < request.deadline);
                    let serial = request.serial;
                    self.run(attempt, Some(serial));
                }
                (Action::Measure(attempt), _) => {
                    self.scratch_runs += 1;
                    self.run(attempt, None);
                }
                (Action::Deliver(id), Event::Finished(attempt, outcome)) => {
                    assert_eq!(
                        self.requests[id].map(|request| request.serial),
                        finished_serial,
                        "the answer of another request"
                    );
                    assert!(matches!(outcome, Outcome::Done | Outcome::BadRequest));
                    self.end(id, if outcome == Outcome::Done { Ok(attempt.device) } else { Err(Failure::GaveUp) });
                }
                (Action::Deliver(_), _) => panic!("nothing has finished"),
                (Action::Fail(id, failure), _) => self.end(id, Err(failure)),
                (Action::Rebuild(device), _) => {
                    let (spec, is_lost) =
                        (&self.machine.devices[device], self.faults(device).any(|(fault, _)| fault == Fault::Lost));
                    let answer = if is_lost {
                        Event::NotReady(device)
                    } else {
                        Event::Ready { device, slots: spec.slots, units: spec.units }
                    };
                    self.scheduled.push((self.now + MILLISECOND, answer, None));
                }
                _ => self.log.push((self.now, action)),
            }
        }
        self.actions = actions;
    }

    fn run(&mut self, attempt: Attempt, serial: Option<u64>) {
        let (spec, queue) = (&self.machine.devices[attempt.device], &mut self.queues[attempt.device]);
        let is_hung_there =
            self.scheduled.iter().any(|(_, event, _)| matches!(event, Event::Finished(other, _) if *other == attempt));
        assert!(
            attempt.slot < spec.slots && !is_hung_there && queue.iter().all(|run| run.attempt != attempt),
            "a slot has two runs"
        );
        let gaussian = ((0..4).map(|_| self.random.f64()).sum::<f64>() - 2.0) * 3f64.sqrt();
        let work = spec.service_ms * MS * (1.0 + spec.jitter * gaussian).max(0.05) * serial.map_or(1.0, self.size_of);
        queue.push(Run { attempt, serial, work });
    }

    fn end(&mut self, id: JobId, result: Result<usize, Failure>) {
        let request = self.requests[id].take().expect("a request ends twice");
        self.free_ids.push(id);
        self.unfinished.remove(&request.serial);
        let moved = result.is_ok_and(|device| self.machine.devices[device].memory != request.home);
        self.endings.push(Ending {
            started: request.started,
            ended: self.now,
            attempts: request.attempts,
            result,
            moved,
        });
    }
}
