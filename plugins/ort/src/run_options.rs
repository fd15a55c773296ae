//! The options of one slot's runs, through which another thread stops them.

use crate::library::{Runtime, Shared, ort};
use infermux_sdk::{Result, Stopper};
use ort_sys::OrtRunOptions;
use std::ptr;

pub(crate) struct RunOptions {
    runtime: &'static Runtime,
    usual: Shared<OrtRunOptions>,
    /// For a run that ends by freeing what the arena does not use.
    shrinking: Shared<OrtRunOptions>,
}

impl RunOptions {
    pub(crate) fn new(runtime: &'static Runtime) -> Result<Self> {
        let mut options = Self { runtime, usual: Shared(ptr::null_mut()), shrinking: Shared(ptr::null_mut()) };
        let key = c"memory.enable_memory_arena_shrinkage";
        // SAFETY: the last call gets the handle that was just made, and C strings, which it copies.
        unsafe {
            ort!(runtime, CreateRunOptions(&mut options.usual.0))?;
            ort!(runtime, CreateRunOptions(&mut options.shrinking.0))?;
            ort!(runtime, AddRunConfigEntry(options.shrinking.0, key.as_ptr(), c"cpu:0".as_ptr()))?;
        }
        Ok(options)
    }

    pub(crate) fn handle(&self, shrinks: bool) -> *const OrtRunOptions {
        if shrinks { self.shrinking.0 } else { self.usual.0 }
    }
}

/// ONNX Runtime looks at the flag before each node, also within a loop.
impl Stopper for RunOptions {
    fn set_stopped(&self, is_stopped: bool) {
        let api = &self.runtime.api;
        let set = if is_stopped { api.RunOptionsSetTerminate } else { api.RunOptionsUnsetTerminate };
        for options in [self.usual, self.shrinking] {
            // SAFETY: the handle is alive, and these functions are meant for other threads than the run's.
            let _cannot_fail = unsafe { self.runtime.check(set(options.0)) };
        }
    }
}

impl Drop for RunOptions {
    fn drop(&mut self) {
        for options in [self.usual, self.shrinking] {
            // SAFETY: the handle is ours or null, which is allowed, and no run is using it.
            unsafe { (self.runtime.api.ReleaseRunOptions)(options.0) };
        }
    }
}
