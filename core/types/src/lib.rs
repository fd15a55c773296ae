//! The types that the infermux host and its plugins both need: errors, element types, shapes and device names.

mod bytes;
pub mod cache;
mod dtype;
pub mod elf;
mod error;
mod hardware;
mod hint;
mod location;
mod name;
mod named_shapes;
mod nested;
mod phases;
pub mod room;
mod shape;
mod spec;
pub mod text;

pub use bytes::AlignedBytes;
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use hardware::{DeviceKind, Hardware};
pub use hint::Hint;
pub use location::Location;
pub use name::DeviceName;
pub use named_shapes::NamedShapes;
pub use nested::{Nested, NestedWriter};
pub use phases::Phases;
pub use shape::{MAX_RANK, MAX_TENSOR_BYTES, Shape};
pub use spec::{
    Dim, FIX_SHAPES_SETTING, LEFT_OUT, MAX_BATCH_SETTING, OVERRIDES_SETTING, Quantization, SHARED_THREADS_SETTING,
    Signature, TensorSpec,
};
