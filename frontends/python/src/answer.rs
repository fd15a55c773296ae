//! A request's outputs. Each array over one holds the `Answer`, which may outlive the request and its lease.

use crate::dlpack::DeviceTensor;
use crate::{exception_of, raise};
use infermux::{Completed, Error, Failed, Model, Nested, Tensor, TensorSpec};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

type Placed = (String, [[f64; 2]; 2], [[usize; 2]; 2]);

#[pyclass(frozen, weakref, module = "infermux._native")]
pub struct Answer {
    completed: Mutex<Completed>,
    /// Of each input that was a frame: its name, its scale and offset, and the frame's size and the input's.
    #[pyo3(get)]
    placements: Vec<Placed>,
}

impl Answer {
    /// It gives the inputs back, so that Python's results do not count towards the limit on requests.
    pub fn new(mut completed: Completed, model: &Model) -> Self {
        let placement = |(index, spec): (usize, &TensorSpec)| {
            completed.placement(index).map(|it| (spec.name().into(), [it.scale, it.offset], [it.frame, it.input]))
        };
        let placements = model.inputs().iter().enumerate().filter_map(placement).collect();
        completed.release_inputs();
        Self { completed: Mutex::new(completed), placements }
    }

    /// An output, to be another request's input.
    pub fn share(&self, index: usize) -> infermux::Result<Arc<Tensor>> {
        self.lock().share_output(index)
    }

    fn lock(&self) -> MutexGuard<'_, Completed> {
        self.completed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An `Answer`, or else the exception for the failure, which is not raised.
pub fn outcome<'py>(py: Python<'py>, ending: Result<Completed, Failed>, model: &Model) -> PyResult<Bound<'py, PyAny>> {
    match ending.map_err(Error::from) {
        Ok(completed) => Answer::new(completed, model).into_bound_py_any(py),
        Err(error) => exception_of(py, error),
    }
}

/// Its type, its shape, and its strings or its bytes.
pub fn unpacked<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    let contents = match tensor.strings() {
        Ok(strings) => strings.into_bound_py_any(py)?,
        Err(_) => PyByteArray::new(py, tensor.bytes()).into_any(),
    };
    (tensor.dtype().to_string(), tensor.shape(), contents).into_bound_py_any(py)
}

/// A tensor as a tuple of three, a map as a pair of those, and a sequence as a list.
pub fn opened<'py>(py: Python<'py>, value: &Nested<Tensor>) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Nested::Tensor(tensor) => unpacked(py, tensor),
        Nested::Map(keys, values) => (unpacked(py, keys)?, unpacked(py, values)?).into_bound_py_any(py),
        Nested::Sequence(items) => {
            items.iter().map(|item| opened(py, item)).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        _ => Ok(py.None().into_bound(py)),
    }
}

#[derive(IntoPyObject)]
enum Output {
    /// The address, which is valid while the `Answer` lives, and the shape.
    OnHost((usize, Vec<usize>)),
    OnDevice(DeviceTensor),
}

#[pymethods]
impl Answer {
    #[getter]
    fn device(&self) -> String {
        self.lock().device().into()
    }

    #[getter]
    fn parts_by(&self) -> Vec<String> {
        self.lock().devices().map(Into::into).collect()
    }

    #[getter]
    fn simulated(&self) -> bool {
        self.lock().is_simulated()
    }

    #[getter]
    fn precision(&self) -> Option<String> {
        self.lock().precision().map(|precision| precision.to_string())
    }

    #[getter]
    fn attempts(&self) -> u32 {
        self.lock().attempts()
    }

    #[getter]
    fn batch_size(&self) -> usize {
        self.lock().batch_size()
    }

    #[getter]
    fn copied_bytes(&self) -> u64 {
        self.lock().copied_bytes()
    }

    #[getter]
    fn latency(&self) -> f64 {
        self.lock().latency().as_secs_f64()
    }

    /// An output that was kept on the device can be had only once.
    fn output(&self, index: usize) -> PyResult<Output> {
        let place = |tensor: &Tensor| (tensor.bytes().as_ptr().expose_provenance(), tensor.shape().to_vec());
        let mut completed = self.lock();
        let found = completed.output_tensor(index).map(place).map(Output::OnHost).or_else(|why| {
            completed.take_device_output(index).map(|tensor| Output::OnDevice(DeviceTensor(tensor))).map_err(|_| why)
        });
        drop(completed);
        found.map_err(raise)
    }

    fn strings(&self, index: usize) -> PyResult<(Vec<String>, Vec<usize>)> {
        let found = self.lock().output_tensor(index).and_then(|tensor| {
            Ok((tensor.strings()?.into_iter().map(String::from).collect(), tensor.shape().to_vec()))
        });
        found.map_err(raise)
    }

    fn nested<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Bound<'py, PyAny>> {
        let found = self.lock().output_tensor(index).and_then(Tensor::nested);
        opened(py, &found.map_err(raise)?)
    }
}
