use crate::machine::{Caller, Machine};
use crate::world::World;
use infermux_sched::{PolicyKind, SECOND};

fn rate(policy: PolicyKind, caller: Caller) -> f64 {
    let mut machine = Machine::of(&[5.0, 40.0, 40.0]);
    machine.devices.iter_mut().for_each(|device| device.slots = 1);
    World::new(&machine, policy, caller).until(10 * SECOND).rate(2 * SECOND, 10 * SECOND).round()
}

#[test]
fn priority_fills_whatever_is_idle_and_so_stalls_a_caller_that_takes_results_in_order() {
    assert_eq!(rate(PolicyKind::Priority, Caller::AnyOrder(4)), 250.0);
    assert_eq!(rate(PolicyKind::Priority, Caller::InOrder(16)), 250.0);
    assert!(rate(PolicyKind::Priority, Caller::InOrder(4)) < 130.0);
}

#[test]
fn round_robin_goes_at_the_pace_of_the_slowest() {
    assert_eq!(rate(PolicyKind::RoundRobin, Caller::AnyOrder(16)), 75.0);
}

#[test]
fn pausing_and_reordering_take_effect_while_requests_run() {
    let mut world = World::new(&Machine::of(&[5.0, 5.0, 5.0]), PolicyKind::Priority, Caller::AnyOrder(1));
    let serving = |world: &mut World| {
        world.run_until(world.now + SECOND);
        world.endings.last().unwrap().result.unwrap()
    };
    assert_eq!(serving(&mut world), 0);
    world.reorder(0, &[2]);
    assert_eq!(serving(&mut world), 2);
    world.pause(2);
    assert_eq!(serving(&mut world), 0);
    world.resume(2);
    assert_eq!(serving(&mut world), 2);
}

#[test]
fn with_every_device_paused_requests_wait() {
    let mut world = World::fixed(&Machine::of(&[5.0]), &[], Caller::AnyOrder(4)).until(100 * SECOND);
    assert!(world.endings.is_empty());
    world.resume(0);
    world.drain(SECOND);
    assert_eq!(world.failures(), 0);
}
