//! A race's progress as it is stored, with candidates by name.

use super::Recalled;
use crate::setup::candidate::Candidate;
use infermux_sched::{CandidateId, CandidateSet, MILLISECOND, Progress, Showing, Traffic, Verdict};
use infermux_types::Shape;
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub(super) const FORMAT: u32 = 2;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) winner: Name,
    /// What the winner was compiled for, if that was one shape.
    pub(super) shapes: Option<Vec<(String, Vec<usize>)>>,
    /// The hash of the winner's file, if that was converted.
    pub(super) converted: Option<String>,
    pub(super) compile_ms: Option<u64>,
    /// The traffic that it won on.
    pub(super) suited_workers: usize,
    pub(super) steady_shape: Option<u64>,
    pub(super) size: f64,
    pub(super) decided: bool,
    pub(super) tried: Vec<Name>,
    pub(super) savings_ms: i64,
    pub(super) versions: Vec<Standing>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Name {
    pub(super) device: String,
    pub(super) version: String,
    /// `None` if its workers share their threads, or are as the user set them.
    pub(super) workers: Option<usize>,
    pub(super) one_shape: bool,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Standing {
    pub(super) device: String,
    pub(super) version: String,
    pub(super) rate: Option<f64>,
    pub(super) difference: Option<f64>,
    pub(super) differs: bool,
}

impl Name {
    fn of(Candidate { label, version, config, .. }: &Candidate) -> Self {
        let workers = config.workers.filter(|_| !config.shares_threads);
        Self { device: label.clone(), version: version.key(), workers, one_shape: config.is_for_one_shape }
    }
}

/// To six figures, which JSON gives back exactly.
fn rounded(figure: f64) -> Option<f64> {
    format!("{figure:.5e}").parse().ok().filter(|figure: &f64| figure.is_finite())
}

impl Record {
    pub(super) fn new(candidates: &[Candidate], recalled: Recalled, converted: Option<String>) -> Self {
        let Recalled { progress, shapes, compile_time, showings } = recalled;
        let Progress { winner, only_shape, traffic, tried, is_decided, savings } = progress;
        let standing = |(id, Showing { verdict, rate, difference }): (CandidateId, Showing)| Standing {
            device: candidates[id].label.clone(),
            version: candidates[id].version.key(),
            rate: rate.and_then(rounded),
            difference: difference.and_then(rounded),
            differs: verdict == Some(Verdict::Differs),
        };
        Self {
            winner: Name::of(&candidates[winner]),
            shapes: only_shape.map(|_| shapes.into_iter().map(|(name, shape)| (name, shape.to_vec())).collect()),
            converted,
            compile_ms: compile_time.map(|time| time.as_millis() as u64),
            suited_workers: traffic.workers,
            steady_shape: only_shape.or(traffic.shape),
            size: traffic.size.round(),
            decided: is_decided,
            tried: tried.iter().map(|id| Name::of(&candidates[id])).collect(),
            savings_ms: (savings / MILLISECOND as f64) as i64,
            versions: showings.into_iter().map(standing).collect(),
        }
    }

    /// `None` if it names a version that the model does not have.
    pub(super) fn recall(&self, candidates: &[Candidate], competitors: CandidateSet) -> Option<Recalled> {
        let names = Vec::from_iter(competitors.iter().map(|id| (id, Name::of(&candidates[id]))));
        let exactly = |wanted: &Name| names.iter().find(|(_, name)| name == wanted).map(|(id, _)| *id);
        let of_version = |device: &str, version: &str, one_shape: bool| {
            let is_it = |name: &Name| (&*name.device, &*name.version, name.one_shape) == (device, version, one_shape);
            names.iter().find(|(_, name)| is_it(name)).map(|(id, _)| *id)
        };
        let Name { device, version, one_shape, .. } = &self.winner;
        let winner = exactly(&self.winner).or_else(|| of_version(device, version, *one_shape))?;
        let only_shape = if *one_shape { Some(self.steady_shape?) } else { None };
        let shape = |(name, shape): &(String, Vec<usize>)| Some((name.clone(), Shape::new(shape).ok()?));
        let shapes = match &self.shapes {
            Some(shapes) => shapes.iter().map(shape).collect::<Option<_>>()?,
            None => candidates[winner].args.shapes.clone(),
        };
        let showing = |&Standing { ref device, ref version, rate, difference, differs }: &Standing| {
            let verdict = differs.then_some(Verdict::Differs);
            Some((of_version(device, version, false)?, Showing { verdict, rate, difference }))
        };
        let showings = self.versions.iter().map(showing).collect::<Option<_>>()?;
        let progress = Progress {
            winner,
            only_shape,
            traffic: Traffic { workers: self.suited_workers, shape: self.steady_shape, size: self.size },
            tried: self.tried.iter().filter_map(exactly).collect(),
            is_decided: self.decided,
            savings: self.savings_ms as f64 * MILLISECOND as f64,
        };
        Some(Recalled { progress, shapes, compile_time: self.compile_ms.map(Duration::from_millis), showings })
    }
}
