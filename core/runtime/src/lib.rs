//! The infermux plugin host: it finds and loads plugins, checks what crosses the ABI, and runs slots.
//!
//! This crate serves `infermux` and `infermux-multi`. Applications use `infermux`; nothing here is a stable interface.
//!
//! Each line uses only those below it:
//!
//! | modules | what they are for |
//! |---|---|
//! | `registry`, `on_demand` | the families of devices that a program knows |
//! | `trial`, `child` | trying a step in a child process, and being that process |
//! | `model`, `slot` | a compiled model and its workers, wherever they are |
//! | `native`, `remote` | the same in this process, and in a child |
//! | `rows`, `wiring`, `convert` | the tensors of a run |
//! | `device`, `capabilities`, `compiling` | what a plugin offers, and is asked for |
//! | `memory` | domains, blobs and tensors |
//! | `plugin`, `python`, `host`, `search`, `ffi`, `fork` | finding, loading and calling plugins |
//! | `stop`, `spin` | ending a run from another thread, and waiting awake for a short one |

#![allow(unsafe_code, reason = "this crate is the host's side of the ABI")]

mod capabilities;
mod child;
mod compiling;
mod convert;
mod device;
mod ffi;
mod fork;
mod host;
mod memory;
mod model;
mod native;
mod on_demand;
mod plugin;
mod python;
mod registry;
mod remote;
mod rows;
pub mod search;
mod slot;
pub mod spin;
mod stop;
mod trial;
mod wiring;

pub use capabilities::Capabilities;
pub use child::serve;
pub use compiling::{CompileArgs, ModelInfo, Progress};
pub use convert::Conversion;
pub use device::{Device, Listed};
pub use fork::{NoFork, Process, was_forked_while_compiling};
pub use memory::blob::Usage;
pub use memory::device_tensor::{self, DeviceTensor};
pub use memory::domain::Domain;
pub use memory::tensor::Tensor;
pub use model::Model;
pub use on_demand::{Glance, OnDemand};
pub use plugin::{Origin, Plugin};
pub use python::{Interpreter, PythonPlugin};
pub use registry::{Discovered, Opening, Registry};
pub use remote::Isolator;
pub use remote::wire::CHILD_ARGUMENT;
pub use rows::{Inputs, Output, Row};
pub use slot::Slot;
pub use stop::Stopper;
pub use trial::{compile, survive_listing};
pub use wiring::{Adapter, Port, Wire, Wiring};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex whose data stays sound even if a holder panicked.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
