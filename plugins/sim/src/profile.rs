//! Reads and checks a profile. `docs/reference/simulation.md` describes the format. Times here are in seconds.

use infermux_sdk::{DeviceName, Error, Result, bail, error, text};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::io::Read;
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use toml::Spanned;

pub(crate) const HOST_MEMORY: &str = "host";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;
const A_YEAR: f64 = 365.0 * 86_400.0;

/// A simulated machine.
#[derive(Clone, Debug)]
pub struct Profile {
    pub(crate) devices: Vec<Device>,
    pub(crate) events: Vec<Event>,
}

#[derive(Clone, Debug)]
pub(crate) struct Device {
    pub(crate) name: DeviceName,
    pub(crate) service: f64,
    pub(crate) jitter: f64,
    pub(crate) units: usize,
    pub(crate) workers: usize,
    pub(crate) memory: String,
    pub(crate) seconds_per_copied_byte: f64,
    pub(crate) fault_domain: String,
    pub(crate) compile: f64,
    pub(crate) compute: bool,
    /// Other devices, and the factor by which each slows this one.
    pub(crate) slowdown: Vec<(usize, f64)>,
    /// The seconds added for each element of the first input.
    per_element: f64,
    /// By the name of a model's file, with or without its extension.
    pub(crate) model_factor: BTreeMap<String, f64>,
}

/// What a profile may call the model in a file.
pub(crate) fn names_of(path: &Path) -> impl Iterator<Item = &str> {
    [path.file_name(), path.file_stem()].into_iter().filter_map(|name| name?.to_str())
}

impl Device {
    /// What a request of the model in this file takes.
    pub(crate) fn cost_of(&self, path: &Path) -> Cost {
        let in_any_case = |name: &str| self.model_factor.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
        let find = |name| self.model_factor.get_key_value(name).or_else(|| in_any_case(name));
        let factor = names_of(path).find_map(find).map_or(1.0, |(_, factor)| *factor);
        Cost { fixed: self.service * factor, per_element: self.per_element * factor }
    }
}

/// In seconds.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    pub(crate) fixed: f64,
    pub(crate) per_element: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub(crate) device: usize,
    pub(crate) fault: Fault,
    pub(crate) during: Range<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    Lost,
    Hang,
    Error { rate: f64 },
    Slow { factor: f64 },
    Abort,
}

type Number = Option<Spanned<f64>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawProfile {
    version: Option<Spanned<u32>>,
    #[serde(default)]
    device: Vec<RawDevice>,
    #[serde(default)]
    event: Vec<RawEvent>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawDevice {
    name: Spanned<String>,
    service_ms: Spanned<f64>,
    jitter: Number,
    units: Number,
    workers: Number,
    memory: Option<String>,
    copy_gb_per_s: Number,
    fault_domain: Option<String>,
    compile_s: Number,
    compute: Option<bool>,
    #[serde(default)]
    slowdown: BTreeMap<Spanned<String>, Spanned<f64>>,
    element_us: Option<Spanned<f64>>,
    #[serde(default)]
    model_factor: BTreeMap<String, Spanned<f64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawEvent {
    device: Spanned<String>,
    kind: Spanned<String>,
    at_s: Number,
    until_s: Number,
    rate: Number,
    factor: Number,
}

impl Profile {
    /// The text of a profile file, in any encoding that Windows editors save.
    pub fn read_text(path: &Path) -> Result<String> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|why| error!(BadConfig, "{why}"))?;
        if bytes.len() as u64 > MAX_BYTES {
            bail!(BadConfig, "it is larger than the limit of 1 MiB");
        }
        Ok(text::decode(&bytes))
    }

    /// An error gives the line and the key.
    pub fn parse(text: &str) -> Result<Self> {
        let source = Source(text);
        let raw: RawProfile =
            toml::from_str(text).map_err(|why| source.fault(why.span().unwrap_or(0..0), why.message()))?;
        if let Some(version) = raw.version.filter(|version| *version.get_ref() != VERSION) {
            return Err(source.fault(version.span(), format!("this infermux reads profiles of version {VERSION}")));
        }
        if raw.device.is_empty() {
            bail!(BadConfig, "it has no [[device]]");
        }
        let mut names = Vec::<DeviceName>::new();
        for device in &raw.device {
            let name = source.name(&device.name)?;
            if names.iter().any(|other| other.covers(&name) || name.covers(other)) {
                return Err(source.fault(device.name.span(), format!("{name} is listed twice")));
            }
            names.push(name);
        }
        Ok(Self {
            devices: raw
                .device
                .iter()
                .enumerate()
                .map(|(index, device)| source.device(device, index, &names))
                .collect::<Result<_>>()?,
            events: raw.event.iter().map(|event| source.event(event, &names)).collect::<Result<_>>()?,
        })
    }
}

struct Source<'a>(&'a str);

impl Source<'_> {
    fn fault(&self, span: Range<usize>, problem: impl std::fmt::Display) -> Error {
        error!(BadConfig, "{}", infermux_sdk::text::quote_line(self.0, span.start, problem))
    }

    fn name(&self, name: &Spanned<String>) -> Result<DeviceName> {
        name.get_ref().parse().map_err(|why| self.fault(name.span(), why))
    }

    fn find(&self, name: &Spanned<String>, names: &[DeviceName]) -> Result<usize> {
        let wanted = self.name(name)?;
        let found: Vec<_> = (0..names.len()).filter(|&index| wanted.covers(&names[index])).collect();
        match found[..] {
            [index] => Ok(index),
            _ => {
                Err(self
                    .fault(name.span(), format!("{wanted} is not one of the profile's devices: {}", text::list(names))))
            }
        }
    }

    fn number(&self, key: &str, value: Option<&Spanned<f64>>, range: RangeInclusive<f64>) -> Result<Option<f64>> {
        match value {
            Some(value) if !range.contains(value.get_ref()) => {
                Err(self.fault(value.span(), format!("{key} must be from {} to {}", range.start(), range.end())))
            }
            _ => Ok(value.map(|value| *value.get_ref())),
        }
    }

    fn count(&self, key: &str, value: &Number) -> Result<Option<usize>> {
        match value {
            Some(value) if value.get_ref().fract() != 0.0 => {
                Err(self.fault(value.span(), format!("{key} must be a whole number")))
            }
            _ => Ok(self.number(key, value.as_ref(), 1.0..=1024.0)?.map(|count| count as usize)),
        }
    }

    fn device(&self, raw: &RawDevice, index: usize, names: &[DeviceName]) -> Result<Device> {
        let slowdown = |(name, factor): (&Spanned<String>, &Spanned<f64>)| match self.find(name, names)? {
            other if other == index => {
                Err(self.fault(name.span(), "slowdown must name other devices, not the device itself"))
            }
            other => Ok((other, self.number("slowdown", Some(factor), 1.0..=1e6)?.unwrap_or(1.0))),
        };
        let model_factor = |(name, factor): (&String, &Spanned<f64>)| {
            Ok((name.clone(), self.number("model_factor", Some(factor), 0.0..=1e6)?.unwrap_or(1.0)))
        };
        // The name of a device, in any spelling, means the domain that it has by default.
        let fault_domain = |domain: &str| {
            let device = domain.parse::<DeviceName>().ok().filter(|name| names.contains(name));
            device.map_or_else(|| domain.to_lowercase(), |device| device.to_string())
        };
        let units = self.count("units", &raw.units)?.unwrap_or(1);
        Ok(Device {
            name: names[index].clone(),
            service: self.number("service_ms", Some(&raw.service_ms), 0.0..=3.6e6)?.unwrap_or(0.0) / 1e3,
            jitter: self.number("jitter", raw.jitter.as_ref(), 0.0..=10.0)?.unwrap_or(0.0),
            units,
            per_element: self.number("element_us", raw.element_us.as_ref(), 0.0..=1e9)?.unwrap_or(0.0) / 1e6,
            model_factor: raw.model_factor.iter().map(model_factor).collect::<Result<_>>()?,
            workers: self.count("workers", &raw.workers)?.unwrap_or(units + 1),
            memory: raw.memory.as_deref().unwrap_or(HOST_MEMORY).to_lowercase(),
            seconds_per_copied_byte: self
                .number("copy_gb_per_s", raw.copy_gb_per_s.as_ref(), 1e-6..=1e6)?
                .map_or(0.0, |speed| 1e-9 / speed),
            fault_domain: raw.fault_domain.as_deref().map_or(names[index].to_string(), fault_domain),
            compile: self.number("compile_s", raw.compile_s.as_ref(), 0.0..=3600.0)?.unwrap_or(0.0),
            compute: raw.compute.unwrap_or(true),
            slowdown: raw.slowdown.iter().map(slowdown).collect::<Result<_>>()?,
        })
    }

    fn event(&self, raw: &RawEvent, names: &[DeviceName]) -> Result<Event> {
        let kind = &*raw.kind.get_ref().to_lowercase();
        let rate = self.number("rate", raw.rate.as_ref(), 0.0..=1.0)?;
        let factor = self.number("factor", raw.factor.as_ref(), 1e-6..=1e6)?;
        let fault = match (kind, rate, factor) {
            ("lost", None, None) => Fault::Lost,
            ("hang", None, None) => Fault::Hang,
            ("abort", None, None) => Fault::Abort,
            ("error", rate, None) => Fault::Error { rate: rate.unwrap_or(1.0) },
            ("slow", None, Some(factor)) => Fault::Slow { factor },
            _ => {
                return Err(self.fault(
                    raw.kind.span(),
                    "kind must be lost, hang, abort, error (which may have a rate) or slow (with a factor)",
                ));
            }
        };
        let start = self.number("at_s", raw.at_s.as_ref(), 0.0..=A_YEAR)?.unwrap_or(0.0);
        let end = self.number("until_s", raw.until_s.as_ref(), start..=f64::INFINITY)?.filter(|&end| end <= A_YEAR);
        Ok(Event { device: self.find(&raw.device, names)?, fault, during: start..end.unwrap_or(f64::INFINITY) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEVICE: &str = "[[device]]\r\nname = \"gpu0\"\r\nservice_ms = 5\r\n";

    #[test]
    fn whole_numbers_and_windows_line_ends_work() {
        let device = &Profile::parse(DEVICE).unwrap().devices[0];
        assert_eq!((device.name.to_string().as_str(), device.service, device.workers), ("GPU.0", 0.005, 2));
    }

    #[test]
    fn every_key_of_version_1_keeps_its_meaning() {
        let text = include_str!("../../../tests/frozen/v1/profile.toml");
        let Profile { devices, events } = Profile::parse(text).unwrap();
        let (gpu, dla) = (&devices[0], &devices[1]);
        assert_eq!((gpu.service, gpu.jitter, gpu.units, gpu.workers, gpu.compile), (0.005, 0.05, 2, 4, 0.01));
        assert_eq!((&*gpu.memory, &*gpu.fault_domain, &gpu.slowdown[..]), ("gpu", "jetson", &[(1, 1.7)][..]));
        assert_eq!((gpu.seconds_per_copied_byte, dla.seconds_per_copied_byte), (1e-9 / 10.0, 0.0));
        assert_eq!((&*dla.memory, &*dla.fault_domain, dla.compute, devices[2].compute), ("host", "DLA.0", true, false));
        assert_eq!(
            Vec::from_iter(events.into_iter().map(|event| (event.device, event.fault, event.during))),
            [
                (0, Fault::Lost, 100.0..200.0),
                (1, Fault::Hang, 100.0..f64::INFINITY),
                (1, Fault::Error { rate: 0.25 }, 0.0..f64::INFINITY),
                (2, Fault::Slow { factor: 10.0 }, 0.0..f64::INFINITY),
                (2, Fault::Abort, 300.0..f64::INFINITY),
            ]
        );
        assert!(Profile::parse(&format!("version = 1\n{text}")).is_ok());
        assert!(Profile::parse(&format!("version = 2\n{text}")).unwrap_err().to_string().ends_with("of version 1"));
    }

    #[test]
    fn no_name_is_case_sensitive() {
        let other = "[[device]]\nname = 'dla'\nservice_ms = 1\nmemory = 'SoC'\nfault_domain = 'Gpu0'\n";
        let event = "[[event]]\ndevice = 'Dla'\nkind = 'Lost'";
        let text =
            format!("{DEVICE}memory = 'HOST'\nmodel_factor = {{ Big = 4, big = 2, SMALL = 0.5 }}\n{other}{event}");
        let Profile { devices, events } = Profile::parse(&text).unwrap();
        assert_eq!([&*devices[0].memory, &devices[1].memory], [HOST_MEMORY, "soc"]);
        assert_eq!((&devices[0].fault_domain, events[0].fault), (&devices[1].fault_domain, Fault::Lost));
        let costs = ["Big.onnx", "big.onnx", "small.onnx"].map(|file| devices[0].cost_of(file.as_ref()).fixed);
        assert_eq!(costs, [0.02, 0.01, 0.0025]);
    }

    #[test]
    fn the_manuals_example_is_a_profile() {
        let example = include_str!("../../../docs/reference/simulation.md").split("```").nth(1).unwrap();
        assert_eq!(Profile::parse(example.trim_start_matches("toml")).unwrap().devices.len(), 2);
    }

    #[test]
    fn an_error_gives_the_line_and_the_key() {
        for (rest, expected) in [
            ("jiter = 0.1", "line 4, `jiter = 0.1`: unknown field `jiter`"),
            ("jitter = -1", "line 4, `jitter = -1`: jitter must be from 0 to 10"),
            ("jitter = nan", "line 4, `jitter = nan`: jitter must be"),
            ("units = \"two\"", "line 4, `units = \"two\"`: invalid type"),
            ("units = 1.5", "line 4, `units = 1.5`: units must be a whole number"),
            ("slowdown = { DLA0 = 2 }", "line 4, `slowdown = { DLA0 = 2 }`: DLA.0 is not one of"),
            ("[[device]]\nname = \"GPU\"\nservice_ms = 1", "line 5, `name = \"GPU\"`: GPU is listed twice"),
            ("[[device]]\nname = \"DLA\"", "line 4, `[[device]]`: missing field `service_ms`"),
            ("[[event]]\ndevice = \"GPU\"\nkind = \"slow\"", "line 6, `kind = \"slow\"`: kind must be"),
            (
                "[[event]]\ndevice = \"GPU\"\nkind = \"lost\"\nat_s = 2\nuntil_s = 1",
                "line 8, `until_s = 1`: until_s must be from 2",
            ),
        ] {
            let message = Profile::parse(&format!("{DEVICE}{rest}")).unwrap_err().to_string();
            assert!(message.starts_with(expected), "{message}");
        }
    }
}
