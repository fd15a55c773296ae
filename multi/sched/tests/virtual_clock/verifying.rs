//! Devices that are wrong, or go wrong, and right ones that must not be taken for those.

use crate::answers::{ALWAYS, Wrongly};
use crate::app::App;
use crate::machine::{Caller, Fault, Machine};
use crate::spread::{Share::*, Spread, keep, seeds};
use crate::world::World;
use fastrand::Rng;
use infermux_sched::*;

const POLICIES: [PolicyKind; 3] =
    [PolicyKind::Adaptive { for_latency: false }, PolicyKind::Priority, PolicyKind::RoundRobin];

impl World {
    fn wrong_answers(&self, from: Nanos) -> usize {
        self.ended_between(from, NEVER).iter().filter(|ending| ending.is_wrong).count()
    }

    /// Each device that has been left out, in order.
    fn ever_left_out(&self) -> Vec<usize> {
        let left_out = |(_, action): &(Nanos, Action)| match action {
            Action::LeaveOut { candidate, .. } => Some(candidate.index()),
            _ => None,
        };
        self.log.iter().filter_map(left_out).collect()
    }
}

fn busy(policy: PolicyKind) -> App {
    App { policy, ..App::verified(Caller::AnyOrder(16)) }
}

fn random_app(random: &mut Rng) -> App {
    App {
        policy: POLICIES[random.usize(..3)],
        third_opinion_takes: random.bool().then(|| random.u64(..SECOND)),
        ..App::verified(Caller::random(random))
    }
}

fn machine_of_several(random: &mut Rng) -> Machine {
    let mut machines = std::iter::repeat_with(|| Machine::random(random, true));
    let mut machine = machines.find(|machine| machine.devices.len() > 1).unwrap();
    machine.devices.iter_mut().for_each(|device| device.rounding = 0.1 * random.f64());
    machine
}

#[test]
fn beside_a_right_first_device_none_that_is_wrong_from_the_start_answers() {
    for seed in seeds(60) {
        let mut random = Rng::with_seed(seed);
        let mut machine = machine_of_several(&mut random);
        let how = Wrongly { is_steady: random.bool(), ..ALWAYS };
        // They may be most of the devices, and agree with one another.
        let wrong = Vec::from_iter((1..machine.devices.len()).filter(|&device| device == 1 || random.bool()));
        machine.faults.extend(wrong.iter().map(|&device| (device, Fault::Wrong(how), 0, NEVER)));
        let world = World::with(&machine, [random_app(&mut random)]).until(20 * SECOND);
        let mut left_out = world.ever_left_out();
        left_out.sort_unstable();
        assert_eq!((world.wrong_answers(0), world.failures(), left_out), (0, 0, wrong), "seed {seed}");
    }
}

#[test]
fn a_device_that_goes_wrong_is_left_out_even_if_it_is_the_first() {
    let (mut escaped, mut seconds, mut runs) = (Spread::default(), Spread::default(), Spread::default());
    for seed in seeds(60) {
        let mut random = Rng::with_seed(seed);
        let machine = machine_of_several(&mut random);
        let (device, from) = (random.usize(..machine.devices.len()), random.u64(3 * SECOND..6 * SECOND));
        let fault = Fault::Wrong(Wrongly { is_steady: random.bool(), ..ALWAYS });
        let world = World::with(&machine.with_fault(device, fault, from, NEVER), [random_app(&mut random)]);
        let world = world.until(90 * SECOND);
        assert!(world.ever_left_out().iter().all(|&other| other == device) && world.failures() == 0, "seed {seed}");
        let wrong = Vec::from_iter(world.endings.iter().filter(|ending| ending.is_wrong).map(|ending| ending.ended));
        escaped.add(seed, wrong.len() as f64);
        let lasted = wrong.last().map_or(0, |last| last - wrong[0]) as f64;
        seconds.add(seed, lasted / SECOND as f64);
        runs.add(seed, lasted / (world.machine.devices[device].service_ms * MILLISECOND as f64).max(2.5e6));
    }
    keep([
        escaped.at_most("wrong answers from a device that goes wrong", 200.0, NineteenInTwenty, 1000.0),
        seconds.at_most("seconds for which they are delivered", 5.0, NineteenInTwenty, 60.0),
        runs.at_most("the same, in the device's own runs", 400.0, NinetyNineInAHundred, 1000.0),
    ]);
}

#[test]
fn the_processor_decides_against_a_first_device_that_is_wrong_from_the_start() {
    for policy in POLICIES {
        let machine = Machine::of(&[3.0, 3.0]).with_fault(0, Fault::Wrong(ALWAYS), 0, NEVER);
        let world = World::with(&machine, [busy(policy)]).until(3 * SECOND);
        assert_eq!((world.ever_left_out(), world.wrong_answers(SECOND / 2), world.failures()), (vec![0], 0, 0));
    }
}

#[test]
fn a_fault_in_a_new_size_is_found_at_once_and_keeps_the_device_out() {
    for (policy, device) in POLICIES.into_iter().flat_map(|policy| [(policy, 0), (policy, 1)]) {
        let fault = Fault::Wrong(Wrongly { above_size: 1.0, ..ALWAYS });
        let app = App { size_of: |serial| if serial > 500 && serial % 20 == 0 { 2.0 } else { 1.0 }, ..busy(policy) };
        let world =
            World::with(&Machine::of(&[30.0, 30.0]).with_fault(device, fault, 0, NEVER), [app]).until(60 * SECOND);
        assert!(world.wrong_answers(0) <= 3, "{} under {policy:?}", world.wrong_answers(0));
        assert_eq!((world.ever_left_out(), world.count(|it| matches!(it, Action::TakeBack { .. }))), (vec![device], 0));
    }
}

#[test]
fn a_device_that_recovers_is_taken_back_but_one_that_is_wrong_now_and_then_stays_out() {
    let machine = Machine::of(&[3.0, 3.0]).with_fault(1, Fault::Wrong(ALWAYS), SECOND, 3 * SECOND);
    let world = World::with(&machine, [busy(PolicyKind::Priority)]).until(6 * SECOND);
    assert!(world.ever_left_out() == [1] && world.rate(4 * SECOND, 6 * SECOND) > 0.98 * machine.capacity());

    let fault = Fault::Wrong(Wrongly { share: 0.1, ..ALWAYS });
    let world = World::with(&Machine::of(&[3.0, 3.0]).with_fault(1, fault, 0, NEVER), [busy(PolicyKind::Priority)]);
    let world = world.until(120 * SECOND);
    assert!(world.ever_left_out().iter().all(|&device| device == 1) && world.wrong_answers(60 * SECOND) == 0);
}

#[test]
fn when_every_device_has_gone_wrong_requests_fail() {
    let machine = Machine::of(&[3.0, 30.0]).with_fault(1, Fault::Lost, 5 * SECOND, NEVER);
    let machine = machine.with_fault(0, Fault::Wrong(ALWAYS), 20 * SECOND, NEVER);
    let mut world = World::with(&machine, [busy(PolicyKind::Priority)]).until(30 * SECOND);
    world.drain(10 * SECOND);
    assert!(world.ever_left_out() == [0] && world.wrong_answers(22 * SECOND) == 0 && world.failures() > 0);
}

#[test]
fn what_only_one_device_can_run_is_audited_on_the_processor() {
    let mut machine = Machine::of(&[3.0, 3.0]);
    machine.devices[0].most_rows = 1.0;
    let machine = machine.with_fault(1, Fault::Wrong(Wrongly { above_size: 1.0, ..ALWAYS }), 0, NEVER);
    let app = App { size_of: |serial| 1.0 + (serial % 2) as f64, ..busy(PolicyKind::Priority) };
    let world = World::with(&machine, [app]).until(5 * SECOND);
    assert_eq!((world.ever_left_out(), world.wrong_answers(SECOND)), (vec![1], 0));
}

#[test]
fn a_request_that_the_first_refuses_waits_until_the_next_has_been_checked() {
    let mut machine = Machine::of(&[30.0, 1.0]).with_fault(1, Fault::Wrong(ALWAYS), 0, NEVER);
    machine.devices[0].most_rows = 1.0;
    (machine.devices[0].units, machine.devices[0].fixed) = (2, 1.0);
    let app = App { size_of: |serial| 2.0 - (serial % 2) as f64, total: 50, ..busy(PolicyKind::Priority) };
    let world = World::with(&machine, [app]).until(5 * SECOND);
    assert_eq!((world.endings.len(), world.failures(), world.wrong_answers(0)), (50, 25, 0));
}

#[test]
fn failover_does_not_wait_for_a_first_device_that_never_answers() {
    for fault in [Fault::Lost, Fault::Error(1.0)] {
        let machine = Machine::of(&[3.0, 3.0, 3.0]).with_fault(0, fault, 0, NEVER);
        let world = World::with(&machine.with_fault(2, Fault::Wrong(ALWAYS), 0, NEVER), [busy(PolicyKind::Priority)]);
        let world = world.until(2 * SECOND);
        assert!(world.endings[0].ended < 20 * MILLISECOND && world.failures() == 0, "{fault:?}");
        assert_eq!((world.ever_left_out(), world.wrong_answers(0)), (vec![2], 0), "{fault:?}");
    }
}

#[test]
fn a_first_device_whose_every_run_expires_still_verifies_the_next() {
    let mut machine = Machine::of(&[100.0, 5.0]);
    machine.devices[0].can_stop = true;
    // One that would never end is stopped all the same.
    let endless =
        App { hardness_of: |_| 1e9, total: 1, deadline: Some(50 * MILLISECOND), ..busy(PolicyKind::Priority) };
    let world = World::with(&machine, [endless]).until(9 * SECOND);
    assert!(world.scheduler[world.id].busy_time(world.now, CandidateId::new(0)) <= 2 * SECOND);
    let app =
        App { deadline: Some(50 * MILLISECOND), ..App::verified(Caller::Paced { burst: 1, interval: SECOND / 30 }) };
    let world = World::with(&machine, [app]).until(3 * SECOND);
    assert!(world.rate(SECOND, 3 * SECOND) > 29.0);
}

#[test]
fn right_devices_are_never_left_out_though_they_round_and_break_ties_or_the_model_is_random() {
    for seed in seeds(40) {
        let mut random = Rng::with_seed(seed);
        let mut machine = machine_of_several(&mut random);
        // Each is within the limit of the exact answer, and they may not be of one another.
        machine.devices.iter_mut().for_each(|device| device.rounding = 0.4 * random.f64() - 0.2);
        let (is_random, share_of_ties) = [(false, 0.0), (true, 0.0), (false, 0.1)][random.usize(..3)];
        machine.devices.iter_mut().for_each(|device| device.rounding *= if share_of_ties > 0.0 { 0.5 } else { 1.0 });
        let app = App { is_random, share_of_ties, third_opinion_takes: Some(SECOND / 4), ..random_app(&mut random) };
        let world = World::with(&machine, [app]).until(30 * SECOND);
        assert_eq!((world.ever_left_out(), world.failures()), (vec![], 0), "seed {seed}");
    }
}

#[test]
fn a_device_whose_picks_are_always_wrong_is_left_out() {
    for from in [0, SECOND] {
        let machine = Machine::of(&[3.0, 3.0]).with_fault(1, Fault::Wrong(ALWAYS), from, NEVER);
        let world = World::with(&machine, [App { share_of_ties: 0.1, ..busy(PolicyKind::Priority) }]).until(8 * SECOND);
        assert_eq!((world.ever_left_out(), world.wrong_answers(from * 5)), (vec![1], 0));
    }
}

#[test]
fn a_device_that_two_models_keep_busy_is_audited_by_each() {
    let machine = Machine::of(&[3.0, 3.0]).with_fault(0, Fault::Wrong(ALWAYS), 2 * SECOND, NEVER);
    let world = World::with(&machine, POLICIES.map(busy)).until(8 * SECOND);
    assert!(world.apps.iter().all(|app| app.ended_between(5 * SECOND, NEVER).iter().all(|ending| !ending.is_wrong)));
}

/// A figure with verifying, over the same without.
fn cost(machine: &Machine, app: impl Fn() -> App, until: Nanos, figure: impl Fn(&World) -> f64) -> f64 {
    let of = |is_verified| figure(&World::with(machine, [App { is_verified, ..app() }]).until(until));
    of(true) / of(false)
}

#[test]
fn verifying_costs_at_most_two_percent_of_throughput() {
    let rate = |world: &World| world.rate(5 * SECOND, 25 * SECOND);
    let xavier = cost(&Machine::xavier(), || App::new(Caller::AnyOrder(12)), 25 * SECOND, rate);
    assert!(xavier >= 0.98, "{xavier}");
    let of_seed = |seed| {
        let machine = machine_of_several(&mut Rng::with_seed(seed));
        (cost(&machine, || App::new(Caller::AnyOrder(64)), 25 * SECOND, rate), seed)
    };
    keep([Spread::from_iter(seeds(20).map(of_seed)).at_least(
        "throughput with verifying",
        0.98,
        NineteenInTwenty,
        0.8,
    )]);
}

#[test]
fn checks_keep_out_of_the_way_of_a_caller_that_pauses() {
    let mut crowded = Machine::of(&[40.0, 100.0, 100.0]);
    crowded.devices[0].slowdown = vec![(1, 1.7), (2, 1.7)];
    let camera = |interval| move || App::new(Caller::Paced { burst: 1, interval });
    assert!(cost(&crowded, camera(SECOND / 5), 30 * SECOND, |world| world.latency_percentile(100)) <= 1.01);
    let of_seed = |seed| {
        let machine = machine_of_several(&mut Rng::with_seed(seed));
        let interval = (2e6 * machine.devices[machine.fastest_first()[0]].service_ms) as Nanos;
        (cost(&machine, camera(interval), 30 * SECOND, |world| world.latency_percentile(99)), seed)
    };
    keep([Spread::from_iter(seeds(60).map(of_seed)).at_most("cameras' p99 with verifying", 1.1, NineInTen, 100.0)]);
}

#[test]
fn audits_stay_out_of_the_99th_percentile_of_a_camera_whose_pauses_are_shorter_than_a_run() {
    let camera = App::verified(Caller::Paced { burst: 1, interval: SECOND / 104 });
    let world = World::with(&Machine::xavier(), [camera]).until(30 * SECOND);
    assert!(world.latency_percentile(99) <= 1.1 * 6.766, "{}", world.latency_percentile(99));
}

#[test]
fn a_short_job_waits_only_for_one_run_of_the_first_device_and_one_of_the_fastest() {
    let (mut ratios, mut waits) = (Spread::default(), Spread::default());
    for seed in seeds(100) {
        let machine = machine_of_several(&mut Rng::with_seed(seed));
        let app =
            |is_verified| App { is_verified, total: 40, ..App::new(Caller::InOrder(2 * machine.devices.len() + 1)) };
        let [with, without] =
            [true, false].map(|it| World::with(&machine, [app(it)]).until(1000 * SECOND).endings[39].ended as f64);
        let two_runs = [0, machine.fastest_first()[0]].map(|device| machine.devices[device].service_ms * 1e6);
        ratios.add(seed, with / without);
        waits.add(seed, (with - without) / two_runs.iter().sum::<f64>());
    }
    keep([
        ratios.at_most("a job of 40 with verifying", 1.2, ThreeInFour, 10.0),
        waits.at_most("what that adds, in those two runs", 2.0, NineInTen, 100.0),
    ]);
}

#[test]
fn no_request_changes_its_memory_because_a_device_is_not_verified_yet() {
    let mut machine = Machine::of(&[4.0, 10.0, 10.0]);
    (machine.devices[1].memory, machine.devices[2].memory) = (1, 1);
    for depth in [9, 200] {
        let world = World::with(&machine, [App::verified(Caller::AnyOrder(depth))]).until(5 * SECOND);
        assert!(
            world.rate(0, 5 * SECOND) >= 0.97 * 450.0 && world.endings.iter().all(|ending| !ending.moved),
            "{depth}"
        );
    }
}

#[test]
fn one_passing_error_of_the_first_device_lets_no_wrong_answer_out() {
    let machine = Machine::of(&[3.0, 3.0]).with_fault(0, Fault::Error(1.0), 0, 4 * MILLISECOND);
    let machine = machine.with_fault(1, Fault::Wrong(ALWAYS), 0, NEVER);
    for policy in POLICIES {
        let world = World::with(&machine, [App { policy, ..App::verified(Caller::AnyOrder(1)) }]).until(SECOND);
        assert_eq!((world.endings[0].attempts, world.wrong_answers(0)), (2, 0), "{policy:?}");
    }
}

#[test]
fn a_device_in_doubt_still_takes_over() {
    let app = App { share_of_ties: 1.0, total: 1, ..busy(PolicyKind::Priority) };
    let mut world = World::with(&Machine::of(&[3.0, 3.0]), [app]).until(SECOND);
    world.pause(0);
    world.total = 2;
    assert_eq!(world.until(2 * SECOND).endings.get(1).map(|ending| ending.result), Some(Ok(1)));
}

#[test]
fn a_device_that_has_recovered_is_taken_back_for_a_request_that_no_other_can_take() {
    let machine = Machine::of(&[3.0, 3.0]).with_fault(1, Fault::Wrong(ALWAYS), 0, SECOND);
    let mut world = World::with(&machine, [App { total: 9, ..busy(PolicyKind::Priority) }]).until(SECOND / 2);
    world.pause(0);
    world.total = 10;
    assert_eq!(world.until(3 * SECOND).endings.get(9).map(|it| (it.result, it.is_wrong)), Some((Ok(1), false)));
}

#[test]
fn a_device_that_lost_to_a_wrong_stand_in_is_taken_back() {
    let machine = Machine::of(&[3.0; 3]).with_fault(1, Fault::Wrong(ALWAYS), 0, NEVER);
    let mut world = World::with(&machine, [App { third_opinion_takes: None, ..busy(PolicyKind::Priority) }]);
    world.pause(0);
    world.run_until(SECOND);
    world.resume(0);
    let world = world.until(3 * SECOND);
    assert!(world.ever_left_out() == [2, 1] && world.rate(2 * SECOND, 3 * SECOND) > 650.0);
}
