//! The MULTI meta-plugin: it carries out the scheduler's decisions with threads, buffers and a clock.
//!
//! A plain device name is a MULTI of one, so queues, leases and statistics exist once. Applications reach these types
//! through the `infermux` crate. Each module uses only those below it:
//!
//! | module | its job |
//! |---|---|
//! | `api` | the handles that applications hold |
//! | `loading` | compiles a model, rebuilds it on a device that was lost, and closes it |
//! | `machine` | what the models of one `Core` share, and who shares which part |
//! | `dispatch` | steps the scheduler under a lock, and carries out its actions afterwards |
//! | `workers` | runs requests on slots, and keeps and compares answers for the verifier |
//! | `batching` | gathers and scatters rows, and checks that they are independent |
//! | `difference` | whether two answers count as the same |
//! | `buffers` | leases, outputs, and the pools that keep them |
//! | `setup` | turns a device string, files and settings into the candidates of a model |
//! | `background` | threads, the timer, callbacks, events and child processes |
//! | `report` | statistics and events, as plain data |
//! | `sync` | the hand-offs between threads, which loom checks |

#![forbid(unsafe_code)]

mod api;
mod background;
mod batching;
mod buffers;
mod difference;
mod dispatch;
mod loading;
mod machine;
mod report;
mod setup;
mod sync;
mod workers;

pub use api::*;
pub use machine::Machine;
pub use report::*;
pub use setup::{CompileOptions, GraphTraits, ModelFiles, OptionInfo, OptionKind, Policy, Priority, Stated};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The names that this plugin answers to. OpenVINO's users know it as `AUTO`.
pub const NAMES: [&str; 2] = ["MULTI", "AUTO"];

/// A race costs about 0.3 s and six times the first compile. A drop-in session waits until that is a twentieth of its work.
const DROP_IN_DELAY: Duration = Duration::from_secs(6);
const DROP_IN_DELAY_IN_COMPILES: u32 = 120;

/// Compiles a model for the devices that a device string names. `read` knows the formats of model files, and is
/// told whether batching is on.
pub fn compile(
    machine: &Arc<Machine>,
    files: &ModelFiles,
    devices: &str,
    options: CompileOptions,
    read: fn(&std::path::Path, bool) -> Stated,
) -> infermux_types::Result<Model> {
    let (began, is_drop_in) = (Instant::now(), options.is_drop_in);
    let lineup = setup::Lineup::choose(machine.registry(), files, devices, &options, read)?;
    let model = Model::new(loading::LoadedModel::new(machine, lineup, options)?);
    model.loaded().compile()?;
    if is_drop_in {
        model.loaded().queue.postpone_races(DROP_IN_DELAY + DROP_IN_DELAY_IN_COMPILES * began.elapsed());
    }
    Ok(model)
}
