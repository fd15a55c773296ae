//! The Rust API, with real threads. Nothing here asserts a speed.

mod faults;
mod lending;
mod requests;
mod several;
mod streams;
