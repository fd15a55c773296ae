//! A bounded set of requests whose results are taken in the order in which they end.

use super::{Answer, Model, Request};
use infermux_runtime::{Process, lock};
use infermux_types::Result;
use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Bounds how many requests are being worked on, and hands each result to a thread of the application as soon as it has
/// ended. Each request carries a tag of the caller's. Any number of threads may use the queue.
///
/// A request has its [`Place`] until its result has been dealt with, so slow consumers hold the producers back.
///
/// ```no_run
/// # use infermux_multi as infermux;
/// # use std::time::Duration;
/// # fn f(model: infermux::Model) -> infermux_types::Result<()> {
/// let queue = model.queue(Some(8));
/// if let Some(place) = queue.reserve(Duration::from_secs(1))? {
///     place.start(model.request()?, "my tag");
/// }
/// while let Some((tag, answer, _place)) = queue.next_timeout(Duration::from_secs(1))? {
///     println!("{tag}: {answer:?}");
/// }
/// # Ok(()) }
/// ```
pub struct Queue<T> {
    shared: Arc<Shared<T>>,
    model: Model,
    limit: Option<usize>,
}

/// One request's place in a [`Queue`]. Dropping it makes room for another.
pub struct Place<T>(Option<Arc<Shared<T>>>);

struct Shared<T> {
    state: Mutex<State<T>>,
    ended: Condvar,
    freed: Condvar,
    process: Process,
}

struct State<T> {
    places: usize,
    /// Each has one of the places.
    results: VecDeque<(T, Answer)>,
}

impl<T> Shared<T> {
    /// The state, unless `is_ready` stayed false for all of `timeout`.
    fn wait(
        &self,
        change: &Condvar,
        timeout: Duration,
        is_ready: impl Fn(&State<T>) -> bool,
    ) -> Result<Option<MutexGuard<'_, State<T>>>> {
        self.process.check()?;
        let waited = change.wait_timeout_while(lock(&self.state), timeout, |state| !is_ready(state));
        Ok(Some(waited.unwrap_or_else(PoisonError::into_inner).0).filter(|state| is_ready(state)))
    }
}

impl Model {
    /// A [`Queue`] with this many places. With `None`, their number follows [`depth`](Self::depth).
    pub fn queue<T>(&self, limit: Option<usize>) -> Queue<T> {
        let (state, process) = (State { places: 0, results: VecDeque::new() }, self.loaded().described().process);
        let shared = Shared { state: Mutex::new(state), ended: Condvar::new(), freed: Condvar::new(), process };
        Queue { shared: Arc::new(shared), model: self.clone(), limit }
    }
}

impl<T> Queue<T> {
    /// How many places it has.
    pub fn limit(&self) -> usize {
        self.limit.unwrap_or_else(|| self.model.depth())
    }

    /// How many of them are taken.
    pub fn taken(&self) -> Result<usize> {
        self.shared.process.check().map(|()| lock(&self.shared.state).places)
    }

    /// Takes a place, unless none comes free within `timeout`.
    pub fn reserve(&self, timeout: Duration) -> Result<Option<Place<T>>> {
        let limit = self.limit();
        Ok(self.shared.wait(&self.shared.freed, timeout, |state| state.places < limit)?.map(|state| self.take(state)))
    }

    /// Takes a place even beyond the limit. It is for a consumer, which could otherwise be waiting for itself.
    pub fn reserve_now(&self) -> Result<Place<T>> {
        self.shared.process.check().map(|()| self.take(lock(&self.shared.state)))
    }

    fn take(&self, mut state: MutexGuard<State<T>>) -> Place<T> {
        state.places += 1;
        Place(Some(self.shared.clone()))
    }

    /// The tag, the result and the place of a request that has ended, unless none does within `timeout`.
    pub fn next_timeout(&self, timeout: Duration) -> Result<Option<(T, Answer, Place<T>)>> {
        let state = self.shared.wait(&self.shared.ended, timeout, |state| !state.results.is_empty())?;
        let result = state.and_then(|mut state| state.results.pop_front());
        Ok(result.map(|(tag, answer)| (tag, answer, Place(Some(self.shared.clone())))))
    }

    /// Blocks for at most `timeout`, and returns whether every place is free.
    pub fn wait_until_empty(&self, timeout: Duration) -> Result<bool> {
        Ok(self.shared.wait(&self.shared.freed, timeout, |state| state.places == 0)?.is_some())
    }
}

impl<T: Send + 'static> Place<T> {
    /// Starts a request, which keeps the place until it comes out of [`Queue::next_timeout`].
    pub fn start(mut self, request: Request, tag: T) {
        let Some(shared) = self.0.take().filter(|shared| !shared.process.forked()) else { return };
        request.start().on_done(move |answer| {
            lock(&shared.state).results.push_back((tag, answer));
            shared.ended.notify_one();
        });
    }
}

impl<T> Drop for Place<T> {
    fn drop(&mut self) {
        if let Some(shared) = self.0.take().filter(|shared| !shared.process.forked()) {
            lock(&shared.state).places -= 1;
            shared.freed.notify_all();
        }
    }
}

impl<T> fmt::Debug for Queue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Queue({} places)", self.limit())
    }
}

impl<T> fmt::Debug for Place<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Place")
    }
}
