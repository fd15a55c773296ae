use super::library::c_path;
use super::{ffi, log};
use crate::device::Target;
use crate::lock;
use crate::recipe::Recipe;
use crate::timings::Timings;
use infermux_onnx::{Snapshot, proto};
use infermux_sdk::{CompileArgs, ErrorKind, Result, error};
use serde::{Deserialize, Serialize};
use std::ffi::{c_char, c_void};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{slice, thread};

const REPORT_EVERY: Duration = Duration::from_millis(25);

/// One layer of the network that a DLA engine was built from. The engine has fused them beyond counting.
#[derive(Serialize, Deserialize)]
pub(crate) struct Layer {
    pub(crate) name: String,
    pub(crate) suits_dla: bool,
}

/// An engine in its saved form.
#[derive(Default)]
pub(crate) struct Built {
    pub(crate) plan: Vec<u8>,
    pub(crate) layers: Vec<Layer>,
}

/// What the builder's threads share with the one that reports.
struct Job {
    built: Mutex<Built>,
    timings: Timings,
    progress: Mutex<(String, f32)>,
    is_wanted: AtomicBool,
}

unsafe extern "C" fn hear_layer(job: *const c_void, name: *const c_char, suits_dla: bool) {
    // SAFETY: the shim passes back our job, with a C string.
    let (job, name) = unsafe { (&*job.cast::<Job>(), ffi::string(name)) };
    lock(&job.built).layers.push(Layer { name, suits_dla });
}

unsafe extern "C" fn hear_progress(job: *const c_void, step: *const c_char, done: f32) -> bool {
    // SAFETY: as above.
    let (job, step) = unsafe { (&*job.cast::<Job>(), ffi::string(step)) };
    *lock(&job.progress) = (format!("building an engine: {step}"), done);
    job.is_wanted.load(Relaxed)
}

unsafe extern "C" fn hear_plan(job: *const c_void, data: *const u8, bytes: usize) {
    // SAFETY: the shim passes back our job, with this many bytes.
    let (job, plan) = unsafe { (&*job.cast::<Job>(), slice::from_raw_parts(data, bytes)) };
    lock(&job.built).plan = plan.into();
}

unsafe extern "C" fn hear_timings(job: *const c_void, data: *const u8, bytes: usize) {
    if bytes > 0 {
        // SAFETY: as above.
        unsafe { (*job.cast::<Job>()).timings.save(slice::from_raw_parts(data, bytes)) };
    }
}

/// The parser would open the files of weights itself, and a build goes on for minutes after another device has begun to
/// serve, when the user may take those files to be free.
fn snapshot_of(path: &Path) -> Result<Snapshot> {
    let mut model = proto::Model::read(path)?;
    model.read_external_weights(path)?;
    Snapshot::of(model)
}

/// Builds on another thread, so that this one can report progress, and cancel, even where TensorRT is silent.
pub(crate) fn build(target: Target, recipe: &Recipe, args: &CompileArgs) -> Result<Built> {
    let progress = Mutex::new(("waiting for another build on this GPU".into(), 0.0));
    let job =
        Job { built: Mutex::default(), timings: Timings::new(target, recipe, args), progress, is_wanted: true.into() };
    let snapshot = recipe.has_weights_apart.then(|| snapshot_of(&args.path)).transpose()?;
    let (sender, receiver) = mpsc::channel();
    let outcome = thread::scope(|scope| {
        let (job, path) = (&job, snapshot.as_ref().map_or(&*args.path, Snapshot::path));
        // The parser recurses, and is used to a main thread's stack.
        let builder = thread::Builder::new().name("infermux-build".into()).stack_size(16 << 20);
        builder
            .spawn_scoped(scope, move || sender.send(job.run(target, recipe, path)))
            .map_err(|why| error!(Transient, "cannot start a thread to build on: {why}"))?;
        loop {
            let (step, done) = lock(&job.progress).clone();
            args.progress(&step, done).inspect_err(|_| {
                job.is_wanted.store(false, Relaxed);
                tracing::warn!(
                    "the engine for {target} was still being built, so the next start builds it from the beginning: \
                     to wait for the build, run `infermux inspect` or set the option strict"
                );
            })?;
            match receiver.recv_timeout(REPORT_EVERY) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                result => return result.unwrap_or_else(|_| Err(error!(Transient, "the build's thread ended"))),
            }
        }
    });
    // TensorRT 8 cannot be stopped, and what it has finished is worth keeping.
    let built = std::mem::take(&mut *lock(&job.built));
    if built.plan.is_empty() { outcome.map(|()| built) } else { Ok(built) }
}

impl Job {
    fn run(&self, target: Target, recipe: &Recipe, path: &Path) -> Result<()> {
        let _turn = lock(&target.gpu.building);
        if !self.is_wanted.load(Relaxed) {
            return Ok(());
        }
        tracing::info!("building an engine for {target}, which can take minutes");
        *lock(&self.progress) = ("building an engine".into(), 0.0);
        let _current = target.gpu.enter()?;
        let (create_builder, create_parser) = target.tensorrt.builder_and_parser()?;
        let names = recipe.ranges.iter().map(|range| c_path(range.input.as_ref())).collect::<Result<Vec<_>>>()?;
        let ranges = recipe.ranges.iter().zip(&names).map(|(range, name)| {
            let [min, opt, max] = [&range.min, &range.opt, &range.max].map(|shape| ffi::Dims::new(shape));
            ffi::Range { input: name.as_ptr(), min, opt, max }
        });
        let (path, ranges) = (c_path(path)?, ranges.collect::<Vec<_>>());
        let (timings, types) = (self.timings.load(), recipe.types);
        log::allow_more_warnings();
        let build = ffi::Build {
            create_builder,
            create_parser,
            path: path.as_ptr(),
            ranges: ranges.as_ptr(),
            range_count: ranges.len(),
            profiles: recipe.profiles as i32,
            dla_core: ffi::or_minus_one(target.dla_core),
            fp16: types.fp16,
            bf16: types.bf16,
            int8: types.int8,
            tf32: types.tf32 != Some(false),
            is_strongly_typed: types.from_model,
            calibration: recipe.calibration.as_ptr(),
            calibration_bytes: recipe.calibration.len(),
            workspace_bytes: recipe.workspace_bytes,
            timings: timings.as_ptr(),
            timing_bytes: timings.len(),
            user: (&raw const *self).cast(),
            layer: hear_layer,
            progress: hear_progress,
            plan: hear_plan,
            new_timings: hear_timings,
        };
        // SAFETY: all that `build` points at outlives the call, and a context is current.
        log::checked(ErrorKind::Unsupported, "TensorRT cannot build an engine", || unsafe { ffi::trt_build(&build) })
    }
}
