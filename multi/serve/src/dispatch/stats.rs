//! Reads a model's figures, all from one moment.

use super::records::{ModelRecord, Stage};
use super::requests::Dispatch;
use super::verdicts;
use crate::report::{DeviceState, DeviceStats, Race, Stats};
use crate::setup::Description;
use infermux_sched::{self as sched, CandidateId, CandidateSet, State, Unused, Verdict};
use infermux_types::Error;
use std::sync::atomic::Ordering::Relaxed;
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
                (true, false) => "rose only",
                (false, true) => "at full load would fall",
                (false, false) => "at full load would rise only",
            };
            format!("with this device, throughput {verb} from {without:.digits$} to {with:.digits$} per second")
        }
        Unused::NotNeeded => "the other devices finish each request sooner than it would".into(),
        Unused::Taken => "another model is using its hardware".into(),
        Unused::SlowsOthers => "it slows the other devices by more than it adds".into(),
    }
}

fn per_second(rate: f64) -> String {
    format!("{rate:.digits$}", digits = usize::from(rate < 100.0))
}

/// One model's records, at one moment.
#[derive(Clone, Copy)]
struct Snapshot<'a> {
    model: &'a Description,
    schedule: &'a sched::Model,
    record: &'a ModelRecord,
}

impl Snapshot<'_> {
    fn why_it_is_left_out(self, id: CandidateId) -> Option<Error> {
        let showing = Some(self.schedule.showing(id)).filter(|it| it.verdict == Some(Verdict::Differs))?;
        let first = self.model.candidates[id].config.competitors.first();
        let recalled = || verdicts::explain(self.model, id, first, showing.difference);
        Some(self.record.candidates[id].left_out_for.clone().unwrap_or_else(recalled))
    }

    /// Why an engine does not serve because of a race, if it does not.
    fn why_it_stands_by(self, id: CandidateId) -> Option<String> {
        let showing = self.schedule.showing(id);
        let incumbent = self.schedule.incumbent(id);
        let winner = self.model.primary(incumbent);
        let name = &self.model.candidates[winner].label;
        Some(match (showing.verdict?, showing.rate.zip(self.schedule.showing(incumbent).rate)) {
            _ if winner == id => return None,
            _ if self.schedule.state(id) == State::Serving && self.schedule.state(incumbent) != State::Serving => {
                return None;
            }
            (Verdict::Undecided, _) => {
                format!("it stands by for {name}, which uses the same hardware, until the two have been timed")
            }
            (_, Some((own, theirs))) => {
                format!(
                    "it lost to {name} on the same hardware, with a throughput of {} against {} per second",
                    per_second(own),
                    per_second(theirs)
                )
            }
            (_, None) => format!("it stands by for {name}, which uses the same hardware"),
        })
    }

    /// A standby that is asleep is woken by a request, but says nothing of hardware that has failed under its winner.
    fn can_answer(self, id: CandidateId) -> bool {
        let Self { model, schedule, .. } = self;
        let works = match schedule.state(id) {
            State::Serving => true,
            State::Asleep => model.primary(id) == id && schedule.state(schedule.incumbent(id)) == State::Paused,
            _ => false,
        };
        works
            && !(model.candidates[id].config.version > 0 && schedule.is_unverified(id))
            && schedule.showing(id).verdict != Some(Verdict::Differs)
    }

    /// With its extras' counts, and the state of the one that serves.
    fn device(self, engine: CandidateId) -> DeviceStats {
        let Self { model, schedule, record } = self;
        let all = || model.candidate_ids().filter(move |&id| model.primary(id) == engine);
        let id =
            Some(schedule.incumbent(engine)).filter(|&incumbent| model.primary(incumbent) == engine).unwrap_or(engine);
        let described = &model.candidates[engine];
        let candidate = &record.candidates[id];
        let works = matches!(schedule.state(id), State::Serving | State::Asleep);
        let left_out_for = self.why_it_is_left_out(engine);
        // Until the first answer there is nothing to match, and every device is as ready as it can be.
        let is_unverified =
            schedule.is_unverified(id) && (record.totals.completed > 0 || described.config.has_tolerance);
        let idle_reason = (left_out_for.as_ref().map(Error::to_string))
            .or_else(|| self.why_it_stands_by(engine))
            .or_else(|| is_unverified.then(|| "its answers have not yet matched those of a trusted device".into()))
            .or_else(|| schedule.unused(id).map(explain))
            .filter(|_| works);
        let showing = schedule.showing(id);
        let is_for_one_shape = schedule.progress(id).is_some_and(|it| it.winner == id && it.only_shape.is_some());
        let version = (model.candidates[id].config.version > 0)
            .then(|| format!("it runs {}", model.candidates[id].describe_version()));
        let notes = [
            version.as_deref(),
            Some(&*candidate.notes).filter(|notes| !notes.is_empty()),
            is_for_one_shape
                .then_some("it is compiled for one input shape, because recent requests all had that shape"),
            (model.any_graph(|graph| graph.is_random) == Some(true) && model.candidates.len() > 1)
                .then_some("its answers are not compared, because the model uses random numbers"),
            schedule
                .is_random()
                .then_some("the model's answers vary from run to run, so only very wrong answers are detected"),
        ];
        let timed = all().find(|&id| record.candidates[id].slots > 0).filter(|_| candidate.slots == 0).unwrap_or(id);
        DeviceStats {
            name: described.label.clone(),
            state: match schedule.state(id) {
                State::Compiling => DeviceState::Compiling,
                State::Unavailable => DeviceState::Unavailable,
                State::Serving if idle_reason.is_none() => DeviceState::Active,
                State::Serving | State::Asleep => DeviceState::Idle,
                State::Paused => DeviceState::Paused,
                State::Overdue | State::Lost => DeviceState::Quarantined,
            },
            simulated: described.device.simulated,
            isolated: described.supervisor.is_some(),
            precision: model.stated_precision(timed),
            workers: record.candidates[timed].slots,
            batch: record.candidates[timed].batch,
            phases: candidate.phases,
            completed: all().map(|id| record.candidates[id].completed).sum(),
            errors: all().map(|id| record.candidates[id].errors).sum(),
            busy: Duration::from_nanos(all().map(|id| schedule.busy_time(model.clock.now(), id)).sum()),
            service_time: schedule.service_time(timed).map(Duration::from_nanos),
            last_error: left_out_for.or_else(|| candidate.last_error.clone()),
            idle_reason,
            notes: Vec::from_iter(notes.into_iter().flatten()).join("; "),
            race: showing.verdict.map(|verdict| match verdict {
                Verdict::Undecided => Race::Undecided,
                Verdict::Won => Race::Won,
                Verdict::Lost => Race::Lost,
                Verdict::Differs => Race::Differs,
            }),
            race_rate: showing.rate,
            difference: showing.difference,
        }
    }
}

impl Dispatch {
    fn read<T>(&self, read: impl FnOnce(Snapshot) -> T) -> T {
        let state = self.dispatcher.lock();
        read(Snapshot { model: self.model(), schedule: &state.scheduler[self.id], record: &state.models[self.id] })
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.read(|it| it.record.stage < Stage::Closing && it.model.candidate_ids().any(|id| it.can_answer(id)))
    }

    pub(crate) fn stats(&self) -> Stats {
        self.read(Self::stats_from)
    }

    fn stats_from(snapshot: Snapshot) -> Stats {
        let Snapshot { model, record, .. } = snapshot;
        let present = model.listed().map(|id| snapshot.device(id));
        let absent = model.absent.iter().map(|(name, why)| DeviceStats {
            name: name.to_string(),
            last_error: Some(why.clone()),
            ..Default::default()
        });
        Stats {
            model: model.interface().name.clone(),
            in_flight: record.in_flight,
            latency_p50: record.latencies.percentile(50),
            latency_p90: record.latencies.percentile(90),
            latency_p99: record.latencies.percentile(99),
            latencies: record.latencies.time_buckets(),
            queue_times: record.queue_times.time_buckets(),
            batch_sizes: record.batch_sizes.size_buckets(),
            devices: present.chain(absent).collect(),
            copied_bytes: record.totals.copied_bytes + record.outlets.context.lender.copied_by_callers.load(Relaxed),
            ..record.totals.clone()
        }
    }

    /// How many requests in flight feed every device, even if results are taken in order.
    pub(crate) fn depth(&self) -> usize {
        let state = self.dispatcher.lock();
        let schedule = &state.scheduler[self.id];
        let candidates = &state.models[self.id].candidates;
        let ready: CandidateSet =
            self.model().candidate_ids().filter(|&id| schedule.state(id) == State::Serving).collect();
        // One that is about to be verified will need requests as soon as it is.
        let is_coming = |&id: &CandidateId| schedule.is_unverified(id) && schedule.incumbent(id) == id;
        let in_service = schedule.serving() | ready.iter().filter(is_coming).collect();
        let serving = || if in_service.is_empty() { ready } else { in_service }.iter();
        let speeds =
            || serving().filter_map(|id| Some((candidates[id].units as f64, schedule.service_time(id)?.max(1) as f64)));
        let rate: f64 = speeds().map(|(units, service)| units / service).sum();
        let worth_feeding = speeds().filter(|(units, service)| units / service > NEGLIGIBLE * rate);
        let slowest = worth_feeding.map(|(_, service)| service).fold(0.0, f64::max);
        // While the slowest device runs one request, the others must not run out.
        let overtaking: f64 = speeds().map(|(units, service)| units * (slowest / service - 1.0).max(0.0)).sum();
        // A caller that followed a candidate with few workers could never show that it has use for more.
        let slots: usize = serving()
            .map(|id| {
                candidates[id].slots.max(self.model().candidates[self.model().primary(id)].config.workers.unwrap_or(0))
            })
            .sum();
        let ModelRecord { latest_size, latest_allowed, .. } = state.models[self.id];
        let batches: f64 = serving().map(|id| schedule.appetite(id, latest_size, latest_allowed)).sum();
        slots + 1 + (MARGIN * overtaking + batches + (rate * WAKE_UP).min(MOST_FOR_WAKE_UP)) as usize
    }
}
