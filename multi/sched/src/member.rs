//! One model's use of one device: what it runs there, and so when it can finish more.

use crate::estimate::{Estimate, Rate};
use crate::{MemberConfig, MemberId, MemberSet, Nanos, RequestId};

/// How far the model's slots on the device are from working.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub(crate) slot: usize,
    /// `None` for a scratch request, or when the request has ended without this run.
    pub(crate) request: Option<RequestId>,
    pub(crate) is_scratch: bool,
    pub(crate) overdue: bool,
    /// It is in the hardware's own queue, behind another model's run.
    pub(crate) is_behind_others: bool,
    pub(crate) issued: Nanos,
    /// When the watchdog starts to count, which leaves time for other models' runs.
    pub(crate) watched_from: Nanos,
    /// When it got a unit, if it has one.
    pub(crate) began: Nanos,
}

impl Run {
    /// For how long it has computed, if it has a unit.
    pub(crate) fn elapsed(&self, now: Nanos) -> f64 {
        if self.is_behind_others { 0.0 } else { now.saturating_sub(self.began) as f64 }
    }
}

/// A lost member's way back.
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
pub(crate) struct Member {
    pub(crate) config: MemberConfig,
    /// The members of its memory domain, and of its fault domain, itself included.
    pub(crate) memory_mates: MemberSet,
    pub(crate) fault_mates: MemberSet,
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
    pub(crate) service: Estimate,
    /// The requests that it has started, while the model shares hardware.
    pub(crate) given: Rate,
    /// A slowly fading record of its longest run.
    pub(crate) longest: f64,
    /// When it first answered.
    pub(crate) warm_since: Option<Nanos>,
    pub(crate) last_started: Nanos,
    pub(crate) last_finished: Nanos,
    pub(crate) errors_in_a_row: u32,
    /// When the hardware should be through with other models' runs, and whether they leave a new run no unit.
    pub(crate) others_done_at: Nanos,
    pub(crate) is_behind_others: bool,
    runs_behind_others: usize,
    /// Unit-time spent computing, up to `accounted_until`.
    busy: Nanos,
    accounted_until: Nanos,
}

impl Member {
    pub(crate) fn new(id: MemberId, all: &[MemberConfig]) -> Self {
        let config = all[id];
        let everyone = MemberId::first(all.len());
        Self {
            config,
            memory_mates: everyone.clone().filter(|&other| all[other].memory == config.memory).collect(),
            fault_mates: everyone.filter(|&other| all[other].domain == config.domain).collect(),
            rank: id.index(),
            status: Status::Compiling,
            recovery: Recovery::default(),
            paused: false,
            generation: 0,
            units: 1,
            runs: Vec::new(),
            free_slots: Vec::new(),
            service: Estimate::default(),
            given: Rate::default(),
            longest: 0.0,
            warm_since: None,
            last_started: 0,
            last_finished: 0,
            errors_in_a_row: 0,
            others_done_at: 0,
            is_behind_others: false,
            runs_behind_others: 0,
            busy: 0,
            accounted_until: 0,
        }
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
        self.runs.iter().any(|run| !run.is_scratch)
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
    pub(crate) fn start(&mut self, now: Nanos, request: Option<RequestId>) -> Run {
        self.account(now);
        let run = Run {
            slot: self.free_slots.pop().expect("a policy picks only a member with a free slot"),
            request,
            is_scratch: request.is_none(),
            overdue: false,
            is_behind_others: self.is_behind_others,
            issued: now,
            // Twice the forecast, since their times vary too.
            watched_from: now + 2 * self.others_done_at.saturating_sub(now),
            began: now,
        };
        self.runs_behind_others += usize::from(run.is_behind_others);
        self.last_started = now;
        self.runs.push(run);
        run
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

    /// The service time to plan with: a run that has taken far too long already is evidence too.
    pub(crate) fn pace(&self, now: Nanos) -> f64 {
        let elapsed = self.runs.first().map_or(0.0, |run| run.elapsed(now));
        if elapsed > 2.0 * self.service.mean { elapsed } else { self.service.mean }
    }

    fn time_left(&self, run: &Run, now: Nanos, pace: f64) -> f64 {
        let elapsed = run.elapsed(now);
        // A late run is not about to end just because it is late.
        (pace - elapsed).max((elapsed - self.service.mean) / 2.0).max(self.service.spread / 2.0)
    }

    /// How long from now until each unit is free of what it computes, and of other models' runs, soonest first.
    fn units_free_in(&self, now: Nanos, pace: f64) -> impl Iterator<Item = f64> {
        let others = self.others_done_at.saturating_sub(now) as f64;
        let idle = std::iter::repeat_n(0.0, self.units - self.computing().len());
        let own = idle.chain(self.computing().iter().map(move |run| self.time_left(run, now, pace)));
        own.map(move |time| time + others)
    }

    /// For how long its runs would keep all of the hardware busy.
    pub(crate) fn work_left(&self, now: Nanos) -> f64 {
        let pace = self.pace(now);
        let computing: f64 = self.computing().iter().map(|run| self.time_left(run, now, pace)).sum();
        (computing + (self.runs.len() - self.computing().len()) as f64 * pace) / self.units as f64
    }

    /// How long from now until it would finish one more request.
    pub(crate) fn finishes_next_in(&self, now: Nanos) -> f64 {
        let pace = self.pace(now);
        let waiting = self.runs.len() - self.computing().len();
        let free_in = self.units_free_in(now, pace).nth(waiting % self.units).unwrap_or_default();
        free_in + (waiting / self.units + 1) as f64 * pace
    }

    /// How many more requests it could finish within `time` from now.
    pub(crate) fn finishes_within(&self, now: Nanos, time: f64) -> usize {
        let pace = self.pace(now);
        let waiting = self.runs.len() - self.computing().len();
        let count = self.units_free_in(now, pace).map(|free_in| ((time - free_in) / pace) as usize);
        count.fold(0, usize::saturating_add).saturating_sub(waiting)
    }

    /// Requests a nanosecond with the hardware to itself, or infinity while that is unknown.
    pub(crate) fn rate(&self) -> f64 {
        self.units as f64 / self.service.mean
    }
}
