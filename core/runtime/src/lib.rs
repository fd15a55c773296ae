//! The infermux plugin host: it finds and loads plugins, checks what crosses the ABI, and runs slots.
//!
//! This crate serves `infermux` and `infermux-multi`. Applications use `infermux`; nothing here is a stable interface.

#![allow(unsafe_code, reason = "this crate is the host's side of the ABI")]

mod convert;
mod device;
pub mod device_tensor;
mod ffi;
mod fork;
mod host;
pub mod isolate;
mod memory;
mod model;
mod native;
mod native_slot;
mod plugin;
mod registry;
pub mod search;
mod slot;
mod submit;
mod tensor;

pub use convert::Conversion;
pub use device::{Device, Listed};
pub use device_tensor::DeviceTensor;
pub use fork::Process;
pub use memory::{Domain, Port};
pub use model::{CompileArgs, Model, ModelInfo, Progress};
pub use plugin::{Origin, Plugin};
pub use registry::{Discovered, Opening, Registry};
pub use slot::{Adapter, Inputs, Output, Row, Slot, Wire, Wiring};
pub use tensor::Tensor;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex whose data stays sound even if a holder panicked.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
