//! One request that has not ended: where it has been, and so where it may go next.

use super::queue::{Arrival, Route, Waiting};
use crate::decisions::Clearance;
use crate::devices::Devices;
use crate::ids::{CandidateId, RequestId};
use crate::message::Request;
use crate::set::CandidateSet;
use crate::time::Nanos;

/// How often a request is tried.
pub const MAX_ATTEMPTS: u32 = 8;
/// The most requests in one batch.
pub(crate) const MOST_JOINED: u16 = 1024;

/// What decides where requests may go.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub(crate) devices: &'a Devices,
    pub(crate) clearance: &'a Clearance,
}

impl Access<'_> {
    /// The extras that no request can use, since they are asleep or did not compile.
    pub(super) fn absent(self) -> CandidateSet {
        let (candidates, availability) = (self.devices.candidates(), self.devices.availability());
        candidates.extras() & (availability.asleep | (candidates.all() - availability.able))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub(super) request: Request,
    pub(super) arrival: Arrival,
    pub(super) submitted_at: Nanos,
    /// Its lane, while it is in one.
    pub(super) queued: Option<Route>,
    /// More than one only if it is hedged, or after a hang.
    pub(super) running_on: CandidateSet,
    pub(super) failed_on: CandidateSet,
    /// The candidates whose run of it has been hedged.
    pub(super) hedged_on: CandidateSet,
    pub(super) attempts: u32,
    /// The attempts that were no failures of its own: a device declined, its batch failed, or it was hedged.
    pub(super) excused: u32,
    /// How often a device has been lost under it.
    pub(super) losses: u32,
    pub(super) is_late: bool,
    pub(super) most_joined: u16,
}

impl Record {
    pub(super) fn new(request: Request, arrival: Arrival, submitted_at: Nanos) -> Self {
        Self {
            request,
            arrival,
            submitted_at,
            queued: None,
            running_on: CandidateSet::EMPTY,
            failed_on: CandidateSet::EMPTY,
            hedged_on: CandidateSet::EMPTY,
            attempts: 0,
            excused: 0,
            losses: 0,
            is_late: false,
            most_joined: MOST_JOINED,
        }
    }

    pub(super) fn failures(&self) -> u32 {
        self.attempts.saturating_sub(self.excused)
    }

    /// The candidates that may run it. Those that are barred may not, unless the application asked for just those.
    pub(super) fn permitted(&self, access: Access) -> CandidateSet {
        let Request { allowed, is_pinned, shape, .. } = self.request;
        let allowed = allowed - access.absent();
        let takes_other_shape = |id: CandidateId| access.devices[id].only_shape().is_some_and(|only| only != shape);
        let allowed = allowed - (allowed & access.devices.candidates().extras()).filter(takes_other_shape);
        let others = allowed - access.clearance.barred;
        if others.is_empty() && is_pinned && self.failed_on.is_empty() { allowed } else { others }
    }

    pub(super) fn route(&self, access: Access) -> Route {
        let (candidates, availability) = (access.devices.candidates(), access.devices.availability());
        // Only other hardware can overtake a run that is merely slow.
        let occupied = (self.running_on - availability.overdue).iter().map(|id| candidates[id].competitors).collect();
        let allowed = self.permitted(access) - self.running_on - occupied;
        let mut untried = allowed.prefer(allowed - self.failed_on);
        // One passing error is no reason to take an unverified candidate's answer.
        if self.failures() == 1 && (untried - access.clearance.unverified).is_empty() {
            untried = untried | (allowed & availability.working);
        }
        let alone = self.losses >= 2;
        Route {
            allowed,
            untried,
            preferred: untried.prefer(self.request.home.map_or(allowed, |home| candidates.same_memory(home))),
            alone,
            is_late: self.is_late && !alone,
            shape: self.request.rows.map(|rows| rows.shape),
            most_joined: self.most_joined,
        }
    }

    pub(super) fn waiting(&self, id: RequestId) -> Waiting {
        let Self { arrival, submitted_at, request: Request { size, deadline, rows, has_more_parts, .. }, .. } = *self;
        let row_size = size as f64 / f64::from(rows.map_or(1, |rows| rows.count));
        Waiting { arrival, id, size: size as f64, submitted_at, deadline, is_part: has_more_parts, row_size }
    }
}
