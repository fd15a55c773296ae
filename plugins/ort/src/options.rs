use crate::library::{LOG_ID, Runtime, c_string, ort};
use infermux_onnx::{installed, small};
use infermux_sdk::{CompileArgs, Result, bail, error};
use ort_sys::{ExecutionMode, GraphOptimizationLevel, OrtSessionOptions};
use std::ffi::{CStr, CString, c_char};
use std::ptr;

/// The setting that names libraries of custom operators, with colons between.
pub(crate) const CUSTOM_OPS: &str = "custom_ops";

/// The setting that holds ONNX Runtime's own options, as `key=value` on each line.
pub(crate) const SESSION_OPTIONS: &str = "session_options";

/// As in the release 1.N.
const BOUNDS_SPINNING_FROM: u32 = 27;

/// A provider's options, as the two lists of C strings that the C API takes.
pub(crate) struct ProviderOptions {
    /// Owns what `pointers` points at.
    _texts: Vec<CString>,
    /// The keys, and then the values.
    pointers: Vec<*const c_char>,
}

impl ProviderOptions {
    pub(crate) fn new(options: &[(String, String)]) -> Result<Self> {
        let texts = options.iter().map(|(key, _)| key).chain(options.iter().map(|(_, value)| value));
        let texts = texts.map(|text| c_string(text.as_bytes())).collect::<Result<Vec<_>>>()?;
        Ok(Self { pointers: texts.iter().map(|text| text.as_ptr()).collect(), _texts: texts })
    }

    pub(crate) fn len(&self) -> usize {
        self.pointers.len() / 2
    }

    pub(crate) fn keys(&self) -> *const *const c_char {
        self.pointers.as_ptr()
    }

    pub(crate) fn values(&self) -> *const *const c_char {
        self.pointers[self.len()..].as_ptr()
    }
}

/// How a session is to be made.
pub(crate) struct SessionOptions {
    runtime: &'static Runtime,
    pub(crate) handle: *mut OrtSessionOptions,
}

impl SessionOptions {
    pub(crate) fn new(runtime: &'static Runtime, threads: usize) -> Result<Self> {
        // The library aborts if it has something to say of an option, and no environment to log it in.
        runtime.environment()?;
        let mut options = Self { runtime, handle: ptr::null_mut() };
        // SAFETY: the first call makes the handle that the others take.
        unsafe {
            ort!(runtime, CreateSessionOptions(&mut options.handle))?;
            ort!(runtime, SetIntraOpNumThreads(options.handle, threads as i32))?;
            ort!(runtime, SetSessionLogId(options.handle, LOG_ID.as_ptr()))?;
        }
        Ok(options)
    }

    pub(crate) fn set(&self, key: &CStr, value: &CStr) -> Result<()> {
        // SAFETY: the handle is alive, and the library copies both strings.
        unsafe { ort!(self.runtime, AddSessionConfigEntry(self.handle, key.as_ptr(), value.as_ptr())) }
    }

    pub(crate) fn follow_settings(&self, args: &CompileArgs) -> Result<()> {
        let lines = args.setting::<String>(SESSION_OPTIONS)?.unwrap_or_default();
        // Helpers that spin on between requests would take cores from others, and those that stop at once must be woken.
        match self.runtime.is_at_least(BOUNDS_SPINNING_FROM) {
            _ if lines.contains("spin") => {}
            true => self.set(c"session.intra_op.spin_duration_us", c"500")?,
            false => self.set(c"session.force_spinning_stop", c"1")?,
        }
        for line in lines.lines() {
            let followed = line.split_once('=').map_or_else(
                || Err(error!(BadConfig, "each line must be key=value")),
                |(key, value)| self.follow(key, value),
            );
            followed.map_err(|why| error!(BadConfig, "{SESSION_OPTIONS}: cannot use {line:?}: {why}"))?;
        }
        self.add_custom_operators(args)
    }

    /// A key with a dot is one of ONNX Runtime's configuration entries. The others are named as in its Python package.
    fn follow(&self, key: &str, value: &str) -> Result<()> {
        use GraphOptimizationLevel::*;
        let (runtime, handle) = (self.runtime, self.handle);
        let number = || value.parse::<i32>().map_err(|_| error!(BadConfig, "the value must be a whole number"));
        // SAFETY: the handle is alive, and the library copies each string.
        unsafe {
            if let Some(name) = key.strip_prefix("dimension:") {
                let name = c_string(name.as_bytes())?;
                return ort!(runtime, AddFreeDimensionOverrideByName(handle, name.as_ptr(), number()?.into()));
            }
            if let Some(name) = key.strip_prefix("denotation:") {
                let name = c_string(name.as_bytes())?;
                return ort!(runtime, AddFreeDimensionOverride(handle, name.as_ptr(), number()?.into()));
            }
            if key.contains('.') {
                return self.set(&c_string(key.as_bytes())?, &c_string(value.as_bytes())?);
            }
            match (key, number()?) {
                ("graph_optimization_level", level) => {
                    let levels = [ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED];
                    let level = levels.get(level as usize).copied().unwrap_or(ORT_ENABLE_ALL);
                    ort!(runtime, SetSessionGraphOptimizationLevel(handle, level))
                }
                ("execution_mode", 1) => ort!(runtime, SetSessionExecutionMode(handle, ExecutionMode::ORT_PARALLEL)),
                ("inter_op_num_threads", count) => ort!(runtime, SetInterOpNumThreads(handle, count)),
                ("use_deterministic_compute", is_on) => ort!(runtime, SetDeterministicCompute(handle, is_on != 0)),
                ("enable_cpu_mem_arena", 0) => ort!(runtime, DisableCpuMemArena(handle)),
                ("enable_mem_pattern", 0) => ort!(runtime, DisableMemPattern(handle)),
                ("execution_mode" | "enable_cpu_mem_arena" | "enable_mem_pattern", _) => Ok(()),
                _ => bail!(BadConfig, "there is no such option"),
            }
        }
    }

    fn add_custom_operators(&self, args: &CompileArgs) -> Result<()> {
        let libraries = args.setting::<String>(CUSTOM_OPS)?.unwrap_or_default();
        libraries.split(':').filter(|library| !library.is_empty()).try_for_each(|library| {
            let add = || {
                // The loader would search for a name that has no slash.
                let path = std::fs::canonicalize(library).map_err(|why| error!(BadConfig, "{why}"))?;
                installed::check_whole(&path)?;
                let path = c_string(path.as_os_str().as_encoded_bytes())?;
                // SAFETY: the user named this library, and so trusts its code.
                unsafe { ort!(self.runtime, RegisterCustomOpsLibrary_V2(self.handle, path.as_ptr())) }
            };
            add().map_err(|why| error!(BadConfig, "{CUSTOM_OPS}: cannot load {library}: {why}"))
        })
    }

    /// Whether a model of one `Relu` opens with them.
    pub(crate) fn can_open_a_model(&self) -> bool {
        let (runtime, model, mut session) = (self.runtime, small::of_one_operator("Relu", &[Some(1)]), ptr::null_mut());
        // SAFETY: the arguments outlive the call, and the session is released if there is one.
        runtime.environment().is_ok_and(|environment| unsafe {
            let (bytes, length) = (model.as_ptr().cast(), model.len());
            let opened = ort!(runtime, CreateSessionFromArray(environment, bytes, length, self.handle, &mut session));
            (runtime.api.ReleaseSession)(session);
            opened.is_ok()
        })
    }
}

impl Drop for SessionOptions {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, or null, which the function accepts.
        unsafe { (self.runtime.api.ReleaseSessionOptions)(self.handle) };
    }
}
