//! The `VULKAN` family, on the WebGPU provider.
//!
//! The provider has one GPU for the whole process, is set up through the environment, and prints to standard error. So
//! this plugin works only in a process that is infermux's own.

mod adapter;
mod branches;
mod flaws;
mod layer;
mod widening;

pub(super) use branches::keep_on_cpu;
pub(super) use flaws::Flaws;

use super::{Offer, Provider, Target};
use crate::library::Runtime;
use crate::model::OrtModel;
use adapter::{Adapter, Adapters};
use infermux_onnx::installed;
use infermux_sdk::{CompileArgs, Device, DeviceKind, Hardware, ModelInfo, Plugin, Precision, Result, bail, error};
use layer::Layer;
use once_cell::sync::OnceCell;
use std::path::PathBuf;

const FAMILY: &str = "VULKAN";

/// The provider ignores a key that it does not know, so they are listed here. Those that choose a GPU are left out,
/// and so is `enableMatmulFp32Accumulation`, since [`widening`] leaves the provider no `float16` product.
const OPTIONS: [&str; 12] = [
    "defaultBufferCacheMode",
    "enableInt64",
    "enableRobustness",
    "forceCpuNodeNames",
    "maxNumPendingDispatches",
    "maxStorageBufferBindingSize",
    "powerPreference",
    "preferredLayout",
    "queryResolveBufferCacheMode",
    "storageBufferCacheMode",
    "uniformBufferCacheMode",
    "validationMode",
];

/// The plugin.
pub struct Vulkan {
    folders: Vec<PathBuf>,
    library: PathBuf,
    owns_process: bool,
}

impl Vulkan {
    /// One that only names its family, for a host that lists and runs it in a child. Fails if it is not installed.
    pub fn find(folders: Vec<PathBuf>) -> Result<Self> {
        let library = installed::find(&folders, "onnxruntime_ep_webgpu", "libonnxruntime_providers_webgpu.so");
        let library = library.ok_or_else(|| {
            let advice = "pip install 'onnxruntime>=1.24.4' onnxruntime-ep-webgpu, in Python 3.11 or later";
            error!(Lost, "ONNX Runtime's WebGPU provider is not installed: {advice}")
        })?;
        Ok(Self { folders, library, owns_process: false })
    }

    /// The same, at work.
    ///
    /// # Safety
    /// It changes the environment, so the process must run no application's code, and no other engine.
    pub unsafe fn in_own_process(self) -> Self {
        Self { owns_process: true, ..self }
    }

    fn start(&self) -> Result<&'static (Adapters, Offer)> {
        static STARTED: OnceCell<(Adapters, Offer)> = OnceCell::new();
        if !self.owns_process {
            bail!(Lost, "{FAMILY} can run only in a child process");
        }
        STARTED.get_or_try_init(|| {
            // ONNX Runtime misses the GPUs of containers and of Arm boards, and the provider then offers nothing unless
            // it may offer software. What it runs on is chosen here.
            // SAFETY: the process is ours, and every other call of this plugin waits for this one.
            unsafe { std::env::set_var("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1") };
            let adapters = Adapters::find()?;
            Ok((adapters, Provider::load(Runtime::get(&self.folders)?, &self.library)?.offers[0].clone()))
        })
    }
}

fn describe(index: u32, adapter: &Adapter, offer: &Offer) -> Device {
    let software = if adapter.is_software() { "software on the CPU, not a GPU: " } else { "" };
    let mut device = offer.describe(&format!("{software}{}, {}", adapter.name, adapter.driver.trim()), &OPTIONS);
    device.index = Some(index);
    device.kind = Some(DeviceKind::Gpu);
    device.hardware =
        if adapter.is_software() { Some(Hardware::PROCESSOR.into()) } else { adapter.pci_address.clone() };
    device.capabilities.precisions = vec![Precision::Fp32];
    device.can_hang = true;
    device
}

impl Plugin for Vulkan {
    type Model = OrtModel;

    fn families(&self) -> Vec<String> {
        vec![FAMILY.into()]
    }

    fn devices(&self, _family: &str) -> Result<Vec<Device>> {
        let (adapters, offer) = self.start()?;
        Ok((0..).zip(&adapters.offered).map(|(index, adapter)| describe(index, adapter, offer)).collect())
    }

    fn compile(&self, args: &CompileArgs) -> Result<(OrtModel, ModelInfo)> {
        static CHOSEN: OnceCell<(u32, Option<Layer>)> = OnceCell::new();
        let ((adapters, offer), index) = (self.start()?, args.device.index.unwrap_or(0));
        let adapter =
            adapters.offered.get(index as usize).ok_or_else(|| error!(Lost, "there is no {}", args.device))?;
        let choose = || Result::<_>::Ok((index, (adapters.total > 1).then(|| Layer::showing(adapter)).transpose()?));
        let (chosen, layer) = CHOSEN.get_or_try_init(choose)?;
        if *chosen != index {
            bail!(Lost, "this process already uses {FAMILY}.{chosen}, and can use only one Vulkan GPU");
        }
        let mut target = Target::new(offer, DeviceKind::Gpu, args)?;
        target.options.push(("dawnBackendType".into(), "Vulkan".into()));
        // SAFETY: the process is ours, and the provider's lock keeps every other thread out of it and out of Vulkan.
        target.compile_after(args, || layer.as_ref().map(|layer| unsafe { layer.enable() }).transpose())
    }
}
