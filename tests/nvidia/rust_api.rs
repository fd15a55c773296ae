//! What only the Rust API reaches in the NVIDIA plugin, on the stand-ins: device memory, and a build's progress.

#![allow(unsafe_code, reason = "the tests play an application with CUDA code of its own")]

use infermux::*;
use infermux_tests::*;
use std::ffi::{CString, c_void};
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{env, fs, thread};

/// Runs the calling test again in a child, since the loader reads its path only when a process starts.
fn on_stand_in(settings: &[(&str, &str)], test: impl FnOnce(&Bench)) {
    if env::var_os("INFERMUX_TEST_IS_CHILD").is_some() {
        return test(&Bench::new(&[]));
    }
    let fakes = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/fakes/nvidia");
    assert!(fakes.join("plugin-10").exists(), "the stand-ins are missing: run the tests with `make test`");
    let folder = tempfile::tempdir().unwrap();
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env("INFERMUX_TEST_IS_CHILD", "1")
        .env("LD_LIBRARY_PATH", env::join_paths([fakes.join("cuda"), fakes.join("tensorrt-10")]).unwrap())
        .env("INFERMUX_PLUGIN_PATH", fakes.join("plugin-10"))
        .env("INFERMUX_COMMAND", built("infermux"))
        .env("XDG_CACHE_HOME", folder.path())
        .env("STAND_IN_LOG", folder.path().join("log"))
        .envs(settings.iter().copied())
        .output()
        .unwrap();
    let [stdout, stderr] = [&child.stdout, &child.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(child.status.success() && stdout.contains("1 passed"), "{stdout}{stderr}");
}

const JETSON: (&str, &str) = ("STAND_IN_MACHINE", "jetson");
const CARDS: (&str, &str) = ("STAND_IN_MACHINE", "cards");

fn calls(start: &str) -> usize {
    let log = fs::read_to_string(env::var_os("STAND_IN_LOG").unwrap()).unwrap_or_default();
    log.lines().filter(|line| line.starts_with(start)).count()
}

/// Calls the driver with arguments that are each a pointer or an integer.
fn cu(name: &str, arguments: &[u64]) {
    let (name, argument) = (CString::new(name).unwrap(), |index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: such arguments travel in registers, where spare ones do no harm. Each caller passes valid ones.
    let code = unsafe {
        let function = libc::dlsym(libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW), name.as_ptr());
        let function = std::mem::transmute::<*mut c_void, extern "C" fn(u64, u64, u64, u64) -> u32>(function);
        function(argument(0), argument(1), argument(2), argument(3))
    };
    assert_eq!(code, 0, "{name:?}");
}

/// Calls a function that makes a handle.
fn make(name: &str, argument: u64) -> u64 {
    let mut handle = 0_u64;
    cu(name, &[(&raw mut handle).expose_provenance() as u64, argument]);
    handle
}

/// The application's own stream, in a device's primary context.
struct Application {
    device: u32,
    stream: u64,
}

impl Application {
    fn on(device: u32) -> Self {
        cu("cuCtxPushCurrent_v2", &[make("cuDevicePrimaryCtxRetain", device.into())]);
        Self { device, stream: make("cuStreamCreate", 1) }
    }

    /// A tag's values, this far into new device memory, and ready once the stream has got there.
    fn tensor(&self, tag: u32, offset: u64, owner: impl Send + Sync + 'static) -> DeviceTensor {
        let (address, ready, values) =
            (make("cuMemAlloc_v2", offset + 32) + offset, make("cuEventCreate", 0), values(tag));
        cu("cuMemcpyHtoDAsync_v2", &[address, values.as_ptr().expose_provenance() as u64, 32, self.stream]);
        cu("cuEventRecord", &[ready, self.stream]);
        // SAFETY: the memory and the event are never freed, and nothing more is written.
        unsafe { DeviceTensor::from_raw(Location::cuda(self.device), address, ready, DType::F32, &[1, 8], owner) }
            .unwrap()
    }

    fn read<T: Element + Default>(&self, tensor: &DeviceTensor) -> Vec<T> {
        let mut elements = vec![T::default(); tensor.shape().iter().product()];
        let (bytes, to) = (size_of_val(&elements[..]) as u64, elements.as_mut_ptr().expose_provenance() as u64);
        cu("cuMemcpyDtoHAsync_v2", &[to, tensor.address(), bytes, self.stream]);
        elements
    }

    /// Holds the stream back until the result is dropped.
    fn stall(&self) -> mpsc::Sender<()> {
        extern "C" fn wait(receiver: Box<mpsc::Receiver<()>>) {
            let _ = receiver.recv();
        }
        let (sender, receiver) = mpsc::channel::<()>();
        let receiver = Box::into_raw(Box::new(receiver)).expose_provenance() as u64;
        cu("cuLaunchHostFunc", &[self.stream, wait as *const () as u64, receiver]);
        sender
    }
}

fn patient() -> CompileOptions {
    CompileOptions::new().set("GPU", "hang_ms", 0)
}

fn fed(model: &Model, tensor: DeviceTensor) -> Request {
    let mut request = model.request().unwrap();
    request.set_device_input("x", tensor).unwrap();
    request
}

fn kept(mut request: Request) -> DeviceTensor {
    request.keep_on_device("y").unwrap();
    let mut done = request.run().unwrap();
    assert_eq!(done.copied_bytes(), 0);
    done.take_device_output("y").unwrap()
}

#[test]
fn data_stays_on_the_card_that_holds_it_from_one_request_to_the_next() {
    on_stand_in(&[CARDS], |bench| {
        let model = bench.model_with("MULTI:GPU,RTEN", patient().policy(Policy::RoundRobin));
        let (application, owner) = (Application::on(1), Arc::new(()));
        for tag in 0..20 {
            let once = kept(fed(&model, application.tensor(tag, 0, owner.clone())));
            let twice = kept(fed(&model, once.clone()));
            assert_eq!((twice.location(), twice.shape()), (Location::cuda(1), &[1, 8][..]));
            assert_eq!(application.read::<f32>(&once), values(tag).map(|value| -value));
            assert_eq!(application.read::<f32>(&twice), values(tag));
        }
        assert_eq!((stats_of(&model, "GPU.1").completed, calls("upload") + calls("download")), (40, 0));
        // The application's twenty, and two for the outputs, which are used again.
        assert_eq!(calls("allocate device"), 22);
        eventually(|| Arc::strong_count(&owner) == 1);
    });
}

#[test]
fn a_device_input_is_not_read_before_its_event() {
    on_stand_in(&[JETSON], |bench| {
        let (model, application) = (bench.model_with("MULTI:DLA1,GPU", patient()), Application::on(0));
        let stalled = application.stall();
        let pending = fed(&model, application.tensor(7, 0, ())).start();
        eventually(|| calls("enqueue") > 0);
        // Not for the test to pass, but for a plugin that did not wait to read rubbish.
        thread::sleep(Duration::from_millis(100));
        drop(stalled);
        check(&pending.wait().unwrap(), 7);
    });
}

#[test]
fn a_misaligned_device_input_is_copied_and_a_false_one_harms_nothing() {
    on_stand_in(&[CARDS], |bench| {
        let model = bench.model_with("GPU.0", patient());
        let elsewhere = Application::on(1).tensor(1, 0, ()).address();
        let application = Application::on(0);
        let done = fed(&model, application.tensor(3, 4, ())).run().unwrap();
        check(&done, 3);
        assert_eq!(done.copied_bytes(), 32);

        for address in [4096, elsewhere, make("cuMemAlloc_v2", 16)] {
            // SAFETY: none: the plugin must find that out before it launches anything.
            let tensor = unsafe { DeviceTensor::from_raw(Location::cuda(0), address, 0, DType::F32, &[1, 8], ()) };
            let failed = fed(&model, tensor.unwrap()).run().unwrap_err();
            assert_eq!((failed.kind(), failed.attempts()), (ErrorKind::BadRequest, 1));
            assert!(failed.to_string().contains("are not memory of CUDA device 0"), "{failed}");
        }
        check(&tagged(model.request(), 4).run().unwrap(), 4);
    });
}

#[test]
fn a_kept_output_may_be_dynamic_and_outlives_its_model() {
    on_stand_in(&[CARDS], |bench| {
        write_model(&bench.path, "Neg", None);
        let model = bench.model_with("GPU.0", patient().set("GPU", "max_shapes", "[1,100]"));
        let outputs = [3, 100].map(|width| {
            let mut request = model.request().unwrap();
            request.input_mut_shaped::<f32>("x", &[1, width]).unwrap().fill(width as f32);
            kept(request)
        });
        // The same buffers must serve an ordinary request next.
        let mut request = model.request().unwrap();
        request.input_mut_shaped("x", &[1, 8]).unwrap().copy_from_slice(&values(5));
        check(&request.run().unwrap(), 5);
        drop(model);
        assert_eq!(outputs.map(|output| Application::on(0).read::<f32>(&output)), [vec![-3.0; 3], vec![-100.0; 100]]);
    });
}

#[test]
fn a_request_whose_card_dies_under_its_data_fails_by_name() {
    on_stand_in(&[CARDS, ("STAND_IN_FAULT", "kernel:1:700")], |bench| {
        let (model, application) = (bench.model_with("MULTI:GPU.0,RTEN", patient()), Application::on(0));
        let failed = fed(&model, application.tensor(1, 0, ())).run().unwrap_err();
        assert!(failed.kind() == ErrorKind::Lost && failed.to_string().contains("ILLEGAL_ADDRESS"), "{failed}");
        check(&tagged(model.request(), 2).run().unwrap(), 2);
    });
}

#[test]
fn an_isolated_gpu_refuses_device_pointers_by_name() {
    on_stand_in(&[JETSON], |bench| {
        let model = bench.model_with("MULTI:GPU,DLA", patient().set("DLA.1", "isolate", true));
        let mut request = model.request().unwrap();
        let refusals =
            [request.set_device_input("x", Application::on(0).tensor(1, 0, ())), request.keep_on_device("y")];
        for refusal in refusals.map(|result| result.unwrap_err().to_string()) {
            assert!(refusal.starts_with("GPU.0, DLA.0, DLA.1") && refusal.contains("isolate=true"), "{refusal}");
        }
    });
}

#[test]
fn the_application_s_own_context_stays_current() {
    on_stand_in(&[CARDS], |bench| {
        let _application = Application::on(1);
        let before = make("cuCtxGetCurrent", 0);
        check(&tagged(bench.model("GPU.0").request(), 1).run().unwrap(), 1);
        assert_eq!(make("cuCtxGetCurrent", 0), before);
    });
}

#[test]
fn a_long_build_shows_progress_and_stops_with_its_model() {
    on_stand_in(&[JETSON, ("STAND_IN_BUILD_MS", "600000")], |bench| {
        let (sender, steps) = mpsc::channel();
        let options = CompileOptions::new().on_event(move |event| {
            if let Change::Compiling { step, done, .. } = &event.change {
                let _ = sender.send((step.clone(), *done));
            }
        });
        let model = bench.core.compile_with(&bench.path, "MULTI:GPU,RTEN", options).unwrap();
        check(&tagged(model.request(), 1).run().unwrap(), 1);
        let mut steps = std::iter::repeat_with(|| steps.recv_timeout(PATIENCE).unwrap());
        let (step, done) = steps.find(|(_, done)| *done > 0.0).unwrap();
        assert_eq!(step, "building an engine: Timing tactics");
        assert!(steps.take(100).any(|(_, later)| later > done));
        drop(model);
        eventually(|| calls("cancelled") == 1);
    });
}
