//! Starts only what can still finish. Under overload, serving the oldest request first would make every one late.

use super::offer::Pick;
use crate::ids::{CandidateId, RequestId};
use crate::requests::{Lane, Waiting};
use crate::set::CandidateSet;
use crate::situation::Situation;
use crate::time::{NEVER, Nanos, SECOND};

/// Under overload there are requests to spare, so only those start that have this share of their time, and so many
/// deviations, in hand. Both were tuned on the overloaded machines of `tests/virtual_clock/traffic.rs`.
const SPARE_SHARE: f64 = 0.1;
const SPARE_DEVIATIONS: f64 = 3.0;
/// Without scratch requests, an idle candidate's times are trusted for this long.
const TRUSTED_FOR: Nanos = SECOND;
/// So many requests are looked at one by one. Beyond them, deadlines are taken to be in the order of arrival.
const LOOKED_AT: usize = 32;

/// Whether a request would meet its deadline in a run of this size, given to this candidate now.
pub(super) fn is_in_time(at: &Situation, request: &Waiting, id: CandidateId, size: f64) -> bool {
    fits(at, request, id, size, false)
}

fn fits(at: &Situation, request: &Waiting, id: CandidateId, size: f64, with_margin: bool) -> bool {
    let base = at.view.cost(id).base();
    if request.deadline == NEVER || !base.is_known() || must_time_again(at, id) {
        return true;
    }
    let time = at.view.forecast(id).ready_in() + at.view.cost(id).time_for(size);
    let jitter = SPARE_DEVIATIONS * time * base.spread() / base.mean();
    let margin = if with_margin { jitter.max(SPARE_SHARE * request.time_allowed()) } else { 0.0 };
    at.view.now as f64 + time + margin <= request.deadline as f64
}

/// Only the adaptive policy has scratch requests. Under the others, one slow run would bar a device for good.
fn must_time_again(at: &Situation, id: CandidateId) -> bool {
    let slots = at.view.slots(id);
    let is_in_doubt = at.view.cost(id).base().is_unsettled() || slots.last_finished() + TRUSTED_FOR <= at.view.now;
    is_in_doubt && slots.runs().is_empty() && !at.is_adaptive()
}

/// The first request of a lane, from `position` on, that would be in time there: in a run of `size`, or alone.
pub(super) fn first_in_time(
    at: &Situation,
    lane: &Lane,
    position: usize,
    id: CandidateId,
    size: Option<f64>,
) -> Option<usize> {
    let fits = |it: &Waiting| fits(at, it, id, size.unwrap_or(it.size), at.is_overloaded());
    let near = lane.requests.range(position..).take(LOOKED_AT).position(fits).map(|offset| position + offset);
    let far = || lane.requests.partition_point(|it| !fits(it)).max(position);
    near.or_else(|| Some(far()).filter(|&far| lane.requests.get(far).is_some_and(fits)))
}

/// A request at the front of its lane that none of its devices would finish in time, and that is to be passed over.
pub(crate) fn first_hopeless(at: &Situation) -> Option<RequestId> {
    let is_hopeless = |Lane { route, requests, .. }: &&Lane| {
        let first = &requests[0];
        first.deadline != NEVER && !route.is_late && !route.alone && {
            let usable = at.suited(*route) & at.view.availability().working;
            !usable.is_empty() && !usable.iter().any(|id| fits(at, first, id, first.size, at.is_overloaded()))
        }
    };
    at.requests.lanes().iter().find(is_hopeless).map(|lane| lane.requests[0].id)
}

/// Starts a request that was passed over after all, since nothing else is waiting.
pub(super) fn pick_late(at: &Situation, free: CandidateSet) -> Option<(usize, Pick)> {
    let mut late = at.requests.lanes().iter().enumerate().filter(|(_, lane)| lane.route.is_late);
    late.find_map(|(index, lane)| {
        let newest = lane.requests.back()?;
        let time = |&id: &CandidateId| at.view.cost(id).time_for(newest.size);
        // Even in another memory domain: a copy is better than no answer.
        let usable = (at.eligible(lane.route) & at.view.availability().working).prefer(at.wanted);
        // If none could ever be in time, it may be the forecast that is wrong, and only a run can correct that.
        let never_fits = usable.iter().all(|id| time(&id) * (1.0 + SPARE_SHARE) > newest.time_allowed());
        // In a device's own queue, it would be in the way of the next request that is not late.
        let idle = (usable & free).filter(|id| at.view.slots(id).has_idle_unit());
        let willing = idle.filter(|id| never_fits || is_in_time(at, newest, id, newest.size));
        let quickest = willing.iter().min_by(|a, b| time(a).total_cmp(&time(b)))?;
        Some((index, Pick::one(quickest, lane.requests.len() - 1)))
    })
}
