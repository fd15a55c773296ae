use super::{Arc, Completion, Mutex, lock};
use std::collections::BTreeMap;

/// Bounds how many requests exist. A freed permit goes straight to whoever has waited longest, so nobody starves.
pub(crate) struct Permits {
    state: Mutex<State>,
}

struct State {
    limit: usize,
    taken: usize,
    released: u64,
    /// By the order of coming, so that leaving it from the middle is cheap too.
    line: BTreeMap<u64, Arc<Completion<()>>>,
    joined: u64,
}

/// A place in the line. Dropping it gives up the place, or the permit if that has come and was not claimed.
pub(crate) struct Turn<'a> {
    permits: &'a Permits,
    pub(crate) granted: Arc<Completion<()>>,
    place: u64,
    claimed: bool,
}

impl Permits {
    pub(crate) fn new(limit: usize) -> Self {
        Self { state: Mutex::new(State { limit, taken: 0, released: 0, line: BTreeMap::new(), joined: 0 }) }
    }

    pub(crate) fn limit(&self) -> usize {
        lock(&self.state).limit
    }

    /// How many permits have ever come back.
    pub(crate) fn released(&self) -> u64 {
        lock(&self.state).released
    }

    pub(crate) fn raise_limit(&self, limit: usize) {
        let handed = {
            let mut state = lock(&self.state);
            let added = limit.saturating_sub(state.limit);
            state.limit += added;
            // Only those who are waiting need to be handed theirs, and the limit may be huge.
            let handed = added.min(state.line.len());
            state.taken += handed;
            handed
        };
        (0..handed).for_each(|_| self.release());
    }

    /// Has each task in the line look again.
    pub(crate) fn wake_tasks(&self) {
        let line: Vec<_> = lock(&self.state).line.values().cloned().collect();
        line.iter().for_each(|waiter| waiter.wake_task());
    }

    /// Takes a permit, or else a place in the line.
    #[inline]
    pub(crate) fn acquire(&self) -> Result<(), Turn<'_>> {
        let mut state = lock(&self.state);
        if state.taken < state.limit {
            state.taken += 1;
            return Ok(());
        }
        let granted = Arc::new(Completion::default());
        state.joined += 1;
        let place = state.joined;
        state.line.insert(place, granted.clone());
        Err(Turn { permits: self, granted, place, claimed: false })
    }

    #[inline]
    pub(crate) fn release(&self) {
        let mut state = lock(&self.state);
        state.released += 1;
        match state.line.pop_first() {
            Some((_, next)) => {
                drop(state);
                let _no_callback = next.complete(());
            }
            None => state.taken -= 1,
        }
    }
}

impl Turn<'_> {
    /// Keeps the permit, once `granted` has completed.
    pub(crate) fn claim(mut self) {
        self.claimed = true;
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.claimed {
            return;
        }
        let place = lock(&self.permits.state).line.remove(&self.place);
        if place.is_none() {
            self.permits.release();
        }
    }
}
