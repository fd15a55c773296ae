//! Measures what the application really gets, in periods of time.

use crate::view::View;
use crate::{CandidateId, Nanos};
use std::cmp::Ordering;

#[derive(Debug, Default)]
pub(super) struct Meter {
    start: Nanos,
    until: Nanos,
    /// Runs, and the typical requests that they were worth.
    delivered: u32,
    work: f64,
    /// The parts of requests that were already computed at `start`.
    head_start: f64,
    occupied: Nanos,
    waiting: Nanos,
    computing: f64,
    depth: usize,
    busy_at_start: Vec<Nanos>,
    requests: usize,
    last_ending: Nanos,
    /// An arrival this soon after an ending is taken to be its consequence.
    reaction_time: Nanos,
    arrivals: u32,
    reactions: u32,
    /// Their share, in the last period that had arrivals.
    last_reactions: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Period {
    pub(super) length: f64,
    /// Requests a nanosecond.
    pub(super) rate: f64,
    /// The share of the time with a request in flight; with one waiting; and with the fastest device busy.
    pub(super) occupied: f64,
    pub(super) waiting: f64,
    pub(super) fastest_busy: f64,
    /// The mean number of requests being computed.
    pub(super) computing: f64,
    /// The share of requests that came right after another had ended, as those of a closed loop do.
    pub(super) reactions: f64,
    pub(super) arrivals: u32,
    /// The most requests in flight.
    pub(super) depth: usize,
}

/// Of requests that come at their own pace, about 15% follow an ending by chance.
pub(super) const MOST_REACTIONS_BY_CHANCE: f64 = 0.4;
/// A caller waits for each answer if this share of its requests come as others end.
const CLOSED_LOOP_REACTIONS: f64 = 0.7;

impl Period {
    pub(super) fn is_closed_loop(self) -> bool {
        self.reactions > CLOSED_LOOP_REACTIONS
    }

    pub(super) fn is_paced(self) -> bool {
        self.arrivals > 0 && self.reactions < MOST_REACTIONS_BY_CHANCE
    }
}

/// Counting half-done requests as halves makes a short period precise, even when it holds few of a slow device's.
fn progress(view: View) -> f64 {
    let of_candidate = |id: CandidateId| {
        let (cost, real) = (view.cost(id), view.slots(id).computing().iter().filter(|run| run.is_wanted()));
        real.map(|run| (run.elapsed(view.now) / cost.time_for(run.work.size)).min(1.0) * cost.worth(run)).sum::<f64>()
    };
    (view.availability().busy & view.costs.known()).iter().map(of_candidate).sum()
}

impl Meter {
    pub(super) fn in_flight(&self) -> usize {
        self.requests
    }

    /// Counts a run that was worth so many typical requests. Returns how many runs the period has had.
    pub(super) fn delivered(&mut self, work: f64) -> u32 {
        self.work += work;
        self.delivered += 1;
        self.delivered
    }

    pub(super) fn advance(&mut self, view: View, in_flight: usize) {
        let now = view.now;
        let computing: usize = view.availability().busy.iter().map(|id| view.slots(id).computing().len()).sum();
        // The load changed at the previous call.
        match in_flight.cmp(&std::mem::replace(&mut self.requests, in_flight)) {
            Ordering::Less => self.last_ending = self.until,
            Ordering::Equal => {}
            Ordering::Greater => {
                self.arrivals = self.arrivals.saturating_add(1);
                let is_reaction = self.until - self.last_ending <= self.reaction_time;
                self.reactions = self.reactions.saturating_add(is_reaction.into());
            }
        }
        let elapsed = now - std::mem::replace(&mut self.until, now);
        self.occupied += if in_flight > 0 { elapsed } else { 0 };
        self.waiting += if in_flight > computing { elapsed } else { 0 };
        self.computing += computing as f64 * elapsed as f64;
        self.depth = self.depth.max(in_flight);
    }

    /// Ends a period and starts the next.
    pub(super) fn read(&mut self, view: View, fastest: CandidateId) -> Period {
        let now = view.now;
        self.busy_at_start.resize(view.candidates().count(), 0);
        let length = (now - self.start).max(1) as f64;
        let progress = progress(view);
        if self.arrivals > 0 {
            self.last_reactions = f64::from(self.reactions) / f64::from(self.arrivals);
        }
        let period = Period {
            length,
            rate: (std::mem::take(&mut self.work) + progress - self.head_start).max(0.0) / length,
            occupied: self.occupied as f64 / length,
            waiting: self.waiting as f64 / length,
            fastest_busy: view.slots(fastest).busy_time(now).saturating_sub(self.busy_at_start[fastest]) as f64
                / length,
            computing: std::mem::take(&mut self.computing) / length,
            reactions: self.last_reactions,
            arrivals: self.arrivals,
            depth: self.depth,
        };
        view.candidates().all().iter().for_each(|id| self.busy_at_start[id] = view.slots(id).busy_time(now));
        self.start = now;
        self.head_start = progress;
        self.delivered = 0;
        self.occupied = 0;
        self.waiting = 0;
        self.depth = 0;
        self.reaction_time = (0.15 / period.rate).min(length) as Nanos;
        self.arrivals = 0;
        self.reactions = 0;
        period
    }
}
