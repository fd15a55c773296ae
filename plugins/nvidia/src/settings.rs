use crate::precision::Asked;
use infermux_sdk::{CompileArgs, NamedShapes, Result, error};
use std::path::PathBuf;
use std::str::FromStr;

/// The keys that GPUs and DLAs both have.
pub(crate) const COMMON: [&str; 6] =
    ["precision", "calibration", "plugins", "workspace_mb", "host_code", "stage_tensors"];

/// A GPU's key for the largest batch of an engine.
pub(crate) const MAX_BATCH: &str = "max_batch";

/// The keys that matter only while an engine is built.
pub(crate) const FOR_BUILDING: [&str; 6] =
    ["precision", "calibration", "workspace_mb", "min_shapes", "opt_shapes", "max_shapes"];

struct Switch(bool);

impl FromStr for Switch {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.to_ascii_lowercase().parse().map(Self).map_err(|_| "it takes true or false")
    }
}

/// What the user set on one device. The host has refused any key that the device does not list.
pub(crate) struct Settings {
    pub(crate) precision: Option<Asked>,
    pub(crate) calibration: Option<PathBuf>,
    pub(crate) layer_libraries: Vec<PathBuf>,
    pub(crate) workspace_mb: Option<u32>,
    pub(crate) min_shapes: NamedShapes,
    pub(crate) opt_shapes: NamedShapes,
    pub(crate) max_shapes: NamedShapes,
    pub(crate) max_batch: Option<std::num::NonZeroU16>,
    pub(crate) cuda_graphs: bool,
    pub(crate) gpu_fallback: bool,
    pub(crate) host_code: bool,
    pub(crate) stage_tensors: bool,
}

impl Settings {
    pub(crate) fn read(args: &CompileArgs) -> Result<Self> {
        let is_on = |key, usual| args.setting::<Switch>(key).map(|switch| switch.map_or(usual, |switch| switch.0));
        let shapes = |key| args.setting(key).map(Option::unwrap_or_default);
        let library = |name: &str| {
            std::fs::canonicalize(name).map_err(|why| error!(BadConfig, "cannot find the layer library {name}: {why}"))
        };
        let libraries = args.setting::<String>("plugins")?.unwrap_or_default();
        let libraries = libraries.split(',').map(str::trim).filter(|name| !name.is_empty());
        Ok(Self {
            precision: args.setting("precision")?,
            calibration: args.setting("calibration")?,
            layer_libraries: libraries.map(library).collect::<Result<_>>()?,
            max_batch: args.setting(MAX_BATCH)?,
            workspace_mb: args.setting("workspace_mb")?,
            min_shapes: shapes("min_shapes")?,
            opt_shapes: shapes("opt_shapes")?,
            max_shapes: shapes("max_shapes")?,
            cuda_graphs: is_on("cuda_graphs", true)?,
            gpu_fallback: is_on("gpu_fallback", true)?,
            host_code: is_on("host_code", false)?,
            stage_tensors: is_on("stage_tensors", false)?,
        })
    }
}
