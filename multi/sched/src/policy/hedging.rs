//! No request waits long for a device that has never been timed: it starts on a second device too, and the first
//! answer wins.

use super::adaptive::forecast::WORTH_A_MOVE;
use crate::ids::{CandidateId, RequestId};
use crate::message::PolicyKind;
use crate::requests::Hedge;
use crate::situation::Situation;
use crate::time::{Clock, MILLISECOND, Nanos};

// These were tuned on the short jobs of `tests/virtual_clock/traffic.rs`.
/// While such a request runs, another device may become known at any moment. None is hedged sooner than this.
const LOOK_EVERY: Nanos = 10 * MILLISECOND;
/// A device that is known steps in once the request has taken this many times what it would there.
const KNOWN_AFTER: f64 = 2.0;
/// While none is known, only the clock can tell that a device is slow.
const UNKNOWN_AFTER: f64 = 100.0 * MILLISECOND as f64;

/// Call it when a request has started on a candidate that has not been timed.
pub(crate) fn watch_for_hedging(clock: &mut Clock, policy: PolicyKind) {
    if matches!(policy, PolicyKind::Adaptive { .. }) {
        clock.wake_by(clock.now() + LOOK_EVERY);
    }
}

/// The running requests that are to be queued again now.
pub(crate) fn due_for_hedging(clock: &mut Clock, at: &Situation) -> Vec<RequestId> {
    let (view, mut due) = (at.view, Vec::new());
    let untimed = view.devices.runs(view.candidates().all() - view.costs.known());
    for (_, run) in untimed.filter(|(_, run)| at.is_adaptive() && !run.is_overdue) {
        for &id in &run.work.requests {
            let hedge = at.requests.hedge_for(id, at.access()).filter(|it| !it.running_on.meets(view.costs.known()));
            let Some(hedge) = hedge.filter(|_| !due.contains(&id)) else { continue };
            let own_runs = view.devices.runs(hedge.running_on).filter(|(_, run)| run.work.requests.contains(&id));
            let waited = view.now - own_runs.map(|(_, run)| run.issued).max().unwrap_or(view.now);
            let is_due =
                |other| patience(at, &hedge, other, due.is_empty()).is_some_and(|patience| waited as f64 >= patience);
            match waited >= LOOK_EVERY && (hedge.others & at.serving()).iter().any(is_due) {
                true => due.push(id),
                false => clock.wake_by(view.now + LOOK_EVERY),
            }
        }
    }
    due
}

/// After how long `other` should step in, if at all. One that is untimed itself gets only the first such request.
fn patience(at: &Situation, hedge: &Hedge, other: CandidateId, is_first: bool) -> Option<f64> {
    let (view, candidates) = (at.view, at.view.candidates());
    let is_apart = hedge.running_on.iter().all(|id| candidates[id].hardware != candidates[other].hardware);
    let patience = match view.cost(other).is_known() {
        true => KNOWN_AFTER * view.cost(other).time_for(hedge.request.size as f64),
        false if view.slots(other).runs().is_empty() && is_apart && is_first && !at.requests.are_waiting() => {
            UNKNOWN_AFTER
        }
        false => return None,
    };
    let must_copy = hedge.request.home.is_some_and(|home| !candidates.same_memory(other).has(home));
    Some(if must_copy { 2.0 * patience + WORTH_A_MOVE } else { patience })
}
