//! Which members' answers are compared with whose, and what follows from a difference.
//!
//! A check is a few scratch runs. The reference runs a *specimen*, whose answer is kept, and the member runs the same.
//! If the two differ, the reference runs it again, since a model may disagree with itself.

use super::Model;
use crate::member::{Cargo, Status};
use crate::*;

/// A member that serves anyway is checked once the model has answered this many, so that short jobs pay nothing.
const ANSWERS_BEFORE_A_CHECK: u64 = 32;
/// Beyond this share of the norm, a difference is no matter of precision.
const GROSS: f64 = 0.25;
/// One that may not serve before it has matched must do so on this many specimens.
const SPECIMENS: u32 = 2;
/// Its runs are beside real ones, which may double their time, and keep each of its threads waiting for time slices.
const FAR_BEHIND: f64 = 4.0;
const WAITING: f64 = 20.0 * MILLISECOND as f64;
/// On the processor, a first run that takes longer than this is not merely cold.
const COLD_RUN: f64 = 100.0 * MILLISECOND as f64;
/// A check that could not be made is tried again after this long, and twice as long each time.
const FIRST_BACK_OFF: Nanos = 10 * MILLISECOND;
const MOST_DOUBLINGS: u32 = 16;

/// How a member's latest check ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Finding {
    Matches,
    /// It took so many times as long as the reference that the check was given up.
    FarBehind(f64),
    Differs,
    /// One of the two did not run the specimen.
    Unknown,
}

#[derive(Debug, Default)]
pub(super) struct Agreement {
    pub(super) due: MemberSet,
    /// These get only what no proven member can take.
    pub(super) unproven: MemberSet,
    /// These get only what the application has kept to them.
    pub(super) differing: MemberSet,
    pub(super) answers: u64,
    check: Option<Check>,
    specimen: Option<Specimen>,
    is_random: bool,
    failures: u32,
    not_before: Nanos,
}

#[derive(Clone, Copy, Debug)]
struct Specimen {
    by: MemberId,
    time: f64,
}

#[derive(Clone, Copy, Debug)]
struct Check {
    member: MemberId,
    reference: MemberId,
    run: Option<RunId>,
    /// What the worker has said of that run.
    comparison: Option<Comparison>,
    /// The member's own, while the reference runs again.
    suspect: Option<Comparison>,
    matched: u32,
    slowness: f64,
}

impl Agreement {
    pub(super) fn new(members: &[MemberConfig]) -> Self {
        let compared = || MemberId::first(members.len()).filter(|&id| members[id].is_compared);
        let is_alternative = |id: MemberId| members[id].rivals.iter().next().is_some_and(|first| first != id);
        Self {
            due: compared().skip(1).filter(|&id| !is_alternative(id)).collect(),
            unproven: compared().skip(1).filter(|&id| members[id].has_tolerance || is_alternative(id)).collect(),
            ..Self::default()
        }
    }

    pub(super) fn is_under_way(&self) -> bool {
        !self.due.is_empty() || self.specimen.is_some()
    }

    pub(super) fn is_checking(&self, member: MemberId) -> bool {
        self.check.is_some_and(|check| check.member == member || check.reference == member)
    }

    pub(super) fn give_up(&mut self, member: MemberId) {
        self.due.set(member, false);
        self.check.take_if(|check| check.member == member);
    }
}

impl Model {
    /// Says how the answer of an [`Action::Check`] compares with the specimen's, before the event.
    pub fn compared(&mut self, run: RunId, comparison: Comparison) {
        if let Some(check) = self.agreement.check.as_mut().filter(|check| check.run == Some(run)) {
            check.comparison = Some(comparison);
        }
    }

    /// Whether it has been found to disagree with itself, and so is not compared.
    pub fn is_random(&self) -> bool {
        self.agreement.is_random
    }

    /// The first of these that can run the model and has not been found wrong. One that has matched comes before any
    /// that has not, and so does the engine of a variant that has won.
    pub(super) fn first_of(&self, members: MemberSet) -> Option<MemberId> {
        let is_able = |&id: &MemberId| self.members[id].status != Status::Unavailable;
        let able: MemberSet = (members - self.agreement.differing - self.variants).iter().filter(is_able).collect();
        let winners = (self.holders - self.agreement.unproven).iter().map(|id| self.engine_of(id)).collect();
        able.prefer((able - self.agreement.unproven) | winners).iter().next()
    }

    fn first_compared(&self) -> Option<MemberId> {
        self.first_of(self.everyone.iter().filter(|&id| self.members[id].config.is_compared).collect())
    }

    fn reference_for(&self, member: MemberId) -> Option<MemberId> {
        let config = self.members[member].config;
        let own_first = self.first_of(config.rivals).filter(|&first| first != member && !config.has_tolerance);
        let overall = || {
            let first = self.first_compared()?;
            let holder = (self.holders & self.members[first].config.rivals) - self.agreement.unproven;
            (MemberSet::only(first) | holder).iter().find(|&other| self.healthy().has(other) && other != member)
        };
        own_first.or_else(overall).filter(|&reference| self.healthy().has(reference))
    }

    /// Starts the next run of a check, if there is a slot for it.
    pub(super) fn check_agreement(&mut self, actions: &mut Actions) {
        if let Some(first) = self.first_compared() {
            self.agreement.unproven.set(first, false);
            self.agreement.give_up(first);
        }
        let is_broken = |check: &mut Check| {
            let is_abandoned = check.run.is_some_and(|run| self.members[run.member].generation != run.generation);
            let healthy = self.open - self.overdue;
            is_abandoned || !healthy.has(check.member) || !healthy.has(check.reference)
        };
        self.agreement.check.take_if(is_broken);
        if self.agreement.check.is_none() {
            self.agreement.check = self.next_check();
        }
        let Agreement { check: Some(check), specimen, .. } = self.agreement else {
            if !self.is_racing() && self.agreement.specimen.take().is_some() {
                actions.push((self.id, Action::DropSpecimen));
            }
            return;
        };
        let takes_specimen = specimen.is_none_or(|specimen| specimen.by != check.reference);
        let member = if takes_specimen || check.suspect.is_some() { check.reference } else { check.member };
        let is_in_the_way = self.reserved | self.neighbours.not_to_time;
        if check.run.is_none() && !self.members[member].free_slots.is_empty() && !is_in_the_way.has(member) {
            self.agreement.specimen.take_if(|_| takes_specimen);
            let run = self.issue(member, None, Cargo { size: self.mix.mean(|size| size), requests: 0 });
            self.agreement.check = Some(Check { run: Some(run), comparison: None, ..check });
            actions.push((self.id, Action::Check { run, takes_specimen }));
        }
    }

    fn next_check(&self) -> Option<Check> {
        let Agreement { due, unproven, answers, not_before, .. } = self.agreement;
        // A specimen is a copy of a request that succeeded.
        if answers == 0 || self.now < not_before {
            return None;
        }
        let is_urgent = |&id: &MemberId| unproven.has(id) || self.is_entered(id);
        let ready = (due & self.healthy()).iter();
        let mut members = ready.clone().filter(is_urgent).chain(ready.filter(|_| answers >= ANSWERS_BEFORE_A_CHECK));
        members.find_map(|member| {
            let reference = self.reference_for(member)?;
            let slowness = f64::INFINITY;
            Some(Check { member, reference, run: None, comparison: None, suspect: None, matched: 0, slowness })
        })
    }

    /// Takes in a scratch run, which may be a check's.
    #[cold]
    pub(super) fn finish_check(&mut self, run: RunId, time: f64, outcome: Outcome, actions: &mut Actions) {
        let Some(mut check) = self.agreement.check.take_if(|check| check.run == Some(run)) else { return };
        check.run = None;
        let finding = match (self.agreement.specimen, check.comparison) {
            _ if outcome != Outcome::Done => Some(Finding::Unknown),
            (None, _) => {
                self.agreement.specimen = Some(Specimen { by: run.member, time });
                None
            }
            (Some(specimen), Some(comparison)) => self.judge(&mut check, comparison, specimen, time, actions),
            (Some(_), None) => Some(Finding::Unknown),
        };
        match finding {
            Some(finding) => self.conclude_check(check.member, finding),
            None => self.agreement.check = Some(check),
        }
    }

    /// `None` if it takes another run.
    fn judge(
        &mut self,
        check: &mut Check,
        comparison: Comparison,
        specimen: Specimen,
        time: f64,
        actions: &mut Actions,
    ) -> Option<Finding> {
        let Check { member, reference, .. } = *check;
        let config = self.members[member].config;
        let must_agree = config.has_tolerance || config.rivals.has(reference);
        let engine = self.engine_of(member);
        if let Some(suspect) = check.suspect.take() {
            if !comparison.is_same {
                self.agreement.is_random = true;
                self.members.iter_mut().for_each(|member| member.difference = None);
                return Some(Finding::Matches);
            }
            // Other settings of an engine that is right say nothing against the engine.
            if engine == member || self.agreement.unproven.has(engine) {
                self.members[engine].difference = Some(suspect.difference);
                let reference = self.engine_of(reference);
                actions.push((self.id, Action::Differs { member: engine, reference, is_left_out: must_agree }));
            }
            return Some(if must_agree { Finding::Differs } else { Finding::Matches });
        }
        if !self.agreement.is_random {
            if !comparison.is_same && (must_agree || comparison.difference > GROSS) {
                check.suspect = Some(comparison);
                return None;
            }
            if engine != self.engine_of(reference) {
                let largest = self.members[engine].difference.get_or_insert_default();
                *largest = largest.max(comparison.difference);
            }
        }
        check.matched += 1;
        let is_behind = time > FAR_BEHIND * specimen.time + WAITING;
        check.slowness = check.slowness.min(if is_behind { time / specimen.time.max(1.0) } else { 1.0 });
        let is_last = check.matched == SPECIMENS || !must_agree;
        let is_warm = is_last || config.is_processor && time > COLD_RUN;
        if config.rivals.has(reference) && is_warm && check.slowness > FAR_BEHIND {
            return Some(Finding::FarBehind(check.slowness));
        }
        self.agreement.specimen.take_if(|_| !is_last);
        is_last.then_some(Finding::Matches)
    }

    fn conclude_check(&mut self, member: MemberId, finding: Finding) {
        self.members[member].finding = Some(finding);
        let engine = self.engine_of(member);
        let agreement = &mut self.agreement;
        agreement.due.set(member, finding == Finding::Unknown);
        match finding {
            Finding::Matches => agreement.unproven.set(member, false),
            Finding::FarBehind(_) => {}
            Finding::Unknown => {
                agreement.specimen = None;
                agreement.not_before = self.now + (FIRST_BACK_OFF << agreement.failures.min(MOST_DOUBLINGS));
                agreement.failures += 1;
            }
            Finding::Differs => {
                let is_wholly = engine == member || agreement.unproven.has(engine);
                let wrong = if is_wholly {
                    self.variants_of(engine) | MemberSet::only(engine)
                } else {
                    MemberSet::only(member)
                };
                self.agreement.differing = self.agreement.differing | wrong;
                self.reroute(MemberSet::EMPTY);
            }
        }
    }
}
