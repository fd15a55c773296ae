//! Finds the fastest candidate on one piece of hardware. Challengers meet the incumbent one at a time.
//!
//! ```text
//!            the incumbent has            a challenger is left
//! waiting ── had some requests ──▶ racing ───────────────────▶ compiling ──▶ checking ──▶ rounds
//!                                  │  ▲ ▲                          │             │          │
//!                     none is left ▼  │ └──────────────────────────┴─────────────┴──────────┘
//!                                decided   it failed, differs, lost, or is the incumbent now
//!                     and races again if the traffic changes
//! ```

use super::challenge::{Challenge, Ending};
use super::order;
use super::rounds::{Result, Sample};
use super::schedule::Schedule;
use super::standby::{KEPT_FOR, Standby};
use super::traffic::{Observer, Traffic};
use crate::candidates::Candidates;
use crate::devices::{Devices, Run};
use crate::ids::{CandidateId, RequestId};
use crate::message::{Request, State};
use crate::set::CandidateSet;
use crate::situation::Situation;
use crate::time::{NEVER, Nanos};
use crate::view::View;

/// Shares of a device's units add up to 1 only nearly.
const ROUNDING: f64 = 1e-6;

/// What a race needs done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    /// Compile a candidate, for the shape of request `like` if there is one.
    Wake { candidate: CandidateId, like: Option<RequestId> },
    /// The race is over.
    Decided { winner: CandidateId },
}

#[derive(Debug)]
enum Phase {
    Waiting,
    Racing { traffic: Traffic, tried: CandidateSet },
    Decided(Traffic),
}

#[derive(Debug)]
pub(super) struct Race {
    pub(super) competitors: CandidateSet,
    pub(super) incumbent: CandidateId,
    /// The competitor that gets the requests, and since when.
    pub(super) active: CandidateId,
    active_since: Nanos,
    phase: Phase,
    challenge: Option<Challenge>,
    /// The numbers of workers among the competitors, least first.
    divisions: Vec<usize>,
    observer: Observer,
    pub(super) schedule: Schedule,
    /// The time that the latest request was allowed.
    allowed: Nanos,
    /// For each primary, the best rate of its device, in requests a nanosecond.
    pub(super) rates: Vec<Option<f64>>,
}

impl Race {
    pub(super) fn new(first: CandidateId, candidates: &Candidates) -> Self {
        let competitors = candidates[first].competitors;
        let mut divisions = Vec::from_iter(competitors.iter().filter_map(|id| candidates[id].workers));
        divisions.sort_unstable();
        divisions.dedup();
        Self {
            competitors,
            incumbent: first,
            active: first,
            active_since: 0,
            phase: Phase::Waiting,
            challenge: None,
            divisions,
            observer: Observer::default(),
            schedule: Schedule::default(),
            allowed: NEVER,
            rates: vec![None; candidates.count()],
        }
    }

    pub(super) fn challenger(&self) -> Option<CandidateId> {
        self.challenge.as_ref().map(|challenge| challenge.challenger)
    }

    /// The traffic that the incumbent has won on, once the race is over.
    pub(super) fn decided_for(&self) -> Option<Traffic> {
        if let Phase::Decided(traffic) = self.phase { Some(traffic) } else { None }
    }

    /// Whether the runs from before a change of turn leave no room for one more of the active competitor. Started
    /// beside them, a turn of long runs would be timed at their mercy.
    pub(super) fn is_crowded(&self, devices: &Devices) -> bool {
        let others = (self.competitors & devices.availability().busy) - devices.availability().overdue;
        let share = |id: CandidateId| {
            let slots = devices[id].slots();
            let earlier = slots.computing().iter().filter(|run| !run.is_scratch() && run.issued <= self.active_since);
            earlier.count() as f64 / slots.units() as f64
        };
        let taken: f64 = (others - CandidateSet::only(self.active)).iter().map(share).sum();
        let slots = devices[self.active].slots();
        taken > 0.0 && taken + (slots.runs().len() + 1) as f64 / slots.units() as f64 > 1.0 + ROUNDING
    }

    pub(super) fn submitted(&mut self, now: Nanos, request: &Request, in_flight: usize) {
        self.observer.submitted(request, in_flight);
        self.allowed = request.deadline.saturating_sub(now);
    }

    /// Takes in a real run that has ended. Returns whether it was a standby's, which a request has therefore needed.
    pub(super) fn ran(
        &mut self,
        view: View,
        id: CandidateId,
        run: &Run,
        has_succeeded: bool,
        in_flight: usize,
    ) -> bool {
        self.challenge.iter_mut().for_each(|challenge| challenge.answered(id, has_succeeded));
        let is_recent = run.issued >= self.active_since;
        // While one is paused, the application is choosing for itself.
        if has_succeeded && !self.competitors.meets(view.availability().paused) {
            let elsewhere = view.devices.runs(view.candidates().all() - self.competitors).count();
            let most = self.divisions.last().copied().unwrap_or(0).max(view.slots(id).count());
            self.observer.finished(in_flight, elsewhere, most);
            let time = view.now.saturating_sub(run.began);
            self.schedule.ran(time);
            if let Some(challenge) = self.challenge.as_mut().filter(|_| id == self.active && is_recent) {
                let at_once = self.observer.parallel().min(view.units(id) as f64);
                challenge.timed(view, self.incumbent, Sample { size: run.work.size, time: time as f64, at_once });
            }
        }
        has_succeeded && id != self.active && is_recent
    }

    /// Takes over an earlier process's result.
    pub(super) fn recall(&mut self, at: &Situation, standbys: &mut [Standby], winner: CandidateId, traffic: Traffic) {
        (self.incumbent, self.active) = (winner, winner);
        self.decide(at, standbys, traffic);
    }

    /// Moves the race on. While `is_closing`, nothing more is compiled.
    pub(super) fn follow(&mut self, at: &Situation, standbys: &mut [Standby], is_closing: bool) -> Option<Step> {
        let (now, availability) = (at.view.now, at.view.availability());
        let is_fit = (availability.able - availability.asleep - at.clearance.left_out).has(self.incumbent);
        let mut step = None;
        if !is_fit {
            step = self.fall_back(at, standbys, self.first(at)?).filter(|_| !is_closing);
            self.phase = Phase::Waiting;
        }
        if is_closing || self.competitors.meets(availability.paused) {
            self.call_off(at, standbys);
        } else if let Some(traffic) = self.new_traffic(at.view).filter(|_| is_fit) {
            self.call_off(at, standbys);
            if at.view.devices[self.incumbent].only_shape().is_some_and(|shape| Some(shape) != traffic.shape) {
                step = self.fall_back(at, standbys, self.first(at)?);
            }
            self.phase = Phase::Racing { traffic, tried: CandidateSet::only(self.incumbent) };
            self.rates.fill(None);
        }
        if let Some(challenge) = &mut self.challenge {
            let (challenger, parallel) = (challenge.challenger, self.observer.parallel());
            match challenge.follow(at, self.incumbent, parallel, self.allowed) {
                Some(ending) => self.end_challenge(at, standbys, challenger, ending),
                None if challenge.is_challengers_turn() => self.activate(now, challenger),
                None => self.activate(now, self.incumbent),
            }
        }
        let may_go_on = !is_closing && !self.competitors.meets(availability.paused) && self.challenge.is_none();
        if may_go_on && availability.working.has(self.incumbent) { self.challenge_next(at, standbys) } else { step }
    }

    fn activate(&mut self, now: Nanos, id: CandidateId) {
        if std::mem::replace(&mut self.active, id) != id {
            self.active_since = now;
        }
    }

    /// The first primary that can run the model and is not left out. One whose device has matched comes before the rest.
    fn first(&self, at: &Situation) -> Option<CandidateId> {
        let (candidates, cleared) = (at.view.candidates(), at.clearance.cleared);
        let able = (self.competitors & at.view.availability().able) - at.clearance.left_out - candidates.extras();
        let winner = cleared.has(self.incumbent).then(|| candidates.primary(self.incumbent));
        able.prefer(cleared | winner.into_iter().collect()).first()
    }

    /// Makes the first the incumbent.
    fn fall_back(&mut self, at: &Situation, standbys: &mut [Standby], first: CandidateId) -> Option<Step> {
        self.call_off(at, standbys);
        standbys[self.incumbent].free_from = Some(at.view.now);
        self.incumbent = first;
        self.activate(at.view.now, first);
        at.view.availability().asleep.has(first).then_some(Step::Wake { candidate: first, like: None })
    }

    /// The traffic to race for, if it is time for a race.
    fn new_traffic(&mut self, view: View) -> Option<Traffic> {
        let candidates = view.candidates();
        let has_use_for_shape = self.competitors.iter().any(|id| candidates[id].is_for_one_shape);
        let traffic =
            self.observer.traffic(&self.divisions, has_use_for_shape && view.availability().joining.is_empty());
        let is_due = match self.phase {
            Phase::Waiting => self.schedule.is_first_race_due(),
            Phase::Racing { traffic: before, .. } => self.schedule.is_due_again(view.now, before, traffic, true),
            Phase::Decided(before) => {
                let [own, usual] =
                    [self.incumbent, candidates.primary(self.incumbent)].map(|id| candidates[id].workers);
                let is_too_narrow = own < usual.min(Some(traffic.workers));
                let is_misfit =
                    view.devices[self.incumbent].only_shape().is_some_and(|only| Some(only) != traffic.shape);
                self.schedule.is_due_again(view.now, before, traffic, is_too_narrow || is_misfit)
            }
        };
        is_due.then_some(traffic)
    }

    fn challenge_next(&mut self, at: &Situation, standbys: &mut [Standby]) -> Option<Step> {
        let Phase::Racing { traffic, ref mut tried } = self.phase else { return None };
        let view = at.view;
        let able = (self.competitors & view.availability().able) - at.clearance.left_out;
        let Some(next) = order::challengers(view, self.incumbent, able, traffic).into_iter().find(|&id| !tried.has(id))
        else {
            self.decide(at, standbys, traffic);
            self.schedule.decided(view.now);
            return Some(Step::Decided { winner: self.incumbent });
        };
        let shape = traffic.shape.filter(|_| view.candidates()[next].is_for_one_shape);
        let is_asleep = view.availability().asleep.has(next);
        if !is_asleep && view.devices[next].only_shape() != shape {
            // It must be released first, which one that is lost cannot be.
            (standbys[next].free_from, standbys[next].needed_at) = (Some(view.now), None);
            tried.set(next, view.devices[next].state() == State::Lost);
            return None;
        }
        let like = match shape {
            Some(shape) if is_asleep => Some(at.requests.any_of_shape(shape)?),
            _ => None,
        };
        self.challenge = Some(Challenge::new(next, view.now));
        is_asleep.then_some(Step::Wake { candidate: next, like })
    }

    fn end_challenge(&mut self, at: &Situation, standbys: &mut [Standby], challenger: CandidateId, ending: Ending) {
        let candidates = at.view.candidates();
        self.call_off(at, standbys);
        let mut out = CandidateSet::only(challenger);
        if let Ending::Timed(result) | Ending::FarBehind(result) = ending {
            self.note_rates(candidates, challenger, result);
        }
        if matches!(ending, Ending::FarBehind(_)) && !candidates.same_device(challenger).has(self.incumbent) {
            out = candidates.same_device(challenger);
        }
        if let Phase::Racing { tried, .. } = &mut self.phase {
            *tried = *tried | out;
        }
        let mut loser = challenger;
        if matches!(ending, Ending::Timed(Result { challenger_wins: true, .. })) {
            loser = std::mem::replace(&mut self.incumbent, challenger);
            self.activate(at.view.now, challenger);
        }
        // Away from the processor compiling may take minutes, so a loser is kept unless it is of no use.
        let may_go = candidates[loser].is_processor || matches!(ending, Ending::FarBehind(_) | Ending::Failed);
        standbys[loser].free_from = (may_go && self.first(at) != Some(loser)).then_some(at.view.now);
    }

    /// The earlier rates follow the incumbent's, so that all of them are as if from one moment.
    fn note_rates(&mut self, candidates: &Candidates, challenger: CandidateId, result: Result) {
        let own = candidates.primary(self.incumbent);
        let scale = self.rates[own].map_or(1.0, |earlier| result.incumbents_rate / earlier);
        self.rates.iter_mut().flatten().for_each(|rate| *rate *= scale);
        self.rates[own] = Some(result.incumbents_rate);
        let best = self.rates[candidates.primary(challenger)].get_or_insert_default();
        *best = best.max(result.challengers_rate);
    }

    fn call_off(&mut self, at: &Situation, standbys: &mut [Standby]) {
        if let Some(Challenge { challenger, .. }) = self.challenge.take() {
            standbys[challenger].free_from = at.view.candidates().extras().has(challenger).then_some(at.view.now);
            self.activate(at.view.now, self.incumbent);
        }
    }

    fn decide(&mut self, at: &Situation, standbys: &mut [Standby], traffic: Traffic) {
        self.phase = Phase::Decided(traffic);
        let first = self.first(at);
        for id in self.competitors.iter().filter(|&id| at.view.candidates()[id].is_processor) {
            // The first takes what the winner refuses, which is likeliest to show soon.
            standbys[id].free_from = Some(at.view.now + if Some(id) == first { KEPT_FOR } else { 0 });
        }
    }
}
