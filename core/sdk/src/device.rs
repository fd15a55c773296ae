use crate::guard::c_text;
use crate::{DeviceCapabilities, DeviceKind, Hardware, Location};
use infermux_abi as abi;
use std::ffi::CString;
use std::ptr;

/// One device, as a plugin lists it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Device {
    /// The 1 of `DLA.1`; `None` for a device that is alone in its family.
    pub index: Option<u32>,
    /// One line for people.
    pub description: String,
    /// The software that computes, such as `TensorRT`, with no version.
    pub engine: Option<String>,
    /// What kind of hardware it computes on.
    pub kind: Option<DeviceKind>,
    /// `cpu`, or a PCI address in lower case, such as `0000:01:00.0`. Devices that give the same are engines on one
    /// piece of hardware; `None` is hardware of its own.
    pub hardware: Option<String>,
    /// Devices that give the same name can use one another's blobs; `None` is ordinary memory.
    pub memory_domain: Option<String>,
    /// Memory beyond the CPU's reach in which it also takes and leaves tensors.
    pub location: Option<Location>,
    /// Devices that give the same name are lost together.
    pub fault_domain: Option<String>,
    /// The extensions of the model files that it takes. A bare `MULTI` picks it only for those.
    pub formats: Vec<String>,
    /// The keys of its own settings. With `*` among them, it is given any key.
    pub settings: Vec<String>,
    /// Its precisions, and which of those settings the host may act on. While it is empty, the host knows the keys
    /// `precision`, `fix_shapes` and `overridable_inputs` by their names.
    pub capabilities: DeviceCapabilities,
    /// Whether a run may never return.
    pub can_hang: bool,
    /// Whether it stands in for real hardware.
    pub simulated: bool,
    /// Whether its outputs mean nothing, so that only benchmarks may use it.
    pub timing_only: bool,
    /// Whether a run may end the process, so that it belongs in a child unless the user sets `isolate=false`.
    pub isolated_by_default: bool,
}

impl Device {
    /// A device with no index that works in ordinary memory and never hangs.
    pub fn new(description: impl Into<String>) -> Self {
        Self { description: description.into(), ..Self::default() }
    }

    /// The same device, as one of the CPU's engines.
    #[must_use]
    pub fn on_processor(self, engine: impl Into<String>) -> Self {
        let hardware = Some(Hardware::PROCESSOR.into());
        Self { engine: Some(engine.into()), kind: Some(DeviceKind::Cpu), hardware, ..self }
    }

    pub(crate) fn hardware_info(&self) -> abi::HardwareInfo {
        Hardware { engine: self.engine.clone(), kind: self.kind, address: self.hardware.clone() }.to_abi()
    }

    pub(crate) fn capabilities_info(&self) -> abi::CapabilitiesInfo {
        match self.capabilities == DeviceCapabilities::default() {
            true => DeviceCapabilities::by_usual_keys(&self.settings).to_abi(),
            false => self.capabilities.to_abi(),
        }
    }

    pub(crate) fn report(&self, add: impl FnOnce(&abi::DeviceInfo)) {
        let flag = |set, flag| if set { flag } else { 0 };
        let or_null = |text: &Option<CString>| text.as_ref().map_or(ptr::null(), |text| text.as_ptr());
        let description = c_text(&self.description);
        let memory_domain = self.memory_domain.as_deref().map(c_text);
        let fault_domain = self.fault_domain.as_deref().map(c_text);
        let formats = c_text(&self.formats.join(","));
        let settings = c_text(&self.settings.join(","));
        add(&abi::DeviceInfo {
            index: self.index.map_or(abi::NO_INDEX, |index| index as i32),
            flags: flag(self.can_hang, abi::DEVICE_CAN_HANG)
                | flag(self.simulated, abi::DEVICE_SIMULATED)
                | flag(self.timing_only, abi::DEVICE_TIMING_ONLY)
                | flag(self.isolated_by_default, abi::DEVICE_ISOLATED_BY_DEFAULT),
            location: Location::to_abi(self.location),
            description: description.as_ptr(),
            memory_domain: or_null(&memory_domain),
            fault_domain: or_null(&fault_domain),
            formats: formats.as_ptr(),
            settings: settings.as_ptr(),
        });
    }
}
