//! One candidate's state and health.

use super::recovery::Recovery;
use super::slots::Slots;
use crate::message::{Joining, State};
use crate::time::Nanos;

/// How far a candidate's slots are from working.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Asleep,
    Compiling,
    Unavailable,
    Ready,
    Lost {
        rebuild_at: Nanos,
    },
    Rebuilding,
    /// Rebuilt, and running the scratch request that decides.
    Probing,
}

#[derive(Debug)]
pub(crate) struct Device {
    pub(super) status: Status,
    pub(super) is_paused: bool,
    pub(super) rank: usize,
    pub(super) slots: Slots,
    pub(super) joining: Joining,
    pub(super) only_shape: Option<u64>,
    pub(super) recovery: Recovery,
    pub(super) errors_in_a_row: u32,
}

impl Device {
    pub(crate) fn state(&self) -> State {
        match self.status {
            Status::Compiling => State::Compiling,
            Status::Unavailable => State::Unavailable,
            Status::Lost { .. } | Status::Rebuilding | Status::Probing => State::Lost,
            _ if self.is_overdue() => State::Overdue,
            _ if self.is_paused => State::Paused,
            Status::Asleep => State::Asleep,
            Status::Ready => State::Serving,
        }
    }

    /// Its place in the list, which the application may have reordered.
    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    pub(crate) fn slots(&self) -> &Slots {
        &self.slots
    }

    pub(crate) fn joining(&self) -> Joining {
        self.joining
    }

    /// The shape of request that it is compiled for, if it takes no other.
    pub(crate) fn only_shape(&self) -> Option<u64> {
        self.only_shape
    }

    /// Whether it has its slots, though it may be paused or overdue.
    pub(crate) fn is_ready(&self) -> bool {
        self.status == Status::Ready
    }

    pub(crate) fn is_probing(&self) -> bool {
        self.status == Status::Probing
    }

    /// Whether it is lost, but another model has found its device working again.
    pub(crate) fn is_returning(&self) -> bool {
        self.recovery.is_returning
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.errors_in_a_row > 0
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.slots.runs().iter().any(|run| run.is_overdue)
    }

    pub(crate) fn lost_at(&self) -> Nanos {
        self.recovery.lost_at
    }

    pub(crate) fn tried_at(&self) -> Nanos {
        self.recovery.tried_at
    }

    /// When it is due to be rebuilt, if it is waiting for that.
    pub(crate) fn rebuild_at(&self) -> Option<Nanos> {
        if let Status::Lost { rebuild_at } = self.status { Some(rebuild_at) } else { None }
    }

    /// Until when other models should leave the probing of its fault domain to it.
    pub(crate) fn turn_ends(&self) -> Nanos {
        match self.status {
            Status::Lost { rebuild_at } if !self.recovery.is_suspect() => rebuild_at,
            Status::Rebuilding | Status::Probing => self.recovery.turn_ends(),
            _ => 0,
        }
    }
}
