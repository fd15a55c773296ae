use super::{Arc, Condvar, Mutex, lock, wait};
use infermux_runtime::spin::Spinner;
use std::time::Instant;

/// Threads that are waiting for a job. The one that came last gets it, so it is warm, and the others can end.
pub(crate) struct Idle<J> {
    state: Mutex<State<J>>,
}

struct State<J> {
    waiting: Vec<Arc<Place<J>>>,
    is_closed: bool,
}

/// Where one thread waits.
pub(crate) struct Place<J> {
    /// `Some(None)` tells it to end.
    order: Mutex<Option<Option<J>>>,
    given: Condvar,
}

impl<J> Place<J> {
    fn give(&self, job: Option<J>) {
        *lock(&self.order) = Some(job);
        self.given.notify_one();
    }

    fn take(&self, deadline: Option<Instant>) -> Option<Option<J>> {
        let mut order = lock(&self.order);
        while order.is_none() {
            order = wait(&self.given, order, deadline).ok()?;
        }
        order.take()
    }
}

impl<J> Default for Idle<J> {
    fn default() -> Self {
        Self { state: Mutex::new(State { waiting: Vec::new(), is_closed: false }) }
    }
}

impl<J> Idle<J> {
    /// Each thread makes one, and keeps it.
    pub(crate) fn place() -> Arc<Place<J>> {
        Arc::new(Place { order: Mutex::new(None), given: Condvar::new() })
    }

    /// The job comes back if no thread is waiting.
    #[inline]
    pub(crate) fn hand_over(&self, job: J) -> Result<(), J> {
        let Some(place) = lock(&self.state).waiting.pop() else { return Err(job) };
        place.give(Some(job));
        Ok(())
    }

    /// `None` means that the thread is to end.
    pub(crate) fn wait_for_job(
        &self,
        place: &Arc<Place<J>>,
        deadline: Instant,
        spinner: Option<&Spinner>,
    ) -> Option<J> {
        let mut state = lock(&self.state);
        if state.is_closed {
            return None;
        }
        state.waiting.push(place.clone());
        drop(state);
        let take = || place.take(Some(deadline));
        let order = spinner.map_or_else(take, |spinner| spinner.wait(|| lock(&place.order).is_some(), take));
        order.unwrap_or_else(|| {
            let mut state = lock(&self.state);
            let own = state.waiting.iter().position(|other| Arc::ptr_eq(other, place));
            let has_left = own.map(|index| state.waiting.remove(index)).is_some();
            drop(state);
            // Otherwise someone has just picked it, and the job is on its way.
            if has_left { None } else { place.take(None).flatten() }
        })
    }

    /// From now on no thread waits.
    pub(crate) fn close(&self) {
        let mut state = lock(&self.state);
        state.is_closed = true;
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        waiting.iter().for_each(|place| place.give(None));
    }
}
