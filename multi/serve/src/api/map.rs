use super::{Completed, Failed, Model, Pending, Request};
use infermux_runtime::Tensor;
use infermux_types::{ErrorKind, Result};
use std::collections::VecDeque;
use std::iter::Peekable;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// An item that took longer than this to read and write is from a live source. A camera at 60 frames a second is one.
const QUICK: Duration = Duration::from_millis(10);

impl Model {
    /// Runs one request for each item, which holds the model's inputs in order, and yields the results in order.
    ///
    /// It keeps [`depth`](Self::depth) requests in flight and reads no further ahead. A bad item costs only its own
    /// result. Results that it has yielded do not count towards the limit on requests, so they can be collected.
    ///
    /// Finished results come out before a slow or open-ended source is asked for more. The source is read on the
    /// caller's thread, so a result that finishes meanwhile waits for that item. A [`stream`](Self::stream) does not.
    pub fn map<I>(&self, items: I) -> impl Iterator<Item = Result<Completed, Failed>> + use<I>
    where
        I: IntoIterator<Item: IntoIterator<Item: Into<Arc<Tensor>>>>,
    {
        self.map_with(items, |item, request| {
            item.into_iter().enumerate().try_for_each(|(index, tensor)| request.set_input(index, tensor))
        })
    }

    /// As [`map`](Self::map), but `fill` writes each item into a request, and so can use the lent buffers.
    pub fn map_with<I, F>(&self, items: I, fill: F) -> impl Iterator<Item = Result<Completed, Failed>> + use<I, F>
    where
        I: IntoIterator,
        F: FnMut(I::Item, &mut Request) -> Result<()>,
    {
        Map { window: VecDeque::new(), model: self.clone(), items: items.into_iter().peekable(), fill, is_quick: false }
    }
}

struct Map<I: Iterator, F> {
    window: VecDeque<Result<Pending, Failed>>,
    model: Model,
    items: Peekable<I>,
    fill: F,
    /// Whether the next item can be expected at once. A channel, which has no known end, may block at any time.
    is_quick: bool,
}

impl<I: Iterator, F: FnMut(I::Item, &mut Request) -> Result<()>> Map<I, F> {
    /// Returns false if there is no item, or no request to be had without taking a result first.
    fn start_next(&mut self) -> bool {
        let began = Instant::now();
        if self.items.peek().is_none() {
            return false;
        }
        let request = if self.window.is_empty() { self.model.request() } else { self.model.try_request() };
        if request.as_ref().is_err_and(|error| error.kind() == ErrorKind::Exhausted) && !self.window.is_empty() {
            return false;
        }
        let Some(item) = self.items.next() else { return false };
        self.window.push_back(request.map_err(Failed::from).and_then(|mut request| {
            match (self.fill)(item, &mut request) {
                Ok(()) => Ok(request.start()),
                Err(error) => Err(request.refuse(error)),
            }
        }));
        self.is_quick = self.items.size_hint().1.is_some() && began.elapsed() < QUICK;
        true
    }

    fn has_result(&self) -> bool {
        self.window.front().is_some_and(|oldest| oldest.as_ref().map_or(true, Pending::is_done))
    }
}

impl<I: Iterator, F: FnMut(I::Item, &mut Request) -> Result<()>> Iterator for Map<I, F> {
    type Item = Result<Completed, Failed>;

    fn next(&mut self) -> Option<Self::Item> {
        let depth = self.model.depth();
        // One quick item goes in for each result that comes out, so that the devices work while the caller does.
        let mut tops_up = self.is_quick;
        while self.window.len() < depth && (tops_up || !self.has_result()) && self.start_next() {
            tops_up = false;
        }
        let mut answer = self.window.pop_front()?.and_then(Pending::wait);
        let lease = answer.as_mut().map_or_else(Failed::lease_mut, |done| Some(&mut done.0.lease));
        lease.into_iter().filter(|lease| !lease.model().process.forked()).for_each(|lease| lease.release_permit());
        Some(answer)
    }
}

impl<I: Iterator, F> Drop for Map<I, F> {
    fn drop(&mut self) {
        self.window.iter().rev().flatten().for_each(Pending::cancel);
    }
}
