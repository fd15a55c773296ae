//! Opens the library and its core, once for the process.

use crate::api::{Api, Raw, Version};
use infermux_onnx::installed;
use infermux_sdk::{Result, bail, error};
use once_cell::sync::OnceCell;
use std::ffi::{CStr, CString};
use std::path::Path;
use std::ptr;

/// Earlier versions number the types of element otherwise.
const OLDEST: [u32; 2] = [2025, 1];

pub(crate) struct Runtime {
    pub(crate) api: Api,
    pub(crate) core: Raw,
    pub(crate) version: String,
}

// SAFETY: the core is thread-safe, and is never freed.
unsafe impl Send for Runtime {}
// SAFETY: as above.
unsafe impl Sync for Runtime {}

pub(crate) fn c_string(bytes: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(bytes).map_err(|_| error!(BadConfig, "a name or a path holds a NUL character"))
}

impl Runtime {
    pub(crate) fn get(path: &Path) -> Result<&'static Self> {
        static RUNTIME: OnceCell<Runtime> = OnceCell::new();
        RUNTIME.get_or_try_init(|| Self::open(path).map_err(|why| error!(Lost, "{why}")))
    }

    fn open(path: &Path) -> Result<Self> {
        // It loads the rest of its folder by itself.
        let others = path
            .parent()
            .map(|folder| [installed::entries(folder, "libopenvino"), installed::entries(folder, "libtbb")]);
        others.iter().flatten().flatten().try_for_each(|other| installed::check_whole(other))?;
        let api = Api::of(installed::open(path)?)?;
        let mut found = Version { build: ptr::null(), description: ptr::null() };
        // SAFETY: the call fills the struct with C strings, which are read before they are freed.
        let version = unsafe {
            api.check((api.get_openvino_version)(&mut found))?;
            let version =
                CStr::from_ptr(found.build).to_string_lossy().split('-').next().unwrap_or_default().to_owned();
            (api.version_free)(&mut found);
            version
        };
        if Vec::from_iter(version.split('.').map_while(|number| number.parse::<u32>().ok())) < OLDEST.to_vec() {
            bail!(Lost, "OpenVINO {version} is too old: infermux needs {}.{} or later", OLDEST[0], OLDEST[1]);
        }
        let mut core = ptr::null_mut();
        // SAFETY: the second call takes the core that the first made, and one key with its value.
        unsafe {
            api.check((api.core_create)(&mut core))?;
            // Weights that are mapped would change, or vanish, with their file.
            api.check((api.core_set_property)(core, c"".as_ptr(), c"ENABLE_MMAP".as_ptr(), c"NO".as_ptr()))?;
        }
        Ok(Self { api, core, version })
    }

    /// `device` is OpenVINO's name for it, such as `GPU.1`.
    pub(crate) fn property(&self, device: &str, key: &CStr) -> Result<String> {
        let device = c_string(device)?;
        // SAFETY: the arguments outlive the call, which gives a string to free.
        unsafe { self.api.text(|value| (self.api.core_get_property)(self.core, device.as_ptr(), key.as_ptr(), value)) }
    }
}
