use crate::{linked, python};
use infermux_runtime::{Interpreter, Opening, Plugin, Registry, search};
use infermux_sim::Profile;
use infermux_types::{DeviceName, Result, error};
use std::path::PathBuf;

/// Where devices come from, besides what is installed.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// Plugins, or folders of them.
    pub plugins: Vec<PathBuf>,
    /// More folders that may hold engines.
    pub engine_folders: Vec<PathBuf>,
    /// A simulation profile, in the place of the one in `INFERMUX_SIMULATE`.
    pub profile: Option<PathBuf>,
    /// The application's own, if it is in Python.
    pub interpreter: Option<Interpreter>,
}

impl Sources {
    /// The path of the simulation profile, if there is one, and its text.
    pub fn read_profile(&self) -> Option<(PathBuf, Result<String>)> {
        let from_environment = || std::env::var_os("INFERMUX_SIMULATE").filter(|path| !path.is_empty());
        let path = self.profile.clone().or_else(|| from_environment().map(PathBuf::from))?;
        let text = Profile::read_text(&path);
        Some((path, text))
    }

    /// The Python that devices in Python run in, and that converts models.
    pub fn python(&self) -> Interpreter {
        python::interpreter(self.interpreter.as_ref())
    }

    /// Fails only for a bad profile.
    pub fn registry(&self) -> Result<Registry> {
        let mut registry = Registry::default();
        infermux_multi::NAMES.iter().for_each(|name| registry.reserve(name));
        let folders = search::engine_folders(&self.plugins).into_iter().chain(self.engine_folders.iter().cloned());
        let folders = folders.filter(|folder| folder.is_dir()).filter_map(|folder| std::path::absolute(folder).ok());
        let folders = folders.map(|folder| folder.display().to_string()).collect::<Vec<_>>().join("\n");
        registry.trust(&linked::TRUSTED);
        registry.set_lone_engines(&linked::LONE_ENGINES);
        registry.offer(DeviceName::PROCESSOR, Opening::Here, Err(error!(Lost, "no CPU engine is available")));
        registry.add(linked::link(linked::ORT, &folders));
        registry.add(linked::link(linked::RTEN, ""));
        let (scripts, libraries): (_, Vec<_>) =
            search::plugins(&self.plugins).into_iter().partition(|it| search::is_script(it));
        libraries.iter().for_each(|path| registry.add(Plugin::load(path)));
        linked::offer_the_rest(&mut registry, folders, self.python(), scripts);
        if let Some((path, text)) = self.read_profile() {
            text.and_then(|text| registry.replace(&linked::link(linked::SIM, &text)?))
                .map_err(|why| why.about(format_args!("the profile {}", path.display())))?;
        }
        Ok(registry)
    }
}
