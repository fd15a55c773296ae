use crate::{Input, Output, Phases, Result};
use infermux_abi as abi;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// One worker's own state. It makes one run at a time, though not always on the same thread.
pub trait Slot: Send + 'static {
    /// Fills every output. Fail with `BadRequest` when the input is at fault, `Unsupported` when only this device
    /// cannot take it, `Exhausted` when it needs too much memory, `Transient` when another try may work, and `Lost` when
    /// the device is gone.
    fn run(&mut self, request: &mut Request) -> Result<()>;

    /// Runs from 2 to [`ModelInfo::batch`](crate::ModelInfo::batch) requests in one go. The host passes whatever is
    /// waiting. After any failure but `Lost` it runs each alone, to find the one at fault.
    fn run_batch(&mut self, requests: &mut [Request]) -> Result<()> {
        requests.iter_mut().try_for_each(|request| self.run(request))
    }

    /// What other threads stop this slot's runs with, if they can be stopped. The host asks once, before the first run.
    fn stopper(&self) -> Option<Arc<dyn Stopper>> {
        None
    }
}

/// Ends a slot's run early, when nobody wants its answer any more. An `AtomicBool` is one, for a run that looks at it.
pub trait Stopper: Send + Sync + 'static {
    /// With `true`, a run that is under way should end soon, and every run that begins must fail, with any error but
    /// `Lost`. With `false`, the slot runs as before. Any thread calls this, and it must not wait for the run.
    fn set_stopped(&self, is_stopped: bool);
}

impl Stopper for AtomicBool {
    fn set_stopped(&self, is_stopped: bool) {
        self.store(is_stopped, Ordering::SeqCst);
    }
}

/// The tensors of one request, in the order of the model's signature.
#[non_exhaustive]
pub struct Request<'a> {
    /// What the application supplied.
    pub inputs: &'a [Input],
    /// What it is waiting for.
    pub outputs: &'a mut [Output],
    /// What the host copied to bring the inputs into the device's domain. Add what the plugin copies or converts.
    pub copied_bytes: u64,
    /// Where the time went, if the device can tell.
    pub phases: Option<Phases>,
}

impl Request<'_> {
    /// # Safety
    /// `args` must be as the host passes it to `run`, and the request must not outlive that call.
    #[inline]
    unsafe fn from_abi(args: &abi::RunArgs) -> Self {
        // SAFETY: both wrappers are transparent, and the host passes arrays of the stated lengths, never null.
        let (inputs, outputs) = unsafe {
            (
                slice::from_raw_parts(args.inputs.cast(), args.input_count as usize),
                slice::from_raw_parts_mut(args.outputs.cast(), args.output_count as usize),
            )
        };
        Self { inputs, outputs, copied_bytes: args.copied_bytes, phases: None }
    }

    #[inline]
    fn report(&self, args: &mut abi::RunArgs) {
        args.copied_bytes = self.copied_bytes;
        if let Some(Phases { upload, compute, download, .. }) = self.phases {
            [args.upload_ns, args.compute_ns, args.download_ns] =
                [upload, compute, download].map(|time| time.as_nanos() as u64);
        }
    }
}

/// # Safety
/// `args` must be as the host passes it to `run`.
#[inline]
pub(crate) unsafe fn run_one(slot: &mut impl Slot, args: &mut abi::RunArgs) -> Result<()> {
    // SAFETY: the caller's promise.
    let mut request = unsafe { Request::from_abi(args) };
    let result = slot.run(&mut request);
    request.report(args);
    result
}

/// # Safety
/// `batch` must be as the host passes it to `run_batch`.
pub(crate) unsafe fn run_many(slot: &mut impl Slot, batch: &mut [abi::RunArgs]) -> Result<()> {
    // SAFETY: the caller's promise.
    let mut requests: Vec<_> = batch.iter().map(|args| unsafe { Request::from_abi(args) }).collect();
    let result = slot.run_batch(&mut requests);
    requests.iter().zip(batch).for_each(|(request, args)| request.report(args));
    result
}
