//! The child process of a device that is written in Python: it presents `infermux.plugin._serving` as a plugin.
//!
//! Only here do infermux's threads take the GIL. This process never finalises its interpreter.

use crate::arrays;
use infermux_sdk::{
    Blob, BlobOwner, CompileArgs, DType, Device, Dim, Model, ModelInfo, Plugin, Quantization, Request, Result, Slot,
    TensorSpec, Usage, error,
};
use numpy::{PyArrayDescr, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

/// A `_serving.Host`.
#[derive(Clone)]
struct PythonPlugin {
    host: Arc<Py<PyAny>>,
    family: String,
}

#[derive(Clone)]
struct PythonModel {
    /// A `_serving.Compiled`.
    compiled: Arc<Py<PyAny>>,
    dtypes: Arc<[Py<PyArrayDescr>]>,
    /// Held for each run, if the workers share a function that takes one at a time. The user may have asked for more.
    turn: Option<Arc<Mutex<()>>>,
}

struct PythonSlot {
    run: Py<PyAny>,
    model: PythonModel,
}

/// Undoes `Plugin.pin`.
struct Pinned(Py<PyAny>);

#[derive(Deserialize)]
struct DeviceDescription {
    index: Option<u32>,
    description: String,
    engine: Option<String>,
    kind: Option<infermux_sdk::DeviceKind>,
    hardware: Option<String>,
    formats: Vec<String>,
    settings: Vec<String>,
    precisions: Vec<String>,
    pins_memory: bool,
}

#[derive(Deserialize)]
struct ModelDescription {
    inputs: Vec<TensorDescription>,
    outputs: Vec<TensorDescription>,
    workers: usize,
    runs_alone: bool,
    precision: Option<String>,
    notes: String,
}

#[derive(Deserialize)]
struct TensorDescription {
    name: String,
    dtype: DType,
    shape: Option<Vec<Size>>,
    quantization: Option<Quantization>,
    channels_last: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Size {
    Fixed(usize),
    Open(String),
}

impl From<TensorDescription> for TensorSpec {
    fn from(tensor: TensorDescription) -> Self {
        let dim = |size| match size {
            Size::Fixed(size) => Dim::Fixed(size),
            Size::Open(name) => Dim::Dynamic(name),
        };
        let spec = Self::new(tensor.name, tensor.dtype, tensor.shape.map(|shape| shape.into_iter().map(dim).collect()));
        let spec = tensor.quantization.into_iter().fold(spec, Self::with_quantization);
        if tensor.channels_last { spec.with_channels_last() } else { spec }
    }
}

/// `_serving` raises only `Failure(kind, message)`.
fn call<T>(step: impl FnOnce(Python) -> PyResult<T>) -> Result<T> {
    Python::attach(|py| {
        step(py).map_err(|why| match why.value(py).getattr("args").and_then(|it| it.extract::<(String, String)>()) {
            Ok((kind, message)) => crate::error_of(&kind, &message),
            Err(_) => error!(Transient, "{why}"),
        })
    })
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|why| error!(Unsupported, "the plugin's description is wrong: {why}"))
}

fn precision_named(name: &str) -> Result<infermux_sdk::Precision> {
    name.parse().map_err(|why| error!(Unsupported, "{name:?} is not a precision: {why}"))
}

impl Plugin for PythonPlugin {
    type Model = PythonModel;

    fn families(&self) -> Vec<String> {
        vec![self.family.clone()]
    }

    fn devices(&self, _family: &str) -> Result<Vec<Device>> {
        let listed: Vec<DeviceDescription> =
            parse(&call(|py| self.host.call_method0(py, "devices")?.extract::<String>(py))?)?;
        let device = |it: DeviceDescription| {
            let mut device = Device::new(it.description);
            (device.index, device.engine, device.kind, device.hardware) = (it.index, it.engine, it.kind, it.hardware);
            let key = |wanted: &str| it.settings.iter().find(|key| *key == wanted).cloned();
            device.capabilities.precisions =
                it.precisions.iter().map(|it| precision_named(it)).collect::<Result<_>>()?;
            device.capabilities.precision_setting = key("precision");
            device.memory_domain = it.pins_memory.then(|| it.index.unwrap_or(0).to_string());
            (device.formats, device.settings, device.can_hang) = (it.formats, it.settings, true);
            Ok(device)
        };
        listed.into_iter().map(device).collect()
    }

    fn compile(&self, args: &CompileArgs) -> Result<(PythonModel, ModelInfo)> {
        let (index, settings) = (args.device.index.unwrap_or(0), Vec::from_iter(args.settings()));
        let wishes = (args.hint == infermux_sdk::Hint::Latency, args.workers, &args.cache_dir, &args.shapes);
        let (compiled, description, dtypes) = call(|py| {
            let compiled = self.host.call_method1(py, "compile", (index, args.path.as_os_str(), settings, wishes))?;
            let description: String = compiled.getattr(py, "description")?.extract(py)?;
            let dtypes: Vec<Py<PyArrayDescr>> = compiled.getattr(py, "input_dtypes")?.extract(py)?;
            Ok((Arc::new(compiled), description, dtypes))
        })?;
        let ModelDescription { inputs, outputs, workers, runs_alone, precision, notes } = parse(&description)?;
        let [inputs, outputs] = [inputs, outputs].map(|tensors| tensors.into_iter().map(Into::into).collect());
        let mut info = ModelInfo::new(inputs, outputs);
        (info.workers, info.units, info.notes) = (workers, runs_alone.then_some(1), notes);
        info.precision = precision.as_deref().map(precision_named).transpose()?;
        Ok((PythonModel { compiled, dtypes: dtypes.into(), turn: runs_alone.then(Arc::default) }, info))
    }

    fn allocate(&self, _domain: &str, bytes: usize, _usage: Option<Usage<PythonModel>>) -> Result<Blob> {
        Blob::on_heap(bytes)
    }

    fn import(&self, domain: &str, memory: NonNull<[u8]>) -> Result<BlobOwner> {
        let unpin = call(|py| self.host.call_method1(py, "pin", (domain, memory.addr().get(), memory.len())))?;
        Ok(Box::new(Pinned(unpin)))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = call(|py| self.0.call0(py).map(drop));
    }
}

impl Model for PythonModel {
    type Slot = PythonSlot;

    fn create_slot(&self) -> Result<PythonSlot> {
        keep_thread_state();
        Ok(PythonSlot { run: call(|py| self.compiled.call_method0(py, "create_worker"))?, model: self.clone() })
    }
}

impl Drop for PythonModel {
    fn drop(&mut self) {
        // Otherwise Python would hold the weights until the next request.
        Python::attach(|py| self.compiled = Arc::new(py.None()));
    }
}

impl Slot for PythonSlot {
    fn run(&mut self, request: &mut Request) -> Result<()> {
        // Before the GIL, and until the answer has been copied: it may lie in the SDK's own buffer.
        let _turn = self.model.turn.as_ref().map(|turn| turn.lock().unwrap_or_else(PoisonError::into_inner));
        call(|py| {
            let inputs = request.inputs.iter().zip(&*self.model.dtypes);
            let inputs =
                inputs.map(|(input, dtype)| arrays::lend(input, dtype.bind(py))).collect::<PyResult<Vec<_>>>()?;
            let answers: Vec<Bound<PyUntypedArray>> = self.run.bind(py).call1(PyTuple::new(py, inputs)?)?.extract()?;
            Ok(request.outputs.iter_mut().zip(&answers).try_for_each(|(output, answer)| {
                let target = output.bytes_mut(answer.shape())?;
                request.copied_bytes += target.len() as u64;
                arrays::copy_into(answer, target);
                Ok(())
            }))
        })?
    }
}

/// A slot has a thread of its own. Without this, each run would make a new Python thread, and lose its `threading.local`s.
#[allow(unsafe_code, reason = "PyO3 has no way to keep a thread's state")]
fn keep_thread_state() {
    use pyo3::ffi::{PyEval_RestoreThread, PyEval_SaveThread, PyGILState_Ensure, PyGILState_Release};

    struct Kept(pyo3::ffi::PyGILState_STATE, *mut pyo3::ffi::PyThreadState);

    impl Drop for Kept {
        fn drop(&mut self) {
            // SAFETY: the thread is ending and does not hold the GIL, and these undo the two calls below in order.
            unsafe {
                PyEval_RestoreThread(self.1);
                PyGILState_Release(self.0);
            }
        }
    }
    thread_local! {
        // SAFETY: the interpreter runs until the process ends, and the GIL is let go at once.
        static KEPT: Kept = unsafe { Kept(PyGILState_Ensure(), PyEval_SaveThread()) };
    }
    KEPT.with(|_| {});
}

/// Serves the application at the other end of standard input, and ends the process when that has gone.
#[pyfunction]
pub fn serve_device(py: Python, host: Py<PyAny>, family: String, protocol: &str) {
    let plugin = PythonPlugin { host: Arc::new(host), family };
    py.detach(|| infermux_builtin::serve_plugin(protocol, plugin));
}
