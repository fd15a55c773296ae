use crate::{Opaque, c_struct};
use std::ffi::CStr;

/// The name of the [`Stop`] extension.
pub const STOP_EXTENSION: &CStr = c"stop.v1";

c_struct! {
    /// The extension of a plugin that can end a run early, when nobody wants its answer any more. `get_extension` gives
    /// it for [`STOP_EXTENSION`]. Without it, every run goes on to its end.
    pub struct Stop {
        /// Gives a handle with which other threads stop this slot's runs, or null if they cannot be stopped.
        ///
        /// Called at most once for a slot, before its first run.
        pub create_stopper: Option<unsafe extern "C" fn(slot: *mut Opaque) -> *mut Opaque>,
        /// With `is_stopped` 1, a run that is under way should end soon, and every run that begins must fail, with any
        /// status but [`Status::LOST`](crate::Status::LOST). With 0, the slot runs as if it had never been stopped.
        ///
        /// Any thread, also during a run; it must not wait for that run. Calls on one stopper never overlap.
        pub set_stopped: Option<unsafe extern "C" fn(stopper: *mut Opaque, is_stopped: u32)>,
        /// Called once, just before `release_slot`. It may be null.
        pub release_stopper: Option<unsafe extern "C" fn(stopper: *mut Opaque)>,
    }
}
