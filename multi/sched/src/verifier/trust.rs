//! Who is trusted, who is left out, and whose word counts for whom. Nothing here depends on time.

use crate::{HardwareId, MemberConfig, MemberId, MemberSet};

/// What the members can do at this moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Availability {
    /// Compiled, and neither paused, lost nor overdue.
    pub(crate) working: MemberSet,
    /// They would be working, but for a run that is overdue.
    pub(crate) overdue: MemberSet,
    /// Compiling, or ready to be woken.
    pub(crate) coming: MemberSet,
    pub(crate) compiling: MemberSet,
    /// All but those that cannot run the model.
    pub(crate) able: MemberSet,
}

#[derive(Debug)]
pub(super) struct Trust {
    configs: Vec<MemberConfig>,
    /// The members whose answers are compared. Any other counts as trusted.
    pub(super) compared: MemberSet,
    pub(super) has_tolerance: bool,
    trusted: MemberSet,
    /// While no trusted member works, these take its place: the next of the list, and those that have matched it.
    acting: MemberSet,
    left_out: MemberSet,
    /// Unverified, and their latest check has left a doubt. They get requests only if no other member works.
    doubted: MemberSet,
}

impl Trust {
    pub(super) fn new(configs: &[MemberConfig]) -> Self {
        let everyone = MemberId::first(configs.len());
        let compared: MemberSet = everyone.clone().filter(|&id| configs[id].is_compared).collect();
        let compared = if compared.len() > 1 { compared } else { MemberSet::EMPTY };
        Self {
            configs: configs.to_vec(),
            compared,
            has_tolerance: configs.iter().any(|config| config.has_tolerance),
            trusted: (everyone.collect::<MemberSet>() - compared) | compared.first(),
            acting: MemberSet::EMPTY,
            left_out: MemberSet::EMPTY,
            doubted: MemberSet::EMPTY,
        }
    }

    #[inline]
    pub(super) fn trusted(&self) -> MemberSet {
        self.trusted
    }

    /// The members whose answers may be delivered.
    #[inline]
    pub(super) fn cleared(&self) -> MemberSet {
        self.trusted | self.acting
    }

    #[inline]
    pub(super) fn left_out(&self) -> MemberSet {
        self.left_out
    }

    /// The members that get no requests.
    #[inline]
    pub(super) fn barred(&self) -> MemberSet {
        self.left_out | self.doubted
    }

    pub(super) fn set_doubted(&mut self, member: MemberId, is_doubted: bool) {
        self.doubted.set(member, is_doubted && self.unverified().has(member));
    }

    #[inline]
    pub(super) fn unverified(&self) -> MemberSet {
        self.compared - self.cleared() - self.left_out
    }

    pub(super) fn config(&self, member: MemberId) -> &MemberConfig {
        &self.configs[member]
    }

    pub(super) fn hardware(&self, member: MemberId) -> HardwareId {
        self.configs[member].hardware
    }

    pub(super) fn engine(&self, member: MemberId) -> MemberId {
        self.configs[member].variant_of.unwrap_or(member)
    }

    fn those(&self, is_it: impl Fn(MemberId) -> bool) -> MemberSet {
        self.compared.iter().filter(|&id| is_it(id)).collect()
    }

    /// A member's engine, with all of its variants.
    pub(super) fn kin(&self, member: MemberId) -> MemberSet {
        self.those(|other| self.engine(other) == self.engine(member))
    }

    /// The members whose engines come before this one's in the list.
    pub(super) fn earlier(&self, member: MemberId) -> MemberSet {
        self.those(|other| self.engine(other) < self.engine(member))
    }

    /// Sees to it that some member is cleared, so that failover never waits. One that is `being_checked` will be soon.
    pub(super) fn fill_vacancy(&mut self, members: Availability, being_checked: MemberSet) {
        let trusted = self.trusted & self.compared;
        if (trusted & members.able).is_empty() {
            let next = self.acting | ((self.compared - self.left_out) & members.able).first();
            // One that comes back later is verified as any other.
            self.trusted = (self.trusted - trusted) | next;
            self.acting = MemberSet::EMPTY;
            self.doubted = self.doubted - next;
        } else if !(trusted & members.working).is_empty() {
            self.acting = MemberSet::EMPTY;
        } else if (self.acting & members.working).is_empty() && being_checked.is_empty() {
            let must_wait = self.has_tolerance && !(trusted & members.coming).is_empty();
            let able = if must_wait { MemberSet::EMPTY } else { self.unverified() & members.working };
            let next = able.prefer(able - self.doubted).first();
            self.doubted = self.doubted - next;
            self.acting = self.acting | next;
        }
    }

    /// The members that this one has to match. They are those that allow it the least difference: the first engine
    /// where there is a tolerance, and otherwise the engines on its own hardware.
    pub(super) fn references(&self, member: MemberId, members: Availability) -> MemberSet {
        let others = self.compared - MemberSet::only(member);
        let cleared = others & self.cleared();
        if self.has_tolerance {
            let first = (self.cleared() & self.compared & members.able).iter().min_by_key(|&id| self.engine(id));
            return first.map_or(MemberSet::EMPTY, |first| cleared & self.kin(first));
        }
        let mates = others & self.those(|other| self.hardware(other) == self.hardware(member));
        let awaited = (mates & self.earlier(member) & (members.working | members.compiling)) - self.left_out;
        if awaited.is_empty() { cleared.prefer(mates) } else { cleared & mates }
    }

    /// A member has matched another, and so is as trusted as that one.
    pub(super) fn vouch(&mut self, member: MemberId, by: MemberId) {
        if self.trusted.has(by) { self.trust(member) } else { self.acting.set(member, !self.trusted.has(member)) }
    }

    pub(super) fn trust(&mut self, member: MemberId) {
        self.trusted.set(member, true);
        self.acting.set(member, false);
        self.doubted.set(member, false);
    }

    /// They have to be verified again.
    pub(super) fn reset(&mut self, members: MemberSet) {
        self.trusted = self.trusted - members;
        self.acting = self.acting - members;
        self.left_out = self.left_out - members;
        self.doubted = self.doubted - members;
    }

    pub(super) fn leave_out(&mut self, members: MemberSet) {
        self.reset(members);
        self.left_out = self.left_out | members;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(members: &[usize]) -> MemberSet {
        members.iter().copied().map(MemberId::new).collect()
    }

    fn on_hardware(places: &[usize], has_tolerance: bool) -> Trust {
        let config = |&place: &usize| MemberConfig {
            hardware: HardwareId::new(place),
            is_compared: true,
            has_tolerance,
            ..MemberConfig::default()
        };
        Trust::new(&Vec::from_iter(places.iter().map(config)))
    }

    fn members(working: &[usize], coming: &[usize]) -> Availability {
        Availability {
            working: set(working),
            coming: set(coming),
            compiling: set(coming),
            able: MemberSet::ALL,
            ..Availability::default()
        }
    }

    #[test]
    fn the_next_acts_for_the_first_only_until_that_works() {
        let mut trust = on_hardware(&[0, 1, 2], false);
        trust.fill_vacancy(members(&[1, 2], &[0]), MemberSet::EMPTY);
        trust.vouch(MemberId::new(2), MemberId::new(1));
        assert_eq!((trust.cleared(), trust.trusted()), (set(&[0, 1, 2]), set(&[0])));
        trust.fill_vacancy(members(&[0, 1, 2], &[]), MemberSet::EMPTY);
        assert_eq!(trust.cleared(), set(&[0]));
    }

    #[test]
    fn with_a_tolerance_nobody_acts_for_a_first_that_is_compiling() {
        let mut trust = on_hardware(&[0, 1], true);
        trust.fill_vacancy(members(&[1], &[0]), MemberSet::EMPTY);
        assert_eq!(trust.cleared(), set(&[0]));
        trust.fill_vacancy(members(&[1], &[]), MemberSet::EMPTY);
        assert_eq!(trust.cleared(), set(&[0, 1]));
    }

    #[test]
    fn an_engine_waits_for_the_earlier_one_on_its_hardware() {
        let (mut trust, all) = (on_hardware(&[0, 1, 1], false), members(&[0, 1, 2], &[]));
        assert_eq!([1, 2].map(|index| trust.references(MemberId::new(index), all)), [set(&[0]), set(&[])]);
        trust.vouch(MemberId::new(1), MemberId::new(0));
        assert_eq!(trust.references(MemberId::new(2), all), set(&[1]));
    }
}
