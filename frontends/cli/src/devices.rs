use crate::{Global, Outcome, console};
use infermux::DeviceInfo;
use serde_json::{Value, json};

fn as_json(device: &DeviceInfo) -> Value {
    let mut entry = json!({"name": device.name, "available": device.available, "simulated": device.simulated});
    entry[if device.available { "description" } else { "reason" }] = json!(device.description);
    if device.available {
        entry["engine"] = json!(device.engine);
        entry["kind"] = json!(device.kind.map(|kind| kind.to_string()));
        entry["hardware"] = json!(device.hardware);
        entry["formats"] = json!(device.formats);
        entry["settings"] = json!(device.settings);
    }
    entry
}

pub fn main(global: &Global) -> Outcome {
    let core = global.core()?;
    let devices = core.devices()?;
    if global.json {
        let refused: Vec<_> = core.refused_plugins().iter().map(ToString::to_string).collect();
        console::print(
            json!({"devices": devices.iter().map(as_json).collect::<Vec<_>>(), "refused_plugins": refused}),
        )?;
    } else {
        let row = |device: &DeviceInfo| {
            let state = if device.simulated {
                "simulated"
            } else if device.available {
                "available"
            } else {
                "unavailable"
            };
            vec![device.name.clone(), state.into(), device.description.clone()]
        };
        console::print(console::table(&devices.iter().map(row).collect::<Vec<_>>()))?;
    }
    Ok(true)
}
