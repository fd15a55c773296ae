//! The devices `OPENVINO`, `INTEL_GPU.n` and `INTEL_NPU.n`: OpenVINO's C API, opened at run time.

#![allow(unsafe_code, reason = "this crate is the edge to OpenVINO")]

mod api;
mod compiled;
mod device;
mod empties;
mod faults;
mod flaws;
mod library;
mod model;
mod network;
mod rewrites;
mod slot;
mod stop;

use device::{ACCELERATORS, PROCESSOR, Target};
use infermux_onnx::installed;
use infermux_sdk::{CompileArgs, Device, ModelInfo, Plugin, Result, error};
use model::OpenVinoModel;
use std::path::PathBuf;

/// The plugin.
pub struct OpenVino {
    library: PathBuf,
}

impl OpenVino {
    /// Fails if it is not installed.
    pub fn find(folders: &[PathBuf]) -> Result<Self> {
        let library = installed::find(folders, "openvino/libs", "libopenvino_c.so");
        Ok(Self { library: library.ok_or_else(|| error!(Lost, "OpenVINO is not installed: pip install openvino"))? })
    }
}

impl Plugin for OpenVino {
    type Model = OpenVinoModel;

    fn families(&self) -> Vec<String> {
        [PROCESSOR].into_iter().chain(ACCELERATORS.map(|accelerator| accelerator.family)).map(Into::into).collect()
    }

    fn devices(&self, family: &str) -> Result<Vec<Device>> {
        Ok((0..).zip(Target::all(&self.library, family)?).map(|(index, target)| target.describe(index)).collect())
    }

    fn compile(&self, args: &CompileArgs) -> Result<(OpenVinoModel, ModelInfo)> {
        OpenVinoModel::compile(&Target::named(&self.library, &args.device)?, args)
    }
}
