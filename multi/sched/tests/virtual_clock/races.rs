//! The choice among engines on one processor. The world checks that none runs unless it is compiled for the request.

use crate::answers::{ALWAYS, Wrongly};
use crate::app::App;
use crate::engines::{Engine, engine, random_engines};
use crate::machine::{Caller, Fault, Machine};
use crate::spread::{Share::*, Spread, keep, seeds};
use crate::world::World;
use fastrand::Rng;
use infermux_sched::*;

/// With no budget. `exploring` has the tests of that.
fn eager(caller: Caller) -> App {
    App { pace: Pace::AtOnce, ..App::new(caller) }
}

fn race(engines: &[Engine], caller: Caller) -> World {
    World::with(&Machine::processor(engines, 0.03), [eager(caller)])
}

impl World {
    pub fn showing(&self, engine: usize) -> Showing {
        self.scheduler[self.id].showing(CandidateId::new(engine))
    }

    pub fn answers_of(&self, engine: usize, from: Nanos) -> usize {
        let endings = self.ended_between(from, NEVER).iter();
        endings.filter(|ending| ending.result.is_ok_and(|device| self.machine.engine_of(device) == engine)).count()
    }

    pub fn compiled(&self) -> usize {
        self.machine.devices.iter().filter(|device| device.engine.is_some_and(|engine| engine.is_compiled)).count()
    }

    pub fn compiles(&self) -> usize {
        self.count(|action| matches!(action, Action::Compile { .. }))
    }
}

#[test]
fn on_random_processors_the_fastest_engine_that_is_right_wins_and_only_it_stays_compiled() {
    let mut settled = Spread::default();
    for seed in seeds(100) {
        let mut random = Rng::with_seed(seed);
        let (engines, in_flight) = (random_engines(&mut random), [1, 4][random.usize(..2)]);
        let machine = Machine::processor(&engines, 0.1 * random.f64());
        let world = World::with(&machine, [eager(Caller::AnyOrder(in_flight))]).until(40 * SECOND);
        let right = || engines.iter().filter(|engine| engine.difference == 0.0);
        let best = right().map(|engine| engine.best_rate(in_flight)).fold(0.0, f64::max);
        settled.add(seed, world.rate(30 * SECOND, 40 * SECOND) / best);
        let mut wrong = (0..engines.len()).filter(|&index| engines[index].difference > 0.0);
        assert!(wrong.all(|index| world.answers_of(index, 0) == 0), "seed {seed}");
        // The first is compiled again for a few seconds at each audit.
        let mut world = world;
        world.drain(10 * SECOND);
        world.run_until(world.now + 5 * SECOND);
        assert_eq!((world.failures(), world.compiled()), (0, 1), "seed {seed}");
    }
    keep([settled.at_least("once an engine is chosen", 0.97, NinetyNineInAHundred, 0.85)]);
}

#[test]
fn a_faster_engine_that_differs_answers_nothing_and_its_difference_is_kept() {
    let world =
        race(&[engine(10.0), Engine { difference: 0.02, ..engine(2.0) }], Caller::AnyOrder(4)).until(9 * SECOND);
    let Showing { verdict, difference, .. } = world.showing(1);
    assert_eq!((verdict, difference, world.answers_of(1, 0)), (Some(Verdict::Differs), Some(0.02), 0));
    assert_eq!(world.count(|action| matches!(action, Action::LeaveOut { .. })), 1);
}

#[test]
fn a_model_that_disagrees_with_itself_is_not_compared() {
    let machine = Machine::processor(&[engine(10.0), engine(5.0)], 0.0);
    let world = World::with(&machine, [App { is_random: true, ..eager(Caller::AnyOrder(4)) }]).until(9 * SECOND);
    assert!(world.scheduler[world.id].is_random());
    assert_eq!((world.showing(1).verdict, world.showing(1).difference), (Some(Verdict::Won), None));
}

#[test]
fn a_hopeless_challenger_gets_no_request_and_an_emulated_one_is_never_compiled() {
    let engines = [engine(10.0), engine(300.0), Engine { is_emulated: true, ..engine(300.0) }];
    let world = race(&engines, Caller::AnyOrder(4)).until(30 * SECOND);
    let compiles = |of| {
        let is_of = |action: &Action| matches!(action, Action::Compile { candidate, .. } if candidate.index() == of);
        world.log.iter().filter(|(_, action)| is_of(action)).count()
    };
    assert_eq!((world.answers_of(1, 0), compiles(1), compiles(2), world.compiled()), (0, 1, 0, 1));
    assert!(world.showing(1).rate.unwrap() < 20.0 && world.rate(0, 10 * SECOND) > 0.96 * 200.0);
}

#[test]
fn a_challenger_that_is_held_up_for_a_few_time_slices_in_its_check_still_wins() {
    let mut world = race(&[engine(1.5), engine(1.0)], Caller::AnyOrder(4));
    world.scratch_delay_of = |device| if device == 1 { 10 * MILLISECOND } else { 0 };
    assert_eq!(world.until(9 * SECOND).showing(1).verdict, Some(Verdict::Won));
}

#[test]
fn a_short_job_compiles_one_engine() {
    let mut world = race(&[engine(1.0), engine(0.5)], Caller::AnyOrder(1));
    world.total = 10;
    assert_eq!(world.until(9 * SECOND).compiles(), 0);
}

#[test]
fn the_choice_follows_the_caller_and_the_shapes_and_then_stands() {
    let engines = [engine(10.0), Engine { for_one_shape: 2.0, ..engine(14.0) }];
    let mut world = race(&engines, Caller::AnyOrder(1));
    let mut settles_at = |caller, size_of, rate: f64| {
        (world.caller, world.size_of) = (Some(caller), size_of);
        world.run_until(world.now + 20 * SECOND);
        let (from, compiles) = (world.now, world.compiles());
        world.run_until(from + 20 * SECOND);
        assert!(world.rate(from, world.now) > 0.97 * rate, "{} for {caller:?}", world.rate(from, world.now));
        assert_eq!((world.failures(), world.compiles(), world.compiled()), (0, compiles, 1));
    };
    settles_at(Caller::AnyOrder(1), |_| 1.0, engines[1].best_rate(1));
    settles_at(Caller::AnyOrder(4), |_| 1.0, engines[1].best_rate(4));
    settles_at(Caller::AnyOrder(4), |_| 2.0, engines[1].best_rate(4) / 2.0);
    settles_at(Caller::AnyOrder(4), |serial| 1.0 + (serial % 3) as f64, engines[0].best_rate(4) / 2.0);
}

#[test]
fn a_standby_wakes_for_what_the_winner_refuses_and_for_its_loss() {
    let mut world = race(&[engine(10.0), engine(5.0)], Caller::AnyOrder(4)).until(10 * SECOND);
    assert_eq!(world.state(0), State::Asleep);
    world.outcome_of =
        |serial, device| if device != 0 && serial % 100 == 0 { Outcome::Unsupported } else { Outcome::Done };
    world.run_until(20 * SECOND);
    assert!(world.answers_of(0, 10 * SECOND) > 30 && world.rate(11 * SECOND, 20 * SECOND) > 0.95 * 400.0);

    let machine = Machine::processor(&[engine(10.0), engine(5.0)], 0.0).with_fault(1, Fault::Lost, 10 * SECOND, NEVER);
    let lost = World::with(&machine, [eager(Caller::AnyOrder(4))]).until(20 * SECOND);
    assert!(lost.rate(11 * SECOND, 20 * SECOND) > 0.97 * 200.0);
    assert_eq!((world.failures(), lost.failures()), (0, 0));
}

#[test]
fn once_the_first_cannot_compile_an_engine_that_has_matched_it_is_the_reference() {
    let never_checked = Engine { is_emulated: true, difference: 0.02, ..engine(10.0) };
    let mut world = race(&[engine(10.0), never_checked, engine(5.0)], Caller::AnyOrder(4)).until(10 * SECOND);
    world.machine.devices[0].engine.as_mut().unwrap().fails_to_compile = true;
    world.caller = Some(Caller::AnyOrder(1));
    // Its next audit finds that out.
    world.run_until(150 * SECOND);
    assert_eq!(world.state(0), State::Unavailable);
    assert_eq!((world.showing(2).verdict, world.answers_of(1, 0), world.failures()), (Some(Verdict::Won), 0, 0));
}

#[test]
fn a_request_ends_when_the_only_device_left_for_it_is_found_to_differ() {
    for policy in [PolicyKind::Adaptive { for_latency: false }, PolicyKind::Priority, PolicyKind::RoundRobin] {
        let mut app = App { policy, beyond_tolerance: Some(1), total: 200, ..App::new(Caller::AnyOrder(16)) };
        app.outcome_of =
            |serial, device| if device == 0 && serial % 2 == 1 { Outcome::Unsupported } else { Outcome::Done };
        let world = World::with(&Machine::of(&[1.0, 20.0]), [app]).until(5 * SECOND);
        assert_eq!((world.showing(1).verdict, world.endings.len()), (Some(Verdict::Differs), 200), "{policy:?}");
    }
}

#[test]
fn an_incumbent_is_not_called_unneeded_during_a_challengers_turn() {
    let mut world = race(&[engine(2.0), engine(2.0)], Caller::Paced { burst: 1, interval: SECOND / 8 });
    for step in 1..200 {
        world.run_until(step * 100 * MILLISECOND);
        let incumbent = world.scheduler[world.id].incumbent(CandidateId::new(0));
        assert_eq!(world.unused(incumbent.index()), None, "{step}");
    }
}

#[test]
fn under_faults_and_changing_traffic_every_request_of_a_race_ends_once_and_none_on_a_wrong_engine() {
    for seed in seeds(150) {
        let mut random = Rng::with_seed(seed);
        let engines = random_engines(&mut random);
        let mut machine = Machine::processor(&engines, 0.1);
        // While the first is out, the others serve unchecked, so it is spared where one of them is wrong.
        let spared = usize::from(engines.iter().any(|engine| engine.difference > 0.0));
        for _ in 0..random.usize(..5) {
            let fault = [Fault::Lost, Fault::Hang, Fault::Error(random.f64()), Fault::Slow(30.0)][random.usize(..4)];
            let (device, from) = (random.usize(spared..machine.devices.len()), random.u64(..6 * SECOND));
            if machine.engine_of(device) >= spared {
                machine.faults.push((device, fault, from, from + random.u64(..8 * SECOND)));
            }
        }
        let pace = [Pace::AtOnce, Pace::AtOnce, Pace::WithinBudget][seed as usize % 3];
        let mut world = World::with(&machine, [App { pace, ..App::new(Caller::AnyOrder(1)) }]);
        for _ in 0..8 {
            world.caller = Some(Caller::random(&mut random));
            world.size_of = [|_| 1.0, |_| 4.0, |serial| 1.0 + (serial % 3) as f64][random.usize(..3)];
            world.run_until(world.now + random.u64(..2 * SECOND));
            if random.f64() < 0.1 {
                world.send_to(0, Event::Tune { samples: 4 });
            }
            let device = random.usize(spared..engines.len());
            world.pause(device);
            world.run_until(world.now + random.u64(..SECOND / 10));
            world.resume(device);
        }
        world.drain(600 * SECOND);
        world.run_until(world.now + 150 * SECOND);
        assert_eq!(world.scheduler.wake_at(), NEVER, "seed {seed}");
        assert!(spared == 0 || world.failures() == 0, "seed {seed}");
        let mut wrong = (0..engines.len()).filter(|&index| engines[index].difference > 0.0);
        assert!(wrong.all(|index| world.answers_of(index, 0) == 0), "seed {seed}");
    }
}

#[test]
fn a_winner_that_is_wrong_on_a_new_size_is_left_out_once_the_first_has_been_woken() {
    let wrongly = Fault::Wrong(Wrongly { above_size: 1.0, ..ALWAYS });
    let machine = Machine::processor(&[engine(10.0), engine(5.0)], 0.03);
    let kin = (0..machine.devices.len()).filter(|&device| machine.engine_of(device) == 1);
    let machine = kin.fold(machine.clone(), |machine, device| machine.with_fault(device, wrongly, 0, NEVER));
    let mut world = World::with(&machine, [eager(Caller::AnyOrder(1))]).until(20 * SECOND);
    assert_eq!((world.showing(1).verdict, world.state(0)), (Some(Verdict::Won), State::Asleep));
    world.size_of = |_| 2.0;
    world.run_until(30 * SECOND);
    assert_eq!(
        (world.showing(1).verdict, world.answers_of(1, 21 * SECOND), world.failures()),
        (Some(Verdict::Differs), 0, 0)
    );
}

#[test]
fn an_engine_is_not_judged_by_its_times_on_far_larger_requests() {
    for caller in [Caller::AnyOrder(1), Caller::AnyOrder(4)] {
        let mut world = race(&[engine(5.0), engine(10.0)], caller);
        world.size_of = |_| 40.0;
        world.run_until(20 * SECOND);
        // It turns out to be the faster on small requests.
        let second = world.machine.clone();
        for device in (0..second.devices.len()).filter(|&device| second.engine_of(device) == 1) {
            world.machine.devices[device].engine.as_mut().unwrap().service_ms = 2.0;
        }
        world.size_of = |_| 1.0;
        assert_eq!(world.until(40 * SECOND).showing(1).verdict, Some(Verdict::Won), "{caller:?}");
    }
}

#[test]
fn an_engine_that_is_compiling_for_one_shape_when_the_shape_changes_still_races_for_the_new_one() {
    let engines = [engine(10.0), Engine { for_one_shape: 2.0, compile_time: 3 * SECOND, ..engine(14.0) }];
    let mut world = race(&engines, Caller::AnyOrder(4)).until(SECOND);
    assert_eq!(world.count(|action| matches!(action, Action::Compile { like: Some(_), .. })), 1);
    world.size_of = |_| 1.5;
    world.run_until(20 * SECOND);
    assert_eq!((world.showing(1).verdict, world.failures()), (Some(Verdict::Won), 0));
}

#[test]
fn a_race_on_empty_requests_ends() {
    let mut world = race(&[engine(10.0), engine(5.0)], Caller::AnyOrder(4));
    world.machine.devices.iter_mut().for_each(|device| device.fixed = 1.0);
    world.size_of = |_| 1e-9;
    assert_eq!(world.until(9 * SECOND).showing(1).verdict, Some(Verdict::Won));
}
