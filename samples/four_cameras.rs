//! Four paced cameras share one model. Each writes its frames straight into lent buffers, gets its results in its own
//! order, and drops stale frames if the devices fall behind.
//!
//! usage: four_cameras DEVICES MODEL [FRAMES_PER_SECOND [SECONDS]]

use infermux::{Core, Model, Overflow, Result, StreamReceiver, StreamSender};
use std::thread;
use std::time::{Duration, Instant};

const CAMERAS: u32 = 4;

fn film(model: &Model, mut sender: StreamSender, first: Instant, interval: Duration, frames: u32) -> Result<()> {
    for frame in 0..frames {
        thread::sleep((first + interval * frame).saturating_duration_since(Instant::now()));
        let mut request = model.request()?;
        request.set_zeroing(false);
        // A real camera would capture into this buffer.
        request.input_mut::<f32>(0)?.fill(frame as f32 / frames as f32);
        sender.send(request)?;
    }
    Ok(())
}

fn watch(mut receiver: StreamReceiver, seconds: f64) -> Result<String> {
    let mut latencies = receiver.by_ref().map(|(_frame, done)| Ok(done?.latency())).collect::<Result<Vec<_>>>()?;
    latencies.sort();
    let at = |percent: usize| latencies.get(latencies.len() * percent / 100).copied().unwrap_or_default();
    let rate = latencies.len() as f64 / seconds;
    Ok(format!(
        "{rate:.1} frames a second, latency median {:.1?} and p99 {:.1?}, {} dropped",
        at(50),
        at(99),
        receiver.dropped()
    ))
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [devices, path, numbers @ ..] = &arguments[..] else {
        return Err("usage: four_cameras DEVICES MODEL [FRAMES_PER_SECOND [SECONDS]]".into());
    };
    let number = |index: usize, default: f64| numbers.get(index).map_or(Ok(default), |text| text.parse());
    let (rate, seconds) = (number(0, 25.0)?, number(1, 5.0)?);
    let interval = Duration::try_from_secs_f64(1.0 / rate).map_err(|_| "FRAMES_PER_SECOND must be above 0")?;
    let model = &Core::new()?.compile(path, devices)?;
    model.wait_for_devices()?;

    let start = Instant::now();
    thread::scope(|scope| {
        let camera = |number: u32| {
            let (sender, receiver) = model.stream(Overflow::KeepNewest);
            let first = start + interval * number / CAMERAS;
            (
                scope.spawn(move || film(model, sender, first, interval, (rate * seconds) as u32)),
                scope.spawn(move || watch(receiver, seconds)),
            )
        };
        for (number, (filming, watching)) in (0..CAMERAS).map(camera).collect::<Vec<_>>().into_iter().enumerate() {
            filming.join().expect("no panic")?;
            println!("camera {number}: {}", watching.join().expect("no panic")?);
        }
        Result::<()>::Ok(())
    })?;

    let stats = model.stats()?;
    for device in &stats.devices {
        let note = if device.simulated { " (simulated)" } else { "" };
        println!("{}{note}: {} frames, {}", device.name, device.completed, device.state);
    }
    println!("{} bytes copied", stats.copied_bytes);
    Ok(())
}

fn main() {
    if let Err(why) = run() {
        eprintln!("error: {why}");
        std::process::exit(1);
    }
}
