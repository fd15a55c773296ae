//! Joining and splitting.

use crate::app::App;
use crate::machine::{Caller, MS, Machine};
use crate::spread::{Share::*, Spread, keep, seeds};
use crate::world::World;
use fastrand::Rng;
use infermux_sched::*;

/// As `profiles/three-gpus-bert.toml`, with rows of 128.
fn three_gpus() -> Machine {
    let mut machine = Machine::of(&[6.4136, 6.4136, 19.5]);
    for (device, fixed_ms) in machine.devices.iter_mut().zip([5.3, 5.3, 8.3]) {
        device.fixed = fixed_ms / device.service_ms;
        device.jitter = 0.03;
    }
    machine
}

fn batching(caller: Caller) -> App {
    App { joining: Joining::Rows, ..App::new(caller) }
}

fn ten_seconds(machine: &Machine, app: App) -> World {
    World::with(machine, [app]).until(10 * SECOND)
}

#[test]
fn batches_grow_with_the_load_and_cost_a_lone_caller_nothing() {
    let run = |caller| ten_seconds(&three_gpus(), batching(caller));
    let rates = [16, 128].map(|depth| run(Caller::AnyOrder(depth)).rate(0, 10 * SECOND));
    let in_order = [16, 128].map(|depth| run(Caller::InOrder(depth)).rate(0, 10 * SECOND));
    let lone = run(Caller::AnyOrder(1)).latency_percentile(50);
    let p99 = run(Caller::Poisson(MILLISECOND)).latency_percentile(99);
    println!("three GPUs: {rates:?} a second, {in_order:?} in order; {lone} ms alone; a p99 of {p99} ms");
    assert!(rates[0] >= 800.0 && rates[1] >= 1500.0 && lone <= 6.5 && p99 <= 40.0);
    assert!(in_order[0] >= 800.0 && in_order[1] >= 1500.0);
}

#[test]
fn the_parts_of_a_large_request_end_together() {
    let mut world = World::with(&three_gpus(), [App { caller: None, ..batching(Caller::AnyOrder(1)) }]).until(1);
    let mut times = Vec::new();
    for _ in 0..20 {
        let start = world.now;
        world.start_split(256);
        while !world.unfinished.is_empty() {
            world.run_until(world.now + MILLISECOND / 10);
        }
        times.push((world.now - start) as f64 / MS);
    }
    println!("256 rows: {times:.0?} ms");
    let gain = (5.3 + 256.0 * 1.1136) / (times[4..].iter().sum::<f64>() / 16.0);
    assert!(gain >= 1.9, "{gain}");
}

#[test]
fn under_overload_batches_stay_large_and_within_the_deadline() {
    let app = App { deadline: Some(60 * MILLISECOND), ..batching(Caller::Poisson(MILLISECOND / 3)) };
    let rate = ten_seconds(&three_gpus(), app).rate(0, 10 * SECOND);
    assert!(rate >= 1350.0, "{rate}");
    let app = App { deadline: Some(30 * MILLISECOND), ..batching(Caller::Poisson(5 * MILLISECOND / 4)) };
    let world = ten_seconds(&three_gpus(), app);
    assert!(world.failures() < 80, "{}", world.failures());
}

#[test]
fn a_caller_is_asked_for_no_more_requests_than_can_be_answered_within_their_deadline() {
    let world = ten_seconds(&three_gpus(), batching(Caller::AnyOrder(128)));
    let appetite = |allowed| world.scheduler[world.apps[0].id].appetite(CandidateId::default(), 1000, allowed);
    // Three batches of 8 take 43 ms.
    assert!(appetite(NEVER) > 48.0 && (9.0..24.0).contains(&appetite(60 * MILLISECOND)));
    assert_eq!(appetite(10 * MILLISECOND), 0.0);
}

#[test]
fn a_bad_request_costs_its_batch_a_few_runs_and_no_attempt() {
    let outcome_of = |serial, _| if serial % 1000 == 999 { Outcome::BadRequest } else { Outcome::Done };
    let world = ten_seconds(&three_gpus(), App { outcome_of, ..batching(Caller::AnyOrder(128)) });
    assert!(world.rate(0, 10 * SECOND) >= 1250.0, "{}", world.rate(0, 10 * SECOND));
    assert!(world.endings.iter().all(|ending| ending.attempts <= 1));
    assert!(world.failures().abs_diff(world.endings.len() / 1000) <= 1);
}

#[test]
fn a_device_that_refuses_large_batches_gets_the_largest_that_it_takes() {
    let mut machine = three_gpus();
    machine.devices.truncate(1);
    machine.devices[0].most_rows = 8.0;
    let world = ten_seconds(&machine, batching(Caller::AnyOrder(128)));
    assert!(world.failures() == 0 && world.rate(0, 10 * SECOND) >= 0.95 * 563.0, "{}", world.rate(0, 10 * SECOND));
}

#[test]
fn a_hardware_batch_is_filled_from_whatever_waits() {
    let app = |depth| App { joining: Joining::Places(3), ..App::new(Caller::AnyOrder(depth)) };
    let rates = [1, 18].map(|depth| ten_seconds(&Machine::of(&[10.0, 10.0]), app(depth)).rate(SECOND, 10 * SECOND));
    assert!(rates[0] >= 99.0 && rates[1] >= 590.0, "{rates:?}");
}

#[test]
fn a_low_priority_keeps_its_batches_short_while_a_higher_is_active() {
    let cameras = App { priority: Priority::High, ..App::new(Caller::Paced { burst: 1, interval: SECOND / 30 }) };
    let backlog = App { priority: Priority::Low, ..batching(Caller::AnyOrder(256)) };
    let world = World::with(&three_gpus(), [cameras, backlog]).until(10 * SECOND);
    let rate = world.apps[1].rate(0, 10 * SECOND);
    assert!(world.latency_percentile(99) <= 24.0 && rate >= 700.0, "{} ms, {rate}", world.latency_percentile(99));
}

#[test]
fn on_random_machines_batching_is_never_slower() {
    let ratio = |seed| {
        let mut random = Rng::with_seed(seed);
        let mut machine = Machine::random(&mut random, true);
        machine.devices.iter_mut().for_each(|device| device.fixed = (1.2 * random.f64() - 0.25).max(0.0));
        let caller = Caller::random(&mut random);
        let rate = |app| World::with(&machine, [app]).until(4 * SECOND).rate(SECOND, 4 * SECOND);
        (rate(batching(caller)) / rate(App::new(caller)), seed)
    };
    keep([Spread::from_iter(seeds(60).map(ratio)).at_least("batching over none", 0.95, NineteenInTwenty, 0.7)]);
}
