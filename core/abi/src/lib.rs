//! The C contract between the infermux host and its device plugins.
//!
//! - **Plain C.** Only `#[repr(C)]` structs, fixed-width integers and opaque handles cross, so a plugin may come from
//!   any compiler. Enumerations are integer newtypes, because an unknown value must not be undefined behaviour.
//! - **One entry point,** [`ENTRY_SYMBOL`], which hands the host a [`Plugin`] table.
//! - **Structs freeze once released.** Growth is by named extension, so old plugins load in new hosts and the reverse.
//! - **Whoever allocates frees.** No panic or C++ exception may cross.
//! - **Strings** end in NUL and are UTF-8, except paths, which are the system's bytes. A pointer passed into a call is
//!   valid only during that call, unless its comment says more.
//!
//! Plugin authors who write Rust use `infermux-sdk`, and need none of this. Those who write C use
//! `include/infermux_plugin.h`, which `make header` generates from these files, comments and all.

mod batch;
mod capabilities;
mod device;
mod hardware;
#[cfg(feature = "layout")]
pub mod layout;
mod memory;
mod model;
mod plugin;
mod status;
mod stop;
mod submit;
mod tensor;

pub use batch::*;
pub use capabilities::*;
pub use device::*;
pub use hardware::*;
pub use memory::*;
pub use model::*;
pub use plugin::*;
pub use status::*;
pub use stop::*;
pub use submit::*;
pub use tensor::*;

/// The version of the base contract. Extensions do not change it; a host refuses a plugin with another.
pub const ABI_VERSION: u32 = 1;

/// Declares a struct that crosses the boundary.
macro_rules! c_struct {
    ($(#[$meta:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug)]
        #[cfg_attr(feature = "layout", derive(abi_stable::StableAbi))]
        pub struct $name { $($fields)* }
    };
}

/// Declares an integer that stands for one of a list of values.
macro_rules! c_enum {
    ($(#[$meta:meta])* pub struct $name:ident { $($(#[$doc:meta])* $case:ident = $value:literal,)* }) => {
        $(#[$meta])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[cfg_attr(feature = "layout", derive(abi_stable::StableAbi))]
        pub struct $name(pub u32);

        impl $name {
            $($(#[$doc])* pub const $case: Self = Self($value);)*
        }
    };
}

pub(crate) use {c_enum, c_struct};

c_struct! {
    /// What a handle points at. Only the side that made the handle knows its contents.
    pub struct Opaque {
        _private: [u8; 0],
    }
}
