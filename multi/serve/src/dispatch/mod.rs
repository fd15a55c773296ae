//! Feeds events to the scheduler, on the thread that brought them, and carries out what it decides.
//!
//! One short lock covers a scheduler and the records of its models. Whatever can block, or runs the application's
//! code, happens after that is released.

mod candidates;
mod dispatcher;
mod effects;
mod faults;
mod races;
mod records;
mod requests;
mod runs;
mod splits;
mod stats;
mod trials;
mod tuning;
mod verdicts;

pub(crate) use candidates::Rebuilding;
pub(crate) use dispatcher::{Dispatcher, WeakDispatcher};
pub(crate) use records::{Outlets, SlowJob, Stage, Submission};
pub(crate) use requests::{Dispatch, ModelIds};
