use super::at_once;
use crate::stop::{Check, Stop, broken, skip};
use crate::subject::{Subject, Trial};
use crate::suite::Found;
use infermux_abi::{self as abi, Status};
use infermux_types::{DeviceCapabilities, DeviceKind, DeviceName, Hardware, Precision};

pub(super) fn entry(trial: &Trial) -> Check<Vec<Found>> {
    let instance = trial.start()?;
    let (flags, families) = (instance.plugin.table.flags, &instance.plugin.families);
    if flags & !abi::PLUGIN_MAY_ABORT != 0 {
        broken!("its table has unknown flags, in {flags:#x}");
    }
    if let Some(twice) = (0..families.len()).find(|&index| families[..index].contains(&families[index])) {
        broken!("it names the family {} twice", families[twice]);
    }
    let family = |name: &String| Found { name: DeviceName { family: name.clone(), index: None }, simulated: false };
    Ok(families.iter().map(family).collect())
}

pub(super) fn extensions(trial: &Trial) -> Check<Vec<Found>> {
    let instance = trial.start()?;
    // Near misses catch a comparison that stops early.
    let later = [c"memory.v1000", c"batch.v1000", c"submit.v1000", c"hardware.v1000", c"capabilities.v1000"];
    for name in [c"", c"no-such-extension.v1", c"memory"].into_iter().chain(later) {
        if instance.extension(name) != 0 {
            broken!("get_extension gave a table for {name:?}, which does not exist");
        }
    }
    Ok(Vec::new())
}

pub(super) fn devices(trial: &Trial, family: &str) -> Check<Vec<Found>> {
    let instance = trial.start()?;
    let mut devices = match at_once(2, |_| instance.list(family)) {
        Ok(lists) if lists[0] != lists[1] => broken!("two calls of list_devices gave different devices"),
        Ok(mut lists) => lists.remove(0),
        // The host takes any of these to mean that the family is not here.
        Err(Stop::Refused { status: Status::LOST | Status::UNSUPPORTED | Status::BAD_SETTING, message, .. }) => {
            skip!("{family} is not available: {message}")
        }
        Err(stop) => return Err(stop),
    };
    if devices.is_empty() {
        broken!("list_devices added no device, and did not fail with the reason");
    }
    devices.sort_by_key(|device| device.name.index);
    if let Some(pair) = devices.windows(2).find(|pair| pair[0].name.covers(&pair[1].name)) {
        broken!("{} is listed twice", pair[0].name);
    }
    if let Some(device) = devices.iter().find(|device| device.domain.is_some() && instance.plugin.memory.is_none()) {
        broken!("{} names a memory domain, but the plugin lacks {:?}", device.name, abi::MEMORY_EXTENSION);
    }
    let found = devices.into_iter().map(|it| Found { simulated: it.flags & abi::DEVICE_SIMULATED != 0, name: it.name });
    Ok(found.collect())
}

pub(super) fn hardware(subject: &Subject) -> Check {
    let name = &subject.device.name;
    let Some(info) = subject.instance.describe(name)? else { skip!("it lacks {:?}", abi::HARDWARE_EXTENSION) };
    let Some(hardware) = Hardware::from_abi(&info) else {
        broken!("the engine or the hardware of {name} is not UTF-8 that ends in NUL")
    };
    if hardware.kind.is_none() && info.kind != abi::DeviceKind::OTHER {
        broken!("{name} has the unknown kind {}", info.kind.0);
    }
    match hardware.address.as_deref() {
        Some(address) if !Hardware::is_address(address) => {
            broken!("the hardware of {name} is {address:?}, which is neither cpu nor an address such as 0000:0a:00.0")
        }
        Some(address) if hardware.kind == Some(DeviceKind::Cpu) && address != Hardware::PROCESSOR => {
            broken!("{name} is the CPU, so its hardware is cpu, not {address}")
        }
        _ => Ok(()),
    }
}

pub(super) fn capabilities(subject: &Subject) -> Check {
    let name = &subject.device.name;
    let Some(info) = subject.instance.capabilities(name)? else { skip!("it lacks {:?}", abi::CAPABILITIES_EXTENSION) };
    let Some(stated) = DeviceCapabilities::from_abi(&info) else {
        broken!("a key that {name} states is not UTF-8 that ends in NUL")
    };
    if stated.to_abi().precisions != info.precisions {
        broken!("{name} offers unknown precisions, in {:#x}", info.precisions);
    }
    if let Some(key) = stated.unlisted_key(&subject.device.settings) {
        broken!("{name} states the key {key:?}, which is not among its settings");
    }
    if stated.precisions.len() > 1 && stated.precision_setting.is_none() {
        broken!("{name} offers several precisions, but no setting to choose one");
    }
    // The suite's model has only 32-bit floats, so with no settings any other precision is the device's choice.
    let must_be_offered = subject.has_tiny_model && subject.args.settings.is_empty() && !stated.precisions.is_empty();
    let code = subject.compile()?.precision();
    match Precision::from_abi(code) {
        None if code != abi::Precision::UNKNOWN => broken!("the model has the unknown precision {}", code.0),
        Some(precision) if must_be_offered && !stated.precisions.contains(&precision) => {
            broken!("the model is computed in {precision}, which {name} does not offer")
        }
        _ => Ok(()),
    }
}
