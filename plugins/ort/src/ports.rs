//! A session's tensors, where its file does not state them: in a `.ort` file, or for an output with no type.

use crate::library::{ort, text_of};
use crate::model::Session;
use infermux_onnx::dtype_of;
use infermux_sdk::{DType, Dim, Result, TensorSpec, error};
use ort_sys::{OrtTensorTypeAndShapeInfo, OrtTypeInfo};
use std::ptr;

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Inputs,
    Outputs,
}

impl Session {
    /// # Safety
    /// `info` must be alive.
    pub(crate) unsafe fn element_type(&self, info: *const OrtTensorTypeAndShapeInfo) -> Result<DType> {
        let mut code = 0u32;
        // SAFETY: the caller's promise. The type is read as the integer that it is in C: a newer library has more.
        unsafe { ort!(self.runtime, GetTensorElementType(info, (&raw mut code).cast())) }?;
        dtype_of(code)
            .ok_or_else(|| error!(Unsupported, "it has ONNX's element type {code}, which infermux does not support"))
    }

    /// # Safety
    /// `info` must be alive.
    unsafe fn spec(&self, name: &str, info: *const OrtTypeInfo, side: Side) -> Result<TensorSpec> {
        let (runtime, mut tensor, mut rank) = (self.runtime, ptr::null(), 0);
        // SAFETY: the caller's promise. `info` keeps `tensor` and the names, and both lists have room for `rank`.
        unsafe {
            ort!(runtime, CastTypeInfoToTensorInfo(info, &mut tensor))?;
            match side {
                _ if !tensor.is_null() => {}
                Side::Inputs => {
                    return Err(error!(
                        Unsupported,
                        "it is a sequence, a map or an optional, which only an output may be"
                    ));
                }
                Side::Outputs => return Ok(TensorSpec::new(name, DType::Nested, None)),
            }
            ort!(runtime, GetDimensionsCount(tensor, &mut rank))?;
            let (mut sizes, mut names) = (vec![0; rank], vec![ptr::null(); rank]);
            ort!(runtime, GetDimensions(tensor, sizes.as_mut_ptr(), rank))?;
            ort!(runtime, GetSymbolicDimensions(tensor, names.as_mut_ptr(), rank))?;
            let dim =
                |(&size, &name): (&i64, _)| size.try_into().map_or_else(|_| Dim::Dynamic(text_of(name)), Dim::Fixed);
            // It gives no dimensions for a scalar, and none where even their number is open.
            let dims = (rank > 0).then(|| sizes.iter().zip(&names).map(dim).collect());
            Ok(TensorSpec::new(name, self.element_type(tensor)?, dims))
        }
    }

    pub(crate) fn ports(&self, side: Side) -> Result<Vec<TensorSpec>> {
        let (runtime, api, session) = (self.runtime, &self.runtime.api, self.handle.0);
        let (count_them, get_name, get_info) = match side {
            Side::Inputs => (api.SessionGetInputCount, api.SessionGetInputName, api.SessionGetInputTypeInfo),
            Side::Outputs => (api.SessionGetOutputCount, api.SessionGetOutputName, api.SessionGetOutputTypeInfo),
        };
        let (mut count, mut allocator) = (0, ptr::null_mut());
        // SAFETY: the session is open, each index is in range, and each name and description is freed once it is read.
        unsafe {
            runtime.check(count_them(session, &mut count))?;
            ort!(runtime, GetAllocatorWithDefaultOptions(&mut allocator))?;
            let port = |index| {
                let (mut raw_name, mut info) = (ptr::null_mut(), ptr::null_mut());
                runtime.check(get_name(session, index, allocator, &mut raw_name))?;
                let name = text_of(raw_name);
                ort!(runtime, AllocatorFree(allocator, raw_name.cast()))?;
                runtime.check(get_info(session, index, &mut info))?;
                let spec = self.spec(&name, info, side);
                (api.ReleaseTypeInfo)(info);
                spec.map_err(|why| error!(Unsupported, "{name:?}: {why}"))
            };
            (0..count).map(port).collect()
        }
    }
}
