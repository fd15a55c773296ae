//! A request that is being filled.

use crate::answer::Answer;
use crate::arrays::{self, Plain};
use crate::dlpack::DeviceTensor;
use crate::model::Model;
use crate::pending::Pending;
use crate::{bad_request, raise, waiting};
use infermux::{Frame, Tensor};
use numpy::{PyArray3, PyArrayDescr};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

#[pyclass(frozen, module = "infermux._native")]
pub struct RequestOptions(pub infermux::RequestOptions);

#[pymethods]
impl RequestOptions {
    #[new]
    fn new(device: Option<String>, deadline: Option<f64>) -> PyResult<Self> {
        let options = device.into_iter().fold(infermux::RequestOptions::new(), infermux::RequestOptions::device);
        let deadline = deadline.map(waiting::duration).transpose()?;
        Ok(Self(deadline.into_iter().fold(options, infermux::RequestOptions::deadline)))
    }
}

/// Each array over a lent buffer holds one.
#[pyclass(frozen, module = "infermux._native")]
pub struct InputGuard(#[allow(dead_code, reason = "kept to be dropped")] infermux::InputGuard);

#[pyclass(frozen, module = "infermux._native")]
pub struct Request {
    /// `None` once it has started.
    filling: Mutex<Option<Filling>>,
    model: Py<Model>,
}

struct Filling {
    request: infermux::Request,
    /// The inputs that Python has arrays over, and their shapes. Another shape could move a buffer from under its array.
    lent: Vec<(usize, Vec<usize>)>,
}

fn started() -> infermux::Error {
    bad_request("this request has been started already: get a new request from model.request()")
}

/// Copies an array into the lent buffer of an input of its type.
pub fn copy_in(request: &mut infermux::Request, index: usize, shape: &[usize], array: &Plain) -> infermux::Result<()> {
    request.set_zeroing(false);
    array.copy_to(request.input_bytes_mut(index, shape)?);
    request.count_copied(array.bytes);
    Ok(())
}

impl Request {
    pub fn new(
        model: &Bound<Model>,
        mut request: infermux::Request,
        options: Option<&RequestOptions>,
    ) -> PyResult<Self> {
        options.map_or(Ok(()), |options| request.set_options(&options.0)).map_err(raise)?;
        Ok(Self { filling: Mutex::new(Some(Filling { request, lent: Vec::new() })), model: model.clone().unbind() })
    }

    fn lock(&self, py: Python) -> MutexGuard<'_, Option<Filling>> {
        self.filling.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    /// For whoever starts it.
    pub fn take(&self, py: Python) -> PyResult<infermux::Request> {
        let filling = self.lock(py).take();
        filling.map(|filling| filling.request).ok_or_else(|| raise(started()))
    }

    fn fill<T>(&self, py: Python, edit: impl FnOnce(&mut Filling) -> infermux::Result<T>) -> PyResult<T> {
        let result = self.lock(py).as_mut().ok_or_else(started).and_then(edit);
        result.map_err(raise)
    }

    fn name(&self, index: usize) -> &str {
        let model = &self.model.get().inner;
        model.inputs().iter().chain(model.optional_inputs()).nth(index).map_or("", |spec| spec.name())
    }

    /// Returns whether Python has an array over this input.
    fn check_shape(&self, filling: &Filling, index: usize, shape: &[usize]) -> infermux::Result<bool> {
        match filling.lent.iter().find(|(other, _)| *other == index) {
            Some((_, earlier)) if earlier != shape => Err(bad_request(format_args!(
                "input {:?} is already lent with shape {earlier:?}, so it cannot have shape {shape:?}",
                self.name(index)
            ))),
            earlier => Ok(earlier.is_some()),
        }
    }
}

#[pymethods]
impl Request {
    /// A guard, and the address of an input's buffer, which is valid while the guard lives.
    fn lend(
        &self,
        py: Python,
        index: usize,
        shape: Vec<usize>,
        zero: bool,
        for_copy: bool,
    ) -> PyResult<(InputGuard, usize)> {
        self.fill(py, |filling| {
            let is_lent = self.check_shape(filling, index, &shape)?;
            let Filling { request, lent } = filling;
            request.set_zeroing(zero);
            let buffer = request.input_bytes_mut(index, &shape)?;
            let (address, bytes) = (buffer.as_mut_ptr().expose_provenance(), buffer.len());
            request.count_copied(if for_copy { bytes } else { 0 });
            if !is_lent {
                lent.push((index, shape));
            }
            Ok((InputGuard(request.guard_inputs()), address))
        })
    }

    /// Copies an array in, and returns true, if it is dense, aligned and of this type, which is the input's.
    fn set_array(
        &self,
        index: usize,
        shape: Vec<usize>,
        array: Bound<PyAny>,
        dtype: &Bound<PyArrayDescr>,
    ) -> PyResult<bool> {
        let Some(array) = Plain::of(array, dtype) else { return Ok(false) };
        self.fill(dtype.py(), |filling| {
            self.check_shape(filling, index, &shape)?;
            copy_in(&mut filling.request, index, &shape, &array).map(|()| true)
        })
    }

    /// Uses an answer's output where it lies, and returns true, if that has this shape and the input's type.
    fn set_output_of(
        &self,
        py: Python,
        index: usize,
        shape: Vec<usize>,
        answer: &Answer,
        output: usize,
    ) -> PyResult<bool> {
        let Some(tensor) = answer.share(output).ok().filter(|tensor| tensor.shape() == shape) else { return Ok(false) };
        // An array that has been lent must go on being the input.
        self.fill(py, |Filling { request, lent }| {
            Ok(lent.iter().all(|(other, _)| *other != index) && request.set_input(index, tensor).is_ok())
        })
    }

    fn set_strings(&self, py: Python, index: usize, shape: Vec<usize>, strings: Vec<String>) -> PyResult<()> {
        self.fill(py, |Filling { request, .. }| {
            let tensor = Tensor::from_strings(&shape, &strings)?;
            let bytes = tensor.bytes().len();
            request.set_input(index, tensor).map(|()| request.count_copied(bytes))
        })
    }

    /// NV12 has two planes, and I420 three. Other threads run meanwhile.
    fn set_frame(&self, py: Python, index: usize, color: &str, planes: Vec<Bound<PyArray3<u8>>>) -> PyResult<()> {
        let name = self.name(index);
        let frame =
            planes.iter().map(arrays::plane).collect::<infermux::Result<Vec<_>>>().and_then(
                |planes| match planes[..] {
                    [only] => Frame::from_plane(color.parse()?, only),
                    [y, uv] => Frame::from_nv12_planes(y, uv),
                    [y, u, v] => Frame::from_i420_planes(y, u, v),
                    _ => Err(bad_request("a frame has one to three planes")),
                },
            );
        let frame = frame.map_err(|why| raise(why.about(format_args!("input {name:?}"))))?;
        self.fill(py, |Filling { request, lent }| match lent.iter().any(|(other, _)| *other == index) {
            true => {
                Err(bad_request(format_args!("input {name:?} has been lent as an array, and cannot be a frame too")))
            }
            false => py.detach(|| request.set_frame(index, &frame)),
        })
    }

    fn set_device_input(&self, py: Python, index: usize, tensor: &DeviceTensor) -> PyResult<()> {
        self.fill(py, |filling| filling.request.set_device_input(index, tensor.0.clone()))
    }

    fn keep_on_device(&self, py: Python, index: usize) -> PyResult<()> {
        self.fill(py, |filling| filling.request.keep_on_device(index))
    }

    fn set_options(&self, py: Python, options: &RequestOptions) -> PyResult<()> {
        self.fill(py, |filling| filling.request.set_options(&options.0))
    }

    /// Gives the lease back, unless it has started.
    fn discard(&self, py: Python) {
        self.lock(py).take();
    }

    fn start(&self, py: Python) -> PyResult<Pending> {
        Ok(Pending::new(self.take(py)?.start(), self.model.clone_ref(py)))
    }

    fn run(&self, py: Python, on_calling_thread: bool) -> PyResult<Answer> {
        let model = self.model.get();
        model.run(py, self.take(py)?, on_calling_thread, || Ok(())).map(|done| Answer::new(done, &model.inner))
    }
}
