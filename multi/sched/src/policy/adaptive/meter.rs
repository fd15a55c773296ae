//! Measures what the application really gets, in periods of time.

use super::super::Load;
use crate::candidate::Candidate;
use crate::{CandidateId, Nanos};
use std::cmp::Ordering;

#[derive(Debug, Default)]
pub(super) struct Meter {
    pub(super) start: Nanos,
    until: Nanos,
    /// Runs, and the typical requests that they were worth.
    pub(super) delivered: u32,
    pub(super) work: f64,
    /// The parts of requests that were already computed at `start`.
    head_start: f64,
    occupied: Nanos,
    waiting: Nanos,
    computing: f64,
    depth: usize,
    busy_at_start: Vec<Nanos>,
    pub(super) requests: usize,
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

impl Period {
    pub(super) fn is_paced(self) -> bool {
        self.arrivals > 0 && self.reactions < MOST_REACTIONS_BY_CHANCE
    }
}

/// Counting half-done requests as halves makes a short period precise, even when it holds few of a slow device's.
fn progress(now: Nanos, candidates: &[Candidate]) -> f64 {
    let of_candidate = |candidate: &Candidate| {
        let real = candidate.computing().iter().filter(|run| run.is_wanted() && candidate.service.is_known());
        real.map(|run| (run.elapsed(now) / candidate.time_for(run.cargo.size)).min(1.0) * candidate.work(run.cargo))
            .sum::<f64>()
    };
    candidates.iter().map(of_candidate).sum()
}

impl Meter {
    pub(super) fn advance(&mut self, now: Nanos, load: Load) {
        // The load changed at the previous call.
        match load.requests.cmp(&std::mem::replace(&mut self.requests, load.requests)) {
            Ordering::Less => self.last_ending = self.until,
            Ordering::Equal => {}
            Ordering::Greater => {
                self.arrivals = self.arrivals.saturating_add(1);
                let is_reaction = self.until - self.last_ending <= self.reaction_time;
                self.reactions = self.reactions.saturating_add(is_reaction.into());
            }
        }
        let elapsed = now - std::mem::replace(&mut self.until, now);
        self.occupied += if load.requests > 0 { elapsed } else { 0 };
        self.waiting += if load.requests > load.computing { elapsed } else { 0 };
        self.computing += load.computing as f64 * elapsed as f64;
        self.depth = self.depth.max(load.requests);
    }

    /// Ends a period and starts the next.
    pub(super) fn read(&mut self, now: Nanos, candidates: &[Candidate], fastest: CandidateId) -> Period {
        self.busy_at_start.resize(candidates.len(), 0);
        let length = (now - self.start).max(1) as f64;
        let progress = progress(now, candidates);
        if self.arrivals > 0 {
            self.last_reactions = f64::from(self.reactions) / f64::from(self.arrivals);
        }
        let period = Period {
            length,
            rate: (std::mem::take(&mut self.work) + progress - self.head_start).max(0.0) / length,
            occupied: self.occupied as f64 / length,
            waiting: self.waiting as f64 / length,
            fastest_busy: candidates[fastest].busy_time(now).saturating_sub(self.busy_at_start[fastest]) as f64
                / length,
            computing: std::mem::take(&mut self.computing) / length,
            reactions: self.last_reactions,
            arrivals: self.arrivals,
            depth: self.depth,
        };
        self.busy_at_start.iter_mut().zip(candidates).for_each(|(busy, candidate)| *busy = candidate.busy_time(now));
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

/// The periods measured under one plan. Old ones fade.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Record {
    pub(super) count: f64,
    pub(super) time: f64,
    delivered: f64,
    /// The sum over periods of length times rate squared.
    squares: f64,
    computing: f64,
    pub(super) depth: usize,
}

impl Record {
    pub(super) fn add(&mut self, period: Period) {
        const MEMORY: f64 = 100.0;
        let keep = 1.0 - 1.0 / MEMORY;
        self.count = self.count * keep + 1.0;
        self.time = self.time * keep + period.length;
        self.delivered = self.delivered * keep + period.rate * period.length;
        self.squares = self.squares * keep + period.rate * period.rate * period.length;
        self.computing = self.computing * keep + period.computing * period.length;
        self.depth = period.depth.max(self.depth - self.depth.div_ceil(4));
    }

    pub(super) fn rate(&self) -> f64 {
        self.delivered / self.time
    }

    /// The mean number of requests being computed.
    pub(super) fn computing(&self) -> f64 {
        self.computing / self.time
    }

    /// The variance of a rate measured over a time, multiplied by that time.
    pub(super) fn noise(&self) -> f64 {
        (self.squares - self.delivered * self.rate()).max(0.0) / (self.count - 1.0).max(1.0)
    }
}
