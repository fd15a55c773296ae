//! Who is trusted, who is left out, and whose word counts for whom. Nothing here depends on time.

use crate::candidates::{CandidateConfig, Candidates};
use crate::devices::Availability;
use crate::ids::{CandidateId, HardwareId};
use crate::set::CandidateSet;

#[derive(Debug)]
pub(super) struct Trust {
    configs: Candidates,
    /// The candidates whose answers are compared. Any other counts as trusted.
    pub(super) compared: CandidateSet,
    pub(super) has_tolerance: bool,
    trusted: CandidateSet,
    /// While no trusted candidate works, these take its place: the next of the list, and those that have matched it.
    acting: CandidateSet,
    left_out: CandidateSet,
    /// Unverified, and their latest check has left a doubt. They get requests only if no other candidate works.
    doubted: CandidateSet,
}

impl Trust {
    pub(super) fn new(configs: &Candidates) -> Self {
        let compared = configs.all().filter(|id| configs[id].is_compared);
        let compared = if compared.len() > 1 { compared } else { CandidateSet::EMPTY };
        Self {
            configs: configs.clone(),
            compared,
            has_tolerance: configs.all().iter().any(|id| configs[id].has_tolerance),
            trusted: (configs.all() - compared) | compared.only_first(),
            acting: CandidateSet::EMPTY,
            left_out: CandidateSet::EMPTY,
            doubted: CandidateSet::EMPTY,
        }
    }

    pub(super) fn trusted(&self) -> CandidateSet {
        self.trusted
    }

    /// The candidates whose answers may be delivered.
    pub(super) fn cleared(&self) -> CandidateSet {
        self.trusted | self.acting
    }

    pub(super) fn left_out(&self) -> CandidateSet {
        self.left_out
    }

    /// The candidates that get no requests. An approximation never stands in unverified.
    pub(super) fn barred(&self) -> CandidateSet {
        self.left_out | self.doubted | (self.approximations() - self.cleared())
    }

    pub(super) fn approximations(&self) -> CandidateSet {
        self.configs.approximations() & self.compared
    }

    /// The trusted candidates that work, and are the same approximation with other settings.
    pub(super) fn siblings(&self, candidate: CandidateId, candidates: Availability) -> CandidateSet {
        self.same_version(candidate) & self.approximations() & self.trusted & candidates.working
    }

    pub(super) fn set_doubted(&mut self, candidate: CandidateId, is_doubted: bool) {
        self.doubted.set(candidate, is_doubted && self.unverified().has(candidate));
    }

    pub(super) fn unverified(&self) -> CandidateSet {
        self.compared - self.cleared() - self.left_out
    }

    pub(super) fn config(&self, candidate: CandidateId) -> &CandidateConfig {
        &self.configs[candidate]
    }

    pub(super) fn hardware(&self, candidate: CandidateId) -> HardwareId {
        self.configs[candidate].hardware
    }

    pub(super) fn primary(&self, candidate: CandidateId) -> CandidateId {
        self.configs.primary(candidate)
    }

    pub(super) fn same_version(&self, candidate: CandidateId) -> CandidateSet {
        self.compared & self.configs.same_version(candidate)
    }

    /// The candidates whose versions come before this one's. The approximations come after the whole list.
    pub(super) fn earlier(&self, candidate: CandidateId) -> CandidateSet {
        self.compared.filter(|other| self.primary(other) < self.primary(candidate))
    }

    /// Sees to it that some candidate is cleared, so that failover never waits. One that is `being_checked` will be soon.
    pub(super) fn fill_vacancy(&mut self, candidates: Availability, being_checked: CandidateSet) {
        let (trusted, exact) = (self.trusted & self.compared, self.compared - self.approximations());
        if (trusted & candidates.able).is_empty() {
            let next = self.acting | ((exact - self.left_out) & candidates.able).only_first();
            // One that comes back later is verified as any other.
            self.trusted = (self.trusted - trusted) | next;
            self.acting = CandidateSet::EMPTY;
            self.doubted = self.doubted - next;
        } else if !(trusted & candidates.working).is_empty() {
            self.acting = CandidateSet::EMPTY;
        } else if (self.acting & candidates.working).is_empty() && being_checked.is_empty() {
            let must_wait = self.has_tolerance && !(trusted & candidates.coming).is_empty();
            let able = if must_wait { CandidateSet::EMPTY } else { self.unverified() & exact & candidates.working };
            let next = able.prefer(able - self.doubted).only_first();
            self.doubted = self.doubted - next;
            self.acting = self.acting | next;
        }
    }

    /// The candidates that this one has to match. They are those that allow it the least difference: the first engine
    /// where there is a tolerance, and otherwise the engines on its own hardware.
    pub(super) fn references(&self, candidate: CandidateId, candidates: Availability) -> CandidateSet {
        let others = self.compared - CandidateSet::only(candidate);
        let cleared = others & self.cleared();
        let siblings = self.siblings(candidate, candidates);
        if !siblings.is_empty() && !self.cleared().has(candidate) {
            return siblings;
        }
        if self.has_tolerance {
            let exact = self.compared - self.approximations();
            let first = (self.cleared() & exact & candidates.able).iter().min_by_key(|&id| self.primary(id));
            return first.map_or(CandidateSet::EMPTY, |first| cleared & self.same_version(first));
        }
        let mates = others & self.compared.filter(|other| self.hardware(other) == self.hardware(candidate));
        let awaited =
            (mates & self.earlier(candidate) & (candidates.working | (candidates.compiling - candidates.paused)))
                - self.left_out;
        if awaited.is_empty() { cleared.prefer(mates) } else { cleared & mates }
    }

    /// A candidate has matched another, and so is as trusted as that one.
    pub(super) fn vouch(&mut self, candidate: CandidateId, by: CandidateId) {
        if self.trusted.has(by) {
            self.trust(candidate)
        } else {
            self.acting.set(candidate, !self.trusted.has(candidate))
        }
    }

    pub(super) fn trust(&mut self, candidate: CandidateId) {
        self.trusted.set(candidate, true);
        self.acting.set(candidate, false);
        self.doubted.set(candidate, false);
    }

    /// They have to be verified again.
    pub(super) fn reset(&mut self, candidates: CandidateSet) {
        self.trusted = self.trusted - candidates;
        self.acting = self.acting - candidates;
        self.left_out = self.left_out - candidates;
        self.doubted = self.doubted - candidates;
    }

    pub(super) fn leave_out(&mut self, candidates: CandidateSet) {
        self.reset(candidates);
        self.left_out = self.left_out | candidates;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(candidates: &[usize]) -> CandidateSet {
        candidates.iter().copied().map(CandidateId::new).collect()
    }

    fn on_hardware(places: &[usize], has_tolerance: bool) -> Trust {
        let config = |(index, &place): (usize, &usize)| CandidateConfig {
            device: crate::DeviceId::new(index),
            hardware: HardwareId::new(place),
            is_compared: true,
            has_tolerance,
            ..CandidateConfig::default()
        };
        Trust::new(&Candidates::new(&Vec::from_iter(places.iter().enumerate().map(config))))
    }

    fn candidates(working: &[usize], coming: &[usize]) -> Availability {
        Availability {
            working: set(working),
            coming: set(coming),
            compiling: set(coming),
            able: CandidateSet::ALL,
            ..Availability::default()
        }
    }

    #[test]
    fn the_next_acts_for_the_first_only_until_that_works() {
        let mut trust = on_hardware(&[0, 1, 2], false);
        trust.fill_vacancy(candidates(&[1, 2], &[0]), CandidateSet::EMPTY);
        trust.vouch(CandidateId::new(2), CandidateId::new(1));
        assert_eq!((trust.cleared(), trust.trusted()), (set(&[0, 1, 2]), set(&[0])));
        trust.fill_vacancy(candidates(&[0, 1, 2], &[]), CandidateSet::EMPTY);
        assert_eq!(trust.cleared(), set(&[0]));
    }

    #[test]
    fn with_a_tolerance_nobody_acts_for_a_first_that_is_compiling() {
        let mut trust = on_hardware(&[0, 1], true);
        trust.fill_vacancy(candidates(&[1], &[0]), CandidateSet::EMPTY);
        assert_eq!(trust.cleared(), set(&[0]));
        trust.fill_vacancy(candidates(&[1], &[]), CandidateSet::EMPTY);
        assert_eq!(trust.cleared(), set(&[0, 1]));
    }

    #[test]
    fn an_engine_waits_for_the_earlier_one_on_its_hardware() {
        let (mut trust, all) = (on_hardware(&[0, 1, 1], false), candidates(&[0, 1, 2], &[]));
        assert_eq!([1, 2].map(|index| trust.references(CandidateId::new(index), all)), [set(&[0]), set(&[])]);
        trust.vouch(CandidateId::new(1), CandidateId::new(0));
        assert_eq!(trust.references(CandidateId::new(2), all), set(&[1]));
    }
}
