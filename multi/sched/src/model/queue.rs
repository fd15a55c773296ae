//! Waiting requests. Those that may go to the same devices share a lane, so that no decision scans the queue.

use crate::{MemberSet, RequestId};
use std::collections::VecDeque;

/// Where the requests of one lane may go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) allowed: MemberSet,
    /// Those that have not failed it, if there are any.
    pub(crate) untried: MemberSet,
    /// Those of them that have its inputs, if there are any.
    pub(crate) preferred: MemberSet,
    /// It was there at several losses. It runs with its fault domain to itself, so that if it is their cause, it
    /// uses up no other request's attempts.
    pub(crate) alone: bool,
}

/// A request's place in the order of arrival, among those of all models.
pub(crate) type Arrival = u64;

#[derive(Debug)]
pub(crate) struct Lane {
    pub(crate) route: Route,
    /// Never empty, and in order.
    pub(crate) requests: VecDeque<(Arrival, RequestId)>,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// The one whose first request is oldest comes first.
    pub(crate) lanes: Vec<Lane>,
    /// Emptied lanes' memory, so that a request allocates nothing.
    spare: Vec<VecDeque<(Arrival, RequestId)>>,
}

impl Queue {
    fn lane(&self, route: Route) -> Option<usize> {
        self.lanes.iter().position(|lane| lane.route == route)
    }

    pub(crate) fn insert(&mut self, route: Route, arrival: Arrival, request: RequestId) {
        let lane = self.lane(route).unwrap_or_else(|| {
            self.lanes.push(Lane { route, requests: self.spare.pop().unwrap_or_default() });
            self.lanes.len() - 1
        });
        let requests = &mut self.lanes[lane].requests;
        match requests.back() {
            Some(&(last, _)) if last > arrival => {
                requests.insert(requests.partition_point(|&(t, _)| t < arrival), (arrival, request))
            }
            _ => requests.push_back((arrival, request)),
        }
        self.sort();
    }

    pub(crate) fn remove(&mut self, route: Route, arrival: Arrival) {
        let lane = self.lane(route).expect("a queued request has a lane");
        self.take(lane, self.lanes[lane].requests.partition_point(|&(other, _)| other < arrival));
    }

    pub(crate) fn take(&mut self, lane: usize, position: usize) -> RequestId {
        let (_, request) = self.lanes[lane].requests.remove(position).expect("the position is in the lane");
        if self.lanes[lane].requests.is_empty() {
            self.spare.push(self.lanes.remove(lane).requests);
        }
        self.sort();
        request
    }

    fn sort(&mut self) {
        if self.lanes.len() > 1 {
            self.lanes.sort_unstable_by_key(|lane| lane.requests[0].0);
        }
    }

    /// How many requests wait for these devices alone.
    pub(crate) fn waiting_for(&self, members: MemberSet) -> usize {
        self.lanes
            .iter()
            .filter(|lane| (lane.route.preferred - members).is_empty())
            .map(|lane| lane.requests.len())
            .sum()
    }
}
