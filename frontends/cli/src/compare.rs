use crate::files::{self, InputFlags};
use crate::flags::{self, ModelFlags};
use crate::random_inputs::RandomInputs;
use crate::{Global, Outcome, console, numbers};
use infermux::{CompileOptions, Completed, DeviceState, Model, Tensor};
use infermux_difference::{Margin, Values, measure};
use infermux_types::NamedShapes;
use serde::Serialize;
use serde_json::json;

const RANDOM_INPUTS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    input: InputFlags,
    /// The shapes of the random inputs that are used without -i, as ids[1,128],mask[1,128]
    #[arg(long = "data_shape", alias = "data-shape", value_name = "SHAPES", conflicts_with = "inputs")]
    data_shape: Option<NamedShapes>,
    /// A value may differ from the first device's by atol + rtol times that value
    #[arg(long, default_value = "0.001", value_parser = numbers::non_negative)]
    atol: f64,
    /// The part of the allowed difference that grows with the value: see --atol
    #[arg(long, default_value = "0.001", value_parser = numbers::non_negative)]
    rtol: f64,
}

#[derive(Serialize)]
struct Device {
    name: String,
    simulated: bool,
    agrees: bool,
    outputs: Vec<Difference>,
    errors: Vec<String>,
}

/// A device of plain `MULTI` that cannot load the model.
#[derive(Serialize)]
struct LeftOut {
    name: String,
    reason: String,
}

/// How far one output of one device is from the first device's, over all inputs.
#[derive(Default, Serialize)]
struct Difference {
    name: String,
    /// Infinite, and so `null` in JSON, if shapes differ or only one side is a number.
    max_abs_diff: f64,
    max_rel_diff: f64,
    /// The share of its size that `tolerance` limits.
    difference: f64,
    top1_agreement: f64,
    within_limits: bool,
    #[serde(skip)]
    compared: u32,
}

fn top1(tensor: &Tensor) -> Option<usize> {
    numbers::floats(tensor)
        .enumerate()
        .reduce(|best, next| if next.1 > best.1 { next } else { best })
        .map(|(index, _)| index)
}

impl Difference {
    fn add(&mut self, args: &Args, reference: &Tensor, other: &Tensor) {
        self.compared += 1;
        self.top1_agreement +=
            (f64::from(top1(reference) == top1(other)) - self.top1_agreement) / f64::from(self.compared);
        if reference.shape() != other.shape() && self.within_limits {
            tracing::warn!(
                "output {:?} has shape {:?}, but the reference device gives {:?}",
                self.name,
                other.shape(),
                reference.shape()
            );
        }
        if let (Some(ours), Some(theirs)) = (files::parts("", reference), files::parts("", other)) {
            self.within_limits &= ours.len() == theirs.len();
            return ours.iter().zip(&theirs).for_each(|((_, a), (_, b))| self.add(args, a, b));
        }
        let with = |margin| measure(Values::of(other), Values::of(reference), margin, 0.0);
        let found = with(Margin::default());
        self.max_abs_diff = self.max_abs_diff.max(found.largest);
        self.max_rel_diff = self.max_rel_diff.max(found.largest_relative);
        self.difference = self.difference.max(found.share);
        self.within_limits &= with(Margin { absolute: args.atol, relative: args.rtol }).first_beyond.is_none();
    }
}

fn run_on(model: &Model, device: &str, inputs: &[Tensor]) -> infermux::Result<Completed> {
    let mut request = model.request_on(device)?;
    files::lend(inputs, &mut request)?;
    Ok(request.run()?)
}

pub fn main(global: &Global, args: &Args) -> Outcome {
    let paths = if args.input.is_empty() { Vec::new() } else { args.input.list()? };
    let list = args.model.devices();
    let list = if list.contains(',') && !list.contains(':') { format!("MULTI:{list}") } else { list.into() };
    // A comparison that left a named device out would pass for the wrong reason.
    let options = args.model.options(CompileOptions::new().dequantize(args.input.makes_floats())).strict(true);
    let model = args.model.compile(global, &list, options)?;
    let blank = |spec: &infermux::TensorSpec| Difference {
        name: spec.name().into(),
        within_limits: true,
        ..Default::default()
    };
    let (unable, usable): (Vec<_>, Vec<_>) =
        model.stats()?.devices.into_iter().partition(|device| device.state == DeviceState::Unavailable);
    let left_out = Vec::from_iter(unable.into_iter().map(|device| LeftOut {
        name: device.name,
        reason: device.last_error.map(|why| why.to_string()).unwrap_or_default(),
    }));
    left_out.iter().for_each(|LeftOut { name, reason }| tracing::warn!("{name} is not compared: {reason}"));
    let mut devices: Vec<_> = usable
        .into_iter()
        .map(|d| Device {
            name: d.name,
            simulated: d.simulated,
            agrees: true,
            outputs: model.outputs().iter().map(blank).collect(),
            errors: Vec::new(),
        })
        .collect();
    let [first, _, ..] = &devices[..] else {
        return Err(format!("compare needs two devices or more, as in -d MULTI:ORT,RTEN, and {list} has one").into());
    };
    let (reference, reference_label) = (first.name.clone(), console::device_label(&first.name, first.simulated));
    let simulated = devices.iter().any(|device| device.simulated);
    devices.remove(0);
    if !paths.is_empty() {
        args.input.check_usable(&paths, &model)?;
    }

    let count = if paths.is_empty() { RANDOM_INPUTS } else { paths.len() };
    let bar = console::progress_bar(count as u64, "{pos}/{len} {eta}");
    let (mut random, mut compared) = (RandomInputs::new(args.data_shape.as_ref()), 0);
    for index in bar.wrap_iter(0..count) {
        let (source, inputs) = match paths.get(index) {
            Some(path) => (path.display().to_string(), args.input.read(path, &model)),
            // Images are positive, but only a negative number tells a Relu from a copy.
            None => (format!("random input {index}"), Ok(random.next(&model, if index == 0 { 0.0 } else { -1.0 })?)),
        };
        let expected =
            inputs.and_then(|inputs| Ok((run_on(&model, &reference, &inputs).map_err(|why| why.to_string())?, inputs)));
        let Ok((expected, inputs)) = expected.inspect_err(|why| tracing::error!("{source}: {why}")) else { continue };
        compared += 1;
        for device in &mut devices {
            match run_on(&model, &device.name, &inputs) {
                Ok(got) => {
                    let pairs = files::outputs(&model, &expected).zip(files::outputs(&model, &got));
                    device.outputs.iter_mut().zip(pairs).for_each(|(output, ((_, a), (_, b)))| output.add(args, a, b));
                }
                Err(why) => device.errors.push(format!("{source}: {why}")),
            }
        }
    }
    drop(bar);
    flags::close(&model);
    if compared == 0 {
        return Err(format!("nothing was compared: no input was both readable and run by {reference}").into());
    }
    for device in &mut devices {
        device.agrees = device.errors.is_empty() && device.outputs.iter().all(|output| output.within_limits);
        device.errors.iter().for_each(|why| tracing::error!("{why}"));
    }
    let agree = devices.iter().all(|device| device.agrees);
    if global.json {
        let (atol, rtol) = (args.atol, args.rtol);
        console::print(
            json!({"reference": reference, "simulated": simulated, "inputs": compared, "atol": atol, "rtol": rtol, "agree": agree, "devices": devices, "left_out": left_out}),
        )?;
    } else {
        console::print(format!(
            "against {reference_label}, on {compared} inputs, with atol {} and rtol {}:\n{}",
            args.atol,
            args.rtol,
            table(&devices)
        ))?;
    }
    Ok(agree && compared == count)
}

fn table(devices: &[Device]) -> String {
    let mut rows = vec![
        ["device", "output", "largest difference", "relative", "share of size", "top-1 agrees", ""]
            .map(String::from)
            .to_vec(),
    ];
    for (device, output) in devices.iter().flat_map(|device| device.outputs.iter().map(move |output| (device, output)))
    {
        let verdict = if !output.within_limits {
            "OUTSIDE the limits"
        } else if device.errors.is_empty() && output.compared > 0 {
            "ok"
        } else {
            "FAILED"
        };
        let figure = |text| if output.compared > 0 { text } else { "-".into() };
        rows.push(vec![
            console::device_label(&device.name, device.simulated),
            output.name.clone(),
            figure(format!("{:.2e}", output.max_abs_diff)),
            figure(format!("{:.2e}", output.max_rel_diff)),
            figure(format!("{:.2e}", output.difference)),
            figure(format!("{:.0}%", output.top1_agreement * 100.0)),
            verdict.into(),
        ]);
    }
    console::table(&rows)
}
