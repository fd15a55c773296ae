//! Several models on one machine.

use crate::app::App;
use crate::machine::{Caller, Fault, Machine};
use crate::world::World;
use infermux_sched::*;

const TEN: Nanos = 10 * SECOND;

fn app(priority: Priority, caller: Caller, factors: &[f64]) -> App {
    App { priority, factors: factors.iter().copied().cycle().take(MAX_CANDIDATES).collect(), ..App::new(caller) }
}

fn cameras() -> App {
    app(Priority::High, Caller::Paced { burst: 1, interval: SECOND / 90 }, &[1.0])
}

fn background() -> App {
    app(Priority::Low, Caller::AnyOrder(10), &[4.0])
}

fn saturating(priority: Priority) -> App {
    app(priority, Caller::AnyOrder(8), &[1.0])
}

fn with_own_memories(mut machine: Machine) -> Machine {
    machine.devices.iter_mut().enumerate().for_each(|(index, device)| device.memory = index);
    machine
}

/// Runs for ten seconds after the first two, in which the devices are timed.
fn warm(machine: &Machine, apps: impl IntoIterator<Item = App>) -> World {
    let mut world = World::with(machine, apps).until(2 * SECOND);
    world.apps.iter_mut().for_each(|app| app.endings.clear());
    world.until(2 * SECOND + TEN)
}

fn rates<const N: usize>(world: &World) -> [f64; N] {
    std::array::from_fn(|app| world.apps[app].rate(world.now - TEN, world.now))
}

#[test]
fn cameras_wait_for_at_most_one_run_of_a_background_that_gets_the_rest() {
    for machine in [Machine::xavier(), with_own_memories(Machine::xavier())] {
        let world = warm(&machine, [cameras(), background()]);
        let (p99, [_, background]) = (world.latency_percentile(99), rates(&world));
        println!("xavier: the cameras' p99 is {p99:.1} ms, and the background gets {background} a second");
        assert!(p99 <= 42.0 && background >= 26.0);
    }
}

#[test]
fn the_background_keeps_off_the_hardware_that_a_deadline_needs_and_only_that() {
    let deadlines: [fn(u64) -> _; 2] = [|_| Some(25 * MILLISECOND), |_| Some(32 * MILLISECOND)];
    for machine in [Machine::xavier(), with_own_memories(Machine::xavier())] {
        for deadline_of in deadlines {
            let world = warm(&machine, [App { deadline_of, ..cameras() }, background()]);
            let (expired, [_, background]) = (world.failures(), rates(&world));
            println!("xavier, with a deadline: {expired} expire, and the background gets {background} a second");
            assert!(expired <= 9 && background >= 16.0);
        }
    }
}

#[test]
fn a_frame_that_expires_behind_the_backgrounds_first_run_does_not_make_the_device_look_slow() {
    let mut machine = Machine::xavier();
    machine.devices.iter_mut().for_each(|device| device.can_stop = true);
    for background_starts in (8..66).map(|time| time * MILLISECOND) {
        let caller = Some(Caller::Paced { burst: 1, interval: SECOND / 30 });
        let cameras = App { caller, deadline: Some(25 * MILLISECOND), is_verified: true, ..cameras() };
        let mut world = World::with(&machine, [cameras]).until(background_starts);
        world.load(App { factors: vec![8.0; 3], is_verified: true, ..background() });
        world.run_until(2 * SECOND);
        // The background's first run has to be tried, and is as long as two frames.
        assert!(world.failures() <= 2, "{} expire from {background_starts}", world.failures());
    }
}

#[test]
fn a_burst_that_misses_its_deadline_behind_the_background_is_not_made_to_again() {
    let caller = Some(Caller::Paced { burst: 4, interval: SECOND / 15 });
    let cameras = App { caller, deadline_of: |_| Some(45 * MILLISECOND), ..cameras() };
    let world = warm(&Machine::xavier(), [cameras, background()]);
    assert!(world.failures() <= 6, "{}", world.failures());
}

#[test]
fn equals_each_go_where_they_are_comparatively_best() {
    let mut machine = Machine::of(&[4.0, 16.0, 16.0]);
    machine.devices.iter_mut().for_each(|device| device.jitter = 0.03);
    for machine in [machine.clone(), with_own_memories(machine)] {
        let attention = app(Priority::Medium, Caller::AnyOrder(18), &[1.0, 2.5, 2.5]);
        let convolution = app(Priority::Medium, Caller::AnyOrder(8), &[2.0, 1.0, 1.0]);
        let [attention, convolution] = rates(&warm(&machine, [attention, convolution]));
        println!("affinity: {attention} and {convolution} a second");
        let gains = [attention / 150.0, convolution / 125.0];
        assert!(gains.iter().all(|&gain| gain >= 0.95) && (gains[0] * gains[1]).sqrt() >= 1.2);
    }
}

#[test]
fn equals_on_one_device_get_equal_time_and_are_timed_without_the_wait() {
    let heavy = app(Priority::Medium, Caller::AnyOrder(64), &[5.0]);
    let world = warm(&Machine::of(&[2.0]), [saturating(Priority::Medium), heavy]);
    let [light, heavy] = rates(&world);
    assert!((light - 250.0).abs() < 15.0 && 2.0 * light + 10.0 * heavy > 995.0, "{light} and {heavy}");
    let times = world.apps.iter().map(|app| world.scheduler[app.id].service_time(CandidateId::new(0)).unwrap());
    assert_eq!(Vec::from_iter(times), [2 * MILLISECOND, 10 * MILLISECOND]);
}

#[test]
fn a_backlog_leaves_each_lower_priority_a_run_a_second_and_no_more() {
    for deadline_of in [(|_| None) as fn(u64) -> _, |_| Some(60 * MILLISECOND)] {
        let apps = [Priority::High, Priority::Medium, Priority::Low].map(saturating);
        let [high, medium, low] = rates(&warm(
            &Machine::of(&[5.0]),
            apps.map(|app| match app.priority {
                Priority::High => App { deadline_of, ..app },
                _ => app,
            }),
        ));
        assert!(high >= 196.0 && (1.0..1.5).contains(&medium) && (1.0..1.5).contains(&low), "{high} {medium} {low}");
    }
}

#[test]
fn a_lower_priority_keeps_off_a_device_that_slows_a_backlog_of_a_higher() {
    let [high, low] = rates(&warm(&Machine::contended(), [Priority::High, Priority::Low].map(saturating)));
    assert!(high >= 0.95 * 190.0 && low >= 1.0, "{high} and {low}");
}

#[test]
fn a_model_that_is_idle_or_gone_costs_nothing() {
    let mut world = World::with(&Machine::xavier(), [saturating(Priority::Low), cameras(), cameras()]).until(TEN);
    world.apps[1].caller = None;
    world.apps[2].caller = None;
    world.run_until(TEN + SECOND);
    world.send_to(2, Event::Retire);
    let alone = World::adaptive(&Machine::xavier(), Caller::AnyOrder(8)).until(3 * TEN);
    let world = world.until(3 * TEN);
    assert!(rates::<1>(&world)[0] >= 0.99 * rates::<1>(&alone)[0]);
}

#[test]
fn a_wait_behind_another_models_long_run_is_no_hang() {
    let slow = app(Priority::Medium, Caller::AnyOrder(1), &[600.0]);
    let mut world = World::with(&Machine::of(&[5.0]), [slow]).until(TEN);
    world.load(saturating(Priority::Medium));
    world.run_until(6 * TEN);
    let quick = &world.apps[1];
    assert!(quick.log.is_empty() && quick.rate(TEN, 6 * TEN) > 20.0, "{:?}", quick.log);
}

#[test]
fn a_device_is_lost_once_probed_by_one_model_at_a_time_and_back_for_all() {
    let machine = Machine::of(&[5.0, 5.0]).with_fault(0, Fault::Lost, SECOND, TEN);
    let rebuilds = |app: &App| app.count(|action| matches!(action, Action::Rebuild { .. }));
    let alone = rebuilds(&World::adaptive(&machine, Caller::AnyOrder(8)).until(TEN));
    let idle = (0..4).map(|_| App { caller: None, ..cameras() });
    let mut world = World::with(&machine, idle.chain([saturating(Priority::Medium)])).until(SECOND + MILLISECOND);
    let all_are =
        |world: &World, state| world.apps.iter().all(|it| world.scheduler[it.id].state(CandidateId::new(0)) == state);
    assert!(all_are(&world, State::Lost));
    world.run_until(TEN);
    let together: usize = world.apps.iter().map(rebuilds).sum();
    assert!(together <= 2 * alone, "{together} probes, where one model makes {alone}");
    assert!(all_are(&world.until(TEN + 600 * MILLISECOND), State::Serving));
}

#[test]
fn requests_that_bring_the_device_down_cost_another_model_none() {
    for (rebuild_time, priority) in
        [(MILLISECOND, Priority::High), (3 * SECOND, Priority::Medium), (8 * SECOND, Priority::Low)]
    {
        let good = App { rebuild_time, ..saturating(priority) };
        let bad = App { outcome_of: |_, _| Outcome::Lost, ..saturating(Priority::Medium) };
        let mut world = World::with(&Machine::of(&[5.0]), [good, bad]).until(10 * TEN);
        assert!(world.started > 8 && world.apps[1].failures() > 0);
        world.drain(100 * TEN);
        assert_eq!(world.failures(), 0);
    }
}

#[test]
fn a_model_whose_every_run_brings_the_device_down_is_soon_left_out() {
    let beside_it = |rebuild_time| {
        let bad =
            App { outcome_of: |_, _| Outcome::Lost, scratch_outcome: Outcome::Lost, ..saturating(Priority::High) };
        World::with(&Machine::of(&[5.0]), [App { rebuild_time, ..saturating(Priority::Low) }, bad])
    };
    let world = beside_it(200 * MILLISECOND).until(6 * TEN);
    assert!(world.failures() == 0 && world.rate(0, 6 * TEN) > 190.0, "{}", world.rate(0, 6 * TEN));
    let world = beside_it(3 * SECOND).until(12 * TEN);
    assert!(world.rate(6 * TEN, 12 * TEN) > 180.0, "{}", world.rate(6 * TEN, 12 * TEN));
}

#[test]
fn an_outage_in_which_probes_hang_is_held_against_no_model() {
    let end = 400 * SECOND;
    let machine = Machine::of(&[5.0]).with_fault(0, Fault::Hang, SECOND, end);
    let paced = || App::new(Caller::Paced { burst: 1, interval: SECOND });
    let world = World::with(&machine, [paced(), paced(), paced()]).until(end + 2 * SECOND);
    assert!(world.apps.iter().all(|app| world.scheduler[app.id].state(CandidateId::new(0)) == State::Serving));
}

#[test]
fn a_request_that_must_run_alone_does_not_keep_a_higher_priority_off_an_idle_device() {
    let urgent = App { deadline_of: |_| Some(150 * MILLISECOND), ..cameras() };
    let outcome_of = |serial, _| if serial == 3 { Outcome::Lost } else { Outcome::Done };
    let bad = App { outcome_of, ..app(Priority::Low, Caller::AnyOrder(1), &[30.0]) };
    let world = World::with(&Machine::of(&[5.0]), [urgent, bad]).until(2 * TEN);
    // Each of its eight runs is let in as it starves, and costs the frames that come meanwhile.
    assert!(world.apps[1].failures() == 1 && world.failures() < 150, "{}", world.failures());
}

#[test]
fn a_device_that_keeps_failing_one_model_goes_on_serving_another() {
    let outcome_of = |_, device| if device == 0 { Outcome::Transient } else { Outcome::Done };
    let unlucky = App { outcome_of, scratch_outcome: Outcome::Done, ..saturating(Priority::Medium) };
    let world = World::with(&Machine::of(&[5.0, 5.0]), [saturating(Priority::Medium), unlucky]).until(TEN);
    assert!(world.quarantines() == 0 && world.apps[1].quarantines() > 0 && world.apps[1].failures() == 0);
}

#[test]
fn hundreds_of_models_share_evenly_and_a_higher_priority_waits_in_no_line() {
    let crowd = (0..100).map(|_| app(Priority::Medium, Caller::AnyOrder(2), &[1.0; 2]));
    let urgent = app(Priority::High, Caller::Paced { burst: 1, interval: SECOND / 10 }, &[1.0; 2]);
    let mut world = World::with(&Machine::of(&[2.0, 2.0]), [urgent].into_iter().chain(crowd)).until(4 * SECOND);
    let rates = Vec::from_iter(world.apps[1..].iter().map(|app| app.rate(SECOND, 4 * SECOND)));
    let (least, all) = (rates.iter().copied().fold(f64::INFINITY, f64::min), rates.iter().sum::<f64>());
    assert!(all >= 900.0 && least >= 0.5 * all / 100.0, "{least} of {all}");
    assert!(world.latency_percentile(90) <= 6.0, "{}", world.latency_percentile(90));
    world.drain(10 * SECOND);
}
