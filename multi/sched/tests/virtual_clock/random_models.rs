//! Two to five models on each of many random machines.

use crate::app::App;
use crate::machine::{Caller, Fault, MS, Machine};
use crate::spread::{Share::*, Spread, keep, seeds};
use crate::world::World;
use fastrand::Rng;
use infermux_sched::*;

fn random_app(random: &mut Rng, caller: Caller) -> App {
    let weight = 4f64.powf(random.f64());
    App { factors: (0..MAX_CANDIDATES).map(|_| weight * 3f64.powf(random.f64())).collect(), ..App::new(caller) }
}

fn add_faults(random: &mut Rng, machine: &mut Machine) {
    let count = machine.devices.len();
    for index in 1..count {
        machine.devices[index].memory = if random.bool() { index } else { machine.devices[index - 1].memory };
        machine.devices[index].fault_domain = (random.f64() < 0.3).then(|| machine.fault_domain(index - 1));
    }
    for _ in 0..random.usize(1..5) {
        let fault = [Fault::Lost, Fault::Hang, Fault::Error(0.1), Fault::Slow(10.0)][random.usize(..4)];
        let from = random.u64(..2 * SECOND);
        machine.faults.push((random.usize(..count), fault, from, from + random.u64(..2 * SECOND)));
    }
}

/// The world itself checks that each request ends once, with its own answer, and that no slot has two runs.
#[test]
fn on_random_machines_with_faults_no_request_of_any_model_is_lost_and_no_model_starves() {
    let mut waits = Spread::default();
    for seed in seeds(150) {
        let mut random = Rng::with_seed(seed);
        let mut machine = Machine::random(&mut random, true);
        machine.devices.iter_mut().for_each(|device| device.service_ms = device.service_ms.clamp(8.0, 30.0));
        add_faults(&mut random, &mut machine);
        let apps = (0..random.usize(2..=5)).map(|_| {
            let paced = Caller::Paced { burst: random.usize(1..4), interval: random.u64(20..400) * MILLISECOND };
            let caller = if random.f64() < 0.3 { paced } else { Caller::random(&mut random) };
            let has_deadline = matches!(caller, Caller::Paced { .. }) && random.bool();
            App {
                priority: [Priority::Low, Priority::Medium, Priority::High][random.usize(..3)],
                policy: [PolicyKind::Priority, PolicyKind::RoundRobin]
                    .get(random.usize(..8))
                    .map_or(App::new(caller).policy, |it| *it),
                deadline_of: if has_deadline { |_| Some(3 * SECOND) } else { |_| None },
                ..random_app(&mut random, caller)
            }
        });
        let mut world = World::with(&machine, apps.collect::<Vec<_>>()).until(14 * SECOND);
        for app in &world.apps {
            // Once the faults are over. A paced caller is answered only as often as it asks.
            let ends = app.ended_between(6 * SECOND, NEVER).iter().map(|ending| ending.ended);
            let times: Vec<_> = [6 * SECOND].into_iter().chain(ends).chain([world.now]).collect();
            let longest = times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default();
            waits.add(seed, longest as f64 / SECOND as f64);
        }
        world.drain(3000 * SECOND);
        // Long enough for the watchdog's last alarm.
        world.run_until(world.now + 120 * SECOND);
        for app in &world.apps {
            let is_excused = |failure| failure == Failure::Expired;
            assert!(app.endings.iter().all(|ending| ending.result.err().is_none_or(is_excused)), "seed {seed}");
            let is_serving = |candidate| world.scheduler[app.id].state(candidate) == State::Serving;
            assert!(CandidateId::first(machine.devices.len()).all(is_serving), "seed {seed}");
        }
        assert_eq!(world.scheduler.wake_at(), NEVER, "seed {seed}");
    }
    keep([waits.at_most("the longest wait for an answer, in seconds", 2.0, NinetyNineInAHundred, 3.0)]);
}

/// The most that the geometric mean of the rates can be if each device goes to one model, or to none.
fn best_assignment(machine: &Machine, apps: &[App]) -> Vec<Vec<usize>> {
    let count = machine.devices.len() as u32;
    let choices = apps.len() + 1;
    let owner = |code: usize, device: usize| code / choices.pow(device as u32) % choices;
    let merit = |code: usize| {
        let mut rates = [0.0; 5];
        for (index, device) in machine.devices.iter().enumerate() {
            let Some(app) = apps.get(owner(code, index)) else { continue };
            let others = device.slowdown.iter().filter(|(other, _)| owner(code, *other) < apps.len());
            let time = device.service_ms * MS * app.factors[index] * others.map(|(_, by)| by).product::<f64>();
            rates[owner(code, index)] += device.units as f64 / time;
        }
        rates[..apps.len()].iter().product::<f64>()
    };
    let best = (0..choices.pow(count)).map(|code| (merit(code), code)).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap().1;
    (0..apps.len()).map(|app| (0..count as usize).filter(|&device| owner(best, device) == app).collect()).collect()
}

#[test]
fn on_random_machines_equal_models_come_close_to_the_best_fixed_assignment() {
    let mut ratios = [Spread::default(), Spread::default()];
    for seed in seeds(40) {
        let mut random = Rng::with_seed(seed);
        let models = random.usize(2..=5);
        // A fixed assignment needs a device for each.
        let machines = std::iter::repeat_with(|| Machine::random(&mut random, true));
        let machine = { machines }.find(|machine| (models..=6).contains(&machine.devices.len())).unwrap();
        let apps = || (0..models).scan(random.clone(), |random, _| Some(random_app(random, Caller::AnyOrder(32))));
        let mean_rate = |world: World| {
            let world = world.until(12 * SECOND);
            let product: f64 = world.apps.iter().map(|app| app.rate(4 * SECOND, 12 * SECOND)).product();
            product.powf(1.0 / models as f64)
        };
        let mut fixed = World::with(&machine, apps().map(|app| App { policy: PolicyKind::Priority, ..app }));
        for (app, devices) in best_assignment(&machine, &fixed.apps).iter().enumerate() {
            fixed.keep_to(app, devices);
        }
        let is_contended = machine.devices.iter().any(|device| !device.slowdown.is_empty());
        ratios[usize::from(is_contended)].add(seed, mean_rate(World::with(&machine, apps())) / mean_rate(fixed));
    }
    keep([
        ratios[0].at_least("equal models, no contention", 0.95, NineteenInTwenty, 0.6),
        ratios[1].at_least("equal models, with contention", 0.95, NineInTen, 0.4),
    ]);
}
