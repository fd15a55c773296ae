//! Live sources. Each stream has a bounded share of the model's one queue, so none can starve another.

use super::{Completed, Failed, Model, Pending, Request};
use infermux_runtime::{Process, lock};
use infermux_sched::RequestId;
use infermux_types::{Result, bail};
use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::Poll;
use std::time::{Duration, Instant};

/// What a stream does when frames come faster than they can be answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// Sending waits, and every frame is answered.
    Wait,
    /// A new frame takes the place of one that is still waiting for a device, or whose result nobody has taken.
    KeepNewest,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    dropped: AtomicU64,
    process: Process,
}

#[derive(Default)]
struct State {
    frames: VecDeque<(u64, Pending)>,
    /// The frame that the receiver is waiting on was replaced.
    skip: Option<u64>,
    sent: u64,
    latest: Option<RequestId>,
    hung_up: bool,
}

/// The end of a stream that frames go into.
///
/// ```no_run
/// # use infermux_multi as infermux;
/// # fn f(model: infermux::Model) -> infermux_types::Result<()> {
/// let (mut sender, receiver) = model.stream(infermux::Overflow::KeepNewest);
/// std::thread::spawn(|| receiver.for_each(|(frame, answer)| println!("{frame}: {answer:?}")));
/// for frame in 0..100 {
///     let mut request = model.request()?;
///     request.input_mut::<u8>(0)?.fill(frame);
///     sender.send(request)?;
/// }
/// # Ok(()) }
/// ```
pub struct StreamSender {
    shared: Arc<Shared>,
    model: Model,
    overflow: Overflow,
}

/// The end that results come out of, in order, each with the number that [`StreamSender::send`] returned. It ends
/// when the sender has been closed or dropped, and every frame has come out.
pub struct StreamReceiver {
    shared: Arc<Shared>,
    /// The frame that it is waiting on, whose result no newer frame can push out.
    awaited: Option<(u64, Pending)>,
    /// Keeps the model serving.
    _model: Model,
    told_of_fork: bool,
}

impl Model {
    /// Opens a stream for one live source, such as a camera. Any number of streams can share the model.
    pub fn stream(&self, overflow: Overflow) -> (StreamSender, StreamReceiver) {
        let process = self.loaded().described().process;
        let shared =
            Arc::new(Shared { state: Mutex::default(), changed: Condvar::new(), dropped: AtomicU64::new(0), process });
        let sender = StreamSender { shared: shared.clone(), model: self.clone(), overflow };
        (sender, StreamReceiver { shared, awaited: None, _model: self.clone(), told_of_fork: false })
    }
}

impl StreamSender {
    /// How many frames a stream may hold: half the leases at most, so that one that nobody reads leaves some for the
    /// others, and for its own next frame.
    fn window(&self) -> usize {
        self.model.depth().min(self.model.loaded().lender.permits.limit() / 2).max(1)
    }

    /// Starts a request of this model as the stream's next frame, and returns its number, counting from 0.
    pub fn send(&mut self, request: Request) -> Result<u64> {
        self.wait_for_room(Duration::MAX);
        self.send_now(request)
    }

    /// The first half of [`send`](Self::send). It blocks for at most `timeout`, and returns whether `send` would now
    /// return at once, as it always does under [`Overflow::KeepNewest`].
    pub fn wait_for_room(&self, timeout: Duration) -> bool {
        if self.overflow != Overflow::Wait || self.shared.process.forked() {
            return true;
        }
        let window = self.window();
        let is_full = |state: &mut State| state.frames.len() >= window && !state.hung_up;
        let waited = self.shared.changed.wait_timeout_while(lock(&self.shared.state), timeout, is_full);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    /// The second half of [`send`](Self::send). It never waits, even if the stream is full.
    pub fn send_now(&self, mut request: Request) -> Result<u64> {
        self.shared.process.check()?;
        if !request.belongs_to(self.model.loaded()) {
            bail!(BadRequest, "the request is of another model than the stream");
        }
        let (window, drops) = (self.window(), self.overflow == Overflow::KeepNewest);
        let mut state = lock(&self.shared.state);
        if state.hung_up {
            bail!(Cancelled, "the stream is closed, or its receiver has been dropped");
        }
        let number = state.sent;
        // It would compute under the lock.
        request.submission.may_run_here = false;
        let (pending, replaced) = request.submit(state.latest.filter(|_| drops), false);
        let cancelled = replaced.then(|| state.frames.pop_back()).flatten();
        if replaced && cancelled.is_none() {
            state.skip = Some(number - 1);
        }
        let unread =
            state.frames.iter().position(|(_, frame)| drops && state.frames.len() >= window && frame.is_done());
        let unread = unread.and_then(|oldest| state.frames.remove(oldest));
        self.shared.dropped.fetch_add(u64::from(replaced) + u64::from(unread.is_some()), Relaxed);
        state.latest = pending.id;
        state.frames.push_back((number, pending));
        state.sent += 1;
        // Dropping a frame drops its inputs, which may run the application's code.
        drop(state);
        self.shared.changed.notify_all();
        Ok(number)
    }

    /// Takes no more frames, as dropping it does. Those that were sent still come out.
    pub fn close(&self) {
        self.shared.hang_up(false);
    }

    /// How many frames have given way to newer ones.
    pub fn dropped(&self) -> u64 {
        self.shared.dropped.load(Relaxed)
    }
}

impl StreamReceiver {
    /// As `next`, but it gives `Poll::Pending` once it has blocked for `timeout`. No frame is lost by that.
    pub fn next_timeout(&mut self, timeout: Duration) -> Poll<Option<<Self as Iterator>::Item>> {
        if let Err(forked) = self.shared.process.check() {
            return Poll::Ready((!std::mem::replace(&mut self.told_of_fork, true)).then(|| (0, Err(forked.into()))));
        }
        let began = Instant::now();
        let left = || timeout.saturating_sub(began.elapsed());
        loop {
            if self.awaited.is_none() {
                let is_idle = |state: &mut State| state.frames.is_empty() && !state.hung_up;
                let waited = self.shared.changed.wait_timeout_while(lock(&self.shared.state), left(), is_idle);
                let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
                self.awaited = state.frames.pop_front();
                if self.awaited.is_none() {
                    return if state.hung_up { Poll::Ready(None) } else { Poll::Pending };
                }
                drop(state);
                self.shared.changed.notify_all();
            }
            let Some((number, frame)) = self.awaited.take_if(|(_, frame)| frame.wait_timeout(left())) else {
                return Poll::Pending;
            };
            if lock(&self.shared.state).skip != Some(number) {
                return Poll::Ready(Some((number, frame.wait())));
            }
        }
    }

    /// How many frames have given way to newer ones.
    pub fn dropped(&self) -> u64 {
        self.shared.dropped.load(Relaxed)
    }
}

impl Iterator for StreamReceiver {
    type Item = (u64, Result<Completed, Failed>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Poll::Ready(next) = self.next_timeout(Duration::MAX) {
                return next;
            }
        }
    }
}

impl Shared {
    fn hang_up(&self, cancel: bool) {
        if self.process.forked() {
            return;
        }
        let mut state = lock(&self.state);
        state.hung_up = true;
        let unwanted = if cancel { std::mem::take(&mut state.frames) } else { VecDeque::new() };
        drop(state);
        self.changed.notify_all();
        unwanted.iter().rev().for_each(|(_, frame)| frame.cancel());
    }
}

impl Drop for StreamSender {
    fn drop(&mut self) {
        self.close();
    }
}

impl Drop for StreamReceiver {
    fn drop(&mut self) {
        self.shared.hang_up(true);
        self.awaited.iter().for_each(|(_, frame)| frame.cancel());
    }
}

impl fmt::Debug for StreamSender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamSender({} dropped)", self.dropped())
    }
}

impl fmt::Debug for StreamReceiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamReceiver({} dropped)", self.dropped())
    }
}
