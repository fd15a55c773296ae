use super::{Completed, Failed, Model, Pending, Request};
use infermux_runtime::Tensor;
use infermux_types::{ErrorKind, Result};
use std::collections::VecDeque;
use std::iter::Peekable;
use std::sync::Arc;

impl Model {
    /// Runs one request for each item, which holds the model's inputs in order, and yields the results in order.
    ///
    /// It keeps [`depth`](Self::depth) requests in flight and reads no further ahead. A bad item costs only its own
    /// result. Results that it has yielded do not count towards the limit on requests, so they can be collected.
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
        Map { window: VecDeque::new(), model: self.clone(), items: items.into_iter().peekable(), fill }
    }
}

struct Map<I: Iterator, F> {
    window: VecDeque<Result<Pending, Failed>>,
    model: Model,
    items: Peekable<I>,
    fill: F,
}

impl<I: Iterator, F: FnMut(I::Item, &mut Request) -> Result<()>> Iterator for Map<I, F> {
    type Item = Result<Completed, Failed>;

    fn next(&mut self) -> Option<Self::Item> {
        let depth = self.model.depth();
        while self.window.len() < depth && self.items.peek().is_some() {
            let request = if self.window.is_empty() { self.model.request() } else { self.model.try_request() };
            if request.as_ref().is_err_and(|error| error.kind() == ErrorKind::Exhausted) && !self.window.is_empty() {
                break;
            }
            let item = self.items.next()?;
            self.window.push_back(request.map_err(Failed::from).and_then(|mut request| {
                match (self.fill)(item, &mut request) {
                    Ok(()) => Ok(request.start()),
                    Err(error) => Err(request.refuse(error)),
                }
            }));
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
