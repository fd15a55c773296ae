//! TensorRT says why a call failed only in its log, which is one for the whole process.

use super::ffi;
use infermux_sdk::{Error, ErrorKind, Result};
use std::cell::RefCell;
use std::ffi::c_char;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The parser follows an error with pages of the node at fault, so only the first and the last few are kept.
const MAX_ERRORS: usize = 4;
const MAX_ERROR_CHARS: usize = 300;

/// A build may warn of every layer, and a context of every run.
const MAX_WARNINGS: usize = 8;

static WARNINGS: AtomicUsize = AtomicUsize::new(0);

/// Call it as a build begins.
pub(super) fn allow_more_warnings() {
    WARNINGS.store(0, Relaxed);
}

fn warn(message: &str) {
    let count = WARNINGS.fetch_add(1, Relaxed);
    if message.contains("kMIN") {
        tracing::warn!("TensorRT: {message} (set min_shapes to the smallest shapes that the model takes)");
    } else if count < MAX_WARNINGS {
        tracing::warn!("TensorRT: {message}");
    } else {
        tracing::info!("TensorRT: {message}");
        if count == MAX_WARNINGS {
            tracing::warn!("TensorRT has more warnings, which -v shows");
        }
    }
}

thread_local! {
    static ERRORS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

pub(super) unsafe extern "C" fn hear(severity: i32, message: *const c_char) {
    // SAFETY: TensorRT passes a C string.
    let message = || unsafe { ffi::string(message) };
    match severity {
        // An error is part of what the failed call returns.
        ..=1 => tracing::info!("TensorRT: {}", message()),
        2 => warn(message().trim()),
        3 => tracing::debug!("TensorRT: {}", message()),
        _ => tracing::trace!("TensorRT: {}", message()),
    }
    if severity <= 1 {
        let _ = ERRORS.try_with(|errors| {
            let mut errors = errors.borrow_mut();
            if errors.len() == MAX_ERRORS {
                errors.remove(MAX_ERRORS / 2);
            }
            errors.push(message().trim().chars().take(MAX_ERROR_CHARS).collect::<String>().replace('\n', " "));
        });
    }
}

/// Makes a call. If it fails, the error is `what`, with whatever TensorRT logged on this thread meanwhile.
#[inline]
pub(super) fn checked(kind: ErrorKind, what: &str, call: impl FnOnce() -> bool) -> Result<()> {
    ERRORS.with_borrow_mut(Vec::clear);
    if call() { Ok(()) } else { Err(failure(kind, what)) }
}

#[cold]
fn failure(kind: ErrorKind, what: &str) -> Error {
    let logged = ERRORS.take().join("; ");
    let says = |text| logged.to_lowercase().contains(text);
    let lacks_a_layer = says("find plugin") || says("plugin not found") || says("plugin registry");
    let remedy = match lacks_a_layer {
        true => ". If that is a layer of your own, set plugins=LIBRARY",
        false if says("fp16 is not configured") => ". For a model in float16, set precision=fp16",
        false if says("hostcode") || says("host code") => ". The file holds code: if you trust it, set host_code=true",
        false => "",
    };
    let kind = if says("out of memory") || says("outofmemory") { ErrorKind::Transient } else { kind };
    Error::new(kind, format_args!("{what}: {}{remedy}", if logged.is_empty() { "it gave no reason" } else { &logged }))
}
