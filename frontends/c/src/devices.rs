use crate::c_string;
use crate::error::{Error, produce};
use crate::options::Recipe;
use infermux::DeviceInfo;
use std::ffi::{CString, c_char};

/// `InfermuxDevice`, and then what it points to.
#[repr(C)]
struct Device {
    name: *const c_char,
    description: *const c_char,
    engine: *const c_char,
    kind: *const c_char,
    hardware: *const c_char,
    available: bool,
    simulated: bool,
    texts: [CString; 5],
}

/// `InfermuxDevices`, and then what it points to.
#[repr(C)]
pub struct Devices {
    count: usize,
    devices: *const *const Device,
    pointers: Vec<*const Device>,
    owned: Vec<Device>,
}

impl From<DeviceInfo> for Device {
    fn from(info: DeviceInfo) -> Self {
        let kind = info.kind.map(|kind| kind.to_string());
        let texts = [Some(info.name), Some(info.description), info.engine, kind, info.hardware];
        let texts = texts.map(|text| c_string(text.unwrap_or_default()));
        let [name, description, engine, kind, hardware] = texts.each_ref().map(|text| text.as_ptr());
        Self { name, description, engine, kind, hardware, available: info.available, simulated: info.simulated, texts }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_devices(options: *const *const c_char, devices: *mut *mut Devices) -> Option<Box<Error>> {
    crate::log::start();
    let list = || {
        // SAFETY: the list is null, or ends in a null.
        let found = unsafe { Recipe::new(None).with_each(options) }?.core()?.devices()?;
        let owned: Vec<_> = found.into_iter().map(Device::from).collect();
        let pointers: Vec<_> = owned.iter().map(std::ptr::from_ref).collect();
        Ok(Box::into_raw(Box::new(Devices { count: owned.len(), devices: pointers.as_ptr(), pointers, owned })))
    };
    // SAFETY: it is where the caller wants the list.
    unsafe { produce(devices, list) }
}

#[unsafe(no_mangle)]
extern "C" fn infermux_devices_free(_: Option<Box<Devices>>) {}
