//! The `ORT` device: ONNX Runtime, opened at run time. It is the tuned path on the CPU. Its plugin
//! providers are devices too: [`Vulkan`], [`Cuda`] and [`AnyProvider`].
//!
//! It uses the raw C API, because the `ort` crate panics when the library is missing.

#![allow(unsafe_code, reason = "this crate is the edge to ONNX Runtime")]

mod arena;
mod errors;
mod library;
mod locate;
mod model;
mod options;
mod ports;
mod provider;
mod run_options;
mod slot;
mod value;

use infermux_onnx::{Cores, available_cores};
use infermux_sdk::{CompileArgs, Device, ModelInfo, OVERRIDES_SETTING, Plugin, Precision, Result};
use library::Runtime;
use model::{OrtModel, Session, Source};
use options::{CUSTOM_OPS, SESSION_OPTIONS, SessionOptions};
pub use provider::{AnyProvider, Cuda, Vulkan};
use std::path::PathBuf;

/// The setting that gives all the workers one pool of threads, of this size.
const SHARED_THREADS_SETTING: &str = "shared_threads";

/// The plugin.
pub struct Ort {
    /// Where to look for the library, after `ORT_DYLIB_PATH` and before the system's folders.
    pub folders: Vec<PathBuf>,
}

impl Plugin for Ort {
    type Model = OrtModel;

    fn families(&self) -> Vec<String> {
        vec!["ORT".into()]
    }

    fn devices(&self, _family: &str) -> Result<Vec<Device>> {
        let version = &Runtime::get(&self.folders)?.version;
        let mut device =
            Device::new(format!("ONNX Runtime {version}, {} cores", available_cores())).on_processor("ONNX Runtime");
        device.formats = vec!["onnx".into(), "ort".into()];
        Cores::offer_on(&mut device);
        device
            .settings
            .extend([CUSTOM_OPS, OVERRIDES_SETTING, SHARED_THREADS_SETTING, SESSION_OPTIONS].map(Into::into));
        device.capabilities.precisions = vec![Precision::Fp32];
        device.capabilities.shared_threads_setting = Some(SHARED_THREADS_SETTING.into());
        device.capabilities.overridable_inputs_setting = Some(OVERRIDES_SETTING.into());
        Ok(vec![device])
    }

    fn compile(&self, args: &CompileArgs) -> Result<(OrtModel, ModelInfo)> {
        let cores = Cores::choose(args)?;
        let source = Source::read(args)?;
        let runtime = Runtime::get(&self.folders)?;
        // Each caller computes too, and they share one pool of helpers.
        let threads = Cores::count(args, SHARED_THREADS_SETTING, 0)?;
        let options = SessionOptions::new(runtime, threads.unwrap_or(cores.workers * (cores.threads - 1) + 1))?;
        options.follow_settings(args)?;
        let mut session = Session::new(runtime, None)?;
        let mut info = session.open(source, &options)?;
        // Each of a program's threads computes on ONNX Runtime. One caller for each core, with the helpers, was a tenth slower.
        let is_shared = threads.is_some_and(|threads| threads != 1) && args.workers.is_none() && cores.workers > 1;
        info.workers = if is_shared { 2 * cores.workers } else { cores.workers };
        Ok((session.into(), info))
    }
}
