//! How `infermux conform` reaches a plugin, built in or not, without going through MULTI.

use crate::{Sources, linked, python};
use infermux_runtime::{Origin, Plugin, Registry, search};
use infermux_types::{DeviceName, Result, bail};
use std::path::Path;
use std::sync::Arc;

/// Where the plugin that offers a device came from, and what that plugin calls the device.
pub fn locate_plugin(sources: &Sources, device: &str) -> Result<(Origin, String)> {
    let first_word = device.split(':').next().unwrap_or_default().trim();
    if infermux_multi::NAMES.iter().any(|name| name.eq_ignore_ascii_case(first_word)) {
        bail!(BadConfig, "{device} is a list of devices: name one, or a plugin's library");
    }
    let (mut name, registry): (DeviceName, _) = (device.parse()?, sources.registry()?);
    registry.check_known(&name.family)?;
    if name.family == DeviceName::PROCESSOR {
        name = registry
            .resolve_alone(&name)
            .map_err(|why| why.about(format_args!("{name} is not available")))?
            .name
            .clone();
    }
    let plugin = registry.plugin(&name.family).map_err(|why| why.about(format_args!("{name} is not available")))?;
    Ok((plugin.origin.clone(), name.to_string()))
}

/// The plugin in a library, or in a file of Python.
pub fn locate_file(path: &Path) -> Result<Origin> {
    if search::is_script(path) { python::in_file(path).map(Origin::Python) } else { Ok(Origin::Library(path.into())) }
}

/// Starts a new instance, in a process that `conform` has to itself. A library fails if it has a name that every `Core` would refuse.
pub fn start_plugin(origin: &Origin) -> Result<Arc<Plugin>> {
    match origin {
        Origin::Linked { name, config } => linked::link_in_child(name, config),
        Origin::Python(plugin) => python::start(plugin),
        Origin::Library(path) => {
            let (plugin, mut registry) = (Plugin::load(path.as_ref())?, Registry::default());
            let built_in = [DeviceName::PROCESSOR, linked::RTEN, linked::ORT];
            infermux_multi::NAMES.iter().chain(&built_in).for_each(|name| registry.reserve(name));
            registry.replace(&plugin).map(|()| plugin)
        }
    }
}
