//! The file that `check` writes. It is meant for strangers, so whatever goes in is chosen, and text loses its paths.

use crate::console;
use crate::numbers::short;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

const FORMAT: u32 = 1;
const DRIVERS: [&str; 8] = ["nvidia", "nvgpu", "nvhost_nvdla", "xocl", "zocl", "amdgpu", "i915", "intel_vpu"];

#[derive(Serialize)]
pub struct Report {
    infermux_check: u32,
    pub passed: bool,
    /// Whether it was the command's own. Nothing is said of the user's.
    pub built_in_model: bool,
    versions: BTreeMap<&'static str, String>,
    pub devices: Vec<Device>,
    pub together: Option<Together>,
    /// Of steps that concern no one device.
    pub errors: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Device {
    pub name: String,
    pub simulated: bool,
    /// What it is, or why it is not available.
    pub description: String,
    pub checked: bool,
    /// For the terminal only.
    #[serde(skip)]
    pub why_unchecked: String,
    /// It is then left out of the later steps, which would only wait for it again.
    #[serde(skip)]
    pub has_hung: bool,
    pub notes: Option<String>,
    pub answers: Option<Answers>,
    pub rules: Option<Rules>,
    pub probe: Option<Probe>,
    pub solo_fps: Option<f64>,
    pub together_fps: Option<f64>,
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub struct Answers {
    pub reference: String,
    pub agrees: bool,
    /// `null` if a shape differs, or only one side is a number.
    pub max_abs_diff: f64,
}

#[derive(Serialize)]
pub struct Rules {
    pub passed: u64,
    pub skipped: u64,
    pub failed: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Probe {
    pub lone_ms: f64,
    pub loaded_ms: f64,
    pub lone_is_delayed: bool,
    pub right_after_reuse: bool,
    /// Of the throughputs.
    pub lent_over_own: f64,
    pub lent_is_slower: bool,
}

#[derive(Serialize)]
pub struct Together {
    pub throughput_fps: f64,
    pub gain: Option<f64>,
    pub median_ms: f64,
    pub copied_bytes: u64,
}

/// Cuts out of each line everything from its first path to its last, since a path may hold spaces.
pub fn without_paths(text: &str) -> String {
    let is_path = |word: &&str| word.contains('/') && (!word.starts_with("/dev/") || word.starts_with("/dev/shm"));
    let line = |line: &str| {
        let mut words: Vec<_> = line.split(' ').collect();
        if let Some((first, last)) = words.iter().position(is_path).zip(words.iter().rposition(is_path)) {
            let name = words[last].rsplit('/').next().filter(|name| name.starts_with("lib") && name.contains(".so"));
            words.splice(first..=last, [name.unwrap_or("(a path)")]);
        }
        words.join(" ")
    };
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

fn versions() -> BTreeMap<&'static str, String> {
    let first_line =
        |path: &str| Some(fs::read_to_string(path).ok()?.lines().next()?.trim_matches(['\0', ' ']).to_owned());
    let field = |path: &str, key: &str| {
        let text = fs::read_to_string(path).ok()?;
        let value = text.lines().find_map(|line| line.strip_prefix(key))?;
        Some(value.trim_matches(['\t', ' ', ':', '=', '"']).to_owned())
    };
    let system = [
        ("infermux", Some(env!("CARGO_PKG_VERSION").into())),
        ("architecture", Some(env::consts::ARCH.into())),
        ("kernel", first_line("/proc/sys/kernel/osrelease")),
        ("system", field("/etc/os-release", "PRETTY_NAME")),
        ("processor", field("/proc/cpuinfo", "model name")),
        ("board", first_line("/proc/device-tree/model")),
        ("jetson_linux", first_line("/etc/nv_tegra_release")),
    ];
    let drivers = DRIVERS.map(|name| (name, first_line(&format!("/sys/module/{name}/version"))));
    system.into_iter().chain(drivers).filter_map(|(name, version)| Some((name, version?))).collect()
}

/// Whether writing there would lose something else than an earlier report.
pub fn would_replace_another_file(path: &Path) -> bool {
    let is_report = || {
        let json = serde_json::from_reader::<_, serde_json::Value>(std::io::BufReader::new(fs::File::open(path).ok()?));
        json.ok()?.get("infermux_check").map(drop)
    };
    path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) && is_report().is_none()
}

impl Probe {
    pub fn faults(&self) -> Vec<String> {
        let [lone, loaded, ratio] = [self.lone_ms, self.loaded_ms, self.lent_over_own].map(short);
        let faults = [
            (
                self.lone_is_delayed,
                format!("a lone request takes {lone} ms, but a request under load takes only {loaded} ms"),
            ),
            (!self.right_after_reuse, "it answers wrongly when a freed buffer's address is used for other data".into()),
            (
                self.lent_is_slower,
                format!("lent buffers give only {ratio} of the throughput of the application's own buffers"),
            ),
        ];
        faults.into_iter().filter_map(|(is_found, fault)| is_found.then_some(fault)).collect()
    }
}

impl Device {
    pub fn has_passed(&self) -> bool {
        self.errors.is_empty()
            && self.answers.as_ref().is_none_or(|answers| answers.agrees)
            && self.rules.as_ref().is_none_or(|rules| rules.failed.is_empty())
    }

    fn row(&self) -> Vec<String> {
        let answers = |Answers { reference, agrees, max_abs_diff }: &Answers| {
            format!("{} {reference}, by {max_abs_diff:.1e}", if *agrees { "within limits of" } else { "DIFFER from" })
        };
        let rules = |Rules { passed, failed, .. }: &Rules| match failed.is_empty() {
            true => format!("{passed} passed"),
            false => format!("FAILED {}", failed.join(", ")),
        };
        let rate = |rate: Option<f64>| rate.map_or("-".into(), |rate| format!("{}/s", short(rate)));
        vec![
            console::device_label(&self.name, self.simulated),
            self.answers.as_ref().map_or("not compared".into(), answers),
            self.rules.as_ref().map_or("-".into(), rules),
            self.probe.as_ref().map_or("-".into(), |probe| format!("{} ms", short(probe.lone_ms))),
            self.probe.as_ref().map_or("-".into(), |probe| format!("{:.2}", probe.lent_over_own)),
            rate(self.solo_fps),
            rate(self.together_fps),
            if self.has_passed() { "ok" } else { "FAILED" }.into(),
        ]
    }
}

impl Report {
    pub fn new(built_in_model: bool) -> Self {
        let (devices, errors) = (Vec::new(), Vec::new());
        Self {
            infermux_check: FORMAT,
            passed: false,
            built_in_model,
            versions: versions(),
            devices,
            together: None,
            errors,
        }
    }

    /// One that was named but is not here has not been listed.
    pub fn device(&mut self, name: &str) -> &mut Device {
        let place = self.devices.iter().position(|device| device.name == name).unwrap_or_else(|| {
            self.devices.push(Device { name: name.into(), ..Device::default() });
            self.devices.len() - 1
        });
        &mut self.devices[place]
    }

    pub fn text(&self) -> String {
        let titles = ["device", "answers", "rules", "one request", "lent/own", "alone", "together", ""];
        let mut rows = vec![titles.map(String::from).to_vec()];
        rows.extend(self.devices.iter().filter(|device| device.checked || !device.has_passed()).map(Device::row));
        let together = self.together.iter().filter_map(|Together { throughput_fps, gain, .. }| {
            Some(format!("together {} per second, {:.2} times the best alone", short(*throughput_fps), (*gain)?))
        });
        let unchecked = self.devices.iter().filter(|device| !device.why_unchecked.is_empty());
        let unchecked =
            unchecked.map(|it| console::plain(&format!("{} is not checked: {}", it.name, it.why_unchecked)));
        let of_devices = self.devices.iter().flat_map(|it| it.errors.iter().map(|why| format!("{}: {why}", it.name)));
        let errors = of_devices.chain(self.errors.iter().cloned()).map(|line| console::plain(&line));
        unchecked.chain([console::table(&rows)]).chain(together).chain(errors).collect::<Vec<_>>().join("\n")
    }
}
