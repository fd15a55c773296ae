//! Makes the choice among engines, precisions and files now, and not as the budget allows.

use super::{Model, Request};
use crate::buffers::Filling;
use crate::loading::LoadedModel;
use crate::report::{Tuning, TuningProgress};
use crate::workers;
use infermux_runtime::{Inputs as _, Tensor};
use infermux_sched::{CandidateId, CandidateSet, State};
use infermux_types::{ErrorKind, Hint, Result, bail, error};
use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(100);

/// Collects samples for [`Model::tune`], for a caller that fills requests itself or shows progress.
pub struct Tuner {
    model: Model,
    /// Each has the inputs that its request gave.
    samples: Vec<Vec<(usize, Arc<Tensor>)>>,
}

/// Puts the budget back, however tuning ends.
struct Unbudgeted<'a>(&'a LoadedModel);

impl Drop for Unbudgeted<'_> {
    fn drop(&mut self) {
        self.0.dispatch.end_tuning();
    }
}

impl Model {
    /// Times and verifies every candidate on these samples, serves with the best, and remembers it for later processes.
    ///
    /// Each sample holds the model's inputs in order. They should be typical requests; only the first 64 are used.
    ///
    /// ```no_run
    /// # use infermux_multi as infermux;
    /// # fn f(model: infermux::Model, photos: Vec<infermux_runtime::Tensor>) -> infermux_types::Result<()> {
    /// println!("{}", model.tune(photos.into_iter().map(|photo| [photo]))?);
    /// # Ok(()) }
    /// ```
    pub fn tune<I>(&self, samples: I) -> Result<Tuning>
    where
        I: IntoIterator<Item: IntoIterator<Item: Into<Arc<Tensor>>>>,
    {
        let mut tuner = self.tuner();
        for sample in samples.into_iter().take(Tuner::MOST_SAMPLES) {
            let mut request = self.request()?;
            sample.into_iter().enumerate().try_for_each(|(index, tensor)| request.set_input(index, tensor))?;
            tuner.add_sample(request)?;
        }
        tuner.run(|_| true)
    }

    /// The same, in steps.
    pub fn tuner(&self) -> Tuner {
        Tuner { model: self.clone(), samples: Vec::new() }
    }
}

impl Tuner {
    /// Each lower precision runs every sample, so more would only take longer.
    pub const MOST_SAMPLES: usize = 64;

    /// Whether it has all the samples that it will use.
    pub fn is_full(&self) -> bool {
        self.samples.len() >= Self::MOST_SAMPLES
    }

    /// Copies the inputs of one of the model's requests, which has been filled.
    pub fn add_sample(&mut self, request: Request) -> Result<()> {
        if !request.belongs_to(self.model.live()?) {
            bail!(
                BadRequest,
                "this sample is a request for another model: make samples with the model that is being tuned"
            );
        }
        let inputs = request.submission.lease.inputs();
        let given = inputs.each.iter().enumerate().filter(|(_, it)| it.own.is_some() || it.filling == Filling::Now);
        let copy = |(index, _)| workers::copy_to_host(inputs.tensor(index)).map(|copy| (index, Arc::new(copy)));
        if !self.is_full() {
            self.samples.push(given.map(copy).collect::<Result<_>>()?);
        }
        Ok(())
    }

    /// Tunes, and calls `progress` after each request. Once that returns false, it fails with `Cancelled`.
    pub fn run(self, mut progress: impl FnMut(&TuningProgress) -> bool) -> Result<Tuning> {
        let model = self.model.live()?;
        let described = model.described();
        if self.samples.is_empty() {
            bail!(BadRequest, "tuning needs at least one sample, and should have a dozen or more");
        }
        if let Some(paused) = model.dispatch.candidates_in(State::Paused).first() {
            bail!(BadConfig, "a model cannot be tuned while {} is paused", described.candidates[paused].label);
        }
        let total = described.versions().filter(|&id| !described.candidates[id].config.only_stands_by).count();
        let mut tried = CandidateSet::EMPTY;
        let mut report = |on_trial: Option<CandidateId>, otherwise: &str| {
            on_trial.inspect(|&id| tried.set(described.version_of(id), true));
            let name = |id: CandidateId| {
                format!("{}, {}", described.candidates[id].label, described.candidates[id].describe_version())
            };
            let step = on_trial.map_or_else(|| otherwise.into(), name);
            let goes_on = progress(&TuningProgress { done: tried.len().min(total.saturating_sub(1)), total, step });
            goes_on.then_some(()).ok_or_else(|| error!(Cancelled, "tuning was stopped"))
        };
        let has_compiled = || model.dispatch.candidates_in(State::Compiling).is_empty();
        while !has_compiled() {
            report(None, "compiling")?;
            model.dispatch.outlets.changed.wait_until(Some(Instant::now() + POLL), has_compiled);
        }
        model.forget_conversions();
        for (index, sample) in self.samples.iter().enumerate() {
            let mut request = self.model.request()?;
            fill(sample, CandidateSet::ALL, &mut request)?;
            request.run().map_err(|failed| failed.error().clone().about(format_args!("sample {}", index + 1)))?;
            report(None, "running the samples")?;
        }
        let load = &model.dispatch.outlets.load;
        load.was_busy.store(false, Relaxed);
        let _unbudgeted = Unbudgeted(model);
        model.dispatch.begin_tuning(self.different_samples());
        let firsts = described.listed().filter(|&id| described.candidates[id].config.competitors.first() == Some(id));
        for first in firsts {
            self.race(first, &mut |on_trial| report(on_trial, "timing"))?;
            if let Err(why) = model.save_race(first) {
                tracing::warn!("the choice of engine cannot be saved, so it holds only for this process: {why}");
            }
        }
        if load.was_busy.load(Relaxed) {
            tracing::warn!(
                "other programs were using the CPU during tuning, so a slightly faster engine may have been missed"
            );
        }
        Ok(model.dispatch.tuning())
    }

    fn different_samples(&self) -> usize {
        let required = self.model.inputs().len();
        let identity = |sample: &Vec<(usize, Arc<Tensor>)>| {
            let inputs = sample.iter().filter(|(index, _)| *index < required).map(|(_, tensor)| &**tensor);
            workers::identity(&Vec::from_iter(inputs))
        };
        HashSet::<u64>::from_iter(self.samples.iter().filter_map(identity)).len()
    }

    /// Sends the samples in turn to one piece of hardware, as the hint says that requests will come, until it has a winner.
    fn race(&self, first: CandidateId, report: &mut dyn FnMut(Option<CandidateId>) -> Result<()>) -> Result<()> {
        let model = self.model.loaded();
        let (candidate, is_decided) = (&model.described().candidates[first], Cell::new(false));
        // Only some answers are kept for checking, and in a fixed order those could always be the same ones.
        let mut random = fastrand::Rng::with_seed(0);
        let shuffled = std::iter::repeat_with(move || {
            let mut round = Vec::from_iter(&self.samples);
            random.shuffle(&mut round);
            round
        });
        let samples = shuffled.flatten().take_while(|_| !is_decided.get());
        let fill = |sample: &Vec<_>, request: &mut Request| fill(sample, candidate.config.competitors, request);
        let alone = |sample| {
            let mut request = self.model.request()?;
            fill(sample, &mut request)?;
            request.run()
        };
        let results: Box<dyn Iterator<Item = _>> = match model.described().options.hint {
            Hint::Latency => Box::new(samples.map(alone)),
            _ => Box::new(self.model.map_with(samples, fill)),
        };
        for result in results {
            let (has_ended, on_trial) = model.dispatch.state_of_race(first);
            match result {
                Ok(_) => is_decided.set(is_decided.get() || has_ended),
                Err(failed) if matches!(failed.kind(), ErrorKind::Cancelled | ErrorKind::Exhausted) => {
                    return Err(failed.into());
                }
                // Other hardware has answered each sample.
                Err(failed) if !is_decided.replace(true) => {
                    tracing::warn!("{} could not be tuned: {failed}", candidate.label)
                }
                Err(_) => {}
            }
            report(on_trial)?;
        }
        Ok(())
    }
}

fn fill(sample: &[(usize, Arc<Tensor>)], allowed: CandidateSet, request: &mut Request) -> Result<()> {
    (request.submission.allowed, request.submission.deadline) = (allowed, None);
    sample.iter().try_for_each(|(index, tensor)| request.set_input(*index, tensor.clone()))
}
