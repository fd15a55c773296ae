//! Learns how devices slow one another, from the runs that happen anyway.
//!
//! The logarithm of a device's service time, over the run's weight, is taken to be its time alone plus one term for each other device, in
//! proportion to how much of the run that device was busy. A Kalman filter tracks the terms and how sure they are, so
//! that the tuner can skip a trial that cannot win, and seek out one that might.

use crate::cost::Timing;
use crate::view::View;
use crate::{CandidateId, CandidateSet, MILLISECOND, Nanos, SECOND};

// These were tuned on the first 300 random machines of `tests/virtual_clock`, and checked on 1,000 others.
/// Before any evidence, one device slows another by a factor of up to about e^0.3.
const PRIOR_VARIANCE: f64 = 0.3 * 0.3;
/// A device that one neighbour slows is likely to be slowed by the others too.
const PRIOR_CORRELATION: f64 = 0.4;
/// How fast a device's own speed, and its contention, may drift: variance for each second that it is busy.
const SPEED_DRIFT: f64 = 0.01 * 0.01;
const CONTENTION_DRIFT: f64 = 0.02 * 0.02;
/// A sample counts as a surprise when it is this many deviations off, and off by at least this factor.
const SURPRISE_DEVIATIONS: f64 = 4.0;
const SURPRISE_FACTOR: f64 = 1.4;
/// Quick runs are pooled over this much time for each device, so that the filter costs nothing beside them.
const POOLED_FOR_EACH: f64 = MILLISECOND as f64 / 4.0;
/// How many updates back a run's company is followed.
const SPANS: usize = 16;

#[derive(Debug)]
pub(super) struct Contention {
    filters: Vec<Filter>,
    busy: CandidateSet,
    /// When each device last became busy.
    busy_since: Vec<Nanos>,
    now: Nanos,
}

#[derive(Clone, Debug)]
struct Filter {
    /// The device's own entry is its time alone; each other is what that device adds.
    terms: Vec<f64>,
    covariance: Vec<f64>,
    noise: f64,
    updates: u32,
    /// How long each device has been busy beside this one, and the runs, since the last update.
    overlap: Vec<f64>,
    /// What `overlap` was at the last few updates, latest first. On a device with several units a run spans them.
    earlier: Vec<f64>,
    /// Devices that are both still busy have overlapped since then, or later, and that is not yet in `overlap`.
    cleared_at: Nanos,
    total_service: f64,
    total_weight: f64,
    runs: u32,
    /// The overlap shares of the last sample that fitted, and the error of a surprise that awaits a second one.
    usual_shares: Vec<f64>,
    surprise: Option<f64>,
}

/// The factor by which one device's being busy lengthens another's runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slowdown {
    pub(crate) logarithm: f64,
    pub(crate) deviation: f64,
}

/// A service time, and by what share the device may well be faster than that.
#[derive(Clone, Copy, Debug)]
pub(super) struct Prediction {
    pub(super) service: f64,
    pub(super) doubt: f64,
}

impl Contention {
    pub(super) fn new(count: usize) -> Self {
        let filter = Filter {
            terms: vec![0.0; count],
            covariance: Vec::new(),
            noise: 0.1 * 0.1,
            updates: 0,
            overlap: vec![0.0; count],
            earlier: Vec::new(),
            cleared_at: 0,
            total_service: 0.0,
            total_weight: 0.0,
            runs: 0,
            usual_shares: vec![0.0; count],
            surprise: None,
        };
        Self { filters: vec![filter; count], busy: CandidateSet::EMPTY, busy_since: vec![0; count], now: 0 }
    }

    /// These devices have been busy from the last call until `now`.
    pub(super) fn advance(&mut self, now: Nanos, busy: CandidateSet) {
        for candidate in (self.busy - busy).iter() {
            self.busy.iter().for_each(|other| self.add_overlap(candidate, other));
            self.busy.set(candidate, false);
            self.busy.iter().for_each(|other| self.add_overlap(other, candidate));
        }
        (busy - self.busy).iter().for_each(|candidate| self.busy_since[candidate] = self.now);
        self.busy = busy;
        self.now = now;
    }

    fn add_overlap(&mut self, candidate: CandidateId, other: CandidateId) {
        let filter = &mut self.filters[candidate];
        filter.overlap[other] +=
            (self.now - filter.cleared_at.max(self.busy_since[candidate]).max(self.busy_since[other])) as f64;
    }

    /// Takes in a run, and returns whether the device's speed has changed.
    pub(super) fn observe(&mut self, view: View, timing: Timing) -> bool {
        let filter = &mut self.filters[timing.candidate];
        filter.total_service += timing.service;
        filter.total_weight += timing.weight;
        filter.runs += 1;
        // The first run is often cold.
        let is_cold = filter.updates == 0 && view.cost(timing.candidate).base().samples() == 1;
        let devices = (view.candidates().all() - view.candidates().extras()).len();
        if !is_cold && filter.total_service < devices as f64 * POOLED_FOR_EACH {
            return false;
        }
        if self.busy.has(timing.candidate) {
            self.busy.iter().for_each(|other| self.add_overlap(timing.candidate, other));
        }
        let filter = &mut self.filters[timing.candidate];
        filter.reach_back(timing.candidate.index(), view.units(timing.candidate));
        let changed = !is_cold && filter.overlap[timing.candidate] > 0.0 && filter.update(timing.candidate.index());
        filter.overlap.fill(0.0);
        filter.total_service = 0.0;
        filter.total_weight = 0.0;
        filter.runs = 0;
        filter.cleared_at = self.now;
        changed
    }

    /// How long `candidate` would take while all of `together` are busy.
    pub(super) fn service(&self, view: View, candidate: CandidateId, together: CandidateSet) -> f64 {
        let filter = &self.filters[candidate];
        if filter.updates == 0 {
            return view.cost(candidate).usual();
        }
        // The filter tracks the mean of the logarithm, which lies below the logarithm of the mean.
        (filter.terms[candidate] + filter.slowdown(candidate, together) + filter.noise / 2.0).exp()
            * view.cost(candidate).usual_weight()
    }

    /// The same with its doubt, which costs the square of the devices.
    pub(super) fn predict(&self, view: View, candidate: CandidateId, together: CandidateSet) -> Prediction {
        let (filter, service) = (&self.filters[candidate], self.service(view, candidate, together));
        if filter.updates == 0 {
            return Prediction { service, doubt: PRIOR_VARIANCE.sqrt() };
        }
        let all = together | CandidateSet::only(candidate);
        let count = self.filters.len();
        let variance: f64 =
            all.iter().map(|a| all.iter().map(|b| filter.covariance[a.index() * count + b.index()]).sum::<f64>()).sum();
        // No company makes a device faster than it is alone.
        let best_case = filter.slowdown(candidate, together).max(0.0)
            + filter.covariance[candidate.index() * (count + 1)].max(0.0).sqrt();
        Prediction { service, doubt: variance.max(0.0).sqrt().min(best_case).exp_m1() }
    }

    pub(super) fn slowdown(&self, culprit: CandidateId, victim: CandidateId) -> Option<Slowdown> {
        let filter = &self.filters[victim];
        let variance = filter.covariance.get(culprit.index() * (self.filters.len() + 1))?;
        Some(Slowdown { logarithm: filter.terms[culprit], deviation: variance.max(0.0).sqrt() })
    }

    /// The share of its speed that `victim` seems to lose while `culprit` is busy.
    pub(super) fn likely_harm(&self, culprit: CandidateId, victim: CandidateId) -> f64 {
        self.slowdown(culprit, victim).map_or(0.0, |by| -(-by.logarithm).exp_m1())
    }

    /// The share of its speed that `victim` surely loses while `culprit` is busy.
    pub(super) fn proven_harm(&self, culprit: CandidateId, victim: CandidateId) -> f64 {
        self.slowdown(culprit, victim).map_or(0.0, |by| 1.0 - (2.0 * by.deviation - by.logarithm).min(0.0).exp())
    }
}

impl Filter {
    fn slowdown(&self, own: CandidateId, together: CandidateSet) -> f64 {
        (together - CandidateSet::only(own)).iter().map(|other| self.terms[other]).sum()
    }

    /// Extends `overlap` back to when the run began, and keeps what it was for the runs that are still going.
    fn reach_back(&mut self, own: usize, units: usize) {
        let count = self.overlap.len();
        let service = self.total_service / f64::from(self.runs);
        self.earlier.resize(count * units.clamp(1, SPANS), 0.0);
        self.earlier.rotate_right(count);
        self.earlier[..count].copy_from_slice(&self.overlap);
        for span in self.earlier.chunks(count).skip(1).filter(|span| span[own] > 0.0) {
            let share = ((service - self.overlap[own]) / span[own]).clamp(0.0, 1.0);
            self.overlap.iter_mut().zip(span).for_each(|(overlap, earlier)| *overlap += share * earlier);
        }
    }

    fn update(&mut self, own: usize) -> bool {
        let count = self.terms.len();
        let busy = self.overlap[own];
        let observed = (self.total_service / self.total_weight).max(1.0).ln();
        self.overlap.iter_mut().for_each(|overlap| *overlap /= busy);
        if self.updates == 0 {
            let prior = |(row, column): (usize, usize)| match (row == own, column == own) {
                (true, true) => 10.0,
                (false, false) if row == column => PRIOR_VARIANCE,
                (false, false) => PRIOR_VARIANCE * PRIOR_CORRELATION,
                _ => 0.0,
            };
            self.covariance = (0..count * count).map(|entry| prior((entry / count, entry % count))).collect();
            self.terms[own] = observed;
        }
        for i in 0..count {
            let variance = &mut self.covariance[i * count + i];
            let drift = if i == own {
                SPEED_DRIFT
            } else if *variance < PRIOR_VARIANCE {
                CONTENTION_DRIFT
            } else {
                0.0
            };
            *variance += drift * busy / SECOND as f64;
        }
        let error = observed - dot(&self.terms, &self.overlap);
        let (mut gain, mut variance) = self.gain();
        let is_surprise = error.abs() > (SURPRISE_DEVIATIONS * variance.sqrt()).max(SURPRISE_FACTOR.ln());
        let earlier = std::mem::replace(&mut self.surprise, is_surprise.then_some(error));
        if is_surprise {
            if earlier.is_none_or(|earlier| earlier.signum() != error.signum()) {
                self.noise *= 1.2;
                return false;
            }
            // Either its own speed has changed, or a change of company matters more than we thought possible.
            self.surprise = None;
            for i in 0..count {
                let change = if i == own { 1.0 } else { (self.overlap[i] - self.usual_shares[i]).powi(2) / 16.0 };
                self.covariance[i * count + i] += change * error * error * 4.0;
            }
            (gain, variance) = self.gain();
        } else {
            let weight = 1.0 / f64::from(self.updates.min(28) + 4);
            self.noise = (self.noise + weight * (error * error * self.noise / variance - self.noise)).max(0.01 * 0.01);
        }
        for (i, row) in self.covariance.chunks_mut(count).enumerate() {
            self.terms[i] += gain[i] * error / variance;
            row.iter_mut().zip(gain).for_each(|(entry, other)| *entry -= gain[i] * other / variance);
        }
        self.usual_shares.copy_from_slice(&self.overlap);
        self.updates = self.updates.saturating_add(1);
        is_surprise
    }

    /// How each term varies with this sample, and the variance expected of its error.
    fn gain(&self) -> ([f64; crate::MAX_CANDIDATES], f64) {
        let mut gain = [0.0; crate::MAX_CANDIDATES];
        gain.iter_mut()
            .zip(self.covariance.chunks(self.terms.len()))
            .for_each(|(gain, row)| *gain = dot(row, &self.overlap));
        (gain, dot(&gain, &self.overlap).max(0.0) + self.noise)
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
