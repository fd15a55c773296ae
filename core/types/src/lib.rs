//! The types that the infermux host and its plugins both need: errors, element types, shapes and device names.

mod bytes;
mod c_name;
pub mod cache;
mod capabilities;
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
mod precision;
pub mod room;
mod shape;
mod spec;
pub mod text;

pub use bytes::AlignedBytes;
pub use capabilities::{DeviceCapabilities, FIX_SHAPES_SETTING, OVERRIDES_SETTING, PRECISION_SETTING};
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use hardware::{DeviceKind, Hardware};
pub use hint::Hint;
pub use location::Location;
pub use name::DeviceName;
pub use named_shapes::NamedShapes;
pub use nested::{Nested, NestedWriter};
pub use phases::Phases;
pub use precision::Precision;
pub use shape::{MAX_RANK, MAX_TENSOR_BYTES, Shape};
pub use spec::{Dim, LEFT_OUT, Quantization, Signature, TensorSpec};
