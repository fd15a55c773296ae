use crate::capabilities::Capabilities;
use crate::ffi;
use crate::fork::NoFork;
use crate::memory::domain::Domain;
use crate::plugin::{Origin, Plugin, required};
use infermux_abi::{self as abi, Opaque};
use infermux_types::{DeviceCapabilities, DeviceKind, DeviceName, Hardware, Location, Result, bail, error};
use serde::{Deserialize, Serialize};
use std::ops::Deref;
use std::sync::Arc;

/// One device that a plugin offers.
pub struct Device {
    listed: Listed,
    /// Where its tensors lie, unless it is isolated.
    pub domain: Domain,
    /// Whether its plugin works only in a child process.
    pub must_be_isolated: bool,
    pub(crate) plugin: Arc<Plugin>,
}

/// What a plugin says of a device.
#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    /// As output writes it.
    pub name: DeviceName,
    /// One line for people.
    pub description: String,
    /// Its engine, its kind, and what it shares with other devices.
    pub hardware: Hardware,
    /// Memory beyond the CPU's reach in which it also takes and leaves tensors. A child's is of no use to the host.
    #[serde(skip)]
    pub location: Option<Location>,
    /// The extensions of the model files that it takes.
    pub formats: Vec<String>,
    /// The keys of its own settings.
    pub settings: Vec<String>,
    /// Its precisions, and what some of those settings do. A child sends it as an appendix.
    #[serde(skip)]
    pub stated: DeviceCapabilities,
    /// Whether a run may never return.
    pub can_hang: bool,
    /// Whether it stands in for real hardware.
    pub simulated: bool,
    /// Whether its outputs mean nothing.
    pub timing_only: bool,
    /// Whether it runs in a child process unless the user says otherwise.
    pub isolated_by_default: bool,
    memory_domain: Option<String>,
    fault_domain: Option<String>,
}

impl Deref for Device {
    type Target = Listed;

    fn deref(&self) -> &Listed {
        &self.listed
    }
}

struct Listing<'a> {
    family: &'a str,
    devices: Vec<Listed>,
}

unsafe extern "C" fn add(listing: *mut Opaque, info: *const abi::DeviceInfo) {
    // SAFETY: the plugin passes back our context, during `list`, with a description that the ABI defines.
    unsafe {
        let (listing, Some(info)) = (&mut *listing.cast::<Listing>(), info.as_ref()) else { return };
        listing.devices.push(Listed {
            name: DeviceName { family: listing.family.into(), index: info.index.try_into().ok() },
            description: ffi::string(info.description).unwrap_or_default(),
            hardware: Hardware::default(),
            location: Location::from_abi(info.location),
            formats: ffi::comma_list(info.formats),
            settings: ffi::comma_list(info.settings),
            stated: DeviceCapabilities::default(),
            can_hang: info.flags & abi::DEVICE_CAN_HANG != 0,
            simulated: info.flags & abi::DEVICE_SIMULATED != 0,
            timing_only: info.flags & abi::DEVICE_TIMING_ONLY != 0,
            isolated_by_default: info.flags & abi::DEVICE_ISOLATED_BY_DEFAULT != 0,
            memory_domain: ffi::string(info.memory_domain),
            fault_domain: ffi::string(info.fault_domain),
        });
    }
}

fn describe_hardware(plugin: &Plugin, name: &DeviceName) -> Result<Hardware> {
    let Some(extension) = plugin.hardware else { return Ok(Hardware::default()) };
    let family = ffi::c_string(&*name.family)?;
    let index = name.index.map_or(abi::NO_INDEX, |index| index as i32);
    let mut info = Hardware::default().to_abi();
    // SAFETY: the arguments outlive the call.
    ffi::call(|error| unsafe {
        required(extension.describe)(plugin.state(), family.as_ptr(), index, &mut info, error)
    })?;
    Hardware::from_abi(&info)
        .ok_or_else(|| error!(Lost, "{} gave {name} an engine or hardware name that is not valid text", plugin.origin))
}

fn describe_capabilities(plugin: &Plugin, Listed { name, settings, .. }: &Listed) -> Result<DeviceCapabilities> {
    let Some(extension) = plugin.capabilities else { return Ok(DeviceCapabilities::by_usual_keys(settings)) };
    let family = ffi::c_string(&*name.family)?;
    let index = name.index.map_or(abi::NO_INDEX, |index| index as i32);
    let mut info = DeviceCapabilities::default().to_abi();
    // SAFETY: the arguments outlive the call.
    ffi::call(|error| unsafe {
        required(extension.describe)(plugin.state(), family.as_ptr(), index, &mut info, error)
    })?;
    DeviceCapabilities::from_abi(&info).filter(|stated| stated.unlisted_key(settings).is_none()).ok_or_else(|| {
        error!(Lost, "{} describes the capabilities of {name} with a key that is not among its settings", plugin.origin)
    })
}

impl Device {
    /// At least one device of a family, by index, or the reason that there is none.
    pub(crate) fn list(plugin: &Arc<Plugin>, family: &str) -> Result<Vec<Arc<Self>>> {
        let _no_fork = NoFork::enter_engine()?;
        let mut listing = Listing { family, devices: Vec::new() };
        let sink = abi::DeviceSink { context: (&raw mut listing).cast(), add };
        let c_family = ffi::c_string(family)?;
        // SAFETY: the arguments outlive the call.
        ffi::call(|error| unsafe {
            required(plugin.table.list_devices)(plugin.state(), c_family.as_ptr(), &sink, error)
        })?;
        let mut devices = listing.devices;
        let origin = &plugin.origin;
        devices.sort_by_key(|device| device.name.index);
        if devices.is_empty() {
            bail!(Lost, "{origin} found no device");
        }
        if let Some(pair) = devices.windows(2).find(|pair| pair[0].name.covers(&pair[1].name)) {
            bail!(Lost, "{origin} lists {} twice", pair[0].name);
        }
        if plugin.memory.is_none() && devices.iter().any(|device| device.memory_domain.is_some()) {
            bail!(Lost, "{origin} names a memory domain but lacks the extension {:?}", abi::MEMORY_EXTENSION);
        }
        let complete = |mut listed: Listed| {
            listed.hardware = describe_hardware(plugin, &listed.name)?;
            listed.stated = describe_capabilities(plugin, &listed)?;
            let domain = listed.memory_domain.as_ref().map_or(Domain::HOST, |name| Domain::of(plugin, name));
            Ok(Arc::new(Self { listed, domain, must_be_isolated: false, plugin: plugin.clone() }))
        };
        devices.into_iter().map(complete).collect()
    }

    /// A device that a child process has listed.
    pub(crate) fn of_child(plugin: &Arc<Plugin>, listed: Listed) -> Arc<Self> {
        Arc::new(Self { listed, domain: Domain::HOST, must_be_isolated: true, plugin: plugin.clone() })
    }

    /// Where its plugin came from.
    pub fn origin(&self) -> &Origin {
        &self.plugin.origin
    }

    /// Differs once it, its engine's version or its plugin's file is another.
    pub fn identity(&self) -> String {
        let file = match &self.plugin.origin {
            Origin::Library(path) => std::fs::metadata(path).ok(),
            Origin::Python(plugin) => std::fs::metadata(&plugin.source).ok(),
            Origin::Linked { .. } => None,
        };
        let file = file.map(|file| (file.len(), file.modified().ok()));
        format!("{} {} {} {file:?}", self.name, self.hardware_name(), self.description)
    }

    /// Whether a file's extension is one of its formats.
    pub fn takes(&self, file: &std::path::Path) -> bool {
        infermux_types::text::has_extension(file, &self.formats)
    }

    /// What it can do with these settings of its own. It does not call the plugin.
    pub fn capabilities(&self, settings: &[(String, String)]) -> Capabilities {
        Capabilities::new(&self.stated, settings)
    }

    /// Whether it is an engine of the processor. A GPU that is made of software is not.
    pub fn is_processor(&self) -> bool {
        self.hardware.kind == Some(DeviceKind::Cpu)
    }

    /// Whether one plugin offers both.
    pub fn shares_plugin_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.plugin, &other.plugin)
    }

    /// Whether the two are lost together.
    pub fn shares_faults_with(&self, other: &Self) -> bool {
        let named_alike = self.fault_domain.is_some() && self.fault_domain == other.fault_domain;
        self.shares_plugin_with(other) && (named_alike || self.name == other.name)
    }

    /// Equal for the devices that are engines on one piece of hardware: an address, or else the device's own name.
    pub fn hardware_name(&self) -> String {
        self.hardware.address.clone().unwrap_or_else(|| self.name.to_string())
    }
}
