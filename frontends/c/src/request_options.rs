use crate::error::bad_request;
use std::ffi::c_char;
use std::time::Duration;

/// `InfermuxRequestOptions`. A later version may add fields at its end, and must then take this `size` too.
#[repr(C)]
pub struct RequestOptions {
    size: usize,
    device: *const c_char,
    deadline_ms: f64,
    skip_zeroing: bool,
}

/// # Safety
/// `given` is null, or has as many bytes as its first field says. Its device is null, or ends in NUL.
pub unsafe fn read(given: *const RequestOptions) -> infermux::Result<infermux::RequestOptions> {
    let mut options = infermux::RequestOptions::new();
    if given.is_null() {
        return Ok(options);
    }
    // SAFETY: the caller's promise. Nothing more is read until the size is known.
    let (size, wanted) = (unsafe { given.cast::<usize>().read() }, size_of::<RequestOptions>());
    if size != wanted {
        let advice = "set it to sizeof(InfermuxRequestOptions), and use a library as new as the header";
        return Err(bad_request(format_args!("the options' size is {size}, and not {wanted}: {advice}")));
    }
    // SAFETY: the caller's promise.
    let RequestOptions { device, deadline_ms, skip_zeroing, .. } = unsafe { given.read() };
    // SAFETY: the caller's promise.
    options =
        unsafe { crate::string_at(device) }.into_iter().fold(options, |it, name| it.device(name.to_string_lossy()));
    if deadline_ms > 0.0 {
        options = options.deadline(Duration::try_from_secs_f64(deadline_ms / 1e3).unwrap_or(Duration::MAX));
    } else if deadline_ms != 0.0 {
        return Err(bad_request(format_args!(
            "deadline_ms is {deadline_ms}, which is not a valid number of milliseconds"
        )));
    }
    Ok(options.zeroing(!skip_zeroing))
}
