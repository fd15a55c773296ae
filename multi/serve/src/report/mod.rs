//! Statistics and events, as plain data.

mod event;
mod prometheus;
mod stats;

pub use event::{Change, DeviceEvent};
pub use stats::{CoreStats, DeviceState, DeviceStats, Race, Stats};
