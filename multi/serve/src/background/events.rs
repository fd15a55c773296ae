//! Tells the log and the application when a device's state changes: in order, and off the devices' threads.

use super::callbacks::Callbacks;
use super::threads::Threads;
use crate::report::{Change, DeviceEvent};
use infermux_types::Error;
use std::sync::Arc;

pub(crate) type Listener = Arc<dyn Fn(&DeviceEvent) + Send + Sync>;

/// One model's.
#[derive(Clone)]
pub(crate) struct Events {
    pub(crate) in_order: Arc<Callbacks>,
    listener: Option<Listener>,
}

impl Events {
    pub(crate) fn new(threads: &Arc<Threads>, listener: Option<Listener>) -> Self {
        Self { in_order: Callbacks::with_limit(threads, 1), listener }
    }

    /// Queues an event, even under the dispatcher's lock. If it returns true, call [`Self::publish`] afterwards.
    ///
    /// `is_usual` is for a first request that is overdue: many engines build their kernels then.
    #[must_use]
    pub(crate) fn announce(&self, device: &str, change: Change, is_usual: bool) -> bool {
        let is_logged = matches!(change, Change::Overdue | Change::Quarantined(_) | Change::Readmitted);
        if !is_logged && self.listener.is_none() {
            return false;
        }
        self.push(DeviceEvent { device: device.into(), change }, move |event| log(event, is_usual))
    }

    /// The same for a device that is excluded because its answers differ.
    #[must_use]
    pub(crate) fn announce_wrong(&self, device: &str, why: Error, is_news: bool) -> bool {
        let message = format!("{device} is excluded: {why}");
        self.push(DeviceEvent { device: device.into(), change: Change::Quarantined(why) }, move |_| {
            say(&message, is_news)
        })
    }

    /// The same for what only the log is told.
    #[must_use]
    pub(crate) fn log(&self, message: String, is_news: bool) -> bool {
        self.in_order.push(move || say(&message, is_news))
    }

    fn push(&self, event: DeviceEvent, log: impl FnOnce(&DeviceEvent) + Send + 'static) -> bool {
        let listener = self.listener.clone();
        self.in_order.push(move || {
            log(&event);
            listener.inspect(|listener| listener(&event));
        })
    }

    pub(crate) fn publish(&self) {
        self.in_order.start_thread();
    }

    pub(crate) fn tell(&self, device: &str, change: Change) {
        if self.announce(device, change, false) {
            self.publish();
        }
    }
}

fn say(message: &str, is_news: bool) {
    if is_news { tracing::warn!("{message}") } else { tracing::info!("{message}") }
}

fn log(DeviceEvent { device, change }: &DeviceEvent, is_usual: bool) {
    match change {
        Change::Overdue if is_usual => tracing::info!("the first request on {device} is overdue"),
        Change::Overdue => {
            tracing::warn!("a request on {device} is overdue, and goes to another device if one is available")
        }
        Change::Quarantined(cause) => tracing::warn!("{device} is out of service: {cause}"),
        Change::Readmitted => tracing::warn!("{device} is back in service"),
        _ => {}
    }
}
