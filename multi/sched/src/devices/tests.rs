use super::*;
use crate::fixture::{A, B, Fixture};
use crate::message::State;

#[test]
fn a_lost_candidate_serves_again_only_after_a_probe_and_its_old_runs_count_for_nothing() {
    let mut it = Fixture::new();
    let old_run = it.start(A);
    assert_eq!(it.devices.lose(&mut it.clock, A).len(), 1);
    let mut waits = Vec::new();
    for outcome in [Outcome::Lost, Outcome::Done] {
        assert_eq!((it.devices[A].state(), it.devices.availability().working), (State::Lost, CandidateSet::only(B)));
        waits.push(it.devices[A].rebuild_at().unwrap());
        it.devices.rebuild(0, A);
        it.devices.ready(A, 2, 1, Joining::Never);
        if !it.devices.judge_probe(A, outcome) {
            it.devices.lose(&mut it.clock, A);
        }
    }
    assert_eq!((it.devices[A].state(), waits[1]), (State::Serving, 2 * waits[0]));
    it.start(A);
    assert!(it.devices.finish(0, old_run, Outcome::Done, &Details::default()).is_none());
}

#[test]
fn a_late_run_makes_its_candidate_overdue_until_it_returns() {
    let mut it = Fixture::new();
    let run = it.start(A);
    assert_eq!((it.devices.watch(&mut it.clock, A, 0), it.clock.alarm()), (None, LEAST_HANG));
    it.pass(LEAST_HANG);
    assert!(matches!(it.devices.watch(&mut it.clock, A, 0), Some(Alarm::Overdue { is_new: true, .. })));
    assert_eq!((it.devices[A].state(), it.devices.availability().working.has(A)), (State::Overdue, false));
    it.devices.finish(it.clock.now(), run, Outcome::Done, &Details::default());
    assert_eq!((it.devices[A].state(), it.devices.availability().working.has(A)), (State::Serving, true));
}
