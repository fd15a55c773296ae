//! `infermux check`: `devices`, `inspect`, `compare`, `conform`, `probe` and `bench`, each in a child, so that a driver
//! that crashes or hangs costs one line of the report.

mod model;
mod names;
mod pages;
pub mod probe;
mod report;
mod step;

use crate::flags::{parse_setting, split_model};
use crate::{Global, Outcome, bench, console, interrupt, numbers};
use infermux_difference::ACROSS_HARDWARE;
use infermux_types::text::has_extension;
use names::{covers, each_device, is_a_device};
use report::{Answers, Device, Probe, Report, Rules, Together, without_paths};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;
use step::Failure;

/// The engines on the CPU, the most trusted first.
const REFERENCES: [&str; 3] = ["ORT", "RTEN", "OPENVINO"];
/// Allows for FP16.
const WITHIN: f64 = 0.02;
/// These never reach a plugin, so `conform` has no use for them.
const HOST_SETTINGS: [&str; 4] = ["isolate", "hang_ms", "timeout_ms", "model_layout"];
/// In seconds, for the command's own model and for the user's, which TensorRT may take a long time to build.
const STEP_TIMEOUTS: [f64; 2] = [600.0, 3600.0];

#[derive(clap::Args)]
pub struct Args {
    /// The model, and a file for each device that takes no ONNX [default: a small convolutional network]
    #[arg(short, long = "model", value_name = "[DEVICE=]PATH")]
    models: Vec<OsString>,
    /// A device, or a list such as MULTI:GPU,DLA0,DLA1 [default: every device that can take the model]
    #[arg(short, long, allow_hyphen_values = true)]
    devices: Option<String>,
    /// A device setting, such as GPU:precision=fp16
    #[arg(long, value_name = "DEVICE:KEY=VALUE", value_parser = parse_setting)]
    set: Vec<[String; 3]>,
    /// Fix dynamic inputs, as ids[1,128],mask[1,128]
    #[arg(long, value_name = "SHAPES")]
    shape: Option<String>,
    /// How long each measurement takes
    #[arg(short, long, value_name = "SECONDS", default_value = "3", value_parser = numbers::positive)]
    time: f64,
    /// A value may differ from the CPU's by this, plus this share of it [default: 0.02, and more in INT8]
    #[arg(long, value_name = "N", value_parser = numbers::non_negative)]
    within: Option<f64>,
    /// A step that takes this long, beyond its measuring, counts as hung [default: 600, or 3600 with -m]
    #[arg(long, value_name = "SECONDS", value_parser = numbers::positive)]
    step_timeout: Option<f64>,
    /// The file to write
    #[arg(short, long, value_name = "FILE", default_value = "infermux-check.json")]
    output: PathBuf,
}

struct Check<'a> {
    global: &'a Global,
    args: &'a Args,
    models: Vec<OsString>,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Check<'_> {
    /// `measurements` is how many times the step may take `--time`.
    fn run(&self, step: &[&str], flags: Vec<OsString>, measurements: usize) -> Result<Value, Failure> {
        let timeout = self.args.step_timeout.unwrap_or(STEP_TIMEOUTS[usize::from(!self.args.models.is_empty())]);
        step::run(self.global, step, flags, Duration::from_secs_f64(timeout + measurements as f64 * self.args.time))
    }

    fn explain(&self, Failure { how, last_words, .. }: Failure) -> String {
        if last_words.is_empty() { how } else { format!("{how}: {}", self.publishable(&last_words)) }
    }

    /// Returns whether the step went well.
    fn note(&self, device: &mut Device, outcome: Result<(), Failure>) -> bool {
        let Err(failure) = outcome else { return true };
        device.has_hung |= failure.has_hung;
        device.errors.push(self.explain(failure));
        false
    }

    /// A message about the user's model may name its tensors and layers, and one about a setting its files.
    fn publishable(&self, message: &str) -> String {
        let names_a_file = self.args.set.iter().any(|[_, _, value]| value.contains(['/', '.']));
        match self.args.models.is_empty() && !names_a_file {
            true => without_paths(message),
            false => "(left out, as it may name the user's files or tensors)".into(),
        }
    }

    /// Whether a device has another file than the common ONNX one.
    fn has_own_model(&self, device: &str) -> bool {
        let is_onnx = |path: &Path| path.extension().is_none_or(|extension| extension.eq_ignore_ascii_case("onnx"));
        let mut models = self.models.iter().map(|model| split_model(model));
        models.any(|(typed, path)| typed.map_or(!is_onnx(path), |typed| covers(typed, device)))
    }

    /// The flags that concern these devices, or all of them.
    fn flags(&self, devices: Option<&[&str]>, is_for_plugin: bool) -> Vec<OsString> {
        let applies = |typed: &str| devices.is_none_or(|devices| devices.iter().any(|device| covers(typed, device)));
        let models = self.models.iter().filter(|model| split_model(model).0.is_none_or(applies));
        let set = self
            .args
            .set
            .iter()
            .filter(|[device, key, _]| applies(device) && !(is_for_plugin && HOST_SETTINGS.contains(&&**key)));
        let mut flags: Vec<_> = models.flat_map(|model| ["-m".into(), model.clone()]).collect();
        flags.extend(set.map(|[device, key, value]| format!("--set={device}:{key}={value}").into()));
        flags.extend(self.args.shape.iter().map(|shape| format!("--shape={shape}").into()));
        flags
    }

    fn compare(&self, device: &str, is_int8: bool, references: &[&str]) -> Result<Option<Answers>, Failure> {
        let Some(&reference) = references.iter().find(|&&reference| reference != device) else { return Ok(None) };
        let (list, within) = (format!("MULTI:{reference},{device}"), self.args.within.unwrap_or(WITHIN).to_string());
        let step = ["compare", "-d", &list, "--atol", &within, "--rtol", &within];
        let found = self.run(&step, self.flags(Some(&[reference, device]), false), 0)?;
        if let Some(error) = items(&found["devices"][0]["errors"]).next() {
            return Err(Failure { last_words: text(error).into(), ..Failure::new("a request failed".into()) });
        }
        let differences = items(&found["devices"][0]["outputs"]).map(|output| output["max_abs_diff"].as_f64());
        let max_abs_diff = differences.map(|found| found.unwrap_or(f64::INFINITY)).fold(0.0, f64::max);
        // One step of INT8 may be more than `WITHIN`, so such a device is judged as it is in service.
        let is_near = |output: &Value| output["difference"].as_f64().is_some_and(|share| share <= ACROSS_HARDWARE);
        let is_judged_wide = is_int8 && self.args.within.is_none();
        let agrees = found["agree"] == true || is_judged_wide && items(&found["devices"][0]["outputs"]).all(is_near);
        Ok(Some(Answers { reference: reference.into(), agrees, max_abs_diff }))
    }

    fn conform(&self, device: &mut Device) -> Result<(), Failure> {
        // The suite's own model is quicker, and it knows that one's answers. The settings were not meant for it.
        let flags = if self.has_own_model(&device.name) { self.flags(Some(&[&device.name]), true) } else { Vec::new() };
        let found = self.run(&["conform", &device.name], flags, 0)?;
        let count = |word: &str| found[word].as_u64().unwrap_or(0);
        let mut rules = Rules { passed: count("passed"), skipped: count("skipped"), failed: Vec::new() };
        for rule in items(&found["rules"]).filter(|rule| rule["result"] == "failed") {
            let (name, reason) = (text(&rule["rule"]), text(&rule["reason"]));
            tracing::error!("{}: {name}: {reason}", device.name);
            rules.failed.push(name.into());
            device.errors.push(format!("{name}: {}", self.publishable(reason)));
        }
        device.rules = Some(rules);
        Ok(())
    }

    fn probe(&self, device: &mut Device) -> Result<(), Failure> {
        let (time, within) = (self.args.time.to_string(), self.args.within.unwrap_or(WITHIN).to_string());
        let step = ["probe", "-d", &device.name, "--time", &time, "--within", &within];
        let found = self.run(&step, self.flags(Some(&[&device.name]), false), probe::MEASUREMENTS)?;
        let probe: Probe = serde_json::from_value(found).map_err(|why| Failure::new(format!("probe failed: {why}")))?;
        device.errors.extend(probe.faults());
        device.probe = Some(probe);
        Ok(())
    }

    fn examine(&self, device: &mut Device, is_int8: bool, references: &[&str]) {
        let compared = self.compare(&device.name, is_int8, references).map(|answers| device.answers = answers);
        let answers = self.note(device, compared);
        if REFERENCES.contains(&&*device.name) {
            return;
        }
        // Even after a hang, since it has a watchdog that names the call.
        let conformed = self.conform(device);
        if self.note(device, conformed) && answers {
            let probed = self.probe(device);
            self.note(device, probed);
        }
    }

    fn measure(&self, report: &mut Report) -> Result<(), Failure> {
        let names = Vec::from_iter(report.devices.iter().filter(|it| it.checked && !it.has_hung).map(|it| &*it.name));
        if names.is_empty() {
            return Ok(());
        }
        let (list, time) = (format!("MULTI:{}", names.join(",")), self.args.time.to_string());
        let found =
            self.run(&["bench", "-d", &list, "--solo", "-t", &time], self.flags(Some(&names), false), names.len() + 1)?;
        let number = |value: &Value| value.as_f64().unwrap_or(0.0);
        for device in &mut report.devices {
            let Some(own) = items(&found["devices"]).find(|own| own["name"] == *device.name) else { continue };
            device.solo_fps = own["solo_fps"].as_f64();
            device.together_fps = Some(numbers::rounded(number(&own["completed"]) / number(&found["duration_s"])));
            if number(&own["errors"]) > 0.0 || !matches!(text(&own["state"]), "active" | "idle") {
                let (state, reason) = (text(&own["state"]), self.publishable(text(&own["reason"])));
                device.errors.push(format!("under load it had {} errors, and was {state}: {reason}", own["errors"]));
            }
        }
        report.together = Some(Together {
            throughput_fps: number(&found["throughput_fps"]),
            gain: found["gain"].as_f64(),
            median_ms: number(&found["latency_ms"]["median"]),
            copied_bytes: found["copied_bytes"].as_u64().unwrap_or(0),
        });
        let failed = &found["failed"];
        if failed == 0 { Ok(()) } else { Err(Failure::new(format!("{failed} requests failed under load"))) }
    }

    /// The engines on the CPU that take the model.
    fn references(&self, listed: &Value) -> Vec<&'static str> {
        let is_here = |name: &&str| {
            listed.is_null() || items(&listed["devices"]).any(|it| it["name"] == *name && it["available"] == true)
        };
        // An engine need not be asked about a file that is of another device's format.
        let reads = |device: &Value, path| has_extension(path, &Vec::from_iter(items(&device["formats"]).map(text)));
        let can_read = |name: &str, path| {
            let readers = Vec::from_iter(items(&listed["devices"]).filter(|device| reads(device, path)));
            readers.is_empty() || readers.iter().any(|device| device["name"] == name)
        };
        let has_model = |name: &&str| {
            let mut models = self.models.iter().map(|model| split_model(model));
            models.any(|(typed, path)| typed.is_none_or(|typed| covers(typed, name)) && can_read(name, path))
        };
        let takes_it = |name: &&str| self.run(&["inspect", "-d", name], self.flags(Some(&[name]), false), 0).is_ok();
        REFERENCES.into_iter().filter(is_here).filter(has_model).filter(takes_it).take(2).collect()
    }

    /// It is a failure, unless nothing says that the device should take this model.
    fn note_refusal(&self, device: &mut Device, reason: &str) {
        let takes_no_onnx = reason.contains("=FILE");
        let is_expected = self.args.models.is_empty() && !takes_no_onnx
            || self.args.devices.as_deref().is_some_and(|list| !list.eq_ignore_ascii_case("MULTI"))
            || self.models.iter().any(|model| split_model(model).0.is_some_and(|typed| covers(typed, &device.name)));
        if is_expected {
            device.errors.push(self.publishable(reason))
        } else {
            device.notes = Some(self.publishable(reason))
        }
        device.why_unchecked = reason.into();
    }

    /// What `inspect` says of each device. If it hangs, each is asked alone, to find the one at fault.
    fn inspect(&self, listed: &Value, report: &mut Report) -> Result<Vec<Value>, Failure> {
        let inspect = |list: &str, flags| {
            self.run(&["inspect", "-d", list], flags, 0).map(|found| Vec::from_iter(items(&found["devices"]).cloned()))
        };
        let list = self.args.devices.as_deref().unwrap_or("MULTI");
        let hang = match inspect(list, self.flags(None, false)) {
            Err(failure) if failure.has_hung => failure,
            all => return all,
        };
        let (names, mut found) = (each_device(list, listed), Vec::new());
        for name in names {
            match inspect(name, self.flags(Some(&[name]), false)) {
                Ok(devices) => found.extend(devices),
                Err(failure) if failure.is_refusal => {
                    found.push(json!({"name": name, "usable": false, "reason": failure.last_words}));
                }
                Err(failure) => drop(self.note(report.device(name), Err(failure))),
            }
        }
        // It may hang only beside another device.
        if !report.devices.iter().any(|device| device.has_hung) {
            report.errors.push(hang.how);
        }
        Ok(found)
    }

    fn fill(&self, report: &mut Report) -> Result<(), Failure> {
        let listed = self.run(&["devices"], Vec::new(), 0).unwrap_or_else(|failure| {
            report.errors.push(self.explain(failure));
            Value::Null
        });
        let list = self.args.devices.as_deref();
        report.devices.extend(items(&listed["devices"]).filter(|it| is_a_device(it)).map(|device| {
            let (reason, description) = (text(&device["reason"]), text(&device["description"]));
            // Only a machine with NVIDIA's driver and TensorRT is told this.
            let lacks_shim = list.is_none() && reason.contains("infermux shim tensorrt");
            Device {
                name: text(&device["name"]).into(),
                simulated: device["simulated"] == true,
                description: without_paths(&[description, reason].concat()),
                errors: Vec::from_iter(lacks_shim.then(|| without_paths(reason))),
                why_unchecked: if list.is_none() { reason.into() } else { String::new() },
                ..Device::default()
            }
        }));
        let inspected = self.inspect(&listed, report)?;
        let references = self.references(&listed);
        for found in &inspected {
            let device = report.device(text(&found["name"]));
            device.checked = found["usable"] == true;
            if !device.checked {
                self.note_refusal(device, text(&found["reason"]));
                continue;
            }
            device.notes =
                Some(text(&found["notes"])).filter(|notes| !notes.is_empty()).map(|notes| self.publishable(notes));
            self.examine(device, found["precision"] == "int8", &references);
        }
        // `inspect` does not mention those that take no file of this kind.
        let is_unmentioned = |it: &&mut Device| !it.checked && it.why_unchecked.is_empty() && it.errors.is_empty();
        for device in report.devices.iter_mut().filter(is_unmentioned).filter(|_| list.is_none()) {
            device.why_unchecked =
                format!("it was given no model in a format that it reads: add -m {}=FILE", device.name);
        }
        self.measure(report)
    }
}

pub fn main(global: &Global, args: &Args) -> Outcome {
    let unwritable = |why| format!("cannot write {}: {why}", args.output.display());
    if report::would_replace_another_file(&args.output) {
        return Err(format!("{} exists, and is not a report: name another file with -o", args.output.display()).into());
    }
    bench::check_writable(&args.output)?;
    let (mut models, scratch) =
        (args.models.clone(), tempfile::tempdir().map_err(|why| format!("no temporary folder: {why}"))?);
    if let Some(absent) = models.iter().map(|model| split_model(model).1).find(|path| !path.exists()) {
        return Err(format!("there is no model {}", absent.display()).into());
    }
    if models.is_empty() {
        models.push(scratch.path().join("convolutions.onnx").into());
        fs::write(&models[0], model::bytes()).map_err(|why| format!("cannot write the model: {why}"))?;
    }
    interrupt::wind_down([]);
    let mut report = Report::new(args.models.is_empty());
    let check = Check { global, args, models };
    let filled = check.fill(&mut report);
    report.errors.extend(filled.err().map(|failure| check.explain(failure)));
    report.passed = report.errors.is_empty() && report.devices.iter().all(Device::has_passed);
    let json = json!(report);
    fs::write(&args.output, format!("{json:#}\n")).map_err(unwritable)?;
    console::print(if global.json { json.to_string() } else { report.text() })?;
    let checked = Vec::from_iter(report.devices.iter().filter(|device| device.checked).map(|device| &*device.name));
    let verdict = if report.passed { format!("{} passed", checked.join(", ")) } else { "some checks FAILED".into() };
    console::remark(format_args!("{verdict}; the report is {}", args.output.display()));
    Ok(report.passed)
}
