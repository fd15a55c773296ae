//! The short names that the ABI keeps in arrays of a fixed size, where an empty one means none.

use std::ffi::{CStr, c_char};

/// A name that is too long is cut off.
pub(crate) fn write<const BYTES: usize>(name: &Option<String>) -> [c_char; BYTES] {
    let text = name.as_deref().unwrap_or_default();
    let bytes = &text.as_bytes()[..text.floor_char_boundary(BYTES - 1)];
    std::array::from_fn(|at| bytes.get(at).map_or(0, |&byte| byte as c_char))
}

/// `None` if it does not end in NUL, or is not UTF-8.
pub(crate) fn read(name: &[c_char]) -> Option<Option<String>> {
    let text = CStr::from_bytes_until_nul(bytemuck::cast_slice(name)).ok()?.to_str().ok()?;
    Some((!text.is_empty()).then(|| text.to_owned()))
}
