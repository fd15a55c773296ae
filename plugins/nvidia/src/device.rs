//! What a GPU and a DLA have in common.

use crate::cuda::Gpu;
use crate::tensorrt::TensorRt;
use crate::{dla, engine_file, gpu, memory, precision, settings};
use infermux_sdk::{Device, DeviceKind, DeviceName, Location, PRECISION_SETTING, Result, error};
use std::fmt;

/// What an engine is built for and runs on.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) tensorrt: &'static TensorRt,
    /// For a DLA, the GPU in whose context it runs.
    pub(crate) gpu: &'static Gpu,
    pub(crate) dla_core: Option<u32>,
}

impl Target {
    pub(crate) fn named(name: &DeviceName) -> Result<Self> {
        let targets = if name.family == dla::FAMILY { dla::targets()? } else { gpu::targets()? };
        targets.get(name.index.unwrap_or(0) as usize).copied().ok_or_else(|| error!(Lost, "there is no {name}"))
    }

    /// What GPUs have in common that can share an engine.
    pub(crate) fn gpu_kind(&self) -> (&str, (i32, i32), i32) {
        (&self.gpu.name, self.gpu.capability, self.gpu.multiprocessors)
    }

    pub(crate) fn describe(&self, hardware: &str, own_settings: &[&str]) -> Device {
        let Gpu { ordinal, name, cuda: (major, minor), .. } = self.gpu;
        let mut device = Device::new(format!("{hardware}, CUDA {major}.{minor}, TensorRT {}", self.tensorrt.version));
        device.index = Some(self.dla_core.unwrap_or(*ordinal));
        device.engine = Some("TensorRT".into());
        device.kind = Some(if self.dla_core.is_some() { DeviceKind::Dla } else { DeviceKind::Gpu });
        // A DLA computes beside its GPU, so their rates add.
        device.hardware = self.dla_core.is_none().then(|| self.gpu.pci_address.clone());
        device.memory_domain = Some(memory::DOMAIN.into());
        device.location = Some(Location::cuda(*ordinal));
        device.fault_domain = Some(format!("context {ordinal}"));
        device.formats = ["onnx"].iter().chain(&engine_file::EXTENSIONS).map(|&format| format.into()).collect();
        device.settings = settings::COMMON.iter().chain(own_settings).map(|&key| key.into()).collect();
        device.capabilities.precisions = precision::offered_by(*self);
        device.capabilities.precision_setting = Some(PRECISION_SETTING.into());
        device.capabilities.max_batch_setting = self.dla_core.is_none().then(|| settings::MAX_BATCH.into());
        device.can_hang = true;
        // A driver that says that it is no hardware is believed, so that its results are never taken for hardware's.
        device.simulated = name.contains("stand-in");
        device
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dla_core {
            Some(core) => write!(f, "{}.{core}", dla::FAMILY),
            None => write!(f, "{}.{}", gpu::FAMILY, self.gpu.ordinal),
        }
    }
}
