//! Finds and opens the library, once for the process.

use crate::errors::classify;
use crate::locate::{self, FILE_NAME};
use infermux_onnx::installed;
use infermux_sdk::{Result, bail, error};
use once_cell::sync::OnceCell;
use ort_sys::{OrtApi, OrtApiBase, OrtEnv, OrtErrorCode, OrtLoggingLevel, OrtStatus, OrtStatusPtr};
use std::ffi::{CStr, CString, c_char, c_void};
use std::io::Write;
use std::mem::offset_of;
use std::path::PathBuf;
use std::ptr;

/// The versions of the C API that the CPU needs, and that providers do. Each is that of the release 1.N.
const OLDEST_API: u32 = 17;
pub(crate) const PROVIDER_API: u32 = 24;
/// What the environment and our sessions are called in the log.
pub(crate) const LOG_ID: &CStr = c"infermux";

pub(crate) struct Runtime {
    pub(crate) api: OrtApi,
    pub(crate) version: String,
    api_version: u32,
    environment: OnceCell<Shared<OrtEnv>>,
}

/// A handle that ONNX Runtime lets any thread use.
pub(crate) struct Shared<T>(pub(crate) *mut T);
// SAFETY: only environments, sessions, run options, devices, contexts, allocators and their memory are wrapped, and those are thread-safe.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Copy for Shared<T> {}
impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        *self
    }
}

/// Calls a function of the C API and checks its status. The caller answers for the arguments.
macro_rules! ort {
    ($runtime:expr, $function:ident($($argument:expr),*)) => {
        $runtime.check(($runtime.api.$function)($($argument),*))
    };
}
pub(crate) use ort;

pub(crate) fn c_string(bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).map_err(|_| error!(BadModel, "a name in the model holds a NUL character"))
}

/// # Safety
/// `text` must be null or a C string.
pub(crate) unsafe fn text_of(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

/// # Safety
/// Unless `count` is 0, `first` must point at that many items, for as long as the slice is used.
pub(crate) unsafe fn items<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// A whole table from one that may be of an older version, and so shorter.
///
/// # Safety
/// `theirs` must be the library's table for `version`.
unsafe fn copy_table(theirs: *const OrtApi, version: u32) -> OrtApi {
    extern "system" fn lacking() {
        unreachable!("the version is checked before a provider is used")
    }
    const FUNCTIONS: usize = size_of::<OrtApi>() / size_of::<usize>();
    let first_of_18 = offset_of!(OrtApi, SessionOptionsAppendExecutionProvider_VitisAI) / size_of::<usize>();
    let mut table = [lacking as *const c_void; FUNCTIONS];
    // SAFETY: a table is nothing but functions, and the library's has at least as many as are read.
    unsafe {
        ptr::copy(theirs.cast(), table.as_mut_ptr(), if version == PROVIDER_API { FUNCTIONS } else { first_of_18 });
        std::mem::transmute::<[*const c_void; FUNCTIONS], OrtApi>(table)
    }
}

impl Runtime {
    /// Whether it is the release 1.`minor`, or a later one.
    pub(crate) fn is_at_least(&self, minor: u32) -> bool {
        installed::numbers(&self.version) >= vec![1, minor]
    }

    pub(crate) fn get(folders: &[PathBuf]) -> Result<&'static Self> {
        static RUNTIME: OnceCell<Runtime> = OnceCell::new();
        RUNTIME.get_or_try_init(|| {
            let of_system =
                || installed::open(format!("{FILE_NAME}.1").as_ref()).or_else(|_| installed::open(FILE_NAME.as_ref()));
            let library = match locate::library(folders) {
                Some(path) if locate::named_by_user().is_some() => {
                    installed::open(&path).map_err(|why| why.about("ORT_DYLIB_PATH"))
                }
                Some(path) => installed::open(&path),
                None => of_system().map_err(|_| {
                    error!(
                        Lost,
                        "{FILE_NAME} was not found: pip install onnxruntime, or set ORT_DYLIB_PATH to the library"
                    )
                }),
            }?;
            // SAFETY: this is the C API's entry point, and the library is never unloaded, so its tables are static.
            unsafe {
                let entry = library.get::<unsafe extern "system" fn() -> *const OrtApiBase>(c"OrtGetApiBase");
                let base =
                    &*entry.map_err(|_| error!(Lost, "the library is not ONNX Runtime: it lacks OrtGetApiBase"))?();
                let version = text_of((base.GetVersionString)());
                // Asked for a version that it lacks, the library prints to standard error.
                let numbers = installed::numbers(&version);
                let api_version = [PROVIDER_API, OLDEST_API].into_iter().find(|&api| numbers >= vec![1, api]);
                let table = api_version.map(|api| (api, (base.GetApi)(api))).filter(|(_, table)| !table.is_null());
                let Some((api_version, table)) = table else {
                    bail!(Lost, "ONNX Runtime {version} is too old: infermux needs 1.{OLDEST_API} or later")
                };
                Ok(Self { api: copy_table(table, api_version), version, api_version, environment: OnceCell::new() })
            }
        })
    }

    pub(crate) fn check_takes_providers(&self) -> Result<()> {
        if self.api_version < PROVIDER_API {
            bail!(Lost, "ONNX Runtime {} is too old for providers, which need 1.{PROVIDER_API} or later", self.version);
        }
        Ok(())
    }

    /// Made when the first model needs it, so that listing devices stays quick.
    pub(crate) fn environment(&self) -> Result<*mut OrtEnv> {
        let create = || {
            let (mut environment, level) = (ptr::null_mut(), OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING);
            // SAFETY: the arguments are valid, and the environment is never released.
            unsafe {
                ort!(self, CreateEnvWithCustomLogger(log, ptr::null_mut(), level, LOG_ID.as_ptr(), &mut environment))?;
                ort!(self, DisableTelemetryEvents(environment))?;
            }
            Ok(Shared(environment))
        };
        self.environment.get_or_try_init(create).map(|environment| environment.0)
    }

    /// # Safety
    /// `status` must have just been returned by the C API.
    #[inline]
    pub(crate) unsafe fn check(&self, status: OrtStatusPtr) -> Result<()> {
        if status.0.is_null() {
            return Ok(());
        }
        // SAFETY: the status is ours to read and release. Its code is read as the integer that it is in C, because a
        // newer library may have codes that the Rust enum lacks.
        unsafe {
            type GetCode<T> = unsafe extern "system" fn(*const OrtStatus) -> T;
            let code = std::mem::transmute::<GetCode<OrtErrorCode>, GetCode<i32>>(self.api.GetErrorCode)(status.0);
            let message = CStr::from_ptr((self.api.GetErrorMessage)(status.0)).to_string_lossy().trim().to_owned();
            (self.api.ReleaseStatus)(status.0);
            Err(classify(code, message))
        }
    }
}

/// Our errors reach the caller anyway, and our warnings are for a model's author. But a process has one environment, with
/// its first maker's logger, so the application's own sessions log here too, and get what the library would have done.
unsafe extern "system" fn log(
    _: *mut c_void,
    _: OrtLoggingLevel,
    _category: *const c_char,
    id: *const c_char,
    place: *const c_char,
    message: *const c_char,
) {
    // SAFETY: the library passes C strings.
    let [id, place, message] = [id, place, message].map(|text| unsafe { text_of(text) });
    if id.as_bytes() == LOG_ID.to_bytes() {
        let _ = std::panic::catch_unwind(|| tracing::debug!("{message}"));
    } else {
        let _ = writeln!(std::io::stderr(), "[onnxruntime:{id}, {place}] {message}");
    }
}
