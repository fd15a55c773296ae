use super::hold::Hold;
use super::{Completed, Failed, Pending, RequestOptions, TensorKey};
use crate::buffers::{Filling, Lease};
use crate::dispatch::Submission;
use crate::loading::{LoadedModel, Need};
use crate::setup::{Description, Interface, Policy};
use crate::workers::Reading;
use infermux_runtime::{DeviceTensor, Tensor, device_tensor};
use infermux_sched::{CandidateId, CandidateSet, RequestId};
use infermux_types::{Element, Location, Result, TensorSpec, bail};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A request that is being filled. Starting it consumes it, so its buffers cannot be touched in flight.
///
/// A lent buffer starts as zeros, unless [`set_zeroing`](Self::set_zeroing) turns that off. Asking for an input again,
/// in the same shape, gives the same buffer with what has been written to it.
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
pub struct Request {
    pub(super) submission: Submission,
    pub(super) hold: Hold,
    zeroing: bool,
    pub(super) waits_for_memory: bool,
    on_calling_thread: Option<bool>,
}

/// Exporters differ on whether a number is a scalar, and ONNX Runtime takes either.
fn is_scalar_in_one_element(spec: &TensorSpec, shape: &[usize]) -> bool {
    spec.dims().is_some_and(<[_]>::is_empty) && shape.iter().all(|&size| size == 1)
}

#[inline]
fn check(
    model: &Description,
    kind: &str,
    spec: &TensorSpec,
    shape: &[usize],
    dtype: infermux_types::DType,
) -> Result<()> {
    let name = spec.name();
    let file = &model.interface().name;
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
    pub(super) fn new(model: &Arc<LoadedModel>, allowed: CandidateSet) -> Self {
        let lent_from = model.has_several_memories.then(|| model.dispatch.lend(allowed));
        let submission = Submission {
            lease: Lease::new(&model.lender, lent_from.unwrap_or_default()),
            allowed,
            is_pinned: allowed != CandidateSet::ALL,
            deadline: model.described().options.deadline,
            own_outputs: Vec::new(),
            may_run_here: !model.described().has_loops,
        };
        let hold = Hold { model: model.clone(), lent_from };
        Self { submission, hold, zeroing: true, waits_for_memory: true, on_calling_thread: None }
    }

    /// Applies the options that are set. Choose a device before you ask for buffers, so that they are that device's.
    #[inline]
    pub fn set_options(&mut self, options: &RequestOptions) -> Result<()> {
        let RequestOptions { deadline, device, zeroing, wait_for_memory, on_calling_thread } = options;
        device.as_deref().map(|device| self.pin(device)).transpose()?;
        self.submission.deadline = deadline.or(self.submission.deadline);
        self.zeroing = zeroing.unwrap_or(self.zeroing);
        self.waits_for_memory = wait_for_memory.unwrap_or(self.waits_for_memory);
        self.on_calling_thread = on_calling_thread.or(self.on_calling_thread);
        Ok(())
    }

    fn pin(&mut self, device: &str) -> Result<()> {
        let model = self.hold.model.described();
        model.process.check()?;
        let earlier = self.submission.allowed;
        let allowed: CandidateSet = model.find(device)?.iter().filter(|&id| earlier.has(id)).collect();
        if allowed.is_empty() {
            bail!(
                BadRequest,
                "the request cannot go to {device}: it is already restricted to {}",
                model.labels(earlier)
            );
        }
        self.submission.allowed = allowed;
        self.submission.is_pinned = true;
        if allowed != earlier
            && self.is_untouched()
            && let Some(home) = self.hold.lent_from
        {
            self.hold.model.dispatch.unlend(home);
            self.move_to(self.hold.model.dispatch.lend(allowed));
        }
        Ok(())
    }

    /// Sets [`RequestOptions::zeroing`], for the buffers that are lent from now on.
    #[inline]
    pub fn set_zeroing(&mut self, zeroing: bool) {
        self.zeroing = zeroing;
    }

    /// The lent buffer of an input whose shape is fixed.
    #[inline]
    pub fn input_mut<T: Element>(&mut self, input: impl TensorKey) -> Result<&mut [T]> {
        self.lend(input, None, self.zeroing, |spec| spec.dtype().expect::<T>())?.data_mut()
    }

    /// The lent buffer of an input, in this shape.
    pub fn input_mut_shaped<T: Element>(&mut self, input: impl TensorKey, shape: &[usize]) -> Result<&mut [T]> {
        self.lend(input, Some(shape), self.zeroing, |spec| spec.dtype().expect::<T>())?.data_mut()
    }

    /// The same as bytes, for code that learns the element type at run time.
    pub fn input_bytes_mut(&mut self, input: impl TensorKey, shape: &[usize]) -> Result<&mut [u8]> {
        self.lend(input, Some(shape), self.zeroing, |_| Ok(())).map(Tensor::bytes_mut)
    }

    #[inline]
    pub(super) fn lend(
        &mut self,
        key: impl TensorKey,
        shape: Option<&[usize]>,
        zero: bool,
        check_type: impl Fn(&TensorSpec) -> Result<()>,
    ) -> Result<&mut Tensor> {
        self.hold.model.described().process.check()?;
        if let Some(shape) = shape.filter(|_| self.hold.lent_from.is_some()) {
            self.choose_home(shape);
        }
        let model = self.hold.model.described();
        let home = self.submission.lease.home;
        let (index, spec) = model.interface().input(key)?;
        check_type(spec).map_err(|why| why.about(format_args!("input {:?}", spec.name())))?;
        shape.map(|shape| check(model, "input", spec, shape, spec.dtype())).transpose()?;
        let Some(shape) = shape.or(spec.shape()) else {
            bail!(
                BadRequest,
                "input {:?} has the dynamic shape {spec}: give its shape with input_mut_shaped",
                spec.name()
            );
        };
        let input = &mut self.submission.lease.inputs_mut().each[index];
        // Asked for again, it stays where it is: the application may still have the first address.
        if input.filling != Filling::Now || input.lent.shape() != shape {
            let need = Need { home, input: Reading::AsItIs(index), dtype: spec.dtype(), shape };
            self.hold.model.lend_buffer(need, &mut input.lent, &mut input.coming, self.waits_for_memory)?;
            if zero {
                input.lent.bytes_mut().fill(0);
            }
        }
        input.replace(None);
        input.filling = Filling::Now;
        Ok(&mut input.lent)
    }

    /// Another memory domain may be sooner for a request of this size, as long as nothing has been written.
    fn choose_home(&mut self, shape: &[usize]) {
        let model = self.hold.model.described();
        if self.is_untouched() && !model.interface().is_fixed && model.options.policy == Policy::Adaptive {
            let size = shape.iter().fold(1u64, |size, &each| size.saturating_mul(each as u64));
            self.move_to(self.hold.model.dispatch.lend_instead(
                self.submission.lease.home,
                self.submission.allowed,
                size,
            ));
        }
    }

    fn is_untouched(&self) -> bool {
        let inputs = self.submission.lease.inputs();
        inputs.outputs_on_device.is_empty()
            && inputs.each.iter().all(|input| input.own.is_none() && input.filling != Filling::Now)
    }

    fn move_to(&mut self, home: CandidateId) {
        self.hold.lent_from = Some(home);
        if home != self.submission.lease.home {
            self.submission.lease.move_to(home);
        }
    }

    /// Adds bytes that the caller has copied into lent buffers to [`Completed::copied_bytes`] and to the statistics. It
    /// is for a front end, which copies on its own users' behalf.
    #[inline]
    pub fn count_copied(&mut self, bytes: usize) {
        self.submission.lease.count_copied(bytes);
    }

    /// Uses the application's own tensor as an input. A device that cannot read it where it lies gets a copy, which
    /// the result counts. Pass an `Arc` to keep the tensor.
    pub fn set_input(&mut self, input: impl TensorKey, tensor: impl Into<Arc<Tensor>>) -> Result<()> {
        let model = self.hold.model.described();
        let tensor = tensor.into();
        let (index, spec) = model.interface().input(input)?;
        check(model, "input", spec, tensor.shape(), tensor.dtype())?;
        self.submission.lease.inputs_mut().each[index].replace(Some(tensor));
        Ok(())
    }

    /// Uses a tensor in a device's own memory as an input. The request then runs only on devices that can read it
    /// there: nothing is copied, and it does not fail over to others.
    pub fn set_device_input(&mut self, input: impl TensorKey, tensor: DeviceTensor) -> Result<()> {
        let location = tensor.location();
        let able = self.able(&format!("read {location}"), |own| own == location)?;
        self.set_input(input, device_tensor::unwrap(tensor))?;
        self.submission.allowed = able;
        Ok(())
    }

    /// Leaves an output in the memory of the device that computes it, for [`Completed::take_device_output`]. The
    /// request then runs only on devices that have such memory.
    pub fn keep_on_device(&mut self, output: impl TensorKey) -> Result<()> {
        let index = self.hold.model.described().interface().output(output)?.0;
        self.submission.allowed = self.able("keep an output in device memory", |_| true)?;
        self.submission.own_outputs.retain(|(other, _)| *other != index);
        self.submission.lease.inputs_mut().outputs_on_device.push(index);
        Ok(())
    }

    /// Those of the request's devices whose own memory is `suitable`, if there are any.
    fn able(&self, task: &str, suitable: impl Fn(Location) -> bool) -> Result<CandidateSet> {
        let model = self.hold.model.described();
        let allowed = || model.candidate_ids().filter(|&id| self.submission.allowed.has(id));
        let suited = || allowed().filter(|&id| model.candidates[id].device.location.is_some_and(&suitable));
        let able: CandidateSet = suited().filter(|&id| !model.candidates[id].is_isolated).collect();
        let labels = |among: CandidateSet| model.labels(among);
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
        let model = self.hold.model.described();
        let (index, spec) = model.interface().output(output)?;
        check(model, "output", spec, tensor.shape(), tensor.dtype())?;
        self.submission.own_outputs.retain(|(other, _)| *other != index);
        self.submission.own_outputs.push((index, tensor));
        self.submission.lease.inputs_mut().outputs_on_device.retain(|other| *other != index);
        Ok(())
    }

    /// Accepts, as this request's inputs, whatever an earlier request left in the lent buffers. Returns false, and
    /// does nothing, if they are new. A benchmark fills each buffer once this way.
    pub fn reuse_inputs(&mut self) -> bool {
        let required = self.hold.model.described().interface().required_inputs().len();
        let inputs = &mut self.submission.lease.inputs_mut().each[..required];
        let all_filled = inputs.iter().all(|input| input.filling != Filling::Never);
        if all_filled {
            inputs.iter_mut().for_each(|input| input.filling = Filling::Now);
        }
        all_filled
    }

    /// Sets [`RequestOptions::deadline`].
    pub fn set_deadline(&mut self, deadline: Duration) {
        self.submission.deadline = Some(deadline);
    }

    /// Starts it. Whatever goes wrong from here on arrives through the [`Pending`].
    #[inline]
    pub fn start(self) -> Pending {
        self.submit(None, false).0
    }

    /// Starts it and waits. Where the device cannot hang and there is no deadline, it runs on this thread.
    #[inline]
    pub fn run(self) -> Result<Completed, Failed> {
        self.submit(None, true).0.wait()
    }

    /// Also returns whether it took the place of `replaces`.
    pub(super) fn submit(self, replaces: Option<RequestId>, blocking: bool) -> (Pending, bool) {
        let Self { mut submission, mut hold, on_calling_thread, .. } = self;
        submission.may_run_here &= on_calling_thread != Some(false);
        let blocking = on_calling_thread.unwrap_or(blocking);
        let Description { process, .. } = hold.model.described();
        let Interface { left_out, signature, .. } = hold.model.described().interface();
        let completion = submission.lease.completion().clone();
        if !left_out.is_empty() {
            let optional = submission.lease.inputs_mut().each.iter_mut().rev().zip(left_out.iter().rev());
            for (input, left_out) in optional.filter(|(input, _)| input.filling != Filling::Now) {
                input.own.get_or_insert_with(|| left_out.clone());
            }
        }
        let inputs = &submission.lease.inputs().each;
        let (id, replaced) = match inputs.iter().position(|it| it.own.is_none() && it.filling != Filling::Now) {
            _ if process.forked() => (None, false),
            Some(unset) => {
                let name = signature.inputs[unset].name();
                hold.lent_from.take().inspect(|home| hold.model.dispatch.unlend(*home));
                hold.model
                    .dispatch
                    .refuse(submission.lease, infermux_types::error!(BadRequest, "input {name:?} was not set"));
                (None, false)
            }
            None => hold.model.dispatch.submit(submission, hold.lent_from.take().is_some(), replaces, blocking),
        };
        (Pending::new(hold, id, completion), replaced)
    }

    pub(super) fn belongs_to(&self, model: &Arc<LoadedModel>) -> bool {
        Arc::ptr_eq(&self.hold.model, model)
    }

    pub(super) fn refuse(self, error: infermux_types::Error) -> Failed {
        Failed::new(error, Some(self.submission.lease))
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Request({})", self.hold.model.described().interface().name)
    }
}
