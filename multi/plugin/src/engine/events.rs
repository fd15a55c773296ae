//! Tells the log and the application when a device's state changes: in order, and off the devices' threads.

use super::Engine;
use super::books::MemberBooks;
use crate::setup::Member;
use crate::{Change, DeviceEvent};
use infermux_runtime::lock;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub(super) struct Events(Mutex<State>);

#[derive(Default)]
struct State {
    queue: VecDeque<DeviceEvent>,
    publishing: bool,
}

impl Engine {
    /// Queues an event, even under the engine's lock. If it returns true, call [`Self::publish_events`] afterwards.
    #[must_use]
    pub(super) fn announce(&self, member: usize, change: Change) -> bool {
        let is_logged = matches!(change, Change::Overdue | Change::Quarantined(_) | Change::Readmitted);
        if !is_logged && self.options.listener.is_none() {
            return false;
        }
        let mut state = lock(&self.events.0);
        state.queue.push_back(DeviceEvent { device: self.members[member].label.clone(), change });
        !std::mem::replace(&mut state.publishing, true)
    }

    pub(super) fn tell(self: &Arc<Self>, member: usize, change: Change) {
        if self.announce(member, change) {
            self.publish_events();
        }
    }

    pub(super) fn publish_events(self: &Arc<Self>) {
        let engine = self.clone();
        self.callbacks.run(Box::new(move || {
            while let Some(event) = engine.next_event() {
                let _ = catch_unwind(AssertUnwindSafe(|| engine.publish(&event)));
            }
        }));
    }

    fn next_event(&self) -> Option<DeviceEvent> {
        let mut state = lock(&self.events.0);
        state.publishing = !state.queue.is_empty();
        state.queue.pop_front()
    }

    fn is_untried(&self, label: &str) -> bool {
        let is_untried = |(member, books): (&Member, &MemberBooks)| {
            member.label == label && member.config.hang_after.is_none() && books.completed == 0
        };
        self.members.iter().zip(&self.books().members).any(is_untried)
    }

    fn publish(&self, event: &DeviceEvent) {
        let device = &event.device;
        match &event.change {
            // Many engines build their kernels in the first run.
            Change::Overdue if self.is_untried(device) => tracing::info!("the first request on {device} is overdue"),
            Change::Overdue => {
                tracing::warn!("a request on {device} is overdue, and goes to another device if there is one")
            }
            Change::Quarantined(cause) => tracing::warn!("{device} is out of service: {cause}"),
            Change::Readmitted => tracing::warn!("{device} is back in service"),
            _ => {}
        }
        if let Some(listener) = &self.options.listener {
            listener(event);
        }
    }
}
