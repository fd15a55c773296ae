//! Waiting requests. Those that may go to the same devices share a lane, so that no decision scans the queue.

use crate::ids::{RequestId, RequestIds};
use crate::set::CandidateSet;
use crate::time::Nanos;
use std::collections::VecDeque;

/// Each decision may look at every lane, so beyond this a request of a new shape is not joined to others.
const MOST_LANES: usize = 128;

/// A lane that empties keeps room for so many requests.
const SPARE_ROOM: usize = 1024;

/// Where the requests of one lane may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) allowed: CandidateSet,
    /// Those that have not failed it, if there are any.
    pub(crate) untried: CandidateSet,
    /// Those of them that have its inputs, if there are any.
    pub(crate) preferred: CandidateSet,
    /// It was there at several losses. It runs with its fault domain to itself, so that if it is their cause, it
    /// uses up no other request's attempts.
    pub(crate) alone: bool,
    /// It will hardly meet its deadline, and runs only if no other request wants the device.
    pub(crate) is_late: bool,
    /// Of its rows, if it may be joined to others.
    pub(crate) shape: Option<u64>,
    /// How many requests its batch may have. It is halved each time that one fails.
    pub(crate) most_joined: u16,
}

impl Route {
    pub(crate) fn to(allowed: CandidateSet) -> Self {
        Self {
            allowed,
            untried: allowed,
            preferred: allowed,
            alone: false,
            is_late: false,
            shape: None,
            most_joined: 1,
        }
    }
}

/// A request's place in the order of arrival, among those of all models.
pub(crate) type Arrival = u64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiting {
    pub(crate) arrival: Arrival,
    pub(crate) id: RequestId,
    pub(crate) size: f64,
    pub(crate) submitted_at: Nanos,
    pub(crate) deadline: Nanos,
    /// Other parts of the same request come after it.
    pub(crate) is_part: bool,
    /// The size of each of its rows.
    pub(crate) row_size: f64,
}

impl Waiting {
    pub(crate) fn time_allowed(&self) -> f64 {
        self.deadline.saturating_sub(self.submitted_at) as f64
    }
}

#[derive(Debug)]
pub(crate) struct Lane {
    pub(crate) route: Route,
    /// Never empty, and in order.
    pub(crate) requests: VecDeque<Waiting>,
    /// Of them all. Sizes are whole numbers, so it does not drift.
    pub(crate) size: f64,
}

#[derive(Debug, Default)]
pub(super) struct Queue {
    /// The one whose first request is oldest comes first.
    lanes: Vec<Lane>,
    /// What the last lane to empty had, so that the next request allocates nothing.
    spare: VecDeque<Waiting>,
}

impl Queue {
    pub(super) fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    fn lane(&self, route: Route) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.route == route)
    }

    pub(super) fn has_room_for(&self, shape: u64) -> bool {
        self.lanes.len() < MOST_LANES || self.lanes.iter().any(|lane| lane.route.shape == Some(shape))
    }

    pub(super) fn insert(&mut self, route: Route, request: Waiting) {
        let lane = self.lane(route).unwrap_or_else(|| {
            self.lanes.push(Lane { route, requests: std::mem::take(&mut self.spare), size: 0.0 });
            self.lanes.len() - 1
        });
        let Lane { requests, size, .. } = &mut self.lanes[lane];
        *size += request.size;
        match requests.back() {
            Some(last) if last.arrival > request.arrival => {
                requests.insert(requests.partition_point(|other| other.arrival < request.arrival), request)
            }
            _ => requests.push_back(request),
        }
        self.sort();
    }

    pub(super) fn remove(&mut self, route: Route, arrival: Arrival) {
        let lane = self.lane(route).expect("a queued request has a lane");
        self.take(lane, self.lanes[lane].requests.partition_point(|other| other.arrival < arrival), 1);
    }

    /// Hands over `count` neighbours, in order.
    pub(super) fn take(&mut self, lane: usize, position: usize, count: usize) -> RequestIds {
        let Lane { requests, size, .. } = &mut self.lanes[lane];
        let taken = requests.drain(position..position + count).inspect(|request| *size -= request.size);
        let taken = taken.map(|request| request.id).collect();
        if requests.is_empty() {
            self.spare = self.lanes.remove(lane).requests;
            self.spare.shrink_to(SPARE_ROOM);
        }
        self.sort();
        taken
    }

    fn sort(&mut self) {
        self.lanes.sort_by_key(|lane| lane.requests[0].arrival);
    }
}
