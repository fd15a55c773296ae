//! Which plugins there are: those that are linked in, those that are installed, and the simulator.
//!
//! The crate `infermux` makes each `Core` from these. The command uses them directly, for `conform` and as the child of
//! an isolated device.

mod conform;
mod linked;
mod python;
mod sources;

pub use conform::{locate_file, locate_plugin, start_plugin};
pub use sources::Sources;

use infermux_runtime::Origin;

/// Never returns if this process was started as the child of an isolated device.
pub fn serve_if_isolated_child() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == infermux_runtime::CHILD_ARGUMENT) {
        let start = |origin: &Origin| match origin {
            Origin::Library(path) => infermux_runtime::Plugin::load(path.as_ref()),
            other => start_plugin(other),
        };
        infermux_runtime::serve(&arguments.next().unwrap_or_default().to_string_lossy(), Box::new(start));
    }
}

/// Makes this process the child that serves a plugin in Python.
pub fn serve_plugin(protocol: &str, plugin: impl infermux_sdk::Plugin + Clone) {
    infermux_runtime::serve(protocol, Box::new(move |origin| linked::start(origin.clone(), plugin.clone())))
}
