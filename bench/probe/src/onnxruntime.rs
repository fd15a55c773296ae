//! ONNX Runtime, called directly through its C API, with its inputs and outputs made once. It frees nothing.

#![allow(unsafe_code, reason = "this is the edge to ONNX Runtime")]

use crate::inputs::Input;
use crate::{Outcome, each_round};
use ort_sys::{ONNXTensorElementDataType as Type, *};
use serde_json::json;
use std::error::Error;
use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::time::Instant;

pub struct Setup {
    pub sessions: usize,
    /// Threads that call a session, side by side.
    pub callers: usize,
    /// Each session's own, counting its caller.
    pub threads: i32,
}

#[derive(Clone, Copy)]
struct Session(&'static OrtApi, *mut OrtSession);
// SAFETY: any thread may run a session, several at once.
unsafe impl Send for Session {}

/// Calls a function whose last argument receives its result, and panics if it fails.
macro_rules! get {
    ($api:expr, $function:ident($($argument:expr),*)) => {{
        let mut result = std::mem::zeroed();
        check($api, ($api.$function)($($argument,)* &mut result));
        result
    }};
}

fn check(api: &OrtApi, status: OrtStatusPtr) {
    // SAFETY: a status that is not null holds a C string.
    assert!(status.0.is_null(), "{:?}", unsafe { CStr::from_ptr((api.GetErrorMessage)(status.0)) });
}

/// One caller's tensors.
struct Caller {
    session: Session,
    names: Vec<*const c_char>,
    values: Vec<*const OrtValue>,
    output_name: *const c_char,
    output: *mut OrtValue,
    /// An output whose shape varies cannot be used again.
    keeps_output: bool,
}

// SAFETY: its tensors are its own, and its names are never freed.
unsafe impl Send for Caller {}

impl Caller {
    fn new(session: Session, inputs: &[Input]) -> Self {
        let Session(api, handle) = session;
        // SAFETY: each call gets live handles, and the tensors' memory is leaked, and aligned for either type.
        unsafe {
            let memory =
                get!(api, CreateCpuMemoryInfo(OrtAllocatorType::OrtDeviceAllocator, OrtMemType::OrtMemTypeDefault));
            let value = |input: &Input| {
                let bytes = input.bytes();
                let data = vec![0u64; bytes.len().div_ceil(8)].leak().as_mut_ptr().cast::<u8>();
                data.copy_from(bytes.as_ptr(), bytes.len());
                let dims = Vec::from_iter(input.dims.iter().map(|&size| size as i64));
                let element = match input.is_integer {
                    true => Type::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
                    false => Type::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
                };
                get!(
                    api,
                    CreateTensorWithDataAsOrtValue(
                        memory,
                        data.cast(),
                        bytes.len(),
                        dims.as_ptr(),
                        dims.len(),
                        element
                    )
                )
                .cast_const()
            };
            let name = |input: &Input| CString::new(&*input.name).expect("no NUL").into_raw().cast_const();
            let allocator = get!(api, GetAllocatorWithDefaultOptions());
            Self {
                session,
                names: inputs.iter().map(name).collect(),
                values: inputs.iter().map(value).collect(),
                output_name: get!(api, SessionGetOutputName(handle, 0, allocator)).cast_const(),
                output: ptr::null_mut(),
                keeps_output: true,
            }
        }
    }

    /// For its first output.
    fn run(&mut self) {
        let Session(api, session) = self.session;
        // SAFETY: the lists are of one length, and the output is null or that of an earlier run.
        unsafe {
            if !self.keeps_output {
                (api.ReleaseValue)(std::mem::replace(&mut self.output, ptr::null_mut()));
            }
            let (names, values, count) = (self.names.as_ptr(), self.values.as_ptr(), self.values.len());
            let status = (api.Run)(session, ptr::null(), names, values, count, &self.output_name, 1, &mut self.output);
            if !status.0.is_null() && std::mem::take(&mut self.keeps_output) {
                return self.run();
            }
            check(api, status);
        }
    }

    /// The start of that output, which is of `float32`.
    fn answer(&self) -> Vec<f32> {
        let api = self.session.0;
        // SAFETY: a run has made the output, with so many elements.
        unsafe {
            let count = get!(api, GetTensorShapeElementCount(get!(api, GetTensorTypeAndShape(self.output))));
            std::slice::from_raw_parts(get!(api, GetTensorMutableData(self.output)).cast(), count.min(1000)).to_vec()
        }
    }

    /// Returns when its last run ended, and each one's time.
    fn run_for(&mut self, seconds: f64, start: Instant) -> (f64, Vec<f64>) {
        let (mut last, mut times) = (0.0, Vec::new());
        while last <= seconds {
            self.run();
            let now = start.elapsed().as_secs_f64();
            times.push(now - std::mem::replace(&mut last, now));
        }
        (last, times)
    }
}

fn open(library: &str, model: &str, setup: &Setup) -> Result<Vec<Session>, Box<dyn Error>> {
    let model = CString::new(model)?;
    // SAFETY: the user named ONNX Runtime's library, which stays loaded, and each call gets live handles.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(library)?));
        let base = library.get::<unsafe extern "system" fn() -> *const OrtApiBase>(c"OrtGetApiBase")?();
        let api = ((*base).GetApi)(17).as_ref().ok_or("ONNX Runtime is too old")?;
        // It would log an error when a reused output turns out to have another shape, which `run` recovers from.
        let environment = get!(api, CreateEnv(OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL, c"probe".as_ptr()));
        check(api, (api.DisableTelemetryEvents)(environment));
        let options = get!(api, CreateSessionOptions());
        check(api, (api.SetIntraOpNumThreads)(options, setup.threads));
        Ok((0..setup.sessions)
            .map(|_| Session(api, get!(api, CreateSession(environment, model.as_ptr(), options))))
            .collect())
    }
}

pub fn measure(library: &str, model: &str, setup: Setup, inputs: &[&str]) -> Outcome {
    let inputs = inputs.iter().copied().map(Input::parse).collect::<Result<Vec<_>, _>>()?;
    let start = Instant::now();
    let sessions = open(library, model, &setup)?;
    let mut callers = Vec::from_iter(sessions.iter().cycle().take(setup.callers).map(|&it| Caller::new(it, &inputs)));
    callers[0].run();
    let first = json!({"first_result_ms": start.elapsed().as_secs_f64() * 1e3, "answer": callers[0].answer()});
    each_round(&first, |seconds| {
        let start = Instant::now();
        let (spans, times): (Vec<_>, Vec<_>) = std::thread::scope(|scope| {
            let threads = callers.iter_mut().map(|caller| scope.spawn(move || caller.run_for(seconds, start)));
            threads.collect::<Vec<_>>().into_iter().map(|thread| thread.join().expect("no panic")).unzip()
        });
        let mut times = times.concat();
        times.sort_by(f64::total_cmp);
        // Until the last answer, as the other contenders count.
        let throughput = times.len() as f64 / spans.into_iter().fold(0.0, f64::max);
        Ok(json!({"throughput_fps": throughput, "latency_ms": {"median": times[times.len() / 2] * 1e3}}))
    })
}
