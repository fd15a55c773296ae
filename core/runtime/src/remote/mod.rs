//! Models and slots in a child process, because vendor runtimes abort and hang. This is the host's side.
//!
//! The host owns every blob, in one shared file, so a child's death loses no input. The child has one socket for each
//! model and each slot, and a thread behind each. Only descriptions of tensors cross them.

mod isolator;
mod process;
mod slot;
pub(crate) mod stops;
pub(crate) mod wire;

pub use isolator::Isolator;
pub(crate) use isolator::RemoteModel;
pub(crate) use process::{Chatter, find_command};
pub(crate) use slot::RemoteSlot;
