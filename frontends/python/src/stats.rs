use pyo3::prelude::*;

#[derive(IntoPyObject)]
pub struct Stats {
    model: String,
    completed: u64,
    failed: u64,
    expired: u64,
    cancelled: u64,
    in_flight: u64,
    retried: u64,
    copied_bytes: u64,
    latency_p50: Option<f64>,
    latency_p90: Option<f64>,
    latency_p99: Option<f64>,
    devices: Vec<DeviceStats>,
    _page: String,
}

#[derive(IntoPyObject)]
struct DeviceStats {
    name: String,
    state: String,
    simulated: bool,
    isolated: bool,
    precision: Option<String>,
    workers: usize,
    batch: usize,
    completed: u64,
    errors: u64,
    busy: f64,
    service_time: Option<f64>,
    last_error: Option<String>,
    idle_reason: Option<String>,
    notes: String,
    race: Option<String>,
    race_rate: Option<f64>,
    difference: Option<f64>,
}

impl From<infermux::DeviceStats> for DeviceStats {
    fn from(device: infermux::DeviceStats) -> Self {
        Self {
            name: device.name,
            state: device.state.to_string(),
            simulated: device.simulated,
            isolated: device.isolated,
            precision: device.precision.map(|precision| precision.to_string()),
            workers: device.workers,
            batch: device.batch,
            completed: device.completed,
            errors: device.errors,
            busy: device.busy.as_secs_f64(),
            service_time: device.service_time.map(|time| time.as_secs_f64()),
            last_error: device.last_error.map(|error| error.to_string()),
            idle_reason: device.idle_reason,
            notes: device.notes,
            race: device.race.map(|race| race.to_string()),
            race_rate: device.race_rate,
            difference: device.difference,
        }
    }
}

impl From<infermux::Stats> for Stats {
    fn from(stats: infermux::Stats) -> Self {
        Self {
            _page: stats.to_prometheus(),
            model: stats.model,
            completed: stats.completed,
            failed: stats.failed,
            expired: stats.expired,
            cancelled: stats.cancelled,
            in_flight: stats.in_flight,
            retried: stats.retried,
            copied_bytes: stats.copied_bytes,
            latency_p50: stats.latency_p50.map(|time| time.as_secs_f64()),
            latency_p90: stats.latency_p90.map(|time| time.as_secs_f64()),
            latency_p99: stats.latency_p99.map(|time| time.as_secs_f64()),
            devices: stats.devices.into_iter().map(Into::into).collect(),
        }
    }
}
