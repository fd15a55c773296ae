//! Carries out the scheduler's rare decisions: those about requests and devices that have failed.

use super::effects::{Deferred, announce};
use super::records::{Entry, ModelRecord, Outage, Stage};
use super::splits::Splitter;
use crate::background::Work;
use crate::buffers::Outputs;
use crate::report::Change;
use infermux_sched::{self as sched, CandidateId, CandidateSet, Failure, Loss, ModelId, RequestId, Verdict};
use infermux_types::{Error, ErrorKind, error};
use slotmap::SecondaryMap;

/// Notes why a run failed. If that `is_final`, the request fails too.
pub(super) fn run_failed(mut splitter: Splitter, id: RequestId, outputs: &mut Outputs, is_final: bool) {
    let candidate = outputs.run.candidate;
    let error =
        outputs.error.clone().unwrap_or_else(|| error!(Unsupported, "it is excluded because its answers differ"));
    let Some(id) = (if is_final { splitter.give_up(id) } else { splitter.whole_of(id) }) else { return };
    let record = splitter.record;
    let request = record.request(id);
    request.copied_bytes += if outputs.parts.is_empty() { outputs.copied_bytes } else { 0 };
    request.submission.own_outputs.append(&mut outputs.offered);
    request.errors.retain(|(earlier, _)| *earlier != candidate);
    request.errors.push((candidate, error.clone()));
    if is_final {
        let error = error.about(&record.outlets.model().candidates[candidate].label);
        splitter.effects.push(fail(record, id, error));
    }
}

/// Fails a request that the scheduler has given up, unless it can still run whole, or in parts.
pub(super) fn given_up(mut splitter: Splitter, failed: RequestId, failure: Failure) {
    let Some(id) = splitter.give_up(failed) else { return };
    let error = explain(splitter.record, splitter.schedule, id, failure);
    let is_refused = error.kind() == ErrorKind::Unsupported;
    // A device that takes no parts may yet take it whole.
    if id != failed && (is_refused || failure == Failure::NoDevice) {
        splitter.run_whole(id);
    } else if !(is_refused && splitter.split_refused(id)) {
        splitter.effects.push(fail(splitter.record, id, error));
    }
}

pub(super) fn overdue(record: &mut ModelRecord, candidate: CandidateId) -> Option<Deferred> {
    record.candidates[candidate].last_error = Some(error!(Transient, "a request on this device is overdue"));
    announce(record, candidate, Change::Overdue)
}

pub(super) fn readmit(record: &mut ModelRecord, candidate: CandidateId) -> Option<Deferred> {
    record.candidates[candidate].outage = None;
    announce(record, candidate, Change::Readmitted)
}

pub(super) fn cause(
    models: &SecondaryMap<ModelId, ModelRecord>,
    own: ModelId,
    candidate: CandidateId,
    loss: Loss,
) -> Error {
    let reported = |model: ModelId, candidate: CandidateId| models[model].candidates[candidate].last_error.clone();
    let described = |model: ModelId, candidate: CandidateId| &models[model].outlets.model().candidates[candidate];
    let cause = match loss {
        Loss::Reported => reported(own, candidate),
        Loss::TimedOut => {
            let timeout = described(own, candidate).config.timeout / sched::MILLISECOND;
            Some(error!(Lost, "a request on this device did not return within {timeout} ms"))
        }
        Loss::Errors => {
            reported(own, candidate).map(|last| last.about("it keeps failing requests that succeed on other devices"))
        }
        Loss::With { model, candidate: other } => reported(model, other).map(|cause| {
            let other = described(model, other);
            match model == own {
                true => cause.about(format_args!("it was lost together with {}", other.label)),
                false => cause.about(format_args!("{} was lost while serving {}", other.label, other.file_name())),
            }
        }),
    };
    cause.unwrap_or_else(|| error!(Lost, "the device was lost"))
}

pub(super) fn quarantine(
    record: &mut ModelRecord,
    id: CandidateId,
    loss: Loss,
    cause: Error,
    effects: &mut Vec<Deferred>,
) {
    let candidate = &mut record.candidates[id];
    if let Some(supervisor) = &record.outlets.model().candidates[id].supervisor
        && (loss == Loss::TimedOut || loss == Loss::Reported && cause.kind() == ErrorKind::Lost)
    {
        supervisor.condemn(candidate.model.as_ref().and_then(|model| model.child_id()));
    }
    candidate.last_error = Some(cause.clone());
    effects.push(Deferred::Release { model: None, workers: std::mem::take(&mut candidate.workers) });
    if candidate.outage.is_none() && record.stage != Stage::Retired {
        candidate.outage = Some(Outage::default());
        effects.extend(announce(record, id, Change::Quarantined(cause)));
    }
}

fn explain(record: &mut ModelRecord, schedule: &sched::Model, id: RequestId, failure: Failure) -> Error {
    let Entry::Request(request) = &mut record.entries[id] else { unreachable!("it is only a part") };
    let model = record.outlets.model();
    match failure {
        Failure::Cancelled => return error!(Cancelled, "the request was cancelled"),
        Failure::Expired => {
            let deadline = request.submission.deadline.unwrap_or_default();
            return error!(Expired, "the request passed its deadline of {deadline:?}");
        }
        Failure::NoDevice | Failure::GaveUp => {}
    }
    let mut causes = std::mem::take(&mut request.errors);
    let allowed = request.submission.allowed;
    let untried = allowed - causes.iter().map(|(candidate, _)| *candidate).collect::<CandidateSet>();
    for id in model.listed().filter(|&id| untried.has(id)) {
        let candidate = &record.candidates[id];
        let is_out = candidate.outage.is_some() || schedule.state(id) == sched::State::Unavailable;
        causes.extend(candidate.last_error.clone().filter(|_| is_out).map(|error| (id, error)));
    }
    let each = causes.iter().map(|(candidate, error)| format!("{}: {error}", model.candidates[*candidate].label));
    let differing =
        model.listed().filter(|&id| untried.has(id) && schedule.showing(id).verdict == Some(Verdict::Differs));
    let differing =
        differing.map(|id| format!("{} is excluded because its answers differ", model.candidates[id].label));
    let each = each.chain(differing).collect::<Vec<_>>().join("; ");
    let attempts = request.attempts;
    let is_fault = |(_, error): &(CandidateId, Error)| {
        matches!(error.kind(), ErrorKind::Transient | ErrorKind::Lost | ErrorKind::Exhausted)
    };
    match failure {
        Failure::NoDevice => error!(Lost, "no device can run the request: {each}"),
        _ if causes.is_empty() => {
            error!(Transient, "the request failed {attempts} times, on {}", model.labels(allowed))
        }
        _ if causes.iter().any(is_fault) => error!(Transient, "the request failed {attempts} times: {each}"),
        _ => error!(Unsupported, "{each}"),
    }
}

fn fail(record: &mut ModelRecord, id: RequestId, error: Error) -> Deferred {
    let counted = record.outlets.context.outstanding.begin(Work::Sure);
    let request = Box::new(record.end(id));
    record.totals.count_failure(&error);
    record.totals.copied_bytes += request.copied_bytes;
    Deferred::Fail { request, error, counted }
}
