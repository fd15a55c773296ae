//! The options of compiling. Each is declared once, below.
//!
//! The command's flags, the workload file's keys, the C strings and the Python keywords all come from these
//! declarations. After changing one, run `make options`, which rewrites `docs/reference/options.md` and Python's type hints.

mod choices;
mod declare;
mod info;
mod model_files;
mod values;

use crate::background::Listener;
use crate::report::DeviceEvent;
pub use choices::{Policy, PrecisionChoice, Priority};
use infermux_frames::Preprocess;
use infermux_sched::Pace;
use infermux_types::{Hint, NamedShapes};
pub use info::{OptionInfo, OptionKind};
pub use model_files::ModelFiles;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// What an approximation may differ by, unless the user says. BF16 was up to 0.015 from FP32 on ResNet-50.
const DEFAULT_TOLERANCE: f64 = 0.02;

declare::compile_options! {
    // `name: Type = default;` gives a field and a method of that name. With no default, the field is an `Option`.
    // The first line of each comment is the option's help. Any `key = value` after a comma sets a field of `OptionInfo`.
    values {
        /// How requests are shared among devices.
        policy: Policy = "adaptive";

        /// Which model goes first when several want the same hardware.
        priority: Priority = "medium";

        /// Whether to tune for the most requests a second, or for the quickest answer to each.
        hint: Hint = "throughput";

        /// Join waiting requests into batches, and split large ones. The model's rows must be independent.
        ///
        /// The rows are those of the first dimension. A model whose rows turn out to depend on one another runs
        /// unbatched, with a warning.
        batching: bool = false;

        /// With `auto`, also try BF16, FP16 and INT8, and serve with the fastest that stays within the tolerance.
        precision: PrecisionChoice = "full";

        /// How far a device's outputs may be from the first device's, as a share of their size.
        ///
        /// A device that differs by more is excluded. Without a tolerance, engines on the same hardware must agree as
        /// closely as rounding allows, and other devices to within 0.25. With `precision` set to `auto`, or with
        /// alternatives, the default is 0.02. With infinity, nothing is compared.
        tolerance: f64;

        /// Try other engines, precisions and files while the model serves.
        ///
        /// Otherwise the model uses the remembered choice, or else the first engine.
        tune: bool = true;

        /// Wait for every named device, and fail if one cannot be used.
        ///
        /// Otherwise serving starts with the first device that is ready, and a device that cannot be used is a warning.
        strict: bool = false;

        /// How long each request may take from its start, unless it has a deadline of its own.
        deadline: Duration, key = "deadline_ms";

        /// How many requests may exist at once.
        ///
        /// The default is the number of requests whose inputs fill 256 MiB, kept from 64 to 4,096, and at least four for
        /// each worker.
        max_requests: usize, in_command = false;

        /// Take and give `float32` where the model's inputs and outputs are quantised integers.
        ///
        /// Converting counts as a copy.
        dequantize: bool = false;
    }

    // These start empty, and spell out their method.
    others {
        /// Where devices may keep what they build, and where the choice among engines is remembered.
        cache_dir: Option<PathBuf>;
        fn cache_dir(folder: impl AsRef<Path>) { *cache_dir = Some(folder.as_ref().into()) }

        /// Another file of the same model, such as a quantised one, to try within the tolerance.
        alternatives: Vec<PathBuf>, keyword = "alternatives";
        fn alternative(file: impl AsRef<Path>) { alternatives.push(file.as_ref().into()) }

        /// Keep only these outputs of the model, and compute nothing for the others.
        ///
        /// The model's files must be ONNX.
        outputs: Vec<String>;
        fn outputs(names: &[&str]) { outputs.extend(names.iter().map(|&name| name.into())) }

        /// A setting of one device or of a family, such as `ORT:threads=2` or `DLA.1:isolate=true`.
        ///
        /// A device's own value wins over its family's.
        settings: Vec<(String, String, String)>, keyword = "settings";
        fn set(device: &str, key: &str, value: impl Display) {
            settings.push((device.into(), key.into(), value.to_string()))
        }

        /// Pair a tensor of one file with a tensor of another, where names and shapes do not settle it.
        binds: Vec<(String, String)>;
        fn bind(name: &str, other_name: &str) { binds.push((name.into(), other_name.into())) }

        /// Fix the shapes of dynamic inputs, as in `ids[1,128],mask[1,128]`.
        ///
        /// An empty name stands for every dynamic input.
        shapes: NamedShapes, keyword = "shapes";
        fn shape(input: &str, shape: &[usize]) { shapes.0.push((input.into(), shape.into())) }

        /// Let an input take a camera's frames.
        ///
        /// An empty name stands for the model's first input.
        preprocess: Vec<(String, Preprocess)>, in_command = false;
        fn preprocess(input: &str, how: Preprocess) { preprocess.push((input.into(), how)) }
    }

    // What the methods below set. These have no form in text.
    rust_only {
        listener: Option<Listener>,
        timing_only: bool,
        explores_at_once: bool,
        holds_files: bool,
        is_drop_in: bool,
        is_list_tentative: bool,
        suggestions: Vec<(String, String, String)>,
    }
}

impl CompileOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Calls `listener` whenever a device's state changes: in order, and never on a device's thread.
    pub fn on_event(self, listener: impl Fn(&DeviceEvent) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    /// Says that outputs will not be read, which admits simulated devices that only take time.
    pub fn timing_only(self, timing_only: bool) -> Self {
        Self { timing_only, ..self }
    }

    /// Tries other candidates as soon as requests come, whatever that costs. It is for benchmarks, which warm up first.
    pub fn explore_at_once(self, explores_at_once: bool) -> Self {
        Self { explores_at_once, ..self }
    }

    /// The tolerance that applies: the one that was given, or else the default for other precisions and files.
    pub fn tolerance_in_force(&self) -> Option<f64> {
        let approximates = self.precision == PrecisionChoice::Auto || !self.alternatives.is_empty();
        self.tolerance.or(approximates.then_some(DEFAULT_TOLERANCE))
    }

    pub(crate) fn pace(&self) -> Pace {
        match (self.tune, self.explores_at_once) {
            (false, _) => Pace::Never,
            (true, false) => Pace::WithinBudget,
            (true, true) => Pace::AtOnce,
        }
    }

    /// Keeps the model's files open, so that they may be deleted or replaced as soon as compiling has returned.
    pub fn hold_files(self, holds_files: bool) -> Self {
        Self { holds_files, ..self }
    }

    /// For a library that runs the model of a program that was written for another runtime.
    ///
    /// The model must then start quickly, so a remembered engine that is slow to compile does not serve at first.
    /// `settings` are the other runtime's options, as family, key and value. Each applies only to devices that have
    /// its key, and [`set`](Self::set) overrides it. If the library `chose_devices`, and the user did not, a device
    /// that cannot be used is skipped with no warning.
    pub fn drop_in(self, settings: Vec<(String, String, String)>, chose_devices: bool) -> Self {
        Self { is_drop_in: true, suggestions: settings, is_list_tentative: chose_devices, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use infermux_types::{ErrorKind, Result};

    fn from_text(pairs: &[(&str, &str)]) -> Result<CompileOptions> {
        pairs.iter().try_fold(CompileOptions::new(), |options, (key, text)| {
            OptionInfo::find(key).expect("it is declared").apply(options, &[], text.as_ref())
        })
    }

    #[test]
    fn text_means_what_the_methods_do() {
        let parsed = from_text(&[
            ("policy", "round-robin"),
            ("priority", "low"),
            ("hint", "LATENCY"),
            ("batching", "true"),
            ("tolerance", "inf"),
            ("strict", "true"),
            ("strict", "false"),
            ("deadline_ms", "2.5"),
            ("max_requests", "7"),
            ("cache_dir", " a=b"),
            ("set", "ORT: session_options=a:b=c"),
            ("bind", "x:0=y=z"),
            ("shape", "a[1,2],b[]"),
            ("preprocess", "=letterbox,filter=linear"),
        ]);
        let built = CompileOptions::new().policy(Policy::RoundRobin).priority(Priority::Low).hint(Hint::Latency);
        let built = built.batching(true).tolerance(f64::INFINITY).deadline(Duration::from_micros(2500)).max_requests(7);
        let built = built.cache_dir(" a=b").set("ORT", "session_options", "a:b=c").bind("x:0", "y=z");
        let built =
            built.shape("a", &[1, 2]).shape("b", &[]).preprocess("", "letterbox,filter=linear".parse().unwrap());
        assert_eq!(format!("{:?}", parsed.unwrap()), format!("{built:?}"));
    }

    #[test]
    fn a_name_that_is_given_apart_may_hold_any_character() {
        let apply = |options, key, names: &[&str], text: &str| {
            OptionInfo::find(key).unwrap().apply(options, names, text.as_ref()).unwrap()
        };
        let parsed = apply(CompileOptions::new(), "shape", &[" a[0],b"], "[3]");
        let parsed = apply(apply(parsed, "bind", &["x=1"], "y"), "set", &["ORT", "key"], " value\n");
        let built = CompileOptions::new().shape(" a[0],b", &[3]).bind("x=1", "y").set("ORT", "key", " value\n");
        assert_eq!(format!("{parsed:?}"), format!("{built:?}"));
    }

    #[test]
    fn a_bad_value_is_refused() {
        let numbers = [("tolerance", "-1"), ("tolerance", "nan"), ("deadline_ms", "0"), ("max_requests", "0")];
        for pair in numbers.into_iter().chain([("strict", "1"), ("set", "ORT=2"), ("bind", "x"), ("shape", "x[-1]")]) {
            assert_eq!(from_text(&[pair]).unwrap_err().kind(), ErrorKind::BadConfig, "{pair:?}");
        }
    }

    #[test]
    fn each_choice_that_is_offered_is_taken() {
        for option in OptionInfo::ALL {
            let OptionKind::Choice(words) = option.kind else { continue };
            assert!(words.iter().all(|word| from_text(&[(option.key, word)]).is_ok()), "{}", option.key);
        }
    }
}
