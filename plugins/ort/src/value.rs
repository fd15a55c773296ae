//! ONNX Runtime's tensors.

use crate::library::{Runtime, ort};
use crate::model::Session;
use infermux_sdk::glue::abi::MAX_RANK;
use infermux_sdk::{DType, Input, NestedWriter, Output, Result, Shape, bail, error, room, text};
use ort_sys::{ONNXTensorElementDataType as OnnxType, ONNXType, OrtValue};
use std::ffi::c_char;
use std::ptr::{self, NonNull};

pub(crate) struct Value {
    pub(crate) runtime: &'static Runtime,
    pub(crate) handle: *mut OrtValue,
}

/// How an output was handed over.
pub(crate) struct Given {
    pub(crate) bytes: usize,
    pub(crate) was_copied: bool,
}

// SAFETY: a value may be used and released on any thread.
unsafe impl Send for Value {}

fn onnx_type(dtype: DType) -> OnnxType {
    // SAFETY: the ABI numbers its types as ONNX does, and the enum has each that a tensor of a session can have.
    unsafe { std::mem::transmute::<u32, OnnxType>(dtype.to_abi().0) }
}

fn dims(shape: &[usize]) -> [i64; MAX_RANK] {
    std::array::from_fn(|axis| shape.get(axis).map_or(0, |&size| size as i64))
}

impl Value {
    /// # Safety
    /// `memory` must outlive every use of the value. It is the provider's own if `is_lent`.
    pub(crate) unsafe fn over(
        session: &Session,
        dtype: DType,
        shape: &[usize],
        memory: *const [u8],
        is_lent: bool,
    ) -> Result<Self> {
        let (runtime, mut handle, dims) = (session.runtime, ptr::null_mut(), dims(shape));
        let (data, bytes) = (memory.cast_mut().cast(), memory.len());
        // SAFETY: the caller's promise; the library checks the size against the shape.
        unsafe {
            ort!(
                runtime,
                CreateTensorWithDataAsOrtValue(
                    session.memory(is_lent),
                    data,
                    bytes,
                    dims.as_ptr(),
                    shape.len(),
                    onnx_type(dtype),
                    &mut handle
                )
            )?;
        }
        Ok(Self { runtime, handle })
    }

    /// A copy of a string tensor, which the library keeps in a form of its own.
    pub(crate) fn of_strings(runtime: &'static Runtime, input: &Input) -> Result<Self> {
        let shape = input.shape();
        let strings: Vec<*const c_char> = text::unpack(input.bytes()).map(|string| string.as_ptr().cast()).collect();
        let (mut allocator, mut value) = (ptr::null_mut(), Self { runtime, handle: ptr::null_mut() });
        // SAFETY: a NUL follows each unpacked string, and the library checks their number.
        unsafe {
            ort!(runtime, GetAllocatorWithDefaultOptions(&mut allocator))?;
            ort!(
                runtime,
                CreateTensorAsOrtValue(
                    allocator,
                    dims(&shape).as_ptr(),
                    shape.len(),
                    onnx_type(DType::String),
                    &mut value.handle
                )
            )?;
            ort!(runtime, FillStringTensor(value.handle, strings.as_ptr(), strings.len()))?;
        }
        Ok(value)
    }

    fn type_and_shape(&self, session: &Session) -> Result<(DType, Shape)> {
        let (runtime, mut info, mut rank, mut dims) = (self.runtime, ptr::null_mut(), 0, [0i64; MAX_RANK]);
        // SAFETY: at most `MAX_RANK` dimensions are written, and `info` is released on every path.
        let dtype = unsafe {
            ort!(runtime, GetTensorTypeAndShape(self.handle, &mut info))?;
            let read = ort!(runtime, GetDimensionsCount(info, &mut rank))
                .and_then(|()| ort!(runtime, GetDimensions(info, dims.as_mut_ptr(), rank.min(MAX_RANK))))
                .and_then(|()| session.element_type(info));
            (runtime.api.ReleaseTensorTypeAndShapeInfo)(info);
            read?
        };
        if rank > MAX_RANK {
            bail!(Unsupported, "an output has {rank} dimensions, and the limit is {MAX_RANK}");
        }
        Ok((dtype, Shape::new(&dims.map(|size| size as usize)[..rank])?))
    }

    fn packed_strings(&self, count: usize) -> Result<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the value is a string tensor.
        unsafe { ort!(self.runtime, GetStringTensorDataLength(self.handle, &mut length))? };
        // They are copied twice, and each has an offset.
        let _room = room::reserve((2 * length + 9 * count) as u64)?;
        let (mut bytes, mut starts) = (vec![0u8; length], vec![length; count + 1]);
        // SAFETY: both buffers have the stated room.
        unsafe {
            ort!(
                self.runtime,
                GetStringTensorContent(self.handle, bytes.as_mut_ptr().cast(), length, starts.as_mut_ptr(), count)
            )?
        };
        text::pack(starts.windows(2).map(|range| &bytes[range[0]..range[1]]))
    }

    /// Writes out a value of any kind, with all that is in it.
    fn write(&self, session: &Session, to: &mut NestedWriter) -> Result<()> {
        let (runtime, mut kind, mut count, mut allocator) = (self.runtime, 0u32, 0, ptr::null_mut());
        // SAFETY: the value is alive, and each index is in range. Its kind is read as the integer that it is in C.
        unsafe {
            if !self.is_filled() {
                to.nothing();
                return Ok(());
            }
            ort!(runtime, GetValueType(self.handle, (&raw mut kind).cast()))?;
            if kind == ONNXType::ONNX_TYPE_TENSOR as u32 {
                let (dtype, shape) = self.type_and_shape(session)?;
                match shape.bytes(dtype)? {
                    _ if dtype == DType::String => to.tensor(dtype, &shape, &self.packed_strings(shape.elements())?),
                    0 => to.tensor(dtype, &shape, &[]),
                    bytes => {
                        let grows = to.0.capacity() - to.0.len() <= bytes;
                        let _room = room::reserve(if grows { 2 * (to.0.len() + bytes) as u64 } else { 0 })?;
                        to.tensor(dtype, &shape, NonNull::slice_from_raw_parts(self.data()?, bytes).as_ref())
                    }
                }
                return Ok(());
            }
            // A map counts as two: its keys and its values.
            ort!(runtime, GetValueCount(self.handle, &mut count))?;
            ort!(runtime, GetAllocatorWithDefaultOptions(&mut allocator))?;
            if kind == ONNXType::ONNX_TYPE_MAP as u32 {
                to.map()
            } else {
                to.sequence(count)
            }
            (0..count).try_for_each(|index| {
                let mut part = Self { runtime, handle: ptr::null_mut() };
                ort!(runtime, GetValue(self.handle, index as i32, allocator, &mut part.handle))?;
                part.write(session, to)
            })
        }
    }

    /// Hands over a value that the library allocated.
    pub(crate) fn give(self, session: &Session, output: &mut Output, alone: bool) -> Result<Given> {
        if output.dtype() == DType::Nested {
            let mut written = NestedWriter::default();
            self.write(session, &mut written).map_err(|why| error!(Unsupported, "{why}"))?;
            let bytes = written.0.len();
            output.bytes_mut(&[bytes])?.copy_from_slice(&written.0);
            return Ok(Given { bytes, was_copied: true });
        }
        let (dtype, shape) = self.type_and_shape(session)?;
        if dtype != output.dtype() {
            bail!(Unsupported, "the model declares {}, but ONNX Runtime computed {dtype}", output.dtype());
        }
        if output.dtype() == DType::String {
            let packed = self.packed_strings(shape.elements())?;
            let bytes = packed.len();
            return output.give(&shape, packed).map(|()| Given { bytes, was_copied: true });
        }
        let bytes = shape.bytes(output.dtype())?;
        if bytes == 0 {
            return output.bytes_mut(&shape).map(|_| Given { bytes, was_copied: false });
        }
        let memory = NonNull::slice_from_raw_parts(self.data()?, bytes);
        // SAFETY: the type has been checked, so the value holds this many initialised bytes,
        // for as long as it lives. They are given away only if nothing else refers to them.
        unsafe {
            if alone {
                return output.give_raw(&shape, memory, self).map(|()| Given { bytes, was_copied: false });
            }
            output.bytes_mut(&shape)?.copy_from_slice(memory.as_ref());
        }
        Ok(Given { bytes, was_copied: true })
    }

    fn data(&self) -> Result<NonNull<u8>> {
        let mut data = ptr::null_mut();
        // SAFETY: the value is a live tensor.
        unsafe { ort!(self.runtime, GetTensorMutableData(self.handle, &mut data))? };
        NonNull::new(data.cast()).ok_or_else(|| error!(Transient, "an output has no memory"))
    }

    /// An optional that is empty still calls itself a tensor, and the library crashes when asked for its memory.
    fn is_filled(&self) -> bool {
        let mut has_value = 0;
        // SAFETY: the value is alive.
        !self.handle.is_null()
            && unsafe { ort!(self.runtime, HasValue(self.handle, &mut has_value)) }.is_ok()
            && has_value != 0
    }

    /// Where its elements start, or 0.
    pub(crate) fn address(&self) -> usize {
        let mut is_tensor = 0;
        // SAFETY: the value is alive.
        let asked = self.is_filled() && unsafe { ort!(self.runtime, IsTensor(self.handle, &mut is_tensor)) }.is_ok();
        if !asked || is_tensor == 0 {
            return 0;
        }
        self.data().map_or(0, |data| data.addr().get())
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, or null, which the function accepts.
        unsafe { (self.runtime.api.ReleaseValue)(self.handle) };
    }
}
