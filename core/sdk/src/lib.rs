//! Write an infermux device plugin in safe Rust.
//!
//! Implement [`Plugin`], [`Model`] and [`Slot`], and call [`export_plugin!`] in a `cdylib` crate. The host has checked
//! every request against the model's tensors before a slot sees it. A panic becomes an error, and `tracing` events
//! reach the host's subscriber.
//!
//! ```
//! use infermux_sdk::*;
//!
//! struct Doubler;
//!
//! impl Plugin for Doubler {
//!     type Model = Doubler;
//!
//!     fn families(&self) -> Vec<String> {
//!         vec!["DOUBLE".into()]
//!     }
//!     fn devices(&self, _family: &str) -> Result<Vec<Device>> {
//!         Ok(vec![Device::new("doubles four numbers")])
//!     }
//!     fn compile(&self, _args: &CompileArgs) -> Result<(Doubler, ModelInfo)> {
//!         let tensor = |name| vec![TensorSpec::fixed(name, DType::F32, &[4])];
//!         Ok((Doubler, ModelInfo::new(tensor("x"), tensor("y"))))
//!     }
//! }
//!
//! impl Model for Doubler {
//!     type Slot = Doubler;
//!
//!     fn create_slot(&self) -> Result<Doubler> {
//!         Ok(Doubler)
//!     }
//! }
//!
//! impl Slot for Doubler {
//!     fn run(&mut self, request: &mut Request) -> Result<()> {
//!         let x = request.inputs[0].data::<f32>()?;
//!         let y = request.outputs[0].data_mut::<f32>(&[4])?;
//!         y.iter_mut().zip(x).for_each(|(y, x)| *y = 2.0 * x);
//!         Ok(())
//!     }
//! }
//!
//! export_plugin!(|| Ok(Doubler));
//! ```

#![allow(unsafe_code, reason = "this crate is the plugin's side of the ABI")]

mod device;
mod guard;
mod log;
mod memory;
mod model;
mod plugin;
mod slot;
mod table;
mod tensor;

pub use device::Device;
pub use infermux_types::{
    DType, DeviceCapabilities, DeviceKind, DeviceName, Dim, Element, Error, ErrorKind, FIX_SHAPES_SETTING, Hint,
    Location, Phases, Precision, Quantization, Result, Shape, Signature, TensorSpec, bail, error,
};
#[doc(hidden)]
pub use infermux_types::{
    Hardware, LEFT_OUT, NamedShapes, NestedWriter, OVERRIDES_SETTING, PRECISION_SETTING, cache, elf, room,
};
pub use memory::{Blob, BlobOwner, Usage};
pub use model::{CompileArgs, Model, ModelInfo};
pub use plugin::Plugin;
pub use slot::{Request, Slot, Stopper};
pub use tensor::{DeviceMemory, Input, Output};

/// The bytes of string tensors.
pub mod text {
    #[doc(hidden)]
    pub use infermux_types::text::{decode, file_name, list, quote_line};
    pub use infermux_types::text::{pack, unpack};
}

#[doc(hidden)]
pub mod glue {
    pub use crate::table::{enter_linked, enter_loaded};
    pub use infermux_abi as abi;
}

/// Makes this `cdylib` a plugin. The argument is a function that returns `Result<impl Plugin>`, and must be quick.
///
/// Call it only in a leaf crate: two of these symbols collide when they are linked together.
#[macro_export]
macro_rules! export_plugin {
    ($create:expr) => {
        const _: () = {
            use $crate::glue::abi;

            #[unsafe(no_mangle)]
            unsafe extern "C" fn infermux_plugin_entry(
                host: *const abi::Host,
                plugin: *mut *const abi::Plugin,
                error: *mut abi::ErrorText,
            ) -> abi::Status {
                let create = $create;
                // SAFETY: the host calls this symbol as `abi::Entry` describes.
                unsafe { $crate::glue::enter_loaded(create, host, plugin, error) }
            }

            #[unsafe(no_mangle)]
            extern "C" fn infermux_layout_abi_stable_0_11() -> &'static abi::layout::Layout {
                abi::layout::layout()
            }
        };
    };
}
