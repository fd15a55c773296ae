//! Measurements that the `infermux` command cannot make. Each prints one JSON object. `bench/*.py` drive them.

mod allocations;
mod engines;
mod faults;
mod frames;
mod inputs;
mod layer;
mod onnxruntime;
mod poisson;

use std::time::{Duration, Instant};

type Outcome = Result<serde_json::Value, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: probe null DEVICES THREADS IN_FLIGHT WATCHED SECONDS
       probe allocations
       probe frames MODEL DEVICES COUNT
       probe footprint MODEL DEVICES
       probe faults MODEL
       probe poisson MODEL PROFILE RATE SECONDS
       probe onnxruntime LIBRARY MODEL SESSIONS CALLERS THREADS INPUT...
       probe infermux MODEL DEVICES blocking|map KEY=VALUE;... INPUT...
An INPUT is NAME:f32|i64:1x3x224x224[:VALUE|:@FILE]. The last two print a line once they have an answer, and then one for each
number of seconds on standard input.";

/// Runs rounds on demand, so that contenders can take short turns without starting again.
fn each_round(first: &serde_json::Value, mut round: impl FnMut(f64) -> Outcome) -> Outcome {
    println!("{first}");
    for line in std::io::stdin().lines() {
        let mut figures = round(line?.parse()?)?;
        (figures["resident_mb"], figures["peak_mb"]) =
            (layer::megabytes("VmRSS:").into(), layer::megabytes("VmHWM:").into());
        println!("{figures}");
    }
    Ok(serde_json::Value::Null)
}

/// Repeats `step` for this long, reading the clock only now and then. Returns how often, and how long that took.
fn repeat_for(seconds: f64, mut step: impl FnMut()) -> (u64, Duration) {
    let (start, mut count) = (Instant::now(), 0);
    while start.elapsed().as_secs_f64() < seconds {
        (0..64).for_each(|_| step());
        count += 64;
    }
    (count, start.elapsed())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let figures = match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["null", devices, threads, depth, watched, seconds] => {
            layer::cost(devices.parse()?, threads.parse()?, depth.parse()?, watched.parse()?, seconds.parse()?)
        }
        ["allocations"] => layer::allocations(),
        ["frames", model, devices, count] => frames::allocations(model, devices, count.parse()?),
        ["footprint", model, devices] => layer::footprint(model, devices),
        ["faults", model] => faults::measure(model),
        ["poisson", model, profile, rate, seconds] => poisson::measure(model, profile, rate.parse()?, seconds.parse()?),
        ["onnxruntime", library, model, sessions, callers, threads, inputs @ ..] => {
            let setup = onnxruntime::Setup {
                sessions: sessions.parse()?,
                callers: callers.parse()?,
                threads: threads.parse()?,
            };
            onnxruntime::measure(library, model, setup, inputs)
        }
        ["infermux", model, devices, caller, options, inputs @ ..] => {
            engines::measure(model, devices, *caller == "blocking", options, inputs)
        }
        _ => Err(USAGE.into()),
    };
    println!("{}", figures?);
    Ok(())
}
