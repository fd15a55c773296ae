use crate::api::{self, Api, ELEMENTS, Handle};
use crate::compiled::Compiled;
use crate::model::Shared;
use crate::stop::Canceller;
use infermux_sdk::glue::abi::MAX_RANK;
use infermux_sdk::{DType, DeviceKind, Error, Request, Result, Slot, Stopper, bail, error};
use std::ptr;
use std::sync::Arc;

/// One of OpenVINO's requests. It computes on the host's buffers, which it is given anew for each run.
pub struct OpenVinoSlot {
    request: Arc<Handle>,
    compiled: Arc<Compiled>,
    model: Arc<Shared>,
    canceller: Arc<Canceller>,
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
pub(crate) fn classify(why: Error) -> Error {
    const DEVICE_IS_GONE: [&str; 3] = ["ZE_RESULT_ERROR_DEVICE_LOST", "CL_OUT_OF_RESOURCES", "CL_DEVICE_NOT_AVAILABLE"];
    const DEVICE_FAILED: [&str; 2] = ["ZE_RESULT_ERROR", "error code: -"];
    const TOO_LARGE: [&str; 5] =
        ["bad_alloc", "Failed to allocate", "OUT_OF_DEVICE_MEMORY", "OUT_OF_HOST_MEMORY", "Exceeded max size"];
    let says = |words: &[&str]| words.iter().any(|words| why.to_string().contains(words));
    match () {
        () if says(&DEVICE_IS_GONE) => error!(Lost, "{why}"),
        () if says(&TOO_LARGE) => error!(Exhausted, "out of memory: {why}"),
        () if says(&DEVICE_FAILED) => error!(Transient, "{why}"),
        () => why,
    }
}

impl OpenVinoSlot {
    pub(crate) fn new(model: Arc<Shared>) -> Result<Self> {
        let compiled = model.compiled()?;
        let canceller = Arc::new(Canceller::new(&model.runtime.api, compiled.compile_time));
        Ok(Self { request: compiled.new_request()?, compiled, model, canceller })
    }

    /// The same slot, on another compiled model.
    fn on(&self, compiled: Arc<Compiled>) -> Result<Self> {
        let (model, canceller) = (self.model.clone(), self.canceller.clone());
        Ok(Self { request: compiled.new_request()?, compiled, model, canceller })
    }

    fn infer(&self, request: &mut Request) -> Result<()> {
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
            let status = self.canceller.watch(&self.request, || match self.model.is_alone {
                true => Ok((api.infer_request_infer)(raw)),
                false => api.check((api.infer_request_start_async)(raw)).map(|()| (api.infer_request_wait)(raw)),
            })??;
            api.check(status).inspect_err(|_| self.compiled.note_failure())
        }
    }

    fn collect(&self, request: &mut Request) -> Result<()> {
        // A GPU or an NPU has buffers of its own.
        let is_copied = self.model.kind != DeviceKind::Cpu;
        request.copied_bytes +=
            request.inputs.iter().filter(|_| is_copied).map(|it| it.bytes().len() as u64).sum::<u64>();
        if self.model.checks.probes() > 0 {
            // SAFETY: the run has ended.
            let (_tensor, _, probes) = unsafe { self.answer(request.outputs.len()) }?;
            // SAFETY: the tensor keeps its bytes alive.
            let probes = unsafe { &*probes }.as_chunks().0.iter().map(|&chunk| f32::from_ne_bytes(chunk));
            self.model.checks.after(&Vec::from_iter(probes))?;
        }
        for (index, output) in request.outputs.iter_mut().enumerate() {
            // SAFETY: the run has ended.
            let (_tensor, shape, answer) = unsafe { self.answer(index) }?;
            let room = output.bytes_mut(&shape).map_err(|why| error!(Unsupported, "{why}"))?;
            if room.len() != answer.len() {
                bail!(Unsupported, "OpenVINO gave {} bytes for an output of the shape {shape:?}", answer.len());
            }
            // One of a dynamic shape, or one that is an input too, is not in the host's buffer.
            let is_elsewhere = answer.addr() != room.as_ptr().addr();
            if is_elsewhere {
                // SAFETY: the tensor keeps its bytes alive, and they are not the buffer's.
                room.copy_from_slice(unsafe { &*answer });
            }
            request.copied_bytes += if is_elsewhere || is_copied { room.len() as u64 } else { 0 };
        }
        Ok(())
    }

    /// An output's tensor, with its shape and the bytes that it keeps alive.
    ///
    /// # Safety
    /// A run must have ended, and the buffers that it was lent must still be there.
    unsafe fn answer(&self, index: usize) -> Result<(Handle, Vec<usize>, *const [u8])> {
        let api = &self.model.runtime.api;
        let (mut shape, mut data, mut bytes) = (api::Shape { rank: 0, dims: ptr::null() }, ptr::dangling_mut(), 0);
        // SAFETY: the caller's promise. The shape has `rank` sizes until it is freed.
        unsafe {
            let get = |tensor| (api.infer_request_get_output_tensor_by_index)(self.request.raw, index, tensor);
            let tensor = api.make(api.tensor_free, get)?;
            // It fails for a scalar.
            let mut dims = Vec::new();
            if (api.tensor_get_shape)(tensor.raw, &mut shape) == 0 {
                dims.extend((0..shape.rank as usize).map(|axis| *shape.dims.add(axis) as usize));
                (api.shape_free)(&mut shape);
            }
            api.check((api.tensor_get_byte_size)(tensor.raw, &mut bytes))?;
            if bytes > 0 {
                api.check((api.tensor_data)(tensor.raw, &mut data))?;
            }
            Ok((tensor, dims, ptr::slice_from_raw_parts(data.cast(), bytes)))
        }
    }
}

impl Slot for OpenVinoSlot {
    fn run(&mut self, request: &mut Request) -> Result<()> {
        for (input, port) in request.inputs.iter().zip(&self.model.ports.inputs) {
            if let Some(shape) = port.shape().filter(|shape| input.shape()[..] != **shape) {
                bail!(Unsupported, "it was compiled for {:?} of the shape {shape:?}", port.name());
            }
        }
        self.model.checks.before(request.inputs)?;
        if self.compiled.has_failed() {
            *self = self.model.compiled().and_then(|sound| self.on(sound)).map_err(|why| error!(Transient, "{why}"))?;
        }
        let ran = self.infer(request);
        if !self.model.is_alone {
            self.compiled.look_for_failures();
        }
        if ran.is_ok() && !self.compiled.has_failed() {
            return self.collect(request);
        }
        self.canceller.check()?;
        if self.model.is_alone {
            return ran.map_err(classify);
        }
        // Whose fault it was shows only on a compiled model that no other request can spoil.
        let apart = self.on(self.model.compile_apart()?)?;
        apart.infer(request).map_err(classify)?;
        let collected = apart.collect(request);
        self.model.adopt(apart.compiled.clone());
        collected
    }

    fn stopper(&self) -> Option<Arc<dyn Stopper>> {
        Some(self.canceller.clone())
    }
}
