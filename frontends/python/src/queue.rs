//! What `AsyncInferQueue` runs on. Python's own threads take the results and call back, so ours never need the GIL.

use crate::model::Model;
use crate::request::Request;
use crate::{answer, bad_request, raise, waiting};
use pyo3::prelude::*;
use std::time::Duration;

#[pyclass(frozen, module = "infermux._native")]
pub struct Queue {
    inner: infermux::Queue<Py<PyAny>>,
    model: Py<Model>,
}

/// A context manager, so that Ctrl-C cannot lose it.
#[pyclass(module = "infermux._native")]
pub struct Place(Option<infermux::Place<Py<PyAny>>>);

/// A request's userdata, its answer or exception, and its place.
type Ended<'py> = (Py<PyAny>, Bound<'py, PyAny>, Place);

#[pymethods]
impl Queue {
    #[new]
    fn new(model: Py<Model>, limit: Option<usize>) -> Self {
        Self { inner: model.get().inner.queue(limit), model }
    }

    fn limit(&self) -> usize {
        self.inner.limit()
    }

    fn taken(&self) -> PyResult<usize> {
        self.inner.taken().map_err(raise)
    }

    fn reserve(&self, py: Python) -> PyResult<Place> {
        let reserve = |slice| self.inner.reserve(slice).transpose();
        let place = match reserve(Duration::ZERO) {
            None => waiting::until(py, Duration::MAX, reserve)?,
            place => place,
        };
        place.transpose().map(Place).map_err(raise)
    }

    fn reserve_now(&self) -> PyResult<Place> {
        self.inner.reserve_now().map(Some).map(Place).map_err(raise)
    }

    /// A request that has ended, unless none does in time.
    fn next<'py>(&self, py: Python<'py>, seconds: f64) -> PyResult<Option<Ended<'py>>> {
        let timeout = waiting::duration(seconds)?;
        let next = py.detach(|| self.inner.next_timeout(timeout)).map_err(raise)?;
        let Some((userdata, ending, place)) = next else { return Ok(None) };
        Ok(Some((userdata, answer::outcome(py, ending, &self.model.get().inner)?, Place(Some(place)))))
    }

    fn wait_until_empty(&self, py: Python, seconds: f64) -> PyResult<()> {
        let has_emptied = |slice| Some(self.inner.wait_until_empty(slice)).filter(|result| *result != Ok(false));
        waiting::until(py, waiting::duration(seconds)?, has_emptied)?.transpose().map(drop).map_err(raise)
    }
}

#[pymethods]
impl Place {
    fn start(&mut self, py: Python, request: &Request, userdata: Py<PyAny>) -> PyResult<()> {
        let place = self.0.take().ok_or_else(|| raise(bad_request("this place in the queue has already been used")))?;
        request.take(py).map(|request| place.start(request, userdata))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&mut self, _exception: &Bound<PyAny>) {
        self.0 = None;
    }
}
