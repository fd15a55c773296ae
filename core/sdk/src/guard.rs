//! Keeps panics and Rust errors from crossing the ABI.

use crate::{ErrorKind, Result, error};
use infermux_abi::{ErrorText, Opaque, Status};
use infermux_types::text;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `work`, and turns its error or panic into a status.
///
/// # Safety
/// `message` must be valid for writes.
#[inline]
pub(crate) unsafe fn guard(message: *mut ErrorText, work: impl FnOnce() -> Result<()>) -> Status {
    let error = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return Status::OK,
        Ok(Err(error)) => error,
        Err(panic) => error!(Transient, "the plugin panicked: {}", text::panic_message(&*panic)),
    };
    // SAFETY: the caller's promise.
    unsafe { (*message).set(&error.to_string()) };
    match error.kind() {
        ErrorKind::BadRequest | ErrorKind::BadModel => Status::BAD_REQUEST,
        ErrorKind::BadConfig => Status::BAD_SETTING,
        ErrorKind::Unsupported => Status::UNSUPPORTED,
        ErrorKind::Exhausted => Status::EXHAUSTED,
        ErrorKind::Lost => Status::LOST,
        _ => Status::TRANSIENT,
    }
}

pub(crate) fn into_handle<T>(value: T) -> *mut Opaque {
    Box::into_raw(Box::new(value)).cast()
}

/// # Safety
/// `handle` must come from `into_handle::<T>`, and not be used again.
pub(crate) unsafe extern "C" fn drop_handle<T>(handle: *mut Opaque) {
    // SAFETY: the caller's promise.
    let value = unsafe { Box::from_raw(handle.cast::<T>()) };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| drop(value))) {
        tracing::warn!("the plugin panicked while cleaning up: {}", text::panic_message(&*panic));
    }
}

pub(crate) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// # Safety
/// `text` must point at a C string.
pub(crate) unsafe fn rust_text(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
