//! Reads a model's figures, all from one moment.

use super::records::ModelRecord;
use super::requests::Queue;
use crate::report::{DeviceState, DeviceStats, Stats};
use infermux_sched::{State, Unused};
use std::time::Duration;

/// Enough work to cover a thread's wake-up, in nanoseconds, and the most requests that are added for it.
const WAKE_UP: f64 = 100e3;
const MOST_FOR_WAKE_UP: f64 = 32.0;
/// A device with less than this share of the throughput is not worth a deeper queue.
const NEGLIGIBLE: f64 = 0.005;
/// Room for jitter.
const MARGIN: f64 = 1.25;

fn explain(unused: Unused) -> String {
    match unused {
        Unused::DoesNotHelp { with, without, measured } => {
            let digits = usize::from(without < 100.0);
            let verb = match (measured, with < without) {
                (true, true) => "fell",
                (true, false) => "went only",
                (false, true) => "at full load would fall",
                (false, false) => "at full load would go only",
            };
            format!("with it, throughput {verb} from {without:.digits$} to {with:.digits$} per second")
        }
        Unused::NotNeeded => "the other devices finish each request sooner than it would".into(),
        Unused::Taken => "another model has a better claim to it".into(),
        Unused::SlowsOthers => "it slows the other devices by more than it adds".into(),
    }
}

impl Queue {
    pub(crate) fn stats(&self) -> Stats {
        let model = self.model();
        let state = self.dispatcher.lock();
        let schedule = &state.scheduler[self.id];
        let record = &state.models[self.id];
        let now = model.clock.now();
        let present = model.member_ids().map(|id| {
            let described = &model.members[id];
            let member = &record.members[id];
            let unused = schedule.unused(id).filter(|_| schedule.state(id) == State::Serving);
            DeviceStats {
                name: described.label.clone(),
                state: match schedule.state(id) {
                    State::Compiling => DeviceState::Compiling,
                    State::Unavailable => DeviceState::Unavailable,
                    State::Serving if unused.is_some() => DeviceState::Idle,
                    State::Serving => DeviceState::Active,
                    State::Paused => DeviceState::Paused,
                    State::Overdue | State::Lost => DeviceState::Quarantined,
                },
                simulated: described.device.simulated,
                isolated: described.supervisor.is_some(),
                workers: member.slots,
                batch: member.batch,
                phases: member.phases,
                completed: member.completed,
                errors: member.errors,
                busy: Duration::from_nanos(schedule.busy_time(now, id)),
                service_time: schedule.service_time(id).map(Duration::from_nanos),
                last_error: member.last_error.clone(),
                idle_reason: unused.map(explain),
                notes: member.notes.clone(),
            }
        });
        let absent = model.absent.iter().map(|(name, why)| DeviceStats {
            name: name.to_string(),
            last_error: Some(why.clone()),
            ..Default::default()
        });
        Stats {
            model: model.interface().name.clone(),
            in_flight: record.in_flight,
            devices: present.chain(absent).collect(),
            ..record.totals.clone()
        }
    }

    /// Adds bytes that a front end has copied into lent buffers.
    pub(crate) fn count_copied(&self, bytes: u64) {
        self.dispatcher.lock().models[self.id].totals.copied_bytes += bytes;
    }

    /// How many requests in flight feed every device, even if results are taken in order.
    pub(crate) fn depth(&self) -> usize {
        let state = self.dispatcher.lock();
        let schedule = &state.scheduler[self.id];
        let members = &state.models[self.id].members;
        let serving = || self.model().member_ids().filter(|&id| schedule.state(id) == State::Serving);
        let speeds =
            || serving().filter_map(|id| Some((members[id].units as f64, schedule.service_time(id)?.max(1) as f64)));
        let rate: f64 = speeds().map(|(units, service)| units / service).sum();
        let worth_feeding = speeds().filter(|(units, service)| units / service > NEGLIGIBLE * rate);
        let slowest = worth_feeding.map(|(_, service)| service).fold(0.0, f64::max);
        // While the slowest device runs one request, the others must not run out.
        let overtaking: f64 = speeds().map(|(units, service)| units * (slowest / service - 1.0).max(0.0)).sum();
        let slots: usize = serving().map(|id| members[id].slots).sum();
        let ModelRecord { latest_size, latest_allowed, .. } = state.models[self.id];
        let batches: f64 = serving().map(|id| schedule.appetite(id, latest_size, latest_allowed)).sum();
        slots + 1 + (MARGIN * overtaking + batches + (rate * WAKE_UP).min(MOST_FOR_WAKE_UP)) as usize
    }
}
