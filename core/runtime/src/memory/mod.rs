//! Where tensors lie. Each module here uses only those before it: `arena`, `domain`, `blob`, `tensor`, `device_tensor`.

pub(crate) mod arena;
pub(crate) mod blob;
pub mod device_tensor;
pub(crate) mod domain;
pub(crate) mod tensor;
