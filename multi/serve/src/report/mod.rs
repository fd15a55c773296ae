//! Statistics and events, as plain data.

mod event;
mod histogram;
mod prometheus;
mod stats;
mod tuning;

pub use event::{Change, DeviceEvent};
pub(crate) use histogram::Histogram;
pub use stats::{CoreStats, DeviceState, DeviceStats, Race, Stats};
pub use tuning::{Trial, Tuning, TuningProgress};
