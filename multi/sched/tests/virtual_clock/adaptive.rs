//! `make scheduler-report` runs the random tests here on more machines, and prints the distributions.

use crate::machine::{Caller, Fault, MS, Machine};
use crate::spread::{Share::*, Spread, keep, seeds};
use crate::world::World;
use fastrand::Rng;
use infermux_sched::{NEVER, Nanos, SECOND, Unused};

/// The most that any subset of the devices delivers, fastest first. A short run of each picks the few to measure well.
fn best_fixed(machine: &Machine, caller: Caller) -> f64 {
    let order = machine.fastest_first();
    let slowest = machine.devices[order[order.len() - 1]].service_ms * MS;
    let rate = |set: &[usize], requests: f64| {
        let time = (requests / machine.capacity() * SECOND as f64).max(requests / 50.0 * slowest) as Nanos;
        World::fixed(machine, set, caller).until(time).rate(time / 5, time)
    };
    let subset = |bits: u32| {
        order
            .iter()
            .enumerate()
            .filter(|(place, _)| bits >> place & 1 == 1)
            .map(|(_, &device)| device)
            .collect::<Vec<_>>()
    };
    let mut sets: Vec<_> = (1..1 << order.len()).map(subset).map(|set| (rate(&set, 400.0), set)).collect();
    sets.sort_by(|a, b| b.0.total_cmp(&a.0));
    sets.iter().take(4).map(|(_, set)| rate(set, 6000.0)).fold(0.0, f64::max)
}

#[test]
fn random_machines_reach_their_best_fixed_choice() {
    let [mut settled, mut early, mut whole] = <[Spread; 3]>::default();
    // The last four need each device timed alone, a set that the forecast is wrong about, and deferring.
    for seed in seeds(300).chain([1032, 1114, 1845, 1579].into_iter().filter(|_| std::env::var("MACHINES").is_err())) {
        let mut random = Rng::with_seed(seed);
        let (mut machine, caller) = (Machine::random(&mut random, true), Caller::random(&mut random));
        let mut throttled = machine.clone();
        // On one in five, a device is throttled for good after the policy has learnt its first speed.
        if random.f64() < 0.2 {
            let (device, factor) = (random.usize(..machine.devices.len()), 1.0 + 2.0 * random.f64());
            throttled = throttled.with_fault(device, Fault::Slow(factor), 3 * SECOND, NEVER);
            machine.devices[device].service_ms *= factor;
        }
        let (best, world) = (best_fixed(&machine, caller), World::adaptive(&throttled, caller).until(90 * SECOND));
        settled.add(seed, world.rate(50 * SECOND, 90 * SECOND) / best);
        early.add(seed, world.rate(10 * SECOND, 15 * SECOND) / best);
        if throttled.faults.is_empty() {
            whole.add(seed, world.rate(0, 10 * SECOND) / best);
        }
    }
    keep([
        whole.at_least("over the first ten seconds, from cold", 0.95, NineteenInTwenty, 0.6),
        early.at_least("from ten seconds", 0.97, NineteenInTwenty, 0.75),
        settled.at_least("settled", 0.97, NineteenInTwenty, 0.75),
    ]);
}

#[test]
fn on_random_machines_a_device_that_slows_tenfold_or_recovers_is_followed_within_two_seconds() {
    let mut ratios = Spread::default();
    for seed in seeds(150) {
        let mut random = Rng::with_seed(seed);
        let (machine, caller) = (Machine::random(&mut random, false), Caller::random(&mut random));
        let Some(device) = random
            .choice(Vec::from_iter((0..machine.devices.len()).filter(|&d| machine.devices[d].service_ms <= 40.0)))
        else {
            continue;
        };
        let mut slowed = machine.clone();
        slowed.devices[device].service_ms *= 10.0;
        let world =
            World::adaptive(&machine.clone().with_fault(device, Fault::Slow(10.0), 15 * SECOND, 30 * SECOND), caller)
                .until(37 * SECOND);
        let after_slowing = world.rate(17 * SECOND, 22 * SECOND) / best_fixed(&slowed, caller);
        ratios.add(seed, after_slowing.min(world.rate(32 * SECOND, 37 * SECOND) / best_fixed(&machine, caller)));
    }
    keep([ratios.at_least("after a change", 0.95, NineteenInTwenty, 0.5)]);
}

/// Its p99 over that of the best device alone, for cameras at half of what that device can do.
fn camera_p99(machine: &Machine, burst: usize) -> f64 {
    let rate = |device: usize| machine.devices[device].units as f64 / (machine.devices[device].service_ms * MS);
    let most = (0..machine.devices.len()).map(rate).fold(0.0, f64::max);
    let caller = Caller::Paced { burst, interval: (2.0 * burst as f64 / most) as Nanos };
    let p99 = |world: World| world.until(30 * SECOND).latency_percentile(99);
    let able = (0..machine.devices.len()).filter(|&device| rate(device) > most / 2.0);
    p99(World::adaptive(machine, caller))
        / able.map(|device| p99(World::fixed(machine, &[device], caller))).fold(f64::INFINITY, f64::min)
}

#[test]
fn paced_cameras_see_the_latency_of_the_best_device() {
    for machine in [Machine::contended(), Machine::of(&[40.0, 40.0, 5.0]), Machine::of(&[6.766, 25.25, 25.25])] {
        for burst in [1, 4] {
            let ratio = camera_p99(&machine, burst);
            assert!(ratio <= 1.1, "{ratio} for bursts of {burst} on {machine:?}");
        }
    }
}

#[test]
fn paced_cameras_on_random_machines_see_the_latency_of_the_best_device() {
    let [apart, contended] = [false, true].map(|contention| {
        let machine = |seed| Machine::random(&mut Rng::with_seed(seed), contention);
        Spread::from_iter(seeds(200).map(|seed| (camera_p99(&machine(seed), 1 + seed as usize % 4), seed)))
    });
    keep([
        apart.at_most("cameras' p99, no contention", 1.1, NinetyNineInAHundred, 2.0),
        contended.at_most("cameras' p99", 1.1, NineInTen, 100.0),
    ]);
}

fn ten_seconds(machine: &Machine, caller: Caller) -> f64 {
    World::adaptive(machine, caller).until(10 * SECOND).rate(0, 10 * SECOND)
}

#[test]
fn unequal_devices_give_each_caller_its_best() {
    let machine = Machine::of(&[5.0, 40.0, 40.0]);
    for (caller, best) in [
        (Caller::AnyOrder(16), 250.0),
        (Caller::InOrder(16), 250.0),
        (Caller::AnyOrder(4), 250.0),
        (Caller::InOrder(4), 200.0),
    ] {
        let rate = ten_seconds(&machine, caller);
        assert!(rate >= 0.97 * best, "{rate} for {caller:?}");
    }
}

#[test]
fn a_blocking_caller_gets_the_fastest_device_wherever_it_is_in_the_list() {
    let world = World::adaptive(&Machine::of(&[40.0, 40.0, 5.0]), Caller::AnyOrder(1)).until(10 * SECOND);
    assert_eq!(
        world.endings.iter().filter(|ending| ending.result != Ok(2)).count(),
        2,
        "only until the others have been timed"
    );
    assert_eq!(world.unused(0), Some(Unused::NotNeeded));
}

#[test]
fn two_equal_devices_give_twice_one() {
    assert!(ten_seconds(&Machine::of(&[10.0, 10.0]), Caller::InOrder(2)) >= 199.0);
}

#[test]
fn a_device_that_hurts_is_left_idle_with_the_reason() {
    let world = World::adaptive(&Machine::contended(), Caller::AnyOrder(8)).until(10 * SECOND);
    assert!(world.rate(0, 10 * SECOND) >= 0.97 * 190.0);
    let Some(Unused::DoesNotHelp { with, without, .. }) = world.unused(1) else { panic!("no reason") };
    assert!((with - 160.0).abs() < 8.0 && (without - 190.0).abs() < 8.0, "{with} and {without}");
}

#[test]
fn of_two_random_engines_on_the_same_cores_the_slower_is_soon_left_idle() {
    let ratio = |seed| {
        let mut random = Rng::with_seed(seed);
        let (machine, caller) = (Machine::sharing_cores(&mut random), Caller::AnyOrder(8));
        // One of them compiles sooner, and serves alone until then.
        let (mut world, late) = (World::adaptive(&machine, caller), random.usize(..2));
        world.pause(late);
        world.run_until(random.u64(..SECOND / 2));
        world.resume(late);
        let rate = |world: World| world.until(11 * SECOND).rate(SECOND, 11 * SECOND);
        (rate(world) / rate(World::fixed(&machine, &[0], caller)), seed)
    };
    let ratios: Spread = seeds(200).map(ratio).collect();
    keep([ratios.at_least("on the same cores", 0.95, NineteenInTwenty, 0.8)]);
}

#[test]
fn a_device_that_stops_hurting_is_taken_back() {
    let mut world = World::adaptive(&Machine::contended(), Caller::AnyOrder(8)).until(20 * SECOND);
    world.machine.devices.iter_mut().for_each(|device| device.slowdown.clear());
    world.run_until(80 * SECOND);
    assert!(world.rate(60 * SECOND, 80 * SECOND) >= 0.97 * 275.0);
}

#[test]
fn trials_cost_little_on_a_steady_machine() {
    for (machine, caller, best) in [
        (Machine::contended(), Caller::AnyOrder(8), 190.0),
        (Machine::of(&[5.0, 40.0, 400.0]), Caller::InOrder(4), 200.0),
    ] {
        let rate = World::adaptive(&machine, caller).until(120 * SECOND).rate(10 * SECOND, 120 * SECOND);
        assert!(rate >= 0.985 * best, "{rate}");
    }
}

#[test]
fn a_change_in_the_callers_pace_is_not_taken_for_a_better_plan() {
    let mut world = World::adaptive(&Machine::of(&[5.0, 10.0]), Caller::AnyOrder(8));
    for phase in 0..60 {
        world.caller = Some(Caller::AnyOrder([1, 2, 8][phase % 3]));
        world.run_until(world.now + SECOND / 7);
    }
    let now = world.now;
    assert!(world.until(now + 3 * SECOND).rate(now, now + 3 * SECOND) >= 0.98 * 300.0);
}

#[test]
fn separate_memories_are_all_fed_and_no_request_moves() {
    let mut machine = Machine::of(&[4.0, 10.0, 10.0]);
    (machine.devices[1].memory, machine.devices[2].memory) = (1, 1);
    for caller in [Caller::AnyOrder(9), Caller::InOrder(9), Caller::AnyOrder(200)] {
        let mut world = World::adaptive(&machine, caller).until(10 * SECOND);
        world.drain(SECOND);
        assert!(
            world.rate(0, 10 * SECOND) >= 0.98 * 450.0 && world.endings.iter().all(|ending| !ending.moved),
            "{caller:?}"
        );
    }
}

#[test]
fn a_backlog_leaves_a_memory_whose_device_has_become_slow() {
    let mut machine = Machine::of(&[5.0, 5.0]).with_fault(0, Fault::Slow(100.0), SECOND, NEVER);
    machine.devices[1].memory = 1;
    let mut world = World::adaptive(&machine, Caller::AnyOrder(100)).until(SECOND);
    world.drain(3 * SECOND);
    assert!(world.endings.iter().any(|ending| ending.moved));
}

#[test]
fn an_idle_application_costs_nothing() {
    let mut world = World::adaptive(&Machine::of(&[5.0, 40.0]), Caller::AnyOrder(1)).until(SECOND);
    world.drain(SECOND);
    let (scratch_runs, world) = (world.scratch_runs, world.until(100 * SECOND));
    assert_eq!((world.scratch_runs, world.scheduler.wake_at()), (scratch_runs, NEVER));
}
