use crate::library::{Runtime, ort};
use infermux_onnx::proto;
use infermux_sdk::Result;
use ort_sys::OrtSessionOptions;
use std::ffi::CStr;
use std::ptr;

/// How a session is to be made.
pub(crate) struct SessionOptions {
    runtime: &'static Runtime,
    pub(crate) handle: *mut OrtSessionOptions,
}

impl SessionOptions {
    pub(crate) fn new(runtime: &'static Runtime, threads: usize) -> Result<Self> {
        let mut options = Self { runtime, handle: ptr::null_mut() };
        // SAFETY: the first call makes the handle that the second takes.
        unsafe {
            ort!(runtime, CreateSessionOptions(&mut options.handle))?;
            ort!(runtime, SetIntraOpNumThreads(options.handle, threads as i32))?;
        }
        // Helpers that spin between requests would take cores from other devices.
        options.set(c"session.force_spinning_stop", c"1")?;
        Ok(options)
    }

    pub(crate) fn set(&self, key: &CStr, value: &CStr) -> Result<()> {
        // SAFETY: the handle is alive, and the library copies both strings.
        unsafe { ort!(self.runtime, AddSessionConfigEntry(self.handle, key.as_ptr(), value.as_ptr())) }
    }

    /// Whether a model of one `Relu` opens with them.
    pub(crate) fn can_open_a_model(&self) -> bool {
        let (runtime, model, mut session) = (self.runtime, proto::Model::of_one_relu(), ptr::null_mut());
        // SAFETY: the arguments outlive the call, and the session is released if there is one.
        runtime.environment().is_ok_and(|environment| unsafe {
            let (bytes, length) = (model.as_ptr().cast(), model.len());
            let opened = ort!(runtime, CreateSessionFromArray(environment, bytes, length, self.handle, &mut session));
            (runtime.api.ReleaseSession)(session);
            opened.is_ok()
        })
    }
}

impl Drop for SessionOptions {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, or null, which the function accepts.
        unsafe { (self.runtime.api.ReleaseSessionOptions)(self.handle) };
    }
}
