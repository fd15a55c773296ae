//! The page for Prometheus: the library's, under the names that clients use, and what only the server knows.

use super::Service;
use crate::refusal::Reason;
use infermux::CoreStats;
use infermux_types::text::metric_label;
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

impl Service {
    pub(crate) fn metrics(&self) -> String {
        let (mut all, mut readiness) = (CoreStats::default(), String::new());
        for entry in self.repository.entries() {
            let versions = entry.versions();
            for (age, served) in versions.iter().rev().enumerate() {
                let Ok(mut stats) = served.model.stats() else { continue };
                stats.model = if age == 0 { entry.name.clone() } else { format!("{}/{}", entry.name, served.version) };
                all.models.push(stats);
            }
            let label = metric_label(&entry.name);
            let is_ready = versions.last().is_some_and(|latest| latest.model.is_ready());
            let _ = writeln!(readiness, "infermux_model_ready{{model={label}}} {}", u8::from(is_ready));
        }
        let mut page = all.to_prometheus();
        page += "# HELP infermux_model_ready 1 while a device can answer for the model.\n";
        page += "# TYPE infermux_model_ready gauge\n";
        page += &readiness;
        page += "# HELP infermux_server_errors_total Errors that were sent to clients.\n";
        page += "# TYPE infermux_server_errors_total counter\n";
        for (reason, count) in Reason::ALL.iter().zip(&self.errors) {
            let _ =
                writeln!(page, "infermux_server_errors_total{{reason=\"{}\"}} {}", reason.label(), count.load(Relaxed));
        }
        page
    }
}
