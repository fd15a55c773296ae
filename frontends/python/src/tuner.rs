use crate::model::Model;
use crate::request::Request;
use crate::{bad_request, raise, waiting};
use infermux::TuningProgress;
use pyo3::prelude::*;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[pyclass(frozen, module = "infermux._native")]
pub struct Tuner {
    /// `None` once it has begun to run.
    inner: Mutex<Option<infermux::Tuner>>,
    /// The latest, and whether it is to stop.
    shared: Arc<Mutex<(Option<TuningProgress>, bool)>>,
}

#[derive(IntoPyObject)]
struct Trial {
    device: String,
    simulated: bool,
    source: String,
    precision: Option<String>,
    rate: Option<f64>,
    difference: Option<f64>,
    chosen: bool,
    outcome: String,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[pymethods]
impl Tuner {
    #[new]
    fn new(model: &Model) -> Self {
        Self { inner: Mutex::new(Some(model.inner.tuner())), shared: Arc::default() }
    }

    /// Returns whether it has room for more.
    fn add_sample(&self, py: Python, request: &Request) -> PyResult<bool> {
        let request = request.take(py)?;
        let added = lock(&self.inner).as_mut().map(|tuner| tuner.add_sample(request).map(|()| !tuner.is_full()));
        added.unwrap_or_else(|| Err(bad_request("tuning has already begun"))).map_err(raise)
    }

    /// How many versions are done, how many there are, and what is being done.
    fn progress(&self) -> Option<(usize, usize, String)> {
        lock(&self.shared).0.clone().map(|it| (it.done, it.total, it.step))
    }

    /// The rows, and the same as a table. Ctrl-C stops it.
    fn run(&self, py: Python) -> PyResult<(Vec<Trial>, String)> {
        let tuner = lock(&self.inner).take();
        let (tuner, shared) =
            (tuner.ok_or_else(|| raise(bad_request("tuning has already begun")))?, self.shared.clone());
        let follow = move |progress: &TuningProgress| {
            let (latest, must_stop) = &mut *lock(&shared);
            *latest = Some(progress.clone());
            !*must_stop
        };
        let tuning = waiting::aside(py, move || tuner.run(follow)).inspect_err(|_| lock(&self.shared).1 = true)?;
        let table = tuning.to_string();
        let row = |trial: infermux::Trial| Trial {
            device: trial.device,
            simulated: trial.simulated,
            source: trial.source,
            precision: trial.precision.map(|precision| precision.to_string()),
            rate: trial.rate,
            difference: trial.difference,
            chosen: trial.chosen,
            outcome: trial.outcome,
        };
        Ok((tuning.trials.into_iter().map(row).collect(), table))
    }
}
