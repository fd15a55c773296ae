use crate::arena::Sizes;
use crate::library::ort;
use crate::model::Session;
use crate::provider::Lent;
use crate::run_options::RunOptions;
use crate::value::Value;
use infermux_sdk::{DType, Error, ErrorKind, LEFT_OUT, Request, Result, Slot, Stopper, error};
use ort_sys::OrtValue;
use std::ffi::c_char;
use std::ptr;
use std::sync::Arc;

/// One worker. It keeps its lists from run to run, so as not to allocate.
pub struct OrtSlot {
    session: Arc<Session>,
    /// Those of the inputs that the request gives.
    input_names: Vec<*const c_char>,
    output_names: Vec<*const c_char>,
    /// The inputs, then the outputs.
    values: Vec<Value>,
    handles: Vec<*mut OrtValue>,
    probes: Vec<f32>,
    /// False once an output that was to be written in place has had another shape than the model declares. ONNX Runtime
    /// allocates every output from then on.
    trusts_shapes: bool,
    sizes: Sizes,
    /// Missing only if there was no memory for them.
    options: Option<Arc<RunOptions>>,
}

// SAFETY: the names belong to the session, which the slot keeps alive, and the handles are used only during a run.
unsafe impl Send for OrtSlot {}

impl OrtSlot {
    pub(crate) fn new(session: Arc<Session>) -> Self {
        Self {
            input_names: Vec::new(),
            output_names: session.output_names.iter().map(|name| name.as_ptr()).collect(),
            values: Vec::new(),
            handles: Vec::new(),
            probes: vec![0.0; session.checks.probes()],
            trusts_shapes: true,
            sizes: Sizes::default(),
            options: RunOptions::new(session.runtime).ok().map(Arc::new),
            session,
        }
    }

    /// Fills `values`, and returns how many of their bytes are in ordinary memory.
    fn wrap(&mut self, request: &mut Request, in_place: bool) -> Result<usize> {
        let (session, runtime, mut ordinary_bytes) = (&*self.session, self.session.runtime, 0);
        self.values.clear();
        self.input_names.clear();
        for (index, (input, name)) in request.inputs.iter().zip(&session.input_names).enumerate() {
            let (shape, is_lent) = (input.shape(), input.blob::<Lent>().is_some());
            if index >= session.required_inputs && shape[..] == LEFT_OUT {
                continue;
            }
            ordinary_bytes += if is_lent { 0 } else { input.bytes().len() };
            self.input_names.push(name.as_ptr());
            self.values.push(match input.dtype() {
                DType::String => {
                    Value::of_strings(runtime, input).inspect(|_| request.copied_bytes += input.bytes().len() as u64)?
                }
                // SAFETY: the value is used only in this run, and the library does not write to inputs.
                dtype => unsafe { Value::over(session, dtype, &shape, input.bytes(), is_lent)? },
            });
        }
        let outputs = request.outputs.iter_mut().zip(&session.signature.outputs);
        for ((output, spec), &is_in_place) in outputs.zip(&session.is_in_place) {
            self.values.push(match spec.shape().filter(|_| in_place && is_in_place) {
                Some(shape) => {
                    let memory = ptr::from_mut(output.bytes_mut(shape)?);
                    let is_lent = output.blob::<Lent>().is_some();
                    ordinary_bytes += if is_lent { 0 } else { memory.len() };
                    // SAFETY: the value is used only in this run.
                    unsafe { Value::over(session, spec.dtype(), shape, memory, is_lent)? }
                }
                None => Value { runtime, handle: ptr::null_mut() },
            });
        }
        if !self.probes.is_empty() {
            let (count, start) = (self.probes.len(), self.probes.as_mut_ptr().cast());
            let memory = ptr::slice_from_raw_parts(start, size_of::<f32>() * count);
            // SAFETY: the value is used only in this run, during which the list is left alone.
            self.values.push(unsafe { Value::over(session, DType::F32, &[count], memory, false)? });
        }
        Ok(ordinary_bytes)
    }

    fn attempt(&mut self, request: &mut Request, in_place: bool, shrinks: bool) -> Result<()> {
        let mut ordinary_bytes = self.wrap(request, in_place)?;
        let (session, runtime) = (&*self.session, self.session.runtime);
        self.handles.clear();
        self.handles.extend(self.values.iter().map(|value| value.handle));
        let (inputs, outputs) = self.handles.split_at_mut(self.input_names.len());
        let (input_names, output_names) = (self.input_names.as_ptr(), self.output_names.as_ptr());
        let turn = session.take_turn();
        // SAFETY: each list is as long as its names, and a session may be run by several threads at once.
        unsafe {
            ort!(
                runtime,
                Run(
                    session.handle.0,
                    self.options.as_ref().map_or(ptr::null(), |options| options.handle(shrinks)),
                    input_names,
                    inputs.as_ptr().cast(),
                    inputs.len(),
                    output_names,
                    outputs.len(),
                    outputs.as_mut_ptr()
                )
            )?;
        }
        drop(turn);

        let allocated =
            outputs.iter().zip(&self.values[inputs.len()..]).enumerate().filter(|(_, (_, ours))| ours.handle.is_null());
        let allocated: Vec<_> = allocated.map(|(index, (&handle, _))| (index, Value { runtime, handle })).collect();
        session.checks.after(&self.probes)?;
        if !allocated.is_empty() {
            // An output may be an input, or another output, passed through.
            let given = self.values.iter().filter(|value| !value.handle.is_null());
            let addresses: Vec<_> = given.chain(allocated.iter().map(|(_, value)| value)).map(Value::address).collect();
            for (index, value) in allocated {
                let address = value.address();
                let alone = addresses.iter().filter(|&&other| other == address).count() == 1;
                let given = value.give(session, &mut request.outputs[index], alone)?;
                ordinary_bytes += given.bytes;
                request.copied_bytes += if given.was_copied { given.bytes as u64 } else { 0 };
            }
        }
        if session.copies_ordinary_memory() {
            request.copied_bytes += ordinary_bytes as u64;
        }
        Ok(())
    }
}

impl Slot for OrtSlot {
    fn run(&mut self, request: &mut Request) -> Result<()> {
        self.session.checks.before(request.inputs)?;
        let bytes = request.inputs.iter().map(|input| input.bytes().len()).sum();
        let shrinks = self.sizes.call_for_shrinking(bytes);
        let mut result = self.attempt(request, self.trusts_shapes, shrinks);
        // A build that has no arena refuses those options.
        if shrinks && result.as_ref().is_err_and(|why| why.kind() != ErrorKind::Exhausted) {
            result = self.attempt(request, self.trusts_shapes, false);
        }
        // A size that is computed from an input's values can still differ from the declared one.
        if self.trusts_shapes
            && self.session.is_in_place.contains(&true)
            && result.as_ref().is_err_and(|why| why.kind() == ErrorKind::BadRequest && is_about_operands(why))
        {
            result = self.attempt(request, false, false);
            self.trusts_shapes = result.is_err();
        }
        self.values.clear();
        result.map_err(|why| match why.kind() {
            ErrorKind::Exhausted => {
                self.sizes.shrink_next();
                why.about("out of memory")
            }
            ErrorKind::BadRequest if !is_about_operands(&why) => error!(Transient, "{why}"),
            // A provider reports its own limits as it does a bad input, so another device gets to try.
            ErrorKind::BadRequest if self.session.provider.is_some() => error!(Unsupported, "{why}"),
            _ => why,
        })
    }

    fn stopper(&self) -> Option<Arc<dyn Stopper>> {
        Some(self.options.clone()?)
    }
}

/// ONNX Runtime gives one code to a node that finds fault with its operands, and to a failure of its own.
fn is_about_operands(why: &Error) -> bool {
    const WORDS: &str = "axes axis bound broadcast dim empty expect false index indices input invalid length match must \
        negative positive range rank shape should size zero";
    let message = why.to_string().to_lowercase();
    let cause = message.rsplit("status message:").next().unwrap_or_default();
    WORDS.split(' ').any(|word| cause.contains(word))
}
