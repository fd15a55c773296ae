//! Plays the world out in real time.

use crate::profile::{Cost, Fault, Profile};
use crate::world::{Fate, World};
use infermux_rten::{RtenModel, RtenSlot, Threads};
use infermux_sdk::{Model, Request, Result, Slot, Stopper, TensorSpec, bail, error};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// Sleeps overrun by about this much, so the last stretch is waited awake.
const OVERSLEEP: f64 = 80e-6;
const RUBBISH: u8 = 0x7f;

pub(crate) struct Machine {
    pub(crate) profile: Profile,
    pub(crate) threads: Threads,
    start: OnceLock<Instant>,
    state: Mutex<(World, fastrand::Rng)>,
    /// Signalled when a slot is stopped, and when a stopped request leaves the others to end sooner.
    changed: Condvar,
}

/// Wakes a slot that is waiting for its simulated run.
struct Alarm {
    machine: Arc<Machine>,
    is_stopped: AtomicBool,
    engine: Option<Arc<dyn Stopper>>,
}

impl Stopper for Alarm {
    fn set_stopped(&self, is_stopped: bool) {
        let _no_wait_begins_meanwhile = self.machine.state();
        self.is_stopped.store(is_stopped, Relaxed);
        self.machine.changed.notify_all();
        self.engine.iter().for_each(|engine| engine.set_stopped(is_stopped));
    }
}

impl Machine {
    pub(crate) fn new(profile: Profile) -> Self {
        Self {
            profile,
            threads: Threads::default(),
            start: OnceLock::new(),
            state: Mutex::new((World::default(), fastrand::Rng::with_seed(1))),
            changed: Condvar::new(),
        }
    }

    /// Before the first request, no event has happened, not even one at 0.
    fn now(&self) -> f64 {
        self.start.get().map_or(-1.0, |start| start.elapsed().as_secs_f64())
    }

    fn state(&self) -> MutexGuard<'_, (World, fastrand::Rng)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails if the device is lost, or has been since `compiled_at`: a loss kills its models. Returns the time.
    pub(crate) fn check_present(&self, device: usize, compiled_at: Option<f64>) -> Result<f64> {
        let now = self.now();
        if self
            .profile
            .faults(device)
            .any(|(fault, start, end)| fault == Fault::Lost && start <= now && end > compiled_at.unwrap_or(now))
        {
            bail!(Lost, "the simulated device is lost");
        }
        Ok(now)
    }

    /// Queues a request, and decides whether it is to fail.
    fn submit(&self, device: usize, service: f64, copied_bytes: u64) -> (u64, bool) {
        let (spec, (world, random)) = (&self.profile.devices[device], &mut *self.state());
        let gaussian = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
        let work =
            service * (1.0 + spec.jitter * gaussian).max(0.05) + copied_bytes as f64 * spec.seconds_per_copied_byte;
        let now = self.now();
        let fails = self
            .profile
            .faults_at(device, now)
            .any(|(fault, _)| matches!(fault, Fault::Error { rate } if random.f64() < rate));
        (world.submit(&self.profile, now, device, work), fails)
    }

    /// `None` if the run was stopped. A device that hangs hears no stop.
    fn wait(&self, device: usize, id: u64, alarm: &Alarm) -> Option<Fate> {
        loop {
            let mut state = self.state();
            let now = self.now();
            if let Some(fate) = state.0.collect(&self.profile, now, id) {
                return Some(fate);
            }
            let hangs = self.profile.faults_at(device, now).any(|(fault, _)| fault == Fault::Hang);
            if !hangs && alarm.is_stopped.load(Relaxed) {
                state.0.withdraw(id);
                self.changed.notify_all();
                return None;
            }
            let (_, end) = state.0.foresee(&self.profile, id);
            let time = Duration::from_secs_f64((end - self.now() - OVERSLEEP).clamp(0.0, 3600.0));
            if time.is_zero() {
                drop(state)
            } else {
                drop(self.changed.wait_timeout(state, time))
            }
            while (0.0..=OVERSLEEP).contains(&(end - self.now())) {
                std::hint::spin_loop();
            }
        }
    }
}

/// A model on one simulated device.
pub struct SimModel {
    pub(crate) machine: Arc<Machine>,
    pub(crate) device: usize,
    pub(crate) compiled_at: f64,
    pub(crate) cost: Cost,
    pub(crate) engine: Option<RtenModel>,
    pub(crate) outputs: Vec<TensorSpec>,
}

impl Model for SimModel {
    type Slot = SimSlot;

    fn create_slot(&self) -> Result<SimSlot> {
        self.machine.check_present(self.device, Some(self.compiled_at))?;
        let any_shape =
            |spec: &TensorSpec| spec.dims().unwrap_or_default().iter().map(|dim| dim.size().unwrap_or(1)).collect();
        let has_rows =
            |&index: &usize| self.outputs[index].dims().and_then(<[_]>::first).is_some_and(|it| it.size().is_none());
        let engine = self.engine.as_ref().map(Model::create_slot).transpose()?;
        let alarm = Alarm {
            machine: self.machine.clone(),
            is_stopped: false.into(),
            engine: engine.as_ref().and_then(Slot::stopper),
        };
        Ok(SimSlot {
            alarm: Arc::new(alarm),
            with_rows: (0..self.outputs.len()).filter(has_rows).collect(),
            overruns: 0,
            machine: self.machine.clone(),
            device: self.device,
            compiled_at: self.compiled_at,
            cost: self.cost,
            engine,
            shapes: self.outputs.iter().map(any_shape).collect(),
        })
    }
}

/// One worker of a simulated device.
pub struct SimSlot {
    alarm: Arc<Alarm>,
    overruns: u32,
    machine: Arc<Machine>,
    device: usize,
    compiled_at: f64,
    cost: Cost,
    engine: Option<RtenSlot>,
    shapes: Vec<Vec<usize>>,
    /// The outputs whose first dimension is dynamic.
    with_rows: Vec<usize>,
}

impl SimSlot {
    fn compute(&mut self, request: &mut Request) -> Result<()> {
        let Some(engine) = &mut self.engine else {
            let rows = request.inputs.first().and_then(|input| input.shape().first().copied());
            for &output in &self.with_rows {
                self.shapes[output][0] = rows.unwrap_or(1);
            }
            let mut outputs = request.outputs.iter_mut().zip(&self.shapes);
            return outputs.try_for_each(|(output, shape)| output.bytes_mut(shape).map(drop));
        };
        // What the engine copies stands for the device's own bus.
        let copied_bytes = request.copied_bytes;
        let result = engine.evaluate(request, true);
        request.copied_bytes = copied_bytes;
        result
    }

    fn note_pace(&mut self, computing: Duration, service: f64) {
        /// Once or twice may be a busy machine.
        const OVERRUNS_IN_A_ROW: u32 = 5;
        static WARNED: AtomicBool = AtomicBool::new(false);
        let device = &self.machine.profile.devices[self.device];
        let is_overrun = computing.as_secs_f64() > 2.0 * service + 0.005;
        self.overruns = if is_overrun { self.overruns.saturating_add(1) } else { 0 };
        if self.overruns == OVERRUNS_IN_A_ROW && !WARNED.swap(true, Relaxed) {
            tracing::warn!(
                "computing the model takes {computing:.0?}, so the simulated {} is slower than its profile: use a \
                     smaller model, or compute = false",
                device.name
            );
        }
    }

    fn play(&mut self, request: &mut Request) -> Result<()> {
        self.machine.start.get_or_init(Instant::now);
        self.machine.check_present(self.device, Some(self.compiled_at))?;
        if self.alarm.is_stopped.load(Relaxed) {
            bail!(Cancelled, "the run was stopped");
        }
        let elements = request.inputs.first().map_or(0, |input| input.shape().iter().product::<usize>());
        let service = self.cost.fixed + self.cost.per_element * elements as f64;
        let (id, fails) = self.machine.submit(self.device, service, request.copied_bytes);
        let began = Instant::now();
        let computed = self.compute(request);
        self.note_pace(began.elapsed(), service);
        match self.machine.wait(self.device, id, &self.alarm).ok_or_else(|| error!(Cancelled, "the run was stopped"))? {
            Fate::Done if fails => Err(error!(Transient, "a simulated error")),
            Fate::Done => computed,
            Fate::Hung => Err(error!(Transient, "the simulated device woke from a hang")),
            Fate::Lost => Err(error!(Lost, "the simulated device is lost")),
            Fate::Abort => {
                tracing::error!("simulated abort: only isolate=true survives this");
                std::process::abort()
            }
        }
    }
}

impl Slot for SimSlot {
    fn run(&mut self, request: &mut Request) -> Result<()> {
        self.play(request).inspect_err(|_| {
            for (output, shape) in request.outputs.iter_mut().zip(&self.shapes) {
                let _ = output.bytes_mut(shape).map(|bytes| bytes.fill(RUBBISH));
            }
        })
    }

    fn stopper(&self) -> Option<Arc<dyn Stopper>> {
        Some(self.alarm.clone())
    }
}
