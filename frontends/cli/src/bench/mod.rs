//! `infermux bench`.

mod advice;
mod args;
mod drive;
mod figures;
mod html;
mod text;
mod trace;
mod warm_up;

pub use args::{Args, accept_one_dash};

use crate::random_inputs::RandomInputs;
use crate::{Global, Outcome, Stop, console, flags, interrupt};
use args::{Api, Memory};
use drive::{Load, Source};
use figures::Figures;
use infermux::{DeviceState, Hint, Model};
use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

const DEFAULT_TIME: Duration = Duration::from_secs(10);
const LONGEST_SOLO: Duration = Duration::from_secs(3);
/// Each buffer is filled once, so more files than this would hardly be used.
const MAX_FILES: usize = 64;

pub fn main(global: &Global, args: &Args) -> Outcome {
    args.check()?;
    let paths = if args.input.is_empty() { Vec::new() } else { args.input.list()? };
    let hint = args.model.hint.unwrap_or(if args.api == Api::Sync { Hint::Latency } else { Hint::Throughput });
    let mut options = args.model.options(args.input.makes_floats()).hint(hint).timing_only(true);
    options = args.nireq.into_iter().fold(options, |options, count| options.max_requests((count as usize).max(1024)));
    let model = args.model.compile(global, args.model.devices_or("CPU"), options)?;
    model.wait_for_devices()?;

    let inputs = if paths.is_empty() {
        vec![RandomInputs::new(args.data_shape.as_ref()).next(&model, 0.0)?]
    } else {
        let read = |path: &std::path::PathBuf| {
            args.input.read(path, &model).map_err(|why| format!("{}: {why}", path.display()))
        };
        paths.iter().take(MAX_FILES).map(read).collect::<Result<_, _>>()?
    };
    let mut source = Source::new(&model, inputs, args.memory == Memory::Own);
    let single_times = warm_up::each_device(&model, &mut source)?;
    interrupt::wind_down(&model);

    let one_at_a_time = args.api == Api::Sync || hint == Hint::Latency;
    let time =
        args.time.map(Duration::from_secs_f64).or(args.niter.is_none().then_some(DEFAULT_TIME)).unwrap_or_default();
    let load = || Load {
        blocking: args.api == Api::Sync,
        ordered: args.ordered,
        depth: args.nireq.map_or_else(|| if one_at_a_time { 1 } else { model.depth() }, |count| count as usize),
        time,
        count: args.niter.unwrap_or(0),
        interval: args.max_irate.map(|rate| Duration::from_secs_f64(1.0 / rate)),
        keep_runs: args.trace.is_some() || args.report.is_some(),
    };
    let solo = if args.solo { each_alone(&model, &mut source, &load)? } else { HashMap::new() };
    let (load, enough_depth) = (load(), model.depth());
    let tally = drive::drive(&model, &mut source, &load, "measuring")?;
    flags::close(&model);
    if source.used() < paths.len() {
        let why = format!("each lent buffer is filled once, and --memory own goes round at most {MAX_FILES}");
        tracing::warn!("only the first {} of the {} files were used: {why}", source.used(), paths.len());
    }

    let mut figures = Figures::new(args, &load, &tally, &solo, &single_times);
    figures.advice = advice::advise(args, &figures, enough_depth);
    tally
        .first_error
        .iter()
        .for_each(|error| tracing::error!("{} requests failed; the first: {error}", figures.failed));
    console::print(if global.json { serde_json::json!(figures).to_string() } else { text::render(&figures) })?;
    let trace = args.trace.as_deref().is_none_or(|path| save(path, &trace::render(&figures, &tally.runs)));
    let report = args.report.as_deref().is_none_or(|path| save(path, &html::render(&figures, &tally)));
    Ok(figures.failed + figures.expired == 0 && !figures.interrupted && trace && report)
}

/// Each device's throughput while the others are paused.
fn each_alone(model: &Model, source: &mut Source, load: &dyn Fn() -> Load) -> Result<HashMap<String, f64>, Stop> {
    let devices: Vec<_> =
        model.stats()?.devices.into_iter().filter(|device| device.state != DeviceState::Unavailable).collect();
    let mut rates = HashMap::new();
    for device in devices.iter().take_while(|_| !interrupt::happened()) {
        let others = || devices.iter().filter(|other| other.name != device.name);
        others().try_for_each(|other| model.pause(&other.name))?;
        let load = load();
        let load = Load { time: load.time.min(LONGEST_SOLO), keep_runs: false, ..load };
        let tally = drive::drive_while(model, source, &load, &format!("{} alone", device.name), Some(&device.name))?;
        rates.insert(device.name.clone(), tally.throughput());
        others().try_for_each(|other| model.resume(&other.name))?;
    }
    Ok(rates)
}

fn save(path: &Path, contents: &str) -> bool {
    std::fs::write(path, contents).inspect_err(|why| tracing::error!("cannot write {}: {why}", path.display())).is_ok()
}
