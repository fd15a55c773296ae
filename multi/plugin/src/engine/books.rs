//! What the engine's one lock covers.

use super::Lease;
use super::task::OwnOutputs;
use super::worker::Worker;
use crate::Stats;
use infermux_runtime as runtime;
use infermux_sched::{Action, DeviceSet, JobId, NEVER, Nanos, Scheduler};
use infermux_types::{Error, Phases};
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct Books {
    pub(crate) scheduler: Scheduler,
    pub(crate) members: Vec<MemberBooks>,
    /// Its `devices` stays empty.
    pub(crate) totals: Stats,
    pub(super) actions: Vec<Action>,
    jobs: Vec<Option<Job>>,
    free_ids: Vec<JobId>,
    next_serial: u64,
    /// Devices whose runs are over sooner than a thread could be woken for them.
    pub(super) brief: DeviceSet,
    /// When the timer has been asked to tick.
    pub(super) armed: Nanos,
    /// `compile` has returned, so a device that fails from now on must say so itself.
    pub(super) serving: bool,
    pub(crate) closed: bool,
}

#[derive(Default)]
pub(crate) struct MemberBooks {
    pub(super) model: Option<Arc<runtime::Model>>,
    /// One for each of the scheduler's slots.
    pub(super) workers: Vec<Arc<Worker>>,
    pub(crate) slots: usize,
    pub(crate) units: usize,
    pub(crate) batch: usize,
    pub(crate) phases: Option<Phases>,
    pub(crate) notes: String,
    pub(crate) completed: u64,
    pub(crate) errors: u64,
    pub(crate) last_error: Option<Error>,
    pub(super) quarantined: bool,
    /// The user has been told that its file has changed.
    pub(super) is_kept_out: bool,
    pub(super) rebuilds: u32,
    /// Kept by the first member of a fault domain: the child process that must be replaced, if it is still there.
    pub(super) faulty_child: Option<u32>,
}

/// A request, as the application starts it.
pub(crate) struct Submission {
    pub(crate) lease: Lease,
    pub(crate) allowed: DeviceSet,
    pub(crate) deadline: Option<Duration>,
    pub(crate) own_outputs: OwnOutputs,
}

pub(super) struct Job {
    pub(super) submission: Submission,
    pub(super) serial: u64,
    pub(super) started: Nanos,
    pub(super) attempts: u32,
    pub(super) copied_bytes: u64,
    /// The latest error from each device that failed it.
    pub(super) errors: Vec<(usize, Error)>,
}

/// Names a request even after its number has been reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub(super) id: JobId,
    serial: u64,
}

impl Books {
    pub(super) fn new(scheduler: Scheduler, members: usize) -> Self {
        Self {
            scheduler,
            members: (0..members).map(|_| MemberBooks::default()).collect(),
            totals: Stats::default(),
            actions: Vec::new(),
            jobs: Vec::new(),
            free_ids: Vec::new(),
            next_serial: 0,
            brief: DeviceSet::EMPTY,
            armed: NEVER,
            serving: false,
            closed: false,
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, submission: Submission, started: Nanos) -> Ticket {
        let ticket = Ticket { id: self.free_ids.pop().unwrap_or(self.jobs.len()), serial: self.next_serial };
        self.next_serial += 1;
        if ticket.id == self.jobs.len() {
            self.jobs.push(None);
        }
        self.jobs[ticket.id] =
            Some(Job { submission, serial: ticket.serial, started, attempts: 0, copied_bytes: 0, errors: Vec::new() });
        ticket
    }

    #[inline]
    pub(super) fn job(&mut self, id: JobId) -> &mut Job {
        self.jobs[id].as_mut().expect("the scheduler names only requests that have not ended")
    }

    #[inline]
    pub(super) fn remove(&mut self, id: JobId) -> Job {
        self.free_ids.push(id);
        self.jobs[id].take().expect("the scheduler ends a request once")
    }

    pub(super) fn is_live(&self, ticket: Ticket) -> bool {
        self.jobs[ticket.id].as_ref().is_some_and(|job| job.serial == ticket.serial)
    }

    pub(super) fn tickets(&self) -> Vec<Ticket> {
        self.jobs.iter().enumerate().filter_map(|(id, job)| Some(Ticket { id, serial: job.as_ref()?.serial })).collect()
    }
}
