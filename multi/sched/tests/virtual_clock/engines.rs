//! Engines that share one processor, and the extra candidates that have their other settings.

use crate::machine::{Device, Machine, device};
use fastrand::Rng;
use infermux_sched::*;

const CORES: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Engine {
    /// On one core, for any shape.
    pub service_ms: f64,
    /// How many times as fast it is on all the cores, and compiled for one shape.
    pub on_all_cores: f64,
    pub for_one_shape: f64,
    /// Of its answers from the right ones.
    pub difference: f64,
    pub compile_time: Nanos,
    pub fails_to_compile: bool,
    pub is_too_large: bool,
    /// It is the first engine in a lower precision. Its difference grows with a request's size.
    pub is_approximation: bool,
    pub is_emulated: bool,
    pub shares_threads: bool,
    /// For an extra, the candidate that has the same engine.
    pub primary: Option<usize>,
    pub workers: usize,
    pub is_for_one_shape: bool,
    pub is_compiled: bool,
    /// The only size of request that it is compiled for.
    pub only_size: Option<f64>,
}

pub fn engine(service_ms: f64) -> Engine {
    Engine {
        service_ms,
        on_all_cores: 1.6,
        for_one_shape: 1.0,
        difference: 0.0,
        compile_time: 300 * MILLISECOND,
        fails_to_compile: false,
        is_too_large: false,
        is_approximation: false,
        is_emulated: false,
        shares_threads: false,
        primary: None,
        workers: CORES,
        is_for_one_shape: false,
        is_compiled: false,
        only_size: None,
    }
}

impl Engine {
    /// Requests a second with its best settings, for a caller that keeps so many of one shape in flight.
    pub fn best_rate(&self, in_flight: usize) -> f64 {
        1e3 / self.service_ms * self.for_one_shape * self.on_all_cores.max(in_flight.min(CORES) as f64)
    }
}

impl Device {
    pub fn compile(&mut self, only_size: Option<f64>) {
        let engine = self.engine.as_mut().expect("only an engine sleeps");
        assert!(!engine.is_compiled, "it is compiled twice");
        assert_eq!(engine.is_for_one_shape, only_size.is_some());
        (engine.is_compiled, engine.only_size) = (true, only_size);
        self.units = engine.workers;
        self.slots = self.units + 1;
        let by_threads = if self.units == 1 { engine.on_all_cores } else { 1.0 };
        self.service_ms = engine.service_ms / by_threads / only_size.map_or(1.0, |_| engine.for_one_shape);
    }

    pub fn takes(&self, size: f64) -> bool {
        self.engine.is_none_or(|engine| engine.is_compiled && engine.only_size.is_none_or(|only| only == size))
    }
}

impl Machine {
    /// Only the first compiles at the start.
    pub fn processor(engines: &[Engine], jitter: f64) -> Self {
        let mut all = engines.to_vec();
        for (index, &engine) in engines.iter().enumerate() {
            let settings = [(1, false), (CORES, true), (1, true)].into_iter().filter(|&(workers, is_for_one_shape)| {
                (workers == CORES || !engine.shares_threads) && (!is_for_one_shape || engine.for_one_shape > 1.0)
            });
            all.extend(settings.map(|(workers, is_for_one_shape)| Engine {
                primary: Some(index),
                workers,
                is_for_one_shape,
                ..engine
            }));
        }
        let candidate = |(index, engine): (usize, Engine)| Device {
            engine: Some(engine),
            jitter,
            slowdown: (0..all.len()).filter(|&other| other != index).map(|other| (other, 1.5)).collect(),
            ..device(engine.service_ms)
        };
        let devices = all.iter().copied().enumerate().map(candidate).collect();
        let mut machine = Self { devices, faults: Vec::new() };
        machine.devices[0].compile(None);
        machine
    }

    pub fn tolerance(&self) -> Option<f64> {
        self.devices.iter().any(|device| device.engine.is_some_and(|engine| engine.is_approximation)).then_some(0.02)
    }

    pub fn engine_of(&self, device: usize) -> usize {
        self.devices[device].engine.and_then(|engine| engine.primary).unwrap_or(device)
    }

    pub fn with_competitors(&self, index: usize, config: CandidateConfig) -> CandidateConfig {
        let Some(engine) = self.devices[index].engine else { return config };
        CandidateConfig {
            device: DeviceId::new(if engine.is_approximation { 0 } else { self.engine_of(index) }),
            version: if engine.is_approximation { self.engine_of(index) } else { 0 },
            has_tolerance: config.has_tolerance || self.tolerance().is_some(),
            domain: DomainId::new(self.engine_of(index)),
            hardware: HardwareId::new(0),
            is_processor: true,
            is_compared: true,
            competitors: CandidateId::first(self.devices.len())
                .filter(|&id| self.devices[id].engine.is_some())
                .collect(),
            may_sleep: true,
            starts_asleep: !engine.is_compiled,
            only_stands_by: engine.is_emulated,
            shares_threads: engine.shares_threads,
            workers: (!engine.shares_threads).then_some(engine.workers),
            is_for_one_shape: engine.is_for_one_shape,
            ..config
        }
    }
}

/// Two to four, up to three times apart. A fifth of those after the first are wrong.
pub fn random_engines(random: &mut Rng) -> Vec<Engine> {
    let typical = 2.0 * 30f64.powf(random.f64());
    let one = |index: usize, random: &mut Rng| Engine {
        on_all_cores: 1.0 + 0.9 * random.f64(),
        for_one_shape: if random.bool() { 1.0 + 0.4 * random.f64() } else { 1.0 },
        difference: if index > 0 && random.f64() < 0.2 { 0.01 } else { 0.0 },
        compile_time: random.u64(..SECOND),
        ..engine(typical * 3f64.powf(random.f64()))
    };
    (0..random.usize(2..=4)).map(|index| one(index, random)).collect()
}
