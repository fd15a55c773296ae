use super::TensorKey;
use crate::loading::LoadedModel;
use crate::report::Stats;
use infermux_sched::CandidateSet;
use infermux_types::{Quantization, Result, TensorSpec};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A model, compiled for one device or for many. Clones share it, and any thread may start requests through `&self`.
///
/// Dropping the last clone waits for started requests and their callbacks, and cancels those that no working device
/// can finish.
///
/// ```no_run
/// # use infermux_multi as infermux;
/// # fn f(model: infermux::Model) -> infermux_types::Result<()> {
/// for done in model.map_with(0..100, |frame, request| Ok(request.input_mut::<u8>(0)?.fill(frame))) {
///     println!("answered by {}", done?.device());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Model(Arc<Handle>);

struct Handle(Arc<LoadedModel>);

impl Drop for Handle {
    fn drop(&mut self) {
        if self.0.described().process.forked() {
            std::mem::forget(self.0.clone())
        } else {
            self.0.shut_down(None, true)
        }
    }
}

impl Model {
    pub(crate) fn new(model: Arc<LoadedModel>) -> Self {
        Self(Arc::new(Handle(model)))
    }

    #[inline]
    pub(crate) fn loaded(&self) -> &Arc<LoadedModel> {
        &self.0.0
    }

    /// The same, unless this is a forked child, which must not take its locks.
    #[inline]
    pub(super) fn live(&self) -> Result<&Arc<LoadedModel>> {
        self.loaded().described().process.check().map(|()| self.loaded())
    }

    /// The name of the file that its tensors are named after.
    pub fn name(&self) -> &str {
        &self.loaded().described().interface().name
    }

    /// What a request supplies.
    pub fn inputs(&self) -> &[TensorSpec] {
        self.loaded().described().interface().required_inputs()
    }

    /// What a request may supply too, by name, in the place of a weight of the file. It then runs only on `ORT`.
    pub fn optional_inputs(&self) -> &[TensorSpec] {
        &self.loaded().described().interface().signature.inputs[self.inputs().len()..]
    }

    /// What it gets back.
    pub fn outputs(&self) -> &[TensorSpec] {
        &self.loaded().described().interface().signature.outputs
    }

    /// What an output's integers stand for, if the device or the last operator of an ONNX file tells.
    pub fn output_quantization(&self, output: impl TensorKey) -> Option<Quantization> {
        let model = self.loaded().described();
        model.quantization_of(model.interface().output(output).ok()?.1)
    }

    /// Whether it was compiled with [`batching`](crate::CompileOptions::batching).
    pub fn is_batching(&self) -> bool {
        self.loaded().described().options.batching
    }

    /// The [`deadline`](crate::CompileOptions::deadline) of the requests that have none of their own.
    pub fn deadline(&self) -> Option<Duration> {
        self.loaded().described().options.deadline
    }

    /// Waits until each device has compiled, or has failed to. Standbys that have not yet been tried compile too.
    pub fn wait_for_devices(&self) -> Result<()> {
        self.live().map(|model| model.await_all())
    }

    /// How many requests to keep in flight so that every device is fed, even if results are taken in order. It gets
    /// more exact once the devices' speeds have been measured.
    pub fn depth(&self) -> usize {
        self.live().map_or(1, |model| model.dispatch.depth().min(model.lender.permits.limit()))
    }

    /// Whether a device can answer now. It is false while every device is lost, hung, paused or excluded for its
    /// answers, and once the model takes no more requests.
    pub fn is_ready(&self) -> bool {
        self.live().is_ok_and(|model| model.dispatch.is_ready())
    }

    /// Its counts and its devices' health, all from one moment.
    pub fn stats(&self) -> Result<Stats> {
        self.live().map(|model| model.dispatch.stats())
    }

    /// Gives a device, or a family, no new requests. Those that only it may run wait until it is resumed.
    pub fn pause(&self, device: &str) -> Result<()> {
        self.set_paused(device, true)
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self, device: &str) -> Result<()> {
        self.set_paused(device, false)
    }

    fn set_paused(&self, device: &str, paused: bool) -> Result<()> {
        let model = self.live()?;
        model.described().find(device)?.iter().for_each(|candidate| model.dispatch.set_paused(candidate, paused));
        Ok(())
    }

    /// Moves these devices to the front of the list, in this order. The adaptive policy uses it only to break ties.
    pub fn reorder(&self, devices: &[&str]) -> Result<()> {
        let model = self.live()?;
        let found = devices.iter().map(|device| model.described().find(device)).collect::<Result<Vec<_>>>()?;
        model.dispatch.reorder(&found.iter().flat_map(|candidates| candidates.iter()).collect::<Vec<_>>());
        Ok(())
    }

    /// Takes no more requests, gives those that have started at most `grace` to finish, and cancels the rest. It never
    /// waits for a hung device.
    pub fn shutdown(&self, grace: Duration) {
        if let Ok(model) = self.live() {
            model.shut_down(Some(grace), false);
        }
    }

    /// Takes no more requests, and returns whether those that have started ended within `time`. It cancels
    /// nothing, and may be called again.
    pub fn drain(&self, time: Duration) -> bool {
        self.live().map_or(true, |model| model.drain(time))
    }

    /// Whether every device computes in this process, on memory that is like any other. Otherwise results may lie
    /// in memory that is scarce, or that a forked child would share with its parent.
    pub fn lends_ordinary_memory(&self) -> bool {
        self.loaded().described().lends_ordinary_memory()
    }

    /// Cancels every request, and then waits as a drop does. It is for a process that is about to exit.
    pub fn close(&self) {
        if let Ok(model) = self.live() {
            model.shut_down(Some(Duration::ZERO), true);
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({} on {})", self.name(), self.loaded().described().labels(CandidateSet::ALL))
    }
}
