//! A plugin's handle for stopping one slot.

use crate::plugin::required;
use crate::stop::Stopper;
use infermux_abi::{self as abi, Opaque};

struct Handle {
    table: abi::Stop,
    raw: *mut Opaque,
}

// SAFETY: the ABI lets any thread use a stopper.
unsafe impl Send for Handle {}

/// # Safety
/// `slot` must be a new slot of the plugin that gave `table`, and the stopper must be disconnected before its release.
pub(super) unsafe fn stopper(table: abi::Stop, slot: *mut Opaque) -> Option<Stopper> {
    // SAFETY: the caller's promise.
    let raw = unsafe { required(table.create_stopper)(slot) };
    let handle = (!raw.is_null()).then(|| Handle { table, raw })?;
    Some(Stopper::new(Box::new(move |is_stopped| handle.set(is_stopped))))
}

impl Handle {
    fn set(&self, is_stopped: bool) {
        // SAFETY: the slot is alive, and the stopper's lock keeps these calls apart.
        unsafe { required(self.table.set_stopped)(self.raw, is_stopped.into()) };
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(release) = self.table.release_stopper {
            // SAFETY: the handle is not used again, and the slot is still alive.
            unsafe { release(self.raw) };
        }
    }
}
