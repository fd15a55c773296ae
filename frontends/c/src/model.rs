use crate::array::{self, Array, Ports};
use crate::error::{Error, produce, required};
use crate::options::Recipe;
use crate::request::Request;
use std::ffi::{CStr, c_char};

pub struct Model {
    inner: infermux::Model,
    inputs: Ports,
    outputs: Ports,
    described_inputs: Vec<Array>,
    described_outputs: Vec<Array>,
}

impl Model {
    fn new(inner: infermux::Model) -> Box<Self> {
        let (inputs, outputs) = (array::ports(inner.inputs()), array::ports(inner.outputs()));
        let described = |ports: &Ports| ports.iter().map(Array::describing).collect();
        let (described_inputs, described_outputs) = (described(&inputs), described(&outputs));
        Box::new(Self { inner, inputs, outputs, described_inputs, described_outputs })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_compile(
    path: *const c_char,
    devices: *const c_char,
    options: *const *const c_char,
    model: *mut *mut Model,
) -> Option<Box<Error>> {
    crate::log::start();
    // SAFETY: each string is null, or ends in NUL.
    let string = |text: *const c_char| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    let compile = || {
        // SAFETY: the list is null, or ends in a null.
        let recipe = unsafe { Recipe::new(string(path).map(CStr::to_bytes)).with_each(options) }?;
        let compiled = recipe.compile(&string(devices).unwrap_or(c"MULTI").to_string_lossy())?;
        Ok(Box::into_raw(Model::new(compiled)))
    };
    // SAFETY: it is where the caller wants the model.
    unsafe { produce(model, compile) }
}

#[unsafe(no_mangle)]
extern "C" fn infermux_model_free(_: Option<Box<Model>>) {}

#[unsafe(no_mangle)]
extern "C" fn infermux_model_input(model: Option<&Model>, index: usize) -> Option<&Array> {
    model?.described_inputs.get(index)
}

#[unsafe(no_mangle)]
extern "C" fn infermux_model_output(model: Option<&Model>, index: usize) -> Option<&Array> {
    model?.described_outputs.get(index)
}

#[unsafe(no_mangle)]
extern "C" fn infermux_model_depth(model: Option<&Model>) -> usize {
    model.map_or(1, |model| model.inner.depth())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_model_request(model: Option<&Model>, request: *mut *mut Request) -> Option<Box<Error>> {
    let lend = || {
        let model = required(model, "the model")?;
        Ok(Box::into_raw(Request::new(model.inner.request()?, model.inputs.clone(), model.outputs.clone())))
    };
    // SAFETY: it is where the caller wants the request.
    unsafe { produce(request, lend) }
}
