//! Which plugins there are: those that are linked in, those that are installed, and the simulator.
//!
//! The crate `infermux` makes each `Core` from these. The command uses them directly, for `conform` and as the child of
//! an isolated device.

mod conform;
mod linked;
mod sources;

pub use conform::{locate_plugin, start_plugin};
pub use sources::Sources;

/// Never returns if this process was started as the child of an isolated device.
pub fn serve_if_isolated_child() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == infermux_runtime::CHILD_ARGUMENT) {
        infermux_runtime::serve(&arguments.next().unwrap_or_default().to_string_lossy(), linked::link_in_child);
    }
}
