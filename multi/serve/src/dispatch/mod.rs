//! Feeds events to the scheduler, on the thread that brought them, and carries out what it decides.
//!
//! One short lock covers a scheduler and the records of its models. Whatever can block, or runs the application's
//! code, happens after that is released.

mod brief;
mod dispatcher;
mod effects;
mod faults;
mod members;
mod races;
mod records;
mod requests;
mod runs;
mod splits;
mod stats;
mod verdicts;

pub(crate) use dispatcher::{Dispatcher, WeakDispatcher};
pub(crate) use members::Rebuilding;
pub(crate) use records::{Errand, Outlets, Stage, Submission};
pub(crate) use requests::{Queue, Roster};
