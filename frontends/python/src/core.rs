use crate::model::Model;
use crate::options::Options;
use crate::stats::Stats;
use crate::{events, raise, waiting};
use infermux::Error;
use pyo3::prelude::*;
use std::path::PathBuf;

#[pyclass(frozen, module = "infermux._native")]
pub struct Core(infermux::Core);

#[derive(IntoPyObject)]
struct DeviceInfo {
    name: String,
    available: bool,
    simulated: bool,
    description: String,
    settings: Vec<String>,
    engine: Option<String>,
    kind: Option<String>,
    hardware: Option<String>,
}

#[pymethods]
impl Core {
    #[new]
    fn new(
        py: Python,
        plugins: Vec<PathBuf>,
        profile: Option<PathBuf>,
        packages: Vec<PathBuf>,
        python: Option<(PathBuf, Vec<PathBuf>)>,
        is_shared: bool,
    ) -> PyResult<Self> {
        let mut builder = plugins.iter().fold(infermux::Core::builder(), infermux::CoreBuilder::plugin_path);
        builder = profile.iter().fold(builder, infermux::CoreBuilder::simulate);
        builder = packages.iter().fold(builder, infermux::CoreBuilder::engine_folder);
        builder = python.iter().fold(builder, |builder, (interpreter, folders)| builder.python(interpreter, folders));
        py.detach(|| if is_shared { builder.shared() } else { builder.build() }).map(Self).map_err(raise)
    }

    fn devices(&self, py: Python, families: Option<Vec<String>>) -> PyResult<Vec<DeviceInfo>> {
        let core = self.0.clone();
        let describe = |device: infermux::DeviceInfo| DeviceInfo {
            name: device.name,
            available: device.available,
            simulated: device.simulated,
            description: device.description,
            settings: device.settings,
            engine: device.engine,
            kind: device.kind.map(|kind| kind.to_string()),
            hardware: device.hardware,
        };
        let list = move || match families {
            Some(families) => core.devices_of(&Vec::from_iter(families.iter().map(String::as_str))),
            None => core.devices(),
        };
        Ok(waiting::aside(py, list)?.into_iter().map(describe).collect())
    }

    /// Each model's, and the same as a Prometheus page.
    fn stats(&self) -> PyResult<(Vec<Stats>, String)> {
        let stats = self.0.stats().map_err(raise)?;
        let page = stats.to_prometheus();
        Ok((stats.models.into_iter().map(Into::into).collect(), page))
    }

    fn refused_plugins(&self) -> Vec<String> {
        self.0.refused_plugins().iter().map(Error::to_string).collect()
    }

    /// `listen` is given the descriptor at which the model's events arrive.
    fn compile(&self, py: Python, devices: String, options: Options, listen: Option<Bound<PyAny>>) -> PyResult<Model> {
        let (core, files, mut options) = (self.0.clone(), options.files(), options.for_compiling()?);
        if let Some(listen) = listen {
            let (sender, descriptor) = events::Sender::open()?;
            listen.call1((descriptor,))?;
            options = options.on_event(move |event| sender.send(event));
        }
        waiting::aside(py, move || core.compile_with(files, &devices, options)).map(Model::new)
    }
}
