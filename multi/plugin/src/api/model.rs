use crate::engine::Engine;
use infermux_sched::{Event, State};
use infermux_types::{Result, TensorSpec};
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

struct Handle(Arc<Engine>);

impl Drop for Handle {
    fn drop(&mut self) {
        if self.0.process.forked() { std::mem::forget(self.0.clone()) } else { self.0.shut_down(None, true) }
    }
}

impl Model {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self(Arc::new(Handle(engine)))
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.0
    }

    /// The engine, unless this is a forked child, which must not take its locks.
    #[inline]
    pub(crate) fn live_engine(&self) -> Result<&Arc<Engine>> {
        self.engine().process.check().map(|()| self.engine())
    }

    /// The name of the file that its tensors are named after.
    pub fn name(&self) -> &str {
        &self.engine().interface().name
    }

    /// What a request supplies.
    pub fn inputs(&self) -> &[TensorSpec] {
        self.engine().interface().required_inputs()
    }

    /// What a request may supply too, by name, in the place of a weight of the file. It then runs only on `ORT`.
    pub fn optional_inputs(&self) -> &[TensorSpec] {
        &self.engine().interface().signature.inputs[self.inputs().len()..]
    }

    /// What it gets back.
    pub fn outputs(&self) -> &[TensorSpec] {
        &self.engine().interface().signature.outputs
    }

    /// Waits until each device has compiled, or has failed to.
    pub fn wait_for_devices(&self) -> Result<()> {
        self.live_engine().map(|engine| engine.await_all())
    }

    /// How many requests to keep in flight so that every device is fed, even if results are taken in order. It gets
    /// more exact once the devices' speeds have been measured.
    pub fn depth(&self) -> usize {
        /// Enough work to cover a thread's wake-up, in nanoseconds.
        const WAKE_UP: f64 = 100e3;
        let Ok(engine) = self.live_engine() else { return 1 };
        let books = engine.books();
        let serving =
            || books.members.iter().enumerate().filter(|(index, _)| books.scheduler.state(*index) == State::Serving);
        let speeds = || {
            serving().filter_map(|(index, member)| {
                Some((member.units as f64, books.scheduler.service_time(index)?.max(1) as f64))
            })
        };
        let rate: f64 = speeds().map(|(units, service)| units / service).sum();
        let slowest = speeds()
            .filter(|(units, service)| units / service > rate / 200.0)
            .map(|(_, service)| service)
            .fold(0.0, f64::max);
        // While the slowest device runs one request, the others must not run out.
        let overtaking: f64 = speeds().map(|(units, service)| units * (slowest / service - 1.0).max(0.0)).sum();
        let slots: usize = serving().map(|(_, member)| member.slots).sum();
        drop(books);
        (slots + 1 + (1.25 * overtaking + (rate * WAKE_UP).min(32.0)) as usize).min(engine.pool.permits.limit())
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
        let engine = self.live_engine()?;
        engine.find(device)?.iter().for_each(|member| engine.step(engine.books(), Event::Pause(member, paused)));
        Ok(())
    }

    /// Moves these devices to the front of the list, in this order. The adaptive policy uses it only to break ties.
    pub fn reorder(&self, devices: &[&str]) -> Result<()> {
        let engine = self.live_engine()?;
        let found = devices.iter().map(|device| engine.find(device)).collect::<Result<Vec<_>>>()?;
        engine.books().scheduler.reorder(&found.iter().flat_map(|members| members.iter()).collect::<Vec<_>>());
        Ok(())
    }

    /// Takes no more requests, gives those that have started at most `grace` to finish, and cancels the rest. It never
    /// waits for a hung device.
    pub fn shutdown(&self, grace: Duration) {
        if let Ok(engine) = self.live_engine() {
            engine.shut_down(Some(grace), false);
        }
    }

    /// Cancels every request, and then waits as a drop does. It is for a process that is about to exit.
    #[doc(hidden)]
    pub fn close(&self) {
        if let Ok(engine) = self.live_engine() {
            engine.shut_down(Some(Duration::ZERO), true);
        }
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Model({} on {})",
            self.name(),
            infermux_types::text::list(self.engine().members.iter().map(|member| &member.label))
        )
    }
}
