use super::{ffi, log};
use crate::cuda::{Address, Current, Stream};
use crate::device::Target;
use crate::shapes::Range;
use crate::{dla, lock};
use infermux_sdk::{DType, Dim, ErrorKind, Result, TensorSpec, bail, error};
use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::{Arc, Mutex};

/// One input or output of an engine.
#[derive(Clone)]
pub(crate) struct Port {
    pub(crate) spec: TensorSpec,
    /// The engine's own number for it.
    pub(crate) index: usize,
    /// It is `int32` here, and `int64` in the model.
    pub(crate) is_narrowed: bool,
}

/// What is known of a plan before it is loaded.
#[derive(Clone, Copy, Default)]
pub(crate) struct Loading {
    /// It was built so that its contexts can share a profile, which TensorRT 8 does not tell.
    pub(crate) shares_profiles: bool,
    /// The user lets it run code of its own on the processor.
    pub(crate) host_code: bool,
}

/// A loaded engine, which its contexts share.
pub(crate) struct Engine {
    pub(crate) target: Target,
    pub(crate) inputs: Vec<Port>,
    pub(crate) outputs: Vec<Port>,
    /// Those that no context has, where each needs its own. The lock also makes contexts come and go in turn.
    free_profiles: Mutex<Vec<u32>>,
    shares_profiles: bool,
    /// Its room on a DLA core, which is given back after the engine has gone.
    pub(crate) loadables: Option<dla::Loadables>,
    raw: ffi::Engine,
}

// SAFETY: TensorRT lets several threads read an engine, and what changes it happens under the lock.
unsafe impl Send for Engine {}
// SAFETY: as above.
unsafe impl Sync for Engine {}

fn spec(tensor: &ffi::Tensor) -> Result<TensorSpec> {
    // SAFETY: the name is a C string of the engine's.
    let name = unsafe { ffi::string(tensor.name) };
    let dtype = match tensor.dtype {
        0 => DType::F32,
        1 => DType::F16,
        2 => DType::I8,
        3 => DType::I32,
        4 => DType::Bool,
        5 => DType::U8,
        7 => DType::BF16,
        8 => DType::I64,
        code => bail!(Unsupported, "{name:?} has TensorRT's element type {code}, which infermux does not support"),
    };
    if !tensor.is_linear {
        bail!(Unsupported, "{name:?} is in a padded format: build the engine with linear (chw) inputs and outputs");
    }
    if tensor.is_on_host {
        bail!(Unsupported, "{name:?} is a shape tensor, which infermux cannot pass to TensorRT");
    }
    let dim = |size: Option<usize>| size.map_or(Dim::Dynamic(String::new()), Dim::Fixed);
    Ok(TensorSpec::new(name, dtype, tensor.dims.sizes().map(|sizes| sizes.map(dim).collect())))
}

impl Engine {
    pub(crate) fn load(target: Target, plan: &[u8], loading: Loading) -> Result<Self> {
        let (_current, mut raw) = (target.gpu.enter()?, ptr::null_mut());
        let what = format!("TensorRT {} cannot load the engine on {}", target.tensorrt.version, target.gpu.name);
        log::checked(ErrorKind::BadModel, &what, || {
            let (create, core) = (target.tensorrt.create_runtime, ffi::or_minus_one(target.dla_core));
            // SAFETY: the plan outlives the call, and a context is current.
            raw = unsafe { ffi::trt_engine_load(create, plan.as_ptr(), plan.len(), core, loading.host_code) };
            !raw.is_null()
        })
        .map_err(dla::explain_full_core)?;
        // SAFETY: the engine is live.
        let (tensors, profiles) = unsafe { (ffi::trt_engine_tensors(raw), ffi::trt_engine_profiles(raw)) };
        let mut engine = Self {
            target,
            inputs: Vec::new(),
            outputs: Vec::new(),
            free_profiles: Mutex::default(),
            shares_profiles: loading.shares_profiles || target.tensorrt.always_shares_profiles(),
            loadables: None,
            raw,
        };
        for index in 0..tensors {
            // SAFETY: the index is in range.
            let tensor = unsafe { ffi::trt_engine_tensor(raw, index) };
            let ports = if tensor.is_input { &mut engine.inputs } else { &mut engine.outputs };
            ports.push(Port { spec: spec(&tensor)?, index: index as usize, is_narrowed: false });
        }
        // Workers must all take the same shapes, since any of them may get a request.
        let bounds = |port, profile| {
            let Range { min, max, .. } = engine.range(port, profile);
            (min, max)
        };
        let is_like_first = |&profile: &u32| engine.inputs.iter().all(|port| bounds(port, profile) == bounds(port, 0));
        lock(&engine.free_profiles).extend((0..profiles as u32).rev().filter(is_like_first));
        Ok(engine)
    }

    fn is_dynamic(&self) -> bool {
        self.inputs.iter().any(|port| port.spec.shape().is_none())
    }

    /// How many more contexts it allows, if there is a limit.
    pub(crate) fn context_limit(&self) -> Option<usize> {
        (self.is_dynamic() && !self.shares_profiles).then(|| lock(&self.free_profiles).len())
    }

    /// The shapes that an input may have under a profile.
    pub(crate) fn range(&self, input: &Port, profile: u32) -> Range {
        let name = input.spec.name();
        input.spec.shape().map(|shape| Range::fixed(name, shape)).unwrap_or_else(|| {
            // SAFETY: the engine is live, and has this input.
            let raw = unsafe { ffi::trt_engine_range(self.raw, input.index as i32, profile as i32) };
            let [min, opt, max] = [raw.min, raw.opt, raw.max].map(|dims| dims.known().unwrap_or_default());
            Range { input: name.into(), min, opt, max }
        })
    }

    /// What the inspector says of each fused layer, as JSON.
    pub(crate) fn inspect(&self) -> Result<Vec<String>> {
        unsafe extern "C" fn add(layers: *mut c_void, json: *const c_char) {
            // SAFETY: the shim passes back our vector, with a C string.
            unsafe { (*layers.cast::<Vec<String>>()).push(ffi::string(json)) };
        }
        let (_current, mut layers) = (self.target.gpu.enter()?, Vec::<String>::new());
        // SAFETY: the engine is live, and `layers` outlives the call.
        let inspect = || unsafe { ffi::trt_engine_inspect(self.raw, (&raw mut layers).cast(), add) };
        log::checked(ErrorKind::Transient, "TensorRT cannot inspect the engine", inspect)?;
        Ok(layers)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.target.gpu.release(|_| {
            // SAFETY: every context holds an `Arc` of the engine, so none is left.
            unsafe { ffi::trt_engine_free(self.raw) };
            Ok(())
        });
    }
}

/// The state of one run at a time.
pub(crate) struct Context {
    pub(crate) profile: u32,
    engine: Arc<Engine>,
    raw: ffi::Context,
}

// SAFETY: TensorRT lets a context move between threads.
unsafe impl Send for Context {}

/// Gives device memory to the output with this number, of this many bytes.
type Allocator<'a> = &'a mut dyn FnMut(usize, usize) -> Option<Address>;

impl Context {
    pub(crate) fn new(current: &Current, engine: &Arc<Engine>, stream: &Stream) -> Result<Self> {
        let is_limited = engine.context_limit().is_some();
        let (mut free, mut raw) = (lock(&engine.free_profiles), ptr::null_mut());
        let profile = if is_limited { free.last().copied() } else { Some(0) };
        let profile = profile
            .ok_or_else(|| error!(Transient, "every optimisation profile of the engine is in use by another worker"))?;
        log::checked(ErrorKind::Transient, "TensorRT cannot make a context", || {
            let profile = ffi::or_minus_one(engine.is_dynamic().then_some(profile));
            // SAFETY: the engine and the stream are live, and a context is current.
            raw = unsafe { ffi::trt_context_create(engine.raw, profile, stream.raw()) };
            !raw.is_null()
        })?;
        free.retain(|&other| !is_limited || other != profile);
        drop(free);
        let context = Self { profile, engine: engine.clone(), raw };
        stream.drain(current).map(|()| context)
    }

    pub(crate) fn set_shape(&mut self, input: &Port, shape: &[usize]) -> Result<()> {
        // SAFETY: the context is live, and its engine has this input.
        let set = || unsafe { ffi::trt_context_set_shape(self.raw, input.index as i32, &ffi::Dims::new(shape)) };
        log::checked(ErrorKind::Unsupported, "TensorRT refuses its shape", set)
    }

    /// An output's shape for the inputs' shapes, or `None` if it depends on their values.
    pub(crate) fn shape(&self, output: &Port) -> Result<Option<Vec<usize>>> {
        let mut dims = ffi::Dims::new(&[]);
        log::checked(ErrorKind::Unsupported, "the inputs' shapes are not consistent with each other", || {
            // SAFETY: the context is live, and its engine has this output.
            dims = unsafe { ffi::trt_context_shape(self.raw, output.index as i32) };
            dims.sizes().is_some()
        })?;
        Ok(dims.known())
    }

    /// The shape that the last run found for an output that had no address.
    pub(crate) fn found_shape(&self, output: &Port) -> Option<Vec<usize>> {
        // SAFETY: as above.
        unsafe { ffi::trt_context_found_shape(self.raw, output.index as i32) }.known()
    }

    /// Makes TensorRT forget a tensor's address. Call it once the stream has been waited for.
    pub(crate) fn unbind(&mut self, tensor: usize) -> Result<()> {
        // SAFETY: the context is live and idle, and its engine has this tensor.
        let unbind = || unsafe { ffi::trt_context_unbind(self.raw, tensor as i32) };
        log::checked(ErrorKind::Transient, "TensorRT cannot unbind a tensor", unbind)
    }

    /// Starts a run with each of the engine's tensors at its address. An output with none asks `allocator`.
    ///
    /// # Safety
    /// Each address has room for its tensor, and stays valid until the stream has been waited for.
    pub(crate) unsafe fn enqueue(
        &mut self,
        stream: &Stream,
        addresses: &[Address],
        mut allocator: Allocator,
    ) -> Result<()> {
        unsafe extern "C" fn allocate(allocator: *mut c_void, tensor: i32, bytes: u64) -> u64 {
            // SAFETY: the shim passes back our allocator, during the call that it was given to.
            let allocator = unsafe { &mut *allocator.cast::<Allocator>() };
            allocator(tensor as usize, bytes as usize).map_or(0, |address| address.start)
        }
        // SAFETY: the caller's promise.
        log::checked(ErrorKind::Transient, "TensorRT cannot start the run", || unsafe {
            addresses.iter().zip(0..).all(|(address, tensor)| ffi::trt_context_bind(self.raw, tensor, address.start))
                && ffi::trt_context_enqueue(self.raw, stream.raw(), allocate, (&raw mut allocator).cast())
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let mut free = lock(&self.engine.free_profiles);
        self.engine.target.gpu.release(|_| {
            // SAFETY: every run has waited for its stream.
            unsafe { ffi::trt_context_free(self.raw) };
            Ok(())
        });
        if !free.contains(&self.profile) {
            free.push(self.profile);
        }
    }
}
