//! Models and slots of a plugin in this process.

mod model;
mod slot;
mod stop;
mod submit;

pub(crate) use model::NativeModel;
pub(crate) use slot::NativeSlot;
