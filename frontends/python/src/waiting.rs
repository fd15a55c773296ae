//! Waits that release the GIL, and that Ctrl-C ends.

use infermux::{Error, ErrorKind};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::{Duration, Instant};

pub const SLICE: Duration = Duration::from_millis(50);

static CALLS: AtomicUsize = AtomicUsize::new(0);

/// Too long a time is as good as for ever.
pub fn duration(seconds: f64) -> PyResult<Duration> {
    match seconds >= 0.0 {
        true => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        false => Err(crate::raise(crate::bad_request(format_args!("{seconds} is not a time in seconds")))),
    }
}

/// Calls `wait` with short times until it gives something, or `timeout` has passed.
pub fn until<T: Send>(
    py: Python,
    timeout: Duration,
    wait: impl Fn(Duration) -> Option<T> + Sync,
) -> PyResult<Option<T>> {
    let began = Instant::now();
    loop {
        let left = timeout.saturating_sub(began.elapsed());
        if let Some(found) = py.detach(|| wait(left.min(SLICE))) {
            return Ok(Some(found));
        }
        py.check_signals()?;
        if left <= SLICE {
            return Ok(None);
        }
    }
}

/// Calls `wait` with short times until it returns true, and says whether it did so within `timeout`.
pub fn within(py: Python, timeout: Duration, wait: impl Fn(Duration) -> bool + Sync) -> PyResult<bool> {
    Ok(until(py, timeout, |slice| wait(slice).then_some(()))?.is_some())
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs a future on this thread. Ctrl-C drops it.
pub fn block_on<T>(py: Python, future: impl Future<Output = T>) -> PyResult<T> {
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(std::thread::current()))));
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(value);
        }
        py.detach(|| std::thread::park_timeout(SLICE));
        py.check_signals()?;
    }
}

struct Counted;

impl Counted {
    fn new() -> Self {
        CALLS.fetch_add(1, SeqCst);
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, SeqCst);
    }
}

/// Whether a call that was made [`aside`] has yet to return.
pub fn any_call_runs() -> bool {
    CALLS.load(SeqCst) > 0
}

/// Makes a call that cannot be cut into slices, on a thread of its own. After Ctrl-C it runs on, and is discarded.
pub fn aside<T: Send + 'static>(
    py: Python,
    call: impl FnOnce() -> infermux::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (sender, mut receiver) = mpsc::channel();
    let counted = Counted::new();
    let started = std::thread::Builder::new().name("infermux-wait".into()).spawn(move || {
        let _counted = counted;
        drop(sender.send(call()));
    });
    started
        .map_err(|why| crate::raise(Error::new(ErrorKind::Exhausted, format_args!("cannot start a thread: {why}"))))?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SLICE)) {
            Ok(result) => return result.map_err(crate::raise),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(PyRuntimeError::new_err("a thread of infermux panicked"));
            }
        }
    }
}
