//! A slot of a plugin in this process. Nothing that it returns is trusted before it is checked.

use super::model::NativeModel;
use super::submit::Waiter;
use crate::compiling::ModelInfo;
use crate::ffi;
use crate::fork::NoFork;
use crate::memory::blob::{Blob, Owner};
use crate::memory::tensor::{Address, Tensor};
use crate::plugin::required;
use crate::rows::Tensors;
use crate::stop::Stopper;
use infermux_abi::{self as abi, ErrorText, Opaque};
use infermux_types::{DType, Location, Phases, Result, Shape, TensorSpec, bail, error};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

pub(crate) struct NativeSlot {
    handle: *mut Opaque,
    /// One for each request of a batch.
    args: Vec<abi::RunArgs>,
    tensors: Vec<(Vec<abi::Tensor>, Vec<abi::Tensor>)>,
    error: Box<ErrorText>,
    waiter: Option<Waiter>,
    pub(crate) stopper: Option<Stopper>,
    model: Arc<NativeModel>,
}

// SAFETY: the ABI lets a slot move between threads, and the tensors' pointers are used only during a run.
unsafe impl Send for NativeSlot {}

impl NativeSlot {
    pub(crate) fn new(native: &Arc<NativeModel>, info: &ModelInfo) -> Result<Self> {
        let _no_fork = NoFork::enter_engine()?;
        let mut handle = ptr::null_mut();
        let plugin = &native.plugin;
        let signature = &info.signature;
        // SAFETY: the model is alive, and `handle` outlives the call.
        ffi::call(|error| unsafe { required(plugin.table.create_slot)(native.handle, &mut handle, error) })?;
        let blanks =
            |specs: &[TensorSpec]| specs.iter().map(|spec| abi::Tensor::empty(spec.dtype().to_abi())).collect();
        Ok(Self {
            handle,
            args: Vec::new(),
            tensors: vec![(blanks(&signature.inputs), blanks(&signature.outputs)); info.batch],
            error: Box::new(ErrorText::EMPTY),
            waiter: plugin.submit.map(|_| Waiter::new(&plugin.origin)),
            // SAFETY: the slot is new, and `drop` disconnects the stopper first.
            stopper: plugin.stop.and_then(|table| unsafe { super::stop::stopper(table, handle) }),
            model: native.clone(),
        })
    }

    #[inline]
    pub(crate) fn run(&mut self, tensors: &mut Tensors) -> Result<()> {
        self.stopper.as_ref().map_or(Ok(()), Stopper::check)?;
        self.describe(tensors);
        let result = self.call();
        self.collect(tensors, result)
    }

    #[inline]
    fn describe(&mut self, tensors: &mut Tensors) {
        self.args.clear();
        let location = tensors.location;
        for (row, (inputs, outputs)) in self.tensors[..tensors.rows.len()].iter_mut().enumerate() {
            for (index, raw) in inputs.iter_mut().enumerate() {
                let (tensor, shape) = tensors.input(row, index);
                tensor.describe(raw, shape, tensor.bytes().len());
            }
            for (index, raw) in outputs.iter_mut().enumerate() {
                let (spec, output) = tensors.output(row, index);
                output.buffer.describe(raw, spec.shape().unwrap_or_default(), output.buffer.capacity());
                if output.stays_on_device {
                    raw.data = ptr::null_mut();
                    raw.bytes = 0;
                    raw.blob = ptr::null_mut();
                    raw.location = Location::to_abi(location);
                }
            }
            self.args.push(abi::RunArgs {
                inputs: inputs.as_ptr(),
                outputs: outputs.as_mut_ptr(),
                input_count: inputs.len() as u32,
                output_count: outputs.len() as u32,
                copied_bytes: tensors.rows[row].copied_bytes,
                upload_ns: 0,
                compute_ns: 0,
                download_ns: 0,
            });
        }
    }

    #[inline]
    fn call(&mut self) -> Result<()> {
        let plugin = &*self.model.plugin;
        let slot = self.handle;
        let text = &mut *self.error;
        let args = self.args.as_mut_ptr();
        let count = self.args.len() as u32;
        // SAFETY: the tensors fit the model, and stay borrowed until the request has ended: the outputs exclusively,
        // as does the slot.
        unsafe {
            match &mut self.waiter {
                _ if count > 1 => {
                    let run_batch = required(required(plugin.batch).run_batch);
                    ffi::call_with(text, |error| run_batch(slot, args, count, error))
                }
                Some(waiter) => {
                    let submit = required(required(plugin.submit).submit);
                    waiter.run(|completion| ffi::call_with(text, |error| submit(slot, args, completion, error)))
                }
                None => ffi::call_with(text, |error| required(plugin.table.run)(slot, args, error)),
            }
        }
    }

    /// Every output is visited, even after a failure, so that whatever the plugin gave is released.
    #[inline]
    fn collect(&mut self, tensors: &mut Tensors, mut result: Result<()>) -> Result<()> {
        let origin = &self.model.plugin.origin;
        let location = tensors.location;
        for (row, (args, (_, outputs))) in self.args.iter().zip(&mut self.tensors).enumerate() {
            let costs = &mut tensors.rows[row];
            costs.copied_bytes = costs.copied_bytes.max(args.copied_bytes);
            costs.phases = (args.upload_ns | args.compute_ns | args.download_ns != 0).then(|| {
                let [upload, compute, download] =
                    [args.upload_ns, args.compute_ns, args.download_ns].map(Duration::from_nanos);
                Phases::new(upload, compute, download)
            });
            for (index, raw) in outputs.iter_mut().enumerate() {
                let (spec, output) = tensors.output(row, index);
                if raw.release.is_none() && !output.stays_on_device && is_as_offered(raw, &output.buffer) {
                    continue;
                }
                let given = raw.release.take().map(|release| Owner::Given {
                    release,
                    owner: raw.owner,
                    _model: self.model.clone(),
                });
                if result.is_err() {
                    continue;
                }
                let accepted = match location.filter(|_| output.stays_on_device) {
                    Some(location) => accept_on_device(raw, spec.dtype(), location, given).map(Some),
                    None => accept(raw, spec.dtype(), &mut output.buffer, given),
                };
                match accepted {
                    Ok(given) => output.given = given,
                    Err(why) => {
                        result = Err(error!(Transient, "{origin} returned a bad output {:?}: {why}", spec.name()))
                    }
                }
            }
        }
        result
    }
}

/// Whether the plugin has filled the buffer in the shape that it had.
#[inline]
fn is_as_offered(raw: &abi::Tensor, buffer: &Tensor) -> bool {
    let same_dims = raw.rank as usize == buffer.shape.len()
        && buffer.shape.iter().zip(&raw.dims).all(|(&ours, &theirs)| ours as i64 == theirs);
    same_dims
        && raw.data.cast_const() == buffer.bytes().as_ptr()
        && buffer.dtype != DType::String
        && raw.location.kind == abi::MemoryKind::CPU
}

fn shape_of(raw: &abi::Tensor) -> Result<Shape> {
    Shape::from_abi(raw).ok_or_else(|| error!(Transient, "its shape is not valid"))
}

/// Gives `buffer` the shape that the plugin wrote into it, or wraps the plugin's own memory.
fn accept(raw: &abi::Tensor, dtype: DType, buffer: &mut Tensor, given: Option<Owner>) -> Result<Option<Tensor>> {
    let shape = shape_of(raw)?;
    let least = shape.bytes(dtype)?;
    let len = if dtype == DType::String { raw.bytes as usize } else { least };
    let room = if given.is_some() { raw.bytes as usize } else { buffer.capacity() };
    if len > room {
        bail!(Transient, "{dtype} {shape:?} does not fit in {room} bytes");
    }
    if Location::from_abi(raw.location).is_some() {
        bail!(Transient, "it was left on the device, which the request did not ask for");
    }
    let Some(owner) = given else {
        if raw.data.cast_const() != buffer.bytes().as_ptr() {
            bail!(Transient, "it set `data` but not `release`");
        }
        buffer.resize(shape, len);
        return buffer.check_strings().map(|()| None);
    };
    let blob = match NonNull::new(raw.data).filter(|data| data.addr().get().is_multiple_of(dtype.size())) {
        _ if len == 0 => Blob::empty(owner),
        Some(data) => Blob::on_host(NonNull::slice_from_raw_parts(data, len), owner),
        None => bail!(Transient, "its memory is null or not aligned"),
    };
    let tensor = Tensor::in_blob(dtype, shape, len, blob);
    tensor.check_strings().map(|()| Some(tensor))
}

fn accept_on_device(raw: &abi::Tensor, dtype: DType, location: Location, given: Option<Owner>) -> Result<Tensor> {
    let shape = shape_of(raw)?;
    match given {
        Some(owner)
            if Location::from_abi(raw.location) == Some(location) && raw.bytes >= shape.bytes(dtype)? as u64 =>
        {
            Tensor::on_device(dtype, shape, Address { location, start: raw.data.addr() as u64, ready: 0 }, owner)
        }
        _ => bail!(Transient, "it was to stay in {location}, but is elsewhere or incomplete"),
    }
}

impl Drop for NativeSlot {
    fn drop(&mut self) {
        let _no_fork = NoFork::begin();
        self.stopper.iter().for_each(Stopper::disconnect);
        if let Some(release) = self.model.plugin.table.release_slot {
            // SAFETY: the slot is not running, and its model is alive.
            unsafe { release(self.handle) };
        }
    }
}
