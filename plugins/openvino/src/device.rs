//! Which devices this machine has.

use crate::faults;
use crate::library::Runtime;
use infermux_onnx::{Cores, available_cores, installed};
use infermux_sdk::{
    Device, DeviceKind, DeviceName, FIX_SHAPES_SETTING, Hardware, PRECISION_SETTING, Precision, Result, bail, error,
};
use std::path::{Path, PathBuf};

pub(crate) const PROCESSOR: &str = "OPENVINO";
const ENGINE: &str = "OpenVINO";

/// A family of Intel's GPUs or NPUs.
pub(crate) struct Accelerator {
    pub(crate) family: &'static str,
    kind: DeviceKind,
    /// OpenVINO's name for the family.
    theirs: &'static str,
    /// The folder under `/dev` and `/sys/class` of its device files, and how their names start.
    class: &'static str,
    node: &'static str,
    driver: &'static str,
}

pub(crate) const ACCELERATORS: [Accelerator; 2] = [
    Accelerator {
        family: "INTEL_GPU",
        kind: DeviceKind::Gpu,
        theirs: "GPU",
        class: "dri",
        node: "renderD",
        driver: "Intel's compute runtime (intel-opencl-icd)",
    },
    Accelerator {
        family: "INTEL_NPU",
        kind: DeviceKind::Npu,
        theirs: "NPU",
        class: "accel",
        node: "accel",
        driver: "Intel's NPU driver (intel-level-zero-npu)",
    },
];

/// One device, as OpenVINO knows it.
pub(crate) struct Target {
    pub(crate) runtime: &'static Runtime,
    /// Such as `GPU.1`.
    pub(crate) name: String,
    pub(crate) kind: DeviceKind,
}

impl Accelerator {
    /// Its device files that are not known to be another maker's.
    fn nodes(&self) -> Vec<PathBuf> {
        let class = Path::new("/sys/class").join(if self.kind == DeviceKind::Gpu { "drm" } else { self.class });
        let vendor = |node: &PathBuf| std::fs::read_to_string(class.join(node.file_name()?).join("device/vendor")).ok();
        let mut nodes = installed::entries(&Path::new("/dev").join(self.class), self.node);
        nodes.retain(|node| vendor(node).is_none_or(|vendor| vendor.trim() == "0x8086"));
        // Windows lends its GPUs to Linux through this one file.
        nodes.extend(installed::entries("/dev".as_ref(), "dxg").into_iter().filter(|_| self.kind == DeviceKind::Gpu));
        nodes
    }

    fn targets(&self, library: &Path) -> Result<Vec<Target>> {
        // Loading its plugin and the drivers takes a time that a machine without the hardware should not pay.
        let Self { theirs, class, driver, kind, .. } = *self;
        let nodes = self.nodes();
        if nodes.is_empty() {
            bail!(Lost, "no Intel {theirs} was found in /dev/{class}");
        }
        faults::check_usable(kind)?;
        let runtime = Runtime::get(library)?;
        let ids = runtime.property(theirs, c"AVAILABLE_DEVICES").inspect_err(|why| tracing::debug!("{why}"));
        let target = |id| Target { runtime, name: format!("{theirs}.{id}"), kind };
        // Its GPU plugin also lists other makers' OpenCL devices, on which it is not known to work.
        let is_intels = |target: &Target| target.full_name().contains("Intel");
        let targets: Vec<_> = ids.unwrap_or_default().split_whitespace().map(target).filter(is_intels).collect();
        if targets.is_empty() {
            installed::check_access(&nodes)?;
            bail!(Lost, "OpenVINO {} finds no Intel {theirs}: install {driver}", runtime.version);
        }
        Ok(targets)
    }
}

/// Reads `{domain: 0 bus: 3 device: 0x0 function: 0}`.
fn pci_address(info: &str) -> Option<String> {
    let number =
        |word: &str| word.strip_prefix("0x").map_or_else(|| word.parse().ok(), |hex| u32::from_str_radix(hex, 16).ok());
    match Vec::from_iter(info.split([' ', '{', '}']).filter_map(number))[..] {
        [domain, bus, device, function] => Some(Hardware::pci_address(domain, bus, device, function)),
        _ => None,
    }
}

/// Those for which it has instructions. Asking OpenVINO would load its plugin for the CPU, which is slow.
fn precisions_of_cpu() -> Vec<Precision> {
    #[cfg(target_arch = "x86_64")]
    let (has_fp16, has_bf16) = (is_x86_feature_detected!("avx512fp16"), is_x86_feature_detected!("avx512bf16"));
    #[cfg(target_arch = "aarch64")]
    let (has_fp16, has_bf16) = (std::arch::is_aarch64_feature_detected!("fp16"), false);
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let (has_fp16, has_bf16) = (false, false);
    let narrow = [has_fp16.then_some(Precision::Fp16), has_bf16.then_some(Precision::Bf16)];
    [Precision::Fp32].into_iter().chain(narrow.into_iter().flatten()).collect()
}

impl Target {
    /// At least one.
    pub(crate) fn all(library: &Path, family: &str) -> Result<Vec<Self>> {
        if let Some(accelerator) = ACCELERATORS.iter().find(|accelerator| accelerator.family == family) {
            return accelerator.targets(library);
        }
        let runtime = Runtime::get(library)?;
        // Asking loads that plugin, which would delay the first answer of a model that starts on another engine.
        if !library.with_file_name("libopenvino_intel_cpu_plugin.so").exists() {
            runtime.property("CPU", c"AVAILABLE_DEVICES").map_err(|why| error!(Lost, "{why}"))?;
        }
        Ok(vec![Self { runtime, name: "CPU".into(), kind: DeviceKind::Cpu }])
    }

    pub(crate) fn named(library: &Path, name: &DeviceName) -> Result<Self> {
        let found = Self::all(library, &name.family)?.into_iter().nth(name.index.unwrap_or(0) as usize);
        found.ok_or_else(|| error!(Lost, "there is no {name}"))
    }

    fn full_name(&self) -> String {
        self.runtime.property(&self.name, c"FULL_DEVICE_NAME").unwrap_or_default().trim().into()
    }

    pub(crate) fn describe(&self, index: u32) -> Device {
        let engine = format!("{ENGINE} {}", self.runtime.version);
        let mut device = Device::new(format!("{engine}, {} cores", available_cores())).on_processor(ENGINE);
        device.formats = vec!["onnx".into(), "xml".into()];
        device.settings = vec![PRECISION_SETTING.into()];
        device.capabilities.precision_setting = Some(PRECISION_SETTING.into());
        device.capabilities.precisions = match self.kind {
            DeviceKind::Cpu => precisions_of_cpu(),
            DeviceKind::Npu => vec![Precision::Fp16],
            _ => vec![Precision::Fp32, Precision::Fp16],
        };
        if self.kind == DeviceKind::Cpu {
            Cores::offer_on(&mut device);
            device.settings.push(FIX_SHAPES_SETTING.into());
            device.capabilities.fix_shapes_setting = Some(FIX_SHAPES_SETTING.into());
            return device;
        }
        device.description = format!("{}, {engine}", self.full_name());
        device.index = Some(index);
        device.kind = Some(self.kind);
        device.hardware =
            self.runtime.property(&self.name, c"DEVICE_PCI_INFO").ok().and_then(|info| pci_address(&info));
        device.can_hang = true;
        device
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pci_address_is_written_as_linux_does() {
        assert_eq!(super::pci_address("{domain: 0 bus: 26 device: 0xb function: 0}").unwrap(), "0000:1a:0b.0");
        assert_eq!(super::pci_address(""), None);
    }
}
