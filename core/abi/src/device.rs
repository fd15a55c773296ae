use crate::{Location, Opaque, c_struct};
use std::ffi::c_char;

/// The index of a device that is alone in its family and is written without one, as `ORT` is.
pub const NO_INDEX: i32 = -1;

/// A run may never return. The host watches such runs, and keeps the application's threads and buffers out of them.
pub const DEVICE_CAN_HANG: u32 = 1;
/// Not real hardware. The host says so beside every result.
pub const DEVICE_SIMULATED: u32 = 2;
/// It takes time but its outputs mean nothing, so only benchmarks may use it.
pub const DEVICE_TIMING_ONLY: u32 = 4;
/// Its runtime may end the process during a run. The host keeps it in a child process, unless the user sets
/// `isolate=false`.
pub const DEVICE_ISOLATED_BY_DEFAULT: u32 = 8;

c_struct! {
    /// One device of a family.
    pub struct DeviceInfo {
        /// The 1 of `DLA.1`, or [`NO_INDEX`]. No two devices of a family have the same.
        pub index: i32,
        /// Any of [`DEVICE_CAN_HANG`], [`DEVICE_SIMULATED`], [`DEVICE_TIMING_ONLY`] and
        /// [`DEVICE_ISOLATED_BY_DEFAULT`]. Other bits are 0.
        pub flags: u32,
        /// Memory beyond the CPU's reach in which it also takes and leaves tensors, or zeroes if there is none.
        pub location: Location,
        /// One line for people.
        pub description: *const c_char,
        /// Devices of this plugin that give the same name can use one another's blobs. Null means ordinary memory;
        /// anything else needs the [`Memory`](crate::Memory) extension.
        pub memory_domain: *const c_char,
        /// Devices of this plugin that give the same name are lost together. Null means that it is lost alone.
        pub fault_domain: *const c_char,
        /// The extensions of the model files that it takes, with commas between: `onnx,engine`. A bare `MULTI` picks
        /// the device only for those. Null for a device that reads no model file.
        pub formats: *const c_char,
        /// The keys of its own settings, with commas between. The host refuses any other, unless one of them
        /// is `*`. May be null.
        pub settings: *const c_char,
    }
}

c_struct! {
    /// Where a plugin reports its devices.
    pub struct DeviceSink {
        /// Passed to `add`.
        pub context: *mut Opaque,
        /// Call once for each device, on the thread that is listing. The host copies what it needs. It neither blocks
        /// nor fails.
        pub add: unsafe extern "C" fn(context: *mut Opaque, device: *const DeviceInfo),
    }
}
