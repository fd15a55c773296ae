use super::histogram::Buckets;
use super::stats::{CoreStats, DeviceState, DeviceStats, Stats};
use infermux_types::text::metric_label;
use std::fmt::Write;

const STATES: [DeviceState; 6] = {
    use DeviceState::*;
    [Compiling, Active, Idle, Paused, Quarantined, Unavailable]
};

/// A value with its labels beside `model`, each of which has a comma in front.
type Sample = (String, f64);

fn one(value: u64) -> Vec<Sample> {
    vec![(String::new(), value as f64)]
}

fn device_labels(device: &DeviceStats) -> String {
    format!(",device={},simulated=\"{}\"", metric_label(&device.name), device.simulated)
}

fn each_device(stats: &Stats, value: fn(&DeviceStats) -> Option<f64>) -> Vec<Sample> {
    stats.devices.iter().filter_map(|device| Some((device_labels(device), value(device)?))).collect()
}

fn outcomes(stats: &Stats) -> Vec<Sample> {
    let Stats { completed, failed, expired, cancelled, .. } = *stats;
    let counts = [("completed", completed), ("failed", failed), ("expired", expired), ("cancelled", cancelled)];
    counts.map(|(how, count)| (format!(",outcome=\"{how}\""), count as f64)).into()
}

fn states(stats: &Stats) -> Vec<Sample> {
    let of_device = |device: &DeviceStats| {
        STATES.map(|state| (format!("{},state=\"{state}\"", device_labels(device)), f64::from(device.state == state)))
    };
    stats.devices.iter().flat_map(of_device).collect()
}

/// The format wants each family's samples together, under one heading.
fn page(models: &[Stats]) -> String {
    let mut text = String::new();
    let mut family = |name: &str, help: &str, samples: fn(&Stats) -> Vec<Sample>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP infermux_{name} {help}\n# TYPE infermux_{name} {kind}");
        for stats in models {
            for (labels, value) in samples(stats) {
                let _ = writeln!(text, "infermux_{name}{{model={}{labels}}} {value}", metric_label(&stats.model));
            }
        }
    };
    family("requests_total", "Requests that have ended.", outcomes);
    family("requests_in_flight", "Requests that have not ended.", |stats| one(stats.in_flight));
    family("retried_requests_total", "Requests that ran more than once.", |stats| one(stats.retried));
    family("copied_bytes_total", "Bytes copied to or from devices' buffers.", |stats| one(stats.copied_bytes));
    family("device_completed_total", "Requests that the device answered.", |stats| {
        each_device(stats, |device| Some(device.completed as f64))
    });
    family("device_errors_total", "Runs that the device failed.", |stats| {
        each_device(stats, |device| Some(device.errors as f64))
    });
    family("device_busy_seconds_total", "Time that the device was busy.", |stats| {
        each_device(stats, |device| Some(device.busy.as_secs_f64()))
    });
    family("device_service_seconds", "Recent time for one request.", |stats| {
        each_device(stats, |device| Some(device.service_time?.as_secs_f64()))
    });
    family("device_state", "1 for the state that the device is in.", states);
    let mut histogram = |name: &str, help: &str, per_unit: f64, buckets: fn(&Stats) -> &Buckets| {
        let _ = writeln!(text, "# HELP infermux_{name} {help}\n# TYPE infermux_{name} histogram");
        for stats in models {
            let (model, Buckets { up_to, count, sum }) = (metric_label(&stats.model), buckets(stats));
            let finite = up_to.iter().map(|(bound, within)| ((*bound as f64 / per_unit).to_string(), within));
            for (bound, within) in finite.chain([("+Inf".into(), count)]) {
                let _ = writeln!(text, "infermux_{name}_bucket{{model={model},le=\"{bound}\"}} {within}");
            }
            let _ = writeln!(text, "infermux_{name}_sum{{model={model}}} {}", *sum as f64 / per_unit);
            let _ = writeln!(text, "infermux_{name}_count{{model={model}}} {count}");
        }
    };
    histogram("request_duration_seconds", "Time from a request's start to its answer.", 1e9, |stats| &stats.latencies);
    histogram("queue_duration_seconds", "Time before the run that answered began.", 1e9, |stats| &stats.queue_times);
    histogram("batch_size", "For each answered request, the size of its run.", 1.0, |stats| &stats.batch_sizes);
    text
}

impl Stats {
    /// The same figures in Prometheus's text format, for the application to serve.
    pub fn to_prometheus(&self) -> String {
        page(std::slice::from_ref(self))
    }
}

impl CoreStats {
    /// Every model's figures, as one page in Prometheus's text format.
    pub fn to_prometheus(&self) -> String {
        page(&self.models)
    }
}
