//! From what the user typed to the devices, files and settings of one model.

mod adapting;
mod candidate;
mod description;
mod files;
mod graph;
mod lineup;
mod list;
mod matching;
mod options;
mod races;
mod remembered;
mod settings;
mod stated;

pub(crate) use adapting::dequantized;
pub(crate) use candidate::Candidate;
pub(crate) use description::{Description, Interface};
pub(crate) use files::Files;
pub use graph::GraphTraits;
pub(crate) use lineup::Lineup;
pub(crate) use list::MAX_WORKERS;
pub(crate) use matching::wire;
pub use options::{CompileOptions, ModelFiles, OptionInfo, OptionKind, Policy, Priority};
pub(crate) use remembered::{Recalled, remember};
pub use stated::Stated;
pub(crate) use stated::may_differ;
