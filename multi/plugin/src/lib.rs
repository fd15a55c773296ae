//! The MULTI meta-plugin: it carries out the scheduler's decisions with threads, buffers and a clock.
//!
//! A plain device name is a MULTI of one, so queues, leases and statistics exist once. Applications reach these types
//! through the `infermux` crate.
//!
//! - `setup` turns a device string, files and settings into the members of a model.
//! - `engine` runs them. One short lock covers the scheduler; whatever can block or run a user's code happens after it.
//! - `api` holds the handles that applications use.
//! - `sync` holds the primitives, which loom checks.

#![forbid(unsafe_code)]

mod api;
mod engine;
mod setup;
mod sync;

pub use api::*;
pub use setup::{CompileOptions, ModelFiles, Policy, Stated};

/// The names that this plugin answers to. OpenVINO's users know it as `AUTO`.
pub const NAMES: [&str; 2] = ["MULTI", "AUTO"];

/// Compiles a model for the devices that a device string names. `read` knows the formats of model files.
pub fn compile(
    registry: &infermux_runtime::Registry,
    files: &ModelFiles,
    devices: &str,
    options: CompileOptions,
    read: fn(&std::path::Path) -> Stated,
) -> infermux_types::Result<Model> {
    let lineup = setup::Lineup::choose(registry, files, devices, &options, read)?;
    let model = Model::new(engine::Engine::new(lineup, options));
    model.engine().compile().map(|()| model)
}
