use super::search::{self, Found};
use super::{ffi, log};
use crate::cuda::Current;
use crate::lock;
use infermux_onnx::installed;
use infermux_sdk::{ErrorKind, Result, error};
use infermux_shims::open;
use libloading::os::unix::Library;
use once_cell::sync::OnceCell;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// The installed TensorRT.
pub(crate) struct TensorRt {
    pub(crate) major: i32,
    /// As `10.3.0`, with the build's number where the library gives it.
    pub(crate) version: String,
    /// Whether the contexts of an engine that is built here can share a profile.
    pub(crate) builds_shared_profiles: bool,
    pub(super) create_runtime: ffi::Entry,
    library: &'static Library,
    folder: Option<PathBuf>,
    builder: OnceCell<(ffi::Entry, ffi::Entry)>,
    standard_layers: OnceCell<()>,
    layer_libraries: Mutex<Vec<PathBuf>>,
}

fn entry(library: &'static Library, name: &str) -> Result<ffi::Entry> {
    // SAFETY: the shim gives it its real type before calling it.
    unsafe { library.get(name) }.map(|entry| *entry).map_err(|_| error!(Lost, "TensorRT lacks {name}"))
}

pub(super) fn number(library: &'static Library, name: &str) -> Result<i32> {
    // SAFETY: TensorRT's version functions take nothing and return an `int32_t`.
    entry(library, name).map(|entry| unsafe { std::mem::transmute::<ffi::Entry, extern "C" fn() -> i32>(entry)() })
}

pub(super) fn c_path(path: &Path) -> Result<CString> {
    CString::new(path.as_os_str().as_bytes()).map_err(|_| error!(BadConfig, "{path:?} holds a NUL character"))
}

impl TensorRt {
    /// `cuda` is the newest CUDA that the driver supports.
    pub(crate) fn get(cuda: (i32, i32)) -> Result<&'static Self> {
        static INSTALLED: OnceCell<TensorRt> = OnceCell::new();
        INSTALLED.get_or_try_init(|| Self::open(cuda))
    }

    fn open(cuda: (i32, i32)) -> Result<Self> {
        let Found { library, version: (major, minor, patch), folder, shim } = search::find(cuda)?;
        let build = number(library, "getInferLibBuildVersion").map(|build| format!(".{build}")).unwrap_or_default();
        let create_runtime = entry(library, "createInferRuntime_INTERNAL")?;
        shim.choose();
        // SAFETY: this runs before any other call into the shim, and any thread may call `hear`.
        unsafe { ffi::trt_set_log(log::hear) };
        Ok(Self {
            major,
            version: format!("{major}.{minor}.{patch}{build}"),
            builds_shared_profiles: shim.version >= (8, 6),
            create_runtime,
            library,
            folder,
            builder: OnceCell::new(),
            standard_layers: OnceCell::new(),
            layer_libraries: Mutex::default(),
        })
    }

    /// Another of its libraries.
    fn open_part(&self, name: &str) -> Result<&'static Library> {
        open(self.folder.clone().unwrap_or_default().join(format!("{name}.so.{}", self.major)))
    }

    /// Whether the contexts of any engine can share a profile. If not, each needs its own for dynamic shapes.
    pub(crate) fn always_shares_profiles(&self) -> bool {
        self.major >= 10
    }

    /// Whether precision comes only from the types in a model.
    pub(crate) fn is_strongly_typed(&self) -> bool {
        self.major >= 11
    }

    pub(crate) fn dla_cores(&self, _current: &Current) -> Result<u32> {
        let mut cores = 0;
        log::checked(ErrorKind::Lost, "TensorRT cannot start", || {
            // SAFETY: the entry point is the right one, and a context is current.
            cores = unsafe { ffi::trt_dla_cores(self.create_runtime) };
            cores >= 0
        })?;
        Ok(cores as u32)
    }

    /// The entry points of the builder and the parser. Ready-made engines need neither.
    pub(super) fn builder_and_parser(&self) -> Result<(ffi::Entry, ffi::Entry)> {
        let find = || {
            // The builder asks for these by their bare names, and the loader does not know pip's folder.
            let resources = self.folder.iter().flat_map(|it| installed::entries(it, "libnvinfer_builder_resource"));
            for path in resources.filter(|path| !infermux_sdk::text::file_name(path).contains("_win")) {
                open(path)
                    .map_or_else(|why| tracing::warn!("a library of TensorRT's builder cannot be loaded: {why}"), drop);
            }
            let parser = self
                .open_part("libnvonnxparser")
                .map_err(|why| error!(Unsupported, "TensorRT's ONNX parser is not installed: {why}"))?;
            Ok((entry(self.library, "createInferBuilder_INTERNAL")?, entry(parser, "createNvOnnxParser_INTERNAL")?))
        };
        self.builder.get_or_try_init(find).copied()
    }

    /// Registers TensorRT's standard layer plugins and then the user's own, each once in a process.
    pub(crate) fn add_layers(&self, _current: &Current, libraries: &[PathBuf]) -> Result<()> {
        self.standard_layers.get_or_init(|| {
            let library = self.open_part("libnvinfer_plugin");
            let added = library.and_then(|library| entry(library, "initLibNvInferPlugins")).and_then(|init| {
                // SAFETY: the entry point is the right one.
                log::checked(ErrorKind::Lost, "initLibNvInferPlugins failed", || unsafe {
                    ffi::trt_add_standard_layers(init)
                })
            });
            added.unwrap_or_else(|why| tracing::warn!("going on without TensorRT's standard layer plugins: {why}"));
        });
        let mut added = lock(&self.layer_libraries);
        for path in libraries {
            if !added.contains(path) {
                self.add_layer_library(path).map_err(|why| error!(BadConfig, "cannot load a layer library: {why}"))?;
                added.push(path.clone());
            }
        }
        Ok(())
    }

    /// An older library registers its layers as it loads. A newer one waits for the registry to ask.
    fn add_layer_library(&self, path: &Path) -> Result<()> {
        if entry(open(path)?, "setLoggerFinder").is_err() {
            return Ok(());
        }
        let (registry, c_path) = (entry(self.library, "getPluginRegistry")?, c_path(path)?);
        // SAFETY: the entry point is the right one, and the path outlives the call.
        let add = || unsafe { ffi::trt_add_layer_library(registry, c_path.as_ptr()) };
        // The registry refuses a library of both kinds, whose layers it has already. A missing layer is named later.
        log::checked(ErrorKind::BadConfig, &path.to_string_lossy(), add).unwrap_or_else(|why| tracing::warn!("{why}"));
        Ok(())
    }
}
