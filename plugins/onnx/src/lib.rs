//! What the plugins that run ONNX files share: finding their engines, reading a model, and their common settings.

mod cores;
pub mod graph;
pub mod installed;
mod precision;
pub mod proto;
mod signature;
mod wire;

pub use cores::{Cores, available_cores};
pub use precision::Precision;
pub use signature::read_signature;
