use super::*;
use crate::fixture::{A, B, Fixture};
use crate::message::Request;
use crate::time::MILLISECOND;

const ADAPTIVE: PolicyKind = PolicyKind::Adaptive { for_latency: false };

/// The first takes 40 ms, and the second 5 ms.
fn unequal() -> Fixture {
    let mut it = Fixture::new();
    it.run(A, 40);
    it.run(B, 5);
    it
}

fn next(it: &Fixture, kind: PolicyKind) -> Option<Pick> {
    Policy::new(kind, 2).next(&it.situation(kind), CandidateSet::ALL).map(|(_, pick)| pick)
}

#[test]
fn a_lone_request_goes_to_the_first_by_priority_and_to_the_fastest_by_measurement() {
    let mut it = unequal();
    it.submit(Request::default());
    assert_eq!([PolicyKind::Priority, ADAPTIVE].map(|kind| next(&it, kind)), [A, B].map(|id| Some(Pick::one(id, 0))));
}

#[test]
fn a_slow_device_takes_only_a_request_that_the_fast_one_could_not_finish_sooner() {
    let mut it = unequal();
    (0..2).for_each(|_| _ = it.start(B));
    (0..6).for_each(|_| _ = it.submit(Request::default()));
    assert_eq!(next(&it, ADAPTIVE), None);
    it.submit(Request::default());
    assert_eq!(next(&it, ADAPTIVE), Some(Pick::one(A, 6)));
}

#[test]
fn a_request_is_not_started_where_it_would_miss_its_deadline() {
    let mut it = unequal();
    it.run(A, 40);
    it.submit(Request { deadline: it.clock.now() + 20 * MILLISECOND, ..Request::default() });
    assert_eq!(next(&it, PolicyKind::Priority), Some(Pick::one(B, 0)));
}

#[test]
fn an_unverified_candidate_gets_nothing_beside_one_that_is_cleared() {
    let mut it = unequal();
    (it.clearance.cleared, it.clearance.unverified) = (CandidateSet::only(A), CandidateSet::only(B));
    it.submit(Request::default());
    assert_eq!(next(&it, ADAPTIVE), Some(Pick::one(A, 0)));
}
