//! Finds the fastest engine, and its best settings, on one piece of hardware. Entrants meet the holder one at a time.
//!
//! ```text
//!            the holder has had            an entry is left
//! waiting ──── some requests ───▶ racing ───────────────────▶ compiling ──▶ checking ──▶ heats
//!                                 │  ▲ ▲                          │             │          │
//!                    none is left ▼  │ └──────────────────────────┴─────────────┴──────────┘
//!                               decided   it failed, differs, lost, or is the holder now
//!                    and races again if the traffic changes
//! ```

use super::super::{Model, Run};
use super::KEPT_FOR;
use super::heats::Heats;
use super::traffic::Observer;
use crate::candidate::Status;
use crate::*;

/// It begins after this many of the holder's runs, or after the fewer if those took this long.
const RUNS_BEFORE: u32 = 16;
const LONG_RUNS_BEFORE: u32 = 3;
const TIME_BEFORE: Nanos = 20 * MILLISECOND;
/// Traffic has changed once it has been different for this long, and for so many runs.
const CHANGED_AFTER: Nanos = 300 * MILLISECOND;
const RUNS_TO_CHANGE: u32 = 8;
/// A choice stands for this long, and four times as long after each race, unless it has become a poor one.
const FIRST_REST: Nanos = 2 * SECOND;
const MOST_QUADRUPLINGS: u32 = 4;
/// More threads cannot shorten a run below the first, and fewer may shorten one below the second.
const WORTH_MORE_THREADS: f64 = 0.05 * MILLISECOND as f64;
const WORTH_FEWER_THREADS: f64 = MILLISECOND as f64;
/// An entrant whose check cannot be made so many times is left as a standby.
const MOST_FAILED_CHECKS: u32 = 3;
/// One whose checks take this many times as long as the holder's runs, and this much more, gets no requests. They run
/// beside real ones, which may double their time, and keep each of its threads waiting for time slices.
const FAR_BEHIND: f64 = 4.0;
const WAITING: f64 = 20.0 * MILLISECOND as f64;
/// On the processor, a first run that takes longer than this is not merely cold.
const COLD_RUN: f64 = 100.0 * MILLISECOND as f64;
/// An entrant gets no requests if one would take more than this share of its deadline there, and longer than now.
const SHARE_OF_DEADLINE: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Entry {
    engine: CandidateId,
    tuning: Tuning,
}

#[derive(Debug)]
struct Duel {
    entry: Entry,
    entrant: CandidateId,
    /// How many checks it had failed to make before.
    failures: u32,
    /// `None` until it has matched.
    heats: Option<Heats>,
    outcome: Option<super::heats::Outcome>,
}

#[derive(Debug)]
pub(in crate::model) struct Race {
    rivals: CandidateSet,
    holder: CandidateId,
    /// One of them gains from being compiled for one shape.
    shapes_matter: bool,
    observer: Observer,
    /// The runs of whichever was on track, and their time.
    runs: u32,
    time: Nanos,
    /// How much of that time must pass before each race, and how much had when the latest ended.
    patience: Nanos,
    time_at_last_race: Nanos,
    /// What the latest race was for.
    traffic: Option<Traffic>,
    is_decided: bool,
    tried: Vec<Entry>,
    /// The engines that are out of this race, and those whose variants did not work.
    beaten: CandidateSet,
    untunable: CandidateSet,
    duel: Option<Duel>,
    /// Since when, and for how many runs, the traffic has been different.
    change: Option<(Nanos, u32)>,
    races: u32,
    rests_until: Nanos,
    time_allowed: Nanos,
}

impl Race {
    pub(in crate::model) fn new(holder: CandidateId, candidates: &[CandidateConfig]) -> Self {
        let rivals = candidates[holder].rivals;
        Self {
            rivals,
            holder,
            shapes_matter: rivals.iter().any(|rival| candidates[rival].fixes_shapes),
            observer: Observer::default(),
            runs: 0,
            time: 0,
            patience: 0,
            time_at_last_race: 0,
            traffic: None,
            is_decided: false,
            tried: Vec::new(),
            beaten: CandidateSet::EMPTY,
            untunable: CandidateSet::EMPTY,
            duel: None,
            change: None,
            races: 0,
            rests_until: 0,
            time_allowed: NEVER,
        }
    }
}

impl Model {
    /// What the race on a candidate's hardware has chosen, once it is decided.
    pub fn choice(&self, candidate: CandidateId) -> Option<Choice> {
        let race = self.races.iter().find(|race| race.rivals.has(candidate) && race.is_decided)?;
        Some(Choice { winner: race.holder, tuning: self.candidates[race.holder].tuning, traffic: race.traffic? })
    }

    /// Takes over an earlier process's choice, before anything has compiled. Its winner must not start asleep.
    pub fn recall(&mut self, choice: Choice, showings: &[(CandidateId, Showing)]) {
        let Choice { winner, tuning, traffic } = choice;
        let mut races = std::mem::take(&mut self.races);
        if let Some(race) = races.iter_mut().find(|race| race.rivals.has(winner)) {
            race.traffic = Some(traffic);
            self.candidates[winner].tuning = tuning;
            // Other hardware may have gone wrong since. The processor's first engine is trusted as a third anyway.
            if self.candidates[winner].config.is_processor {
                self.verifier.recall_match(race.holder);
                self.verifier.recall_match(winner);
            }
            self.crown(race, winner);
            self.settle_race(race);
            race.rests_until = 0;
        }
        self.races = races;
        for &(engine, showing) in showings {
            self.candidates[engine].race_rate = showing.rate.map(|rate| rate / SECOND as f64);
            self.verifier.recall_difference(engine, showing.difference, showing.verdict == Some(Verdict::Differs));
        }
        self.barred = self.verifier.barred();
    }

    /// Has the processor compute for this long before each race, so that a short program does not pay for one. It holds
    /// only where an engine suits any traffic without a race.
    pub fn postpone_races(&mut self, patience: Nanos) {
        for race in &mut self.races {
            let is_at_hand = |id: CandidateId| self.candidates[id].config.shares_threads;
            race.patience = if race.rivals.iter().any(is_at_hand) { patience } else { 0 };
        }
    }

    /// How an engine, with its variants, has done.
    pub fn showing(&self, engine: CandidateId) -> Showing {
        let candidate = &self.candidates[engine];
        let race = self.races.iter().find(|race| race.rivals.has(engine));
        let verdict = match race {
            _ if self.verifier.left_out().has(engine) => Some(Verdict::Differs),
            _ if candidate.status == Status::Unavailable => None,
            Some(race) if !race.is_decided => Some(Verdict::Undecided),
            Some(race) if self.engine_of(race.holder) == engine => Some(Verdict::Won),
            Some(_) => Some(Verdict::Lost),
            None => (candidate.config.has_tolerance && self.is_unverified(engine)).then_some(Verdict::Undecided),
        };
        let difference =
            self.verifier.difference(engine).filter(|_| !self.is_random() || self.verifier.left_out().has(engine));
        Showing { verdict, rate: candidate.race_rate.map(|rate| rate * SECOND as f64), difference }
    }

    /// The candidate that serves on this one's hardware, outside an entrant's heats.
    pub fn holder(&self, candidate: CandidateId) -> CandidateId {
        (self.holders & self.candidates[candidate].config.rivals).iter().next().unwrap_or(candidate)
    }

    pub(in crate::model) fn is_entered(&self, candidate: CandidateId) -> bool {
        self.entrants.has(candidate)
    }

    #[inline]
    pub(in crate::model) fn observe_request(&mut self, request: &Request) {
        for race in &mut self.races {
            race.observer.submitted(request, self.load.requests);
            race.time_allowed = request.deadline.saturating_sub(self.now);
        }
    }

    /// Takes in a real run that has succeeded on one of the rivals.
    #[inline(never)]
    pub(in crate::model) fn observe_run(&mut self, id: CandidateId, run: &Run) {
        let Some(race) = self.races.iter_mut().find(|race| race.rivals.has(id)) else { return };
        let on_track = (self.on_track & race.rivals).iter().next().unwrap_or(id);
        let is_recent = run.issued >= self.candidates[on_track].on_track_since;
        if id != on_track && is_recent {
            self.candidates[id].standby.needed_at = Some(self.now);
        }
        // The application is choosing for itself.
        if !(self.paused & race.rivals).is_empty() {
            return;
        }
        let elsewhere = (self.load.busy - race.rivals).iter().map(|other| self.candidates[other].runs.len()).sum();
        let candidate = &self.candidates[id];
        race.observer.finished(self.load.requests, elsewhere, candidate.config.cores.max(candidate.slots()));
        race.change.iter_mut().for_each(|(_, runs)| *runs += 1);
        if id != on_track || !is_recent {
            return;
        }
        let time = self.now.saturating_sub(run.began);
        race.runs = race.runs.saturating_add(1);
        race.time = race.time.saturating_add(time);
        if let Some(Duel { entrant, heats: Some(heats), outcome: outcome @ None, .. }) = &mut race.duel {
            let (holder, entrant) = (&self.candidates[race.holder], &self.candidates[*entrant]);
            *outcome = heats.add(run.cargo.size, time, race.observer.parallel, holder, entrant);
        }
    }

    pub(super) fn follow_race(&mut self, race: &mut Race, actions: &mut Actions) {
        let is_unfit = self.asleep.has(race.holder) || self.verifier.left_out().has(race.holder);
        if is_unfit || self.candidates[race.holder].status == Status::Unavailable {
            let Some(first) = self.first_of(race.rivals) else { return };
            self.call_off(race);
            self.fall_back_on(race, first, actions);
            race.traffic = None;
            race.is_decided = false;
        }
        if self.is_closing || !(self.paused & race.rivals).is_empty() {
            return self.call_off(race);
        }
        if let Some(traffic) = self.new_traffic(race) {
            self.begin_race(race, traffic, actions);
        }
        if race.traffic.is_some() && !race.is_decided {
            self.follow_duel(race);
            if race.duel.is_none() && self.healthy().has(race.holder) {
                self.enter_next(race, actions);
            }
        }
    }

    fn fall_back_on(&mut self, race: &mut Race, first: CandidateId, actions: &mut Actions) {
        self.candidates[race.holder].standby.free_from = Some(self.now);
        self.crown(race, first);
        if self.asleep.has(first) && !self.is_closing {
            self.wake(first, Tuning::default(), None, actions);
        }
    }

    fn crown(&mut self, race: &mut Race, candidate: CandidateId) {
        race.holder = candidate;
        self.holders = (self.holders - race.rivals) | CandidateSet::only(candidate);
        self.put_on_track(candidate);
    }

    /// The traffic to race for, if it is time for a race.
    fn new_traffic(&self, race: &mut Race) -> Option<Traffic> {
        let holder = &self.candidates[race.holder];
        let now = race.observer.traffic(holder.config.cores, race.shapes_matter && self.joiners.is_empty());
        let has_waited = race.time - race.time_at_last_race >= race.patience;
        let Some(before) = race.traffic else {
            let has_run = race.runs >= RUNS_BEFORE || race.runs >= LONG_RUNS_BEFORE && race.time >= TIME_BEFORE;
            return (has_run && has_waited).then_some(now);
        };
        if now.is_like(before) {
            race.change = None;
            return None;
        }
        let (since, runs) = *race.change.get_or_insert((self.now, 0));
        let is_too_narrow = holder.tuning.workers.is_some_and(|own| own < now.workers.min(holder.config.usual_workers));
        let is_poor = is_too_narrow || holder.tuning.shape.is_some_and(|shape| Some(shape) != now.shape);
        let has_changed = self.now >= since + CHANGED_AFTER && runs >= RUNS_TO_CHANGE;
        let has_rested = self.now >= race.rests_until && has_waited;
        (has_changed && (is_poor || has_rested || !race.is_decided)).then_some(now)
    }

    fn begin_race(&mut self, race: &mut Race, traffic: Traffic, actions: &mut Actions) {
        let Some(first) = self.first_of(race.rivals) else { return };
        self.call_off(race);
        if self.candidates[race.holder].tuning.shape.is_some_and(|shape| Some(shape) != traffic.shape) {
            self.fall_back_on(race, first, actions);
        }
        race.traffic = Some(traffic);
        race.is_decided = false;
        race.change = None;
        race.tried = vec![Entry { engine: self.engine_of(race.holder), tuning: self.candidates[race.holder].tuning }];
        race.beaten = CandidateSet::EMPTY;
        race.rivals.iter().for_each(|rival| self.candidates[rival].race_rate = None);
    }

    /// The holder's engine on another division of the cores, then each other engine, then the holder's for one shape.
    fn next_entry(&self, race: &Race, traffic: Traffic) -> Option<Entry> {
        let holder = &self.candidates[race.holder];
        let CandidateConfig { cores, usual_workers, .. } = holder.config;
        let entry = |engine: CandidateId, workers: Option<usize>, shape: Option<u64>| {
            let config = self.candidates[engine].config;
            let is_tunable = !race.untunable.has(engine) && !self.variants_of(engine).is_empty();
            let divides = is_tunable && config.cores > 1 && !config.shares_threads;
            let workers = workers.filter(|&count| divides && count != config.usual_workers);
            Entry { engine, tuning: Tuning { workers, shape: shape.filter(|_| is_tunable && config.fixes_shapes) } }
        };
        let time = holder.usual() / holder.economy;
        let divisions = [
            (time > WORTH_MORE_THREADS).then_some(traffic.workers.min(usual_workers)),
            (time < WORTH_FEWER_THREADS || traffic.workers >= usual_workers && usual_workers > 1).then_some(cores),
        ];
        let own = self.engine_of(race.holder);
        let divided = divisions.into_iter().flatten().map(|workers| entry(own, Some(workers), holder.tuning.shape));
        let is_in = |&engine: &CandidateId| {
            let candidate = &self.candidates[engine];
            candidate.status != Status::Unavailable && !candidate.config.is_emulated
        };
        let others = (race.rivals - self.variants - self.verifier.left_out() - race.beaten).iter().filter(is_in);
        let engines = others.filter(|&engine| engine != own).chain([own]);
        let workers = if holder.config.shares_threads { Some(traffic.workers) } else { holder.tuning.workers };
        let mut entries = divided.chain(engines.map(|engine| entry(engine, workers, traffic.shape)));
        entries.find(|entry| !race.tried.contains(entry))
    }

    fn enter_next(&mut self, race: &mut Race, actions: &mut Actions) {
        let Some(entry) = race.traffic.and_then(|traffic| self.next_entry(race, traffic)) else {
            self.settle_race(race);
            return actions.push((self.id, Action::Decided { candidate: race.holder }));
        };
        let Entry { engine, tuning } = entry;
        let entrant = match tuning == Tuning::default() {
            true => Some(engine),
            false => (self.variants_of(engine) & self.asleep).iter().next(),
        };
        let Some(entrant) = entrant else {
            // One that the application keeps busy, or that is lost, may never be let go.
            if (self.variants_of(engine) - self.holders)
                .iter()
                .all(|it| self.candidates[it].standby.release_at() > self.now)
            {
                race.tried.push(entry);
            }
            return;
        };
        let like = tuning.shape.map(|shape| self.requests.iter().find(|(_, it)| it.request.shape == shape));
        if like.is_some_and(|found| found.is_none()) {
            return;
        }
        let like = like.flatten().map(|(id, _)| id);
        self.entrants.set(entrant, true);
        if self.asleep.has(entrant) {
            self.wake(entrant, tuning, like, actions);
        }
        race.duel =
            Some(Duel { entry, entrant, failures: self.verifier.failures(entrant), heats: None, outcome: None });
    }

    fn follow_duel(&mut self, race: &mut Race) {
        let Some(duel) = &mut race.duel else { return };
        let Duel { entrant, entry: Entry { engine, .. }, .. } = *duel;
        let holder = &self.candidates[race.holder];
        let candidate = &self.candidates[entrant];
        if candidate.status == Status::Compiling {
            return;
        }
        let has_failed = !self.healthy().has(entrant) && (candidate.status != Status::Ready || duel.heats.is_some());
        if has_failed || self.verifier.left_out().has(entrant) {
            race.untunable.set(engine, race.untunable.has(engine) || entrant != engine);
            return self.end_duel(race, false, true);
        }
        if let Some(outcome) = duel.outcome {
            self.note_rates(race, engine, outcome.holders_rate, outcome.entrants_rate);
            return self.end_duel(race, outcome.entrant_wins, false);
        }
        if let Some(heats) = &duel.heats {
            let runner = if heats.is_entrants_turn { entrant } else { race.holder };
            // One that refuses or fails its requests would never finish a heat.
            if candidate.declined_in_a_row >= RUNS_TO_CHANGE {
                return self.end_duel(race, false, false);
            }
            return self.put_on_track(runner);
        }
        let longest = (SHARE_OF_DEADLINE * race.time_allowed as f64).max(2.0 * holder.usual());
        let holders_rate = race.observer.parallel.clamp(1.0, holder.units as f64) / holder.usual();
        let is_too_slow = candidate.usual() > longest;
        let is_verified = self.verifier.cleared().has(entrant);
        let is_warm = is_verified || candidate.config.is_processor && candidate.usual() > COLD_RUN;
        let [own_time, holders_time] = [candidate, holder].map(|it| it.usual() / it.economy);
        if is_warm && own_time > FAR_BEHIND * holders_time + WAITING {
            race.beaten.set(engine, engine != self.engine_of(race.holder));
            self.note_rates(race, engine, holders_rate, holders_rate * holders_time / own_time);
            self.end_duel(race, false, true);
        } else if is_verified && !is_too_slow {
            self.candidates[entrant].declined_in_a_row = 0;
            duel.heats = Some(Heats::default());
        } else if is_verified || self.verifier.failures(entrant) >= duel.failures + MOST_FAILED_CHECKS {
            self.end_duel(race, false, false);
        }
    }

    /// The earlier rates follow the holder's, so that all of them are as if from one moment.
    fn note_rates(&mut self, race: &Race, engine: CandidateId, holders_rate: f64, entrants_rate: f64) {
        let own = self.engine_of(race.holder);
        let scale = self.candidates[own].race_rate.map_or(1.0, |earlier| holders_rate / earlier);
        race.rivals
            .iter()
            .for_each(|rival| self.candidates[rival].race_rate.iter_mut().for_each(|rate| *rate *= scale));
        self.candidates[own].race_rate = Some(holders_rate);
        let best = self.candidates[engine].race_rate.get_or_insert_default();
        *best = best.max(entrants_rate);
    }

    /// Away from the processor, a loser that is `useless` is let go, and any other kept: compiling may take minutes.
    fn end_duel(&mut self, race: &mut Race, entrant_wins: bool, is_useless: bool) {
        let Some(Duel { entry, entrant, .. }) = race.duel else { return };
        let loser = if entrant_wins { race.holder } else { entrant };
        race.tried.push(entry);
        self.call_off(race);
        if entrant_wins {
            self.crown(race, entrant);
        }
        let may_go = self.candidates[loser].config.is_processor || is_useless;
        let is_reference = self.first_of(race.rivals) == Some(loser);
        self.candidates[loser].standby.free_from = (may_go && !is_reference).then_some(self.now);
    }

    fn call_off(&mut self, race: &mut Race) {
        if let Some(Duel { entrant, .. }) = race.duel.take() {
            self.entrants.set(entrant, false);
            self.candidates[entrant].standby.free_from = self.variants.has(entrant).then_some(self.now);
            self.put_on_track(race.holder);
        }
    }

    fn settle_race(&mut self, race: &mut Race) {
        race.is_decided = true;
        race.rests_until = self.now + (FIRST_REST << (2 * race.races.min(MOST_QUADRUPLINGS)));
        race.races += 1;
        race.time_at_last_race = race.time;
        let first = self.first_of(race.rivals);
        let is_processor = self.candidates[race.holder].config.is_processor;
        for rival in race.rivals.iter().filter(|_| is_processor) {
            // The first takes what the winner refuses, which is likeliest to show soon.
            self.candidates[rival].standby.free_from = Some(self.now + if Some(rival) == first { KEPT_FOR } else { 0 });
        }
    }
}
