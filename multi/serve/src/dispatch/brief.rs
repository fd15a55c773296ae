//! Runs that are over sooner than a thread could be woken for them. Whoever starts one makes it, blocking or not.

use super::dispatcher::{Dispatcher, State};
use crate::sync::Guard;
use infermux_sched::{CandidateId, CandidateSet, ModelId, Nanos};
use std::time::{Duration, Instant};

/// About how long it takes to wake a thread. A device stops being brief at twice this.
const WAKE_UP: Nanos = 10_000;
/// For how long a caller gives way to others.
const PATIENCE: Duration = Duration::from_millis(1);

/// Whether a brief run would have to queue.
#[inline]
pub(super) fn is_crowded(state: &State, model: ModelId, allowed: CandidateSet) -> bool {
    let brief = state.models[model].brief & allowed;
    !brief.is_empty() && state.scheduler[model].would_wait(brief)
}

/// Call it after each of a candidate's runs.
#[inline]
pub(super) fn update(state: &mut State, model: ModelId, candidate: CandidateId) {
    let record = &mut state.models[model];
    let was_brief = record.brief.has(candidate);
    let limit = if was_brief { 2 * WAKE_UP } else { WAKE_UP };
    let is_short = state.scheduler[model].service_time(candidate).is_some_and(|time| time < limit);
    if is_short != was_brief {
        let described = record.outlets.model();
        // Only with fixed shapes does one request take about as long as another.
        let is_safe = !described.candidates[candidate].watched && record.candidates[candidate].batch == 1;
        let is_brief = is_short && is_safe && described.interface().is_fixed;
        record.brief.set(candidate, is_brief);
    }
}

/// Lets the queue run dry. Each request in it needs a wake-up, during which more would join it, without end.
#[cold]
pub(super) fn give_way<'a>(
    dispatcher: &'a Dispatcher,
    mut state: Guard<'a, State>,
    model: ModelId,
    allowed: CandidateSet,
) -> Guard<'a, State> {
    let start = Instant::now();
    let completed = state.models[model].totals.completed;
    loop {
        drop(state);
        std::thread::yield_now();
        let is_late = start.elapsed() > PATIENCE;
        state = dispatcher.lock();
        if is_late && state.models[model].totals.completed == completed {
            // Whatever holds the queue up is not brief.
            state.models[model].brief = CandidateSet::EMPTY;
        }
        if is_late || !is_crowded(&state, model, allowed) {
            return state;
        }
    }
}
