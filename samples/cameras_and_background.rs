//! Paced cameras at high priority, beside a model that takes whatever they leave. Both are compiled by one `Core`, so
//! they share its devices.
//!
//! usage: cameras_and_background DEVICES CAMERA_MODEL BACKGROUND_MODEL [FRAMES_PER_SECOND [SECONDS]]

use infermux::{CompileOptions, Core, Model, Overflow, Priority, Result};
use std::thread;
use std::time::{Duration, Instant};

/// Returns the latency of each frame, shortest first.
fn film(model: &Model, interval: Duration, end: Instant) -> Result<Vec<Duration>> {
    let (mut sender, receiver) = model.stream(Overflow::Wait);
    let watcher = thread::spawn(|| receiver.map(|(_, done)| Ok(done?.latency())).collect::<Result<Vec<_>>>());
    let mut next = Instant::now();
    while next < end {
        thread::sleep(next.saturating_duration_since(Instant::now()));
        let mut request = model.request()?;
        request.set_zeroing(false);
        // A real camera would capture into this buffer.
        request.input_mut::<f32>(0)?.fill(0.5);
        sender.send(request)?;
        next += interval;
    }
    drop(sender);
    let mut latencies = watcher.join().expect("no panic")?;
    latencies.sort();
    Ok(latencies)
}

/// Keeps the model as busy as it is allowed to be.
fn work_through_backlog(model: &Model, end: Instant) -> Result<()> {
    let backlog = std::iter::repeat(0.5f32).take_while(|_| Instant::now() < end);
    let mut answers = model.map_with(backlog, |value, request| {
        request.set_zeroing(false);
        request.input_mut(0).map(|input| input.fill(value))
    });
    Ok(answers.try_for_each(|answer| answer.map(drop))?)
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [devices, camera_path, background_path, numbers @ ..] = &arguments[..] else {
        return Err(
            "usage: cameras_and_background DEVICES CAMERA_MODEL BACKGROUND_MODEL [FRAMES_PER_SECOND [SECONDS]]".into(),
        );
    };
    let number = |index: usize, default: f64| {
        let given = numbers.get(index).map_or(Some(default), |text| text.parse().ok());
        given.filter(|it| (1e-3..1e6).contains(it)).ok_or("FRAMES_PER_SECOND and SECONDS must be numbers above 0")
    };
    let interval = Duration::from_secs_f64(1.0 / number(0, 90.0)?);
    let time = Duration::from_secs_f64(number(1, 5.0)?);

    let core = Core::new()?;
    let options = CompileOptions::new().strict(true);
    let cameras = core.compile_with(camera_path, devices, options.clone().priority(Priority::High))?;
    let background = core.compile_with(background_path, devices, options.priority(Priority::Low))?;

    let end = Instant::now() + time;
    let latencies = thread::scope(|scope| {
        let worker = scope.spawn(|| work_through_backlog(&background, end));
        let latencies = film(&cameras, interval, end);
        worker.join().expect("no panic").and(latencies)
    })?;

    let at = |percent: usize| latencies.get(latencies.len() * percent / 100).copied().unwrap_or_default();
    println!("the cameras' latency: median {:.1?}, p99 {:.1?}", at(50), at(99));
    for model in core.stats()?.models {
        println!("{}: {:.1} a second", model.model, model.completed as f64 / time.as_secs_f64());
        for device in model.devices {
            println!("  {}{}: {}", device.name, if device.simulated { " (simulated)" } else { "" }, device.completed);
        }
    }
    Ok(())
}

fn main() {
    if let Err(why) = run() {
        eprintln!("error: {why}");
        std::process::exit(1);
    }
}
