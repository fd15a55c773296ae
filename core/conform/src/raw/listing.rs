use super::{Instance, c_string, required, utf8};
use crate::stop::{Check, broken};
use infermux_abi::{self as abi, Opaque};
use infermux_runtime::lock;
use infermux_types::{DeviceCapabilities, DeviceName, Hardware, Location};
use std::sync::Mutex;
use std::thread::{self, ThreadId};

/// What a device declares.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Device {
    pub(crate) name: DeviceName,
    pub(crate) flags: u32,
    pub(crate) location: Option<Location>,
    pub(crate) domain: Option<String>,
    pub(crate) formats: Vec<String>,
    pub(crate) settings: Vec<String>,
}

struct Listing<'a> {
    family: &'a str,
    thread: ThreadId,
    devices: Mutex<Vec<Check<Device>>>,
}

impl Listing<'_> {
    /// # Safety
    /// The strings of `info` must be null or C strings.
    unsafe fn read(&self, info: Option<&abi::DeviceInfo>) -> Check<Device> {
        let Some(info) = info else { broken!("list_devices added a null device") };
        if thread::current().id() != self.thread {
            broken!("list_devices added a device from another thread");
        }
        if info.index < abi::NO_INDEX {
            broken!("a device has the index {}", info.index);
        }
        let name = DeviceName { family: self.family.into(), index: info.index.try_into().ok() };
        // SAFETY: the caller's promise.
        let text = |field: &str, text| unsafe { utf8(&format!("the {field} of {name}"), text) };
        let items =
            |list: String| list.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect();
        if text("description", info.description)?.trim().is_empty() {
            broken!("{name} has no description");
        }
        let known = abi::DEVICE_CAN_HANG | abi::DEVICE_SIMULATED | abi::DEVICE_TIMING_ONLY;
        if info.flags & !(known | abi::DEVICE_ISOLATED_BY_DEFAULT) != 0 {
            broken!("{name} has unknown flags, in {:#x}", info.flags);
        }
        text("fault domain", info.fault_domain)?;
        Ok(Device {
            flags: info.flags,
            location: Location::from_abi(info.location),
            domain: Some(text("memory domain", info.memory_domain)?).filter(|_| !info.memory_domain.is_null()),
            formats: items(text("list of formats", info.formats)?),
            settings: items(text("list of settings", info.settings)?),
            name,
        })
    }
}

unsafe extern "C" fn add(listing: *mut Opaque, info: *const abi::DeviceInfo) {
    // SAFETY: the plugin passes back our context, during `list_devices`, with a description that the ABI defines.
    unsafe {
        let listing = &*listing.cast::<Listing>();
        lock(&listing.devices).push(listing.read(info.as_ref()));
    }
}

impl Instance {
    pub(crate) fn list(&self, family: &str) -> Check<Vec<Device>> {
        let listing = Listing { family, thread: thread::current().id(), devices: Mutex::default() };
        let sink = abi::DeviceSink { context: (&raw const listing).cast_mut().cast(), add };
        let (list_devices, family) = (required(self.plugin.table.list_devices), c_string(family)?);
        // SAFETY: the arguments outlive the call.
        self.call("list_devices", |error| unsafe { list_devices(self.state(), family.as_ptr(), &sink, error) })?;
        lock(&listing.devices).drain(..).collect()
    }

    /// `None` if the plugin lacks the extension.
    pub(crate) fn describe(&self, name: &DeviceName) -> Check<Option<abi::HardwareInfo>> {
        let Some(extension) = self.plugin.hardware else { return Ok(None) };
        let (family, index) = (c_string(&*name.family)?, name.index.map_or(abi::NO_INDEX, |index| index as i32));
        let (describe, mut info) = (required(extension.describe), Hardware::default().to_abi());
        // SAFETY: the arguments outlive the call.
        self.call("describe", |error| unsafe { describe(self.state(), family.as_ptr(), index, &mut info, error) })?;
        Ok(Some(info))
    }

    /// `None` if the plugin lacks the extension.
    pub(crate) fn capabilities(&self, name: &DeviceName) -> Check<Option<abi::CapabilitiesInfo>> {
        let Some(extension) = self.plugin.capabilities else { return Ok(None) };
        let (family, index) = (c_string(&*name.family)?, name.index.map_or(abi::NO_INDEX, |index| index as i32));
        let (describe, mut info) = (required(extension.describe), DeviceCapabilities::default().to_abi());
        // SAFETY: the arguments outlive the call.
        self.call("describe", |error| unsafe { describe(self.state(), family.as_ptr(), index, &mut info, error) })?;
        Ok(Some(info))
    }
}
