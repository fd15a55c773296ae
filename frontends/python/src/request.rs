//! One request, from lending to its end. Each array over a lent buffer holds this object, and so the lease.

use crate::answer::{Answer, Hold};
use crate::dlpack::DeviceTensor;
use crate::inbox::Inbox;
use crate::model::Model;
use crate::{arrays, bad_request, raise, waiting};
use infermux::{Completed, Failed, Frame, Pending, Tensor};
use numpy::PyArray3;
use pyo3::prelude::*;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::task::{Context, Poll};
use std::time::Duration;

#[pyclass(frozen, module = "infermux._native")]
pub struct Request {
    /// No Python code runs under this lock, and whoever holds it without the GIL gives it up before taking the GIL.
    state: RwLock<State>,
    copied_bytes: AtomicU64,
    model: Py<Model>,
}

enum State {
    /// With the inputs that have been lent, and their shapes. Another shape could move the buffer from under an array.
    Filling(infermux::Request, Vec<(usize, Vec<usize>)>),
    Running(Pending),
    Ended(Result<Hold, Failed>),
    Changing,
}

impl Request {
    pub fn new(model: &Bound<Model>, request: infermux::Request) -> Self {
        let state = RwLock::new(State::Filling(request, Vec::new()));
        Self { state, copied_bytes: 0.into(), model: model.clone().unbind() }
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn fill<T>(
        &self,
        edit: impl FnOnce(&mut infermux::Request, &mut Vec<(usize, Vec<usize>)>) -> infermux::Result<T>,
    ) -> PyResult<T> {
        let result = match &mut *self.write() {
            State::Filling(request, lent) => edit(request, lent),
            _ => Err(bad_request("this request has been started: get another from model.request()")),
        };
        result.map_err(raise)
    }

    fn begin(&self, start: impl FnOnce(infermux::Request) -> Pending) -> infermux::Result<()> {
        let mut state = self.write();
        match std::mem::replace(&mut *state, State::Changing) {
            State::Filling(request, _) => *state = State::Running(start(request)),
            other => {
                *state = other;
                return Err(bad_request("this request has been started already"));
            }
        }
        if let copied @ 1.. = self.copied_bytes.load(SeqCst) {
            self.model.get().inner.count_copied(copied);
        }
        Ok(())
    }

    fn has_ended_within(&self, time: Duration) -> bool {
        if let State::Running(pending) = &*self.read() { pending.wait_timeout(time) } else { true }
    }
}

fn ended(answer: Result<Completed, Failed>) -> State {
    State::Ended(answer.map(Hold::new))
}

#[pymethods]
impl Request {
    /// The address of an input's buffer, which is valid while this object lives.
    fn lend(&self, index: usize, shape: Vec<usize>, zero: bool, for_copy: bool) -> PyResult<usize> {
        self.fill(|request, lent| {
            let earlier = lent.iter().find(|(other, _)| *other == index);
            if let Some((_, earlier)) = earlier.filter(|(_, earlier)| *earlier != shape) {
                let model = &self.model.get().inner;
                let name = model.inputs().iter().chain(model.optional_inputs()).nth(index).map_or("", |it| it.name());
                return Err(bad_request(format_args!("input {name:?} has shape {earlier:?} already, not {shape:?}")));
            }
            request.set_zeroing(zero);
            let bytes = request.input_bytes_mut(index, &shape)?;
            if earlier.is_none() {
                lent.push((index, shape));
            }
            self.copied_bytes.fetch_add(if for_copy { bytes.len() as u64 } else { 0 }, SeqCst);
            Ok(bytes.as_mut_ptr().expose_provenance())
        })
    }

    fn set_strings(&self, index: usize, shape: Vec<usize>, strings: Vec<String>) -> PyResult<()> {
        self.fill(|request, _| {
            let tensor = Tensor::from_strings(&shape, &strings)?;
            let bytes = tensor.bytes().len() as u64;
            request.set_input(index, tensor).inspect(|()| _ = self.copied_bytes.fetch_add(bytes, SeqCst))
        })
    }

    /// `chroma` is NV12's second plane. Other threads run meanwhile.
    fn set_frame(
        &self,
        index: usize,
        color: &str,
        pixels: &Bound<PyArray3<u8>>,
        chroma: Option<&Bound<PyArray3<u8>>>,
    ) -> PyResult<()> {
        let name = || self.model.get().inner.inputs().get(index).map_or("", |spec| spec.name());
        let frame = arrays::plane(pixels).and_then(|first| match chroma {
            Some(chroma) => Frame::of_planes(first, arrays::plane(chroma)?),
            None => Frame::of_plane(color.parse()?, first),
        });
        let frame = frame.map_err(|why| raise(why.about(format_args!("input {:?}", name()))))?;
        let set = || match &mut *self.write() {
            State::Filling(_, lent) if lent.iter().any(|(other, _)| *other == index) => Err(bad_request(format_args!(
                "input {:?} has been lent as an array, and cannot be a frame too",
                name()
            ))),
            State::Filling(request, _) => request.set_frame(index, &frame),
            _ => Err(bad_request("this request has been started: get another from model.request()")),
        };
        pixels.py().detach(set).map_err(raise)
    }

    fn set_device_input(&self, index: usize, tensor: &DeviceTensor) -> PyResult<()> {
        self.fill(|request, _| request.set_device_input(index, tensor.0.clone()))
    }

    fn keep_on_device(&self, index: usize) -> PyResult<()> {
        self.fill(|request, _| request.keep_on_device(index))
    }

    fn set_deadline(&self, seconds: f64) -> PyResult<()> {
        let deadline = waiting::duration(seconds)?;
        self.fill(|request, _| {
            request.set_deadline(deadline);
            Ok(())
        })
    }

    fn start(&self) -> PyResult<()> {
        self.begin(infermux::Request::start).map_err(raise)
    }

    /// Starts it, and never on this thread.
    fn start_elsewhere(&self) -> PyResult<()> {
        self.begin(infermux::Request::start_elsewhere).map_err(raise)
    }

    /// Starts it, and cancels `older` if that is still waiting for a device. Returns whether it did.
    fn start_in_place_of(&self, older: &Self) -> PyResult<bool> {
        let mut has_replaced = false;
        let started = self.begin(|request| match &*older.read() {
            State::Running(older) => {
                let (pending, replaced) = request.start_in_place_of(older);
                has_replaced = replaced;
                pending
            }
            _ => request.start(),
        });
        started.map(|()| has_replaced).map_err(raise)
    }

    /// Starts it, on this thread if its device allows.
    fn start_here(&self, py: Python) -> PyResult<()> {
        let callers = &self.model.get().callers;
        let started = py.detach(|| {
            callers.fetch_add(1, SeqCst);
            let started = self.begin(infermux::Request::start_here);
            callers.fetch_sub(1, SeqCst);
            started
        });
        started.map_err(raise)
    }

    /// Whether it ended in time.
    fn wait(&self, py: Python, seconds: f64) -> PyResult<bool> {
        let timeout = waiting::duration(seconds)?;
        match self.has_ended_within(Duration::ZERO) {
            false if !timeout.is_zero() => waiting::in_slices(py, timeout, |slice| self.has_ended_within(slice)),
            has_ended => Ok(has_ended),
        }
    }

    /// Whether it has ended. If not, `token` arrives in the inbox when it does.
    fn poll(&self, inbox: &Inbox, token: u64) -> bool {
        let mut state = self.write();
        let State::Running(pending) = &mut *state else { return true };
        let Poll::Ready(answer) = Pin::new(pending).poll(&mut Context::from_waker(&inbox.waker(token))) else {
            return false;
        };
        *state = ended(answer);
        true
    }

    fn cancel(&self) {
        if let State::Running(pending) = &*self.read() {
            pending.cancel();
        }
    }

    /// Only once it has ended.
    fn answer(&self) -> PyResult<Answer> {
        let mut state = self.write();
        *state = match std::mem::replace(&mut *state, State::Changing) {
            State::Running(pending) if pending.is_done() => ended(pending.wait()),
            other => other,
        };
        let answer = match &*state {
            State::Ended(Ok(hold)) => Ok(hold.answer(self.copied_bytes.load(SeqCst), self.model.get().inner.inputs())),
            State::Ended(Err(failed)) => Err(failed.error().clone()),
            _ => Err(bad_request("this request has not ended")),
        };
        drop(state);
        answer.map_err(raise)
    }
}
