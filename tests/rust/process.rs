//! Tests that count or change things of the whole process, and so run one at a time.

#![allow(unsafe_code, reason = "fork and the environment have no safe interface")]

use infermux::*;
use infermux_tests::*;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};

fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    if std::env::var_os("INFERMUX_COMMAND").is_none() {
        // SAFETY: no test has started, so only Rust's own locked functions read the environment.
        unsafe { std::env::set_var("INFERMUX_COMMAND", built("infermux")) };
    }
    turn
}

/// The threads that infermux and its engines have started, and the open files.
fn resources() -> (usize, usize) {
    let name = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm")).ok();
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(name);
    let ours = threads.filter(|name| name.contains('/') || name.starts_with("infermux") || name.starts_with("rten"));
    (ours.count(), std::fs::read_dir("/proc/self/fd").unwrap().count())
}

/// What is in use once the engines have made what they keep for the whole process.
fn resources_at_rest(bench: &Bench) -> (usize, usize) {
    drop(tagged(bench.model("MULTI:ORT,RTEN").request(), 0).run());
    resources()
}

/// There may be fewer than at rest, since a thread that was on its way out may have been counted then.
#[track_caller]
fn await_rest((threads, files): (usize, usize)) {
    eventually(|| resources().0 <= threads && resources().1 <= files);
}

fn resident_kb() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse().ok()).unwrap()
}

#[test]
fn a_million_requests_through_faults_each_end_once_and_leak_nothing() {
    let _turn = alone();
    let mut profile = vec![
        device("GPU.0", 0.0, "fault_domain = 'soc'"),
        device("DLA.0", 0.0, "fault_domain = 'soc'"),
        device("DPU.0", 0.0, ""),
    ];
    for (round, kind) in (0..60).zip(["lost", "hang", "error", "slow"].iter().cycle()) {
        let (name, at) = (["GPU", "DLA", "DPU"][round % 3], round as f64 / 2.0);
        let extra = [("error", "rate = 0.1"), ("slow", "factor = 10")]
            .iter()
            .find(|(other, _)| other == kind)
            .map_or("", |(_, line)| line);
        profile.push(event(name, kind, at, &format!("until_s = {}\n{extra}", at + 0.3)));
    }
    let bench = Bench::new(&profile);
    let at_rest = resources_at_rest(&bench);
    let options =
        ["GPU", "DLA", "DPU"].iter().fold(CompileOptions::new(), |options, name| options.set(name, "hang_ms", 50));
    let model = bench.model_with(
        "MULTI:GPU,DLA,DPU,ORT",
        options.set("DPU", "timeout_ms", 200).policy(Policy::Priority).max_requests(64),
    );

    let soak = |tags: std::ops::Range<u32>| {
        let sender = |first: u32| {
            let tags = || tags.clone().skip(first as usize).step_by(4);
            let fill = |tag, request: &mut Request| request.input_mut("x").map(|x| x.copy_from_slice(&values(tag)));
            model.map_with(tags(), fill).zip(tags()).for_each(|(done, tag)| check(&done.unwrap(), tag));
        };
        std::thread::scope(|scope| (0..4).for_each(|first| drop(scope.spawn(move || sender(first)))));
        resident_kb()
    };
    let (warm, end) = (soak(0..250_000), soak(250_000..1_000_000));
    assert!(end < warm + 6000, "memory grew from {warm} kB to {end} kB, which is 8 bytes a request or more");

    let stats = model.stats().unwrap();
    assert_eq!((stats.completed, stats.failed, stats.in_flight), (1_000_000, 0, 0));
    assert!(stats.retried > 0 && stats.devices.iter().all(|device| device.completed > 0), "{stats:?}");
    let every_lease: Result<Vec<_>> = (0..64).map(|_| model.try_request()).collect();
    drop((every_lease.unwrap(), model));
    await_rest(at_rest);
}

#[test]
fn a_thousand_load_run_and_drop_cycles_leave_nothing_behind() {
    let _turn = alone();
    let bench = Bench::new(&[]);
    let cycle = |tag| {
        let core = Core::builder().plugin_path(built("libtest_plugin_renamed.so")).build().unwrap();
        let pending = tagged(core.compile(&bench.path, "ALT").unwrap().request(), tag).start();
        drop(core);
        check(&pending.wait().unwrap(), tag);
    };
    cycle(0);
    let at_rest = resources_at_rest(&bench);
    (0..1000).for_each(cycle);
    await_rest(at_rest);
}

#[test]
fn an_isolated_device_lends_shared_memory_and_leaves_nothing_behind() {
    let _turn = alone();
    let bench =
        Bench::new(&[device("GPU.0", 0.0, "fault_domain = 'soc'"), device("DLA.0", 0.0, "fault_domain = 'soc'")]);
    let at_rest = resources_at_rest(&bench);
    let isolating = |name| CompileOptions::new().set(name, "isolate", true);
    let model = bench.model_with("MULTI:GPU,DLA", isolating("GPU"));
    assert!(stats_of(&model, "DLA.0").isolated, "a fault domain is isolated as one");
    for (name, copied) in [("GPU", 0), ("ORT", 0), ("RTEN", 32)] {
        let done = tagged(bench.model_with(name, isolating(name)).request(), 4).run().unwrap();
        check(&done, 4);
        assert_eq!(done.copied_bytes(), copied, "{name}");
    }

    write_model(&bench.path, "Neg", None);
    for name in ["GPU", "ORT"] {
        let model = bench.model_with(name, isolating(name));
        for width in [1, 100_000, 0, 5] {
            let mut request = model.request().unwrap();
            request.input_mut_shaped("x", &[1, width]).unwrap().fill(2f32);
            assert_eq!(request.run().unwrap().output::<f32>("y").unwrap(), vec![-2.0; width]);
        }
    }
    drop(model);
    await_rest(at_rest);
}

#[test]
fn a_first_compile_starts_again_once_for_each_death_of_its_child() {
    let _turn = alone();
    let bench = Bench::new(&[
        device("GPU.0", 1.0, "fault_domain = 'soc'\ncompile_s = 1"),
        device("DLA.0", 1.0, "fault_domain = 'soc'"),
        event("DLA.0", "abort", 0.2, ""),
    ]);
    let (sender, events) = mpsc::channel();
    let options = CompileOptions::new().set("DLA", "isolate", true).on_event(move |event| {
        if let ("GPU.0", Change::Compiling { done, .. }) = (&*event.device, &event.change) {
            let _ = sender.send(*done);
        }
    });
    let model = bench.core.compile_with(&bench.path, "MULTI:GPU,DLA", options).unwrap();
    let is_compiling = || stats_of(&model, "GPU.0").state == DeviceState::Compiling;
    eventually(|| tagged(model.request(), 1).run().unwrap().attempts() > 1 || !is_compiling());
    model.pause("DLA").unwrap();
    await_state(&model, "GPU.0", DeviceState::Active);
    assert_eq!(tagged(model.request(), 2).run().unwrap().device(), "GPU.0");

    let progress: Vec<_> = events.try_iter().collect();
    let restarts = progress.windows(2).filter(|pair| pair[1] < pair[0]).count();
    assert!(restarts as u64 <= stats_of(&model, "DLA.0").errors, "{progress:?}");
}

#[test]
fn an_inherited_handle_fails_at_once_and_the_parent_is_unharmed() {
    let _turn = alone();
    let bench = Bench::new(&[device("GPU.0", 100.0, "")]);
    let model = bench.model_with("GPU", CompileOptions::new().set("GPU", "isolate", true));
    let (done, unstarted, pending) =
        (tagged(model.request(), 1).run().unwrap(), tagged(model.request(), 2), tagged(model.request(), 3).start());
    // SAFETY: the child only allocates, which glibc allows, and leaves through `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let errors = [
            model.request().map(drop),
            model.stats().map(drop),
            done.output::<f32>(0).map(drop),
            bench.core.compile(&bench.path, "RTEN").map(drop),
            unstarted.run().map(drop).map_err(Error::from),
            pending.wait().map(drop).map_err(Error::from),
        ];
        drop((done, model, bench.core));
        let all_say_so =
            errors.iter().all(|result| result.as_ref().is_err_and(|why| why.to_string().contains("fork()")));
        // SAFETY: as above.
        unsafe { libc::_exit(i32::from(!all_say_so)) };
    }
    let mut status = -1;
    // SAFETY: `status` is valid for writes.
    eventually(|| unsafe { libc::waitpid(child, &mut status, libc::WNOHANG) } == child);
    assert_eq!(status, 0);
    check(&done, 1);
    check(&unstarted.run().unwrap(), 2);
    check(&pending.wait().unwrap(), 3);
}

#[test]
fn fifty_idle_models_hold_no_threads_of_their_own() {
    let _turn = alone();
    let bench = Bench::new(&[device("GPU.0", 0.1, ""), device("DLA.0", 0.1, ""), device("DLA.1", 0.1, "")]);
    let (threads, _) = resources_at_rest(&bench);
    let models = Vec::from_iter((0..50).map(|_| bench.model("MULTI:GPU,DLA,RTEN")));
    for model in &models {
        let started = Vec::from_iter((0..8).map(|tag| tagged(model.request(), tag).start()));
        started.into_iter().zip(0..).for_each(|(pending, tag)| check(&pending.wait().unwrap(), tag));
    }
    let cores = std::thread::available_parallelism().unwrap().get();
    // The timer's, and what the engine keeps for runs on several cores.
    eventually(|| resources().0 <= threads + 1 + 2 * cores);
    check(&tagged(models[0].request(), 1).run().unwrap(), 1);
}

/// Whether a thread is a worker, and its nice value.
fn nice_value_of(thread: PathBuf) -> Option<(bool, i32)> {
    let stat = std::fs::read_to_string(thread.join("stat")).ok()?;
    Some((stat.contains("(infermux-worker)"), stat.rsplit_once(')')?.1.split(' ').nth(17)?.parse().ok()?))
}

/// Those of the workers that are there.
fn nice_values() -> BTreeSet<i32> {
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    threads.filter_map(|task| nice_value_of(task.path())).filter(|(is_worker, _)| *is_worker).map(|it| it.1).collect()
}

#[test]
fn a_low_priority_gives_way_on_the_processor_and_its_threads_never_run_a_high_one() {
    let _turn = alone();
    let bench = Bench::new(&[]);
    eventually(|| nice_values().is_empty());
    let at = |priority| CompileOptions::new().priority(priority).set("ORT", "hang_ms", 10_000);
    let [low, high] = [Priority::Low, Priority::High].map(|priority| bench.model_with("ORT", at(priority)));
    let run = |model: &Model| {
        check(&tagged(model.request(), 1).start().wait().unwrap(), 1);
        nice_values()
    };
    let (_, own) = nice_value_of("/proc/self".into()).unwrap();
    // The kernel's limit is 19, so a process that starts there has only one value.
    eventually(|| run(&low) == [(own + 10).min(19)].into());
    eventually(|| run(&high).contains(&own));
}

#[test]
fn what_a_burst_took_is_given_back_whether_small_requests_follow_or_none() {
    const WIDTH: usize = 9 << 20;
    let _turn = alone();
    let bench = Bench::new(&[]);
    write_model(&bench.path, "Neg", None);
    let models = ["RTEN", "ORT", "RTEN"].map(|name| bench.model(name));
    let filled = |model: &Model, width| {
        let mut request = model.request().unwrap();
        request.input_mut_shaped("x", &[1, width]).unwrap().fill(2f32);
        request
    };
    let before = resident_kb();
    let kept = || resident_kb().saturating_sub(before) / (WIDTH * 4 / 1024);
    for model in &models {
        drop(filled(model, 4).run());
        let burst = Vec::from_iter((0..5).map(|_| filled(model, WIDTH)));
        drop(Vec::from_iter(burst.into_iter().map(|request| request.run().unwrap())));
    }
    assert!(kept() >= 6);
    // The idle model keeps one input and one output.
    let run_small = |model| filled(model, 4).run().unwrap().output::<f32>(0).unwrap() == [-2.0; 4];
    eventually(|| models[..2].iter().all(run_small) && kept() <= 2);
}

fn children() -> usize {
    let parent = |process: std::fs::DirEntry| {
        let status = std::fs::read_to_string(process.path().join("status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(parent)
        .filter(|&id: &u32| id == std::process::id())
        .count()
}

#[test]
fn isolated_models_share_a_child_until_the_last_is_closed() {
    let _turn = alone();
    let bench = Bench::new(&[device("GPU.0", 0.0, "")]);
    eventually(|| children() == 0);
    let _in_this_process = bench.model("RTEN");
    let [first, second] = [(); 2].map(|()| bench.model_with("GPU", CompileOptions::new().set("GPU", "isolate", true)));
    assert_eq!(children(), 1);
    drop(first);
    let done = tagged(second.request(), 1).run().unwrap();
    assert_eq!((done.attempts(), done.copied_bytes()), (1, 0));
    drop(second);
    eventually(|| children() == 0);
    check(&done, 1);
}

/// `make soak` runs a million.
#[test]
fn requests_of_mixed_sizes_that_are_joined_and_split_under_faults_each_get_their_own_rows() {
    let _turn = alone();
    let count: u32 = std::env::var("BATCHED_REQUESTS").map_or(30_000, |text| text.parse().unwrap());
    let mut profile = ["GPU.0", "DLA.0", "DPU.0"].map(|name| device(name, 0.3, "element_us = 0.5")).to_vec();
    let faults = [("lost", ""), ("error", "rate = 0.1"), ("hang", ""), ("slow", "factor = 10")];
    for (round, (kind, extra)) in (0..1000).zip(faults.iter().cycle()) {
        let at = round as f64 / 4.0;
        profile.push(event(["GPU", "DLA", "DPU"][round % 3], kind, at, &format!("until_s = {}\n{extra}", at + 0.15)));
    }
    let bench = Bench::new(&profile);
    write_shaped_model(&bench.path, "Neg", [None, None]);
    let options = ["GPU", "DLA", "DPU"].iter().fold(CompileOptions::new(), |it, name| it.set(name, "hang_ms", 50));
    let model = bench.model_with("MULTI:GPU,DLA,DPU", options.batching(true).set("DPU", "isolate", true));

    let shape =
        |tag: u32| [if tag.is_multiple_of(500) { 700 } else { 1 + tag as usize % 7 / 5 }, 2 + tag as usize % 3 / 2];
    let send = |first: u32| {
        let mut joined = 0;
        for chunk in Vec::from_iter((first..count).step_by(3)).chunks(64) {
            let started = Vec::from_iter(chunk.iter().map(|&tag| with_rows(model.request(), tag, shape(tag)).start()));
            for (pending, &tag) in started.into_iter().zip(chunk) {
                let done = pending.wait().unwrap();
                check_rows(&done, tag, shape(tag));
                joined += u32::from(done.batch_size() > shape(tag)[0]);
            }
        }
        joined
    };
    let joined = std::thread::scope(|scope| {
        [0, 1, 2].map(|first| scope.spawn(move || send(first))).map(|it| it.join().unwrap())
    });
    // A request is spread over the devices only where they would otherwise be idle.
    let alone = count / 500;
    let is_spread = |&tag: &u32| {
        let done = with_rows(model.request(), tag, [6000, 2]).run().unwrap();
        check_rows(&done, tag, [6000, 2]);
        done.devices().count() > 1
    };
    let spread = (0..alone).filter(is_spread).count();
    let stats = model.stats().unwrap();
    println!("joined: {joined:?}; spread: {spread} of {alone}; retried: {}", stats.retried);
    assert!(joined.iter().all(|&joined| joined > 0) && spread > 0);
    assert_eq!((stats.completed, stats.failed, stats.in_flight), ((count + alone).into(), 0, 0));
    assert!(stats.retried > 0);
}
