//! Both ends of a stream.

use crate::model::Model;
use crate::request::Request;
use crate::{answer, raise, waiting};
use infermux::{Error, ErrorKind, Overflow, StreamReceiver, StreamSender};
use pyo3::prelude::*;
use std::sync::{Mutex, PoisonError};
use std::task::Poll;
use std::time::Duration;

#[pyclass(frozen, module = "infermux._native")]
pub struct Stream {
    sender: StreamSender,
    /// It is held only without the GIL.
    receiver: Mutex<StreamReceiver>,
    model: Py<Model>,
}

#[pymethods]
impl Stream {
    #[new]
    fn new(model: Py<Model>, keeps_newest: bool) -> Self {
        let (sender, receiver) =
            model.get().inner.stream(if keeps_newest { Overflow::KeepNewest } else { Overflow::Wait });
        Self { sender, receiver: Mutex::new(receiver), model }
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
        // After a fork the lock may be held for ever, by a thread that the child does not have.
        if self.model.get().is_forked() {
            let message = "this stream was made before fork(), and works only in the parent";
            return Err(raise(Error::new(ErrorKind::Forked, message)));
        }
        let next = waiting::until(py, Duration::MAX, |slice| {
            match self.receiver.lock().unwrap_or_else(PoisonError::into_inner).next_timeout(slice) {
                Poll::Ready(next) => Some(next),
                Poll::Pending => None,
            }
        })?;
        let Some((number, ending)) = next.flatten() else { return Ok(None) };
        Ok(Some((number, answer::outcome(py, ending, &self.model.get().inner)?)))
    }

    fn dropped(&self) -> u64 {
        self.sender.dropped()
    }

    fn close(&self) {
        self.sender.close();
    }
}
