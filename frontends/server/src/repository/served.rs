//! One version of a model, compiled. Each request holds it, so it closes only when the last has ended.

use super::config::{BACKENDS, Config};
use super::counters::Counters;
use super::scan::Version;
use super::signature::Signature;
use crate::settings::{DEFAULT_MAX_QUEUE, Settings};
use infermux::{CompileOptions, Core, DeviceState, Error, ErrorKind, Metadata, Model};
use infermux_types::text;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The server refuses at its own limit, so the library's must never make a request wait.
const NO_LIMIT: usize = 1 << 30;
/// An engine can take minutes to build, but a hung device must not hold a replacement up for ever.
const LONGEST_COMPILE: Duration = Duration::from_secs(600);

pub(crate) struct Served {
    pub(crate) version: u64,
    pub(crate) model: Model,
    pub(crate) signature: Signature,
    pub(crate) backend: &'static str,
    pub(crate) platform: &'static str,
    pub(crate) parameters: BTreeMap<String, String>,
    pub(super) max_queue: usize,
    counters: Mutex<Counters>,
}

/// An ONNX file's own entries, as a JSON object. Ultralytics looks for its names of classes in this parameter.
fn metadata_of(path: &Path) -> Option<String> {
    let custom = Metadata::of_file(path).ok()?.custom;
    serde_json::to_string(&BTreeMap::from_iter(custom)).ok().filter(|json| json != "{}")
}

impl Served {
    /// It blocks until a device is ready.
    pub(super) fn compile(
        core: &Core,
        settings: &Settings,
        config: &Config,
        folder: &Path,
        version: &Version,
    ) -> infermux::Result<Self> {
        let options = CompileOptions::new().hold_files(true).max_requests(NO_LIMIT).batching(config.batching);
        let options = config.deadline.into_iter().fold(options, CompileOptions::deadline);
        let options = config.priority.into_iter().fold(options, CompileOptions::priority);
        let devices = settings.devices.as_deref().unwrap_or(if config.is_only_for_cpu { "MULTI:CPU" } else { "MULTI" });
        let model = core.compile_with(version.files.clone(), devices, (settings.options)(options))?;

        let extension = version.path.extension().unwrap_or_default();
        let known = BACKENDS.iter().find(|known| extension.eq_ignore_ascii_case(known.0));
        let (_, backend, platform) = known.copied().unwrap_or(("", "infermux", "infermux"));
        let mut parameters = config.parameters.clone();
        if backend == "onnxruntime" && !parameters.contains_key("metadata") {
            parameters.extend(metadata_of(&version.path).map(|json| ("metadata".into(), json)));
        }
        // Triton's limit leaves out the requests that are running.
        let stated = config.max_waiting.map(|waiting| waiting.saturating_add(model.depth()));
        Ok(Self {
            version: version.number,
            signature: Signature::new(&model, config, folder).map_err(|why| Error::new(ErrorKind::BadModel, why))?,
            model,
            backend,
            platform,
            parameters,
            max_queue: settings.max_queue.or(stated).unwrap_or(DEFAULT_MAX_QUEUE),
            counters: Mutex::default(),
        })
    }

    pub(crate) fn counters(&self) -> MutexGuard<'_, Counters> {
        self.counters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn devices(&self, state: DeviceState) -> Vec<String> {
        let all = self.model.stats().map(|stats| stats.devices).unwrap_or_default();
        all.into_iter().filter(|device| device.state == state).map(|device| device.name).collect()
    }

    /// Blocks until the devices that serve `old` have compiled this one, which can then take the same traffic.
    pub(super) fn catch_up_with(&self, old: &Self) {
        let began = Instant::now();
        let is_behind = || {
            let serving = old.devices(DeviceState::Active);
            self.devices(DeviceState::Compiling).iter().any(|device| serving.contains(device))
        };
        while is_behind() && began.elapsed() < LONGEST_COMPILE {
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// `None` while a device can answer.
    pub(crate) fn why_not_ready(&self) -> Option<String> {
        let devices =
            (!self.model.is_ready()).then(|| self.model.stats().map(|stats| stats.devices).unwrap_or_default())?;
        let each = devices.iter().map(|device| match &device.last_error {
            Some(error) => format!("{} is {} ({error})", device.name, device.state),
            None => format!("{} is {}", device.name, device.state),
        });
        Some(format!("no device can answer: {}", text::list(each)))
    }
}

impl Drop for Served {
    /// Closing waits for the engines, and this may be a thread that serves connections.
    fn drop(&mut self) {
        let model = self.model.clone();
        let _ = std::thread::Builder::new().name("infermux-unload".into()).spawn(move || model.close());
    }
}
