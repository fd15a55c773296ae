//! The `key=value` strings that `infermux_compile` takes.

use infermux::{CompileOptions, Core, CoreBuilder, Error, ErrorKind, Model, ModelFiles, OptionInfo, Result};
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

pub struct Recipe {
    core: CoreBuilder,
    files: ModelFiles,
    pub options: CompileOptions,
}

fn bad(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::BadConfig, message)
}

fn split(bytes: &[u8]) -> Result<(&str, &[u8])> {
    let at = bytes.iter().position(|&byte| byte == b'=').ok_or_else(|| bad("write it as key=value"))?;
    Ok((str::from_utf8(&bytes[..at]).map_err(|_| bad("it is not UTF-8"))?, &bytes[at + 1..]))
}

fn declared(key: &str) -> Result<&'static OptionInfo> {
    OptionInfo::find(key).ok_or_else(|| {
        let keys = Vec::from_iter(OptionInfo::ALL.iter().map(|option| option.key)).join(", ");
        bad(format_args!("its key is unknown; the keys are DEVICE:key, {keys}, file, simulate and plugin_path"))
    })
}

impl Recipe {
    pub fn new(path: Option<&[u8]>) -> Self {
        let files = path.map(|path| OsStr::from_bytes(path).into()).unwrap_or_default();
        Self { core: Core::builder(), files, options: CompileOptions::new() }
    }

    /// # Safety
    /// `options` is null, or C strings up to a null.
    pub unsafe fn with_each(self, options: *const *const c_char) -> Result<Self> {
        // SAFETY: the caller's promise. The list is read no further than its null.
        let option = |index| unsafe {
            let text = if options.is_null() { std::ptr::null() } else { options.add(index).read() };
            (!text.is_null()).then(|| CStr::from_ptr(text))
        };
        (0..).map_while(option).try_fold(self, |recipe, option| recipe.with(option.to_bytes()))
    }

    fn with(self, option: &[u8]) -> Result<Self> {
        self.apply(option).map_err(|why| why.about(format_args!("the option {:?}", String::from_utf8_lossy(option))))
    }

    fn apply(self, option: &[u8]) -> Result<Self> {
        let (Self { mut core, mut files, mut options }, (key, value)) = (self, split(option)?);
        let text = OsStr::from_bytes;
        match key {
            "simulate" => core = core.simulate(text(value)),
            "plugin_path" => core = core.plugin_path(text(value)),
            "file" => files = split(value).map(|(device, file)| files.with(device, text(file)))?,
            _ if key.contains(':') => options = declared("set")?.apply(options, &[], text(option))?,
            _ => options = declared(key)?.apply(options, &[], text(value))?,
        }
        Ok(Self { core, files, options })
    }

    pub fn core(self) -> Result<Core> {
        self.core.build()
    }

    pub fn compile(self, devices: &str) -> Result<Model> {
        self.core.shared()?.compile_with(self.files, devices, self.options)
    }
}
