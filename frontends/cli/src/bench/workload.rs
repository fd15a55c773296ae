//! Reads a workload file: several models, each with its own load. `docs/several-models.md` describes the format.

use super::args::Args;
use crate::numbers;
use infermux::Priority;
use serde::Deserialize;
use std::fmt::Display;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use toml::Spanned;

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;
const MAX_MODELS: usize = 256;
const MAX_IN_FLIGHT: u32 = 65_536;

/// One model, with the command's flags for whatever the file leaves open.
pub struct Part {
    pub name: String,
    pub priority: Priority,
    /// Requests a second, which come whether or not earlier ones have been answered.
    pub rate: Option<f64>,
    pub args: Args,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawWorkload {
    version: Option<Spanned<u32>>,
    #[serde(default)]
    model: Vec<RawModel>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawModel {
    path: String,
    name: Option<Spanned<String>>,
    devices: Option<String>,
    priority: Option<Spanned<String>>,
    hint: Option<Spanned<String>>,
    batching: Option<bool>,
    rate: Option<Spanned<f64>>,
    nireq: Option<Spanned<u32>>,
    deadline_ms: Option<Spanned<f64>>,
    data_shape: Option<Spanned<String>>,
}

pub fn read(path: &Path, defaults: &Args) -> Result<Vec<Part>, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let parts = match read {
        Err(why) => Err(why.to_string()),
        Ok(length) if length as u64 > MAX_BYTES => Err("it is larger than the limit of 1 MiB".into()),
        Ok(_) => Source(&infermux::internal::decode_text(&bytes)).parts(path.parent().unwrap_or(path), defaults),
    };
    parts.map_err(|why| format!("the workload {}: {why}", path.display()))
}

struct Source<'a>(&'a str);

impl Source<'_> {
    fn fault(&self, span: Range<usize>, problem: impl Display) -> String {
        infermux::internal::quote_line(self.0, span.start, problem)
    }

    fn parts(&self, folder: &Path, defaults: &Args) -> Result<Vec<Part>, String> {
        let raw: RawWorkload = toml::from_str(self.0).map_err(|why| {
            let problem = why.message().replace("map, expected a sequence", "write [[model]], with two brackets");
            self.fault(why.span().unwrap_or(0..0), problem)
        })?;
        if let Some(version) = raw.version.filter(|version| *version.get_ref() != VERSION) {
            return Err(self.fault(version.span(), format!("this infermux reads workloads of version {VERSION}")));
        }
        if !(1..=MAX_MODELS).contains(&raw.model.len()) {
            return Err(format!("it has {} [[model]] tables, and needs 1 to {MAX_MODELS}", raw.model.len()));
        }
        let mut parts = Vec::<Part>::new();
        for model in &raw.model {
            let mut part = self.part(model, folder, defaults)?;
            let plain = part.name.clone();
            for number in 2.. {
                match &model.name {
                    _ if parts.iter().all(|other| other.name != part.name) => break,
                    Some(name) => return Err(self.fault(name.span(), "another model has this name")),
                    None => part.name = format!("{plain}#{number}"),
                }
            }
            parts.push(part);
        }
        Ok(parts)
    }

    /// Reads a value as the flag of that name would be read.
    fn value<T: Display, U, E: Display>(
        &self,
        value: &Option<Spanned<T>>,
        parse: impl Fn(&str) -> Result<U, E>,
    ) -> Result<Option<U>, String> {
        let parse =
            |value: &Spanned<T>| parse(&value.get_ref().to_string()).map_err(|why| self.fault(value.span(), why));
        value.as_ref().map(parse).transpose()
    }

    fn part(&self, raw: &RawModel, folder: &Path, defaults: &Args) -> Result<Part, String> {
        let in_flight = |text: &str| {
            let count = text.parse().ok().filter(|count| (1..=MAX_IN_FLIGHT).contains(count));
            count.ok_or(format!("nireq must be from 1 to {MAX_IN_FLIGHT}"))
        };
        let mut args = defaults.clone();
        let beside = folder.join(&raw.path);
        let is_only_here = !beside.exists() && Path::new(&raw.path).exists();
        args.model.models = vec![if is_only_here { raw.path.clone().into() } else { beside.into() }];
        args.model.devices = raw.devices.clone().or(args.model.devices);
        args.model.hint = self.value(&raw.hint, str::parse)?.or(args.model.hint);
        args.model.deadline_ms = self.value(&raw.deadline_ms, numbers::positive)?.or(args.model.deadline_ms);
        args.model.batching = raw.batching.unwrap_or(args.model.batching);
        args.nireq = self.value(&raw.nireq, in_flight)?.or(args.nireq);
        args.data_shape = self.value(&raw.data_shape, str::parse)?.or(args.data_shape);
        let stem = || Path::new(&raw.path).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Part {
            name: raw.name.as_ref().map_or_else(stem, |name| name.get_ref().clone()),
            priority: self.value(&raw.priority, str::parse)?.unwrap_or_default(),
            rate: self.value(&raw.rate, numbers::positive)?,
            args,
        })
    }
}
