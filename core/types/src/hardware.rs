use crate::c_name;
use infermux_abi as abi;
use serde::{Deserialize, Serialize};
use std::fmt;

/// What kind of hardware a device computes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The CPU.
    Cpu,
    /// A graphics processor.
    Gpu,
    /// A neural processor.
    Npu,
    /// NVIDIA's deep learning accelerator.
    Dla,
    /// An FPGA.
    Fpga,
}

const KINDS: [(DeviceKind, abi::DeviceKind, &str); 5] = [
    (DeviceKind::Cpu, abi::DeviceKind::CPU, "cpu"),
    (DeviceKind::Gpu, abi::DeviceKind::GPU, "gpu"),
    (DeviceKind::Npu, abi::DeviceKind::NPU, "npu"),
    (DeviceKind::Dla, abi::DeviceKind::DLA, "dla"),
    (DeviceKind::Fpga, abi::DeviceKind::FPGA, "fpga"),
];

impl DeviceKind {
    /// The kind that a well-known family has, which can be told without loading its engine.
    #[doc(hidden)]
    pub fn of_family(family: &str) -> Option<Self> {
        Some(match family {
            "CPU" | "ORT" | "OPENVINO" | "RTEN" => Self::Cpu,
            "GPU" | "CUDA" | "INTEL_GPU" | "VULKAN" => Self::Gpu,
            "NPU" | "INTEL_NPU" => Self::Npu,
            "DLA" => Self::Dla,
            "DPU" => Self::Fpga,
            _ => return None,
        })
    }
}

/// Writes `cpu`, `gpu`, `npu`, `dla` or `fpga`.
impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(KINDS.iter().find(|(kind, ..)| kind == self).map_or("", |(.., name)| name))
    }
}

/// What a device is made of, as far as its plugin says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    /// The software that computes.
    pub engine: Option<String>,
    /// Its kind.
    pub kind: Option<DeviceKind>,
    /// [`Hardware::PROCESSOR`] or a PCI address; `None` for hardware that is the device's own.
    pub address: Option<String>,
}

impl Hardware {
    /// The address of the CPU.
    pub const PROCESSOR: &str = "cpu";

    /// Writes a PCI address as Linux does.
    pub fn pci_address(domain: u32, bus: u32, device: u32, function: u32) -> String {
        format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }

    /// Whether `text` is the CPU's address, or one that [`Hardware::pci_address`] could have written.
    pub fn is_address(text: &str) -> bool {
        let numbers: Vec<_> = text.split([':', '.']).map_while(|part| u32::from_str_radix(part, 16).ok()).collect();
        match numbers[..] {
            [domain, bus, device, function] => Self::pci_address(domain, bus, device, function) == text,
            _ => text == Self::PROCESSOR,
        }
    }

    /// A name that is too long is cut off.
    pub fn to_abi(&self) -> abi::HardwareInfo {
        let kind = KINDS.iter().find(|(kind, ..)| Some(*kind) == self.kind);
        abi::HardwareInfo {
            kind: kind.map_or(abi::DeviceKind::OTHER, |(_, code, _)| *code),
            engine: c_name::write(&self.engine),
            hardware: c_name::write(&self.address),
        }
    }

    /// `None` if a name does not end in NUL, or is not UTF-8.
    pub fn from_abi(info: &abi::HardwareInfo) -> Option<Self> {
        let kind = KINDS.iter().find(|(_, code, _)| *code == info.kind).map(|(kind, ..)| *kind);
        Some(Self { engine: c_name::read(&info.engine)?, kind, address: c_name::read(&info.hardware)? })
    }
}
