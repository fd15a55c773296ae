//! The scheduling decisions of infermux, as a state machine: [`Scheduler::step`] takes the time and an [`Event`], and
//! gives [`Action`]s.
//!
//! It has no threads, no clock and no I/O, so every rule can be tested on a virtual clock. It knows devices only by
//! number, and learns their speed from what it is told has finished. A *candidate* is a device in one model's list.
//!
//! | module | decides |
//! |---|---|
//! | `scheduler` | nothing: it hands each event to the others |
//! | `sharing` | which model gets a piece of hardware next |
//! | `health` | what one model's loss of a device means for the others, and who probes it |
//! | `model` | where one model's requests wait, what a fault means for them, and which engine has each piece of hardware |
//! | `verifier` | whose answers may be delivered |
//! | `policy` | which of a model's devices gets a request, and how many rows with it |
//! | `cost` | how long a run of some size will take |

#![forbid(unsafe_code)]

mod answer;
mod candidate;
mod cost;
mod demand;
mod estimate;
mod growth;
mod health;
mod ids;
mod message;
mod model;
mod policy;
mod scheduler;
mod set;
mod sharing;
mod verifier;

pub use answer::*;
pub use ids::*;
pub use message::*;
pub use model::Model;
pub use policy::{Policy, Unused};
pub use scheduler::Scheduler;
pub use set::{CandidateSet, MAX_CANDIDATES};

/// Nanoseconds since any fixed moment.
pub type Nanos = u64;

/// A time that never comes.
pub const NEVER: Nanos = Nanos::MAX;
/// One millisecond.
pub const MILLISECOND: Nanos = 1_000_000;
/// One second.
pub const SECOND: Nanos = 1_000 * MILLISECOND;

/// How often a request is tried.
pub const MAX_ATTEMPTS: u32 = 8;
/// How long requests wait after the loss of the last device that could run them.
pub const GRACE: Nanos = 5 * SECOND;
