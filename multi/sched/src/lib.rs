//! The scheduling decisions of infermux, as a state machine: [`Scheduler::step`] takes the time and an [`Event`], and
//! gives [`Action`]s.
//!
//! It has no threads, no clock and no I/O, so every rule can be tested on a virtual clock. It knows devices only by
//! number, and learns their speed from what it is told has finished. A *candidate* is one way to run a model: a device,
//! a file and settings.
//!
//! Each part keeps its state to itself, reads the others through views, and returns decisions. Each module uses only
//! those in the rows below its own:
//!
//! | module | its job |
//! |---|---|
//! | `scheduler` | routes events to the models and to sharing, and tells each model of the others' outages |
//! | `model` | routes one model's events to its parts |
//! | `sharing` | decides which model gets a piece of hardware next |
//! | `verifier` | decides whose answers may be delivered |
//! | `selector` | decides which candidate serves on each piece of hardware |
//! | `policy` | decides which of those gets a request, and how many others with it |
//! | `situation` | works out where a request may go, from those decisions |
//! | `requests` | keeps the queue, the deadlines and the attempts |
//! | `view` | forecasts when a candidate could finish more work |
//! | `cost` | learns how long a request of some size takes on each candidate |
//! | `devices` | keeps each candidate's state, slots and health |
//! | the rest | plain data, and `trial`, the one way to time a change |

#![forbid(unsafe_code)]

mod answer;
mod candidates;
mod cost;
mod decisions;
mod devices;
#[cfg(test)]
mod fixture;
mod ids;
mod message;
mod model;
mod policy;
mod rate;
mod requests;
mod scheduler;
mod selector;
mod set;
mod sharing;
mod situation;
mod time;
mod trial;
mod verifier;
mod view;

pub use answer::{Answer, CheckId, Comparison, Keep, Likeness, RealRequest, Report};
pub use candidates::CandidateConfig;
pub use ids::*;
pub use message::*;
pub use model::Model;
pub use policy::Unused;
pub use requests::{GRACE, MAX_ATTEMPTS};
pub use scheduler::Scheduler;
pub use selector::{Pace, Progress, Traffic};
pub use set::{CandidateSet, MAX_CANDIDATES};
pub use time::{MILLISECOND, NEVER, Nanos, SECOND};
