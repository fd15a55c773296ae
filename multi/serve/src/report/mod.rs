//! Statistics and events, as plain data.

mod event;
mod histogram;
mod prometheus;
mod stats;

pub use event::{Change, DeviceEvent};
pub(crate) use histogram::Histogram;
pub use stats::{CoreStats, DeviceState, DeviceStats, Race, Stats};
