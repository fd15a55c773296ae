//! Live sources. Each stream has a bounded share of the model's one queue, so none can starve another.

use super::{Answer, Model, Pending, Request};
use infermux_runtime::{Process, lock};
use infermux_sched::RequestId;
use infermux_types::{Result, bail};
use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};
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

struct Shared<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
    dropped: AtomicU64,
    process: Process,
}

struct Frame<T> {
    number: u64,
    tag: T,
    pending: Pending,
}

struct State<T> {
    frames: VecDeque<Frame<T>>,
    /// The frame that the receiver is waiting on was replaced.
    skip: Option<u64>,
    sent: u64,
    latest: Option<RequestId>,
    hung_up: bool,
    /// The task that is waiting for a frame to be sent.
    task: Option<Waker>,
}

impl<T> State<T> {
    fn is_idle(&self) -> bool {
        self.frames.is_empty() && !self.hung_up
    }
}

/// The end of a stream that frames go into. `T` is what comes out with each result: its number, or a tag of the caller's.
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
pub struct StreamSender<T = u64> {
    shared: Arc<Shared<T>>,
    model: Model,
    overflow: Overflow,
}

/// The end that results come out of, in order, each with its frame's number or tag. Iterate over it, or await
/// [`receive`](Self::receive). It ends when the sender has been closed or dropped, and every frame has come out.
pub struct StreamReceiver<T = u64> {
    shared: Arc<Shared<T>>,
    /// The frame that it is waiting on, whose result no newer frame can push out.
    awaited: Option<Frame<T>>,
    /// Keeps the model serving.
    _model: Model,
    /// Goes with the one error that a forked child gets, which belongs to no frame.
    tag_of_fork: Option<T>,
}

impl Model {
    /// Opens a stream for one live source, such as a camera. Any number of streams can share the model.
    pub fn stream(&self, overflow: Overflow) -> (StreamSender, StreamReceiver) {
        let (sender, mut receiver) = self.tagged_stream(overflow);
        receiver.tag_of_fork = Some(0);
        (sender, receiver)
    }

    /// A [`stream`](Self::stream) whose frames each carry a value of the caller's, such as a timestamp, which comes out
    /// with the result. The tag of a frame that gives way is dropped. In a forked child, sending fails and nothing comes out.
    pub fn tagged_stream<T>(&self, overflow: Overflow) -> (StreamSender<T>, StreamReceiver<T>) {
        let process = self.loaded().described().process;
        let state = State { frames: VecDeque::new(), skip: None, sent: 0, latest: None, hung_up: false, task: None };
        let shared =
            Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new(), dropped: AtomicU64::new(0), process });
        let sender = StreamSender { shared: shared.clone(), model: self.clone(), overflow };
        (sender, StreamReceiver { shared, awaited: None, _model: self.clone(), tag_of_fork: None })
    }
}

impl StreamSender {
    /// Starts a request of this model as the stream's next frame, and returns its number, counting from 0.
    pub fn send(&mut self, request: Request) -> Result<u64> {
        self.wait_for_room(Duration::MAX);
        self.send_now(request)
    }

    /// The second half of [`send`](Self::send). It never waits, even if the stream is full.
    pub fn send_now(&self, request: Request) -> Result<u64> {
        self.start(request, |number| number)
    }
}

impl<T> StreamSender<T> {
    /// Half the leases, so that a stream that nobody reads leaves some for the others, and for its own next frame.
    fn most_frames(&self) -> usize {
        (self.model.loaded().lender.permits.limit() / 2).max(1)
    }

    /// How many frames are worth holding.
    fn window(&self) -> usize {
        self.model.depth().clamp(1, self.most_frames())
    }

    /// As [`send`](StreamSender::send), with the frame's tag.
    pub fn send_tagged(&mut self, request: Request, tag: T) -> Result<u64> {
        self.wait_for_room(Duration::MAX);
        self.send_tagged_now(request, tag)
    }

    /// As [`send_now`](StreamSender::send_now), with the frame's tag.
    pub fn send_tagged_now(&self, request: Request, tag: T) -> Result<u64> {
        self.start(request, |_| tag)
    }

    /// The first half of [`send`](StreamSender::send). It blocks for at most `timeout`, and returns whether `send` would now
    /// return at once, as it always does under [`Overflow::KeepNewest`].
    pub fn wait_for_room(&self, timeout: Duration) -> bool {
        if self.overflow != Overflow::Wait || self.shared.process.forked() {
            return true;
        }
        let window = self.window();
        let is_full = |state: &mut State<T>| state.frames.len() >= window && !state.hung_up;
        let waited = self.shared.changed.wait_timeout_while(lock(&self.shared.state), timeout, is_full);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    fn start(&self, mut request: Request, tag_for: impl FnOnce(u64) -> T) -> Result<u64> {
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
            state.frames.iter().position(|frame| drops && state.frames.len() >= window && frame.pending.is_done());
        let unread = unread.and_then(|oldest| state.frames.remove(oldest));
        // All are running. The latest gives way, so that the older ones can end.
        let running = (drops && state.frames.len() >= self.most_frames()).then(|| state.frames.pop_back()).flatten();
        let dropped = u64::from(replaced) + u64::from(unread.is_some()) + u64::from(running.is_some());
        self.shared.dropped.fetch_add(dropped, Relaxed);
        state.latest = pending.id;
        state.frames.push_back(Frame { number, tag: tag_for(number), pending });
        state.sent += 1;
        // Dropping a frame drops its inputs and its tag, which may run the application's code.
        self.shared.announce(state);
        running.iter().for_each(|frame| frame.pending.cancel());
        Ok(number)
    }

    /// How many frames have been sent, which is the number of the next.
    pub fn sent(&self) -> Result<u64> {
        self.shared.process.check().map(|()| lock(&self.shared.state).sent)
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

impl<T> StreamReceiver<T> {
    /// As `next`, but it gives `Poll::Pending` once it has blocked for `timeout`. No frame is lost by that.
    pub fn next_timeout(&mut self, timeout: Duration) -> Poll<Option<(T, Answer)>> {
        if let Err(forked) = self.shared.process.check() {
            return Poll::Ready(self.tag_of_fork.take().map(|tag| (tag, Err(forked.into()))));
        }
        let began = Instant::now();
        let left = || timeout.saturating_sub(began.elapsed());
        loop {
            if self.awaited.is_none() {
                let waited =
                    self.shared.changed.wait_timeout_while(lock(&self.shared.state), left(), |it| it.is_idle());
                self.awaited = ready!(self.shared.take_first(waited.unwrap_or_else(PoisonError::into_inner).0));
            }
            if self.awaited.as_ref().is_some_and(|frame| !frame.pending.wait_timeout(left())) {
                return Poll::Pending;
            }
            let Some(Frame { number, tag, pending }) = self.awaited.take() else { return Poll::Ready(None) };
            if !self.shared.was_replaced(number) {
                return Poll::Ready(Some((tag, pending.wait())));
            }
        }
    }

    /// As `next`, for a task on any executor. Dropping the future loses no frame.
    pub async fn receive(&mut self) -> Option<(T, Answer)> {
        std::future::poll_fn(|context| self.poll_receive(context)).await
    }

    /// What [`receive`](Self::receive) polls, such as for `futures::stream::poll_fn`.
    pub fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<Option<(T, Answer)>> {
        if let Err(forked) = self.shared.process.check() {
            return Poll::Ready(self.tag_of_fork.take().map(|tag| (tag, Err(forked.into()))));
        }
        loop {
            if self.awaited.is_none() {
                // A waker is the application's code, so it is neither cloned nor dropped under the lock.
                let mut task = Some(context.waker().clone());
                let mut state = lock(&self.shared.state);
                if state.is_idle() {
                    std::mem::swap(&mut state.task, &mut task);
                }
                self.awaited = ready!(self.shared.take_first(state));
            }
            let Some(frame) = &mut self.awaited else { return Poll::Ready(None) };
            let answer = ready!(Pin::new(&mut frame.pending).poll(context));
            if let Some(frame) = self.awaited.take().filter(|frame| !self.shared.was_replaced(frame.number)) {
                return Poll::Ready(Some((frame.tag, answer)));
            }
        }
    }

    /// How many frames have given way to newer ones.
    pub fn dropped(&self) -> u64 {
        self.shared.dropped.load(Relaxed)
    }
}

impl<T> Iterator for StreamReceiver<T> {
    type Item = (T, Answer);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Poll::Ready(next) = self.next_timeout(Duration::MAX) {
                return next;
            }
        }
    }
}

impl<T> Shared<T> {
    /// Lets go of the state, and wakes whoever is waiting for it to change.
    fn announce(&self, mut state: MutexGuard<State<T>>) {
        let task = state.task.take();
        drop(state);
        self.changed.notify_all();
        task.into_iter().for_each(Waker::wake);
    }

    /// The oldest frame, or `None` at the end of the stream.
    fn take_first(&self, mut state: MutexGuard<State<T>>) -> Poll<Option<Frame<T>>> {
        if state.is_idle() {
            return Poll::Pending;
        }
        let first = state.frames.pop_front();
        self.announce(state);
        Poll::Ready(first)
    }

    fn was_replaced(&self, number: u64) -> bool {
        lock(&self.state).skip == Some(number)
    }

    fn hang_up(&self, cancel: bool) {
        if self.process.forked() {
            return;
        }
        let mut state = lock(&self.state);
        state.hung_up = true;
        let unwanted = if cancel { std::mem::take(&mut state.frames) } else { VecDeque::new() };
        self.announce(state);
        unwanted.iter().rev().for_each(|frame| frame.pending.cancel());
    }
}

impl<T> Drop for StreamSender<T> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<T> Drop for StreamReceiver<T> {
    fn drop(&mut self) {
        self.shared.hang_up(true);
        self.awaited.iter().for_each(|frame| frame.pending.cancel());
    }
}

impl<T> fmt::Debug for StreamSender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamSender({} dropped)", self.dropped())
    }
}

impl<T> fmt::Debug for StreamReceiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamReceiver({} dropped)", self.dropped())
    }
}
