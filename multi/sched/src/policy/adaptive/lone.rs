//! A request that has the machine to itself. What counts then is a device's time alone, which scratch requests cannot
//! show, since they always run beside real ones.

use super::contention::Contention;
use crate::ids::CandidateId;
use crate::set::CandidateSet;
use crate::view::View;

// These were tuned on the blocking callers of `tests/virtual_clock/adaptive.rs`, on machines with contention.
/// A device is given a real request to show its time alone only if it might be fastest, is at worst this much slower,
/// and this many lone requests have passed since the last such try.
const WORST_CASE: f64 = 3.0;
const REQUESTS_BETWEEN_TRIES: u32 = 20;
/// After this many tries, they thin out to stay clear of the 99th percentile.
const PROMPT_TRIES: u32 = 8;
const REQUESTS_BETWEEN_LATE_TRIES: u32 = 500;
/// The fastest so far keeps its place against one that is faster only by noise.
const HANDICAP: f64 = 1.01;
/// A device might be fastest if so many deviations would bring it under this share of the best time.
const OPTIMISM: f64 = 2.5;
const WORTH_TRYING: f64 = 0.97;

#[derive(Debug, Default)]
pub(super) struct Lone {
    fastest: Option<CandidateId>,
    since_try: u32,
    tries: u32,
}

impl Lone {
    /// The fastest of `among` when it is alone, or now and then another that may be.
    pub(super) fn pick(&mut self, view: View, contention: &Contention, among: CandidateSet) -> Option<CandidateId> {
        let handicap = |id| if Some(id) == self.fastest { 1.0 } else { HANDICAP };
        let share_alone = |id| view.cost(id).alone() / view.cost(id).usual();
        let time = |id| contention.service(view, id, CandidateSet::EMPTY) * share_alone(id);
        let (fastest, best) =
            among.iter().map(|id| (id, time(id) * handicap(id))).min_by(|a, b| a.1.total_cmp(&b.1))?;
        self.fastest = Some(fastest);
        self.since_try = self.since_try.saturating_add(1);
        let gap = if self.tries < PROMPT_TRIES { REQUESTS_BETWEEN_TRIES } else { REQUESTS_BETWEEN_LATE_TRIES };
        if self.since_try <= gap || !view.busy().is_empty() {
            return Some(fastest);
        }
        let hope = |id| time(id) / (1.0 + OPTIMISM * contention.predict(view, id, CandidateSet::EMPTY).doubt);
        let hopeful =
            among.filter(|id| id != fastest && time(id) < WORST_CASE * best && hope(id) < WORTH_TRYING * best);
        let challenger = hopeful.iter().min_by(|&a, &b| hope(a).total_cmp(&hope(b)));
        self.since_try = 0;
        self.tries = self.tries.saturating_add(challenger.is_some().into());
        challenger.or(Some(fastest))
    }
}
