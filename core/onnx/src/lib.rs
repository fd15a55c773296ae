//! What the plugins that run ONNX files share: finding their engines, reading a model, guarding its answers, and
//! their common settings.

mod cores;
mod external;
mod graph;
pub mod guard;
pub mod installed;
mod metadata;
mod order;
mod precision;
pub mod proto;
mod rows;
mod signature;
mod simplify;
mod snapshot;
mod survey;
mod tensor;
mod wire;

pub use cores::{Cores, available_cores};
pub use external::locate_weights;
pub use graph::MAX_FILE_BYTES;
pub use metadata::Metadata;
pub use precision::Precision;
pub use rows::find_mixing_of_rows;
pub use signature::{Declarations, is_in_ort_format, read_signature};
pub use snapshot::Snapshot;
pub use survey::Survey;
pub use tensor::{code_of, dtype_of};
