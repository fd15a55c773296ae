//! A model of a plugin in this process. Nothing that it returns is trusted before it is checked.

use crate::compiling::{CompileArgs, ModelInfo, Progress};
use crate::device::Device;
use crate::ffi;
use crate::fork::NoFork;
use crate::plugin::{Plugin, required};
use infermux_abi::{self as abi, MAX_RANK, Opaque};
use infermux_types::{
    DType, Dim, Error, ErrorKind, Hint, Precision, Quantization, Result, Shape, Signature, TensorSpec, bail, error,
};
use std::collections::HashSet;
use std::ffi::c_char;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::Arc;

pub(crate) struct NativeModel {
    pub(crate) handle: *mut Opaque,
    pub(crate) plugin: Arc<Plugin>,
}

// SAFETY: the ABI lets any thread use a model, several at once.
unsafe impl Send for NativeModel {}
// SAFETY: as above.
unsafe impl Sync for NativeModel {}

unsafe extern "C" fn report(progress: *mut Opaque, step: *const c_char, done: f32) -> u32 {
    // SAFETY: the plugin passes back our context, before `compile` returns, with a C string.
    let (progress, step) = unsafe { (*progress.cast::<Progress>(), ffi::string(step).unwrap_or_default()) };
    catch_unwind(AssertUnwindSafe(|| progress(&step, done))).unwrap_or(true).into()
}

impl NativeModel {
    pub(crate) fn compile(
        device: &Device,
        args: &CompileArgs,
        mut progress: Progress,
    ) -> Result<(Arc<Self>, ModelInfo)> {
        let mut strings = Vec::new();
        let mut keep = |text: &[u8]| {
            strings.push(ffi::c_string(text)?);
            Result::<_>::Ok(strings[strings.len() - 1].as_ptr())
        };
        let mut settings = Vec::new();
        for (key, value) in &args.settings {
            settings.push(abi::Setting { key: keep(key.as_bytes())?, value: keep(value.as_bytes())? });
        }
        let mut shapes = Vec::new();
        for (name, shape) in &args.shapes {
            shapes.push(abi::TensorInfo {
                name: keep(name.as_bytes())?,
                element_type: abi::ElementType(0),
                rank: shape.len() as i32,
                dims: std::array::from_fn(|axis| shape.get(axis).map_or(0, |&size| size as i64)),
                dim_names: [ptr::null(); MAX_RANK],
                scale: 0.0,
                zero_point: 0,
                flags: 0,
            });
        }
        let raw_args = abi::CompileArgs {
            family: keep(device.name.family.as_bytes())?,
            index: device.name.index.map_or(abi::NO_INDEX, |index| index as i32),
            hint: if args.hint == Hint::Latency { abi::Hint::LATENCY } else { abi::Hint::THROUGHPUT },
            path: keep(args.path.as_bytes())?,
            cache_dir: args.cache_dir.as_ref().map_or(Ok(ptr::null()), |folder| keep(folder.as_bytes()))?,
            settings: settings.as_ptr(),
            shapes: shapes.as_ptr(),
            setting_count: settings.len() as u32,
            shape_count: shapes.len() as u32,
            workers: args.workers.unwrap_or(0) as u32,
            progress_context: (&raw mut progress).cast(),
            progress: report,
        };
        let plugin = device.plugin.clone();
        // SAFETY: the struct holds only integers and raw pointers.
        let mut raw: abi::ModelInfo = unsafe { std::mem::zeroed() };
        // SAFETY: the arguments, and all that they point at, outlive the call.
        ffi::call(|error| unsafe { required(plugin.table.compile)(plugin.state(), &raw_args, &mut raw, error) })
            .inspect_err(|_| return_freed_memory())
            .map_err(|why| if why.kind() == ErrorKind::BadRequest { error!(BadModel, "{why}") } else { why })?;
        let model = Arc::new(Self { handle: raw.model, plugin });
        // SAFETY: the plugin keeps these pointers valid until the model is released.
        let (inputs, outputs, notes) = unsafe {
            (specs(raw.inputs, raw.input_count), specs(raw.outputs, raw.output_count), ffi::string(raw.notes))
        };
        let culprit = |why: Error| why.about(&model.plugin.origin);
        let signature = Signature { inputs: inputs.map_err(culprit)?, outputs: outputs.map_err(culprit)? };
        if raw.batch > 1 && model.plugin.batch.is_none() {
            return Err(culprit(error!(Unsupported, "it declares a batch but lacks {:?}", abi::BATCH_EXTENSION)));
        }
        let batch = raw.batch.clamp(1, abi::MAX_BATCH) as usize;
        let workers = args.workers.unwrap_or(raw.workers.max(1) as usize);
        let units = if raw.units == 0 { workers } else { workers.min(raw.units as usize) };
        let precision_of = model.plugin.capabilities.and_then(|capabilities| capabilities.precision_of);
        // SAFETY: the model is alive.
        let precision =
            precision_of.and_then(|precision_of| Precision::from_abi(unsafe { precision_of(model.handle) }));
        Ok((model, ModelInfo { signature, workers, units, batch, notes: notes.unwrap_or_default(), precision }))
    }
}

impl Drop for NativeModel {
    fn drop(&mut self) {
        if let Some(release) = self.plugin.table.release_model {
            let _no_fork = NoFork::begin();
            // SAFETY: every slot and given output holds an `Arc` of the model, so none is left.
            unsafe { release(self.handle) };
        }
        return_freed_memory();
    }
}

/// glibc would keep the pages of weights that have been freed, since they lie among other blocks.
fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: any thread may call it at any time.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// # Safety
/// `infos` must be null, or point at `count` descriptions whose names are null or C strings.
unsafe fn specs(infos: *const abi::TensorInfo, count: u32) -> Result<Vec<TensorSpec>> {
    if infos.is_null() && count > 0 {
        bail!(Unsupported, "the plugin counts {count} tensors but describes none");
    }
    let mut names = HashSet::new();
    let spec = |index| {
        // SAFETY: the caller's promise.
        let info: &abi::TensorInfo = unsafe { &*infos.add(index) };
        // SAFETY: likewise.
        let text = |text| unsafe { ffi::string(text) }.unwrap_or_default();
        let name = text(info.name);
        if name.is_empty() || !names.insert(name.clone()) {
            bail!(Unsupported, "the tensor name {name:?} is empty or appears twice");
        }
        let Some(dtype) = DType::from_abi(info.element_type) else {
            bail!(Unsupported, "{name:?} has the unknown element type {}", info.element_type.0);
        };
        if info.rank > MAX_RANK as i32 {
            bail!(Unsupported, "{name:?} has {} dimensions, and the limit is {MAX_RANK}", info.rank);
        }
        let dim = |axis: usize| {
            info.dims[axis].try_into().map_or_else(|_| Dim::Dynamic(text(info.dim_names[axis])), Dim::Fixed)
        };
        let mut spec =
            TensorSpec::new(&name, dtype, usize::try_from(info.rank).ok().map(|rank| (0..rank).map(dim).collect()));
        if let Some(shape) = spec.shape() {
            Shape::new(shape)?.bytes(dtype).map_err(|why| error!(BadModel, "{name:?}: {why}"))?;
        }
        if info.scale != 0.0 {
            let integers = if dtype == DType::I8 { -128..=127 } else { 0..=255 };
            let is_sound = info.scale.is_normal() && info.scale > 0.0 && integers.contains(&info.zero_point);
            if !is_sound || !matches!(dtype, DType::I8 | DType::U8) {
                bail!(Unsupported, "{name:?} is {dtype} with scale {} and zero point {}", info.scale, info.zero_point);
            }
            spec = spec.with_quantization(Quantization { scale: info.scale, zero_point: info.zero_point });
        }
        Ok(if info.flags & abi::TENSOR_CHANNELS_LAST != 0 { spec.with_channels_last() } else { spec })
    };
    (0..count as usize).map(spec).collect()
}
