//! Tensors in a device's own memory, in and out through DLPack capsules. NumPy does the same for ordinary memory.
#![allow(unsafe_code, reason = "DLPack is a C interface")]

use crate::reader::Reader;
use crate::{bad_request, raise};
use infermux::MAX_RANK;
use infermux::{DType, Location};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::slice;

const PLAIN: &CStr = c"dltensor";
const VERSIONED: &CStr = c"dltensor_versioned";
const CUDA_MANAGED: u32 = 13;

/// Each type's `DLDataTypeCode`.
const CODES: [(DType, u8); 13] = [
    (DType::I8, 0),
    (DType::I16, 0),
    (DType::I32, 0),
    (DType::I64, 0),
    (DType::U8, 1),
    (DType::U16, 1),
    (DType::U32, 1),
    (DType::U64, 1),
    (DType::F16, 2),
    (DType::F32, 2),
    (DType::F64, 2),
    (DType::BF16, 4),
    (DType::Bool, 6),
];

#[repr(C)]
struct Description {
    data: *mut c_void,
    device_type: u32,
    device_id: u32,
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Managed {
    tensor: Description,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Managed),
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context_and_deleter: [*mut c_void; 2],
    flags: u64,
    tensor: Description,
}

/// What a consumer is given a pointer to.
#[repr(C)]
struct Export {
    managed: Managed,
    shape_and_strides: Vec<i64>,
    /// Before the tensor, so that it is dropped first.
    reader: Option<Reader>,
    tensor: infermux::DeviceTensor,
}

#[pyclass(frozen, module = "infermux._native")]
pub struct DeviceTensor(pub infermux::DeviceTensor);

fn dense_strides(shape: &[i64]) -> Vec<i64> {
    let stride = |axis: usize| shape[axis + 1..].iter().fold(1i64, |product, &size| product.saturating_mul(size));
    (0..shape.len()).map(stride).collect()
}

fn open<'a>(capsule: &'a Bound<PyCapsule>) -> PyResult<&'a Description> {
    // SAFETY: a capsule of either name holds that struct, for as long as it lives. Each version starts with its number.
    unsafe {
        if !capsule.is_valid_checked(Some(VERSIONED)) {
            return Ok(capsule.pointer_checked(Some(PLAIN))?.cast().as_ref());
        }
        let versioned = capsule.pointer_checked(Some(VERSIONED))?;
        match versioned.cast::<u32>().read() {
            1 => Ok(&versioned.cast::<Versioned>().as_ref().tensor),
            other => Err(raise(bad_request(format_args!(
                "DLPack version {other} is not supported: infermux reads version 1"
            )))),
        }
    }
}

impl Description {
    fn dtype(&self) -> infermux::Result<DType> {
        let Self { code, bits, lanes, .. } = *self;
        let found =
            CODES.iter().find(|(dtype, own)| *own == code && dtype.size() * 8 == usize::from(bits) && lanes == 1);
        let unknown = || bad_request(format_args!("no model takes DLPack's type {code}, of {lanes} x {bits} bits"));
        found.map(|(dtype, _)| *dtype).ok_or_else(unknown)
    }

    fn dense_shape(&self) -> infermux::Result<Vec<usize>> {
        let Some(rank) = usize::try_from(self.rank).ok().filter(|&rank| rank <= MAX_RANK) else {
            return Err(bad_request(format_args!("it has {} dimensions, and the limit is {MAX_RANK}", self.rank)));
        };
        // SAFETY: each of the two arrays is null, or has `rank` elements.
        let read = |array: *const i64| (!array.is_null()).then(|| unsafe { slice::from_raw_parts(array, rank) });
        let shape = read(self.shape).unwrap_or_default();
        let dense = dense_strides(shape);
        let is_dense = |strides: &[i64]| (0..shape.len()).all(|axis| shape[axis] == 1 || strides[axis] == dense[axis]);
        if !shape.contains(&0) && !read(self.strides).is_none_or(is_dense) {
            return Err(bad_request("a tensor in a device's memory must be contiguous, in row-major order"));
        }
        Ok(shape.iter().map(|&size| usize::try_from(size).unwrap_or(usize::MAX)).collect())
    }
}

unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: it is the start of an `Export` that `to_capsule` leaked, and the deleter is called once.
    drop(unsafe { Box::from_raw(managed.cast::<Export>()) });
}

unsafe extern "C" fn delete_unless_consumed(capsule: *mut ffi::PyObject) {
    // SAFETY: a consumer renames the capsule when it takes over the call to the deleter.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, PLAIN.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, PLAIN.as_ptr()).cast());
        }
    }
}

#[pymethods]
impl DeviceTensor {
    /// `event` is the address of the event that `owner` keeps, or 0.
    ///
    /// The capsule is kept unconsumed, so that the producer's deleter, which may take the GIL, runs only when Python
    /// frees the capsule, and never on a device's thread.
    #[new]
    fn new(capsule: Bound<PyCapsule>, event: u64, owner: Py<PyAny>) -> PyResult<Self> {
        let found = open(&capsule)?;
        // A kernel reads managed memory as it does the device's own.
        let kind = if found.device_type == CUDA_MANAGED { Location::cuda(0).kind } else { found.device_type };
        let location = Location { kind, index: found.device_id };
        let address = (found.data.addr() as u64).wrapping_add(found.byte_offset);
        let (dtype, shape) = (found.dtype().map_err(raise)?, found.dense_shape().map_err(raise)?);
        let owners = (capsule.unbind(), owner);
        // SAFETY: the capsule keeps the memory, and `owner` the event. The manual forbids writing to it in flight.
        unsafe { infermux::DeviceTensor::from_raw(location, address, event, dtype, &shape, owners) }
            .map(Self)
            .map_err(raise)
    }

    fn shape(&self) -> Vec<usize> {
        self.0.shape().into()
    }

    fn address(&self) -> u64 {
        self.0.address()
    }

    fn location(&self) -> (u32, u32) {
        (self.0.location().kind, self.0.location().index)
    }

    /// `stream` is the CUDA stream that the consumer will use it on, in `context`, or 0.
    fn to_capsule<'py>(&self, py: Python<'py>, context: usize, stream: usize) -> PyResult<Bound<'py, PyCapsule>> {
        let (tensor, rank) = (self.0.clone(), self.0.shape().len());
        let mut shape_and_strides: Vec<_> = tensor.shape().iter().map(|&size| size as i64).collect();
        shape_and_strides.extend(dense_strides(&shape_and_strides));
        let code = CODES.iter().find(|(dtype, _)| *dtype == tensor.dtype()).map(|(_, code)| *code);
        let description = Description {
            data: ptr::without_provenance_mut(tensor.address() as usize),
            device_type: tensor.location().kind,
            device_id: tensor.location().index,
            rank: rank as i32,
            code: code.ok_or_else(|| raise(bad_request(format_args!("DLPack has no type for {}", tensor.dtype()))))?,
            bits: tensor.dtype().size() as u8 * 8,
            lanes: 1,
            shape: shape_and_strides.as_ptr(),
            strides: shape_and_strides[rank..].as_ptr(),
            byte_offset: 0,
        };
        let managed = Managed { tensor: description, context: ptr::null_mut(), deleter: delete };
        let reader = (stream != 0).then(|| Reader { context, stream });
        let export = NonNull::from(Box::leak(Box::new(Export { managed, shape_and_strides, reader, tensor })));
        // SAFETY: the export lives until its deleter is called, by the consumer or else by the capsule.
        unsafe { PyCapsule::new_with_pointer_and_destructor(py, export.cast(), PLAIN, Some(delete_unless_consumed)) }
    }
}
