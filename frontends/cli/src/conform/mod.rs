mod child;

use crate::flags::{names_processor, parse_setting, split_model};
use crate::{Global, Outcome, Stop, console};
use infermux::DeviceKind;
use infermux_builtin::{locate_file, start_plugin};
use infermux_conform::{Finding, Report, Suite, Verdict, internal};
use infermux_runtime::Origin;
use infermux_types::NamedShapes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// A device or a family, such as ORT or DLA.1, or the path of a plugin
    #[arg(value_name = "DEVICE|LIBRARY", required_unless_present = "write_model")]
    subject: Option<OsString>,
    /// A small model, for devices that take no ONNX [default: one Relu]
    #[arg(short, long = "model", value_name = "[DEVICE=]PATH")]
    models: Vec<OsString>,
    /// `workers`, or one of the plugin's own settings, such as ORT:threads=2
    #[arg(long, value_name = "DEVICE:KEY=VALUE", value_parser = parse_setting)]
    set: Vec<[String; 3]>,
    /// Shapes for dynamic inputs, as ids[1,128],mask[1,128] [default: dimensions from 1 to 3]
    #[arg(long, value_name = "SHAPES")]
    shape: Option<NamedShapes>,
    /// Try only this rule, and those that it needs; may be repeated
    #[arg(long = "rule", value_name = "NAME")]
    rules: Vec<String>,
    /// Write the suite's own ONNX model to a new file, and test nothing
    #[arg(long, value_name = "FILE", conflicts_with = "subject")]
    write_model: Option<PathBuf>,
    /// How long a call may take, with no report of progress, before it counts as hung
    #[arg(long, value_name = "N", default_value_t = 60_000, value_parser = clap::value_parser!(u32).range(1..))]
    timeout_ms: u32,
}

/// A plugin, and its own name for the device or family to test. With no name, all its devices are tested.
#[derive(Clone, Serialize, Deserialize)]
struct Located {
    origin: Origin,
    device: Option<String>,
}

impl Args {
    /// The device's name, unless the subject is a library.
    fn device(&self) -> Option<&str> {
        self.subject
            .as_ref()?
            .to_str()
            .filter(|text| !text.contains('/') && !text.contains(".so") && !text.ends_with(".py"))
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.into())
    }

    fn suite(&self, located: &Located) -> Suite {
        let Located { origin, device: only } = located.clone();
        // The suite knows only the plugin's own names, and `CPU` is not one of them.
        let own_name = |typed| match &only {
            Some(only) if names_processor(typed) && DeviceKind::of_family(only) == Some(DeviceKind::Cpu) => only,
            _ => typed,
        };
        let mut suite = Suite::starting_with(move || start_plugin(&origin)).timeout(self.timeout());
        suite = only.as_deref().into_iter().fold(suite, Suite::only);
        suite = self.rules.iter().fold(suite, |suite, name| suite.rule(name));
        let models = self.models.iter().map(|model| split_model(model));
        suite = models.fold(suite, |suite, (device, path)| suite.model_for(own_name(device.unwrap_or_default()), path));
        suite = self.set.iter().fold(suite, |suite, [device, key, value]| suite.set(own_name(device), key, value));
        self.shape.iter().flat_map(|shapes| &shapes.0).fold(suite, |suite, (name, shape)| suite.shape(name, shape))
    }
}

fn check_file(what: &str, path: &Path) -> Result<(), String> {
    match path.metadata() {
        Ok(file) if file.is_file() => Ok(()),
        Ok(_) => Err(format!("the {what} {} is not a file", path.display())),
        Err(why) => Err(format!("cannot read the {what} {}: {why}", path.display())),
    }
}

fn as_json(finding: &Finding) -> Value {
    let Finding { rule, device, simulated, verdict, .. } = finding;
    let mut entry = json!({"rule": rule, "device": device, "simulated": simulated, "result": verdict.word()});
    if let Some(reason) = verdict.reason() {
        entry["reason"] = json!(reason);
    }
    entry
}

fn print_summary(global: &Global, origin: &Origin, report: &Report) -> Result<(), Stop> {
    let count = |word| report.findings.iter().filter(|finding| finding.verdict.word() == word).count();
    let [passed, failed, skipped] = ["passed", "failed", "skipped"].map(count);
    if !global.json {
        return console::print(console::plain(&format!(
            "{origin}: {passed} passed, {failed} failed, {skipped} skipped"
        )));
    }
    let rules: Vec<_> = report.findings.iter().map(as_json).collect();
    let plugin = origin.to_string();
    console::print(json!({"plugin": plugin, "passed": passed, "failed": failed, "skipped": skipped, "rules": rules}))
}

pub fn main(global: &Global, args: &Args) -> Outcome {
    if child::is_this_process() {
        return child::serve(global, args);
    }
    if let Some(path) = &args.write_model {
        let model = internal::tiny_model();
        let is_there = || std::fs::read(path).is_ok_and(|bytes| bytes == model);
        let written = File::create_new(path).and_then(|mut file| file.write_all(&model));
        let written = written.or_else(|why| if path.is_file() && is_there() { Ok(()) } else { Err(why) });
        return Ok(written.map(|()| true).map_err(|why| format!("cannot write {}: {why}", path.display()))?);
    }
    args.models.iter().try_for_each(|model| check_file("model", split_model(model).1))?;
    let subject = args.subject.clone().unwrap_or_default();
    let located = match args.device() {
        Some(_) => child::locate(global, args)?,
        None => {
            check_file("plugin", subject.as_ref())?;
            Located { origin: locate_file(subject.as_ref())?, device: None }
        }
    };
    let mut printed = Ok(());
    let report = args.suite(&located).run_with(
        &mut |case| child::try_case(global, args, &located, case).unwrap_or_else(|why| Verdict::Failed(why).into()),
        &mut |finding| {
            if !global.json && printed.is_ok() {
                printed = console::print(console::plain(&finding.to_string().replace('\n', " ")));
            }
        },
    );
    printed?;
    if !report.findings.is_empty() {
        print_summary(global, &located.origin, &report)?;
    }
    let all_well = report.failures().next().is_none();
    if all_well && !report.untested.is_empty() {
        return Err(Stop::Refused(report.untested.join("\n")));
    }
    Ok(all_well)
}
