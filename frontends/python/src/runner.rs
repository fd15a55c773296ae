//! `InferenceSession.run` in one call, for a feed that needs no conversion.

use crate::arrays::{self, Plain};
use crate::model::Model;
use crate::{answer, raise, waiting};
use infermux::{Completed, DType, Error, ErrorKind, Pending, Request};
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use std::sync::atomic::Ordering::SeqCst;

/// From this size, to use memory where it lies is quicker than to copy it.
const LARGE: usize = 32 << 10;

#[pyclass(frozen, module = "infermux._native")]
pub struct Runner {
    model: Py<Model>,
    inputs: Vec<(Py<PyString>, Py<PyArrayDescr>)>,
    outputs: Vec<Py<PyArrayDescr>>,
    /// Makes Python's values of strings, sequences and maps.
    convert: Py<PyAny>,
    lends_ordinary_memory: bool,
}

impl Runner {
    /// `None` unless the feed is just the inputs, each as a plain array.
    fn fill(&self, feed: &Bound<PyDict>) -> PyResult<Option<Request>> {
        let (py, model) = (feed.py(), &self.model.get().inner);
        if feed.len() != self.inputs.len() {
            return Ok(None);
        }
        let mut request = match model.try_request() {
            Err(error) if error.kind() == ErrorKind::Exhausted => py.detach(|| model.request()),
            other => other,
        }
        .map_err(raise)?;
        request.set_zeroing(false);
        let mut copied = 0;
        for (index, ((name, dtype), spec)) in self.inputs.iter().zip(model.inputs()).enumerate() {
            let array = feed.get_item(name)?.filter(|_| spec.dtype() != DType::String);
            let Some(array) = array.and_then(|array| Plain::of(array, dtype.bind(py))) else { return Ok(None) };
            if array.bytes >= LARGE
                && self.lends_ordinary_memory
                && let Some(tensor) = array.to_tensor(spec.dtype())
            {
                tensor.and_then(|tensor| request.set_input(index, tensor)).map_err(raise)?;
                continue;
            }
            let (lent, contents) = (request.input_bytes_mut(index, array.shape()).map_err(raise)?, array.contents());
            let mut copy = || lent.copy_from_slice(contents);
            if array.bytes >= LARGE {
                py.detach(copy)
            } else {
                copy()
            }
            copied += array.bytes;
        }
        if copied > 0 {
            model.count_copied(copied as u64);
        }
        Ok(Some(request))
    }

    fn finish(&self, py: Python, request: Request, options: Option<&Bound<PyAny>>) -> PyResult<Completed> {
        // A thread that is computing cannot watch the `terminate` flag.
        let (callers, may_run_here) = (&self.model.get().callers, options.is_none());
        let pending: Pending = py.detach(|| {
            callers.fetch_add(1, SeqCst);
            let pending = if may_run_here { request.start_here() } else { request.start_elsewhere() };
            callers.fetch_sub(1, SeqCst);
            pending.wait_timeout(waiting::SLICE);
            pending
        });
        while !pending.is_done() {
            let check = || {
                py.check_signals()?;
                match options.map_or(Ok(false), |options| options.getattr("terminate")?.is_truthy())? {
                    true => Err(raise(Error::new(ErrorKind::Cancelled, "the run's terminate flag was set"))),
                    false => Ok(()),
                }
            };
            check().inspect_err(|_| pending.cancel())?;
            py.detach(|| pending.wait_timeout(waiting::SLICE));
        }
        pending.wait().map_err(|failed| raise(failed.into()))
    }

    /// A device's own memory is scarce, so the caller, who may keep them all, gets a copy of what lies there.
    fn hand_over<'py>(&self, py: Python<'py>, mut done: Completed, wanted: &[usize]) -> PyResult<Bound<'py, PyList>> {
        let is_large = |done: &Completed, index| done.output_tensor(index).is_ok_and(|it| it.capacity() >= LARGE);
        let has_one_large = (0..self.outputs.len()).filter(|&index| is_large(&done, index)).count() == 1;
        let (values, mut last, mut copied) = (PyList::empty(py), None, 0);
        for (place, &index) in wanted.iter().enumerate() {
            let (tensor, dtype) = (done.output_tensor(index).map_err(raise)?, self.outputs[index].bind(py));
            let (bytes, is_asked_again) = (tensor.bytes().len(), wanted[place + 1..].contains(&index));
            let fills_its_memory = bytes >= LARGE.max(tensor.capacity() / 2);
            values.append(match tensor.dtype() {
                DType::String => self.convert.bind(py).call1((answer::unpacked(py, tensor)?,))?,
                DType::Nested => {
                    self.convert.bind(py).call1((answer::opened(py, &tensor.nested().map_err(raise)?)?,))?
                }
                _ if !fills_its_memory || !self.lends_ordinary_memory || is_asked_again => {
                    copied += bytes;
                    arrays::copy_of(tensor, dtype, bytes >= LARGE)?
                }
                // It keeps the whole answer, whose buffers are then used again.
                _ if has_one_large => {
                    last = Some((place, index));
                    py.None().into_bound(py)
                }
                _ => arrays::over(done.take_output(index).map_err(raise)?, |tensor| Ok(tensor), dtype)?,
            })?;
        }
        if copied > 0 {
            self.model.get().inner.count_copied(copied as u64);
        }
        if let Some((place, index)) = last {
            done.release_inputs();
            values
                .set_item(place, arrays::over(done, |done| done.output_tensor(index), self.outputs[index].bind(py))?)?;
        }
        Ok(values)
    }
}

#[pymethods]
impl Runner {
    #[new]
    fn new(
        model: Py<Model>,
        inputs: Vec<(Py<PyString>, Py<PyArrayDescr>)>,
        outputs: Vec<Py<PyArrayDescr>>,
        convert: Py<PyAny>,
    ) -> Self {
        let lends_ordinary_memory = model.get().inner.lends_ordinary_memory();
        Self { model, inputs, outputs, convert, lends_ordinary_memory }
    }

    /// The outputs with these indices, or `None` for a feed that is not plain. `options` may have `terminate` set.
    fn run<'py>(
        &self,
        wanted: Vec<usize>,
        feed: &Bound<'py, PyAny>,
        options: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyList>>> {
        let Some(request) = feed.cast::<PyDict>().map_or(Ok(None), |feed| self.fill(feed))? else { return Ok(None) };
        let done = self.finish(feed.py(), request, options)?;
        self.hand_over(feed.py(), done, &wanted).map(Some)
    }
}
