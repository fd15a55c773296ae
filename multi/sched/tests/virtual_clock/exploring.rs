//! What trying other candidates costs, how it goes on after a restart, and when an approximation may answer.

use crate::app::App;
use crate::engines::{Engine, engine, random_engines};
use crate::machine::{Caller, Machine};
use crate::spread::{Share::*, Spread, keep, seeds};
use crate::world::{CALIBRATING, World};
use fastrand::Rng;
use infermux_sched::*;

const FIRST: CandidateId = CandidateId::new(0);

/// As `ORT` is: its threads suit any traffic.
fn first(service_ms: f64) -> Engine {
    Engine { shares_threads: true, ..engine(service_ms) }
}

fn approximation(service_ms: f64, difference: f64) -> Engine {
    Engine { is_approximation: true, difference, ..engine(service_ms) }
}

fn explore(engines: &[Engine], pace: Pace, in_flight: usize) -> World {
    World::with(&Machine::processor(engines, 0.03), [App { pace, ..App::new(Caller::AnyOrder(in_flight)) }])
}

impl World {
    fn progress(&self) -> Progress {
        self.scheduler[self.id].progress(FIRST).unwrap()
    }

    /// A new process on the same machine, which starts with what this one has found.
    fn restart(&self, engines: &[Engine], pace: Pace, in_flight: usize) -> Self {
        let progress = self.progress();
        let showings = Vec::from_iter((0..engines.len()).map(|index| (CandidateId::new(index), self.showing(index))));
        let mut machine = Machine::processor(engines, 0.03);
        machine.devices[0].engine.as_mut().unwrap().is_compiled = false;
        machine.devices[progress.winner].compile(None);
        let mut world = World::with(&machine, [App { pace, ..App::new(Caller::AnyOrder(in_flight)) }]);
        let id = world.id;
        world.scheduler[id].recall(progress, &showings);
        world
    }
}

#[test]
fn on_random_processors_no_stretch_from_the_start_is_slower_than_the_first_engine_and_a_long_run_gets_the_best() {
    let (mut early, mut settled) = (Spread::default(), Spread::default());
    for seed in seeds(30) {
        let mut random = Rng::with_seed(seed);
        let (mut engines, in_flight) = (random_engines(&mut random), [1, 4][random.usize(..2)]);
        engines[0] = Engine { shares_threads: true, for_one_shape: 1.0, ..engines[0] };
        let alone = explore(&engines, Pace::Never, in_flight).until(60 * SECOND);
        let world = explore(&engines, Pace::WithinBudget, in_flight).until(600 * SECOND);
        let shares = [1, 4, 15, 30, 60].map(|end| world.rate(0, end * SECOND) / alone.rate(0, end * SECOND));
        early.add(seed, shares.into_iter().fold(f64::INFINITY, f64::min));
        let others = engines[1..].iter().filter(|engine| engine.difference == 0.0);
        let best = others.map(|engine| engine.best_rate(in_flight)).fold(alone.rate(0, 60 * SECOND), f64::max);
        settled.add(seed, world.rate(560 * SECOND, 600 * SECOND) / best);
    }
    keep([
        early.at_least("the worst of 1, 4, 15, 30 and 60 s from cold", 0.97, NinetyNineInAHundred, 0.95),
        settled.at_least("after ten minutes within the budget", 0.97, NineteenInTwenty, 0.7),
    ]);
}

#[test]
fn short_programs_pay_nothing_at_first_and_find_the_winner_between_them() {
    let engines = [first(10.0), engine(20.0), engine(5.0)];
    let mut world = explore(&engines, Pace::WithinBudget, 4).until(5 * SECOND);
    let mut compiles = vec![world.compiles()];
    while !world.progress().is_decided {
        assert!(compiles.len() < 40, "{compiles:?}");
        world = world.restart(&engines, Pace::WithinBudget, 4).until(5 * SECOND);
        compiles.push(world.count(|action| matches!(action, Action::Compile { is_trial: true, .. })));
    }
    assert_eq!((compiles[..5].iter().sum::<usize>(), world.showing(2).verdict), (0, Some(Verdict::Won)));
    assert!(compiles.iter().sum::<usize>() <= 4, "{compiles:?}");
}

#[test]
fn progress_is_saved_while_it_is_made_and_on_closing_but_not_once_all_is_decided() {
    let saves = |world: &World| world.count(|action| matches!(action, Action::Save { .. }));
    let mut world = explore(&[first(10.0), engine(20.0)], Pace::WithinBudget, 1).until(12 * SECOND);
    world.caller = None;
    world.send_to(0, Event::Close);
    assert_eq!(saves(&world.until(13 * SECOND)), 2);
    let world = explore(&[first(10.0), engine(20.0)], Pace::WithinBudget, 1).until(100 * SECOND);
    assert_eq!(saves(&world), saves(&world.until(200 * SECOND)));
}

#[test]
fn with_tuning_off_only_the_division_of_the_cores_follows_the_traffic() {
    let engines = [first(10.0), engine(5.0), engine(1.0)];
    assert_eq!(explore(&engines, Pace::Never, 4).until(200 * SECOND).compiles(), 0);

    let tuned = explore(&engines[..2], Pace::AtOnce, 4).until(5 * SECOND);
    let world = tuned.restart(&engines[..2], Pace::Never, 1).until(10 * SECOND);
    assert!(world.rate(2 * SECOND, 10 * SECOND) > 0.95 * engines[1].best_rate(1));
    assert_eq!((world.answers_of(0, 0), world.count(|action| matches!(action, Action::Save { .. }))), (0, 0));
}

#[test]
fn a_winner_for_other_traffic_gives_way_to_the_first_without_waiting_for_the_budget() {
    let engines = [first(10.0), Engine { on_all_cores: 0.5, ..engine(8.0) }];
    let tuned = explore(&engines, Pace::AtOnce, 4).until(9 * SECOND);
    assert_eq!(tuned.showing(1).verdict, Some(Verdict::Won));
    let mut world = tuned.restart(&engines, Pace::WithinBudget, 1);
    world.machine.devices[0].engine.as_mut().unwrap().service_ms = 6.0;
    assert_eq!(world.until(4 * SECOND).progress().winner, FIRST);
}

#[test]
fn traffic_that_keeps_changing_pays_for_few_refits() {
    let mut world = explore(&[engine(10.0), engine(20.0)], Pace::WithinBudget, 1);
    for second in 0..100 {
        world.caller = Some(Caller::AnyOrder([1, 4][second % 2]));
        world.run_until(world.now + SECOND);
    }
    assert!(world.compiles() < 20, "{}", world.compiles());
}

#[test]
fn on_a_busy_machine_only_a_clear_gain_wins_and_a_later_process_tries_the_rest_again() {
    let race = |challenger_ms| {
        let mut world = explore(&[first(10.0), engine(challenger_ms)], Pace::AtOnce, 4);
        for step in 1..500 {
            world.run_until(step * 10 * MILLISECOND);
            let id = world.id;
            world.scheduler[id].note_load(true);
        }
        world
    };
    assert_eq!([race(7.0), race(3.0)].map(|it| it.showing(1).verdict), [Some(Verdict::Lost), Some(Verdict::Won)]);
    let quiet = race(7.0).restart(&[first(10.0), engine(7.0)], Pace::WithinBudget, 4).until(100 * SECOND);
    assert_eq!(quiet.showing(1).verdict, Some(Verdict::Won));
}

#[test]
fn an_engine_that_is_too_large_for_a_trial_still_takes_what_the_first_cannot() {
    let engines = [first(10.0), Engine { is_too_large: true, ..engine(5.0) }];
    let mut world = explore(&engines, Pace::AtOnce, 4).until(2 * SECOND);
    assert!(world.progress().is_decided && world.progress().tried.is_empty() && world.answers_of(1, 0) == 0);
    world.pause(0);
    assert!(world.until(4 * SECOND).answers_of(1, 0) > 0);
}

#[test]
fn the_fastest_approximation_within_the_tolerance_wins_and_one_beyond_it_answers_nothing() {
    for in_flight in [1, 4] {
        let engines = [first(10.0), approximation(5.0, 0.01), approximation(2.0, 0.05), approximation(7.0, 0.001)];
        let world = explore(&engines, Pace::AtOnce, in_flight).until(15 * SECOND);
        let verdicts = [0, 1, 2, 3].map(|index| world.showing(index).verdict.unwrap());
        assert_eq!(verdicts, [Verdict::Lost, Verdict::Won, Verdict::Differs, Verdict::Lost]);
        assert_eq!((world.answers_of(2, 0), world.showing(2).difference, world.failures()), (0, Some(0.05), 0));
    }
}

#[test]
fn an_approximation_has_to_match_on_many_requests_and_on_some_that_did_not_calibrate_it() {
    let engines = [first(10.0), approximation(5.0, 0.01)];
    let answers = |size_of, request_of, samples: Option<usize>| {
        let mut world = explore(&engines, Pace::AtOnce, 1);
        (world.size_of, world.request_of) = (size_of, request_of);
        samples.into_iter().for_each(|samples| world.send_to(0, Event::Tune { samples }));
        let world = world.until(20 * SECOND);
        assert!(world.progress().is_decided);
        world.answers_of(1, 0)
    };
    assert_eq!(answers(|_| 1.0, |_| None, None), 0);
    assert!(answers(|_| 1.0, |_| Some(7), None) > 0);
    assert_eq!(answers(|_| 1.0, |serial| Some(CALIBRATING + serial % 20), None), 0);
    let every_second_calibrates = |serial| Some(serial % 2 * CALIBRATING + serial % 12);
    assert!(answers(|_| 1.0, every_second_calibrates, Some(12)) > 0);
    assert_eq!(answers(|serial| if serial % 12 == 5 { 2.5 } else { 1.0 }, every_second_calibrates, Some(12)), 0);
    assert_eq!(answers(|_| 1.0, |serial| Some(serial % 11), Some(12)), 0);
    assert_eq!(answers(|serial| if serial % 5 == 0 { 2.5 } else { 1.0 }, |serial| Some(serial % 5), None), 0);
    assert_eq!(answers(|serial| if serial % 40 == 9 { 2.5 } else { 1.0 }, |serial| Some(serial % 40), Some(40)), 0);
}

#[test]
fn an_unverified_approximation_does_not_stand_in_for_a_first_that_refuses() {
    let mut world = explore(&[first(10.0), approximation(5.0, 0.05)], Pace::AtOnce, 4);
    world.outcome_of =
        |serial, device| if device == 0 && serial % 2 == 0 { Outcome::Unsupported } else { Outcome::Done };
    let mut world = world.until(5 * SECOND);
    world.drain(20 * SECOND);
    assert_eq!(world.answers_of(1, 0), 0);
}

#[test]
fn an_approximation_that_drifts_beyond_the_tolerance_gives_way_and_is_not_recalled() {
    let engines = [first(10.0), approximation(5.0, 0.01)];
    let tuned = explore(&engines, Pace::AtOnce, 4).until(10 * SECOND);
    let mut world = tuned.restart(&engines, Pace::Never, 4).until(SECOND);
    assert!(world.answers_of(1, 0) > 0 && world.compiles() == 0);
    world.size_of = |_| 2.5;
    world.run_until(10 * SECOND);
    assert_eq!((world.answers_of(1, 5 * SECOND), world.failures(), world.progress().winner), (0, 0, FIRST));
    assert_eq!(world.count(|action| matches!(action, Action::Save { .. })), 1);
}

#[test]
fn tuning_again_verifies_the_winner_on_the_new_samples() {
    let mut world = explore(&[first(10.0), approximation(5.0, 0.01)], Pace::AtOnce, 4).until(10 * SECOND);
    assert_eq!(world.showing(1).verdict, Some(Verdict::Won));
    world.size_of = |_| 2.5;
    world.send_to(0, Event::Tune { samples: 4 });
    world.run_until(15 * SECOND);
    assert_eq!(
        (world.showing(1).verdict, world.answers_of(1, 10 * SECOND), world.failures()),
        (Some(Verdict::Differs), 0, 0)
    );
}
