//! One model's use of one device: what it runs there, and so when it can finish more.

use crate::cost::{Curve, Mix};
use crate::estimate::{Estimate, Rate};
use crate::growth::Growth;
use crate::model::Standby;
use crate::{CandidateConfig, CandidateId, CandidateSet, CheckId, Joining, Keep, Nanos, RequestId, Tuning};

/// How far the model's slots on the device are from working.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Asleep,
    Compiling,
    Unavailable,
    Ready,
    /// Waiting for the next probe.
    Lost {
        rebuild_at: Nanos,
    },
    Rebuilding,
    /// Rebuilt, and running the scratch request that decides.
    Probing,
}

/// How quickly the saving from batches is followed.
const ECONOMY_FOLLOWS_BY: f64 = 0.2;

/// What a run has to do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cargo {
    pub(crate) size: f64,
    /// How many requests it began with, which is 0 for a scratch request.
    pub(crate) requests: usize,
}

/// What a run does for the verifier.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Duty {
    Keep { shape: u64, why: Keep },
    Check(CheckId),
}

#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) slot: usize,
    /// `None` for a scratch request, or when the request has ended without this run.
    pub(crate) request: Option<RequestId>,
    /// The other requests of its batch that have not ended.
    pub(crate) company: Vec<RequestId>,
    pub(crate) cargo: Cargo,
    pub(crate) duty: Option<Duty>,
    /// The time that it spent on copying and comparing answers, which `began` has been moved past.
    pub(crate) excused: Nanos,
    pub(crate) weight: f64,
    pub(crate) overdue: bool,
    /// Its time is partly other work's, and teaches nothing.
    pub(crate) is_disturbed: bool,
    /// It is in the hardware's own queue, behind another model's run.
    pub(crate) is_behind_others: bool,
    pub(crate) issued: Nanos,
    /// When the watchdog starts to count, which leaves time for other models' runs.
    pub(crate) watched_from: Nanos,
    /// When it got a unit, if it has one.
    pub(crate) began: Nanos,
}

impl Run {
    pub(crate) fn is_scratch(&self) -> bool {
        self.cargo.requests == 0
    }

    #[inline]
    pub(crate) fn requests(&self) -> impl Iterator<Item = RequestId> {
        self.request.into_iter().chain(self.company.iter().copied())
    }

    pub(crate) fn is_reference(&self) -> bool {
        matches!(self.duty, Some(Duty::Keep { why: Keep::AsReference, .. }))
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.request.is_some() || !self.company.is_empty()
    }

    /// For how long it has computed, if it has a unit.
    pub(crate) fn elapsed(&self, now: Nanos) -> f64 {
        if self.is_behind_others { 0.0 } else { now.saturating_sub(self.began) as f64 }
    }
}

/// A lost candidate's way back.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Recovery {
    pub(crate) lost_at: Nanos,
    pub(crate) back_off: Nanos,
    /// When its latest rebuild began.
    pub(crate) tried_at: Nanos,
    /// The longest that one has taken to fail, with its probe.
    pub(crate) longest_turn: Nanos,
    /// Another model has found the device working, so this one's requests wait for its next try.
    pub(crate) is_returning: bool,
    /// Other models had the device when its probe began.
    pub(crate) has_company: bool,
    /// How many probes in a row have taken the device down under other models.
    pub(crate) strikes: u32,
}

#[derive(Debug)]
pub(crate) struct Candidate {
    pub(crate) config: CandidateConfig,
    /// The candidates of its memory domain, and of its fault domain, itself included.
    pub(crate) memory_mates: CandidateSet,
    pub(crate) fault_mates: CandidateSet,
    /// Its place in the list, which the application may have reordered.
    pub(crate) rank: usize,
    pub(crate) status: Status,
    pub(crate) recovery: Recovery,
    pub(crate) paused: bool,
    pub(crate) generation: u32,
    pub(crate) units: usize,
    /// Oldest first. The first `units` of them compute, and the rest wait in the device's own queue.
    pub(crate) runs: Vec<Run>,
    /// The slot freed last is used first, since its caches are warm.
    pub(crate) free_slots: Vec<usize>,
    pub(crate) joining: Joining,
    pub(crate) growth: Growth,
    /// The time of a run whose weight is 1.
    pub(crate) service: Estimate,
    pub(crate) curve: Curve,
    /// The mean weight of the model's requests, and the share of that which they cost in the batches that it gets.
    pub(crate) typical: f64,
    pub(crate) economy: f64,
    /// The requests that it has started, while the model shares hardware.
    pub(crate) given: Rate,
    /// A slowly fading record of its longest run, over that run's weight.
    pub(crate) longest: f64,
    /// When it first answered.
    pub(crate) warm_since: Option<Nanos>,
    pub(crate) last_started: Nanos,
    pub(crate) last_finished: Nanos,
    pub(crate) errors_in_a_row: u32,
    /// When the hardware should be through with other models' runs, and whether they leave a new run no unit.
    pub(crate) others_done_at: Nanos,
    pub(crate) is_behind_others: bool,
    /// While a higher priority is active, how many times as long as one request a batch may take.
    pub(crate) longest_batch: Option<f64>,
    pub(crate) tuning: Tuning,
    pub(crate) standby: Standby,
    pub(crate) on_track_since: Nanos,
    /// The requests that it has refused or failed since it last answered one.
    pub(crate) declined_in_a_row: u32,
    /// In requests a nanosecond. It covers an engine's variants too.
    pub(crate) race_rate: Option<f64>,
    runs_behind_others: usize,
    /// Unit-time spent computing, up to `accounted_until`.
    busy: Nanos,
    accounted_until: Nanos,
}

impl Candidate {
    pub(crate) fn new(id: CandidateId, all: &[CandidateConfig]) -> Self {
        let config = all[id];
        let everyone = CandidateId::first(all.len());
        Self {
            config,
            memory_mates: everyone.clone().filter(|&other| all[other].memory == config.memory).collect(),
            fault_mates: everyone.filter(|&other| all[other].domain == config.domain).collect(),
            rank: id.index(),
            status: if config.starts_asleep { Status::Asleep } else { Status::Compiling },
            recovery: Recovery::default(),
            paused: false,
            generation: 0,
            units: 1,
            runs: Vec::new(),
            free_slots: Vec::new(),
            joining: Joining::Never,
            growth: Growth::default(),
            service: Estimate::default(),
            curve: Curve::default(),
            typical: 1.0,
            economy: 1.0,
            given: Rate::default(),
            longest: 0.0,
            warm_since: None,
            last_started: 0,
            last_finished: 0,
            errors_in_a_row: 0,
            others_done_at: 0,
            is_behind_others: false,
            longest_batch: None,
            tuning: Tuning::default(),
            standby: Standby::default(),
            on_track_since: 0,
            declined_in_a_row: 0,
            race_rate: None,
            runs_behind_others: 0,
            busy: 0,
            accounted_until: 0,
        }
    }

    /// For a variant that is given other settings.
    pub(crate) fn forget_speed(&mut self) {
        self.growth = Growth::default();
        self.service = Estimate::default();
        self.curve = Curve::default();
        self.typical = 1.0;
        self.economy = 1.0;
        self.longest = 0.0;
        self.warm_since = None;
    }

    pub(crate) fn slots(&self) -> usize {
        self.runs.len() + self.free_slots.len()
    }

    pub(crate) fn computing(&self) -> &[Run] {
        &self.runs[..self.runs.len().min(self.units)]
    }

    /// How many units its runs hold, which other models' runs may keep below `computing`.
    pub(crate) fn units_held(&self) -> usize {
        (self.runs.len() - self.runs_behind_others).min(self.units)
    }

    pub(crate) fn has_real_work(&self) -> bool {
        self.runs.iter().any(|run| !run.is_scratch())
    }

    pub(crate) fn has_idle_unit(&self) -> bool {
        self.runs.len() < self.units
    }

    /// The time for which it has been fully busy, counting a half-busy moment as half.
    pub(crate) fn busy_time(&self, now: Nanos) -> Nanos {
        self.unit_time(now) / self.units as Nanos
    }

    fn unit_time(&self, now: Nanos) -> Nanos {
        self.busy + now.saturating_sub(self.accounted_until) * self.units_held() as Nanos
    }

    fn account(&mut self, now: Nanos) {
        self.busy = self.unit_time(now);
        self.accounted_until = now;
    }

    #[inline]
    pub(crate) fn start(&mut self, now: Nanos, request: Option<RequestId>, cargo: Cargo) -> &mut Run {
        self.account(now);
        self.runs_behind_others += usize::from(self.is_behind_others);
        self.last_started = now;
        self.runs.push(Run {
            slot: self.free_slots.pop().expect("a policy picks only a candidate with a free slot"),
            request,
            company: Vec::new(),
            cargo,
            duty: None,
            excused: 0,
            weight: self.curve.weight(cargo.size),
            overdue: false,
            is_disturbed: false,
            is_behind_others: self.is_behind_others,
            issued: now,
            // Twice the forecast, since their times vary too.
            watched_from: now + 2 * self.others_done_at.saturating_sub(now),
            began: now,
        });
        self.runs.last_mut().expect("it was just pushed")
    }

    /// Takes in the time of a run that succeeded, and returns its weight.
    #[inline]
    pub(crate) fn learn(&mut self, cargo: Cargo, time: f64, mix: &Mix) -> f64 {
        if self.joining == Joining::Never && !mix.is_varied() && self.curve.count_if_only(cargo.size) {
            self.service.add(time);
            return 1.0;
        }
        self.learn_by_size(cargo, time, mix)
    }

    #[inline(never)]
    fn learn_by_size(&mut self, cargo: Cargo, time: f64, mix: &Mix) -> f64 {
        let weight = self.curve.learn(&mut self.service, cargo.size, time, self.typical);
        self.typical = match mix.is_varied() {
            // A device that was taken to be slow at sizes that it has not tried would never get to try them.
            true => mix.mean(|size| (self.curve.weight(size) * self.curve.hopeful_weight(size)).sqrt()),
            false => mix.mean(|size| self.curve.weight(size)),
        };
        if self.joining != Joining::Never {
            self.growth.succeeded(cargo.size, self.curve.best_sizes());
            if cargo.requests > 0 {
                let economy = self.curve.weight(cargo.size) / self.weight_apart(cargo);
                self.economy += (economy - self.economy) * ECONOMY_FOLLOWS_BY;
            }
        }
        weight
    }

    /// What its requests would weigh if each ran alone.
    fn weight_apart(&self, cargo: Cargo) -> f64 {
        let requests = cargo.requests.max(1) as f64;
        requests * self.curve.weight(cargo.size / requests)
    }

    /// How many typical requests it is worth.
    #[inline]
    pub(crate) fn work(&self, cargo: Cargo) -> f64 {
        if cargo.requests == 1 && self.curve.is_only(cargo.size) {
            1.0
        } else {
            self.weight_apart(cargo) / self.typical
        }
    }

    /// For how long a typical request holds a unit, or its share of that in a batch.
    #[inline]
    pub(crate) fn usual(&self) -> f64 {
        self.service.mean * self.typical * self.economy
    }

    /// The same for a run of this size.
    pub(crate) fn time_for(&self, size: f64) -> f64 {
        self.service.mean * self.curve.weight(size)
    }

    /// The longest that one of its runs, or a typical one, should take.
    pub(crate) fn longest_expected(&self) -> f64 {
        self.service.mean * self.runs.iter().map(|run| run.weight).fold(self.typical, f64::max)
    }

    /// When the oldest of its runs that are behind other models' was issued.
    pub(crate) fn behind_others_since(&self) -> Option<Nanos> {
        self.runs.iter().find(|run| run.is_behind_others).map(|run| run.issued)
    }

    /// That run has come to the front of the hardware's queue.
    pub(crate) fn move_up(&mut self, now: Nanos) {
        self.account(now);
        if let Some(run) = self.runs.iter_mut().find(|run| run.is_behind_others) {
            run.is_behind_others = false;
            run.began = now;
            self.runs_behind_others -= 1;
        }
    }

    /// Ends a run. Its `began` is then when the unit that it used last came free.
    #[inline]
    pub(crate) fn finish(&mut self, now: Nanos, slot: usize) -> Option<Run> {
        let index = self.runs.iter().position(|run| run.slot == slot)?;
        self.account(now);
        let mut run = if index + 1 == self.runs.len() { self.runs.pop()? } else { self.runs.remove(index) };
        if index >= self.units {
            // It overtook a run that we took to be computing.
            run.began = std::mem::replace(&mut self.runs[0].began, now);
            self.runs[..self.units].rotate_left(1);
        } else if let Some(next) = self.runs.get_mut(self.units - 1) {
            next.began = now;
        }
        // Those behind a far larger run have had good reason to wait.
        for behind in self.runs.iter_mut().filter(|behind| run.weight > 2.0 * behind.weight) {
            behind.watched_from = behind.watched_from.max(now);
        }
        self.runs_behind_others -= usize::from(run.is_behind_others);
        self.free_slots.push(slot);
        self.last_finished = now;
        Some(run)
    }

    /// Forgets its slots and their runs.
    pub(crate) fn abandon(&mut self, now: Nanos) -> Vec<Run> {
        self.account(now);
        self.generation = self.generation.wrapping_add(1);
        self.free_slots.clear();
        self.runs_behind_others = 0;
        std::mem::take(&mut self.runs)
    }

    /// The time of a weight of 1 to plan with: a run that has taken far too long already is evidence too.
    fn speed(&self, now: Nanos) -> f64 {
        let elapsed = self.runs.first().map_or(0.0, |run| run.elapsed(now) / run.weight);
        if elapsed > 2.0 * self.service.mean { elapsed } else { self.service.mean }
    }

    /// [`usual`](Self::usual), by that evidence.
    pub(crate) fn pace(&self, now: Nanos) -> f64 {
        self.speed(now) * self.typical * self.economy
    }

    /// [`time_for`](Self::time_for), by that evidence.
    pub(crate) fn pace_for(&self, now: Nanos, size: f64) -> f64 {
        self.time_of(now, self.curve.weight(size))
    }

    /// A small run that is late may only have stalled, which would cost a larger one no more than that.
    fn time_of(&self, now: Nanos, weight: f64) -> f64 {
        let late = self.runs.first().map_or(0.0, |run| run.weight).min(weight);
        self.service.mean * weight + (self.speed(now) - self.service.mean) * late
    }

    /// What that may turn out to be.
    pub(crate) fn hope_for(&self, now: Nanos, size: f64) -> f64 {
        self.time_of(now, self.curve.hopeful_weight(size))
    }

    fn time_left(&self, run: &Run, now: Nanos, speed: f64) -> f64 {
        let elapsed = run.elapsed(now);
        // A late run is not about to end just because it is late.
        let late = (elapsed - self.service.mean * run.weight) / 2.0;
        (speed * run.weight - elapsed).max(late).max(self.service.spread * run.weight / 2.0)
    }

    /// How long from now until each unit is free of what it computes, and of other models' runs. Among runs of one
    /// size, the soonest is first.
    fn units_free_in(&self, now: Nanos) -> impl Iterator<Item = f64> {
        let speed = self.speed(now);
        let others = self.others_done_at.saturating_sub(now) as f64;
        let idle = std::iter::repeat_n(0.0, self.units - self.computing().len());
        let own = idle.chain(self.computing().iter().map(move |run| self.time_left(run, now, speed)));
        own.map(move |time| time + others)
    }

    fn work_waiting(&self, now: Nanos) -> f64 {
        self.runs[self.computing().len()..].iter().map(|run| self.time_of(now, run.weight)).sum()
    }

    /// The same, with what waits in its own queue spread over them.
    pub(crate) fn units_ready_in(&self, now: Nanos) -> impl Iterator<Item = f64> {
        let waiting = self.work_waiting(now) / self.units as f64;
        self.units_free_in(now).map(move |time| time + waiting)
    }

    /// How long from now until a new run would begin.
    pub(crate) fn ready_in(&self, now: Nanos) -> f64 {
        self.units_ready_in(now).fold(f64::INFINITY, f64::min)
    }

    /// For how long its runs would keep all of the hardware busy.
    pub(crate) fn work_left(&self, now: Nanos) -> f64 {
        let speed = self.speed(now);
        let computing: f64 = self.computing().iter().map(|run| self.time_left(run, now, speed)).sum();
        (computing + self.work_waiting(now)) / self.units as f64
    }

    /// How long from now until it would finish one more typical request.
    pub(crate) fn finishes_next_in(&self, now: Nanos) -> f64 {
        let waiting = self.runs.len() - self.computing().len();
        let free_in = self.units_free_in(now).nth(waiting % self.units).unwrap_or_default();
        let rounds = (waiting / self.units) as f64;
        let ahead = if rounds > 0.0 { rounds * self.work_waiting(now) / waiting as f64 } else { 0.0 };
        free_in + ahead + self.pace(now)
    }

    /// How many more typical requests it could finish within `time` from now.
    pub(crate) fn finishes_within(&self, now: Nanos, time: f64) -> usize {
        let pace = self.pace(now);
        let waiting = (self.work_waiting(now) / pace + 0.5) as usize;
        let count = self.units_free_in(now).map(|free_in| ((time - free_in) / pace) as usize);
        count.fold(0, usize::saturating_add).saturating_sub(waiting)
    }

    /// Typical requests a nanosecond with the hardware to itself, or infinity while that is unknown.
    pub(crate) fn rate(&self) -> f64 {
        self.units as f64 / self.usual()
    }
}
