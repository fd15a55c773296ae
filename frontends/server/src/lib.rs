//! `infermux serve`: the Open Inference Protocol, with Triton's extensions, over HTTP and gRPC.
//!
//! It is a front end over the crate `infermux`, and has no queue or scheduler of its own. It counts the requests that
//! a model holds, and refuses those over the limit. Each module uses only those below it:
//!
//! | module | its job |
//! |---|---|
//! | `server` | listens, loads the models, and shuts down |
//! | `http`, `grpc` | each protocol's routes, and the form of its requests and answers |
//! | `service` | what the routes do, whichever protocol asked |
//! | `repository` | finds, loads, replaces and unloads models |
//! | `transport` | connections and bodies: who may ask, and how slowly |
//! | `protocol` | requests, tensors and messages, as plain data |
//! | `budget`, `refusal`, `settings` | the memory for requests; errors; what the user chose |
//!
//! A request is read whole before it gets a lease, so a slow client holds no device memory and no place in a queue.

#![forbid(unsafe_code)]

mod budget;
#[cfg(test)]
mod fuzz;
mod grpc;
mod http;
mod protocol;
mod refusal;
mod repository;
mod server;
mod service;
mod settings;
mod transport;

pub use protocol::messages::ModelIndex;
pub use server::Server;
pub use settings::{Auth, Settings, Source};
