use crate::app::App;
use crate::by_hand::{ByHand, last_run};
use crate::machine::{Caller, Fault, Machine};
use crate::world::World;
use fastrand::Rng;
use infermux_sched::*;

const POLICIES: [PolicyKind; 3] =
    [PolicyKind::Adaptive { for_latency: false }, PolicyKind::Priority, PolicyKind::RoundRobin];

/// The world itself checks that each request ends once, with its own answer, and that no slot has two runs.
#[test]
fn under_a_thousand_fault_schedules_every_request_ends_once_and_every_device_comes_back() {
    for seed in 0..1000 {
        let mut random = Rng::with_seed(seed);
        let mut machine = Machine::random(&mut random, true);
        let count = machine.devices.len();
        for index in 1..count {
            machine.devices[index].memory = if random.bool() { index } else { machine.devices[index - 1].memory };
            machine.devices[index].fault_domain = (random.f64() < 0.3).then(|| machine.fault_domain(index - 1));
        }
        machine.devices.iter_mut().for_each(|device| device.service_ms = device.service_ms.clamp(4.0, 100.0));
        for _ in 0..random.usize(1..8) {
            let fault = [Fault::Lost, Fault::Hang, Fault::Error(random.f64()), Fault::Slow(30.0)][random.usize(..4)];
            let from = random.u64(..3 * SECOND);
            machine.faults.push((
                random.usize(..count),
                fault,
                from,
                from + [SECOND / 10, SECOND, 8 * SECOND, 70 * SECOND][random.usize(..4)],
            ));
        }
        let joining = [Joining::Never, Joining::Never, Joining::Places(3), Joining::Rows][seed as usize % 4];
        let app = App { policy: POLICIES[seed as usize % 3], joining, ..App::verified(Caller::random(&mut random)) };
        let mut world = World::with(&machine, [app]);
        if seed % 5 < 2 {
            world.size_of = |serial| [1.0, 1.0, 2.0, 9.0][(serial * serial % 7 % 4) as usize];
        }
        if random.bool() {
            world.deadline_of = |serial| (serial % 7 == 0).then_some(serial % 50 * MILLISECOND);
            world.outcome_of = |serial, device| match serial % 97 {
                1 => Outcome::BadRequest,
                2 => Outcome::Transient,
                3 if device % 2 == 0 => Outcome::Unsupported,
                4 if serial < 200 => Outcome::Lost,
                _ => Outcome::Done,
            };
        }
        for _ in 0..20 {
            world.run_until(world.now + SECOND / 5);
            if let Some(id) = world.requests.keys().nth(random.usize(..8)) {
                world.send_to(0, Event::Cancel { id });
            }
            let device = random.usize(..count);
            world.pause(device);
            world.run_until(world.now + random.u64(..SECOND / 50));
            world.resume(device);
        }
        world.drain(600 * SECOND);
        world.run_until(world.now + 150 * SECOND);
        assert!((0..count).all(|device| world.state(device) == State::Serving), "seed {seed}");
        assert_eq!(world.scheduler.wake_at(), NEVER, "seed {seed}");

        // No slot has leaked if every one can be filled at once.
        if joining != Joining::Never {
            continue;
        }
        if CandidateId::first(count).any(|candidate| world.scheduler[world.id].is_unverified(candidate)) {
            world.caller = Some(Caller::AnyOrder(2));
            world.run_until(world.now + 2 * SECOND);
            world.drain(600 * SECOND);
            world.run_until(world.now + 5 * SECOND);
        }
        let mut actions = Vec::new();
        let mut ids = slotmap::SlotMap::with_key();
        for device in 0..count {
            for _ in 0..machine.devices[device].slots {
                let request = Request { allowed: CandidateSet::only(CandidateId::new(device)), ..Request::default() };
                let (model, id) = (world.id, ids.insert(()));
                world.scheduler.step(world.now, model, Event::Submit { id, request }, &mut actions);
            }
        }
        actions.retain(|(_, action)| matches!(action, Action::Run { .. } | Action::Check { .. }));
        assert_eq!(actions.len(), machine.devices.iter().map(|device| device.slots).sum::<usize>(), "seed {seed}");
    }
}

#[test]
fn a_device_lost_for_a_second_fails_nothing_and_is_back_within_a_second() {
    for service_ms in [&[5.0][..], &[5.0, 10.0]] {
        for policy in POLICIES {
            let machine = Machine::of(service_ms).with_fault(0, Fault::Lost, SECOND, 2 * SECOND);
            let world = World::new(&machine, policy, Caller::InOrder(8)).until(3 * SECOND);
            assert_eq!(world.failures(), 0);
            assert!(world.ended_between(2 * SECOND, 3 * SECOND).iter().any(|ending| ending.result == Ok(0)));
        }
    }
}

#[test]
fn a_fault_domain_is_lost_together_and_its_neighbour_is_not() {
    let mut machine = Machine::of(&[5.0, 500.0, 5.0]).with_fault(0, Fault::Lost, SECOND, NEVER);
    machine.devices[1].fault_domain = Some(0);
    let world = World::adaptive(&machine, Caller::AnyOrder(4)).until(2 * SECOND);
    assert_eq!([0, 1, 2].map(|device| world.state(device)), [State::Lost, State::Lost, State::Serving]);
}

#[test]
fn a_hang_delays_its_requests_by_at_most_two_seconds() {
    for (service_ms, policy) in [5.0, 149.0].into_iter().flat_map(|ms| POLICIES.map(|policy| (ms, policy))) {
        let mut machine = Machine::of(&[service_ms, service_ms]).with_fault(0, Fault::Hang, 3 * SECOND, NEVER);
        machine.devices[1].memory = 1;
        let mut world = World::new(&machine, policy, Caller::AnyOrder(4)).until(10 * SECOND);
        world.drain(SECOND);
        assert_eq!(world.failures(), 0);
        assert!(world.latency_percentile(100) <= 2000.0 + 2.0 * service_ms, "{}", world.latency_percentile(100));
        assert_eq!(world.state(0), State::Overdue);
        assert_eq!(world.until(65 * SECOND).state(0), State::Lost);
    }
}

#[test]
fn the_watchdog_does_not_fire_in_a_loop_when_time_varies_with_the_input() {
    let mut world = World::adaptive(&Machine::of(&[5.0, 5.0]), Caller::AnyOrder(4));
    world.hardness_of = |serial| if serial % 50 == 49 { 600.0 } else { 1.0 };
    world.run_until(300 * SECOND);
    assert_eq!((world.failures(), world.quarantines()), (0, 0));
    assert!(world.count(|action| matches!(action, Action::Overdue { .. })) <= 4 && world.started > 5000);
}

#[test]
fn with_every_device_lost_requests_wait_five_seconds_and_then_fail_at_once() {
    let machine = Machine::of(&[5.0, 10.0]).with_fault(0, Fault::Lost, SECOND, NEVER).with_fault(
        1,
        Fault::Lost,
        2 * SECOND,
        20 * SECOND,
    );
    let world = World::adaptive(&machine, Caller::AnyOrder(8)).until(22 * SECOND);
    let first = world.endings.iter().find(|ending| ending.result.is_err()).unwrap();
    assert!((7 * SECOND..7 * SECOND + 20 * MILLISECOND).contains(&first.ended));
    assert!(
        world
            .ended_between(8 * SECOND, 20 * SECOND)
            .iter()
            .all(|e| e.result == Err(Failure::NoDevice) && e.started == e.ended)
    );
    assert!(world.rate(21 * SECOND, 22 * SECOND) >= 99.0);
}

#[test]
fn a_queued_request_fails_at_its_deadline_and_never_runs() {
    let mut world = World::adaptive(&Machine::of(&[90_000.0]), Caller::AnyOrder(2)).until(SECOND);
    world.caller = None;
    world.deadline_of = |_| Some(10 * SECOND);
    world.start(0);
    world.run_until(20 * SECOND);
    let ending = &world.endings[0];
    assert_eq!((ending.ended, ending.result, ending.attempts), (11 * SECOND, Err(Failure::Expired), 0));
}

#[test]
fn an_answer_after_the_deadline_is_not_delivered_though_the_tick_is_late() {
    for ended in [SECOND - 1, SECOND + 1] {
        let mut model = ByHand::new(1, None, 60 * SECOND);
        model.ready(0, 0);
        let (id, run) = model.submit(0, SECOND);
        let expected =
            if ended < SECOND { Action::Deliver { id } } else { Action::Fail { id, failure: Failure::Expired } };
        assert_eq!(model.finish(ended, run, Outcome::Done), [expected]);
    }
}

#[test]
fn a_request_that_fails_everywhere_takes_no_device_and_no_neighbour_with_it() {
    for service_ms in [&[5.0][..], &[5.0, 5.0]] {
        let mut world = World::adaptive(&Machine::of(service_ms), Caller::AnyOrder(8));
        world.outcome_of = |serial, _| {
            [Outcome::Transient, Outcome::BadRequest, Outcome::Done][serial.saturating_sub(100).min(60) as usize / 30]
        };
        world.run_until(20 * SECOND);
        assert_eq!((world.failures(), world.quarantines()), (160, 0));
        assert_eq!(world.endings.iter().filter(|ending| ending.attempts == MAX_ATTEMPTS).count(), 130);

        let mut world = World::adaptive(&Machine::of(service_ms), Caller::AnyOrder(8));
        world.outcome_of = |serial, _| if serial == 100 { Outcome::Lost } else { Outcome::Done };
        world.run_until(5 * SECOND);
        assert_eq!((world.failures(), world.state(0)), (1, State::Serving));
    }
}

#[test]
fn a_device_that_fails_what_works_elsewhere_is_quarantined_until_it_stops() {
    let machine = Machine::of(&[1.0, 10.0]).with_fault(0, Fault::Error(1.0), SECOND, 3 * SECOND);
    let world = World::adaptive(&machine, Caller::AnyOrder(8)).until(2 * SECOND);
    assert_eq!(world.state(0), State::Lost);
    let world = world.until(4 * SECOND);
    assert_eq!((world.state(0), world.failures()), (State::Serving, 0));
}

#[test]
fn closing_cancels_only_what_no_working_device_can_finish() {
    let failures = |machine: Machine| {
        let mut world =
            World::adaptive(&machine.with_fault(0, Fault::Hang, SECOND, NEVER), Caller::AnyOrder(8)).until(SECOND);
        world.send_to(0, Event::Close);
        world.drain(2 * SECOND);
        world.failures()
    };
    assert_eq!((failures(Machine::of(&[5.0, 5.0])), failures(Machine::of(&[5.0]))), (0, 8));
}

#[test]
fn a_request_keeps_its_last_attempt_for_a_device_that_is_still_compiling() {
    let mut model = ByHand::new(2, None, NEVER);
    model.ready(0, 0);
    let mut next = Some(model.submit(0, NEVER).1);
    while let Some(run) = next {
        next = last_run(&model.finish(0, run, Outcome::Transient));
    }
    assert_eq!(last_run(&model.ready(SECOND, 1)).map(|run| run.candidate.index()), Some(1));
}

#[test]
fn an_earlier_stall_or_a_cold_start_does_not_slow_the_watchdog() {
    for stall_at in [0, SECOND] {
        let machine = Machine::of(&[20.0, 40.0])
            .with_fault(0, Fault::Slow(200.0), stall_at, stall_at + 4 * SECOND)
            .with_fault(0, Fault::Hang, 7 * SECOND, NEVER);
        let mut world = World::new(&machine, PolicyKind::Priority, Caller::AnyOrder(2)).until(8 * SECOND);
        world.drain(60 * SECOND);
        let longest = world.ended_between(7 * SECOND, NEVER).iter().map(|ending| ending.ended - ending.started).max();
        assert!((SECOND..2 * SECOND).contains(&longest.unwrap()), "{longest:?}");
    }
}

#[test]
fn a_request_that_must_run_alone_does_not_wait_behind_a_hung_neighbour() {
    let mut machine = Machine::of(&[300.0, 300.0])
        .with_fault(0, Fault::Lost, 100 * MILLISECOND, 150 * MILLISECOND)
        .with_fault(0, Fault::Lost, 650 * MILLISECOND, 700 * MILLISECOND)
        .with_fault(1, Fault::Hang, 680 * MILLISECOND, NEVER);
    machine.devices[1].fault_domain = Some(0);
    let world = World::new(&machine, PolicyKind::Priority, Caller::AnyOrder(1)).until(10 * SECOND);
    let first = &world.endings[0];
    assert_eq!((first.attempts, first.result), (3, Ok(0)));
    // The watchdog allows ten times the usual time.
    assert!(first.ended < 4500 * MILLISECOND && world.endings.len() > 15, "{}", first.ended);
}

#[test]
fn refusals_use_up_no_attempts() {
    let mut model = ByHand::new(20, None, NEVER);
    (0..20).for_each(|device| drop(model.ready(0, device)));
    let (id, mut run) = model.submit(0, NEVER);
    for _ in 0..19 {
        run = last_run(&model.finish(0, run, Outcome::Unsupported)).expect("it was given up");
    }
    assert_eq!(model.finish(0, run, Outcome::Done), [Action::Deliver { id }]);
}

#[test]
fn the_time_for_which_the_process_stood_still_is_held_against_no_device() {
    let mut model = ByHand::new(1, Some(SECOND), 60 * SECOND);
    model.ready(0, 0);
    model.submit(0, NEVER);
    model.scheduler.discount(3600 * SECOND, 3600 * SECOND);
    for (seconds, state) in [(3600, State::Serving), (3602, State::Overdue), (3661, State::Lost)] {
        assert_eq!(model.state_at(seconds * SECOND), state);
    }
}

#[test]
fn a_run_that_spans_a_suspension_does_not_slow_the_watchdog() {
    let mut model = ByHand::new(1, None, NEVER);
    model.ready(0, 0);
    for (start, end) in [(0, 1), (1, 2), (2, 3), (3, 3_600_000)] {
        let (_, run) = model.submit(start * MILLISECOND, NEVER);
        model.finish(end * MILLISECOND, run, Outcome::Done);
    }
    model.scheduler.discount(3600 * SECOND, 3600 * SECOND);
    model.submit(3600 * SECOND, NEVER);
    assert_eq!(model.state_at(3602 * SECOND), State::Overdue);
}

#[test]
fn a_run_that_nobody_waits_for_is_stopped_and_one_that_cannot_be_holds_up_no_other_unit() {
    for can_stop in [true, false] {
        let mut machine = Machine::of(&[1.0]);
        (machine.devices[0].units, machine.devices[0].can_stop) = (2, can_stop);
        let hardness_of = |serial| if serial == 5 || serial == 50 { 1e9 } else { 1.0 };
        let app = App { hardness_of, deadline: Some(100 * MILLISECOND), total: 60, ..App::new(Caller::AnyOrder(1)) };
        let world = World::with(&machine, [app]).until(SECOND / 2);
        assert_eq!(world.endings[..50].iter().filter(|ending| ending.result.is_err()).count(), 1);
        assert_eq!((world.endings.len() == 60 && world.failures() == 2, world.quarantines()), (can_stop, 0));
    }
}

#[test]
fn a_device_that_slows_down_is_avoided_though_its_runs_are_stopped_before_they_end() {
    let mut machine = Machine::of(&[5.0, 10.0]).with_fault(0, Fault::Slow(100.0), SECOND, NEVER);
    machine.devices[0].can_stop = true;
    let app = App { deadline: Some(50 * MILLISECOND), ..App::new(Caller::Paced { burst: 1, interval: SECOND / 10 }) };
    assert!(World::with(&machine, [app]).until(10 * SECOND).failures() <= 3);
}
