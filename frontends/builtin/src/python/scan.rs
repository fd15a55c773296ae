//! Asks `infermux/plugin/_scan.py` what some files and packages declare. It reads them, and imports no SDK.

use infermux_runtime::{Glance, Interpreter};
use infermux_types::{Error, Result, bail, error, text};
use serde::Deserialize;
use std::fs;
use std::path::Path;
use std::process::Stdio;

/// Among the sources, it stands for every package with an entry point in this group.
pub(super) const ENTRY_POINTS: &str = "[infermux.plugins]";

/// One plugin, or a source that could not be read.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Found {
    pub(super) source: String,
    pub(super) family: String,
    pub(super) formats: Vec<String>,
    description: String,
    imports_sdk: bool,
    /// Why it cannot have a device here.
    absent: Option<String>,
    error: Option<String>,
}

impl Found {
    /// It is listed under its file's name.
    pub(super) fn broken(file: &Path, why: &Error) -> Self {
        let family = file.file_stem().unwrap_or_default().to_string_lossy().to_uppercase();
        Self { source: file.display().to_string(), family, error: Some(why.to_string()), ..Self::default() }
    }

    pub(super) fn mistake(&self) -> Option<Error> {
        self.error.as_ref().map(|why| error!(BadConfig, "cannot load the plugin {}: {why}", self.source))
    }

    pub(super) fn glance(&self) -> Glance {
        match &self.absent {
            Some(why) => Glance::Absent(error!(Lost, "{why}")),
            None if self.imports_sdk => Glance::Installed(self.description.clone()),
            None => Glance::Quick,
        }
    }
}

pub(super) fn has_entry_points(folder: &Path) -> bool {
    let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let packages = entries.filter(|path| path.extension().is_some_and(|it| it == "dist-info" || it == "egg-info"));
    packages.flat_map(|path| fs::read_to_string(path.join("entry_points.txt"))).any(|text| text.contains(ENTRY_POINTS))
}

pub(super) fn scan(interpreter: &Interpreter, sources: &[String]) -> Result<Vec<Found>> {
    let program = interpreter.program.display();
    let output = interpreter.command("_scan.py").args(sources).stdin(Stdio::null()).output();
    let output = output.map_err(|why| error!(Lost, "cannot run {program}: {why}; name a Python in INFERMUX_PYTHON"))?;
    // A site's own start-up code may have printed something first.
    let last_line = |bytes| text::decode(bytes).lines().next_back().map(String::from);
    if !output.status.success() {
        bail!(Lost, "{}", last_line(&output.stderr).unwrap_or_else(|| format!("{program} ended: {}", output.status)));
    }
    serde_json::from_str(&last_line(&output.stdout).unwrap_or_default())
        .map_err(|why| error!(Lost, "{program} has another version of infermux: {why}"))
}
