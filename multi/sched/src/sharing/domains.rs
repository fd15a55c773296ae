//! A request that was there at several losses runs with its fault domain to itself, whichever models share that.

use super::hardware;
use super::tenant::Tenant;
use crate::ids::{CandidateId, ModelId};
use crate::set::CandidateSet;
use crate::time::Nanos;
use slotmap::SecondaryMap;

/// One model's shared candidates, by what the other models are doing in their fault domains.
#[derive(Clone, Copy, Default)]
pub(super) struct Domains {
    /// Another model has runs there, or is on its way back, and would be set back by one more loss.
    pub(super) in_use: CandidateSet,
    /// Another model's request needs it, and came before any of this one's.
    pub(super) taken: CandidateSet,
}

impl Domains {
    pub(super) fn of(
        models: &SecondaryMap<ModelId, impl Tenant>,
        id: ModelId,
        shared: CandidateSet,
        now: Nanos,
    ) -> Self {
        let (model, mut domains) = (&models[id], Self::default());
        let first_arrival = model.requests().lanes().first().map(|lane| lane.requests[0].arrival);
        for (_, other) in models.iter().filter(|&(other, it)| other != id && !it.is_retired()) {
            let (ours, at) = (model.view(now).candidates(), other.situation(now));
            let beside =
                |theirs: CandidateId| shared.filter(|own| ours[own].domain == at.view.candidates()[theirs].domain);
            let is_awaited = other.requests().are_waiting() && !other.is_closing();
            let is_used =
                |id| hardware::depth(at.view.slots(id)) > 0.0 || at.view.devices[id].is_returning() && is_awaited;
            domains.in_use = domains.in_use | at.view.candidates().all().filter(is_used).iter().map(beside).collect();
            for (theirs, arrival) in at.wants_alone() {
                // A lower priority may not be let in before it starves, and the domain would stand idle until then.
                let is_due = other.priority() >= model.priority() || arrival == 0 || at.starved_of().has(theirs);
                if is_due && first_arrival.is_none_or(|own| arrival < own) {
                    domains.taken = domains.taken | beside(theirs);
                }
            }
        }
        domains
    }
}
