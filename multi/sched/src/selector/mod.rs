//! Decides which candidate serves on each piece of hardware.
//!
//! The rates of candidates on one piece of hardware do not add, so they *race*. The best so far is the *incumbent*, and
//! one *challenger* at a time is timed against it. The rest are *standbys*, which take what the incumbent refuses or
//! fails. Most standbys are *asleep*, with nothing compiled.
//!
//! | module | its job |
//! |---|---|
//! | `race` | the course of the race on one piece of hardware |
//! | `traffic`, `schedule` | what the requests are like, and when that calls for a race |
//! | `order` | which candidate challenges next |
//! | `challenge`, `rounds` | how one challenger is timed |
//! | `standby` | for how long a loser stays compiled |

mod challenge;
mod order;
mod race;
mod rounds;
mod schedule;
mod standby;
mod traffic;

use crate::candidates::Candidates;
use crate::decisions::Standings;
use crate::devices::{Devices, Run};
use crate::ids::CandidateId;
use crate::message::{Outcome, Request, Verdict};
use crate::set::CandidateSet;
use crate::situation::Situation;
use crate::time::{Clock, Nanos, SECOND};
use crate::view::View;
use race::Race;
pub(crate) use race::Step;
use standby::Standby;
pub use traffic::Traffic;

/// The result of a race.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    /// The candidate that serves.
    pub winner: CandidateId,
    /// The only shape of request that it takes, if it is compiled for one.
    pub only_shape: Option<u64>,
    /// What it won on.
    pub traffic: Traffic,
}

#[derive(Debug)]
pub(crate) struct Selector {
    races: Vec<Race>,
    standbys: Vec<Standby>,
}

impl Selector {
    pub(crate) fn new(candidates: &Candidates) -> Self {
        let firsts = candidates.all().filter(|id| candidates[id].competitors.first() == Some(id));
        let races = firsts.iter().map(|first| Race::new(first, candidates)).collect();
        Self { races, standbys: vec![Standby::default(); candidates.count()] }
    }

    fn race_of(&self, id: CandidateId) -> Option<&Race> {
        self.races.iter().find(|race| race.competitors.has(id))
    }

    fn challengers(&self) -> CandidateSet {
        self.races.iter().filter_map(Race::challenger).collect()
    }

    pub(crate) fn has_races(&self) -> bool {
        !self.races.is_empty()
    }

    pub(crate) fn standings(&self, devices: &Devices) -> Standings {
        let races = || self.races.iter();
        Standings {
            incumbents: races().map(|race| race.incumbent).collect(),
            standbys: races().map(|race| race.competitors - CandidateSet::only(race.active)).collect(),
            crowded: races().filter(|race| race.is_crowded(devices)).map(|race| race.active).collect(),
        }
    }

    /// The incumbent on a candidate's hardware, if there is a race for it.
    pub(crate) fn incumbent(&self, id: CandidateId) -> Option<CandidateId> {
        self.race_of(id).map(|race| race.incumbent)
    }

    /// What that race has chosen, once it is decided.
    pub(crate) fn choice(&self, id: CandidateId, devices: &Devices) -> Option<Choice> {
        let race = self.race_of(id)?;
        let (winner, traffic) = (race.incumbent, race.decided_for()?);
        Some(Choice { winner, only_shape: devices[winner].only_shape(), traffic })
    }

    /// Where a primary's device stands in the race for its hardware, if there is one.
    pub(crate) fn verdict(&self, primary: CandidateId, devices: &Devices) -> Option<Verdict> {
        let race = self.race_of(primary)?;
        Some(match race.decided_for() {
            None => Verdict::Undecided,
            Some(_) if devices.candidates().primary(race.incumbent) == primary => Verdict::Won,
            Some(_) => Verdict::Lost,
        })
    }

    /// The requests a second that a primary's device reached in the latest race.
    pub(crate) fn rate(&self, primary: CandidateId) -> Option<f64> {
        Some(self.race_of(primary)?.rates[primary]? * SECOND as f64)
    }

    /// The primaries that are asleep and have never compiled, so that it is not known whether they can.
    pub(crate) fn untried(&self, devices: &Devices) -> CandidateSet {
        (devices.availability().asleep - devices.candidates().extras()).filter(|id| !self.standbys[id].has_compiled)
    }

    /// The standbys that need not stay compiled.
    pub(crate) fn unneeded(&self, clock: &mut Clock, at: &Situation) -> CandidateSet {
        let (view, kept) = (at.view, at.standings.incumbents | self.challengers() | at.clearance.being_checked);
        let idle = at.standings.standbys - kept - view.availability().asleep - view.availability().busy;
        let may_sleep = idle.filter(|id| view.devices[id].is_ready() && view.candidates()[id].may_sleep);
        let due = may_sleep.filter(|id| clock.has_come(self.standbys[id].release_at()));
        if due.is_empty() { due } else { due - at.needed() }
    }

    /// Takes over an earlier process's choice, and the rate of each primary's device in requests a second.
    pub(crate) fn recall(&mut self, at: &Situation, choice: Choice, rates: impl Iterator<Item = (CandidateId, f64)>) {
        let Some(race) = self.races.iter_mut().find(|race| race.competitors.has(choice.winner)) else { return };
        race.recall(at, &mut self.standbys, choice.winner, choice.traffic);
        rates.for_each(|(primary, rate)| race.rates[primary] = Some(rate / SECOND as f64));
    }

    /// Has the hardware compute for this long before each race, where a candidate suits any traffic without one.
    pub(crate) fn postpone(&mut self, candidates: &Candidates, patience: Nanos) {
        let suits_any = |race: &&mut Race| race.competitors.iter().any(|id| candidates[id].shares_threads);
        self.races.iter_mut().filter(suits_any).for_each(|race| race.schedule.set_patience(patience));
    }

    pub(crate) fn compiled(&mut self, now: Nanos, id: CandidateId) {
        self.standbys[id].needed_at = (!self.challengers().has(id)).then_some(now);
        self.standbys[id].has_compiled = true;
    }

    /// A standby is being woken for a request.
    pub(crate) fn woken(&mut self, id: CandidateId) {
        self.standbys[id].wakings += 1;
    }

    pub(crate) fn submitted(&mut self, now: Nanos, request: &Request, in_flight: usize) {
        self.races.iter_mut().for_each(|race| race.submitted(now, request, in_flight));
    }

    /// Takes in a real run that has ended.
    pub(crate) fn ran(&mut self, view: View, id: CandidateId, run: &Run, outcome: Outcome, in_flight: usize) {
        let race = self.races.iter_mut().find(|race| race.competitors.has(id) && outcome != Outcome::Stopped);
        if race.is_some_and(|race| race.ran(view, id, run, outcome == Outcome::Done, in_flight)) {
            self.standbys[id].needed_at = Some(view.now);
        }
    }

    /// Moves the races on.
    pub(crate) fn follow(&mut self, at: &Situation, is_closing: bool) -> Vec<Step> {
        self.races.iter_mut().filter_map(|race| race.follow(at, &mut self.standbys, is_closing)).collect()
    }
}

#[cfg(test)]
mod tests;
