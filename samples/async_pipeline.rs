//! Keeps every device busy from one thread, with futures. Any executor will do.
//!
//! usage: async_pipeline DEVICES MODEL [FRAMES]

use futures::executor::block_on;
use futures::stream::{self, StreamExt, TryStreamExt};
use infermux::{Completed, Core, Model};
use std::time::Instant;

async fn infer(model: &Model, frame: usize) -> infermux::Result<Completed> {
    let mut request = model.request_async().await?;
    request.set_zeroing(false);
    // A real pipeline would decode the frame here.
    request.input_mut::<f32>(0)?.fill(frame as f32 / 100.0);
    Ok(request.start().await?)
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (devices, path, frames) = match &arguments[..] {
        [devices, path] => (devices, path, 100),
        [devices, path, frames] => (devices, path, frames.parse()?),
        _ => return Err("usage: async_pipeline DEVICES MODEL [FRAMES]".into()),
    };
    let model = Core::new()?.compile(path, devices)?;
    model.wait_for_devices()?;

    let start = Instant::now();
    let results = stream::iter(0..frames).map(|frame| infer(&model, frame)).buffered(2 * model.depth());
    block_on(results.enumerate().map(|(frame, done)| done.map(|done| (frame, done))).try_for_each(
        async |(frame, done)| {
            if frame % 10 == 0 {
                let note = if done.is_simulated() { " (simulated)" } else { "" };
                println!("frame {frame}: {:.1?} on {}{note}", done.latency(), done.device());
            }
            Ok(())
        },
    ))?;

    println!("{frames} frames in {:.2?}", start.elapsed());
    for device in model.stats()?.devices {
        let note = if device.simulated { " (simulated)" } else { "" };
        println!("{}{note}: {} frames, {}", device.name, device.completed, device.state);
    }
    Ok(())
}

fn main() {
    if let Err(why) = run() {
        eprintln!("error: {why}");
        std::process::exit(1);
    }
}
