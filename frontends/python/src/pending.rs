//! A request in flight. Any number of threads may wait for it, and one event loop.

use crate::answer::Answer;
use crate::inbox::Inbox;
use crate::model::Model;
use crate::{bad_request, raise, waiting};
use infermux::{Completed, Error, Failed};
use pyo3::prelude::*;
use pyo3::sync::RwLockExt;
use std::pin::Pin;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::task::{Context, Poll};
use std::time::Duration;

#[pyclass(frozen, module = "infermux._native")]
pub struct Pending {
    /// Nobody waits for this lock with the GIL, since giving the inputs back may run Python's finalizers.
    state: RwLock<State>,
    model: Py<Model>,
}

enum State {
    Running(infermux::Pending),
    /// It has no lease any more, so an exception's traceback may keep it. `None` once the answer has been taken.
    Ended(Option<Result<Answer, Error>>),
}

impl State {
    fn ends_within(&self, time: Duration) -> bool {
        if let Self::Running(pending) = self { pending.wait_timeout(time) } else { true }
    }
}

impl Pending {
    pub fn new(pending: infermux::Pending, model: Py<Model>) -> Self {
        Self { state: RwLock::new(State::Running(pending)), model }
    }

    fn read(&self, py: Python) -> PyResult<RwLockReadGuard<'_, State>> {
        self.state.try_read().or_else(|_| {
            self.model.get().check_process("request")?;
            Ok(self.state.read_py_attached(py).unwrap_or_else(PoisonError::into_inner))
        })
    }

    fn write(&self, py: Python) -> PyResult<RwLockWriteGuard<'_, State>> {
        self.state.try_write().or_else(|_| {
            self.model.get().check_process("request")?;
            Ok(self.state.write_py_attached(py).unwrap_or_else(PoisonError::into_inner))
        })
    }

    fn ended(&self, ending: Result<Completed, Failed>) -> State {
        State::Ended(Some(ending.map(|done| Answer::new(done, &self.model.get().inner)).map_err(Error::from)))
    }

    /// Gives the lease back, if the request has ended.
    fn settle(&self, py: Python) -> PyResult<RwLockWriteGuard<'_, State>> {
        let mut state = self.write(py)?;
        *state = match std::mem::replace(&mut *state, State::Ended(None)) {
            State::Running(pending) if pending.is_done() => self.ended(pending.wait()),
            other => other,
        };
        Ok(state)
    }
}

#[pymethods]
impl Pending {
    /// Whether it ended in time.
    fn wait(&self, py: Python, seconds: f64) -> PyResult<bool> {
        let timeout = waiting::duration(seconds)?;
        let has_ended = self.read(py)?.ends_within(Duration::ZERO);
        if has_ended || timeout.is_zero() {
            return Ok(has_ended);
        }
        waiting::within(py, timeout, |time| self.state.read().unwrap_or_else(PoisonError::into_inner).ends_within(time))
    }

    /// Whether it has ended. If not, `token` arrives in the inbox when it does.
    fn poll(&self, py: Python, inbox: &Inbox, token: u64) -> PyResult<bool> {
        let mut state = self.write(py)?;
        let State::Running(pending) = &mut *state else { return Ok(true) };
        let Poll::Ready(ending) = Pin::new(pending).poll(&mut Context::from_waker(&inbox.waker(token))) else {
            return Ok(false);
        };
        *state = self.ended(ending);
        Ok(true)
    }

    /// In a forked child it does nothing.
    fn cancel(&self, py: Python) {
        if let Ok(State::Running(pending)) = self.read(py).as_deref() {
            pending.cancel();
        }
        drop(self.settle(py));
    }

    /// Once it has ended, this gives the answer once, or raises the failure each time.
    fn take_answer(&self, py: Python) -> PyResult<Answer> {
        let answer = match &mut *self.settle(py)? {
            State::Ended(Some(Err(error))) => Some(Err(error.clone())),
            State::Ended(answer) => answer.take(),
            State::Running(_) => None,
        };
        answer
            .unwrap_or_else(|| Err(bad_request("this request has not ended, or its result has already been taken")))
            .map_err(raise)
    }
}
