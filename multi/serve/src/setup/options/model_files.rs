use std::path::{Path, PathBuf};

/// The files of one model: one for all devices, and others for the devices that need their own. A path converts into it.
///
/// ```no_run
/// # use infermux_multi as infermux;
/// # fn f() -> infermux_types::Result<()> {
/// let files = infermux::ModelFiles::from("net.onnx").with("DPU", "net.xmodel");
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct ModelFiles {
    pub(crate) common: Option<PathBuf>,
    pub(crate) by_device: Vec<(String, PathBuf)>,
}

impl ModelFiles {
    /// Gives a device, or a whole family, its own file.
    #[must_use]
    pub fn with(mut self, device: &str, path: impl AsRef<Path>) -> Self {
        self.by_device.push((device.into(), path.as_ref().into()));
        self
    }
}

impl<P: AsRef<Path>> From<P> for ModelFiles {
    fn from(path: P) -> Self {
        Self { common: Some(path.as_ref().into()), by_device: Vec::new() }
    }
}
