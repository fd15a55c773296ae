//! Carries out the scheduler's usual decisions: to run requests, and to deliver their answers.

use super::effects::{Batched, Effects};
use super::records::{Entry, ModelRecord};
use super::splits::{self, Splitter};
use crate::batching::Part;
use crate::buffers::{Lease, Outputs};
use crate::workers::{Load, Task};
use infermux_sched::{RequestId, RunId};

/// Also returns whether it is a whole request.
pub(super) fn begin_attempt(record: &mut ModelRecord, id: RequestId) -> (Part, bool) {
    let (part, whole, attempts) = match &mut record.entries[id] {
        Entry::Request(request) => {
            let part = Part { id, inputs: request.submission.lease.inputs().clone(), rows: 0..request.rows };
            request.attempts += 1;
            if request.attempts == 1 {
                return (part, true);
            }
            (part, id, request.attempts)
        }
        Entry::Part(own) => {
            own.attempts += 1;
            (Part { id, ..own.part.clone() }, own.part.id, own.attempts)
        }
    };
    if let Some(Entry::Request(request)) = record.entries.get_mut(whole) {
        request.attempts = request.attempts.max(attempts);
        record.totals.retried += u64::from(attempts > 1 && !std::mem::replace(&mut request.has_been_retried, true));
    }
    (part, whole == id)
}

pub(super) fn refund(record: &mut ModelRecord, id: RequestId) {
    let attempts = match &mut record.entries[id] {
        Entry::Request(request) => &mut request.attempts,
        Entry::Part(part) => &mut part.attempts,
    };
    *attempts = attempts.saturating_sub(1);
}

/// Under the lock, so that the stop cannot reach the slot's next run: [`resume`] comes before that is given out.
pub(super) fn stop(record: &mut ModelRecord, run: RunId) {
    let worker = record.candidates[run.candidate].workers.get(run.slot);
    if let Some(stopper) = worker.and_then(|worker| worker.stopper.clone())
        && record.stopped.iter().all(|(stopped, _)| *stopped != run)
    {
        stopper.stop();
        record.stopped.push((run, stopper));
    }
}

/// For a run that has ended. Returns whether it had been told to stop.
pub(super) fn resume(record: &mut ModelRecord, run: RunId) -> bool {
    let stopped = record.stopped.iter().position(|(stopped, _)| *stopped == run);
    stopped.map(|place| record.stopped.swap_remove(place).1.reset()).is_some()
}

pub(super) fn assign_scratch(record: &ModelRecord, load: Load, run: RunId, effects: &mut Effects) {
    effects.posts.push((
        record.candidates[run.candidate].workers[run.slot].clone(),
        Task { run, load, own_outputs: Vec::new(), keep: None },
    ));
}

pub(super) fn assign(record: &mut ModelRecord, id: RequestId, run: RunId, effects: &mut Effects) {
    let load = match begin_attempt(record, id) {
        (part, true) => Load::Whole(part),
        (part, false) => Load::Batch(vec![part]),
    };
    let mut own_outputs = Vec::new();
    if let Load::Whole(part) = &load
        && let Entry::Request(request) = &mut record.entries[part.id]
        && !request.submission.own_outputs.is_empty()
    {
        let own = &mut request.submission.own_outputs;
        let candidate = &record.outlets.model().candidates[run.candidate];
        let may_be_joined = !part.rows.is_empty() || record.candidates[run.candidate].batch > 1;
        if !candidate.watched && !may_be_joined && own.iter().all(|(_, tensor)| candidate.domain.holds(tensor)) {
            own_outputs = std::mem::take(own);
        }
    }
    effects.posts.push((
        record.candidates[run.candidate].workers[run.slot].clone(),
        Task { run, load, own_outputs, keep: None },
    ));
}

pub(super) fn deliver(record: &mut ModelRecord, id: RequestId, outputs: &mut Outputs) -> Lease {
    let request = record.end(id);
    outputs.started = request.started;
    // The run that answers may be one that was being hedged.
    outputs.attempts = request.attempts.max(1);
    outputs.withheld = request.submission.own_outputs;
    outputs.copied_bytes += request.copied_bytes + if outputs.has_own() { outputs.bytes_to_place() } else { 0 };
    let candidate = &mut record.candidates[outputs.run.candidate];
    candidate.completed += 1;
    if let Some(phases) = outputs.phases {
        *candidate.phases.get_or_insert_default() += phases;
    }
    record.totals.completed += 1;
    record.latencies.add(outputs.ended.saturating_sub(outputs.started));
    record.queue_times.add(outputs.began.saturating_sub(outputs.started));
    record.batch_sizes.add(outputs.batch as u64);
    record.totals.copied_bytes += outputs.copied_bytes;
    request.submission.lease
}

/// `None` for a part that is not the last of its request.
pub(super) fn deliver_from_batch(mut splitter: Splitter, id: RequestId, batch: &mut Outputs) -> Option<Batched> {
    let place = batch.parts.iter().position(|(other, _)| *other == id).expect("it was in the batch");
    let (_, own) = batch.parts.remove(place);
    let (id, mut outputs, parts) = match splitter.record.entries[id] {
        Entry::Request(_) => (id, own, Box::default()),
        Entry::Part(_) => splitter.collect(id, own).map(|(whole, parts)| (whole, splits::summarise(&parts), parts))?,
    };
    outputs.ended = batch.ended;
    Some(Batched { lease: deliver(splitter.record, id, &mut outputs), outputs, parts })
}
