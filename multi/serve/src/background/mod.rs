//! What runs beside the application's threads, apart from the requests themselves.

mod callbacks;
mod events;
mod load;
mod outstanding;
mod supervisor;
mod threads;
mod timer;

pub(crate) use callbacks::Callbacks;
pub(crate) use events::{Events, Listener};
pub(crate) use load::LoadMeter;
pub(crate) use outstanding::{Counted, Outstanding, Work};
pub(crate) use supervisor::Supervisor;
pub(crate) use threads::{Job, MustNotWait, Niceness, Pool, Threads};
pub(crate) use timer::{Alarm, Clock, Timer};
