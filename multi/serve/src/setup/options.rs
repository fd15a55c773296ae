use crate::background::Listener;
use crate::report::DeviceEvent;
use infermux_frames::Preprocess;
use infermux_sched as sched;
use infermux_types::{Error, Hint, bail};
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

/// The files of one model: one for all devices, and others for the devices that need their own. A path converts into it.
///
/// ```no_run
/// # use infermux_multi as infermux;
/// # fn f() -> infermux_types::Result<()> {
/// let files = infermux::ModelFiles::from("net.onnx").with("DPU", "net.xmodel");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct ModelFiles {
    pub(crate) common: Option<PathBuf>,
    pub(crate) by_device: Vec<(String, PathBuf)>,
}

impl ModelFiles {
    /// Gives a device, or a whole family, its own file.
    #[must_use]
    pub fn with(mut self, device: &str, path: impl AsRef<Path>) -> Self {
        self.by_device.push((device.into(), path.as_ref().into()));
        self
    }
}

impl<P: AsRef<Path>> From<P> for ModelFiles {
    fn from(path: P) -> Self {
        Self { common: Some(path.as_ref().into()), by_device: Vec::new() }
    }
}

/// How requests are shared among devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// By measured speed. A device that does not help is left idle.
    #[default]
    Adaptive,
    /// The first device in the list that has a free worker, as in OpenVINO's MULTI.
    Priority,
    /// Each device in turn.
    RoundRobin,
}

impl FromStr for Policy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(match text {
            "adaptive" => Self::Adaptive,
            "priority" => Self::Priority,
            "round-robin" => Self::RoundRobin,
            _ => bail!(BadConfig, "there is no policy {text:?}: choose adaptive, priority or round-robin"),
        })
    }
}

/// A model's standing among those of one `Core` that share hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Priority {
    /// Waits for at most one run of a lower priority, and not for that if it would break a deadline.
    High,
    /// Shares evenly with its equals.
    #[default]
    Medium,
    /// Gets what the others leave, and at least a run each second.
    Low,
}

impl Priority {
    pub(crate) fn rank(self) -> sched::Priority {
        match self {
            Self::High => sched::Priority::High,
            Self::Medium => sched::Priority::Medium,
            Self::Low => sched::Priority::Low,
        }
    }
}

impl FromStr for Priority {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(match text {
            "high" => Self::High,
            "medium" => Self::Medium,
            "low" => Self::Low,
            _ => bail!(BadConfig, "there is no priority {text:?}: choose high, medium or low"),
        })
    }
}

/// How to compile and run a model. The defaults need no tuning.
///
/// ```no_run
/// # use infermux_multi as infermux;
/// # fn f() -> infermux_types::Result<()> {
/// let options = infermux::CompileOptions::new().strict(true).set("GPU", "precision", "fp16").cache_dir("cache");
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct CompileOptions {
    pub(crate) policy: Policy,
    pub(crate) priority: Priority,
    pub(crate) hint: Hint,
    pub(crate) batching: bool,
    pub(crate) tolerance: Option<f64>,
    pub(crate) strict: bool,
    pub(crate) deadline: Option<Duration>,
    pub(crate) max_requests: Option<usize>,
    pub(crate) settings: Vec<(String, String, String)>,
    pub(crate) binds: Vec<(String, String)>,
    pub(crate) shapes: infermux_types::NamedShapes,
    pub(crate) cache_dir: Option<PathBuf>,
    pub(crate) timing_only: bool,
    pub(crate) dequantize: bool,
    pub(crate) preprocess: Vec<(String, Preprocess)>,
    pub(crate) listener: Option<Listener>,
    pub(crate) suggestions: Vec<(String, String, String)>,
    pub(crate) is_drop_in: bool,
    pub(crate) is_list_tentative: bool,
    pub(crate) holds_files: bool,
}

impl CompileOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How requests are shared among devices.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Who comes first, where other models of the same `Core` want the same hardware.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Says that the rows of the first dimension are independent, so that waiting requests may be joined, and large
    /// ones split over the devices. The claim is checked, and a model that cannot be batched runs as it is, with a warning.
    pub fn batching(self, batching: bool) -> Self {
        Self { batching, ..self }
    }

    /// Leaves out a device whose outputs differ from the first's by more than this share of their size. Without it,
    /// engines on one piece of hardware must agree as closely as rounding allows, and other devices to 0.25. With
    /// `f64::INFINITY`, nothing is compared.
    pub fn tolerance(self, tolerance: f64) -> Self {
        Self { tolerance: Some(tolerance), ..self }
    }

    /// What to tune for.
    pub fn hint(self, hint: Hint) -> Self {
        Self { hint, ..self }
    }

    /// Waits until every named device is ready, and fails if one cannot be used. Otherwise serving starts with the
    /// first device that is ready, and one that cannot be used is a warning.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Each request's deadline, from its start, unless it sets its own.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// How many requests may exist at once: being filled, in flight, or finished and not yet dropped. The default is
    /// as many as have 256 MiB of inputs, but from 64 to 4,096, and at least four for each worker.
    pub fn max_requests(self, count: usize) -> Self {
        Self { max_requests: Some(count), ..self }
    }

    /// Sets a key of one device (`DLA.1`) or of a family (`DLA`). The device's own value wins over its family's.
    pub fn set(mut self, device: &str, key: &str, value: impl fmt::Display) -> Self {
        self.settings.push((device.into(), key.into(), value.to_string()));
        self
    }

    /// Pairs a tensor of one file with a tensor of another, where names and shapes do not settle it.
    pub fn bind(mut self, name: &str, other_name: &str) -> Self {
        self.binds.push((name.into(), other_name.into()));
        self
    }

    /// Fixes the shape of a dynamic input. An empty name stands for every dynamic input.
    pub fn shape(mut self, input: &str, shape: &[usize]) -> Self {
        self.shapes.0.push((input.into(), shape.into()));
        self
    }

    /// Lets an input take [frames](crate::Request::set_frame). An empty name stands for the model's first input.
    pub fn preprocess(mut self, input: &str, preprocess: Preprocess) -> Self {
        self.preprocess.push((input.into(), preprocess));
        self
    }

    /// Shows the application `float32` where the model's file has quantised integers. Converting counts as a copy.
    pub fn dequantize(self, dequantize: bool) -> Self {
        Self { dequantize, ..self }
    }

    /// Where devices may keep what they build, and where the choice among engines is remembered.
    pub fn cache_dir(self, folder: impl AsRef<Path>) -> Self {
        Self { cache_dir: Some(folder.as_ref().into()), ..self }
    }

    /// Says that outputs will not be read, which admits simulated devices that only take time.
    pub fn timing_only(self, timing_only: bool) -> Self {
        Self { timing_only, ..self }
    }

    /// Calls `listener` whenever a device's state changes: in order, and never on a device's thread.
    pub fn on_event(self, listener: impl Fn(&DeviceEvent) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }
}

/// For the Python package.
#[doc(hidden)]
impl CompileOptions {
    /// As [`set`](Self::set), for a family's devices that are in the list and have the key. The user's value wins.
    pub fn suggest(mut self, family: &str, key: &str, value: &str) -> Self {
        self.suggestions.push((family.into(), key.into(), value.into()));
        self
    }

    /// The model takes the place of ONNX Runtime's session, and must start as soon as that would.
    pub fn drop_in(self, is_drop_in: bool) -> Self {
        Self { is_drop_in, ..self }
    }

    /// The user did not write the list, so a device that cannot be used is no news, as in a plain `MULTI`.
    pub fn tentative_list(self, is_list_tentative: bool) -> Self {
        Self { is_list_tentative, ..self }
    }

    /// The files may be deleted as soon as compiling has returned.
    pub fn hold_files(self, holds_files: bool) -> Self {
        Self { holds_files, ..self }
    }
}

impl fmt::Debug for CompileOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = f.debug_struct("CompileOptions");
        options
            .field("policy", &self.policy)
            .field("priority", &self.priority)
            .field("hint", &self.hint)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
