//! Runs a fault domain in a child process, because vendor runtimes abort and hang.
//!
//! The host owns every blob, in one shared file, so a child's death loses no input. The child has one socket for each
//! model and each slot, and a thread behind each. Only descriptions of tensors cross them.

pub(crate) mod arena;
mod child;
mod parent;
mod trial;
mod wire;

pub use child::{CHILD_ARGUMENT, serve};
pub use parent::Isolator;
pub(crate) use parent::{RemoteModel, RemoteSlot};
pub use trial::survive_listing;
pub(crate) use trial::{list_in_child, try_listing, try_model};
