//! Both ends of a stream.

use crate::model::Model;
use crate::request::Request;
use crate::{answer, raise, waiting};
use infermux::{Overflow, StreamReceiver, StreamSender};
use pyo3::prelude::*;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

#[pyclass(frozen, module = "infermux._native")]
pub struct Stream {
    sender: StreamSender,
    /// It is held only without the GIL.
    receiver: Mutex<StreamReceiver>,
    /// What was received together with a Ctrl-C, and so comes out next. It is held only with the GIL.
    interrupted: Mutex<Vec<Frame>>,
    model: Py<Model>,
}

type Frame = <StreamReceiver as Iterator>::Item;

impl Stream {
    fn interrupted(&self) -> MutexGuard<'_, Vec<Frame>> {
        self.interrupted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn receive(&self, py: Python) -> PyResult<Option<Frame>> {
        let next = |slice| match self.receiver.lock().unwrap_or_else(PoisonError::into_inner).next_timeout(slice) {
            Poll::Ready(next) => Some(next),
            Poll::Pending => None,
        };
        waiting::until(py, Duration::MAX, next).map(Option::flatten)
    }
}

#[pymethods]
impl Stream {
    #[new]
    fn new(model: Py<Model>, keeps_newest: bool) -> Self {
        let (sender, receiver) =
            model.get().inner.stream(if keeps_newest { Overflow::KeepNewest } else { Overflow::Wait });
        Self { sender, receiver: Mutex::new(receiver), interrupted: Mutex::default(), model }
    }

    fn wait_for_room(&self, py: Python) -> PyResult<()> {
        if self.sender.wait_for_room(Duration::ZERO) {
            return Ok(());
        }
        waiting::within(py, Duration::MAX, |slice| self.sender.wait_for_room(slice)).map(drop)
    }

    fn send_now(&self, py: Python, request: &Request) -> PyResult<u64> {
        self.sender.send_now(request.take(py)?).map_err(raise)
    }

    /// A frame's number, and its answer or exception. `None` at the end.
    fn next<'py>(&self, py: Python<'py>) -> PyResult<Option<(u64, Bound<'py, PyAny>)>> {
        self.model.get().check_process("stream")?;
        let interrupted = self.interrupted().pop();
        let Some(frame) = interrupted.map_or_else(|| self.receive(py), |frame| Ok(Some(frame)))? else {
            return Ok(None);
        };
        // Python would raise it as soon as this call has returned, and the frame would be lost.
        if let Err(interrupt) = py.check_signals() {
            self.interrupted().push(frame);
            return Err(interrupt);
        }
        Ok(Some((frame.0, answer::outcome(py, frame.1, &self.model.get().inner)?)))
    }

    fn dropped(&self) -> u64 {
        self.sender.dropped()
    }

    fn close(&self) {
        self.sender.close();
    }
}
