use crate::array::{Array, Ports};
use crate::error::{Error, bad_request, produce, required};
use crate::frame::Frame;
use crate::result::Outcome;
use infermux::MAX_RANK;
use infermux::{DType, ErrorKind};
use std::ffi::c_void;
use std::time::Duration;
use std::{ptr, slice};

pub struct Request {
    pub inner: infermux::Request,
    inputs: Ports,
    outputs: Ports,
    lent: Vec<Option<Array>>,
}

pub struct Pending {
    inner: infermux::Pending,
    outputs: Ports,
}

/// An application's pointer for its callback.
pub struct Context(pub *mut c_void);
// SAFETY: the header says that callbacks come on other threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Request {
    pub fn new(inner: infermux::Request, inputs: Ports, outputs: Ports) -> Box<Self> {
        Box::new(Self { inner, lent: inputs.iter().map(|_| None).collect(), inputs, outputs })
    }

    fn lend(&mut self, index: usize, shape: Option<&[i64]>) -> infermux::Result<&mut Array> {
        let missing = || bad_request(format_args!("there is no input {index}: the model has {}", self.inputs.len()));
        let port = self.inputs.get(index).ok_or_else(missing)?;
        let (name, spec) = (port.spec.name(), &port.spec);
        if spec.dtype() == DType::String {
            let message = format_args!("input {name:?} holds strings, so there is no buffer to lend for it");
            return Err(infermux::Error::new(ErrorKind::Unsupported, message));
        }
        let sizes = match shape {
            Some(shape) => shape.iter().map(|&size| usize::try_from(size).ok()).collect(),
            None => spec.shape().map(Vec::from),
        };
        let sizes =
            sizes.ok_or_else(|| bad_request(format_args!("input {name:?} is {spec}: give each of its sizes")))?;
        let data = self.inner.input_bytes_mut(index, &sizes)?;
        Ok(self.lent[index].insert(Array::holding(port, &sizes, data)))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_request_input(
    request: Option<&mut Request>,
    index: usize,
    shape: *const i64,
    rank: usize,
    input: *mut *mut Array,
) -> Option<Box<Error>> {
    let lend = || {
        if !shape.is_null() && rank > MAX_RANK {
            return Err(bad_request(format_args!("the rank is {}, and the limit is {MAX_RANK}", rank as isize)));
        }
        // SAFETY: a shape has `rank` sizes.
        let shape = (!shape.is_null()).then(|| unsafe { slice::from_raw_parts(shape, rank) });
        required(request, "the request")?.lend(index, shape).map(ptr::from_mut)
    };
    // SAFETY: it is where the caller wants the array.
    unsafe { produce(input, lend) }
}

#[unsafe(no_mangle)]
extern "C" fn infermux_request_set_zeroing(request: Option<&mut Request>, zeroing: bool) {
    if let Some(request) = request {
        request.inner.set_zeroing(zeroing);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_request_set_frame(
    request: Option<&mut Request>,
    index: usize,
    frame: Option<&Frame>,
) -> Option<Box<Error>> {
    let set = || {
        // SAFETY: the header asks for pixels where the frame says.
        let frame = unsafe { required(frame, "the frame")?.view() }?;
        let request = required(request, "the request")?;
        if request.lent.get(index).is_some_and(Option::is_some) {
            return Err(bad_request(format_args!(
                "input {index} has been lent as an array, and cannot be a frame too"
            )));
        }
        request.inner.set_frame(index, &frame)
    };
    set().err().map(|why| Error::new(&why))
}

#[unsafe(no_mangle)]
extern "C" fn infermux_request_use_output(
    request: Option<&mut Request>,
    index: usize,
    result: Option<&mut Outcome>,
    output: usize,
) -> Option<Box<Error>> {
    let set =
        || required(request, "the request")?.inner.set_input(index, required(result, "the result")?.share(output)?);
    set().err().map(|why| Error::new(&why))
}

#[unsafe(no_mangle)]
extern "C" fn infermux_request_free(_: Option<Box<Request>>) {}

#[unsafe(no_mangle)]
extern "C" fn infermux_request_start(request: Option<Box<Request>>) -> Option<Box<Pending>> {
    request.map(|request| Box::new(Pending { inner: request.inner.start(), outputs: request.outputs }))
}

#[unsafe(no_mangle)]
extern "C" fn infermux_pending_wait(pending: Option<Box<Pending>>) -> Box<Outcome> {
    match required(pending, "the pending request") {
        Ok(pending) => Outcome::new(pending.inner.wait(), pending.outputs),
        Err(error) => Outcome::new(Err(error.into()), Ports::default()),
    }
}

#[unsafe(no_mangle)]
extern "C" fn infermux_pending_wait_timeout(pending: Option<&Pending>, milliseconds: u64) -> bool {
    pending.is_none_or(|pending| pending.inner.wait_timeout(Duration::from_millis(milliseconds)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_pending_on_done(
    pending: Option<Box<Pending>>,
    callback: Option<unsafe extern "C" fn(*mut c_void, Box<Outcome>)>,
    context: *mut c_void,
) {
    let (Some(callback), context) = (callback, Context(context)) else { return };
    let call = move |outcome| {
        let context = &context;
        // SAFETY: the application gave this context for this callback.
        unsafe { callback(context.0, outcome) }
    };
    match pending.map(|pending| *pending) {
        Some(Pending { inner, outputs }) => inner.on_done(move |answer| call(Outcome::new(answer, outputs))),
        None => call(infermux_pending_wait(None)),
    }
}

#[unsafe(no_mangle)]
extern "C" fn infermux_pending_cancel(pending: Option<&Pending>) {
    pending.inspect(|pending| pending.inner.cancel());
}

#[unsafe(no_mangle)]
extern "C" fn infermux_pending_free(_: Option<Box<Pending>>) {}
