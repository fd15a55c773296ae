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
//! | `order`, `results` | which candidate challenges next, and what became of the others |
//! | `budget` | when a trial can be afforded |
//! | `challenge`, `rounds` | how one challenger is timed |
//! | `standby` | for how long a loser stays compiled |

mod budget;
mod challenge;
mod order;
mod race;
mod results;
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
pub use budget::Pace;
use challenge::Challenge;
pub use race::Progress;
pub(crate) use race::Step;
use race::{Context, Race};
use standby::Standby;
pub use traffic::Traffic;

#[derive(Debug)]
pub(crate) struct Selector {
    races: Vec<Race>,
    standbys: Vec<Standby>,
    pace: Pace,
}

impl Selector {
    pub(crate) fn new(candidates: &Candidates) -> Self {
        let firsts = candidates.all().filter(|id| candidates[id].competitors.first() == Some(id));
        let races = firsts.iter().map(|first| Race::new(first, candidates)).collect();
        Self { races, standbys: vec![Standby::default(); candidates.count()], pace: Pace::default() }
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

    /// How far that race has got.
    pub(crate) fn progress(&self, id: CandidateId, devices: &Devices) -> Option<Progress> {
        self.race_of(id).map(|race| race.progress(devices))
    }

    /// The candidate that is on trial in that race.
    pub(crate) fn challenger(&self, id: CandidateId) -> Option<CandidateId> {
        self.race_of(id)?.challenger()
    }

    /// Where a primary's version stands in the race for its hardware, if there is one.
    pub(crate) fn verdict(&self, primary: CandidateId, devices: &Devices) -> Option<Verdict> {
        let race = self.race_of(primary)?;
        Some(match race.is_decided() {
            false => Verdict::Undecided,
            true if devices.candidates().primary(race.incumbent) == primary => Verdict::Won,
            true => Verdict::Lost,
        })
    }

    /// The requests a second that a primary's version reached in the latest race.
    pub(crate) fn rate(&self, primary: CandidateId) -> Option<f64> {
        Some(self.race_of(primary)?.results.rates[primary]? * SECOND as f64)
    }

    /// The primaries that are asleep and have never compiled, so that it is not known whether they can.
    pub(crate) fn untried(&self, devices: &Devices) -> CandidateSet {
        (devices.availability().asleep - devices.candidates().extras())
            .filter(|id| self.standbys[id].compile_time.is_none())
    }

    /// The standbys that need not stay compiled.
    pub(crate) fn unneeded(&self, clock: &mut Clock, at: &Situation) -> CandidateSet {
        let (view, kept) = (at.view, at.standings.incumbents | self.challengers() | at.clearance.being_checked);
        let idle = at.standings.standbys - kept - view.availability().asleep - view.availability().busy;
        let may_sleep = idle.filter(|id| view.devices[id].is_ready() && view.candidates()[id].may_sleep);
        let due = may_sleep.filter(|id| clock.has_come(self.standbys[id].release_at()));
        if due.is_empty() { due } else { due - at.needed() }
    }

    /// Takes over an earlier process's progress, and the rate of each primary's version in requests a second.
    pub(crate) fn recall(
        &mut self,
        at: &Situation,
        progress: Progress,
        rates: impl Iterator<Item = (CandidateId, f64)>,
    ) {
        let Some(race) = self.races.iter_mut().find(|race| race.competitors.has(progress.winner)) else { return };
        race.recall(&mut Context { at, standbys: &mut self.standbys, pace: self.pace, steps: Vec::new() }, progress);
        rates.for_each(|(primary, rate)| race.results.rates[primary] = Some(rate / SECOND as f64));
    }

    pub(crate) fn set_pace(&mut self, pace: Pace) {
        self.pace = pace;
    }

    /// Begins each race again, with no budget.
    pub(crate) fn tune(&mut self, at: &Situation) -> Vec<Step> {
        self.pace = Pace::AtOnce;
        self.each_race(at, Race::restart)
    }

    fn challenges(&mut self, among: CandidateSet) -> impl Iterator<Item = &mut Challenge> {
        self.races.iter_mut().filter(move |race| race.competitors.meets(among)).flat_map(|race| &mut race.challenge)
    }

    /// Whether a challenger on the processor is being timed.
    pub(crate) fn is_timing_processor(&self, candidates: &Candidates) -> bool {
        let mut challenges = self.races.iter().flat_map(|race| &race.challenge);
        challenges.any(|it| it.is_timing() && candidates[it.challenger].is_processor)
    }

    /// Says whether other programs have been taking the processor since that began.
    pub(crate) fn note_load(&mut self, candidates: &Candidates, is_busy: bool) {
        let challenges = self.challenges(candidates.all().filter(|id| candidates[id].is_processor));
        challenges.filter(|it| it.is_timing()).for_each(|it| it.is_machine_busy = is_busy);
    }

    pub(crate) fn compiled(&mut self, now: Nanos, id: CandidateId, took: Nanos) {
        self.standbys[id].needed_at = (!self.challengers().has(id)).then_some(now);
        self.standbys[id].compile_time = Some(took);
        self.spent(id, took);
    }

    /// A candidate has spent time on other things than requests. During a trial, that is the trial's cost.
    pub(crate) fn spent(&mut self, id: CandidateId, time: Nanos) {
        self.challenges(CandidateSet::only(id)).for_each(|challenge| challenge.cost += time as f64);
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
        self.each_race(at, |race, with| race.follow(with, is_closing))
    }

    fn each_race(&mut self, at: &Situation, step: impl Fn(&mut Race, &mut Context)) -> Vec<Step> {
        let mut context = Context { at, standbys: &mut self.standbys, pace: self.pace, steps: Vec::new() };
        self.races.iter_mut().for_each(|race| step(race, &mut context));
        context.steps
    }
}

#[cfg(test)]
mod tests;
