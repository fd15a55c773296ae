//! A model that OpenVINO has read, and not yet compiled.

use crate::api::{ByIndex, Count, ELEMENTS, Handle, Interval, PartialShape};
use crate::library::{Runtime, c_string};
use infermux_sdk::{Dim, Result, Shape, Signature, TensorSpec, error};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{ptr, slice};

pub(crate) struct Network {
    runtime: &'static Runtime,
    pub(crate) handle: Handle,
}

impl Interval {
    fn exactly(size: usize) -> Self {
        Self { min: size as i64, max: size as i64 }
    }

    fn size(self) -> Option<usize> {
        self.min.try_into().ok().filter(|_| self.min == self.max)
    }
}

impl Network {
    /// An IR's weights are in the `.bin` file of the same name.
    pub(crate) fn of_ir(runtime: &'static Runtime, path: &Path) -> Result<Self> {
        let (api, path) = (&runtime.api, c_string(path.as_os_str().as_bytes())?);
        // SAFETY: the path outlives the call, which gives a model to free.
        let handle = unsafe {
            api.make(api.model_free, |model| (api.core_read_model)(runtime.core, path.as_ptr(), ptr::null(), model))
        }?;
        Ok(Self { runtime, handle })
    }

    pub(crate) fn of_onnx(runtime: &'static Runtime, file: &[u8]) -> Result<Self> {
        let (api, no_weights) = (&runtime.api, ptr::null_mut());
        let read = |model| {
            // SAFETY: the call copies the bytes.
            unsafe {
                (api.core_read_model_from_memory_buffer)(runtime.core, file.as_ptr(), file.len(), no_weights, model)
            }
        };
        // SAFETY: it gives a model to free.
        Ok(Self { runtime, handle: unsafe { api.make(api.model_free, read) }? })
    }

    /// `shapes` has one entry for each input.
    pub(crate) fn fix_shapes(&self, shapes: &[Option<Shape>]) -> Result<()> {
        let fixed = shapes.iter().enumerate().filter_map(|(index, shape)| Some((index, shape.as_ref()?)));
        let (indices, dims): (Vec<usize>, Vec<Vec<_>>) =
            fixed.map(|(index, shape)| (index, shape.iter().copied().map(Interval::exactly).collect())).unzip();
        if indices.is_empty() {
            return Ok(());
        }
        let shapes = dims.iter().map(|dims| PartialShape { rank: Interval::exactly(dims.len()), dims: dims.as_ptr() });
        let (api, shapes) = (&self.runtime.api, Vec::from_iter(shapes));
        // SAFETY: both lists have the stated length, and outlive the call with all that they point at.
        api.check(unsafe {
            (api.model_reshape_by_port_indexes)(self.handle.raw, indices.as_ptr(), shapes.as_ptr(), shapes.len())
        })
    }

    /// Whether any shape in it is open, even between its nodes.
    pub(crate) fn is_dynamic(&self) -> bool {
        // SAFETY: the handle is a live model.
        unsafe { (self.runtime.api.model_is_dynamic)(self.handle.raw) }
    }

    /// Its tensors, with the shapes that OpenVINO has worked out.
    pub(crate) fn signature(&self) -> Result<Signature> {
        let api = &self.runtime.api;
        Ok(Signature {
            inputs: self.specs("input", api.model_inputs_size, api.model_const_input_by_index)?,
            outputs: self.specs("output", api.model_outputs_size, api.model_const_output_by_index)?,
        })
    }

    fn specs(&self, side: &str, count_them: Count, get_port: ByIndex) -> Result<Vec<TensorSpec>> {
        let (api, mut count) = (&self.runtime.api, 0);
        // SAFETY: the model is alive.
        api.check(unsafe { count_them(self.handle.raw, &mut count) })?;
        let spec = |index| {
            let (mut element, mut shape) = (0, PartialShape { rank: Interval::exactly(0), dims: ptr::null() });
            // SAFETY: the index is in range, and a shape whose rank is known has that many dimensions until it is freed.
            let (name, dims) = unsafe {
                let port = api.make(api.output_const_port_free, |port| get_port(self.handle.raw, index, port))?;
                api.check((api.port_get_element_type)(port.raw, &mut element))?;
                api.check((api.port_get_partial_shape)(port.raw, &mut shape))?;
                let dims = shape
                    .rank
                    .size()
                    .map(|rank| if rank == 0 { vec![] } else { slice::from_raw_parts(shape.dims, rank).to_vec() });
                (api.partial_shape_free)(&mut shape);
                (api.text(|name| (api.port_get_any_name)(port.raw, name)), dims)
            };
            // An IR need not name its tensors.
            let name = name.unwrap_or_else(|_| format!("{side}{index}"));
            let dtype = ELEMENTS.iter().find(|(_, code)| *code == element).map(|(dtype, _)| *dtype);
            let dtype = dtype
                .ok_or_else(|| error!(Unsupported, "{name:?} has a type that infermux does not support on OpenVINO"))?;
            let dim = |dim: Interval| dim.size().map_or(Dim::Dynamic(String::new()), Dim::Fixed);
            Ok(TensorSpec::new(name, dtype, dims.map(|dims| dims.into_iter().map(dim).collect())))
        };
        (0..count).map(spec).collect()
    }
}
