use crate::array::{self, Array, Ports};
use crate::error::{Error, produce, required};
use crate::events::{self, Subscription};
use crate::options::Recipe;
use crate::request::{Context, Request};
use crate::request_options::{self, RequestOptions};
use crate::stats::Stats;
use crate::string_at;
use std::ffi::{CStr, c_char, c_void};
use std::ptr;

pub struct Model {
    pub inner: infermux::Model,
    /// After `inner`, whose drop delivers the events that are due.
    _events: Option<Subscription>,
    inputs: Ports,
    outputs: Ports,
    described_inputs: Vec<Array>,
    described_outputs: Vec<Array>,
}

impl Model {
    fn new(inner: infermux::Model, events: Option<Subscription>) -> Box<Self> {
        let (inputs, outputs) = (array::ports(inner.inputs()), array::ports(inner.outputs()));
        let described = |ports: &Ports| ports.iter().map(Array::describing).collect();
        let (described_inputs, described_outputs) = (described(&inputs), described(&outputs));
        Box::new(Self { inner, _events: events, inputs, outputs, described_inputs, described_outputs })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_compile(
    path: *const c_char,
    devices: *const c_char,
    options: *const *const c_char,
    model: *mut *mut Model,
) -> Option<Box<Error>> {
    // SAFETY: the arguments are the same.
    unsafe { infermux_compile_with_events(path, devices, options, None, ptr::null_mut(), model) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_compile_with_events(
    path: *const c_char,
    devices: *const c_char,
    options: *const *const c_char,
    on_event: Option<events::Callback>,
    context: *mut c_void,
    model: *mut *mut Model,
) -> Option<Box<Error>> {
    crate::log::start();
    // SAFETY: each string is null, or ends in NUL.
    let string = |text| unsafe { string_at(text) };
    let compile = || {
        // SAFETY: the list is null, or ends in a null.
        let mut recipe = unsafe { Recipe::new(string(path).map(CStr::to_bytes)).with_each(options) }?;
        let events = on_event.map(|callback| Subscription::new(callback, Context(context)));
        if let Some(events) = &events {
            recipe.options = events.add_to(recipe.options);
        }
        let compiled = recipe.compile(&string(devices).unwrap_or(c"MULTI").to_string_lossy())?;
        Ok(Box::into_raw(Model::new(compiled, events)))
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
extern "C" fn infermux_model_ready(model: Option<&Model>) -> bool {
    model.is_some_and(|model| model.inner.is_ready())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_model_request(model: Option<&Model>, request: *mut *mut Request) -> Option<Box<Error>> {
    // SAFETY: the arguments are the same.
    unsafe { infermux_model_request_with(model, ptr::null(), request) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_model_request_with(
    model: Option<&Model>,
    options: *const RequestOptions,
    request: *mut *mut Request,
) -> Option<Box<Error>> {
    let lend = || {
        let model = required(model, "the model")?;
        // SAFETY: the header asks for options that are null, or as large as they say.
        let lent = model.inner.request_with(&unsafe { request_options::read(options) }?)?;
        Ok(Box::into_raw(Request::new(lent, model.inputs.clone(), model.outputs.clone())))
    };
    // SAFETY: it is where the caller wants the request.
    unsafe { produce(request, lend) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_model_stats(model: Option<&Model>, stats: *mut *mut Stats) -> Option<Box<Error>> {
    let read = || Ok(Box::into_raw(Box::new(required(model, "the model")?.inner.stats()?.into())));
    // SAFETY: it is where the caller wants the statistics.
    unsafe { produce(stats, read) }
}

fn change_device(
    model: Option<&Model>,
    device: Option<&CStr>,
    change: fn(&infermux::Model, &str) -> infermux::Result<()>,
) -> Option<Box<Error>> {
    let change = || change(&required(model, "the model")?.inner, &required(device, "the device")?.to_string_lossy());
    change().err().map(|why| Error::new(&why))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_model_pause(model: Option<&Model>, device: *const c_char) -> Option<Box<Error>> {
    // SAFETY: the name is null, or ends in NUL.
    change_device(model, unsafe { string_at(device) }, infermux::Model::pause)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn infermux_model_resume(model: Option<&Model>, device: *const c_char) -> Option<Box<Error>> {
    // SAFETY: the name is null, or ends in NUL.
    change_device(model, unsafe { string_at(device) }, infermux::Model::resume)
}
