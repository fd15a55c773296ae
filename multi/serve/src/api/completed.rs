use super::TensorKey;
use crate::buffers::{Answer, Failure, Filling, Lease, Outputs};
use crate::setup::{Candidate, Description};
use infermux_runtime::{DeviceTensor, Inputs, Output, Tensor, device_tensor};
use infermux_sched::CandidateSet;
use infermux_types::{Element, Error, ErrorKind, Phases, Precision, Result, bail, error};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A request's answer. Holding it stalls no device, but it counts towards the model's limit on requests.
///
/// ```no_run
/// # use infermux_multi as infermux;
/// # fn f(request: infermux::Request) -> infermux_types::Result<()> {
/// let done = request.run()?;
/// let scores: &[f32] = done.output("logits")?;
/// println!("{} scores from {}, in {:?}", scores.len(), done.device(), done.latency());
/// # Ok(()) }
/// ```
pub struct Completed(pub(super) Answer);

impl Completed {
    #[inline]
    fn run(&self) -> &Outputs {
        self.0.outputs.as_ref().expect("it is not being dropped")
    }

    #[inline]
    pub(super) fn model(&self) -> &Description {
        self.0.lease.model()
    }

    fn candidate(&self) -> &Candidate {
        &self.model().candidates[self.run().run.candidate]
    }

    fn makers(&self) -> impl Iterator<Item = &Candidate> {
        let candidates = self.run().made_by | CandidateSet::only(self.run().run.candidate);
        let engines: CandidateSet = candidates.iter().map(|id| self.model().primary(id)).collect();
        engines.iter().map(|id| &self.model().candidates[id])
    }

    /// A forked child has no copy of shared memory, and the parent would write later answers there.
    #[inline]
    fn check_memory(&self) -> Result<()> {
        let process = self.model().process;
        if process.forked() && !self.model().lends_ordinary_memory() { process.check() } else { Ok(()) }
    }

    #[inline]
    fn index(&self, output: impl TensorKey) -> Result<usize> {
        self.check_memory()?;
        let (index, spec) = self.model().interface().output(output)?;
        if self.run().taken.contains(&index) {
            bail!(BadRequest, "output {:?} has already been moved out of this result by take_output", spec.name());
        }
        if self.run().each[index].stays_on_device {
            bail!(BadRequest, "output {:?} was kept on the device: use take_device_output", spec.name());
        }
        Ok(index)
    }

    /// An output's elements.
    #[inline]
    pub fn output<T: Element>(&self, output: impl TensorKey) -> Result<&[T]> {
        self.output_tensor(output)?.data().map_err(|why| why.about(format_args!("output {output:?}")))
    }

    /// An output, with its shape and type.
    #[inline]
    pub fn output_tensor(&self, output: impl TensorKey) -> Result<&Tensor> {
        let index = self.index(output)?;
        Ok(self.shared(index).map_or(self.run().each[index].tensor(), |shared| shared))
    }

    #[inline]
    fn shared(&self, index: usize) -> Option<&Arc<Tensor>> {
        self.run().shared.iter().find(|(other, _)| *other == index).map(|(_, shared)| shared)
    }

    /// An output for [`Request::set_input`](crate::Request::set_input), such as a decoder's cache. It stays in its
    /// device's memory, where the next request prefers to run, and can still be read here.
    pub fn share_output(&mut self, output: impl TensorKey) -> Result<Arc<Tensor>> {
        let index = self.index(output)?;
        Ok(self.shared(index).cloned().unwrap_or_else(|| {
            let run = self.0.outputs.get_or_insert_default();
            let shared = Arc::new(std::mem::take(run.each[index].tensor_mut()));
            run.shared.push((index, shared.clone()));
            shared
        }))
    }

    /// Moves an output out, without a copy.
    pub fn take_output(&mut self, output: impl TensorKey) -> Result<Tensor> {
        let index = self.index(output)?;
        if self.shared(index).is_some() {
            bail!(BadRequest, "output {output:?} has been shared with share_output, so take_output cannot move it out");
        }
        let run = self.0.outputs.get_or_insert_default();
        run.taken.push(index);
        Ok(std::mem::take(run.each[index].tensor_mut()))
    }

    /// Moves out an output that [`Request::keep_on_device`](crate::Request::keep_on_device) asked for. Wait for your
    /// own work on it before you drop it: a later request reuses the memory.
    pub fn take_device_output(&mut self, output: impl TensorKey) -> Result<DeviceTensor> {
        let (index, spec) = self.0.lease.model().interface().output(output)?;
        let tensor = device_tensor::take(self.0.outputs.get_or_insert_default().each[index].tensor_mut());
        tensor.ok_or_else(|| {
            error!(
                BadRequest,
                "output {:?} was not kept on the device with keep_on_device, or has already been taken",
                spec.name()
            )
        })
    }

    /// One of the inputs that it answers.
    pub fn input(&self, input: impl TensorKey) -> Result<&Tensor> {
        self.check_memory()?;
        let (index, spec) = self.model().interface().input(input)?;
        if self.0.lease.is_released() {
            bail!(BadRequest, "this result's inputs have been released, and can no longer be read");
        }
        let tensor = self.0.lease.inputs().tensor(index);
        device_tensor::location(tensor).map_or(Ok(tensor), |location| {
            Err(error!(BadRequest, "input {:?} is in {location}, so the CPU cannot read it", spec.name()))
        })
    }

    /// Gives back the inputs, so that keeping the outputs no longer counts towards the limit on requests. After that,
    /// [`input`](Self::input) and [`placement`](Self::placement) give nothing.
    pub fn release_inputs(&mut self) {
        self.0.lease.release();
    }

    /// The device that answered, such as `DLA.1`, or that made most of a request that was split.
    pub fn device(&self) -> &str {
        &self.candidate().label
    }

    /// Every device that made a part of it, in the order of the list.
    pub fn devices(&self) -> impl Iterator<Item = &str> {
        self.makers().map(|candidate| candidate.label.as_str())
    }

    /// The narrowest type that it was computed in, or `None` if a device that made it does not say.
    pub fn precision(&self) -> Option<Precision> {
        let makers = self.run().made_by | CandidateSet::only(self.run().run.candidate);
        makers.iter().try_fold(Precision::Fp32, |narrowest, id| Some(narrowest.max(self.model().stated_precision(id)?)))
    }

    /// How many rows its run had, or the largest of its runs, under batching. For a device's own hardware batches it
    /// is the number of requests, and otherwise 1.
    pub fn batch_size(&self) -> usize {
        self.run().batch
    }

    /// Which of that device's workers answered, from 0.
    pub fn worker(&self) -> usize {
        self.run().worker
    }

    /// Whether any device that made it is simulated.
    pub fn is_simulated(&self) -> bool {
        self.makers().any(|candidate| candidate.device.simulated)
    }

    /// How many runs it took: more than 1 after a fault.
    pub fn attempts(&self) -> u32 {
        self.run().attempts
    }

    /// The bytes that were copied or converted between the application's memory and a device's buffers.
    pub fn copied_bytes(&self) -> u64 {
        self.run().copied_bytes + self.0.lease.copied_by_caller
    }

    /// As [`Request::count_copied`](crate::Request::count_copied), for bytes that were copied out of the outputs.
    #[inline]
    pub fn count_copied(&mut self, bytes: usize) {
        self.0.lease.count_copied(bytes);
    }

    /// The time from its start to its answer.
    pub fn latency(&self) -> Duration {
        Duration::from_nanos(self.run().ended.saturating_sub(self.run().started))
    }

    /// Where that device's time went, if it can tell.
    pub fn phases(&self) -> Option<Phases> {
        self.run().phases
    }

    /// When the worker began and ended the run that answered.
    pub fn run_time(&self) -> Range<Instant> {
        self.model().clock.instant(self.run().began)..self.model().clock.instant(self.run().ended)
    }
}

impl fmt::Debug for Completed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outputs: Vec<_> = self.run().each.iter().map(Output::tensor).collect();
        write!(f, "Completed({outputs:?} on {})", self.device())
    }
}

/// A request that ended without an answer. It hands the inputs back, and `?` turns it into an [`Error`].
///
/// ```no_run
/// # use infermux_multi as infermux;
/// # fn f(request: infermux::Request) -> infermux_types::Result<()> {
/// if let Err(failed) = request.run() {
///     eprintln!("{:?} failed after {} attempts: {failed}", failed.input(0), failed.attempts());
/// }
/// # Ok(()) }
/// ```
pub struct Failed(pub(super) Box<Failure>);

impl Failed {
    #[cold]
    pub(super) fn new(error: Error, lease: Option<Lease>) -> Self {
        Self(Box::new(Failure { error, lease, attempts: 0 }))
    }

    pub(super) fn lease_mut(&mut self) -> Option<&mut Lease> {
        self.0.lease.as_mut()
    }

    /// Why it failed.
    pub fn error(&self) -> &Error {
        &self.0.error
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.error.kind()
    }

    /// How many runs were started for it.
    pub fn attempts(&self) -> u32 {
        self.0.attempts
    }

    /// One of its inputs, if that was set and the CPU can reach it. They are read-only, since a hung run may still be reading them.
    pub fn input(&self, input: impl TensorKey) -> Option<&Tensor> {
        let lease = self.0.lease.as_ref()?;
        let index = lease.model().interface().input(input).ok()?.0;
        let input = &lease.inputs().each[index];
        let tensor = (input.own.is_some() || input.filling == Filling::Now).then(|| lease.inputs().tensor(index));
        tensor.filter(|tensor| device_tensor::location(tensor).is_none())
    }
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self::new(error, None)
    }
}

impl From<Failed> for Error {
    fn from(failed: Failed) -> Self {
        failed.0.error
    }
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.error.fmt(f)
    }
}

impl fmt::Debug for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Failed").field(&self.0.error).finish()
    }
}

impl std::error::Error for Failed {}
