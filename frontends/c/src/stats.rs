use crate::c_string;
use crate::error::Error;
use infermux::DeviceState;
use std::ffi::{CString, c_char};
use std::time::Duration;

/// Stands for a figure that is not known. No real one is negative.
const UNKNOWN: f64 = -1.0;

/// `InfermuxDeviceStats`, and then what it points to.
#[repr(C)]
struct DeviceStats {
    name: *const c_char,
    state: i32,
    simulated: bool,
    isolated: bool,
    workers: usize,
    batch: usize,
    completed: u64,
    errors: u64,
    busy_ms: f64,
    service_ms: f64,
    last_error: Option<Box<Error>>,
    idle_reason: *const c_char,
    notes: *const c_char,
    race: *const c_char,
    race_rate: f64,
    difference: f64,
    precision: *const c_char,
    texts: [CString; 5],
}

/// `InfermuxStats`, and then what it points to.
#[repr(C)]
pub struct Stats {
    model: *const c_char,
    completed: u64,
    failed: u64,
    expired: u64,
    cancelled: u64,
    in_flight: u64,
    retried: u64,
    copied_bytes: u64,
    latency_p50_ms: f64,
    latency_p90_ms: f64,
    latency_p99_ms: f64,
    device_count: usize,
    devices: *const *const DeviceStats,
    prometheus: *const c_char,
    _owners: ([CString; 2], Vec<*const DeviceStats>, Vec<DeviceStats>),
}

fn milliseconds(time: Option<Duration>) -> f64 {
    time.map_or(UNKNOWN, |time| time.as_secs_f64() * 1e3)
}

impl From<infermux::DeviceStats> for DeviceStats {
    fn from(device: infermux::DeviceStats) -> Self {
        let race = device.race.map(|race| race.to_string());
        let texts = [
            Some(device.name),
            device.idle_reason,
            Some(device.notes),
            race,
            device.precision.map(|it| it.to_string()),
        ];
        let texts = texts.map(|text| c_string(text.unwrap_or_default()));
        let [name, idle_reason, notes, race, precision] = texts.each_ref().map(|text| text.as_ptr());
        Self {
            name,
            state: match device.state {
                DeviceState::Compiling => 1,
                DeviceState::Active => 2,
                DeviceState::Idle => 3,
                DeviceState::Paused => 4,
                DeviceState::Quarantined => 5,
                _ => 6,
            },
            simulated: device.simulated,
            isolated: device.isolated,
            workers: device.workers,
            batch: device.batch,
            completed: device.completed,
            errors: device.errors,
            busy_ms: milliseconds(Some(device.busy)),
            service_ms: milliseconds(device.service_time),
            last_error: device.last_error.as_ref().map(Error::new),
            idle_reason,
            notes,
            race,
            race_rate: device.race_rate.unwrap_or(UNKNOWN),
            difference: device.difference.unwrap_or(UNKNOWN),
            precision,
            texts,
        }
    }
}

impl From<infermux::Stats> for Stats {
    fn from(stats: infermux::Stats) -> Self {
        let texts = [c_string(&stats.model), c_string(stats.to_prometheus())];
        let devices = Vec::from_iter(stats.devices.into_iter().map(DeviceStats::from));
        let pointers = Vec::from_iter(devices.iter().map(std::ptr::from_ref));
        Self {
            model: texts[0].as_ptr(),
            completed: stats.completed,
            failed: stats.failed,
            expired: stats.expired,
            cancelled: stats.cancelled,
            in_flight: stats.in_flight,
            retried: stats.retried,
            copied_bytes: stats.copied_bytes,
            latency_p50_ms: milliseconds(stats.latency_p50),
            latency_p90_ms: milliseconds(stats.latency_p90),
            latency_p99_ms: milliseconds(stats.latency_p99),
            device_count: pointers.len(),
            devices: pointers.as_ptr(),
            prometheus: texts[1].as_ptr(),
            _owners: (texts, pointers, devices),
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn infermux_stats_free(_: Option<Box<Stats>>) {}
