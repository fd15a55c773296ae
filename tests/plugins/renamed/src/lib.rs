//! The built-in engine as a loadable plugin, under another name.

infermux_sdk::export_plugin!(|| Ok(infermux_rten::Rten::new("ALT")));
