//! Inputs for when no files are given.

use crate::numbers;
use infermux::{DType, Dim, Model, Tensor, TensorSpec};
use infermux_types::NamedShapes;
use std::iter::repeat_with;

/// Makes the same series of inputs each time.
pub struct RandomInputs {
    shapes: NamedShapes,
    random: fastrand::Rng,
}

impl RandomInputs {
    /// `shapes` is `-data_shape`.
    pub fn new(shapes: Option<&NamedShapes>) -> Self {
        Self { shapes: shapes.cloned().unwrap_or_default(), random: fastrand::Rng::with_seed(0) }
    }

    /// The inputs of one request: floats from `least` to 1, bytes of any value, and other integers 0 or 1, which are
    /// valid as indices and as masks.
    pub fn next(&mut self, model: &Model, least: f64) -> Result<Vec<Tensor>, String> {
        let given = self.shapes.of_each(model.inputs(), model.name()).map_err(|why| why.to_string())?;
        model.inputs().iter().zip(given).map(|(spec, given)| self.tensor(spec, given.as_deref(), least)).collect()
    }

    pub fn tensor(&mut self, spec: &TensorSpec, shape: Option<&[usize]>, least: f64) -> Result<Tensor, String> {
        let (dtype, shape) = (spec.dtype(), shape.map_or_else(|| guess_shape(spec), |shape| Ok(shape.into()))?);
        let mut tensor = Tensor::zeros(dtype, &shape).map_err(|why| format!("input {:?}: {why}", spec.name()))?;
        let (random, bytes) = (&mut self.random, tensor.bytes_mut());
        match dtype {
            DType::U8 | DType::I8 => random.fill(bytes),
            _ if dtype.is_float() => numbers::fill(dtype, bytes, repeat_with(|| least + (1.0 - least) * random.f64())),
            _ => numbers::fill(dtype, bytes, repeat_with(|| f64::from(random.u8(..2)))),
        }
        Ok(tensor)
    }
}

/// One is a fair guess for a batch. Any other dimension decides what is measured.
fn guess_shape(spec: &TensorSpec) -> Result<Vec<usize>, String> {
    let size = |(axis, dim): (usize, &Dim)| dim.size().or((axis == 0).then_some(1));
    spec.dims().and_then(|dims| dims.iter().enumerate().map(size).collect()).ok_or_else(|| {
        format!(
            "input {:?} is {spec}: give files with -i, or shapes with -data_shape, as \"{}[…]\" or as \"[…]\" for every dynamic input",
            spec.name(),
            spec.name()
        )
    })
}
