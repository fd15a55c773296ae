//! Machines, callers, and seeded random ones.

use crate::answers::Wrongly;
use crate::engines::Engine;
use fastrand::Rng;
use infermux_sched::{MILLISECOND, Nanos, SECOND};

pub const MS: f64 = MILLISECOND as f64;

#[derive(Clone, Debug)]
pub struct Device {
    pub service_ms: f64,
    /// The share of that which does not grow with a run's size.
    pub fixed: f64,
    /// The most rows that it takes, which the scheduler is not told.
    pub most_rows: f64,
    pub jitter: f64,
    pub units: usize,
    pub slots: usize,
    pub memory: usize,
    pub fault_domain: Option<usize>,
    pub slowdown: Vec<(usize, f64)>,
    pub engine: Option<Engine>,
    /// How far its right answers are from exact ones, as in FP16 or INT8.
    pub rounding: f64,
    pub can_stop: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Lost,
    Hang,
    Error(f64),
    Slow(f64),
    Wrong(Wrongly),
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub devices: Vec<Device>,
    /// Device, fault, from, until.
    pub faults: Vec<(usize, Fault, Nanos, Nanos)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    /// Keeps this many in flight, and replaces whichever ends.
    AnyOrder(usize),
    /// Keeps this many in flight, and always waits for the oldest.
    InOrder(usize),
    /// Starts `burst` requests at each interval, whatever comes back.
    Paced { burst: usize, interval: Nanos },
    /// Starts one at random moments, with this mean interval.
    Poisson(Nanos),
}

pub fn device(service_ms: f64) -> Device {
    Device {
        service_ms,
        fixed: 0.0,
        most_rows: f64::INFINITY,
        jitter: 0.0,
        units: 1,
        slots: 2,
        memory: 0,
        fault_domain: None,
        slowdown: Vec::new(),
        engine: None,
        rounding: 0.0,
        can_stop: false,
    }
}

impl Machine {
    pub fn of(service_ms: &[f64]) -> Self {
        Self { devices: service_ms.iter().copied().map(device).collect(), faults: Vec::new() }
    }

    pub fn with_fault(mut self, device: usize, fault: Fault, from: Nanos, until: Nanos) -> Self {
        self.faults.push((device, fault, from, until));
        self
    }

    pub fn fault_domain(&self, device: usize) -> usize {
        self.devices[device].fault_domain.unwrap_or(self.engine_of(device))
    }

    /// As `profiles/xavier-two-models.toml`.
    pub fn xavier() -> Self {
        let mut machine = Self::of(&[6.766, 25.25, 25.25]);
        for (index, device) in machine.devices.iter_mut().enumerate() {
            device.jitter = 0.03;
            device.slowdown = (0..3).filter(|&other| other != index).map(|other| (other, 1.046)).collect();
        }
        machine
    }

    /// A Jetson whose DLA falls back to the GPU: 190 and 85 a second alone, and 160 together.
    pub fn contended() -> Self {
        let mut machine = Self::of(&[5.263, 11.765]);
        (machine.devices[0].slowdown, machine.devices[1].slowdown) = (vec![(1, 1.727)], vec![(0, 1.7)]);
        machine.devices.iter_mut().for_each(|device| device.jitter = 0.03);
        machine
    }

    /// Two engines that each fill the same two cores, the first the faster, beside other tenants who slow them both.
    pub fn sharing_cores(random: &mut Rng) -> Self {
        let (fastest, jitter) = (10.0 + 90.0 * random.f64(), 0.03 + 0.12 * random.f64());
        let mut machine = Self::of(&[fastest, fastest * (1.3 + 0.9 * random.f64())]);
        for (index, device) in machine.devices.iter_mut().enumerate() {
            (device.units, device.slots, device.jitter, device.slowdown) = (2, 3, jitter, vec![(1 - index, 2.0)]);
        }
        let (mut from, swing) = (0, 0.35 * random.f64());
        while from < 12 * SECOND {
            let (until, fault) = (from + random.u64(SECOND / 4..2 * SECOND), Fault::Slow(1.0 + swing * random.f64()));
            machine = machine.with_fault(0, fault, from, until).with_fault(1, fault, from, until);
            from = until;
        }
        machine
    }

    /// 1 to 8 devices, up to 100 times apart, with jitter. Half of them have contention, if it is allowed.
    pub fn random(random: &mut Rng, contention: bool) -> Self {
        let log_uniform = |random: &mut Rng, low: f64, high: f64| low * (high / low).powf(random.f64());
        let (count, fastest) = (random.usize(1..=8), log_uniform(random, 1.0, 10.0));
        let (spread, jitter) = (log_uniform(random, 1.0, 100.0), 0.2 * random.f64() * random.f64());
        let density = if contention && random.bool() { random.f64() } else { 0.0 };
        let strongest = log_uniform(random, 1.05, 2.5);
        let mut machine = Self::default();
        for index in 0..count {
            let units = if random.f64() < 0.2 { random.usize(2..=3) } else { 1 };
            let mut slowdown: Vec<_> = (0..count).map(|other| (other, log_uniform(random, 1.0, strongest))).collect();
            slowdown.retain(|&(other, _)| other != index && random.f64() < density);
            let slots = units + usize::from(random.f64() < 0.8);
            machine.devices.push(Device {
                jitter,
                units,
                slots,
                slowdown,
                ..device(fastest * log_uniform(random, 1.0, spread))
            });
        }
        machine
    }

    /// Requests a second, if nothing contends.
    pub fn capacity(&self) -> f64 {
        self.devices.iter().map(|device| device.units as f64 * 1e3 / device.service_ms).sum()
    }

    pub fn fastest_first(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.devices.len()).collect();
        order.sort_by(|&a, &b| self.devices[a].service_ms.total_cmp(&self.devices[b].service_ms));
        order
    }
}

impl Caller {
    pub fn random(random: &mut Rng) -> Self {
        let depth = 64f64.powf(random.f64()).round() as usize;
        if random.bool() { Self::AnyOrder(depth) } else { Self::InOrder(depth) }
    }
}
