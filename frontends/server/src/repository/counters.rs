//! The totals of Triton's statistics extension, for one version of a model.

use crate::protocol::messages::{InferStatistics, ModelStatistics, Total};
use infermux::Completed;
use std::time::{Duration, SystemTime};

#[derive(Default)]
pub(crate) struct Counters {
    latest: Option<SystemTime>,
    rows: u64,
    /// A request that shared its run adds its share.
    runs: f64,
    times: InferStatistics,
}

fn add(total: &mut Total, time: Duration) {
    total.count += 1;
    total.ns = total.ns.wrapping_add(time.as_nanos() as u64);
}

impl Counters {
    pub(crate) fn count_answer(&mut self, done: &Completed, rows: usize, took: Duration) {
        let run = done.run_time().end - done.run_time().start;
        let (upload, download) = done.phases().map_or_else(Default::default, |phases| (phases.upload, phases.download));
        self.latest = Some(SystemTime::now());
        self.rows += rows as u64;
        self.runs += (rows as f64 / done.batch_size().max(1) as f64).min(1.0);
        add(&mut self.times.success, took);
        add(&mut self.times.queue, done.latency().saturating_sub(run));
        add(&mut self.times.compute_input, upload);
        add(&mut self.times.compute_infer, run.saturating_sub(upload + download));
        add(&mut self.times.compute_output, download);
    }

    pub(crate) fn count_failure(&mut self, took: Duration) {
        self.latest = Some(SystemTime::now());
        add(&mut self.times.fail, took);
    }

    pub(crate) fn report(&self, name: &str, version: u64) -> ModelStatistics {
        let since_1970 = self.latest.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        ModelStatistics {
            name: name.into(),
            version: version.to_string(),
            last_inference: since_1970.map_or(0, |time| time.as_millis() as u64),
            inference_count: self.rows,
            execution_count: self.runs.round() as u64,
            inference_stats: self.times.clone(),
            batch_stats: Vec::new(),
        }
    }
}
