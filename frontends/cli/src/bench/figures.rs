//! What a benchmark found. This is also its JSON.

use super::Args;
use super::drive::{Load, Tally};
use super::race::Standing;
use crate::interrupt;
use crate::numbers::rounded;
use infermux::DeviceState;
use serde::Serialize;
use std::collections::HashMap;
use std::time::Duration;

#[derive(Default, Serialize)]
pub struct Figures {
    pub model: String,
    pub throughput_fps: f64,
    /// The batch, and the throughput as `benchmark_app` counts it.
    pub rows_per_request: f64,
    pub rows_per_second: f64,
    pub duration_s: f64,
    pub nireq: usize,
    pub simulated: bool,
    pub interrupted: bool,
    pub completed: u64,
    pub failed: u64,
    pub retried: u64,
    pub expired: u64,
    pub copied_bytes: u64,
    pub latency_ms: Latency,
    pub devices: Vec<Device>,
    /// With `--solo`: throughput over that of the best device alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gain: Option<f64>,
    pub advice: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Latency {
    pub min: f64,
    pub median: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
    /// The one that `-latency_percentile` asks for, as `p75`.
    #[serde(flatten)]
    pub asked: serde_json::Map<String, serde_json::Value>,
}

#[derive(Default, Serialize)]
pub struct Device {
    pub name: String,
    pub state: &'static str,
    pub simulated: bool,
    pub precision: Option<String>,
    pub workers: usize,
    pub completed: u64,
    pub errors: u64,
    pub busy: f64,
    pub service_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub solo_fps: Option<f64>,
    /// The mean for one request, where the device can tell them apart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phases_ms: Option<Phases>,
    /// Over its answers, where any batch was larger than 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_size: Option<BatchSize>,
    #[serde(flatten)]
    pub standing: Standing,
    /// Why it is not active.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// One request's time when nothing else runs, and the mean time on a worker in the benchmark.
    #[serde(skip)]
    pub single_ms: Option<f64>,
    #[serde(skip)]
    pub run_ms: f64,
}

#[derive(Serialize)]
pub struct BatchSize {
    pub mean: f64,
    pub max: u64,
}

#[derive(Serialize)]
pub struct Phases {
    pub upload: f64,
    pub compute: f64,
    pub download: f64,
}

fn milliseconds(time: Duration) -> f64 {
    rounded(time.as_secs_f64() * 1e3)
}

impl Figures {
    pub fn new(
        args: &Args,
        load: &Load,
        tally: &Tally,
        rows: f64,
        solo: &HashMap<String, f64>,
        single_times: &HashMap<String, Duration>,
    ) -> Self {
        let (before, after, seconds) = (&tally.before, &tally.after, tally.duration.as_secs_f64().max(1e-9));
        let device = |index: usize| {
            let (before, loaded, after) =
                (&before.devices[index], &tally.under_load.devices[index], &after.devices[index]);
            let completed = after.completed - before.completed;
            let batches = tally.batches[index];
            let (state, reason) = match loaded.state {
                DeviceState::Active if batches.has_taken_part || tally.latency.is_empty() => ("active", None),
                DeviceState::Active | DeviceState::Idle | DeviceState::Compiling => {
                    ("idle", loaded.idle_reason.clone())
                }
                DeviceState::Quarantined => ("quarantined", loaded.last_error.as_ref().map(ToString::to_string)),
                _ => ("unavailable", loaded.last_error.as_ref().map(ToString::to_string)),
            };
            Device {
                name: after.name.clone(),
                state,
                reason,
                simulated: after.simulated,
                precision: after.precision.map(|precision| precision.to_string()),
                workers: after.workers,
                completed,
                errors: after.errors - before.errors,
                busy: (1e3 * (after.busy.saturating_sub(before.busy).as_secs_f64() / seconds).min(1.0)).round() / 1e3,
                service_ms: loaded.service_time.map(milliseconds),
                solo_fps: solo.get(&after.name).copied().map(rounded),
                phases_ms: after.phases.filter(|_| completed > 0).map(|after| {
                    let before = before.phases.unwrap_or_default();
                    let mean = |after: Duration, before| milliseconds((after - before).div_f64(completed as f64));
                    Phases {
                        upload: mean(after.upload, before.upload),
                        compute: mean(after.compute, before.compute),
                        download: mean(after.download, before.download),
                    }
                }),
                batch_size: (batches.largest > 1).then(|| BatchSize {
                    mean: rounded(batches.total as f64 / completed.max(1) as f64),
                    max: batches.largest,
                }),
                standing: Standing::of(loaded),
                single_ms: single_times.get(&after.name).copied().map(milliseconds),
                run_ms: milliseconds(tally.run_time[index]) / completed.max(1) as f64,
            }
        };
        let at = |percentile: f64| milliseconds(Duration::from_nanos(tally.latency.value_at_percentile(percentile)));
        let asked = args.latency_percentile.filter(|percentile| ![90, 99].contains(percentile));
        let asked =
            asked.map(|percentile| (format!("p{percentile}"), at(percentile.into()).into())).into_iter().collect();
        Self {
            model: after.model.clone(),
            throughput_fps: rounded(tally.throughput()),
            rows_per_request: rounded(rows),
            rows_per_second: rounded(rows * tally.throughput()),
            duration_s: rounded(seconds),
            nireq: load.depth,
            simulated: after.devices.iter().any(|device| device.simulated),
            interrupted: interrupt::happened(),
            completed: after.completed - before.completed,
            failed: after.failed - before.failed,
            retried: after.retried - before.retried,
            expired: after.expired - before.expired,
            copied_bytes: after.copied_bytes - before.copied_bytes,
            latency_ms: Latency { min: at(0.0), median: at(50.0), p90: at(90.0), p99: at(99.0), max: at(100.0), asked },
            devices: (0..after.devices.len()).map(device).collect(),
            gain: solo
                .values()
                .copied()
                .reduce(f64::max)
                .filter(|&best| best > 0.0)
                .map(|best| rounded(tally.throughput() / best)),
            advice: Vec::new(),
        }
    }

    pub fn went_well(&self) -> bool {
        self.failed + self.expired == 0 && !self.interrupted
    }

    /// The device that did most alone, and how much.
    pub fn best_alone(&self) -> Option<(&Device, f64)> {
        self.devices.iter().filter_map(|device| Some((device, device.solo_fps?))).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// A device's part of the throughput.
    pub fn rate_of(&self, device: &Device) -> f64 {
        device.completed as f64 / self.duration_s
    }
}
