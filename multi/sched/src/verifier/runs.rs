//! The verifier's dealings with runs: which of them work for it, and when its checks may start.

use super::Verifier;
use super::planning::Moment;
use crate::answer::{CheckId, Duty, Keep, Report};
use crate::decisions::Clearance;
use crate::devices::{Devices, LEAST_HANG, Run};
use crate::ids::CandidateId;
use crate::message::{Details, Outcome, RunId};
use crate::requests::Requests;
use crate::set::CandidateSet;
use crate::time::{Clock, MILLISECOND, Nanos, SECOND};
use crate::view::View;

/// A caller that has not paused for this long is taken to make no pauses. A camera at 10 frames a second makes them.
const BUSY_FOR: Nanos = 100 * MILLISECOND;
/// One that has paused for this long is not about to go on.
const RESTED_FOR: Nanos = SECOND;
/// A check that outlasts a camera's pause delays the next few frames. It counts so many times, which keeps such frames
/// out of the 99th percentile. It was tuned on `profiles/xavier-resnet50.toml` at 104 frames a second.
const HOLD_UP: f64 = 6.0;
/// A candidate that cannot make its check so many times is not waited for in a race.
pub(super) const MOST_FAILED_CHECKS: u32 = 3;

fn is_reference(run: &Run) -> bool {
    matches!(run.work.duty, Some(Duty::Keep { why: Keep::AsReference | Keep::ForProof, .. }))
}

impl Verifier {
    pub(crate) fn clearance(&self, devices: &Devices) -> Clearance {
        let (unverified, being_checked, in_dispute) = (self.unverified(), self.being_checked(), self.in_dispute());
        let waiting = unverified & devices.availability().working;
        Clearance {
            cleared: self.cleared(),
            unverified,
            left_out: self.left_out(),
            barred: self.trust.barred(),
            // A request that only an unverified candidate can take waits for that one's check, if it is on its way.
            held: if self.is_awaiting_reference(devices) { waiting } else { waiting & being_checked },
            being_checked,
            in_dispute,
            expected: (waiting - in_dispute).filter(|id| self.records[id].failures == 0),
            uncheckable: waiting.filter(|id| self.records[id].failures >= MOST_FAILED_CHECKS),
        }
    }

    /// Whether some candidate that is ready to serve cannot be verified until this run has ended.
    pub(crate) fn depends_on(&self, run: &Run, devices: &Devices) -> bool {
        is_reference(run) && !run.is_overdue && self.unverified().meets(devices.availability().working)
    }

    pub(super) fn is_awaiting_reference(&self, devices: &Devices) -> bool {
        let working = devices.availability().working;
        let is_awaited = |(id, run): (RunId, &Run)| is_reference(run) && !devices[id.candidate].is_failing();
        self.unverified().meets(working) && devices.runs(working).any(is_awaited)
    }

    /// The runs that were left to go on for the verifier after their requests had expired, and now have had time enough.
    /// They may be endless. Each that is stopped earns the next twice its time.
    pub(crate) fn overdue_references(&self, clock: &mut Clock, view: View) -> Vec<RunId> {
        let orphans = view.devices.runs(CandidateSet::ALL).filter(|(_, run)| is_reference(run) && !run.is_wanted());
        let patience =
            |id: RunId, run: &Run| LEAST_HANG.max(2 * view.cost(id.candidate).time_for(run.work.size) as Nanos);
        orphans.filter(|&(id, run)| clock.has_come(run.issued + patience(id, run))).map(|(id, _)| id).collect()
    }

    /// Takes in the end of a run that had a duty.
    pub(crate) fn finished(&mut self, view: View, id: CandidateId, run: &Run, outcome: Outcome, details: Details) {
        let time = (view.now.saturating_sub(run.began) + details.excused) as f64 / view.units(id) as f64;
        match run.work.duty {
            Some(Duty::Check(check)) => {
                let is_in_pause = self.checks.iter().any(|it| it.id == check && it.is_in_pause);
                let has_held_up_a_request = is_in_pause && view.slots(id).has_real_work();
                self.checked(
                    view.now,
                    check,
                    details.report,
                    if has_held_up_a_request { HOLD_UP * time } else { time },
                );
            }
            Some(Duty::Keep { shape, why }) if outcome == Outcome::Done => {
                self.kept(view.now, (id, shape, why), details.report, *view.availability());
            }
            _ => {}
        }
    }

    /// Takes in the processor's opinion, which took this long.
    pub(crate) fn consulted(&mut self, now: Nanos, check: CheckId, report: Option<Report>, time: Nanos) {
        self.checked(now, check, report, time as f64);
    }

    /// The candidates that have a check to make. One that is asleep has to be woken for it.
    pub(crate) fn wanted(&self) -> CandidateSet {
        self.awaited(Moment::Convenient)
    }

    /// The checks to start now, on candidates or, with `None`, on the processor. For a caller that pauses, as a camera
    /// does, one check starts as each pause begins. A request `is_stuck` if it has had its chance to start, and waits.
    pub(crate) fn start_checks(
        &mut self,
        view: View,
        requests: &Requests,
        is_stuck: bool,
    ) -> Vec<(Option<CandidateId>, CheckId)> {
        let since = view.now - requests.changed_at();
        let moment = match requests.count() {
            0 if since >= RESTED_FOR => Moment::Convenient,
            1.. if since >= BUSY_FOR => Moment::Convenient,
            count if count > 1 || is_stuck => Moment::Crowded,
            _ => Moment::Awkward,
        };
        let availability = view.availability();
        let able = (availability.working & availability.free) - view.devices.reserved() - view.neighbours.not_to_check;
        let mut due = self.awaited(moment) & able;
        let pause_begins = requests.count() == 0 && since == 0;
        if pause_begins {
            due = due | ((self.wanted() & able) - due).only_first();
        }
        due.iter()
            .map(Some)
            .chain([None])
            .filter_map(|id| Some((id, self.start(view.now, id, pause_begins)?)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{A, B, Fixture};
    use crate::{Answer, CandidateConfig, Comparison, Likeness};

    #[test]
    fn the_second_candidate_is_held_until_it_has_matched_an_answer_of_the_first() {
        let mut it = Fixture::with(|_, config| CandidateConfig { is_compared: true, ..config });
        let mut verifier = Verifier::new(it.devices.candidates());
        let finish = |it: &mut Fixture, verifier: &mut Verifier, on, duty| {
            let mut run = it.run(on, 5);
            run.work.duty = duty;
            let comparisons = vec![Comparison { difference: 0.0, likeness: Likeness::Same }];
            let report = Some(Report { answer: Answer::new(()), is_blank: false, request: None, comparisons });
            verifier.finished(it.view(), on, &run, Outcome::Done, Details { report, ..Details::default() });
            verifier.plan(it.clock.now(), &it.devices);
            verifier.clearance(&it.devices)
        };
        let duty = verifier.duty_for(it.view(), A, 0);
        let Clearance { cleared, held, .. } = finish(&mut it, &mut verifier, A, duty);
        assert_eq!([cleared, held], [A, B].map(CandidateSet::only));
        let [(Some(B), check)] = verifier.start_checks(it.view(), &it.requests, true)[..] else { panic!("no check") };
        assert!(finish(&mut it, &mut verifier, B, Some(Duty::Check(check))).cleared.has(B));
    }
}
