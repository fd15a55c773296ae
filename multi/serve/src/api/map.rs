use super::{Completed, Failed, Model, Pipeline, Request};
use infermux_runtime::Tensor;
use infermux_types::{ErrorKind, Result};
use std::iter::Peekable;
use std::sync::Arc;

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
        Map { pipeline: self.pipeline(), items: items.into_iter().peekable(), fill }
    }
}

struct Map<I: Iterator, F> {
    pipeline: Pipeline,
    items: Peekable<I>,
    fill: F,
}

impl<I: Iterator, F: FnMut(I::Item, &mut Request) -> Result<()>> Map<I, F> {
    /// Returns false if there is no item, or no request to be had without taking a result first.
    fn start_next(&mut self) -> bool {
        let Self { pipeline, items, fill } = self;
        if items.peek().is_none() {
            return false;
        }
        let request = if pipeline.is_empty() { pipeline.model.request() } else { pipeline.model.try_request() };
        if request.as_ref().is_err_and(|error| error.kind() == ErrorKind::Exhausted) && !pipeline.is_empty() {
            return false;
        }
        let Some(item) = items.next() else { return false };
        pipeline.push(request.map_err(Failed::from).and_then(|mut request| match fill(item, &mut request) {
            Ok(()) => Ok(request),
            Err(error) => Err(request.refuse(error)),
        }));
        // A channel, which has no known end, may block at any time.
        pipeline.is_quick &= items.size_hint().1.is_some();
        true
    }
}

impl<I: Iterator, F: FnMut(I::Item, &mut Request) -> Result<()>> Iterator for Map<I, F> {
    type Item = Result<Completed, Failed>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.pipeline.wants_item() && self.start_next() {}
        self.pipeline.pop()
    }
}
