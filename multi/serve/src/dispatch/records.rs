//! What the dispatcher knows of a model beside its schedule: the buffers, slots, errors and counts.

use crate::background::Events;
use crate::buffers::{Lease, OwnOutputs};
use crate::report::Stats;
use crate::setup::Description;
use crate::sync::Signal;
use crate::workers::{Crew, Worker};
use infermux_runtime as runtime;
use infermux_sched::{MemberId, MemberSet, Nanos, RequestId};
use infermux_types::{Error, Phases};
use slotmap::SlotMap;
use std::sync::Arc;
use std::time::Duration;

/// Where the results of decisions about one model go.
pub(crate) struct Outlets {
    pub(crate) crew: Arc<Crew>,
    pub(crate) events: Events,
    /// Raised when a device has compiled, and, while closing, when a request has ended.
    pub(crate) changed: Signal,
    /// Starts to make new slots for a lost member.
    pub(crate) rebuild: Box<dyn Fn(MemberId) + Send + Sync>,
}

impl Outlets {
    #[inline]
    pub(super) fn model(&self) -> &Description {
        &self.crew.lender.model
    }
}

pub(super) struct ModelRecord {
    pub(super) outlets: Arc<Outlets>,
    pub(super) members: Vec<MemberRecord>,
    pub(super) requests: SlotMap<RequestId, RequestRecord>,
    /// Its `devices` stays empty.
    pub(super) totals: Stats,
    /// Members whose runs are over sooner than a thread could be woken for them.
    pub(super) brief: MemberSet,
    pub(super) stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Compiling,
    /// `compile` has returned, so a device that fails from now on must say so itself.
    Serving,
    /// It takes no more requests.
    Closing,
    Retired,
}

/// Its state is the scheduler's alone.
#[derive(Default)]
pub(super) struct MemberRecord {
    pub(super) model: Option<Arc<runtime::Model>>,
    /// One for each of the scheduler's slots.
    pub(super) workers: Vec<Arc<Worker>>,
    /// As they were when it last had any.
    pub(super) slots: usize,
    pub(super) units: usize,
    pub(super) batch: usize,
    pub(super) notes: String,
    pub(super) phases: Option<Phases>,
    pub(super) completed: u64,
    pub(super) errors: u64,
    pub(super) last_error: Option<Error>,
    /// Set from when its loss was announced until its return is.
    pub(super) outage: Option<Outage>,
}

#[derive(Default)]
pub(super) struct Outage {
    pub(super) rebuilds: u32,
    /// The user has been told that its file has changed.
    pub(super) is_kept_out: bool,
}

/// A request, as the application starts it.
pub(crate) struct Submission {
    pub(crate) lease: Lease,
    pub(crate) allowed: MemberSet,
    pub(crate) deadline: Option<Duration>,
    pub(crate) own_outputs: OwnOutputs,
}

pub(super) struct RequestRecord {
    pub(super) submission: Submission,
    pub(super) started: Nanos,
    pub(super) attempts: u32,
    pub(super) copied_bytes: u64,
    /// The latest error from each member that failed it.
    pub(super) errors: Vec<(MemberId, Error)>,
}

impl ModelRecord {
    pub(super) fn new(outlets: Arc<Outlets>) -> Self {
        Self {
            members: outlets.model().member_ids().map(|_| MemberRecord::default()).collect(),
            outlets,
            requests: SlotMap::with_key(),
            totals: Stats::default(),
            brief: MemberSet::EMPTY,
            stage: Stage::Compiling,
        }
    }

    #[inline]
    pub(super) fn end(&mut self, id: RequestId) -> RequestRecord {
        if self.stage >= Stage::Closing {
            self.outlets.changed.raise();
        }
        self.requests.remove(id).expect("the scheduler ends a request once")
    }
}
