use super::{Instance, c_string, required, utf8};
use crate::stop::{Check, Stop, broken};
use infermux_abi::{self as abi, MAX_RANK, Opaque};
use infermux_runtime::lock;
use infermux_types::{DType, DeviceName, Dim, Shape, Signature, TensorSpec};
use std::ffi::c_char;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

#[derive(Clone)]
pub(crate) struct CompileArgs {
    pub(crate) device: DeviceName,
    pub(crate) path: PathBuf,
    pub(crate) cache_dir: Option<PathBuf>,
    pub(crate) hint: abi::Hint,
    pub(crate) workers: u32,
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) shapes: Vec<(String, Shape)>,
    /// What `progress` answers.
    pub(crate) wanted: bool,
}

pub(crate) struct Model {
    pub(crate) signature: Signature,
    pub(crate) batch: usize,
    pub(crate) reported_progress: bool,
    pub(super) raw: abi::ModelInfo,
    pub(super) instance: Arc<Instance>,
}

// SAFETY: the ABI lets any thread use a model, several at once.
unsafe impl Send for Model {}
// SAFETY: as above.
unsafe impl Sync for Model {}

struct Progress<'a> {
    instance: &'a Instance,
    wanted: bool,
    /// Nothing until the first report, and then the first fault in any.
    heard: Mutex<Option<Check>>,
}

unsafe extern "C" fn report(progress: *mut Opaque, step: *const c_char, done: f32) -> u32 {
    // SAFETY: the plugin passes back our context, before `compile` returns, with a C string.
    let (progress, step) = unsafe { (&*progress.cast::<Progress>(), utf8("a step's name", step)) };
    (progress.instance.pulse)("compile");
    let in_range = if (0.0..=1.0).contains(&done) { Ok(()) } else { Err(format!("compile reported {done} as done")) };
    let mut heard = lock(&progress.heard);
    *heard = Some(heard.take().unwrap_or(Ok(())).and(step).and(in_range.map_err(Stop::Broken)));
    progress.wanted.into()
}

impl Model {
    pub(crate) fn compile(instance: &Arc<Instance>, args: &CompileArgs) -> Check<Arc<Self>> {
        let mut strings = Vec::new();
        let mut keep = |text: &[u8]| {
            strings.push(c_string(text)?.into_bytes_with_nul());
            Check::Ok(strings[strings.len() - 1].as_ptr().cast::<c_char>())
        };
        let mut settings = Vec::new();
        for (key, value) in &args.settings {
            settings.push(abi::Setting { key: keep(key.as_bytes())?, value: keep(value.as_bytes())? });
        }
        let mut shapes = Vec::new();
        for (name, shape) in &args.shapes {
            let dims = std::array::from_fn(|axis| shape.get(axis).map_or(0, |&size| size as i64));
            // SAFETY: the struct holds only numbers and raw pointers.
            let blank: abi::TensorInfo = unsafe { mem::zeroed() };
            shapes.push(abi::TensorInfo { name: keep(name.as_bytes())?, rank: shape.len() as i32, dims, ..blank });
        }
        let progress = Progress { instance, wanted: args.wanted, heard: Mutex::default() };
        let raw_args = abi::CompileArgs {
            family: keep(args.device.family.as_bytes())?,
            index: args.device.index.map_or(abi::NO_INDEX, |index| index as i32),
            hint: args.hint,
            path: keep(args.path.as_os_str().as_bytes())?,
            cache_dir: args.cache_dir.as_ref().map_or(Ok(ptr::null()), |path| keep(path.as_os_str().as_bytes()))?,
            settings: settings.as_ptr(),
            shapes: shapes.as_ptr(),
            setting_count: settings.len() as u32,
            shape_count: shapes.len() as u32,
            workers: args.workers,
            progress_context: (&raw const progress).cast_mut().cast(),
            progress: report,
        };
        // SAFETY: the struct holds only integers and raw pointers.
        let (compile, mut raw) = (required(instance.plugin.table.compile), unsafe { mem::zeroed() });
        // SAFETY: the arguments, and all that they point at, outlive the call.
        instance.call("compile", |error| unsafe { compile(instance.state(), &raw_args, &mut raw, error) })?;

        let heard = lock(&progress.heard).take();
        let mut model = Self {
            signature: Signature::default(),
            batch: raw.batch.clamp(1, abi::MAX_BATCH) as usize,
            reported_progress: heard.is_some(),
            raw,
            instance: instance.clone(),
        };
        heard.transpose()?;
        model.signature = model.read_signature()?;
        for string in &mut strings {
            string.iter_mut().filter(|byte| **byte != 0).for_each(|byte| *byte = b'#');
        }
        if model.read_signature().ok().as_ref() != Some(&model.signature) {
            broken!("the model's description points into the arguments of compile, which last only for the call");
        }
        if model.batch > 1 && instance.plugin.batch.is_none() {
            broken!("the model has a batch of {}, but the plugin lacks {:?}", raw.batch, abi::BATCH_EXTENSION);
        }
        Ok(Arc::new(model))
    }

    pub(crate) fn precision(&self) -> abi::Precision {
        (self.instance.pulse)("precision_of");
        let precision_of = self.instance.plugin.capabilities.and_then(|capabilities| capabilities.precision_of);
        // SAFETY: the model is alive.
        precision_of.map_or(abi::Precision::UNKNOWN, |precision_of| unsafe { precision_of(self.raw.model) })
    }

    /// As the plugin's pointers have it now.
    pub(crate) fn read_signature(&self) -> Check<Signature> {
        // SAFETY: the plugin keeps these pointers valid until the model is released.
        unsafe {
            utf8("the model's notes", self.raw.notes)?;
            let inputs = specs("input", self.raw.inputs, self.raw.input_count)?;
            Ok(Signature { inputs, outputs: specs("output", self.raw.outputs, self.raw.output_count)? })
        }
    }
}

/// # Safety
/// `infos` must be null, or point at `count` descriptions whose names are null or C strings.
unsafe fn specs(kind: &str, infos: *const abi::TensorInfo, count: u32) -> Check<Vec<TensorSpec>> {
    if infos.is_null() && count > 0 {
        broken!("{kind}_count is {count}, but {kind}s is null");
    }
    let mut specs: Vec<TensorSpec> = Vec::new();
    for index in 0..count as usize {
        // SAFETY: the caller's promise.
        let info = unsafe { &*infos.add(index) };
        // SAFETY: likewise.
        let text = |text| unsafe { utf8(&format!("a name in {kind} {index}"), text) };
        let name = text(info.name)?;
        if name.is_empty() || specs.iter().any(|spec| spec.name() == name) {
            broken!("the name of {kind} {index}, {name:?}, is empty or appears twice");
        }
        let Some(dtype) = DType::from_abi(info.element_type) else {
            broken!("{kind} {name:?} has the unknown element type {}", info.element_type.0);
        };
        if !(abi::DYNAMIC..=MAX_RANK as i32).contains(&info.rank) {
            broken!("{kind} {name:?} has the rank {}", info.rank);
        }
        let dim = |axis: usize| match info.dims[axis] {
            -1 => text(info.dim_names[axis]).map(Dim::Dynamic),
            size @ 0.. => Ok(Dim::Fixed(size as usize)),
            size => broken!("{kind} {name:?} has a dimension of {size}"),
        };
        let dims = usize::try_from(info.rank).ok().map(|rank| (0..rank).map(dim).collect()).transpose()?;
        let integers = match dtype {
            DType::I8 => -128..128,
            DType::U8 => 0..256,
            _ => 0..0,
        };
        if info.scale != 0.0 && !(info.scale.is_normal() && info.scale > 0.0 && integers.contains(&info.zero_point)) {
            broken!("{kind} {name:?} is {dtype} with scale {} and zero point {}", info.scale, info.zero_point);
        }
        if info.flags & !abi::TENSOR_CHANNELS_LAST != 0 {
            broken!("{kind} {name:?} has unknown flags, in {:#x}", info.flags);
        }
        specs.push(TensorSpec::new(name, dtype, dims));
    }
    Ok(specs)
}

impl Drop for Model {
    fn drop(&mut self) {
        if let Some(release) = self.instance.plugin.table.release_model {
            (self.instance.pulse)("release_model");
            // SAFETY: every slot and given output holds an `Arc` of the model, so none is left.
            unsafe { release(self.raw.model) };
        }
    }
}
