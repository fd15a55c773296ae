use crate::array::{Array, Ports};
use crate::c_string;
use crate::error::{Error, bad_request};
use crate::frame::Placement;
use infermux::{Completed, Failed, Tensor};
use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

/// `InfermuxResult`, and then what it points to.
#[repr(C)]
pub struct Outcome {
    error: Option<Box<Error>>,
    device: *const c_char,
    simulated: bool,
    attempts: u32,
    copied_bytes: u64,
    output_count: usize,
    outputs: *const *const Array,
    batch_size: usize,
    devices: *const c_char,
    precision: *const c_char,
    _owners: ([CString; 3], Vec<*const Array>, Vec<Array>, Ports, Option<Completed>),
}

fn arrays(done: &Completed, ports: &Ports) -> infermux::Result<Vec<Array>> {
    let array = |(index, port)| {
        let tensor = done.output_tensor(index)?;
        Ok(Array::holding(port, tensor.shape(), ptr::from_ref(tensor.bytes()).cast_mut()))
    };
    ports.iter().enumerate().map(array).collect()
}

impl Outcome {
    pub fn share(&mut self, output: usize) -> infermux::Result<Arc<Tensor>> {
        self._owners
            .4
            .as_mut()
            .ok_or_else(|| bad_request("the result is an error, and has no outputs"))?
            .share_output(output)
    }

    pub fn new(answer: Result<Completed, Failed>, ports: Ports) -> Box<Self> {
        let attempts = answer.as_ref().map_or_else(Failed::attempts, Completed::attempts);
        let (arrays, done, error) = match answer.and_then(|done| Ok((arrays(&done, &ports)?, done))) {
            Ok((arrays, done)) => (arrays, Some(done), None),
            Err(failed) => (Vec::new(), None, Some(Error::new(failed.error()))),
        };
        let device = c_string(done.as_ref().map_or("", Completed::device));
        let devices = c_string(Vec::from_iter(done.iter().flat_map(Completed::devices)).join(","));
        let precision =
            c_string(done.as_ref().and_then(Completed::precision).map_or(String::new(), |it| it.to_string()));
        let pointers: Vec<_> = arrays.iter().map(ptr::from_ref).collect();
        Box::new(Self {
            error,
            device: device.as_ptr(),
            simulated: done.as_ref().is_some_and(Completed::is_simulated),
            attempts,
            copied_bytes: done.as_ref().map_or(0, Completed::copied_bytes),
            output_count: pointers.len(),
            outputs: pointers.as_ptr(),
            batch_size: done.as_ref().map_or(0, Completed::batch_size),
            devices: devices.as_ptr(),
            precision: precision.as_ptr(),
            _owners: ([device, devices, precision], pointers, arrays, ports, done),
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn infermux_result_placement(
    result: Option<&Outcome>,
    index: usize,
    placement: Option<&mut MaybeUninit<Placement>>,
) -> bool {
    let Some(Outcome { _owners: (.., Some(done)), .. }) = result else { return false };
    let found = done.placement(index).map(|found| Placement { scale: found.scale, offset: found.offset });
    found.zip(placement).map(|(found, placement)| placement.write(found)).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn infermux_result_free(_: Option<Box<Outcome>>) {}
