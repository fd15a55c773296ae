//! A model's inputs and outputs as clients see them: what its file says, narrowed or reshaped by its configuration.

use super::config::{Config, TensorConfig};
use super::scan::read_text;
use crate::protocol::datatype;
use infermux::{DType, Model, TensorSpec};
use infermux_types::text;
use std::path::Path;

/// What clients are told of a model that takes any number of rows. It is not enforced.
const ANY_BATCH: usize = 1024;

pub(crate) struct Signature {
    pub(crate) inputs: Vec<Tensor>,
    pub(crate) outputs: Vec<Tensor>,
    /// With more than 0, each tensor's first dimension is the batch.
    pub(crate) max_batch_size: usize,
    /// Whether larger batches are refused.
    pub(crate) limits_batches: bool,
}

pub(crate) struct Tensor {
    pub(crate) name: String,
    pub(crate) dtype: DType,
    /// With the batch's dimension, and -1 for any size. `None` leaves even their number open.
    pub(crate) shape: Option<Vec<i64>>,
    /// The shape that the model has it in, if that is another.
    pub(crate) reshape: Option<Vec<i64>>,
    pub(crate) is_optional: bool,
    pub(crate) format: usize,
    pub(crate) label_filename: String,
    pub(crate) labels: Vec<String>,
}

pub(crate) fn fits(pattern: &[i64], shape: &[usize]) -> bool {
    pattern.len() == shape.len() && pattern.iter().zip(shape).all(|(&dim, &size)| dim < 0 || dim as usize == size)
}

/// Turns a shape that fits one pattern into one that fits another. Their dynamic sizes pair up in order.
pub(crate) fn translate(shape: &[usize], from: &[i64], to: &[i64]) -> Option<Vec<usize>> {
    let mut dynamic = from.iter().zip(shape).filter(|(dim, _)| **dim < 0).map(|(_, size)| *size);
    let size = |&dim: &i64| if dim < 0 { dynamic.next() } else { Some(dim as usize) };
    let count = |shape: &[usize]| shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
    to.iter().map(size).collect::<Option<Vec<_>>>().filter(|new| fits(from, shape) && count(new) == count(shape))
}

impl Tensor {
    fn new(spec: &TensorSpec, is_optional: bool) -> Self {
        Self {
            name: spec.name().into(),
            dtype: spec.dtype(),
            shape: spec.dims().map(|dims| dims.iter().map(|dim| dim.size().map_or(-1, |size| size as i64)).collect()),
            reshape: None,
            is_optional,
            format: 0,
            label_filename: String::new(),
            labels: Vec::new(),
        }
    }

    fn configure(&mut self, config: &TensorConfig, has_batches: bool, folder: &Path) -> Result<(), String> {
        let own_type = datatype::config_name(datatype::code(self.dtype));
        if let Some(given) = config.data_type.as_ref().filter(|given| *given != own_type) {
            return Err(format!("it is {given} in config.pbtxt, but {own_type} in the model"));
        }
        self.format = config.format;
        if let Some(name) = &config.label_filename {
            self.labels = read_text(&folder.join(name))?.lines().map(Into::into).collect();
            self.label_filename = name.clone();
        }
        if config.dims.is_empty() {
            return Ok(());
        }
        let whole = |dims: &Vec<i64>| Vec::from_iter(has_batches.then_some(-1).into_iter().chain(dims.iter().copied()));
        let (mut shape, reshape) = (whole(&config.dims), config.reshape.as_ref().map(whole));
        // Triton has no scalars, so its users write them as [1].
        if let Some(own) = self.shape.as_ref().filter(|own| !(own.is_empty() && shape == [1])) {
            let given = reshape.as_ref().unwrap_or(&shape);
            if given.len() != own.len()
                || given.iter().zip(own).any(|(&given, &own)| given != own && given.min(own) >= 0)
            {
                let with = if has_batches { "with the batch that max_batch_size adds, " } else { "" };
                return Err(format!("{with}it is {given:?} in config.pbtxt, but {own:?} in the model"));
            }
            if reshape.is_none() {
                shape.iter_mut().zip(own).for_each(|(given, &own)| *given = own.max(*given));
            }
        }
        let sample = Vec::from_iter(shape.iter().map(|&dim| usize::try_from(dim).unwrap_or(7)));
        if let Some(reshape) = reshape.as_ref().filter(|reshape| translate(&sample, &shape, reshape).is_none()) {
            return Err(format!("{shape:?} cannot be reshaped to {reshape:?}"));
        }
        (self.shape, self.reshape) = (Some(shape), reshape);
        Ok(())
    }
}

impl Signature {
    /// `folder` has the files of labels.
    pub(super) fn new(model: &Model, config: &Config, folder: &Path) -> Result<Self, String> {
        let is_listed = |list: &[TensorConfig], spec: &TensorSpec| list.iter().any(|it| it.name == spec.name());
        let optional = model.optional_inputs().iter().filter(|spec| is_listed(&config.inputs, spec));
        let required = model.inputs().iter().map(|spec| Tensor::new(spec, false));
        let mut inputs = Vec::from_iter(required.chain(optional.map(|spec| Tensor::new(spec, true))));
        let mut outputs = Vec::from_iter(model.outputs().iter().map(|spec| Tensor::new(spec, false)));

        let stated = config.max_batch_size.unwrap_or(0);
        for (kind, tensors, configs) in
            [("input", &mut inputs, &config.inputs), ("output", &mut outputs, &config.outputs)]
        {
            for config in configs {
                let names = text::list(tensors.iter().map(|tensor| format!("{:?}", tensor.name)));
                let tensor = tensors.iter_mut().find(|tensor| tensor.name == config.name);
                let configured =
                    tensor.ok_or_else(|| format!("config.pbtxt names this tensor, but the model has only {names}"));
                configured
                    .and_then(|tensor| tensor.configure(config, stated > 0, folder))
                    .map_err(|why| format!("{kind} {:?}: {why}", config.name))?;
            }
        }
        if !config.outputs.is_empty() {
            outputs.retain(|output| config.outputs.iter().any(|it| it.name == output.name));
        }
        for output in outputs.extract_if(.., |output| datatype::code(output.dtype) == 0) {
            tracing::warn!(
                "{}: output {:?} is not served, since the protocol has no sequences or maps",
                model.name(),
                output.name
            );
        }
        if outputs.is_empty() {
            return Err("it has no output that the protocol can carry".into());
        }
        let has_rows = |tensor: &Tensor| matches!(tensor.shape.as_deref(), Some([-1, _, ..]));
        let takes_any = config.leaves_batches_open() && inputs.iter().chain(&outputs).all(has_rows);
        // Clients must not be promised more rows than an input with a fixed batch takes.
        let fixed_rows = |input: &Tensor| usize::try_from(*input.shape.as_ref()?.first()?).ok();
        let most_rows = inputs.iter().filter_map(fixed_rows).filter(|&rows| rows > 0).fold(stated, usize::min);
        Ok(Self {
            inputs,
            outputs,
            max_batch_size: if takes_any { ANY_BATCH } else { most_rows },
            limits_batches: stated > 0,
        })
    }
}
