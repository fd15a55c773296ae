//! libinfermux. `include/infermux.h` is the contract of each function here, and the reason that each may be called.
#![allow(unsafe_code, reason = "this is the edge to C")]

mod array;
mod devices;
mod error;
mod events;
mod frame;
mod log;
mod model;
mod options;
mod request;
mod request_options;
mod result;
mod stats;
mod tuning;

use std::ffi::{CStr, CString, c_char};

/// Drops any NUL, which would end the text early.
fn c_string(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', "")).unwrap_or_default()
}

/// # Safety
/// `text` is null, or ends in NUL and outlives the result.
unsafe fn string_at<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

#[unsafe(no_mangle)]
extern "C" fn infermux_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
