//! Waiting requests. Those that may go to the same devices share a lane, so that no decision scans the queue.

use crate::{CandidateSet, Nanos, RequestId};
use std::collections::VecDeque;

/// Each decision may look at every lane, so beyond this a request of a new shape is not joined to others.
const MOST_LANES: usize = 128;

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
    pub(crate) deadline: Nanos,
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
pub(crate) struct Queue {
    /// The one whose first request is oldest comes first.
    pub(crate) lanes: Vec<Lane>,
    /// Emptied lanes' memory, so that a request allocates nothing.
    spare: Vec<VecDeque<Waiting>>,
}

impl Queue {
    fn lane(&self, route: Route) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.route == route)
    }

    pub(crate) fn has_room_for(&self, shape: u64) -> bool {
        self.lanes.len() < MOST_LANES || self.lanes.iter().any(|lane| lane.route.shape == Some(shape))
    }

    pub(crate) fn insert(&mut self, route: Route, request: Waiting) {
        let lane = self.lane(route).unwrap_or_else(|| {
            self.lanes.push(Lane { route, requests: self.spare.pop().unwrap_or_default(), size: 0.0 });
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

    pub(crate) fn remove(&mut self, route: Route, arrival: Arrival) {
        let lane = self.lane(route).expect("a queued request has a lane");
        self.take(lane, self.lanes[lane].requests.partition_point(|other| other.arrival < arrival), 1, drop);
    }

    /// Hands over `count` neighbours, in order.
    #[inline]
    pub(crate) fn take(&mut self, lane: usize, position: usize, count: usize, mut each: impl FnMut(Waiting)) {
        let Lane { requests, size, .. } = &mut self.lanes[lane];
        for _ in 0..count {
            let request = requests.remove(position).expect("the position is in the lane");
            *size -= request.size;
            each(request);
        }
        if requests.is_empty() {
            self.spare.push(self.lanes.remove(lane).requests);
        }
        self.sort();
    }

    fn sort(&mut self) {
        if self.lanes.len() > 1 {
            self.lanes.sort_by_key(|lane| lane.requests[0].arrival);
        }
    }

    /// How many requests of this size are worth those that wait for these devices alone.
    pub(crate) fn waiting_for(&self, candidates: CandidateSet, size: f64) -> usize {
        let lanes =
            self.lanes.iter().filter(|lane| (lane.route.preferred - candidates).is_empty() && !lane.route.is_late);
        lanes.map(|lane| (lane.size / size + 0.5) as usize).sum()
    }
}
