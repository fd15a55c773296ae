//! From what the user typed to the devices, files and settings of one model.

mod adapting;
mod lineup;
mod list;
mod matching;
mod options;
mod settings;
mod stated;

pub(crate) use adapting::{Layout, dequantized};
pub(crate) use lineup::{Lineup, Member};
pub(crate) use list::MAX_WORKERS;
pub(crate) use matching::wire;
pub use options::{CompileOptions, ModelFiles, Policy};
pub use stated::Stated;
pub(crate) use stated::may_differ;
