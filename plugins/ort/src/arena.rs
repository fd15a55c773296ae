//! Has ONNX Runtime give back the memory that a burst of large inputs took. Left alone, its arena only grows.

use crate::library::{Runtime, ort};
use infermux_sdk::Result;
use ort_sys::OrtRunOptions;
use std::ptr;
use std::time::{Duration, Instant};

/// Inputs must have been this many times smaller than the largest for this long, as for the host's own buffers.
const SMALLER: usize = 4;
const UNNEEDED_AFTER: Duration = Duration::from_secs(2);

/// The sizes of one slot's inputs.
#[derive(Default)]
pub(crate) struct Sizes {
    largest: usize,
    small_since: Option<Instant>,
}

impl Sizes {
    /// Whether to shrink the arena after a run of this size.
    pub(crate) fn call_for_shrinking(&mut self, bytes: usize) -> bool {
        if bytes >= self.largest / SMALLER {
            *self = Self { largest: self.largest.max(bytes), small_since: None };
            return false;
        }
        let is_due = self.small_since.get_or_insert_with(Instant::now).elapsed() >= UNNEEDED_AFTER;
        if is_due {
            *self = Self::default();
        }
        is_due
    }
}

/// The options of a run that ends by freeing what the arena does not use.
pub(crate) struct Shrinking {
    runtime: &'static Runtime,
    pub(crate) handle: *mut OrtRunOptions,
}

impl Shrinking {
    pub(crate) fn new(runtime: &'static Runtime) -> Result<Self> {
        let mut options = Self { runtime, handle: ptr::null_mut() };
        let key = c"memory.enable_memory_arena_shrinkage";
        // SAFETY: the second call gets the handle that the first made, and C strings, which it copies.
        unsafe {
            ort!(runtime, CreateRunOptions(&mut options.handle))?;
            ort!(runtime, AddRunConfigEntry(options.handle, key.as_ptr(), c"cpu:0".as_ptr()))?;
        }
        Ok(options)
    }
}

impl Drop for Shrinking {
    fn drop(&mut self) {
        // SAFETY: the handle is ours or null, which is allowed, and no run is using it.
        unsafe { (self.runtime.api.ReleaseRunOptions)(self.handle) };
    }
}
