//! Times an entrant against the holder. They take turns at the real requests, so that timing costs only their
//! difference, and a change in the machine's speed falls on both.

use crate::candidate::Candidate;
use crate::{MILLISECOND, Nanos};

/// A heat has this many runs, one for each request that runs at once, and this much time or the most runs.
const LEAST_RUNS: usize = 2;
const LEAST_TIME: f64 = 80.0 * MILLISECOND as f64;
const MOST_RUNS: usize = 512;
/// A close race costs nothing but memory, and so may go on for this many pairs of heats.
const MOST_PAIRS: usize = 12;
/// How far the logarithm of one pair's ratio is taken to stray, and how many pairs that belief is worth.
const USUAL_NOISE: f64 = 0.1;
const BELIEF: f64 = 2.0;
/// By how many standard errors an entrant must win, or lose, before the last pair.
const SURE_BY: f64 = 2.2;
/// Among equals, the holder stays.
const WORTH_A_CHANGE: f64 = 1.015;
/// One pair is enough to lose by this ratio, and a few runs by the second.
const FAR_WORSE: f64 = 0.65;
const HOPELESS: f64 = 0.4;
const RUNS_TO_BE_HOPELESS: usize = 8;

#[derive(Clone, Copy, Debug)]
struct Lap {
    size: f64,
    time: f64,
}

#[derive(Debug, Default)]
pub(super) struct Heats {
    pub(super) is_entrants_turn: bool,
    /// The holder's runs in this pair, and the entrant's.
    holders: Vec<Lap>,
    entrants: Vec<Lap>,
    time: f64,
    /// The logarithm of the entrant's rate over the holder's, in each pair.
    ratios: Vec<f64>,
    holders_rates: f64,
}

/// Rates are in typical requests a nanosecond.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outcome {
    pub(super) holders_rate: f64,
    pub(super) entrants_rate: f64,
    pub(super) entrant_wins: bool,
}

/// From the median time, in which each run counts as much as it weighs on the holder.
fn rate(laps: &[Lap], holder: &Candidate, at_once: f64) -> f64 {
    let weight = |lap: &Lap| holder.curve.weight(lap.size);
    let mut speeds: Vec<_> = laps.iter().map(|lap| (lap.time / weight(lap), weight(lap))).collect();
    speeds.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut half = laps.iter().map(weight).sum::<f64>() / 2.0;
    let median = speeds.iter().find(|(_, weight)| {
        half -= weight;
        half <= 0.0
    });
    at_once / (median.map_or(1.0, |(time, _)| time.max(1.0)) * holder.typical * holder.economy)
}

impl Heats {
    /// Takes in a run of whichever has its turn. `parallel` requests could be running at once.
    pub(super) fn add(
        &mut self,
        size: f64,
        time: Nanos,
        parallel: f64,
        holder: &Candidate,
        entrant: &Candidate,
    ) -> Option<Outcome> {
        let at_once = |candidate: &Candidate| parallel.clamp(1.0, candidate.units as f64);
        let (laps, runner) = match self.is_entrants_turn {
            true => (&mut self.entrants, entrant),
            false => (&mut self.holders, holder),
        };
        laps.push(Lap { size, time: time as f64 });
        let count = laps.len();
        self.time += time as f64 / at_once(runner);
        let has_enough = count >= LEAST_RUNS.max(at_once(runner).round() as usize);
        let is_over = has_enough && (self.time >= LEAST_TIME || count >= MOST_RUNS);
        let rates = || [rate(&self.holders, holder, at_once(holder)), rate(&self.entrants, holder, at_once(entrant))];
        let is_hopeless = |[holders, entrants]: [f64; 2]| entrants < HOPELESS * holders;
        let is_cut_short = self.is_entrants_turn && count == RUNS_TO_BE_HOPELESS && is_hopeless(rates());
        if !is_over && !is_cut_short {
            return None;
        }
        let pair = self.is_entrants_turn.then(rates);
        self.time = 0.0;
        self.is_entrants_turn ^= true;
        let [holders_rate, entrants_rate] = pair?;
        self.holders.clear();
        self.entrants.clear();
        self.holders_rates += holders_rate;
        self.ratios.push((entrants_rate / holders_rate).ln());
        self.outcome()
    }

    fn outcome(&self) -> Option<Outcome> {
        let pairs = self.ratios.len() as f64;
        let mean = self.ratios.iter().sum::<f64>() / pairs;
        let squares: f64 = self.ratios.iter().map(|ratio| (ratio - mean).powi(2)).sum();
        let error = ((squares + BELIEF * USUAL_NOISE * USUAL_NOISE) / (pairs - 1.0 + BELIEF) / pairs).sqrt();
        let gain = mean - WORTH_A_CHANGE.ln();
        let is_sure = pairs > 1.0 && gain.abs() > SURE_BY * error || pairs == 1.0 && mean < FAR_WORSE.ln();
        let holders_rate = self.holders_rates / pairs;
        let outcome = Outcome { holders_rate, entrants_rate: holders_rate * mean.exp(), entrant_wins: gain > 0.0 };
        (is_sure || self.ratios.len() == MOST_PAIRS).then_some(outcome)
    }
}
