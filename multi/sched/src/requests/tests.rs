use super::*;
use crate::fixture::{A, B, Fixture};

/// Runs the first waiting request, and returns whether it is to be tried again.
fn fail_on(it: &mut Fixture, on: CandidateId, outcome: Outcome) -> bool {
    let id = it.requests.start(on, 0, 0, 1).0[0];
    assert_eq!(it.requests.ran(id, on, outcome, 1), Fate::Retry);
    it.with_requests(|requests, access| requests.retry(id, access))
}

#[test]
fn a_request_that_fails_prefers_another_candidate_until_its_attempts_are_used_up() {
    let mut it = Fixture::new();
    it.submit(Request::default());
    assert!(fail_on(&mut it, A, Outcome::Transient));
    assert_eq!(it.requests.lanes()[0].route.preferred, CandidateSet::only(B));
    let retries = std::iter::repeat_with(|| fail_on(&mut it, B, Outcome::Transient)).take_while(|&again| again);
    assert_eq!(retries.count() as u32, MAX_ATTEMPTS - 2);
}

#[test]
fn a_request_that_every_candidate_refuses_is_given_up() {
    let mut it = Fixture::new();
    it.submit(Request::default());
    assert_eq!([A, B].map(|on| fail_on(&mut it, on, Outcome::Unsupported)), [true, false]);
}

#[test]
fn waiting_requests_are_routed_around_a_candidate_that_is_barred_unless_they_are_pinned_to_it() {
    let mut it = Fixture::new();
    it.submit(Request::default());
    it.submit(Request { allowed: CandidateSet::only(A), is_pinned: true, ..Request::default() });
    it.clearance.barred.set(A, true);
    it.with_requests(|requests, access| requests.reroute(access));
    assert_eq!(
        Vec::from_iter(it.requests.lanes().iter().map(|lane| lane.route.allowed)),
        [B, A].map(CandidateSet::only)
    );
}

#[test]
fn the_earliest_deadline_expires_first_and_a_replacement_keeps_its_place() {
    let mut it = Fixture::new();
    let [late, early] = [9, 5].map(|deadline| it.submit(Request { deadline, ..Request::default() }));
    assert_eq!([4, 9].map(|now| it.requests.next_expired(now)), [None, Some(early)]);
    let newer = it.submit(Request { replaces: Some(late), ..Request::default() });
    assert_eq!(Vec::from_iter(it.requests.lanes()[0].requests.iter().map(|it| it.id)), [newer, early]);
}
