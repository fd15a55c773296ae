use super::{Completed, Failed, Model, Pending, Request};
use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

/// An item that took longer than this to read and write is from a live source. A camera at 60 frames a second is one.
const QUICK: Duration = Duration::from_millis(10);

/// Keeps a model's devices fed, and gives the results in order. It is what [`Model::map`] runs on, for a caller that
/// must read its items or wait in its own way. Dropping it cancels the requests in it.
///
/// ```no_run
/// # use infermux_multi as infermux;
/// # fn f(model: infermux::Model, mut frames: impl Iterator<Item = infermux_runtime::Tensor>) -> infermux_types::Result<()> {
/// let mut pipeline = model.pipeline();
/// loop {
///     while pipeline.wants_item() && let Some(frame) = frames.next() {
///         let mut request = model.request()?;
///         request.set_input(0, frame)?;
///         pipeline.push(Ok(request));
///     }
///     let Some(done) = pipeline.pop() else { return Ok(()) };
///     println!("answered by {}", done?.device());
/// }
/// # }
/// ```
pub struct Pipeline {
    window: VecDeque<Result<Pending, Failed>>,
    pub(super) model: Model,
    depth: usize,
    /// When the caller began to read its next item.
    asked: Instant,
    /// Whether the next item can be expected at once.
    pub(super) is_quick: bool,
    /// One quick item goes in for each result that comes out, so that the devices work while the caller does.
    tops_up: bool,
}

impl Model {
    /// An empty [`Pipeline`].
    pub fn pipeline(&self) -> Pipeline {
        let (model, depth) = (self.clone(), self.depth());
        Pipeline { window: VecDeque::new(), model, depth, asked: Instant::now(), is_quick: false, tops_up: false }
    }
}

impl Pipeline {
    /// Whether to read another item before taking a result. Finished results come before a source that was slow.
    pub fn wants_item(&mut self) -> bool {
        let is_wanted = self.window.len() < self.depth && (self.tops_up || !self.has_result());
        if is_wanted {
            self.asked = Instant::now();
        }
        is_wanted
    }

    fn has_result(&self) -> bool {
        !self.is_empty() && self.wait_timeout(Duration::ZERO)
    }

    /// Starts the next item's request. An item that could not be made into one comes out in its turn, as that failure.
    pub fn push(&mut self, request: Result<Request, Failed>) {
        self.window.push_back(request.map(Request::start));
        self.is_quick = self.asked.elapsed() < QUICK;
        self.tops_up = false;
    }

    /// Whether every result has been taken. Until then the pipeline's own requests may be all that the model's limit
    /// allows, so use [`Model::try_request`], and take a result if that fails.
    pub fn is_empty(&self) -> bool {
        self.window.is_empty()
    }

    /// Blocks for at most `timeout`, and returns whether [`pop`](Self::pop) will now return at once.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        if let Some(Ok(oldest)) = self.window.front() { oldest.wait_timeout(timeout) } else { true }
    }

    /// Waits for the oldest result, which then no longer counts towards the limit on requests.
    pub fn pop(&mut self) -> Option<Result<Completed, Failed>> {
        let mut answer = self.window.pop_front()?.and_then(Pending::wait);
        let lease = answer.as_mut().map_or_else(Failed::lease_mut, |done| Some(&mut done.0.lease));
        lease.into_iter().filter(|lease| !lease.model().process.forked()).for_each(|lease| lease.release_permit());
        (self.depth, self.tops_up) = (self.model.depth(), self.is_quick);
        Some(answer)
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        self.window.iter().rev().flatten().for_each(Pending::cancel);
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pipeline({} of {})", self.window.len(), self.depth)
    }
}
