//! What `Model.map` runs on. Python reads the items itself, since a thread that is in Python code when the interpreter
//! exits is unwound, which no Rust frame may be.

use crate::model::Model;
use crate::request::Request;
use crate::{answer, bad_request, error_of, raise, waiting};
use pyo3::prelude::*;
use std::time::Duration;

#[pyclass(module = "infermux._native")]
pub struct Pipeline {
    inner: infermux::Pipeline,
    model: Py<Model>,
}

#[pymethods]
impl Pipeline {
    #[new]
    fn new(model: Py<Model>) -> Self {
        Self { inner: model.get().inner.pipeline(), model }
    }

    fn wants_item(&mut self) -> bool {
        self.inner.wants_item()
    }

    fn is_empty(&self) -> bool {
        self.inner.is_empty()
    }

    fn push(&mut self, py: Python, request: &Request) -> PyResult<()> {
        request.take(py).map(|request| self.inner.push(Ok(request)))
    }

    fn push_error(&mut self, kind: &str, message: &str) {
        self.inner.push(Err(error_of(kind, message).into()));
    }

    /// The oldest request's answer or exception.
    fn pop<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        if !self.inner.wait_timeout(Duration::ZERO) {
            waiting::within(py, Duration::MAX, |slice| self.inner.wait_timeout(slice))?;
        }
        let ending = self.inner.pop().ok_or_else(|| raise(bad_request("the pipeline is empty")))?;
        answer::outcome(py, ending, &self.model.get().inner)
    }

    /// Cancels what is in it.
    fn clear(&mut self) {
        self.inner = self.model.get().inner.pipeline();
    }
}
