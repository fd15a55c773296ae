//! What goes into a compile, and what comes out.

use infermux_types::{Hint, Precision, Shape, Signature};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::time::Duration;

/// Which model to compile, and how.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CompileArgs {
    /// The model file.
    pub path: OsString,
    /// What to tune for.
    pub hint: Hint,
    /// How many slots the user asked for.
    pub workers: Option<usize>,
    /// The device's own settings, each key once.
    pub settings: Vec<(String, String)>,
    /// Shapes that the application promises for dynamic inputs.
    pub shapes: Vec<(String, Shape)>,
    /// Where the plugin may keep what it builds.
    pub cache_dir: Option<OsString>,
    /// For how long a child may be silent, at the least, while it brings back a device that it has had.
    #[serde(skip)]
    pub timeout: Option<Duration>,
}

/// Hears a step's name and how far it has come, from 0 to 1, and returns whether the model is still wanted.
pub type Progress<'a> = &'a (dyn Fn(&str, f32) -> bool + Sync);

/// What a plugin says of a model that it compiled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelInfo {
    /// Its tensors.
    pub signature: Signature,
    /// How many slots to make.
    pub workers: usize,
    /// How many of those compute at once.
    pub units: usize,
    /// How many requests one slot computes in one go.
    pub batch: usize,
    /// What the user should know.
    pub notes: String,
    /// The narrowest type that it computes in, if its plugin says. A child sends it as an appendix.
    #[serde(skip)]
    pub precision: Option<Precision>,
}
