//! infermux on a real model, from cold, as a contender beside the bare engines.

use crate::inputs::Input;
use crate::{Outcome, each_round};
use infermux::{CompileOptions, Core, Model, OptionInfo, Race, Request, Result};
use serde_json::{Value, json};
use std::time::Instant;

/// More would show in the memory that is measured.
const MOST_TIMES: u32 = 10_000;

struct Contender {
    model: Model,
    is_blocking: bool,
    inputs: Vec<(Vec<u8>, Input)>,
}

impl Contender {
    fn fill(&self, request: &mut Request) -> Result<()> {
        if request.reuse_inputs() {
            return Ok(());
        }
        request.set_zeroing(false);
        self.inputs.iter().try_for_each(|(bytes, input)| {
            request.input_bytes_mut(input.name.as_str(), &input.dims).map(|room| room.copy_from_slice(bytes))
        })
    }

    fn run_one(&self) -> Result<()> {
        let mut request = self.model.request()?;
        self.fill(&mut request)?;
        Ok(request.run().map(drop)?)
    }

    /// As a user would: with blocking calls, or with `map`. It makes at least one request.
    fn round(&self, seconds: f64) -> Result<Value> {
        let start = Instant::now();
        let items =
            std::iter::once(()).chain(std::iter::repeat(()).take_while(|()| start.elapsed().as_secs_f64() < seconds));
        let (mut times, mut count, mut end) = (Vec::new(), 0, 0.0);
        let mut note_end = || {
            let before = std::mem::replace(&mut end, start.elapsed().as_secs_f64());
            times.extend((count < MOST_TIMES).then_some(end - before));
            count += 1;
        };
        match self.is_blocking {
            true => { items }.try_for_each(|()| self.run_one().map(|()| note_end()))?,
            false => self
                .model
                .map_with(items, |(), request| self.fill(request))
                .try_for_each(|done| done.map(|_| note_end()))?,
        }
        times.sort_by(f64::total_cmp);
        let devices = self.model.stats()?.devices;
        let winner = devices.iter().find(|device| device.race == Some(Race::Won));
        let standing = |it: &infermux::DeviceStats| {
            json!([it.name, it.state.to_string(), it.workers, it.race_rate, it.difference, it.completed])
        };
        Ok(json!({
            "throughput_fps": count as f64 / end,
            "latency_ms": {"median": 1e3 * times.get(times.len() / 2).unwrap_or(&0.0)},
            "winner": winner.map(|device| &device.name),
            "devices": Vec::from_iter(devices.iter().map(standing)),
            "seconds": end,
        }))
    }
}

/// The option `tune_now` has it tune on its one request first.
pub fn measure(path: &str, devices: &str, is_blocking: bool, listed: &str, inputs: &[&str]) -> Outcome {
    let inputs = inputs.iter().map(|text| Input::parse(text)).collect::<std::result::Result<Vec<_>, _>>()?;
    let inputs = inputs.into_iter().map(|input| (input.bytes(), input)).collect();
    let no_cache = tempfile::tempdir()?;
    let mut options = CompileOptions::new().cache_dir(&no_cache);
    for (key, value) in
        listed.split(';').filter_map(|option| option.split_once('=')).filter(|(key, _)| *key != "tune_now")
    {
        options = OptionInfo::find(key).ok_or(crate::USAGE)?.apply(options, &[], value.as_ref())?;
    }
    let start = Instant::now();
    let contender = Contender { model: Core::new()?.compile_with(path, devices, options)?, is_blocking, inputs };
    if listed.contains("tune_now") {
        let (mut tuner, mut request) = (contender.model.tuner(), contender.model.request()?);
        contender.fill(&mut request).and_then(|()| tuner.add_sample(request))?;
        eprintln!("\n{}", tuner.run(|_| true)?);
    }
    contender.run_one()?;
    let first = json!({"first_result_ms": start.elapsed().as_secs_f64() * 1e3});
    each_round(&first, |seconds| Ok(contender.round(seconds)?))
}
