//! Plays the dispatcher, the devices and the applications, and checks the scheduler's promises at every step.

use crate::answers::Given;
use crate::app::{App, Ending, Started};
use crate::machine::{Caller, Fault, MS, Machine};
use fastrand::Rng;
use infermux_sched::*;
use slotmap::SlotMap;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};

/// Requests with this identity or a higher one have calibrated the approximations.
pub const CALIBRATING: u64 = 1 << 32;

/// The elements of a row.
const ROW: f64 = 1000.0;

struct Run {
    app: usize,
    id: RunId,
    /// None for a scratch request.
    serials: Vec<u64>,
    size: f64,
    work: f64,
    /// Set if it keeps its answer. It has what that is to be compared with.
    against: Option<Vec<Answer>>,
}

#[derive(Clone)]
struct Message {
    app: usize,
    event: Event,
    /// Of the run that has finished.
    serials: Vec<u64>,
    size: f64,
    against: Option<Vec<Answer>>,
}

/// Every model has each of the machine's devices, in its order.
pub struct World {
    pub scheduler: Scheduler,
    pub machine: Machine,
    pub apps: Vec<App>,
    pub now: Nanos,
    app_of: SlotMap<ModelId, usize>,
    random: Rng,
    /// For answers alone, so that verifying does not change the runs' times.
    pub luck: Rng,
    /// Of the run that has just finished.
    latest_is_wrong: bool,
    queues: Vec<Vec<Run>>,
    /// What will happen whatever else does.
    scheduled: Vec<(Nanos, Message)>,
    inbox: VecDeque<Message>,
    actions: Actions,
}

/// Most tests have one model.
impl Deref for World {
    type Target = App;

    fn deref(&self) -> &App {
        &self.apps[0]
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut App {
        &mut self.apps[0]
    }
}

impl Run {
    fn finished(&self, outcome: Outcome) -> Message {
        Message {
            app: self.app,
            event: Event::Finished { run: self.id, outcome, details: Details::default() },
            serials: self.serials.clone(),
            size: self.size,
            against: self.against.clone(),
        }
    }
}

impl Message {
    fn of(app: usize, event: Event) -> Self {
        Self { app, event, serials: Vec::new(), size: 0.0, against: None }
    }
}

impl World {
    pub fn with(machine: &Machine, apps: impl IntoIterator<Item = App>) -> Self {
        let mut world = Self {
            scheduler: Scheduler::default(),
            machine: machine.clone(),
            apps: Vec::new(),
            now: 0,
            app_of: SlotMap::default(),
            random: Rng::with_seed(7),
            luck: Rng::with_seed(8),
            latest_is_wrong: false,
            queues: machine.devices.iter().map(|_| Vec::new()).collect(),
            scheduled: Vec::new(),
            inbox: VecDeque::new(),
            actions: Vec::new(),
        };
        apps.into_iter().for_each(|app| world.load(app));
        world
    }

    pub fn load(&mut self, mut app: App) {
        let devices = 0..self.machine.devices.len();
        let config = |index: usize| CandidateConfig {
            device: DeviceId::new(index),
            domain: DomainId::new(self.machine.fault_domain(index)),
            memory: MemoryId::new(self.machine.devices[index].memory),
            hardware: HardwareId::new(index),
            is_processor: false,
            is_compared: app.is_verified || app.beyond_tolerance.is_some(),
            has_tolerance: app.beyond_tolerance.is_some(),
            may_be_random: app.is_random || app.third_opinion_takes.is_none(),
            can_hang: true,
            hang_after: None,
            timeout: 60 * SECOND,
            ..CandidateConfig::default()
        };
        let configs = Vec::from_iter(devices.clone().map(|index| self.machine.with_competitors(index, config(index))));
        app.id = self.app_of.insert(self.apps.len());
        app.next_frame += self.now;
        self.scheduler.add(app.id, app.policy, app.priority, &configs);
        self.scheduler[app.id].set_pace(app.pace);
        self.apps.push(app);
        for device in devices.filter(|&device| !configs[device].starts_asleep) {
            self.send_to(self.apps.len() - 1, self.ready(self.apps.len() - 1, device));
        }
    }

    fn ready(&self, app: usize, device: usize) -> Event {
        let spec = &self.machine.devices[device];
        Event::Ready {
            candidate: CandidateId::new(device),
            slots: spec.slots,
            units: spec.units,
            joining: self.apps[app].joining,
            took: spec.engine.map_or(0, |engine| engine.compile_time),
        }
    }

    pub fn new(machine: &Machine, policy: PolicyKind, caller: Caller) -> Self {
        Self::with(machine, [App { policy, ..App::new(caller) }])
    }

    pub fn adaptive(machine: &Machine, caller: Caller) -> Self {
        Self::with(machine, [App::new(caller)])
    }

    /// Only these devices, first idle first, in this order.
    pub fn fixed(machine: &Machine, devices: &[usize], caller: Caller) -> Self {
        let mut world = Self::new(machine, PolicyKind::Priority, caller);
        world.keep_to(0, devices);
        world
    }

    pub fn keep_to(&mut self, app: usize, devices: &[usize]) {
        self.reorder(app, devices);
        for device in (0..self.machine.devices.len()).filter(|device| !devices.contains(device)) {
            self.send_to(app, Event::Pause { candidate: CandidateId::new(device) });
        }
    }

    pub fn reorder(&mut self, app: usize, first: &[usize]) {
        self.scheduler[self.apps[app].id].reorder(&Vec::from_iter(first.iter().copied().map(CandidateId::new)));
    }

    pub fn send_to(&mut self, app: usize, event: Event) {
        self.inbox.push_back(Message::of(app, event));
    }

    pub fn pause(&mut self, device: usize) {
        self.send_to(0, Event::Pause { candidate: CandidateId::new(device) });
    }

    pub fn resume(&mut self, device: usize) {
        self.send_to(0, Event::Resume { candidate: CandidateId::new(device) });
    }

    pub fn state(&self, device: usize) -> State {
        self.scheduler[self.id].state(CandidateId::new(device))
    }

    pub fn unused(&self, device: usize) -> Option<Unused> {
        self.scheduler[self.id].unused(CandidateId::new(device))
    }

    pub fn until(mut self, end: Nanos) -> Self {
        self.run_until(end);
        self
    }

    /// Stops the callers, and runs until every request has ended.
    pub fn drain(&mut self, limit: Nanos) {
        self.apps.iter_mut().for_each(|app| app.caller = None);
        let end = self.now + limit;
        while let Some(app) = self.apps.iter().find(|app| !app.unfinished.is_empty()) {
            assert!(self.now < end, "{} requests never ended", app.unfinished.len());
            self.run_until(self.now + 10 * MILLISECOND);
        }
        for app in &self.apps {
            assert_eq!((self.scheduler[app.id].in_flight(), app.endings.len() as u64), (0, app.started));
        }
    }

    pub fn faults(&self, device: usize) -> impl Iterator<Item = (Fault, Nanos)> {
        let domain = |device: usize| self.machine.fault_domain(device);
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
        let mut slowness = [1.0; MAX_CANDIDATES];
        let mut steps_at_this_time = 0;
        loop {
            while let Some(message) = self.inbox.pop_front() {
                self.step(message);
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
            let frames = self.apps.iter().map(|app| app.next_frame);
            let others = edges.chain(self.scheduled.iter().map(|(time, _)| *time)).chain(frames);
            next = others.filter(|&time| time > self.now).fold(next, Nanos::min).max(self.now + 1);
            for (device, queue) in self.queues.iter_mut().enumerate() {
                let computing = queue.iter_mut().take(self.machine.devices[device].units);
                computing.for_each(|run| run.work -= (next - self.now) as f64 / slowness[device]);
            }
            self.now = next;
            steps_at_this_time = 0;
            if self.now >= self.scheduler.wake_at() {
                self.scheduler.tick(self.now, &mut self.actions);
                self.carry_out(None);
            }
        }
    }

    fn finish_runs(&mut self) -> bool {
        let now = self.now;
        self.inbox.extend(self.scheduled.extract_if(.., |(time, _)| *time <= now).map(|(_, message)| message));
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
                self.scheduled.extend(self.queues[device].drain(..).map(|run| (time, run.finished(outcome))));
            }
            let units = self.machine.devices[device].units;
            if let Some(index) = self.queues[device].iter().take(units).position(|run| run.work <= 0.5) {
                let run = self.queues[device].remove(index);
                let luck = self.random.f64();
                let app = &self.apps[run.app];
                let outcome = match &run.serials[..] {
                    _ if self.faults(device).any(|(fault, _)| matches!(fault, Fault::Error(rate) if luck < rate)) => {
                        Outcome::Transient
                    }
                    [] if !self.machine.devices[device].takes(run.size) => Outcome::Unsupported,
                    [] if run.against.is_some() && run.size > self.machine.devices[device].most_rows => {
                        Outcome::Unsupported
                    }
                    [] => app.scratch_outcome,
                    _ if run.size > self.machine.devices[device].most_rows => Outcome::Unsupported,
                    serials => {
                        let mut outcomes = serials.iter().map(|&serial| (app.outcome_of)(serial, device));
                        outcomes.find(|outcome| *outcome != Outcome::Done).unwrap_or(Outcome::Done)
                    }
                };
                self.inbox.push_back(run.finished(outcome));
                // As when a child process dies, the other models' runs go with it.
                let victims =
                    self.queues[device].extract_if(.., |other| outcome == Outcome::Lost && other.app != run.app);
                self.inbox.extend(victims.map(|victim| victim.finished(outcome)));
                let candidate = CandidateId::new(device);
                for (time, message) in &mut self.scheduled {
                    if outcome == Outcome::Lost
                        && matches!(message.event, Event::Ready { candidate: it, .. } if it == candidate)
                    {
                        *time = now;
                        message.event = Event::NotReady { candidate };
                    }
                }
                break;
            }
        }
        !self.inbox.is_empty()
    }

    /// Starts the requests that the callers would.
    fn call(&mut self) -> bool {
        let mut has_called = false;
        for app in 0..self.apps.len() {
            for _ in 0..self.apps[app].calls(self.now) {
                self.start(app);
                has_called = true;
            }
        }
        has_called
    }

    pub fn start(&mut self, index: usize) {
        self.start_part(index, (self.apps[index].size_of)(self.apps[index].started), false);
    }

    /// Starts one request of many rows, in the parts that the scheduler asks for. Each has an ending of its own.
    pub fn start_split(&mut self, rows: u64) {
        let request = Request {
            size: rows * ROW as u64,
            rows: Some(Rows { count: rows as u32, shape: 0 }),
            ..Request::default()
        };
        let each = self.scheduler[self.id].rows_for_each_part(&request, false).unwrap_or(rows);
        for first in (0..rows).step_by(each as usize) {
            self.start_part(0, each.min(rows - first) as f64, first + each < rows);
        }
    }

    fn start_part(&mut self, index: usize, size: f64, has_more_parts: bool) {
        let app = &mut self.apps[index];
        let elements = (size * ROW) as u64;
        let home = self.scheduler[app.id].lend(self.now, CandidateSet::ALL, Some(elements));
        self.scheduler[app.id].unlend(home);
        let serial = app.started;
        let deadline = (app.deadline_of)(serial).or(app.deadline).map_or(NEVER, |time| self.now + time);
        let refused_by = CandidateSet::EMPTY;
        let id = app.requests.insert(Started { serial, at: self.now, attempts: 0, refused_by, home, deadline, size });
        app.unfinished.insert(serial);
        app.started += 1;
        let rows = (app.joining == Joining::Rows).then_some(Rows { count: size as u32, shape: 0 });
        let request =
            Request { home: Some(home), deadline, size: elements, rows, has_more_parts, ..Request::default() };
        let request = Request { shape: elements, ..request };
        self.step(Message::of(index, Event::Submit { id, request }));
    }

    fn step(&mut self, mut message: Message) {
        let app = &mut self.apps[message.app];
        if let Event::Finished { outcome, ref mut details, .. } = message.event {
            if message.serials.is_empty() {
                details.size = Some((message.size * ROW) as u64);
            } else if outcome == Outcome::Done && app.sample.1 {
                app.sample = (message.size / message.serials.len() as f64, false);
            }
        }
        let id = app.id;
        let size = message.size / message.serials.len().max(1) as f64;
        let given = match message.event {
            Event::Finished { run, outcome: Outcome::Done, .. } => {
                Some(self.answer(message.app, run.candidate.index(), size))
            }
            Event::Consulted { .. } => Some(Given { by: None, size, error: 0.0 }),
            _ => None,
        };
        self.latest_is_wrong = given.is_some_and(|given| given.error >= 100.0);
        if let Some((given, against)) = given.zip(message.against.as_ref()) {
            let request = message.serials.first().and_then(|&serial| (self.apps[message.app].request_of)(serial));
            let request = request.map(|identity| RealRequest { identity, has_calibrated: identity >= CALIBRATING });
            let made = Some(Report { request, ..self.report(message.app, given, against) });
            if let Event::Finished { details: Details { report, .. }, .. } | Event::Consulted { report, .. } =
                &mut message.event
            {
                *report = made;
            }
        }
        self.scheduler.step(self.now, id, message.event.clone(), &mut self.actions);
        self.carry_out(Some(message));
    }

    fn carry_out(&mut self, cause: Option<Message>) {
        let mut actions = std::mem::take(&mut self.actions);
        let mut latest = RunId::default();
        for (model, action) in actions.drain(..) {
            let index = self.app_of[model];
            let app = &mut self.apps[index];
            match action {
                Action::Run { id, .. } | Action::Join { id } => {
                    if let Action::Run { run, .. } = action {
                        latest = run;
                        self.run(index, run);
                    }
                    let app = &mut self.apps[index];
                    let request = app.requests.get_mut(id).expect("a request runs after it has ended");
                    request.attempts += 1;
                    assert!(request.attempts <= MAX_ATTEMPTS + request.refused_by.len() as u32);
                    assert!(!request.refused_by.has(latest.candidate) && self.now < request.deadline);
                    let Started { serial, size, .. } = *request;
                    assert!(self.machine.devices[latest.candidate].takes(size), "it is not compiled for the request");
                    self.load_run(latest, Some(serial), size);
                }
                Action::Refund { id } => app.requests[id].attempts = app.requests[id].attempts.saturating_sub(1),
                Action::Retry { id } => {
                    if let Some(Event::Finished { run, outcome: Outcome::Unsupported, .. }) =
                        cause.as_ref().map(|it| &it.event)
                    {
                        app.requests[id].refused_by.set(run.candidate, true);
                    }
                }
                Action::Keep { .. } => self.queues[latest.candidate].last_mut().unwrap().against = Some(Vec::new()),
                Action::Check { run, check } => {
                    app.scratch_runs += 1;
                    let against = self.scheduler[model].answers_for(check);
                    self.run(index, run);
                    // It may have been called off in the same step.
                    self.load_run(run, None, against.first().map_or(1.0, |it| it.contents::<Given>().size));
                    self.queues[run.candidate].last_mut().unwrap().against = Some(against);
                }
                Action::Consult { check } => {
                    app.log.push((self.now, action));
                    let against = app.third_opinion_takes.map(|_| self.scheduler[model].answers_for(check));
                    let size = against.iter().flatten().next().map_or(0.0, |it| it.contents::<Given>().size);
                    let time = app.third_opinion_takes.unwrap_or(0);
                    let message =
                        Message { against, size, ..Message::of(index, Event::Consulted { check, time, report: None }) };
                    self.scheduled.push((self.now + time, message));
                }
                Action::Stop { run } => {
                    let is_it = |other: &mut Run| {
                        (other.app, other.id) == (index, run) && self.machine.devices[run.candidate].can_stop
                    };
                    self.inbox.extend(
                        self.queues[run.candidate].extract_if(.., is_it).map(|it| it.finished(Outcome::Stopped)),
                    );
                }
                Action::Measure { run } => {
                    app.scratch_runs += 1;
                    app.sample.1 = true;
                    let size = app.sample.0;
                    self.run(index, run);
                    self.load_run(run, None, size);
                }
                Action::Deliver { id } => {
                    let Some(Message { app: of, event: Event::Finished { run, outcome, .. }, ref serials, .. }) = cause
                    else {
                        panic!("nothing has finished")
                    };
                    assert!(index == of && serials.contains(&app.requests[id].serial), "the answer of another request");
                    assert!(outcome == Outcome::Done || outcome == Outcome::BadRequest && serials.len() == 1);
                    let result =
                        if outcome == Outcome::Done { Ok(run.candidate.index()) } else { Err(Failure::GaveUp) };
                    self.end(index, id, result);
                }
                Action::Fail { id, failure } => self.end(index, id, Err(failure)),
                Action::Rebuild { candidate } => {
                    app.log.push((self.now, action));
                    let time = app.rebuild_time;
                    let (time, event) = match self.faults(candidate.index()).any(|(fault, _)| fault == Fault::Lost) {
                        true => (MILLISECOND, Event::NotReady { candidate }),
                        false => (time, self.ready(index, candidate.index())),
                    };
                    self.scheduled.push((self.now + time, Message::of(index, event)));
                }
                Action::Compile { candidate, like, is_trial } => {
                    app.log.push((self.now, action));
                    let device = &mut self.machine.devices[candidate];
                    if is_trial && device.engine.unwrap().is_too_large {
                        self.scheduled.push((self.now, Message::of(index, Event::Skipped { candidate })));
                        continue;
                    }
                    if device.engine.unwrap().fails_to_compile {
                        self.scheduled.push((self.now, Message::of(index, Event::NotReady { candidate })));
                        continue;
                    }
                    device.compile(like.map(|id| app.requests[id].size));
                    let time = self.now + device.engine.unwrap().compile_time;
                    self.scheduled.push((time, Message::of(index, self.ready(index, candidate.index()))));
                }
                Action::Release { candidate } => {
                    self.machine.devices[candidate].engine.as_mut().unwrap().is_compiled = false
                }
                _ => app.log.push((self.now, action)),
            }
        }
        self.actions = actions;
    }

    fn run(&mut self, app: usize, id: RunId) {
        let spec = &self.machine.devices[id.candidate];
        let queue = &mut self.queues[id.candidate];
        let is_hung_there = self.scheduled.iter().any(|(_, message)| {
            message.app == app && matches!(message.event, Event::Finished { run, .. } if run == id)
        });
        assert!(
            id.slot < spec.slots && !is_hung_there && queue.iter().all(|run| (run.app, run.id) != (app, id)),
            "a slot has two runs"
        );
        queue.push(Run { app, id, serials: Vec::new(), size: 0.0, work: 0.0, against: None });
    }

    /// Adds to the run that a device has just been given.
    fn load_run(&mut self, id: RunId, serial: Option<u64>, size: f64) {
        let spec = &self.machine.devices[id.candidate];
        let run = self.queues[id.candidate].last_mut().unwrap();
        let app = &self.apps[run.app];
        let cost = |size: f64| match app.joining {
            Joining::Places(_) => 1.0,
            _ => spec.fixed + (1.0 - spec.fixed) * size,
        };
        if run.size == 0.0 {
            let gaussian = ((0..4).map(|_| self.random.f64()).sum::<f64>() - 2.0) * 3f64.sqrt();
            let factor = app.factors[id.candidate] * serial.map_or(1.0, app.hardness_of);
            run.work = spec.service_ms * MS * (1.0 + spec.jitter * gaussian).max(0.05) * factor * cost(size);
            run.work += if serial.is_none() { (app.scratch_delay_of)(id.candidate.index()) as f64 } else { 0.0 };
        } else {
            run.work *= cost(run.size + size) / cost(run.size);
        }
        run.size += size;
        run.serials.extend(serial);
    }

    fn end(&mut self, app: usize, id: RequestId, result: Result<usize, Failure>) {
        let app = &mut self.apps[app];
        let request = app.requests.remove(id).expect("a request ends twice");
        app.unfinished.remove(&request.serial);
        let devices = &self.machine.devices;
        let moved = result.is_ok_and(|device| devices[device].memory != devices[request.home].memory);
        let is_wrong = result.is_ok() && self.latest_is_wrong;
        app.endings.push(Ending {
            started: request.at,
            ended: self.now,
            attempts: request.attempts,
            result,
            moved,
            is_wrong,
        });
    }
}
