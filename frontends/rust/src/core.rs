use crate::converting::{convert, prune};
use crate::stated::stated_by;
use crate::{CompileOptions, CoreStats, DeviceKind, Error, Model, ModelFiles, Result, shared};
use infermux_builtin::Sources;
use infermux_multi::{Formats, Machine};
use infermux_runtime::{Device, Glance, Interpreter, Process, Registry};
use infermux_types::{DeviceName, text};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The devices of this machine, which the models that it compiles share. Making one opens no vendor library, and
/// models may outlive it.
///
/// ```no_run
/// # fn f() -> infermux::Result<()> {
/// let core = infermux::Core::new()?;
/// for device in core.devices()? {
///     println!("{}: {}", device.name, device.description);
/// }
/// let model = core.compile("resnet18.onnx", "MULTI")?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Core {
    machine: Arc<Machine>,
    process: Process,
}

/// Makes a [`Core`] with more devices than are installed.
///
/// ```no_run
/// # fn f() -> infermux::Result<()> {
/// let core = infermux::Core::builder().simulate("profiles/unequal.toml").plugin_path("libmine.so").build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CoreBuilder(Sources);

/// A device that is here, or a family that is not.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Such as `ORT` or `DLA.1`.
    pub name: String,
    /// Whether it can be used.
    pub available: bool,
    /// Whether it is simulated.
    pub simulated: bool,
    /// What it is or, if it is not available, why.
    pub description: String,
    /// The software that computes, such as `TensorRT`, if its plugin says.
    pub engine: Option<String>,
    /// What kind of hardware it computes on, if its plugin says.
    pub kind: Option<DeviceKind>,
    /// Equal for the devices that are engines on one piece of hardware: `cpu`, a PCI address, or the device's own name
    /// if it shares with none. `None` if it is not available.
    pub hardware: Option<String>,
    /// The extensions of the model files that it reads, such as `onnx`.
    pub formats: Vec<String>,
    /// The keys of its own settings. Every device also has `workers`, `isolate`, `hang_ms`, `timeout_ms` and
    /// `model_layout`.
    pub settings: Vec<String>,
}

impl CoreBuilder {
    /// Also loads this plugin, or every plugin in this folder, as `INFERMUX_PLUGIN_PATH` does.
    pub fn plugin_path(mut self, path: impl AsRef<Path>) -> Self {
        self.0.plugins.push(path.as_ref().into());
        self
    }

    /// Adds a profile's simulated devices, in the place of real ones of the same families, as `INFERMUX_SIMULATE` does.
    pub fn simulate(self, profile: impl AsRef<Path>) -> Self {
        Self(Sources { profile: Some(profile.as_ref().into()), ..self.0 })
    }

    /// Also looks for ONNX Runtime and the other engines in this folder, after the folders of plugins.
    pub fn engine_folder(mut self, folder: impl AsRef<Path>) -> Self {
        self.0.engine_folders.push(folder.as_ref().into());
        self
    }

    /// Names the Python that runs devices in Python and quantises models, unless `INFERMUX_PYTHON` does. Otherwise it is
    /// `python3`.
    ///
    /// It searches `module_folders` before its own. They are for an application that has a `sys.path` to pass on.
    pub fn python(self, interpreter: impl AsRef<Path>, module_folders: &[PathBuf]) -> Self {
        let interpreter = Interpreter { program: interpreter.as_ref().into(), module_folders: module_folders.into() };
        Self(Sources { interpreter: Some(interpreter), ..self.0 })
    }

    /// Fails only for a bad profile. A plugin that does not load costs only its own devices.
    pub fn build(self) -> Result<Core> {
        Ok(Core { machine: self.machine()?, process: Process::current() })
    }

    /// As [`build`](Self::build), but equal calls get the same `Core` for as long as it is in use. Parts of a program
    /// that know nothing of one another then share the devices fairly.
    pub fn shared(self) -> Result<Core> {
        let absolute = |path: &PathBuf| std::path::absolute(path).unwrap_or_else(|_| path.clone());
        let recipe = shared::Recipe {
            plugins: self.0.plugins.iter().map(absolute).collect(),
            engine_folders: self.0.engine_folders.clone(),
            profile: self.0.read_profile().map(|(path, text)| (absolute(&path), text.ok())),
            variables: std::env::vars_os()
                .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"INFERMUX_"))
                .collect(),
        };
        Ok(Core { machine: shared::machine(recipe, || self.machine())?, process: Process::current() })
    }

    fn machine(&self) -> Result<Arc<Machine>> {
        self.0.registry().map(|registry| Machine::new(registry, self.0.python().program))
    }
}

impl Core {
    /// Finds the installed plugins.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// For simulated devices, or plugins in other places.
    pub fn builder() -> CoreBuilder {
        CoreBuilder::default()
    }

    /// What is here, what is not, and why. A family in Python that would import an SDK is listed by its name alone.
    pub fn devices(&self) -> Result<Vec<DeviceInfo>> {
        self.process.check()?;
        let registry = self.machine.registry();
        let glances = Vec::from_iter(registry.families().map(|family| (family, registry.glance(family))));
        let quick = glances.iter().filter(|(_, glance)| matches!(glance, Glance::Quick));
        registry.list_at_once(quick.map(|(family, _)| *family));
        let of_family = |(family, glance)| match glance {
            Glance::Quick => describe_family(registry, family),
            Glance::Installed(description) => {
                vec![DeviceInfo { available: true, hardware: Some(family.into()), ..absent(family, description) }]
            }
            Glance::Absent(why) => vec![absent(family, why.to_string())],
        };
        Ok(glances.into_iter().flat_map(of_family).collect())
    }

    /// The available devices of these families. Unlike [`devices`](Self::devices), it opens no other engine.
    pub fn devices_of(&self, families: &[&str]) -> Result<Vec<DeviceInfo>> {
        self.process.check()?;
        let registry = self.machine.registry();
        registry.list_at_once(families.iter().copied());
        Ok(families.iter().flat_map(|family| registry.devices(family).unwrap_or_default()).map(describe).collect())
    }

    /// The counts and health of each of its models that is open.
    pub fn stats(&self) -> Result<CoreStats> {
        self.process.check().map(|()| self.machine.stats())
    }

    /// Why each library that was found, but did not load as a plugin, was refused.
    pub fn refused_plugins(&self) -> &[Error] {
        self.machine.registry().refused()
    }

    /// Compiles a model for a device, such as `CPU`, or for many, such as `MULTI:GPU,DLA0,DLA1`.
    ///
    /// The devices compile in parallel. It returns when the first is ready, and the others join as they can.
    pub fn compile(&self, files: impl Into<ModelFiles>, devices: &str) -> Result<Model> {
        self.compile_with(files, devices, CompileOptions::new())
    }

    /// As [`compile`](Self::compile), with options.
    pub fn compile_with(&self, files: impl Into<ModelFiles>, devices: &str, options: CompileOptions) -> Result<Model> {
        self.process.check()?;
        infermux_multi::compile(
            &self.machine,
            files.into(),
            devices,
            options,
            Formats { read: stated_by, prune, convert },
        )
    }
}

fn describe_family(registry: &Registry, family: &str) -> Vec<DeviceInfo> {
    match registry.devices(family) {
        Ok(devices) => devices.iter().map(describe).collect(),
        Err(_) if family == DeviceName::PROCESSOR => Vec::from_iter(describe_processor(registry)),
        Err(why) => {
            let meaning = family.parse().and_then(|name| registry.resolve(&name)).map(|meant| {
                let own = (family == "GPU").then(|| format!(", and not TensorRT: {why}"));
                format!("it means {} here{}", text::list(meant.iter().map(|it| &it.name)), own.unwrap_or_default())
            });
            vec![absent(family, meaning.unwrap_or_else(|_| why.to_string()))]
        }
    }
}

fn absent(family: &str, description: String) -> DeviceInfo {
    let (engine, kind, hardware, formats, settings) = Default::default();
    DeviceInfo {
        name: family.into(),
        available: false,
        simulated: false,
        description,
        engine,
        kind,
        hardware,
        formats,
        settings,
    }
}

fn describe(device: &Arc<Device>) -> DeviceInfo {
    DeviceInfo {
        name: device.name.to_string(),
        available: true,
        simulated: device.simulated,
        description: device.description.clone(),
        engine: device.hardware.engine.clone(),
        kind: device.hardware.kind,
        hardware: Some(device.hardware_name()),
        formats: device.formats.clone(),
        settings: device.settings.clone(),
    }
}

/// `CPU` has the engine and the settings of the device that it means alone.
fn describe_processor(registry: &Registry) -> Result<DeviceInfo> {
    let name = DeviceName::PROCESSOR.parse()?;
    let (alone, engines) = (registry.resolve_alone(&name)?, registry.resolve(&name)?);
    let engines = text::list(engines.iter().map(|engine| &engine.name));
    let description = format!("means {} when named alone, and {engines} in a list", alone.name);
    Ok(DeviceInfo { name: name.to_string(), description, ..describe(&alone) })
}

impl fmt::Debug for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Core").field(&self.machine.registry().families().collect::<Vec<_>>()).finish()
    }
}
