//! What the plugins that run ONNX files share: finding their engines, reading a model, guarding its answers, and
//! their common settings.

mod cores;
pub mod cuda;
mod external;
mod graph;
pub mod guard;
pub mod installed;
mod levels;
mod metadata;
mod order;
mod outline;
mod precision;
pub mod proto;
mod pruning;
mod reading;
mod rows;
mod simplify;
pub mod small;
mod snapshot;
mod tensor;
mod wire;

pub use cores::{Cores, available_cores};
pub use external::locate_weights;
pub use graph::MAX_FILE_BYTES;
pub use levels::quantizations_of;
pub use metadata::Metadata;
pub use outline::{Outline, is_in_ort_format, read_signature};
pub use precision::{allowed_precision, int8_saturates};
pub use rows::find_mixing_of_rows;
pub use snapshot::Snapshot;
pub use tensor::{code_of, dtype_of};
