//! What infermux itself costs, mostly over the plugin that does nothing.

use crate::{Outcome, allocations, repeat_for};
use infermux::{CompileOptions, Core, Model, Pending, Request, Result};
use serde_json::json;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

fn core() -> Result<Core> {
    let plugin = std::env::current_exe().unwrap_or_default().with_file_name("libbench_plugin_null.so");
    Core::builder().plugin_path(plugin).build()
}

/// With a time-out, a device is watched as an accelerator is, and so runs only on its own thread.
fn null_model(devices: usize, requests: usize, watched: bool) -> Result<Model> {
    let list: Vec<_> = (0..devices).map(|index| format!("NULL.{index}")).collect();
    let options = CompileOptions::new().timing_only(true).strict(true).max_requests(requests);
    let options = if watched { options.set("NULL", "timeout_ms", 60_000) } else { options };
    core()?.compile_with(std::env::current_exe().unwrap_or_default(), &format!("MULTI:{}", list.join(",")), options)
}

fn filled(model: &Model) -> Request {
    let mut request = model.request().expect("a lease");
    request.set_zeroing(false);
    request.input_mut::<u8>(0).expect("the input")[0] = 1;
    request
}

/// One request of a caller that keeps `depth` in flight, and takes them in order. At 1 it blocks.
fn step(model: &Model, window: &mut VecDeque<Pending>, depth: usize) {
    if depth == 1 {
        return drop(filled(model).run().expect("an answer"));
    }
    if window.len() == depth {
        window.pop_front().map(Pending::wait).transpose().expect("an answer");
    }
    window.push_back(filled(model).start());
}

/// The wall time for each request, over all threads.
pub fn cost(devices: usize, threads: usize, depth: usize, watched: bool, seconds: f64) -> Outcome {
    let model = null_model(devices, threads * depth, watched)?;
    let round = |seconds| {
        let caller = || {
            let mut window = VecDeque::new();
            let count = repeat_for(seconds, || step(&model, &mut window, depth)).0;
            window.into_iter().for_each(|pending| drop(pending.wait()));
            count
        };
        let start = Instant::now();
        let count: u64 = std::thread::scope(|scope| {
            let callers: Vec<_> = (0..threads).map(|_| scope.spawn(caller)).collect();
            callers.into_iter().map(|caller| caller.join().expect("no panic")).sum()
        });
        start.elapsed().as_nanos() as f64 / count as f64
    };
    round(seconds / 2.0);
    Ok(json!({"ns": round(seconds)}))
}

pub fn allocations() -> Outcome {
    const REQUESTS: usize = 100_000;
    let count = |depth, watched| {
        let (model, mut window) = (null_model(2, 16, watched)?, VecDeque::with_capacity(depth));
        let mut requests = || (0..REQUESTS).for_each(|_| step(&model, &mut window, depth));
        requests();
        Result::<u64>::Ok(allocations::during(requests))
    };
    Ok(
        json!({"requests": REQUESTS, "blocking": count(1, false)?, "in_flight": count(16, false)?, "watched": count(16, true)?}),
    )
}

/// One of the kernel's figures for this process, such as `VmRSS:`.
pub fn megabytes(key: &str) -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix(key)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    kilobytes.unwrap_or(f64::NAN) / 1e3
}

#[allow(unsafe_code, reason = "the process's clock has no safe interface")]
fn processor_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writes.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn zeroed(request: &mut Request, model: &Model) -> Result<()> {
    let fill = |(index, spec): (usize, &infermux::TensorSpec)| {
        request.input_bytes_mut(index, spec.shape().unwrap_or_default()).map(drop)
    };
    model.inputs().iter().enumerate().try_for_each(fill)
}

/// The whole process's memory after some work, and its use of the processor once that has ended.
pub fn footprint(path: &str, devices: &str) -> Outcome {
    const IDLE: Duration = Duration::from_secs(3);
    let model = core()?.compile_with(path, devices, CompileOptions::new().timing_only(true).strict(true))?;
    model.map_with(0..32, |_, request| zeroed(request, &model)).try_for_each(|done| done.map(drop))?;
    let resident_mb = megabytes("VmRSS:");
    // Spare buffers are freed once, meanwhile.
    std::thread::sleep(Duration::from_secs(4));
    let before = processor_time();
    std::thread::sleep(IDLE);
    Ok(json!({"resident_mb": resident_mb, "idle_share": (processor_time() - before).div_duration_f64(IDLE)}))
}
