use crate::api::{self, Api, ELEMENTS, Handle};
use crate::model::Compiled;
use infermux_sdk::glue::abi::MAX_RANK;
use infermux_sdk::{DType, Error, Output, Request, Result, Slot, bail, error};
use std::sync::Arc;
use std::{ptr, slice};

/// One of OpenVINO's requests. It computes on the host's buffers, which it is given anew for each run.
pub struct OpenVinoSlot {
    request: Handle,
    model: Arc<Compiled>,
}

/// # Safety
/// `memory` must hold the whole tensor, and outlive every run that uses it.
unsafe fn tensor_over(api: &Api, dtype: DType, shape: &[usize], memory: *const [u8]) -> Result<Handle> {
    let element = ELEMENTS.iter().find(|(known, _)| *known == dtype).map_or(0, |(_, code)| *code);
    let dims: [i64; MAX_RANK] = std::array::from_fn(|axis| shape.get(axis).map_or(0, |&size| size as i64));
    let shape = api::Shape { rank: shape.len() as i64, dims: dims.as_ptr() };
    // SAFETY: the caller's promise; the call copies the shape, and gives a tensor to free.
    unsafe {
        api.make(api.tensor_free, |made| {
            (api.tensor_create_from_host_ptr)(element, shape, memory.cast_mut().cast(), made)
        })
    }
}

/// OpenVINO gives every failure one code, so words must tell a device's from a request's.
fn classify(why: Error) -> Error {
    const DEVICE_IS_GONE: [&str; 3] = ["ZE_RESULT_ERROR_DEVICE_LOST", "CL_OUT_OF_RESOURCES", "CL_DEVICE_NOT_AVAILABLE"];
    const DEVICE_FAILED: [&str; 4] = ["bad_alloc", "Failed to allocate", "ZE_RESULT_ERROR", "error code: -"];
    let says = |words: &[&str]| words.iter().any(|words| why.to_string().contains(words));
    match () {
        () if says(&DEVICE_IS_GONE) => error!(Lost, "{why}"),
        () if says(&DEVICE_FAILED) => error!(Transient, "{why}"),
        () => why,
    }
}

impl OpenVinoSlot {
    pub(crate) fn new(model: Arc<Compiled>) -> Result<Self> {
        let api = &model.runtime.api;
        // SAFETY: the model is alive, and the call gives a request to free.
        let request = unsafe {
            api.make(api.infer_request_free, |made| (api.compiled_model_create_infer_request)(model.handle.raw, made))
        }?;
        Ok(Self { request, model })
    }

    fn infer(&mut self, request: &mut Request) -> Result<()> {
        let (api, raw, ports) = (&self.model.runtime.api, self.request.raw, &self.model.ports);
        // SAFETY: every input, and every output of a known shape, is replaced before each run, so the request never
        // uses a buffer that an earlier run was lent. The run has ended by the end of the block.
        unsafe {
            for (index, (output, port)) in request.outputs.iter_mut().zip(&ports.outputs).enumerate() {
                if let Some(shape) = port.shape() {
                    let tensor = tensor_over(api, port.dtype(), shape, ptr::from_mut(output.bytes_mut(shape)?))?;
                    api.check((api.infer_request_set_output_tensor_by_index)(raw, index, tensor.raw))?;
                }
            }
            // After the outputs, since one that is passed through shares its place with its input.
            for (index, input) in request.inputs.iter().enumerate() {
                let tensor = tensor_over(api, input.dtype(), &input.shape(), input.bytes())?;
                api.check((api.infer_request_set_input_tensor_by_index)(raw, index, tensor.raw))?;
            }
            // A call that blocks takes the stream that OpenVINO once dealt to its thread, which another may be using.
            if self.model.has_one_stream {
                api.check((api.infer_request_infer)(raw))?;
            } else {
                api.check((api.infer_request_start_async)(raw))?;
                api.check((api.infer_request_wait)(raw))?;
            }
        }
        for (index, output) in request.outputs.iter_mut().enumerate() {
            request.copied_bytes += self.collect(index, output)? as u64;
        }
        Ok(())
    }

    /// Copies an output that is not in the host's buffer, as one of a dynamic shape is not. Returns the bytes copied.
    fn collect(&self, index: usize, output: &mut Output) -> Result<usize> {
        let api = &self.model.runtime.api;
        let (mut shape, mut data, mut bytes) = (api::Shape { rank: 0, dims: ptr::null() }, ptr::null_mut(), 0);
        // SAFETY: the run has ended. The tensor keeps its bytes alive, and the shape has `rank` sizes until it is freed.
        unsafe {
            let get = |tensor| (api.infer_request_get_output_tensor_by_index)(self.request.raw, index, tensor);
            let tensor = api.make(api.tensor_free, get)?;
            api.check((api.tensor_get_shape)(tensor.raw, &mut shape))?;
            let dims: Vec<_> = (0..shape.rank as usize).map(|axis| *shape.dims.add(axis) as usize).collect();
            (api.shape_free)(&mut shape);
            api.check((api.tensor_get_byte_size)(tensor.raw, &mut bytes))?;
            let room = output.bytes_mut(&dims).map_err(|why| error!(Unsupported, "{why}"))?;
            if room.len() != bytes {
                bail!(Unsupported, "OpenVINO gave {bytes} bytes for an output of the shape {dims:?}");
            }
            if bytes == 0 {
                return Ok(0);
            }
            api.check((api.tensor_data)(tensor.raw, &mut data))?;
            if data.addr() == room.as_ptr().addr() {
                return Ok(0);
            }
            room.copy_from_slice(slice::from_raw_parts(data.cast(), bytes));
        }
        Ok(bytes)
    }
}

impl Slot for OpenVinoSlot {
    fn run(&mut self, request: &mut Request) -> Result<()> {
        self.infer(request).map_err(classify)
    }
}
