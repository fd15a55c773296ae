//! The life of a request when nothing goes wrong. `faults` has the rest.

use crate::device::{Device, Health};
use crate::policy::{Chooser, Load, Pick, Sample};
use crate::queue::{Lane, Queue, Route, Ticket};
use crate::*;
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Books {
    pub(crate) job: Job,
    pub(crate) ticket: Ticket,
    pub(crate) queued: Option<Route>,
    /// More than one only after a hang.
    pub(crate) running_on: DeviceSet,
    pub(crate) failed_on: DeviceSet,
    pub(crate) attempts: u32,
    /// The attempts that a device declined. They are no failures, and each leaves one device fewer to try.
    pub(crate) refusals: u32,
    pub(crate) losses: u32,
}

/// Decides which device runs each request of one model.
#[derive(Debug)]
pub struct Scheduler {
    pub(crate) devices: Vec<Device>,
    pub(crate) jobs: Vec<Option<Books>>,
    pub(crate) queue: Queue,
    pub(crate) deadlines: BTreeSet<(Nanos, JobId)>,
    pub(crate) policy: Chooser,
    pub(crate) everyone: DeviceSet,
    /// Ready and not paused.
    pub(crate) open: DeviceSet,
    pub(crate) overdue: DeviceSet,
    /// Kept for a request that must run alone.
    pub(crate) reserved: DeviceSet,
    /// Has a free slot.
    pub(crate) free: DeviceSet,
    pub(crate) load: Load,
    /// By memory domain: those that the application is still filling.
    leases: Vec<usize>,
    next_ticket: Ticket,
    pub(crate) now: Nanos,
    pub(crate) wake_at: Nanos,
    pub(crate) closing: bool,
}

impl Scheduler {
    /// A scheduler for at most [`MAX_DEVICES`] devices, all still compiling.
    pub fn new(policy: Policy, devices: &[DeviceConfig]) -> Self {
        assert!(devices.len() <= MAX_DEVICES);
        Self {
            devices: (0..devices.len()).map(|rank| Device::new(rank, devices)).collect(),
            jobs: Vec::new(),
            queue: Queue::default(),
            deadlines: BTreeSet::new(),
            policy: Chooser::new(policy, devices.len()),
            everyone: (0..devices.len()).collect(),
            open: DeviceSet::EMPTY,
            overdue: DeviceSet::EMPTY,
            reserved: DeviceSet::EMPTY,
            free: DeviceSet::EMPTY,
            load: Load::default(),
            leases: vec![0; devices.len()],
            next_ticket: 0,
            now: 0,
            wake_at: NEVER,
            closing: false,
        }
    }

    /// Takes in an event, and appends what to do about it. Time that goes backwards stands still.
    pub fn step(&mut self, now: Nanos, event: Event, actions: &mut Vec<Action>) {
        self.now = self.now.max(now);
        self.policy.advance(self.now, self.load);
        match event {
            Event::Submit(id, job) => self.submit(id, job, actions),
            Event::Finished(attempt, outcome) => {
                // Whether a late answer counts must not depend on which comes first, it or the tick.
                self.expire(actions);
                self.finished(attempt, outcome, actions)
            }
            Event::Cancel(id) => self.fail(id, Failure::Cancelled, actions),
            Event::Ready { device, slots, units } => self.ready(device, slots, units, actions),
            Event::NotReady(device) => self.not_ready(device),
            Event::Pause(device, paused) => {
                self.devices[device].paused = paused;
                self.refresh(device);
            }
            Event::Close => self.closing = true,
            Event::Suspended(time) => self.discount(time),
            Event::Tick => self.tick(actions),
        }
        // A tick may come late, and an expired request must not start meanwhile.
        self.expire(actions);
        self.dispatch(actions);
        if self.closing || self.open != self.everyone {
            self.fail_stranded(actions);
        }
        if !self.closing && self.load.requests > 0 {
            let idle = self.healthy() - self.load.busy - self.reserved;
            for device in self.policy.survey(self.now, &self.devices, idle).iter() {
                actions.push(Action::Measure(self.issue(device, None)));
            }
        }
    }

    /// When it next needs an [`Event::Tick`].
    #[inline]
    pub fn wake_at(&self) -> Nanos {
        self.wake_at
    }

    /// Chooses the memory domain to lend the next request's inputs from, and counts the lease until [`Self::unlend`].
    pub fn lend(&mut self, now: Nanos, allowed: DeviceSet) -> usize {
        self.now = self.now.max(now);
        let candidates = self.candidates(Route { allowed: allowed & self.everyone, preferred: allowed, alone: false });
        let backlog =
            |device: &Device| self.leases[device.config.memory_domain] + self.queue.waiting_for(device.memory_mates);
        let device = match candidates.is_empty() {
            true => allowed.iter().next().unwrap_or(0),
            false => self.policy.lend(self.now, &self.devices, candidates, &backlog),
        };
        let domain = self.devices[device].config.memory_domain;
        self.leases[domain] += 1;
        domain
    }

    /// A lease from [`Self::lend`] has been started, or given back.
    pub fn unlend(&mut self, domain: usize) {
        self.leases[domain] -= 1;
    }

    /// Moves these devices to the front of the order of priority.
    pub fn reorder(&mut self, first: &[usize]) {
        let mut order: Vec<_> = (0..self.devices.len()).collect();
        order.sort_by_key(|device| {
            (first.iter().position(|d| d == device).unwrap_or(MAX_DEVICES), self.devices[*device].rank)
        });
        order.into_iter().enumerate().for_each(|(rank, device)| self.devices[device].rank = rank);
    }

    /// Where a device stands.
    pub fn state(&self, device: usize) -> State {
        match self.devices[device].health {
            Health::Compiling => State::Compiling,
            Health::Unavailable => State::Unavailable,
            Health::Lost { .. } | Health::Rebuilding | Health::Probing => State::Lost,
            Health::Ready if self.overdue.has(device) => State::Overdue,
            Health::Ready if self.devices[device].paused => State::Paused,
            Health::Ready => State::Serving,
        }
    }

    /// Why the policy leaves a serving device without work, if it does.
    pub fn unused(&self, device: usize) -> Option<Unused> {
        self.policy.unused(&self.devices, self.healthy(), device)
    }

    /// How long a request holds one of the device's units, once that has been measured.
    #[inline]
    pub fn service_time(&self, device: usize) -> Option<Nanos> {
        let service = &self.devices[device].service;
        service.is_known().then_some(service.mean as Nanos)
    }

    /// For how long the device has been fully busy, counting a half-busy moment as half.
    pub fn busy_time(&self, now: Nanos, device: usize) -> Nanos {
        self.devices[device].busy_time(now)
    }

    /// Whether a request has yet to start on any device.
    pub fn is_waiting(&self, id: JobId) -> bool {
        self.jobs.get(id).and_then(Option::as_ref).is_some_and(|books| books.attempts == 0)
    }

    /// Whether a run that has been issued is still of use to anyone.
    pub fn wants(&self, attempt: Attempt) -> bool {
        let device = &self.devices[attempt.device];
        device.generation == attempt.generation
            && device.runs.iter().any(|run| run.slot == attempt.slot && (run.job.is_some() || run.is_scratch))
    }

    /// Whether a new request would have to wait its turn at those of these devices that serve.
    #[inline]
    pub fn would_wait(&self, devices: DeviceSet) -> bool {
        let devices = devices & self.open;
        let is_ahead = |lane: &Lane| !(lane.route.allowed & devices).is_empty();
        !devices.is_empty() && (self.free & devices).is_empty() || self.queue.lanes.iter().any(is_ahead)
    }

    /// How many requests have been submitted and have not ended.
    pub fn in_flight(&self) -> usize {
        self.load.requests
    }

    pub(crate) fn healthy(&self) -> DeviceSet {
        self.open - self.overdue
    }

    /// Brings the sets into line with a device's books.
    pub(crate) fn refresh(&mut self, index: usize) {
        let device = &self.devices[index];
        self.open.set(index, device.health == Health::Ready && !device.paused);
        self.free.set(index, !device.free_slots.is_empty());
        self.load.busy.set(index, !device.runs.is_empty());
    }

    fn submit(&mut self, id: JobId, mut job: Job, actions: &mut Vec<Action>) {
        let mut ticket = self.next_ticket;
        self.next_ticket += 1;
        if let Some(old) = job.replaces.filter(|&old| self.is_waiting(old)) {
            ticket = self.books(old).ticket;
            self.fail(old, Failure::Cancelled, actions);
        }
        job.allowed = job.allowed & self.everyone;
        if job.deadline != NEVER {
            self.deadlines.insert((job.deadline, id));
            self.wake_at = self.wake_at.min(job.deadline);
        }
        if self.jobs.len() <= id {
            self.jobs.resize(id + 1, None);
        }
        let none = DeviceSet::EMPTY;
        self.jobs[id] = Some(Books {
            job,
            ticket,
            queued: None,
            running_on: none,
            failed_on: none,
            attempts: 0,
            refusals: 0,
            losses: 0,
        });
        self.load.requests += 1;
        // With nobody to overtake, it need not pass through the queue.
        if self.queue.lanes.is_empty() && job.deadline > self.now {
            let route = self.route(id);
            let (candidates, free) = (self.candidates(route), self.free - self.reserved);
            if !(candidates & free).is_empty()
                && let Some(pick) = self.policy.pick(self.now, &self.devices, candidates, free, self.load.busy, 1)
            {
                return self.start(id, pick.device, actions);
            }
        }
        self.enqueue(id);
    }

    pub(crate) fn books(&mut self, id: JobId) -> &mut Books {
        self.jobs[id].as_mut().expect("the request has not ended")
    }

    pub(crate) fn dequeue(&mut self, id: JobId) {
        let books = self.books(id);
        if let (Some(route), ticket) = (books.queued.take(), books.ticket) {
            self.queue.remove(route, ticket);
        }
    }

    #[inline]
    fn route(&self, id: JobId) -> Route {
        let books = self.jobs[id].as_ref().expect("the request has not ended");
        let allowed = books.job.allowed - books.running_on;
        let home = books.job.home.map_or(allowed, |domain| self.devices[domain].memory_mates);
        let preferred = allowed.prefer(allowed - books.failed_on).prefer(home);
        Route { allowed, preferred, alone: books.losses >= 2 }
    }

    pub(crate) fn enqueue(&mut self, id: JobId) {
        let (route, ticket) = (self.route(id), self.books(id).ticket);
        self.books(id).queued = Some(route);
        self.queue.insert(route, ticket, id);
    }

    /// Takes a request off the books. Runs of it that have not returned become nobody's. Returns the devices that
    /// failed it.
    #[inline]
    pub(crate) fn end(&mut self, id: JobId) -> DeviceSet {
        self.dequeue(id);
        let &mut Books { job: Job { deadline, .. }, running_on, failed_on, .. } = self.books(id);
        self.jobs[id] = None;
        if deadline != NEVER {
            self.deadlines.remove(&(deadline, id));
        }
        for device in running_on.iter() {
            self.devices[device].runs.iter_mut().filter(|run| run.job == Some(id)).for_each(|run| run.job = None);
        }
        self.load.requests -= 1;
        failed_on
    }

    /// The best of the devices that a lane may use.
    fn candidates(&self, route: Route) -> DeviceSet {
        (route.allowed & self.open).prefer(self.healthy()).prefer(route.preferred).prefer(self.policy.wanted())
    }

    fn dispatch(&mut self, actions: &mut Vec<Action>) {
        while !self.queue.lanes.is_empty() && !(self.free & self.open).is_empty() {
            let Some((lane, pick)) = self.next_pick() else { return };
            if self.queue.lanes[lane].route.alone {
                self.reserved = self.reserved | self.devices[pick.device].fault_mates;
            }
            let id = self.queue.take(lane, pick.position);
            self.start(id, pick.device, actions);
        }
    }

    #[inline]
    fn start(&mut self, id: JobId, device: usize, actions: &mut Vec<Action>) {
        let books = self.books(id);
        books.queued = None;
        books.attempts += 1;
        books.running_on.set(device, true);
        actions.push(Action::Run(id, self.issue(device, Some(id))));
    }

    fn next_pick(&mut self) -> Option<(usize, Pick)> {
        let mut free = self.free - self.reserved;
        for (index, lane) in self.queue.lanes.iter().enumerate() {
            let candidates = self.candidates(lane.route);
            if lane.route.alone {
                let Some(device) = (candidates - self.reserved).iter().next() else { continue };
                let mates = self.devices[device].fault_mates;
                if (mates & (self.load.busy - self.overdue)).is_empty() && self.free.has(device) {
                    return Some((index, Pick { device, position: 0 }));
                }
                free = free - mates;
            } else if !(candidates & free).is_empty()
                && let Some(pick) =
                    self.policy.pick(self.now, &self.devices, candidates, free, self.load.busy, lane.jobs.len())
            {
                return Some((index, pick));
            }
        }
        let spare = free & self.healthy() & self.policy.wanted();
        self.queue.lanes.iter().enumerate().find_map(|(index, lane)| {
            let (home, length) = (self.candidates(lane.route), lane.jobs.len());
            let others = (lane.route.allowed & spare) - lane.route.preferred - home;
            if others.is_empty() || lane.route.alone {
                return None;
            }
            self.policy
                .rescue(self.now, &self.devices, home, others, length)
                .map(|device| (index, Pick { device, position: length - 1 }))
        })
    }

    #[inline]
    pub(crate) fn issue(&mut self, index: usize, job: Option<JobId>) -> Attempt {
        let device = &mut self.devices[index];
        self.load.computing += usize::from(device.has_idle_unit());
        let attempt = Attempt { device: index, slot: device.start(self.now, job), generation: device.generation };
        self.wake_at = self.wake_at.min(self.now.saturating_add(device.hang_after().min(device.config.timeout)));
        self.refresh(index);
        attempt
    }

    fn finished(&mut self, attempt: Attempt, outcome: Outcome, actions: &mut Vec<Action>) {
        let (now, index) = (self.now, attempt.device);
        let device = &mut self.devices[index];
        let Some(run) = (device.generation == attempt.generation).then(|| device.finish(now, attempt.slot)).flatten()
        else {
            return;
        };
        self.load.computing -= usize::from(device.has_idle_unit());
        self.reserved = self.reserved - device.fault_mates;
        if run.overdue {
            self.overdue.set(index, device.runs.iter().any(|run| run.overdue));
        }
        self.refresh(index);
        if let Some(id) = run.job {
            self.books(id).running_on.set(index, false);
        }
        if outcome == Outcome::Done {
            let (device, service) = (&mut self.devices[index], (now - run.began) as f64);
            device.errors_in_a_row = 0;
            // A cold start is no sign of large inputs, nor is a stall that another device has made up for.
            if run.issued >= *device.warm_since.get_or_insert(now) && (!run.overdue || run.job.is_some()) {
                device.longest = (device.longest * 0.995).max((now - run.issued) as f64);
            }
            device.service.add(service);
            let sample = Sample { device: index, service, delivered: run.job.is_some() };
            self.policy.observe(now, &self.devices, self.healthy(), sample);
        }
        self.settle(index, run, outcome, actions);
    }
}
