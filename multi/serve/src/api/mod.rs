//! The handles that applications use.

mod acquire;
mod completed;
mod frames;
mod hold;
mod key;
mod map;
mod model;
mod pending;
mod request;
mod request_options;
mod stream;

pub use completed::{Completed, Failed};
pub use key::TensorKey;
pub use model::Model;
pub use pending::Pending;
pub use request::Request;
pub use request_options::RequestOptions;
pub use stream::{Overflow, StreamReceiver, StreamSender};
