//! What the verifier, the selector and sharing have decided, as plain data for the other parts to read.

use crate::ids::CandidateId;
use crate::set::CandidateSet;
use crate::time::Nanos;

/// The verifier's word on each candidate.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Clearance {
    /// Their answers may be delivered.
    pub(crate) cleared: CandidateSet,
    /// They get only what no cleared candidate can take.
    pub(crate) unverified: CandidateSet,
    /// Their answers differ.
    pub(crate) left_out: CandidateSet,
    /// They get no requests: those that are left out, and unverified ones that are in doubt.
    pub(crate) barred: CandidateSet,
    /// Unverified, and about to be checked. They get no request meanwhile.
    pub(crate) held: CandidateSet,
    /// They have a check to make, or are in a dispute.
    pub(crate) being_checked: CandidateSet,
    pub(crate) in_dispute: CandidateSet,
    /// Unverified and working, and nothing has gone wrong with their checks.
    pub(crate) expected: CandidateSet,
    /// Unverified, and they have been unable to make their check time and again.
    pub(crate) uncheckable: CandidateSet,
}

/// The selector's word. Each race has one incumbent, and one candidate that is active.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Standings {
    /// The best of each race so far.
    pub(crate) incumbents: CandidateSet,
    /// The competitors but for the active ones. The active one is the incumbent, except in a challenger's turn.
    pub(crate) standbys: CandidateSet,
    /// Active, but the runs from before their turn still fill the hardware.
    pub(crate) crowded: CandidateSet,
}

/// What the other models mean for this one. With no other models, it is all empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct Neighbours {
    /// Some are active on its hardware.
    pub(crate) are_active: bool,
    /// They have runs there.
    pub(crate) busy: CandidateSet,
    /// It will get next to nothing there, so that even a copy is worth going elsewhere.
    pub(crate) barred: CandidateSet,
    /// Those of them that are left out because they slow the rest.
    pub(crate) left_out: CandidateSet,
    /// They come first there, so its forecasts must not count on these.
    pub(crate) contested: CandidateSet,
    /// They have runs in the fault domain, or are on their way back to it.
    pub(crate) in_domain: CandidateSet,
    /// A scratch request would be in their way.
    pub(crate) not_to_time: CandidateSet,
    /// Even a check, which cannot wait for the hardware to be idle, would be.
    pub(crate) not_to_check: CandidateSet,
    /// For each candidate, or empty.
    pub(crate) queues: Vec<HardwareQueue>,
}

/// What a new run would find in the hardware's own queue.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct HardwareQueue {
    /// When it should be through with other models' runs, and whether those leave no unit free.
    pub(crate) others_done_at: Nanos,
    pub(crate) is_full: bool,
    /// While a higher priority is active, how many times as long as one request a batch may take.
    pub(crate) longest_batch: Option<f64>,
}

impl Neighbours {
    pub(crate) fn queue(&self, id: CandidateId) -> HardwareQueue {
        self.queues.get(id.index()).copied().unwrap_or_default()
    }
}
