use crate::c_string;
use crate::error::{Error, produce, required};
use crate::model::Model;
use crate::request::Request;
use std::ffi::{CString, c_char};

/// `InfermuxTuning`, and then what it points to.
#[repr(C)]
pub struct Tuning {
    table: *const c_char,
    _text: CString,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_model_tune(
    model: Option<&Model>,
    samples: *const Option<Box<Request>>,
    count: usize,
    tuning: *mut *mut Tuning,
) -> Option<Box<Error>> {
    // SAFETY: the list is null or has so many requests, which the caller gives up.
    let samples = Vec::from_iter((0..count).filter(|_| !samples.is_null()).map(|at| unsafe { samples.add(at).read() }));
    let tune = || {
        let mut tuner = required(model, "the model")?.inner.tuner();
        samples.into_iter().try_for_each(|sample| tuner.add_sample(required(sample, "a sample")?.inner))?;
        let text = c_string(tuner.run(|_| true)?);
        Ok(Box::into_raw(Box::new(Tuning { table: text.as_ptr(), _text: text })))
    };
    // SAFETY: it is where the caller wants the table.
    unsafe { produce(tuning, tune) }
}

#[unsafe(no_mangle)]
extern "C" fn infermux_tuning_free(_: Option<Box<Tuning>>) {}
