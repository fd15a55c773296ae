//! A plugin with the right ABI version, whose type layouts are not the host's.

#![allow(unsafe_code, reason = "it writes out by hand what `export_plugin!` would")]

use infermux_sdk::glue::{abi, enter_loaded};

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_plugin_entry(
    host: *const abi::Host,
    plugin: *mut *const abi::Plugin,
    error: *mut abi::ErrorText,
) -> abi::Status {
    // SAFETY: the host calls this symbol as `abi::Entry` describes.
    unsafe { enter_loaded(|| Ok(infermux_rten::Rten::new("STALE")), host, plugin, error) }
}

#[unsafe(no_mangle)]
extern "C" fn infermux_layout_abi_stable_0_11() -> &'static abi::layout::Layout {
    <abi::Host as abi_stable::StableAbi>::LAYOUT
}
