//! How long faults take to get over, in real time, on simulated devices.

use crate::Outcome;
use infermux::{CompileOptions, Completed, Core, ErrorKind, Failed, Model, Request};
use serde_json::json;
use std::error::Error;
use std::time::{Duration, Instant};

/// `GPU.0` and `DLA.0`, of which the first has this event at half a second.
fn machine(path: &str, devices: &str, service_ms: u32, event: &str) -> Result<Model, Box<dyn Error>> {
    let device = |name| format!("[[device]]\nname = '{name}'\nservice_ms = {service_ms}\nmemory = '{name}'\n");
    let profile = tempfile::NamedTempFile::new()?;
    std::fs::write(
        &profile,
        format!("{}{}[[event]]\ndevice = 'GPU.0'\nat_s = 0.5\n{event}", device("GPU.0"), device("DLA.0")),
    )?;
    Ok(Core::builder().simulate(&profile).build()?.compile_with(path, devices, CompileOptions::new().strict(true))?)
}

fn fill(_: (), request: &mut Request) -> infermux::Result<()> {
    request.set_zeroing(false);
    request.input_mut::<f32>(0).map(|input| input.fill(1.0))
}

/// Each result of this many seconds of work, with the time at which it came.
fn load(model: &Model, seconds: f64) -> Vec<(f64, Result<Completed, Failed>)> {
    let start = Instant::now();
    let requests = std::iter::repeat(()).take_while(|()| start.elapsed().as_secs_f64() < seconds);
    model.map_with(requests, fill).map(|result| (start.elapsed().as_secs_f64(), result)).collect()
}

fn lateness_of_deadlines(model: &Model) -> Result<f64, Box<dyn Error>> {
    const DEADLINE: Duration = Duration::from_millis(30);
    let request = || model.request().and_then(|mut request| fill((), &mut request).map(|()| request));
    let _busy = (0..4).map(|_| request().map(Request::start)).collect::<Result<Vec<_>, _>>()?;
    let mut worst = Duration::ZERO;
    for _ in 0..50 {
        let (mut queued, start) = (request()?, Instant::now());
        queued.set_deadline(DEADLINE);
        if !queued.run().is_err_and(|failed| failed.kind() == ErrorKind::Expired) {
            return Err("a queued request did not expire".into());
        }
        worst = worst.max(start.elapsed() - DEADLINE);
    }
    model.shutdown(Duration::ZERO);
    Ok(worst.as_secs_f64() * 1e3)
}

pub fn measure(path: &str) -> Outcome {
    const BOTH: &str = "MULTI:GPU,DLA";
    const LOST_FOR_A_SECOND: &str = "kind = 'lost'\nuntil_s = 1.5";
    let failures =
        |results: &[(f64, Result<Completed, Failed>)]| results.iter().filter(|(_, result)| result.is_err()).count();

    let results = load(&machine(path, BOTH, 5, LOST_FOR_A_SECOND)?, 4.0);
    let back =
        results.iter().find(|(time, result)| *time > 1.5 && result.as_ref().is_ok_and(|done| done.device() == "GPU.0"));
    let lone = load(&machine(path, "GPU", 5, LOST_FOR_A_SECOND)?, 3.0);
    let hung = load(&machine(path, BOTH, 149, "kind = 'hang'")?, 4.0);
    let slowest = hung.iter().flat_map(|(_, result)| result).map(Completed::latency).max().unwrap_or_default();
    let gone = load(&machine(path, "GPU", 5, "kind = 'lost'")?, 1.0);
    Ok(json!({
        "serving_again_s": back.map(|(time, _)| time - 1.5),
        "slowest_behind_a_hang_s": slowest.as_secs_f64(),
        "all_failed_after_s": gone.last().filter(|(_, result)| result.is_err()).map(|(time, _)| time - 0.5),
        "deadline_late_ms": lateness_of_deadlines(&machine(path, BOTH, 3000, "kind = 'slow'\nfactor = 1")?)?,
        "failed": failures(&results) + failures(&lone) + failures(&hung),
    }))
}
