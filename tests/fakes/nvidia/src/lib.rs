//! The model evaluator of the TensorRT stand-in: rten, behind the C interface in `tensorrt/graph.cpp`.

#![allow(unsafe_code, reason = "this crate is the edge to the stand-in")]

mod model;
mod value;

use model::Evaluator;
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{ptr, slice};

#[repr(i32)]
#[derive(Clone, Copy)]
enum Role {
    Error,
    Model,
    Input,
    Output,
    Node,
}

/// One thing that is said of a model, or one tensor.
#[repr(C)]
struct Item {
    role: Role,
    dtype: i32,
    name: *const u8,
    name_size: usize,
    dims: *const i64,
    rank: usize,
    bytes: *const u8,
    size: usize,
}

type Hear = unsafe extern "C" fn(*const c_void, &Item);
/// Takes a role, TensorRT's number for a type, a name, dimensions and bytes.
type Tell<'a> = &'a dyn Fn(Role, i32, &str, &[i64], &[u8]);

/// # Safety
/// `hear` may be called with `user` for as long as the result lives.
unsafe fn teller(hear: Hear, user: *const c_void) -> impl Fn(Role, i32, &str, &[i64], &[u8]) {
    move |role, dtype, name, dims, bytes| {
        let (name_size, rank, size) = (name.len(), dims.len(), bytes.len());
        let item = Item {
            role,
            dtype,
            name: name.as_ptr(),
            name_size,
            dims: dims.as_ptr(),
            rank,
            bytes: bytes.as_ptr(),
            size,
        };
        // SAFETY: the caller's promise, and the item outlives the call.
        unsafe { hear(user, &item) }
    }
}

/// # Safety
/// `data` is null, or points at `count` elements that outlive the result.
unsafe fn elements<'a, T>(data: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(data, count) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn evaluator_load(
    path: *const c_char,
    onnx: *const u8,
    size: usize,
    hear: Hear,
    user: *const c_void,
) -> *mut Evaluator {
    // SAFETY: the stand-in passes a C string or null, this many bytes, and a callback that outlives the call.
    let (path, onnx, tell) =
        unsafe { ((!path.is_null()).then(|| CStr::from_ptr(path)), elements(onnx, size), teller(hear, user)) };
    let path = path.map(|path| Path::new(OsStr::from_bytes(path.to_bytes())));
    match Evaluator::load(path, onnx, &tell) {
        Ok(evaluator) => Box::into_raw(Box::new(evaluator)),
        Err(why) => {
            tell(Role::Error, 0, &why.to_string(), &[], &[]);
            ptr::null_mut()
        }
    }
}

/// Tells each output, or none if the model cannot be evaluated on these inputs.
#[unsafe(no_mangle)]
unsafe extern "C" fn evaluator_run(evaluator: &Evaluator, inputs: *const Item, hear: Hear, user: *const c_void) {
    // SAFETY: the stand-in passes one whole tensor for each input, and a callback that outlives the call.
    unsafe {
        let inputs = elements(inputs, evaluator.input_count()).iter();
        let values = inputs
            .map(|item| value::to_engine(item.dtype, elements(item.dims, item.rank), elements(item.bytes, item.size)));
        evaluator.run(values, &teller(hear, user));
    }
}

#[unsafe(no_mangle)]
extern "C" fn evaluator_free(_evaluator: Option<Box<Evaluator>>) {}
