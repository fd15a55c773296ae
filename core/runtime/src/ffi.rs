//! Where C statuses and strings become Rust ones.

use infermux_abi::{ErrorText, Status};
use infermux_types::{Error, ErrorKind, Result, error};
use std::ffi::{CStr, CString, c_char};

/// Makes one call across the ABI. `text` is reused, so that a request need not clear 2 kB.
#[inline]
pub(crate) fn call_with(text: &mut ErrorText, function: impl FnOnce(&mut ErrorText) -> Status) -> Result<()> {
    text.message[0] = 0;
    outcome(function(text), || text.get())
}

#[inline]
pub(crate) fn outcome(status: Status, message: impl FnOnce() -> String) -> Result<()> {
    let kind = match status {
        Status::OK => return Ok(()),
        Status::BAD_REQUEST => ErrorKind::BadRequest,
        Status::LOST => ErrorKind::Lost,
        Status::UNSUPPORTED => ErrorKind::Unsupported,
        Status::BAD_SETTING => ErrorKind::BadConfig,
        Status::EXHAUSTED => ErrorKind::Exhausted,
        _ => ErrorKind::Transient,
    };
    let message = message();
    Err(Error::new(kind, if message.is_empty() { "the plugin failed and gave no reason" } else { message.trim() }))
}

pub(crate) fn call(function: impl FnOnce(&mut ErrorText) -> Status) -> Result<()> {
    call_with(&mut { ErrorText::EMPTY }, function)
}

pub(crate) fn c_string(text: impl AsRef<[u8]>) -> Result<CString> {
    let bytes = text.as_ref();
    CString::new(bytes).map_err(|_| error!(BadConfig, "{:?} holds a NUL character", String::from_utf8_lossy(bytes)))
}

/// # Safety
/// `text` must be null or a C string.
pub(crate) unsafe fn string(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// # Safety
/// `text` must be null or a C string.
pub(crate) unsafe fn comma_list(text: *const c_char) -> Vec<String> {
    // SAFETY: the caller's promise.
    let text = unsafe { string(text) }.unwrap_or_default();
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
}
