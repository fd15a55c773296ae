//! The scheduler against simulated machines and callers, on a virtual clock.

mod adaptive;
mod answers;
mod app;
mod batches;
mod by_hand;
mod engines;
mod exploring;
mod faults;
mod machine;
mod policies;
mod races;
mod random_models;
mod sharing;
mod spread;
mod traffic;
mod verifying;
mod world;
