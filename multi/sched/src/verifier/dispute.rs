//! Two candidates have answered one request differently. This works out which of them is wrong.

use super::Kept;
use crate::{Comparison, Likeness};

/// Two answers may differ by this many times as much as two runs of one candidate do.
pub(super) const NOISE_FACTOR: f64 = 4.0;
/// Up to this, a candidate that differs from itself only adds up in another order from run to run, as many GPUs do.
const LAST_BITS: f64 = 1e-3;
/// A party is to blame if it accounts for this share of the difference, by having changed or by being further off.
const SHARE_TO_BLAME: f64 = 0.25;

/// The senior party is the one that is trusted already, or else the earlier in the list. It wins unless there is
/// evidence against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Senior,
    Junior,
}

/// A run whose answer is evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Question {
    /// A party runs the request again, and is compared with its own answer.
    Repeat(Side),
    /// A party runs a request that it once answered rightly, and is compared with that answer.
    Replay(Side),
    /// The processor runs the request, and is compared with both parties.
    Processor,
    /// Another trusted candidate does that.
    Peer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ruling {
    BothAreRight,
    /// Neither gives the same answer twice. This is by how much they vary.
    ModelIsRandom(f64),
    IsWrong(Side),
    /// A third has sided with the junior party, which is therefore right.
    Overturned,
}

#[derive(Debug)]
pub(super) struct Dispute {
    pub(super) senior: Kept,
    pub(super) junior: Kept,
    pub(super) comparison: Comparison,
    pub(super) junior_is_trusted: bool,
    /// Not if its graph shows otherwise, or two candidates have ever agreed. Parties that vary are then both wrong.
    pub(super) may_be_random: bool,
    /// Such parties compute in one precision, so it is not enough for each to be near a third.
    pub(super) share_hardware: bool,
    /// With a tolerance, the first device's answer is the right one by definition, unless that device has changed.
    pub(super) has_tolerance: bool,
    /// The comparisons are missing where the run could not be made.
    pub(super) evidence: Vec<(Question, Vec<Comparison>)>,
}

impl Dispute {
    pub(super) fn party(&self, side: Side) -> &Kept {
        if side == Side::Senior { &self.senior } else { &self.junior }
    }

    fn ask(&self, question: Question) -> Result<&[Comparison], Question> {
        self.evidence.iter().find(|(asked, _)| *asked == question).map(|(_, found)| &found[..]).ok_or(question)
    }

    /// Whether a party differs from its own earlier answer by enough to explain the dispute.
    fn has_changed(&self, question: Question) -> Result<bool, Question> {
        let is_enough = |own: &Comparison| own.difference >= SHARE_TO_BLAME * self.comparison.difference.min(1.0);
        Ok(self.ask(question)?.iter().any(|own| own.likeness != Likeness::Same && is_enough(own)))
    }

    /// The ruling, or else the next question that it depends on. The cheapest questions come first.
    pub(super) fn rule(&self) -> Result<Ruling, Question> {
        let noise = |side| Ok(self.ask(Question::Repeat(side))?.first().map_or(0.0, |own| own.difference));
        let explains = |noise: f64| noise > 0.0 && self.comparison.difference <= NOISE_FACTOR * noise;
        let senior_noise = noise(Side::Senior)?;
        if senior_noise <= LAST_BITS && explains(senior_noise) {
            return Ok(Ruling::BothAreRight);
        }
        let common_noise = senior_noise.min(noise(Side::Junior)?);
        if self.may_be_random && explains(common_noise) {
            return Ok(Ruling::ModelIsRandom(common_noise));
        }
        for side in [Side::Junior, Side::Senior] {
            // A candidate that has never matched must not become the only one left because the other has varied.
            let may_lose = side == Side::Junior || self.junior_is_trusted;
            if may_lose && self.has_changed(Question::Repeat(side))? || self.has_changed(Question::Replay(side))? {
                return Ok(Ruling::IsWrong(side));
            }
        }
        if self.has_tolerance {
            return Ok(Ruling::IsWrong(Side::Junior));
        }
        // The processor comes first, since two devices of one make share their faults.
        let third = match self.ask(Question::Processor)? {
            [] => self.ask(Question::Peer)?,
            found => found,
        };
        Ok(match *third {
            [senior, junior] if junior.likeness == Likeness::Same => self.rule_for_junior(senior, junior),
            _ => Ruling::IsWrong(Side::Junior),
        })
    }

    /// A third has matched the junior party.
    fn rule_for_junior(&self, senior: Comparison, junior: Comparison) -> Ruling {
        match senior.likeness {
            Likeness::Same if !self.share_hardware => Ruling::BothAreRight,
            Likeness::Same if junior.difference >= SHARE_TO_BLAME * senior.difference => Ruling::IsWrong(Side::Junior),
            _ => Ruling::Overturned,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Answer, CandidateId};
    use Question::*;
    use Side::*;

    fn compared(difference: f64) -> Comparison {
        Comparison { difference, likeness: if difference <= 0.25 { Likeness::Same } else { Likeness::Different } }
    }

    /// A question that is not listed finds that the party agrees with itself, or that there is no third.
    fn ruling(change: impl FnOnce(&mut Dispute), findings: &[(Question, &[f64])]) -> Ruling {
        let kept = |index| Kept {
            by: CandidateId::new(index),
            shape: 0,
            answer: Answer::new(()),
            is_blank: false,
            request: None,
        };
        let mut dispute = Dispute {
            senior: kept(0),
            junior: kept(1),
            comparison: compared(1.0),
            junior_is_trusted: true,
            may_be_random: true,
            share_hardware: false,
            has_tolerance: false,
            evidence: Vec::new(),
        };
        change(&mut dispute);
        loop {
            let question = match dispute.rule() {
                Ok(ruling) => return ruling,
                Err(question) => question,
            };
            let usual: &[f64] = if matches!(question, Processor | Peer) { &[] } else { &[0.0] };
            let found = findings.iter().find(|(asked, _)| *asked == question).map_or(usual, |(_, found)| found);
            dispute.evidence.push((question, found.iter().copied().map(compared).collect()));
        }
    }

    #[test]
    fn the_junior_loses_unless_there_is_evidence_against_the_senior() {
        assert_eq!(ruling(|_| (), &[]), Ruling::IsWrong(Junior));
        assert_eq!(ruling(|_| (), &[(Processor, &[1.0, 1.0])]), Ruling::IsWrong(Junior));
        assert_eq!(ruling(|_| (), &[(Replay(Senior), &[1.0])]), Ruling::IsWrong(Senior));
        assert_eq!(ruling(|_| (), &[(Repeat(Senior), &[1.0])]), Ruling::IsWrong(Senior));
        assert_eq!(ruling(|_| (), &[(Peer, &[1.0, 0.0])]), Ruling::Overturned);
        assert_eq!(ruling(|it| it.junior_is_trusted = false, &[(Repeat(Senior), &[1.0])]), Ruling::IsWrong(Junior));
    }

    #[test]
    fn the_processor_outweighs_a_peer_and_a_tolerance_outweighs_both() {
        assert_eq!(ruling(|_| (), &[(Processor, &[0.0, 1.0]), (Peer, &[1.0, 0.0])]), Ruling::IsWrong(Junior));
        assert_eq!(ruling(|it| it.has_tolerance = true, &[(Processor, &[1.0, 0.0])]), Ruling::IsWrong(Junior));
    }

    #[test]
    fn two_that_are_each_near_a_third_are_both_right_unless_they_share_hardware() {
        assert_eq!(ruling(|_| (), &[(Processor, &[0.2, 0.2])]), Ruling::BothAreRight);
        assert_eq!(ruling(|it| it.share_hardware = true, &[(Processor, &[0.0, 0.01])]), Ruling::IsWrong(Junior));
        assert_eq!(ruling(|it| it.share_hardware = true, &[(Processor, &[0.01, 0.0])]), Ruling::Overturned);
    }

    #[test]
    fn noise_excuses_only_a_difference_of_its_own_size() {
        let slightly = |it: &mut Dispute| it.comparison.difference = 2e-7;
        assert_eq!(ruling(slightly, &[(Repeat(Senior), &[1e-7])]), Ruling::BothAreRight);
        assert_eq!(ruling(|_| (), &[(Repeat(Senior), &[1e-7])]), Ruling::IsWrong(Junior));
        let random: [(_, &[f64]); 2] = [(Repeat(Senior), &[1.4]), (Repeat(Junior), &[1.4])];
        assert_eq!(ruling(|_| (), &random), Ruling::ModelIsRandom(1.4));
        assert_eq!(ruling(|it| it.may_be_random = false, &random), Ruling::IsWrong(Junior));
        assert_eq!(ruling(|it| it.comparison.difference = 1e4, &random), Ruling::IsWrong(Junior));
    }
}
