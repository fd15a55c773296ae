//! Traffic that is not steady: overload, sizes that vary, bursts, short jobs and a start from cold.

use crate::app::App;
use crate::machine::{Caller, MS, Machine};
use crate::spread::{Share::*, Spread, keep, seeds};
use crate::world::World;
use fastrand::Rng;
use infermux_sched::*;

/// Each device is `slowdown` times slower for each other one that computes.
fn crowded(service_ms: &[f64], slowdown: f64) -> Machine {
    let mut machine = Machine::of(service_ms);
    for (index, device) in machine.devices.iter_mut().enumerate() {
        device.jitter = 0.03;
        device.slowdown =
            (0..service_ms.len()).filter(|&other| other != index).map(|other| (other, slowdown)).collect();
    }
    machine
}

fn paced(per_second: f64, is_poisson: bool) -> Caller {
    let interval = (SECOND as f64 / per_second) as Nanos;
    if is_poisson { Caller::Poisson(interval) } else { Caller::Paced { burst: 1, interval } }
}

fn fastest_alone(machine: &Machine, app: App) -> World {
    let rate = |&device: &usize| machine.devices[device].units as f64 / machine.devices[device].service_ms;
    let fastest = (0..machine.devices.len()).max_by(|a, b| rate(a).total_cmp(&rate(b))).unwrap();
    let mut world = by_priority(machine, app);
    world.keep_to(0, &[fastest]);
    world
}

fn by_priority(machine: &Machine, app: App) -> World {
    let mut world = World::with(machine, [App { policy: PolicyKind::Priority, ..app }]);
    world.reorder(0, &machine.fastest_first());
    world
}

fn ratios(count: u64, contention: bool, ratio: impl Fn(Machine, &mut Rng) -> f64) -> Spread {
    let one = |seed| {
        let mut random = Rng::with_seed(seed);
        (ratio(Machine::random(&mut random, contention), &mut random), seed)
    };
    seeds(count).map(one).collect()
}

/// What is answered in time, over the capacity of the devices that are quick enough for the deadline.
fn under_overload(machine: &Machine, deadline_ms: f64, load: f64, is_poisson: bool) -> f64 {
    let mut able = machine.clone();
    able.devices.retain(|device| 1.2 * device.service_ms < deadline_ms);
    let app =
        App { deadline: Some((deadline_ms * MS) as Nanos), ..App::new(paced(load * machine.capacity(), is_poisson)) };
    World::with(machine, [app]).until(4 * SECOND).rate(0, 4 * SECOND) / able.capacity()
}

#[test]
fn under_overload_the_devices_answer_nearly_all_that_they_can() {
    for (service_ms, deadline_ms) in [(&[5.0, 40.0, 40.0][..], 100.0), (&[5.0, 40.0, 40.0], 52.0), (&[10.0], 30.0)] {
        for (load, is_poisson) in [(1.1, false), (2.0, false), (2.0, true), (10.0, true)] {
            let share = under_overload(&crowded(service_ms, 1.0), deadline_ms, load, is_poisson);
            assert!(share >= 0.93, "{share} on {service_ms:?} within {deadline_ms} at {load}");
        }
    }
    let spread = ratios(60, false, |machine, random| {
        let fastest = machine.devices[machine.fastest_first()[0]].service_ms;
        under_overload(&machine, fastest * (5.0 + 25.0 * random.f64()), 1.1 + random.f64(), random.bool())
    });
    keep([spread.at_least("overload with deadlines", 0.9, NinetyNineInAHundred, 0.7)]);
}

#[test]
fn a_hiccup_that_makes_every_request_look_hopeless_is_corrected() {
    let machine = Machine::of(&[5.0]).with_fault(0, crate::machine::Fault::Slow(20.0), SECOND, 2 * SECOND);
    let app = App { deadline: Some(20 * MILLISECOND), ..App::new(paced(100.0, false)) };
    assert!(World::with(&machine, [app]).until(4 * SECOND).rate(5 * SECOND / 2, 4 * SECOND) >= 99.0);
}

#[test]
fn under_a_plain_policy_a_cold_first_run_does_not_bar_a_device_from_requests_with_deadlines() {
    for memory in [0, 1] {
        let mut machine = Machine::of(&[5.0, 50.0]).with_fault(0, crate::machine::Fault::Slow(160.0), 0, 2 * SECOND);
        machine.devices[1].memory = memory;
        let app = App { deadline: Some(100 * MILLISECOND), ..App::new(Caller::AnyOrder(1)) };
        assert!(by_priority(&machine, app).until(8 * SECOND).rate(6 * SECOND, 8 * SECOND) >= 199.0);
    }
}

/// Of the better of the priority policy and the fastest device alone, over the same requests after a warm-up.
fn with_sizes(machine: &Machine, caller: Caller, size_of: fn(u64) -> f64) -> f64 {
    let app = || App { size_of, total: 1500, ..App::new(caller) };
    let time = |world: World| {
        let world = world.until(100_000 * SECOND);
        (world.endings[1499].ended - world.endings[250].ended) as f64
    };
    time(by_priority(machine, app())).min(time(fastest_alone(machine, app()))) / time(World::with(machine, [app()]))
}

#[test]
fn requests_of_very_different_sizes_are_served_as_fast_as_by_any_plain_rule() {
    let sizes: [fn(u64) -> f64; 3] = [
        |serial| if Rng::with_seed(serial).f64() < 0.1 { 8.5 } else { 0.17 },
        |serial| 0.05 * 100f64.powf(Rng::with_seed(serial).f64()),
        |serial| 0.5 + Rng::with_seed(serial).f64(),
    ];
    for caller in
        [Caller::InOrder(15), Caller::InOrder(24), Caller::AnyOrder(1), Caller::AnyOrder(2), Caller::AnyOrder(16)]
    {
        let ratios = sizes.map(|size_of| with_sizes(&crowded(&[4.0, 32.0, 32.0], 1.0), caller, size_of));
        assert!(ratios.iter().all(|&ratio| ratio >= 0.95), "{ratios:?} for {caller:?}");
    }
    let spread = ratios(100, true, |mut machine, random| {
        machine.devices.iter_mut().for_each(|device| device.fixed = random.f64().powi(2));
        with_sizes(&machine, Caller::random(random), sizes[random.usize(..3)])
    });
    keep([spread.at_least("sizes that vary", 0.95, NineteenInTwenty, 0.5)]);
}

#[test]
fn a_very_large_request_is_no_hang_and_a_small_one_that_hangs_afterwards_still_is() {
    let machine = Machine::of(&[2.0; 3]).with_fault(0, crate::machine::Fault::Hang, 10 * SECOND, NEVER);
    let size_of = |serial| if serial == 150 { 2000.0 } else { 0.5 + (serial % 3) as f64 / 2.0 };
    let world = World::with(&machine, [App { size_of, ..App::new(Caller::AnyOrder(6)) }]).until(10 * SECOND);
    assert!(world.log.is_empty() && world.endings.iter().all(|ending| ending.attempts == 1), "{:?}", world.log);
    assert_eq!(world.until(11 * SECOND + 100 * MILLISECOND).state(0), State::Overdue);
}

/// The mean time for a burst, over the least of the plain rules'.
fn in_bursts(machine: &Machine, burst: usize) -> f64 {
    let slowest = machine.devices[machine.fastest_first()[machine.devices.len() - 1]].service_ms;
    let interval = ((4.0 * burst as f64 / machine.capacity() * 1e3 + 8.0 * slowest) * MS) as Nanos;
    let app = || App { total: 16 * burst as u64, ..App::new(Caller::Paced { burst, interval }) };
    let time = |world: World| {
        let world = world.until(100_000 * SECOND);
        let of_burst = |index| world.endings.iter().filter(move |ending| ending.started == index * interval);
        (0..16).filter_map(|index| of_burst(index).map(|it| it.ended - it.started).max()).sum::<Nanos>() as f64
    };
    time(World::with(machine, [app()])) / time(by_priority(machine, app())).min(time(fastest_alone(machine, app())))
}

#[test]
fn a_burst_ends_as_early_as_under_any_plain_rule() {
    for (slowdown, burst) in [(1.15, 30), (1.15, 6), (1.3, 100), (1.0, 30)] {
        let ratio = in_bursts(&crowded(&[10.0; 3], slowdown), burst);
        assert!(ratio <= 1.04, "{ratio} for bursts of {burst} at {slowdown}");
    }
    let spread = ratios(100, true, |machine, random| in_bursts(&machine, random.usize(4..64)));
    keep([spread.at_most("bursts", 1.05, NineteenInTwenty, 3.0)]);
}

fn short_job(machine: &Machine, caller: Caller) -> f64 {
    let app = || App { total: 40, ..App::new(caller) };
    let time = |world: World| world.until(100_000 * SECOND).endings[39].ended as f64;
    time(World::with(machine, [app()])) / time(fastest_alone(machine, app()))
}

#[test]
fn a_short_job_does_not_wait_for_a_device_that_has_not_been_timed() {
    for service_ms in [[5.0, 1000.0], [1000.0, 5.0]] {
        let ratio = short_job(&crowded(&service_ms, 1.0), Caller::InOrder(5));
        assert!(ratio <= 1.1, "{ratio} on {service_ms:?}");
    }
    assert!(short_job(&crowded(&[5000.0, 50.0], 1.0), Caller::AnyOrder(1)) <= 1.1);
    let spread = ratios(200, true, |machine, _| short_job(&machine, Caller::InOrder(2 * machine.devices.len() + 1)));
    keep([spread.at_most("a job of 40 from cold", 1.2, NineInTen, 5.0)]);
}

#[test]
fn idle_devices_are_timed_between_the_requests_of_a_caller_that_pauses() {
    let world = World::adaptive(&crowded(&[40.0, 100.0, 100.0], 1.7), paced(5.0, false)).until(6 * SECOND);
    assert!(world.latency_percentile(100) <= 44.0 && world.scratch_runs >= 4, "{}", world.latency_percentile(100));
}

/// The worse of the median latency and the p95, over the priority policy's.
fn near_capacity(machine: &Machine, per_second: f64, is_poisson: bool) -> f64 {
    let app = || App { total: 600, ..App::new(paced(per_second, is_poisson)) };
    let [ours, theirs] =
        [World::with(machine, [app()]), by_priority(machine, app())].map(|it| it.until(100_000 * SECOND));
    let ratio = |percent| ours.latency_percentile(percent) / theirs.latency_percentile(percent);
    ratio(50).max(ratio(95))
}

#[test]
fn near_capacity_requests_do_not_first_queue_for_as_long_as_a_slow_device_takes() {
    let machine = crowded(&[15.0, 60.0, 60.0], 1.05);
    for (load, is_poisson) in [(0.9, false), (0.8, false), (0.9, true), (0.7, true)] {
        let ratio = near_capacity(&machine, load * machine.capacity() / 1.05f64.powi(2), is_poisson);
        assert!(ratio <= if is_poisson { 1.25 } else { 1.05 }, "{ratio} at {load}, {is_poisson}");
    }
    let spread = ratios(100, false, |machine, random| {
        near_capacity(&machine, (0.7 + 0.25 * random.f64()) * machine.capacity(), random.bool())
    });
    keep([spread.at_most("near capacity", 1.2, ThreeInFour, 10.0)]);
}
