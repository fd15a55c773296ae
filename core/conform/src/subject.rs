//! What a rule works with: the plugin, one of its devices, and requests whose answers are known.

use crate::raw::{CompileArgs, Device, Instance, Job, Model, Offer, Pulse, Slot};
use crate::stop::{Check, Stop, broken, skip};
use crate::suite::Case;
use crate::value::{Value, expect_same};
use crate::{Suite, tiny_model};
use infermux_abi as abi;
use infermux_types::{DeviceName, NamedShapes, Shape, TensorSpec, text};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// How many slots the rules use at once, unless the user says.
const WORKERS: u32 = 3;
const SAMPLES: usize = 3;

/// One rule's turn.
pub(crate) struct Trial {
    pub(crate) suite: Suite,
    pub(crate) case: Case,
    pub(crate) pulse: Pulse,
}

impl Trial {
    pub(crate) fn start(&self) -> Check<Arc<Instance>> {
        (self.pulse)("the entry point");
        Ok(Arc::new(Instance { plugin: (self.suite.start)()?, pulse: self.pulse.clone() }))
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        Path::new(&self.case.folder).join(name)
    }
}

/// One device, and how to compile for it.
pub(crate) struct Subject<'a> {
    pub(crate) trial: &'a Trial,
    pub(crate) instance: Arc<Instance>,
    pub(crate) device: Device,
    pub(crate) args: CompileArgs,
    pub(crate) has_tiny_model: bool,
}

/// A request, and what a new slot answered.
pub(crate) struct Sample {
    pub(crate) inputs: Vec<Value>,
    pub(crate) answers: Vec<Value>,
}

/// What was given for every device, then for the family, then for this one.
fn addressed_to<'a, T>(device: &DeviceName, values: &'a [(String, T)]) -> Vec<&'a T> {
    let mut values: Vec<_> = values.iter().map(|(name, value)| (name.parse::<DeviceName>().ok(), value)).collect();
    values.retain(|(name, _)| name.as_ref().is_none_or(|name| name.covers(device)));
    values.sort_by_key(|(name, _)| name.as_ref().map(|name| name.index.is_some()));
    values.into_iter().map(|(_, value)| value).collect()
}

impl<'a> Subject<'a> {
    pub(crate) fn new(trial: &'a Trial, name: &DeviceName) -> Check<Self> {
        let (instance, suite) = (trial.start()?, &trial.suite);
        let Some(device) = instance.list(&name.family)?.into_iter().find(|device| device.name == *name) else {
            broken!("{name} is no longer listed");
        };
        let own_model = addressed_to(name, &suite.models).pop();
        if own_model.is_none() && !device.formats.is_empty() && !takes_onnx(&device) {
            skip!("it does not accept ONNX: give it a model ({}) with -m", text::list(&device.formats));
        }
        let shape = |(input, dims): &(String, Vec<usize>)| Shape::new(dims).map(|shape| (input.clone(), shape));
        let shapes = suite.shapes.iter().map(shape).collect::<Result<_, _>>();
        let mut args = CompileArgs {
            device: name.clone(),
            path: own_model.cloned().unwrap_or_else(|| trial.file(tiny_model::FILE_NAME)),
            cache_dir: Some(trial.file("cache")).filter(|folder| std::fs::create_dir_all(folder).is_ok()),
            hint: abi::Hint::THROUGHPUT,
            workers: WORKERS,
            settings: Vec::new(),
            shapes: shapes.map_err(|why| Stop::Skipped(why.to_string()))?,
            wanted: true,
        };
        for (key, value) in addressed_to(name, &suite.settings) {
            match (key.as_str(), value.parse()) {
                ("workers", Ok(workers @ 1..=1024)) => args.workers = workers,
                ("workers", _) => skip!("workers={value} is wrong: it takes 1 to 1024"),
                _ if device.settings.contains(key) => args = args.with(key, value),
                _ => {
                    let known = text::list(device.settings.iter().map(String::as_str).chain(["workers"]));
                    skip!("it has no setting {key:?} that reaches its plugin; it has {known}")
                }
            }
        }
        Ok(Self { trial, instance, device, args, has_tiny_model: own_model.is_none() })
    }

    pub(crate) fn compile(&self) -> Check<Arc<Model>> {
        Model::compile(&self.instance, &self.args)
    }

    pub(crate) fn domain(&self) -> Check<&str> {
        self.device.domain.as_deref().ok_or_else(|| Stop::Skipped("it has no memory domain".into()))
    }

    pub(crate) fn computes(&self) -> bool {
        self.device.flags & abi::DEVICE_TIMING_ONLY == 0
    }

    /// Seeded inputs, with this size for each dimension that is still open.
    pub(crate) fn inputs(&self, model: &Model, size: usize) -> Check<Vec<Value>> {
        let mut random = fastrand::Rng::with_seed(size as u64);
        let specs = &model.signature.inputs;
        let promised = NamedShapes(self.trial.suite.shapes.clone()).of_each(specs, &text::file_name(&self.args.path));
        let promised = promised.map_err(|why| Stop::Skipped(why.to_string()))?;
        let value = |(spec, promised): (&TensorSpec, Option<Shape>)| {
            let shape = match (promised, spec.dims()) {
                (Some(shape), _) => shape,
                (None, Some(dims)) => Shape::new(&Vec::from_iter(dims.iter().map(|dim| dim.size().unwrap_or(size))))?,
                (None, None) => Shape::new(&[size])?,
            };
            Value::random(spec.dtype(), shape, &mut random)
        };
        specs.iter().zip(promised).map(value).collect()
    }

    pub(crate) fn job(&self, model: &Model, offer: Offer, inputs: &[Value]) -> Check<Job> {
        Job::new(model, self.device.domain.as_deref(), offer, inputs)
    }

    /// Different requests, each answered by a slot and buffers that have seen no other.
    pub(crate) fn samples(&self, model: &Arc<Model>) -> Check<Vec<Sample>> {
        (1..=SAMPLES).rev().map(|size| self.sample(model, self.inputs(model, size)?)).collect()
    }

    pub(crate) fn sample(&self, model: &Arc<Model>, inputs: Vec<Value>) -> Check<Sample> {
        let mut job = self.job(model, Offer::USUAL, &inputs)?;
        Slot::new(model)?.run(&mut job)?;
        Ok(Sample { inputs, answers: std::mem::take(&mut job.answers) })
    }

    pub(crate) fn expect_answers(&self, model: &Model, job: &Job, sample: &Sample) -> Check {
        if self.computes() { expect_same(&model.signature.outputs, &job.answers, &sample.answers) } else { Ok(()) }
    }

    /// Runs a sample in new buffers, and checks its answers.
    pub(crate) fn replay(&self, model: &Model, slot: &mut Slot, offer: Offer, sample: &Sample) -> Check<Job> {
        let mut job = self.job(model, offer, &sample.inputs)?;
        slot.run(&mut job)?;
        self.expect_answers(model, &job, sample).map(|()| job)
    }
}

pub(crate) fn takes_onnx(device: &Device) -> bool {
    device.formats.iter().any(|format| format.eq_ignore_ascii_case("onnx"))
}

impl CompileArgs {
    pub(crate) fn with(mut self, key: &str, value: &str) -> Self {
        self.settings.retain(|(earlier, _)| earlier != key);
        self.settings.push((key.into(), value.into()));
        self
    }
}
