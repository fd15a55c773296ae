use super::*;
use crate::fixture::{A, B, Fixture};
use crate::{CandidateConfig, Joining, PolicyKind};

const POLICY: PolicyKind = PolicyKind::Adaptive { for_latency: false };

/// Gives each request to the active candidate until the race is decided. Returns the winner, and who can then sleep.
fn race(milliseconds: [Nanos; 2], is_left_out: bool) -> (CandidateId, CandidateSet) {
    let competitors = [A, B].into_iter().collect();
    let mut it = Fixture::with(|id, config| CandidateConfig {
        competitors,
        is_processor: true,
        may_sleep: true,
        starts_asleep: id == B,
        ..config
    });
    let mut selector = Selector::new(it.devices.candidates());
    selector.set_pace(Pace::AtOnce);
    for _ in 0..1000 {
        it.standings = selector.standings(&it.devices);
        let active = (competitors - it.standings.standbys).first().unwrap();
        assert!(!it.clearance.left_out.has(active));
        selector.submitted(it.clock.now(), &Request::default(), 1);
        let run = it.run(active, milliseconds[active.index()]);
        selector.ran(it.view(), active, &run, Outcome::Done, 1);
        match selector.follow(&it.situation(POLICY), false)[..] {
            [Step::Wake { candidate, .. }, ..] => {
                it.devices.wake(candidate, None);
                it.devices.ready(candidate, 2, 1, Joining::Never);
                it.clearance.left_out.set(candidate, is_left_out);
            }
            [Step::Save { candidate: winner }] if selector.progress(A, &it.devices).unwrap().is_decided => {
                it.standings = selector.standings(&it.devices);
                return (winner, selector.unneeded(&mut Clock::at(it.clock.now() + 9 * SECOND), &it.situation(POLICY)));
            }
            _ => {}
        }
    }
    panic!("the race does not end")
}

#[test]
fn the_faster_wins_and_the_loser_can_sleep() {
    assert_eq!(race([10, 8], false), (B, CandidateSet::only(A)));
    assert_eq!(race([8, 10], false), (A, CandidateSet::only(B)));
}

#[test]
fn the_incumbent_stays_against_an_equal_and_against_a_faster_one_that_is_left_out() {
    assert_eq!([race([10, 10], false).0, race([10, 1], true).0], [A, A]);
}
