//! The Rust API, with real threads. Nothing here asserts a speed.

mod batching;
mod faults;
mod lending;
mod requests;
mod several;
mod streams;
