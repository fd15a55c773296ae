//! The handles that applications use.

mod acquire;
mod completed;
mod detections;
mod frames;
mod hold;
mod input_guard;
mod key;
mod map;
mod model;
mod original_files;
mod pending;
mod pipeline;
mod queue;
mod request;
mod request_options;
mod stream;
mod tuner;

pub use completed::{Completed, Failed};
pub use input_guard::InputGuard;
pub use key::TensorKey;
pub use model::Model;
pub use original_files::OriginalFiles;
pub use pending::Pending;
pub use pipeline::Pipeline;
pub use queue::{Place, Queue};
pub use request::Request;
pub use request_options::RequestOptions;
pub use stream::{Overflow, StreamReceiver, StreamSender};
pub use tuner::Tuner;

type Answer = Result<Completed, Failed>;
