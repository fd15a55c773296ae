//! `InferenceSession.run`: a feed goes in, and arrays that belong to the caller come out.

use crate::arrays::{self, LARGE, Plain};
use crate::model::Model;
use crate::request::{self, Request};
use crate::{answer, raise};
use infermux::{Completed, DType, Error, ErrorKind};
use numpy::PyArrayDescr;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};

#[pyclass(frozen, module = "infermux._native")]
pub struct Session {
    model: Py<Model>,
    inputs: Vec<(Py<PyString>, Py<PyArrayDescr>)>,
    outputs: Vec<Py<PyArrayDescr>>,
    /// Makes Python's values of strings, sequences and maps.
    convert: Py<PyAny>,
    lends_ordinary_memory: bool,
}

impl Session {
    /// `None` unless the feed has exactly the required inputs, each as an array that needs no conversion.
    fn fill(&self, feed: &Bound<PyDict>) -> PyResult<Option<infermux::Request>> {
        let (py, model) = (feed.py(), self.model.get());
        if feed.len() != self.inputs.len() {
            return Ok(None);
        }
        let mut request = model.acquire(py)?;
        for (index, ((name, dtype), spec)) in self.inputs.iter().zip(model.inner.inputs()).enumerate() {
            let array = feed.get_item(name)?.filter(|_| spec.dtype() != DType::String);
            let Some(array) = array.and_then(|array| Plain::of(array, dtype.bind(py))) else { return Ok(None) };
            // ONNX Runtime lets an array stand for a scalar, and its dimensions then reach the outputs.
            if spec.dims().is_some_and(<[_]>::is_empty) && !array.shape().is_empty() {
                return Ok(None);
            }
            let stays_in_place = array.bytes >= LARGE && self.lends_ordinary_memory;
            match stays_in_place.then(|| array.to_tensor(spec.dtype())).flatten() {
                Some(tensor) => tensor.and_then(|tensor| request.set_input(index, tensor)),
                None => request::copy_in(&mut request, index, array.shape(), &array),
            }
            .map_err(raise)?;
        }
        Ok(Some(request))
    }

    /// The outputs as Python's values. Those in a device's own memory are copied, because that memory is scarce and the
    /// caller may keep every output.
    fn to_python<'py>(&self, py: Python<'py>, mut done: Completed, wanted: &[usize]) -> PyResult<Bound<'py, PyList>> {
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
                    arrays::copy_of(tensor, dtype)?
                }
                // This array keeps the whole result alive, so that its buffers return to the pool together.
                _ if has_one_large => {
                    last = Some((place, index));
                    py.None().into_bound(py)
                }
                _ => arrays::over(done.take_output(index).map_err(raise)?, |tensor| Ok(tensor), dtype)?,
            })?;
        }
        done.count_copied(copied);
        if let Some((place, index)) = last {
            done.release_inputs();
            values
                .set_item(place, arrays::over(done, |done| done.output_tensor(index), self.outputs[index].bind(py))?)?;
        }
        Ok(values)
    }
}

#[pymethods]
impl Session {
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

    /// The outputs with these indices. `feed` is a filled request or a dict. A dict that `fill` does not take gives
    /// `None`, and nothing runs. Setting `options.terminate` cancels the run.
    fn run<'py>(
        &self,
        wanted: Vec<usize>,
        feed: &Bound<'py, PyAny>,
        options: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyList>>> {
        let py = feed.py();
        let request = match feed.cast::<PyDict>() {
            Ok(feed) => self.fill(feed)?,
            Err(_) => feed.cast::<Request>().ok().map(|request| request.get().take(py)).transpose()?,
        };
        let Some(request) = request else { return Ok(None) };
        let check = || match options.map_or(Ok(false), |options| options.getattr("terminate")?.is_truthy())? {
            true => Err(raise(Error::new(ErrorKind::Cancelled, "the run was cancelled by RunOptions.terminate"))),
            false => Ok(()),
        };
        let done = self.model.get().run(py, request, options.is_none(), check)?;
        self.to_python(py, done, &wanted).map(Some)
    }
}
