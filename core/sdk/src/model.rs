use crate::guard::{c_text, rust_text};
use crate::{DeviceName, Dim, Hint, Precision, Result, Signature, Slot, TensorSpec, bail, error};
use infermux_abi as abi;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;
use std::str::FromStr;

/// A model compiled for one device. Its slots share it.
pub trait Model: Send + Sync + 'static {
    /// One worker's own state.
    type Slot: Slot;

    /// Makes a slot. The host makes one for each worker.
    fn create_slot(&self) -> Result<Self::Slot>;
}

/// Which model to compile, for which device, and how.
#[non_exhaustive]
pub struct CompileArgs<'a> {
    /// The device.
    pub device: DeviceName,
    /// The model file.
    pub path: PathBuf,
    /// What to tune for.
    pub hint: Hint,
    /// How many slots the user asked for.
    pub workers: Option<usize>,
    /// Where the plugin may keep what it builds.
    pub cache_dir: Option<PathBuf>,
    /// Shapes that the application promises for dynamic inputs. An empty name stands for every dynamic input.
    pub shapes: Vec<(String, Vec<usize>)>,
    settings: Vec<(String, String)>,
    raw: &'a abi::CompileArgs,
}

impl<'a> CompileArgs<'a> {
    /// The value that the user gave one of the device's settings.
    pub fn setting<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>> {
        let value = self.settings.iter().find(|(known, _)| known == key).map(|(_, value)| value);
        value.map(|value| value.parse().map_err(|why| error!(BadConfig, "{key}={value} is wrong: {why}"))).transpose()
    }

    /// Each key that the user set, with its value.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Tells the user how far a long step has come, from 0 to 1. Fails once the model is no longer wanted.
    pub fn progress(&self, step: &str, done: f32) -> Result<()> {
        // SAFETY: the callback is valid until `compile` returns, which `'a` cannot outlast.
        if unsafe { (self.raw.progress)(self.raw.progress_context, c_text(step).as_ptr(), done) } == 0 {
            bail!(Cancelled, "compiling was cancelled");
        }
        Ok(())
    }

    /// # Safety
    /// `raw` must be as the host passes it to `compile`.
    pub(crate) unsafe fn from_abi(raw: &'a abi::CompileArgs) -> Self {
        // SAFETY: the host passes C strings, and arrays of the stated lengths.
        unsafe {
            let path = |text| PathBuf::from(OsStr::from_bytes(CStr::from_ptr(text).to_bytes()));
            let dims = |info: &abi::TensorInfo| info.dims[..info.rank as usize].iter().map(|&d| d as usize).collect();
            Self {
                device: DeviceName { family: rust_text(raw.family), index: raw.index.try_into().ok() },
                path: path(raw.path),
                hint: if raw.hint == abi::Hint::LATENCY { Hint::Latency } else { Hint::Throughput },
                workers: (raw.workers > 0).then_some(raw.workers as usize),
                cache_dir: (!raw.cache_dir.is_null()).then(|| path(raw.cache_dir)),
                shapes: (0..raw.shape_count as usize)
                    .map(|i| &*raw.shapes.add(i))
                    .map(|info| (rust_text(info.name), dims(info)))
                    .collect(),
                settings: (0..raw.setting_count as usize)
                    .map(|i| &*raw.settings.add(i))
                    .map(|setting| (rust_text(setting.key), rust_text(setting.value)))
                    .collect(),
                raw,
            }
        }
    }
}

/// What the host must know of a compiled model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ModelInfo {
    /// Its tensors, in the order that a [`Request`](crate::Request) has them.
    pub signature: Signature,
    /// How many slots keep the device fed. The user's number, if there is one, wins.
    pub workers: usize,
    /// How many slots compute at once, while any others only wait or transfer; `None` for all of them.
    pub units: Option<usize>,
    /// How many requests one slot computes in one go, through [`Slot::run_batch`].
    pub batch: usize,
    /// What the user should know of how the device runs this model.
    pub notes: String,
    /// The narrowest type that it computes in, whether its file or the device chose that; `None` if that is not known.
    /// The host allows for that type's rounding when it compares answers.
    pub precision: Option<Precision>,
}

impl ModelInfo {
    /// A model with these tensors and one worker.
    pub fn new(inputs: Vec<TensorSpec>, outputs: Vec<TensorSpec>) -> Self {
        let signature = Signature { inputs, outputs };
        Self { signature, workers: 1, units: None, batch: 1, notes: String::new(), precision: None }
    }
}

/// Owns what an [`abi::ModelInfo`] points at.
#[derive(Default)]
pub(crate) struct Description {
    strings: Vec<CString>,
    tensors: Vec<abi::TensorInfo>,
}

impl Description {
    pub(crate) fn describe(&mut self, info: &ModelInfo, raw: &mut abi::ModelInfo) -> Result<()> {
        let Signature { inputs, outputs } = &info.signature;
        self.tensors = inputs.iter().chain(outputs).map(|spec| self.tensor(spec)).collect::<Result<_>>()?;
        raw.notes = self.keep(&info.notes);
        raw.inputs = self.tensors.as_ptr();
        raw.outputs = self.tensors[inputs.len()..].as_ptr();
        raw.input_count = inputs.len() as u32;
        raw.output_count = outputs.len() as u32;
        raw.workers = info.workers as u32;
        raw.units = info.units.unwrap_or(0) as u32;
        raw.batch = info.batch as u32;
        Ok(())
    }

    fn keep(&mut self, text: &str) -> *const c_char {
        self.strings.push(c_text(text));
        self.strings[self.strings.len() - 1].as_ptr()
    }

    fn tensor(&mut self, spec: &TensorSpec) -> Result<abi::TensorInfo> {
        let dims = spec.dims().unwrap_or_default();
        if dims.len() > abi::MAX_RANK {
            bail!(Unsupported, "{:?} has {} dimensions, and the limit is {}", spec.name(), dims.len(), abi::MAX_RANK);
        }
        let mut info = abi::TensorInfo {
            name: self.keep(spec.name()),
            element_type: spec.dtype().to_abi(),
            rank: spec.dims().map_or(abi::DYNAMIC, |dims| dims.len() as i32),
            dims: [0; abi::MAX_RANK],
            dim_names: [ptr::null(); abi::MAX_RANK],
            scale: spec.quantization().map_or(0.0, |quantization| quantization.scale),
            zero_point: spec.quantization().map_or(0, |quantization| quantization.zero_point),
            flags: if spec.is_channels_last() { abi::TENSOR_CHANNELS_LAST } else { 0 },
        };
        for (axis, dim) in dims.iter().enumerate() {
            info.dims[axis] = dim.size().map_or(abi::DYNAMIC.into(), |size| size as i64);
            if let Dim::Dynamic(name) = dim {
                info.dim_names[axis] = self.keep(name);
            }
        }
        Ok(info)
    }
}
