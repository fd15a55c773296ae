//! Single rows of 128 that come at random moments, with batching, on a simulated machine's GPUs and from cold.

use crate::Outcome;
use infermux::{CompileOptions, Core};
use serde_json::json;
use std::time::{Duration, Instant};

pub fn measure(path: &str, profile: &str, rate: f64, seconds: f64) -> Outcome {
    let options = CompileOptions::new().strict(true).batching(true);
    let model = Core::builder().simulate(profile).build()?.compile_with(path, "MULTI:GPU", options)?;
    let mut random = fastrand::Rng::with_seed(1);
    let (sender, answers) = std::sync::mpsc::channel();
    let start = Instant::now();
    let mut due = Duration::ZERO;
    while due.as_secs_f64() < seconds {
        std::thread::sleep(due.saturating_sub(start.elapsed()));
        let mut request = model.request()?;
        request.set_zeroing(false);
        request.input_mut_shaped::<f32>(0, &[1, 128])?.fill_with(|| random.f32());
        let lateness = start.elapsed() - due;
        let sender = sender.clone();
        request.start().on_done(move |done| _ = sender.send(done.map(|done| lateness + done.latency()).ok()));
        due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rate);
    }
    drop(sender);
    let mut latencies: Vec<_> = answers.iter().collect::<Option<_>>().ok_or("a request failed")?;
    let p99_ms = |latencies: &mut [Duration]| {
        latencies.sort();
        latencies[latencies.len() * 99 / 100].as_secs_f64() * 1e3
    };
    let warm = p99_ms(&mut latencies[rate as usize..]);
    Ok(json!({"p99_ms": p99_ms(&mut latencies), "p99_after_a_second_ms": warm}))
}
