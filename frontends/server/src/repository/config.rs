//! What a Triton `config.pbtxt` means here.

use super::pbtxt::{self, Fields, Value};
use crate::protocol::call;
use crate::protocol::messages::FORMATS;
use infermux::Priority;
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::Duration;

/// Each kind of file that a Triton back end runs: its extension, its `backend` and its `platform`.
pub(super) const BACKENDS: [(&str, &str, &str); 3] = [
    ("onnx", "onnxruntime", "onnxruntime_onnx"),
    ("plan", "tensorrt", "tensorrt_plan"),
    ("xml", "openvino", "openvino"),
];
/// To serve a model without one of these would give wrong answers.
const NEEDED: [&str; 4] = ["ensemble_scheduling", "sequence_batching", "batch_input", "batch_output"];

#[derive(Debug, Default)]
pub(crate) struct Config {
    /// That of the files which its back end runs.
    pub(super) extension: Option<&'static str>,
    pub(super) file_name: Option<String>,
    pub(super) versions: Versions,
    pub(super) max_batch_size: Option<usize>,
    pub(super) inputs: Vec<TensorConfig>,
    pub(super) outputs: Vec<TensorConfig>,
    pub(super) batching: bool,
    pub(super) deadline: Option<Duration>,
    pub(super) max_waiting: Option<usize>,
    pub(super) priority: Option<Priority>,
    pub(super) is_only_for_cpu: bool,
    pub(super) parameters: BTreeMap<String, String>,
    /// The fields that have no meaning here.
    pub(super) ignored: BTreeSet<String>,
}

#[derive(Debug)]
pub(super) enum Versions {
    Latest(usize),
    Specific(Vec<u64>),
}

#[derive(Debug, Default)]
pub(super) struct TensorConfig {
    pub(super) name: String,
    pub(super) data_type: Option<String>,
    /// Both are without the batch's dimension. Clients see `dims`, and the model sees `reshape`.
    pub(super) dims: Vec<i64>,
    pub(super) reshape: Option<Vec<i64>>,
    pub(super) format: usize,
    pub(super) label_filename: Option<String>,
}

impl Default for Versions {
    fn default() -> Self {
        Self::Latest(1)
    }
}

/// A message whose fields are taken out as they are understood.
struct Reader {
    /// Such as `dynamic_batching.`.
    path: String,
    fields: Fields,
}

impl Reader {
    fn take(&mut self, name: &str) -> Vec<Value> {
        self.fields.extract_if(.., |field| field.0 == name).map(|field| field.1).collect()
    }

    fn list<T: FromStr>(&mut self, name: &str) -> Result<Vec<T>, String> {
        let values = self.take(name).into_iter();
        let parse = |value| match value {
            Value::Scalar(text) => text.parse().map_err(|_| format!("{}{name} cannot be {text:?}", self.path)),
            Value::Message(_) => Err(format!("{}{name} takes a value, and not a message", self.path)),
        };
        values.map(parse).collect()
    }

    fn one<T: FromStr>(&mut self, name: &str) -> Result<Option<T>, String> {
        match self.list(name)? {
            values if values.len() > 1 => Err(format!("{}{name} is given more than once", self.path)),
            mut values => Ok(values.pop()),
        }
    }

    /// A name with no folder, so that it cannot lead out of the model's own.
    fn file_name(&mut self, name: &str) -> Result<Option<String>, String> {
        match self.one::<String>(name)?.filter(|file| !file.is_empty()) {
            Some(file) if file.contains('/') || file == ".." => {
                Err(format!("{}{name} must be a file's name with no folder, and not {file:?}", self.path))
            }
            file => Ok(file),
        }
    }

    /// Reads each message of this name. What `read` leaves in it stays here, under its whole path.
    fn each<T>(&mut self, name: &str, mut read: impl FnMut(&mut Self) -> Result<T, String>) -> Result<Vec<T>, String> {
        let mut results = Vec::new();
        for value in self.take(name) {
            let Value::Message(fields) = value else {
                return Err(format!("{}{name} takes a message in braces", self.path));
            };
            let mut inner = Self { path: format!("{}{name}.", self.path), fields };
            results.push(read(&mut inner)?);
            self.fields.extend(inner.fields.into_iter().map(|(field, value)| (format!("{name}.{field}"), value)));
        }
        Ok(results)
    }

    /// Takes out the fields that have this value, and leaves any other as ignored.
    fn take_if(&mut self, name: &str, value: &str) -> bool {
        let is_it =
            |field: &mut (String, Value)| field.0 == name && matches!(&field.1, Value::Scalar(it) if it == value);
        self.fields.extract_if(.., is_it).count() > 0
    }

    fn tensor(&mut self) -> Result<TensorConfig, String> {
        let name = self.one("name")?.ok_or_else(|| format!("{}name is missing", self.path))?;
        if self.take_if("allow_ragged_batch", "true") {
            return Err(format!("input {name:?} has allow_ragged_batch, which infermux does not support"));
        }
        Ok(TensorConfig {
            name,
            data_type: self.one("data_type")?,
            dims: self.list("dims")?,
            reshape: self.each("reshape", |reshape| reshape.list("shape"))?.pop(),
            format: FORMATS.iter().position(|format| self.take_if("format", format)).unwrap_or(0),
            label_filename: self.file_name("label_filename")?,
        })
    }

    fn versions(&mut self) -> Result<Option<Versions>, String> {
        let all = self.each("all", |_| Ok(Versions::Latest(usize::MAX)))?.pop();
        let latest = self.each("latest", |it| Ok(Versions::Latest(it.one("num_versions")?.unwrap_or(1))))?.pop();
        Ok(self.each("specific", |it| it.list("versions").map(Versions::Specific))?.pop().or(latest).or(all))
    }
}

impl Config {
    pub(crate) fn parse(text: &str, model: &str) -> Result<Self, String> {
        let mut file = Reader { path: String::new(), fields: pbtxt::parse(text)? };
        if let Some(needed) = NEEDED.iter().find(|needed| !file.take(needed).is_empty()) {
            return Err(format!("the model needs {needed}, which infermux does not support"));
        }
        // The folder names the model, so any other name is reported as ignored.
        file.take_if("name", model);
        let mut config = Self {
            file_name: file.file_name("default_model_filename")?,
            versions: file.each("version_policy", Reader::versions)?.pop().flatten().unwrap_or_default(),
            max_batch_size: file.one::<u32>("max_batch_size")?.map(|size| size.min(i32::MAX as u32) as usize),
            inputs: file.each("input", Reader::tensor)?,
            outputs: file.each("output", Reader::tensor)?,
            ..Self::default()
        };
        config.read_backend(&mut file)?;
        if config.max_batch_size.map_or(config.leaves_batches_open(), |size| size > 0) {
            config.batching = !file.each("dynamic_batching", |it| config.read_queue_policy(it))?.is_empty();
        }
        let on_cpu = file.each("instance_group", |group| Ok(group.take_if("kind", "KIND_CPU")))?;
        config.is_only_for_cpu = !on_cpu.is_empty() && on_cpu.iter().all(|on_cpu| *on_cpu);
        if !config.is_only_for_cpu && on_cpu.contains(&true) {
            config.ignored.insert("instance_group.kind".into());
        }
        let priorities = [("PRIORITY_MAX", Priority::High), ("PRIORITY_MIN", Priority::Low)];
        let priority = |it: &mut Reader| Ok(priorities.into_iter().find(|(name, _)| it.take_if("priority", name)));
        config.priority = file.each("optimization", priority)?.pop().flatten().map(|(_, priority)| priority);
        config.read_parameters(&mut file)?;
        config.ignored.extend(file.fields.into_iter().map(|field| field.0));
        Ok(config)
    }

    /// Whether it is left to the model's file to say if tensors have a dimension for the batch.
    pub(super) fn leaves_batches_open(&self) -> bool {
        self.max_batch_size.is_none() && self.inputs.iter().chain(&self.outputs).all(|tensor| tensor.dims.is_empty())
    }

    fn read_backend(&mut self, file: &mut Reader) -> Result<(), String> {
        for key in ["platform", "backend"] {
            let Some(name) = file.one::<String>(key)?.filter(|name| !name.is_empty()) else { continue };
            let known = BACKENDS.iter().find(|known| known.1 == name || known.2 == name);
            let unknown =
                || format!("its {key} is {name:?}, and infermux runs models for onnxruntime, tensorrt and openvino");
            self.extension = Some(known.ok_or_else(unknown)?.0);
        }
        Ok(())
    }

    fn read_queue_policy(&mut self, batching: &mut Reader) -> Result<Vec<()>, String> {
        batching.each("default_queue_policy", |policy| {
            policy.take_if("timeout_action", "REJECT");
            policy.take_if("allow_timeout_override", "true");
            // With DELAY, a late request is still to be answered.
            if policy.fields.iter().all(|field| field.0 != "timeout_action") {
                self.deadline = policy.one("default_timeout_microseconds")?.and_then(call::timeout);
            }
            self.max_waiting = policy.one("max_queue_size")?.filter(|&size| size > 0);
            Ok(())
        })
    }

    /// Clients can read them all. Those that are meant for Triton's back ends do nothing.
    fn read_parameters(&mut self, file: &mut Reader) -> Result<(), String> {
        let parameter = |entry: &mut Reader| {
            let value = entry.each("value", |value| value.one("string_value"))?.pop().flatten();
            Ok((entry.one("key")?.unwrap_or_default(), value.unwrap_or_default()))
        };
        self.parameters = file.each("parameters", parameter)?.into_iter().collect();
        let for_backends = self.parameters.keys().filter(|key| *key != "metadata");
        self.ignored.extend(for_backends.map(|key| format!("parameters.{key}")));
        Ok(())
    }
}
