use crate::engine::{Engine, Filling, Lease, Submission, Ticket};
use crate::{Completed, Failed, Pending, TensorKey};
use infermux_runtime::{DeviceTensor, Tensor, device_tensor};
use infermux_sched::DeviceSet;
use infermux_types::{Element, Location, Result, TensorSpec, bail, text};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A request that is being filled. Starting it consumes it, so its buffers cannot be touched in flight.
///
/// A lent buffer holds whatever an earlier request left in it: write all of it.
///
/// ```no_run
/// # use infermux_multi as infermux;
/// # fn f(model: infermux::Model) -> infermux_types::Result<()> {
/// let mut request = model.request()?;
/// request.input_mut_shaped::<i64>("ids", &[1, 3])?.copy_from_slice(&[101, 7592, 102]);
/// request.set_deadline(std::time::Duration::from_millis(50));
/// let done = request.run()?;
/// # Ok(()) }
/// ```
pub struct Request(Submission);

/// Exporters differ on whether a number is a scalar, and ONNX Runtime takes either.
fn is_scalar_in_one_element(spec: &TensorSpec, shape: &[usize]) -> bool {
    spec.dims().is_some_and(<[_]>::is_empty) && shape.iter().all(|&size| size == 1)
}

#[inline]
fn check(engine: &Engine, kind: &str, spec: &TensorSpec, shape: &[usize], dtype: infermux_types::DType) -> Result<()> {
    let (name, file) = (spec.name(), &engine.interface().name);
    let verb = if kind == "input" { "takes" } else { "gives" };
    if dtype != spec.dtype() {
        bail!(BadRequest, "{kind} {name:?} has type {dtype}, but {file} {verb} {}", spec.dtype());
    }
    if !spec.accepts(shape) && !is_scalar_in_one_element(spec, shape) {
        bail!(BadRequest, "{kind} {name:?} has shape {shape:?}, but {file} {verb} {}", spec.dims_text());
    }
    Ok(())
}

impl Request {
    #[inline]
    pub(crate) fn new(engine: &Arc<Engine>, allowed: DeviceSet) -> Self {
        Self(Submission {
            lease: Lease::new(engine, allowed),
            allowed,
            deadline: engine.options.deadline,
            own_outputs: Vec::new(),
        })
    }

    /// The lent buffer of an input whose shape is fixed.
    #[inline]
    pub fn input_mut<T: Element>(&mut self, input: impl TensorKey) -> Result<&mut [T]> {
        self.lend(input, None, |spec| spec.dtype().expect::<T>())?.data_mut()
    }

    /// The lent buffer of an input, in this shape.
    pub fn input_mut_shaped<T: Element>(&mut self, input: impl TensorKey, shape: &[usize]) -> Result<&mut [T]> {
        self.lend(input, Some(shape), |spec| spec.dtype().expect::<T>())?.data_mut()
    }

    /// The same as bytes, for code that learns the element type at run time.
    pub fn input_bytes_mut(&mut self, input: impl TensorKey, shape: &[usize]) -> Result<&mut [u8]> {
        self.lend(input, Some(shape), |_| Ok(())).map(Tensor::bytes_mut)
    }

    #[inline]
    fn lend(
        &mut self,
        key: impl TensorKey,
        shape: Option<&[usize]>,
        check_type: impl Fn(&TensorSpec) -> Result<()>,
    ) -> Result<&mut Tensor> {
        let (inputs, domain, engine) = self.0.lease.inputs_mut();
        engine.process.check()?;
        let (index, spec) = engine.interface().input(key)?;
        check_type(spec).map_err(|why| why.about(format_args!("input {:?}", spec.name())))?;
        shape.map(|shape| check(engine, "input", spec, shape, spec.dtype())).transpose()?;
        let Some(shape) = shape.or(spec.shape()) else {
            bail!(BadRequest, "input {:?} is {spec}: give its shape, with input_mut_shaped", spec.name());
        };
        let input = &mut inputs.each[index];
        // Asked for again, it stays where it is: the application may still have the first address.
        if input.filling != Filling::Now || input.lent.shape() != shape {
            engine.lend_buffer(domain, index, &mut input.lent, spec.dtype(), shape)?;
        }
        (input.own, input.filling) = (None, Filling::Now);
        Ok(&mut input.lent)
    }

    /// Uses the application's own tensor as an input. A device that cannot read it where it lies gets a copy, which
    /// the result counts. Pass an `Arc` to keep the tensor.
    pub fn set_input(&mut self, input: impl TensorKey, tensor: impl Into<Arc<Tensor>>) -> Result<()> {
        let ((inputs, _, engine), tensor) = (self.0.lease.inputs_mut(), tensor.into());
        let (index, spec) = engine.interface().input(input)?;
        check(engine, "input", spec, tensor.shape(), tensor.dtype())?;
        inputs.each[index].own = Some(tensor);
        Ok(())
    }

    /// Uses a tensor in a device's own memory as an input. The request then runs only on devices that can read it
    /// there: nothing is copied, and it does not fail over to others.
    pub fn set_device_input(&mut self, input: impl TensorKey, tensor: DeviceTensor) -> Result<()> {
        let location = tensor.location();
        let able = self.able(&format!("read {location}"), |own| own == location)?;
        self.set_input(input, device_tensor::unwrap(tensor))?;
        self.0.allowed = able;
        Ok(())
    }

    /// Leaves an output in the memory of the device that computes it, for [`Completed::take_device_output`]. The
    /// request then runs only on devices that have such memory.
    pub fn keep_on_device(&mut self, output: impl TensorKey) -> Result<()> {
        let index = self.0.lease.engine.interface().output(output)?.0;
        self.0.allowed = self.able("keep an output in memory of its own", |_| true)?;
        self.0.own_outputs.retain(|(other, _)| *other != index);
        self.0.lease.inputs_mut().0.outputs_on_device.push(index);
        Ok(())
    }

    /// Those of the request's devices whose own memory is `suitable`, if there are any.
    fn able(&self, task: &str, suitable: impl Fn(Location) -> bool) -> Result<DeviceSet> {
        let members = &self.0.lease.engine.members;
        let allowed = || (0..members.len()).filter(|&index| self.0.allowed.has(index));
        let suited = || allowed().filter(|&index| members[index].device.location.is_some_and(&suitable));
        let able: DeviceSet = suited().filter(|&index| members[index].isolator.is_none()).collect();
        let labels = |among: DeviceSet| text::list(among.iter().map(|index| &members[index].label));
        match (able.is_empty(), suited().next()) {
            (false, _) => Ok(able),
            (true, None) => {
                bail!(Unsupported, "none of this request's devices can {task}: {}", labels(allowed().collect()))
            }
            (true, Some(_)) => bail!(
                Unsupported,
                "{} cannot {task} with isolate=true: a device pointer means nothing in another process",
                labels(suited().collect())
            ),
        }
    }

    /// Has an output written into the application's own tensor, which [`Completed::take_output`] gives back. Where
    /// that takes a copy, the result counts it. A tensor too small for a dynamic output is given new memory.
    pub fn set_output(&mut self, output: impl TensorKey, tensor: Tensor) -> Result<()> {
        let engine = &self.0.lease.engine;
        let (index, spec) = engine.interface().output(output)?;
        check(engine, "output", spec, tensor.shape(), tensor.dtype())?;
        self.0.own_outputs.retain(|(other, _)| *other != index);
        self.0.own_outputs.push((index, tensor));
        self.0.lease.inputs_mut().0.outputs_on_device.retain(|other| *other != index);
        Ok(())
    }

    /// Accepts, as this request's inputs, whatever an earlier request left in the lent buffers. Returns false, and
    /// does nothing, if they are new. A benchmark fills each buffer once this way.
    pub fn reuse_inputs(&mut self) -> bool {
        let (inputs, _, engine) = self.0.lease.inputs_mut();
        let inputs = &mut inputs.each[..engine.interface().required_inputs().len()];
        let all_filled = inputs.iter().all(|input| input.filling != Filling::Never);
        if all_filled {
            inputs.iter_mut().for_each(|input| input.filling = Filling::Now);
        }
        all_filled
    }

    /// Makes it fail with `Expired` if it has not finished this long after its start.
    pub fn set_deadline(&mut self, deadline: Duration) {
        self.0.deadline = Some(deadline);
    }

    /// Starts it. Whatever goes wrong from here on arrives through the [`Pending`].
    ///
    /// A model of fixed shapes that takes under 10 µs, which is less than waking a thread, may run during this call,
    /// which then gives way to other callers for at most a millisecond.
    #[inline]
    pub fn start(self) -> Pending {
        self.submit(None, false).0
    }

    /// Starts it and waits. Where the device cannot hang and there is no deadline, it runs on this thread.
    #[inline]
    pub fn run(self) -> Result<Completed, Failed> {
        self.submit(None, true).0.wait()
    }

    /// As [`run`](Self::run), but leaves the waiting, if there is any, to the caller.
    #[doc(hidden)]
    pub fn start_here(self) -> Pending {
        self.submit(None, true).0
    }

    /// Also returns whether it took the place of `replaces`.
    pub(crate) fn submit(mut self, replaces: Option<Ticket>, blocking: bool) -> (Pending, bool) {
        let (engine, completion) = (self.0.lease.engine.clone(), self.0.lease.completion().clone());
        if let left_out @ [_, ..] = &engine.interface().left_out[..] {
            let optional = self.0.lease.inputs_mut().0.each.iter_mut().rev().zip(left_out.iter().rev());
            for (input, left_out) in optional.filter(|(input, _)| input.filling != Filling::Now) {
                input.own.get_or_insert_with(|| left_out.clone());
            }
        }
        let unset =
            self.0.lease.inputs().each.iter().position(|input| input.own.is_none() && input.filling != Filling::Now);
        let (ticket, replaced) = match unset {
            _ if engine.process.forked() => (None, false),
            Some(index) => {
                let name = engine.interface().signature.inputs[index].name();
                engine.refuse(self.0.lease, infermux_types::error!(BadRequest, "input {name:?} was not set"));
                (None, false)
            }
            None => engine.submit(self.0, replaces, blocking),
        };
        (Pending::new(engine, ticket, completion), replaced)
    }

    pub(crate) fn belongs_to(&self, engine: &Arc<Engine>) -> bool {
        Arc::ptr_eq(&self.0.lease.engine, engine)
    }

    pub(crate) fn refuse(self, error: infermux_types::Error) -> Failed {
        Failed::new(error, Some(self.0.lease), 0)
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Request({})", self.0.lease.engine.interface().name)
    }
}
