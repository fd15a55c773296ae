//! Reads a workload file: several models, each with its own load. `docs/reference/sharing.md` describes the format.

use super::args::Args;
use crate::{numbers, options};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use toml::{Spanned, Value};

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;
const MAX_MODELS: usize = 256;
const MAX_IN_FLIGHT: u32 = 65_536;
/// A model's keys, beside the compile options.
const KEYS: [&str; 6] = ["path", "name", "devices", "rate", "nireq", "data_shape"];

/// One model, with the command's flags for whatever the file leaves open.
pub struct Part {
    pub name: String,
    /// Requests a second, which come whether or not earlier ones have been answered.
    pub rate: Option<f64>,
    pub args: Args,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawWorkload {
    version: Option<Spanned<u32>>,
    #[serde(default)]
    model: Vec<Spanned<RawModel>>,
}

type RawModel = BTreeMap<String, Spanned<Value>>;

pub fn read(path: &Path, defaults: &Args) -> Result<Vec<Part>, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    let parts = match read {
        Err(why) => Err(why.to_string()),
        Ok(length) if length as u64 > MAX_BYTES => Err("it is larger than the limit of 1 MiB".into()),
        Ok(_) => Source(&infermux_types::text::decode(&bytes)).parts(path.parent().unwrap_or(path), defaults),
    };
    parts.map_err(|why| format!("the workload {}: {why}", path.display()))
}

struct Source<'a>(&'a str);

impl Source<'_> {
    fn fault(&self, span: Range<usize>, problem: impl Display) -> String {
        infermux_types::text::quote_line(self.0, span.start, problem)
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
                match model.get_ref().get("name") {
                    _ if parts.iter().all(|other| other.name != part.name) => break,
                    Some(name) => return Err(self.fault(name.span(), "another model has this name")),
                    None => part.name = format!("{plain}#{number}"),
                }
            }
            parts.push(part);
        }
        Ok(parts)
    }

    fn part(&self, raw: &Spanned<RawModel>, folder: &Path, defaults: &Args) -> Result<Part, String> {
        let mut part = Part { name: String::new(), rate: None, args: defaults.clone() };
        // In order of key, so `name` comes before `path`.
        for (key, value) in raw.get_ref() {
            part.set(key, value.get_ref(), folder).map_err(|why| self.fault(value.span(), why))?;
        }
        if raw.get_ref().contains_key("path") { Ok(part) } else { Err(self.fault(raw.span(), "missing field `path`")) }
    }
}

/// A value as it would be written after a flag.
fn text_of(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(is_on) => Ok(is_on.to_string()),
        other => Err(format!("it takes a string, a number or a boolean, not a value of type {}", other.type_str())),
    }
}

impl Part {
    fn set(&mut self, key: &str, value: &Value, folder: &Path) -> Result<(), String> {
        let Self { name, rate, args } = self;
        match key {
            "name" => *name = text_of(value)?,
            "path" => {
                let path = PathBuf::from(text_of(value)?);
                if name.is_empty() {
                    *name = path.file_stem().unwrap_or_default().to_string_lossy().into();
                }
                let beside = folder.join(&path);
                args.model.models = vec![if !beside.exists() && path.exists() { path } else { beside }.into()];
            }
            "devices" => args.model.devices = Some(text_of(value)?),
            "rate" => *rate = Some(numbers::positive(&text_of(value)?)?),
            "nireq" => {
                let count = text_of(value)?.parse().ok().filter(|count| (1..=MAX_IN_FLIGHT).contains(count));
                args.nireq = Some(count.ok_or(format!("nireq must be from 1 to {MAX_IN_FLIGHT}"))?);
            }
            "data_shape" => args.data_shape = Some(text_of(value)?.parse()?),
            _ => {
                let Some(option) = options::offered().find(|option| option.key == key) else {
                    let known = Vec::from_iter(KEYS.into_iter().chain(options::offered().map(|option| option.key)));
                    return Err(format!("unknown field `{key}`: the keys are {}", known.join(", ")));
                };
                let many = value.as_array().filter(|_| options::is_repeatable(option));
                for each in many.map_or(std::slice::from_ref(value), Vec::as_slice) {
                    args.model.options.give(option, text_of(each)?.into()).map_err(|why| why.to_string())?;
                }
            }
        }
        Ok(())
    }
}
