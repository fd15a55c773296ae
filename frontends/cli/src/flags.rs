//! The flags that commands share, and the model that they describe.

use crate::{Global, Stop, console};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::ProgressBar;
use infermux::internal::NamedShapes;
use infermux::{Change, CompileOptions, DeviceEvent, Hint, Model, ModelFiles, Policy};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

#[derive(Clone, clap::Args)]
pub struct ModelFlags {
    /// The model; repeat it to give a device its own file
    #[arg(short, long = "model", alias = "m", required = true, value_name = "[DEVICE=]PATH")]
    pub models: Vec<OsString>,
    /// A device, or a list such as MULTI:GPU,DLA0,DLA1 [default: MULTI, which is every device that can take the model]
    #[arg(short, long, aliases = ["d", "device"], allow_hyphen_values = true)]
    pub devices: Option<String>,
    /// Pair two files' tensors, where names and shapes do not settle it
    #[arg(long, value_name = "NAME=NAME", value_parser = parse_bind)]
    bind: Vec<(String, String)>,
    /// A device setting, such as CPU:threads=2 or DLA:isolate=true
    #[arg(long, value_name = "DEVICE:KEY=VALUE", value_parser = parse_setting)]
    pub set: Vec<[String; 3]>,
    /// How requests are shared among devices
    #[arg(long, default_value = "adaptive", value_parser = PossibleValuesParser::new(["adaptive", "priority", "round-robin"]).try_map(|name| name.parse::<Policy>()))]
    pub policy: Policy,
    /// What to tune for [default: throughput; latency for `bench -api sync`]
    #[arg(long, value_name = "throughput|latency")]
    pub hint: Option<Hint>,
    /// Each request's deadline, from its start
    #[arg(long, value_name = "N", value_parser = crate::numbers::positive)]
    pub deadline_ms: Option<f64>,
    /// Rows of the first dimension are independent: join waiting requests, and split large ones
    #[arg(long)]
    pub batching: bool,
    /// Leave out a device whose outputs differ from the first's by more than this share of their norm
    #[arg(long, value_name = "SHARE", value_parser = crate::numbers::non_negative, allow_negative_numbers = true)]
    pub tolerance: Option<f64>,
    /// Wait for every named device, and fail if one cannot be used
    #[arg(long)]
    pub strict: bool,
    /// Fix dynamic inputs when compiling, as ids[1,128],mask[1,128]
    #[arg(long, value_name = "SHAPES")]
    pub shape: Option<NamedShapes>,
    /// Use float32 where the model has quantised integers; --preprocess and --labels imply it
    #[arg(long)]
    dequantize: bool,
    /// Where devices may keep what they build, and the choice among engines is remembered
    #[arg(long = "cache_dir", alias = "cache-dir", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

fn parse_bind(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(a, b)| (a.into(), b.into())).ok_or("write it as NAME=NAME")
}

pub fn parse_setting(text: &str) -> Result<[String; 3], &'static str> {
    let parts =
        text.split_once(':').and_then(|(device, rest)| rest.split_once('=').map(|(key, value)| [device, key, value]));
    parts.map(|parts| parts.map(|part| part.trim().into())).ok_or("write it as DEVICE:key=value, such as CPU:threads=2")
}

/// Splits `DEVICE=PATH`, unless the whole is a file's name.
pub fn split_model(argument: &OsStr) -> (Option<&str>, &Path) {
    let bytes = argument.as_bytes();
    let split = bytes.iter().position(|&byte| byte == b'=').filter(|_| !Path::new(argument).exists());
    match split
        .and_then(|at| Some((str::from_utf8(&bytes[..at]).ok()?, at)))
        .filter(|(device, _)| !device.contains('/'))
    {
        Some((device, at)) => (Some(device), OsStr::from_bytes(&bytes[at + 1..]).as_ref()),
        None => (None, argument.as_ref()),
    }
}

impl ModelFlags {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.models.iter().map(|model| split_model(model).1)
    }

    /// The file for every device that has none of its own.
    pub fn common_path(&self) -> Option<&Path> {
        self.models.iter().map(|model| split_model(model)).find(|(device, _)| device.is_none()).map(|(_, path)| path)
    }

    pub fn files(&self) -> Result<ModelFiles, String> {
        let (common, own): (Vec<_>, Vec<_>) =
            self.models.iter().map(|model| split_model(model)).partition(|(device, _)| device.is_none());
        let files = match common[..] {
            [] => ModelFiles::default(),
            [(_, path)] => path.into(),
            [.., (_, path)] => {
                return Err(format!(
                    "two models were given for all devices: write -m DEVICE={} for one",
                    path.display()
                ));
            }
        };
        Ok(own.into_iter().fold(files, |files, (device, path)| files.with(device.unwrap_or_default(), path)))
    }

    /// `needs_floats` is for work that makes no sense on a quantised model's integers.
    pub fn options(&self, needs_floats: bool) -> CompileOptions {
        let bars = Mutex::default();
        let mut options =
            CompileOptions::new().policy(self.policy).hint(self.hint.unwrap_or_default()).strict(self.strict);
        options = self.set.iter().fold(options, |options, [device, key, value]| options.set(device, key, value));
        options = options.batching(self.batching).dequantize(self.dequantize || needs_floats);
        let shapes = self.shape.iter().flat_map(|shapes| &shapes.0);
        options = shapes.fold(options, |options, (name, shape)| options.shape(name, shape));
        options = self.bind.iter().fold(options, |options, (a, b)| options.bind(a, b));
        options = self.tolerance.into_iter().fold(options, CompileOptions::tolerance);
        options = self.cache_dir.iter().fold(options, CompileOptions::cache_dir);
        options =
            self.deadline_ms.iter().fold(options, |options, ms| options.deadline(Duration::from_secs_f64(ms / 1e3)));
        options.on_event(move |event| bars.lock().into_iter().for_each(|mut bars| show_compiling(&mut bars, event)))
    }

    pub fn compile(&self, global: &Global, devices: &str, options: CompileOptions) -> Result<Model, Stop> {
        Ok(global.core()?.compile_with(self.files()?, devices, options)?)
    }

    pub fn devices(&self) -> &str {
        self.devices.as_deref().unwrap_or("MULTI")
    }
}

/// Whether the user typed `CPU`, in any spelling.
pub fn names_processor(typed: &str) -> bool {
    typed.parse::<infermux::internal::DeviceName>().is_ok_and(|name| name.is_processor())
}

fn show_compiling(bars: &mut HashMap<String, ProgressBar>, event: &DeviceEvent) {
    let Change::Compiling { step, done, .. } = &event.change else { return drop(bars.remove(&event.device)) };
    let bar = bars.entry(event.device.clone()).or_insert_with(|| console::progress_bar(100, "{elapsed}"));
    bar.set_message(format!("{}: {}", event.device, console::plain(step)));
    bar.set_position((done * 100.0) as u64);
}

/// Ends a model without waiting for a device that is hung or still compiling.
pub fn close(model: &Model) {
    model.shutdown(Duration::ZERO);
}
