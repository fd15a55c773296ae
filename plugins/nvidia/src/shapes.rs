//! TensorRT builds for a range of shapes, which must be chosen before the first request.

use crate::device::Target;
use crate::settings::Settings;
use infermux_sdk::{NamedShapes, Result, Shape, TensorSpec, bail, error, text};
use std::fmt;

/// The largest batch that a GPU takes when nothing says. Each worker holds memory for it.
const DEFAULT_MAX_BATCH: usize = 8;

/// The shape for a dynamic input, which must fit it.
fn shape_of(shapes: &NamedShapes, key: &str, input: &TensorSpec) -> Result<Option<Vec<usize>>> {
    let named = |wanted: &str| shapes.0.iter().rfind(|(name, _)| name == wanted);
    let Some((_, shape)) = named(input.name()).or_else(|| named("")) else { return Ok(None) };
    if !input.accepts(shape) {
        bail!(BadConfig, "{key} gives input {:?} the shape {shape:?}, but the model takes {input}", input.name());
    }
    let fits = Shape::new(shape).and_then(|shape| shape.bytes(input.dtype()));
    fits.map(|_| Some(shape.clone())).map_err(|why| error!(BadConfig, "{key}: {why}"))
}

fn check_names(shapes: &NamedShapes, key: &str, inputs: &[TensorSpec]) -> Result<()> {
    let is_known = |name: &str| name.is_empty() || inputs.iter().any(|input| input.name() == name);
    if let Some((name, _)) = shapes.0.iter().find(|(name, _)| !is_known(name)) {
        let known = text::list(inputs.iter().map(|input| format!("{:?}", input.name())));
        bail!(BadConfig, "{key} names {name:?}, but the inputs are {known}");
    }
    Ok(())
}

/// The shapes that an engine takes for one input, and the one that it is tuned for.
pub(crate) struct Range {
    pub(crate) input: String,
    pub(crate) min: Vec<usize>,
    pub(crate) opt: Vec<usize>,
    pub(crate) max: Vec<usize>,
}

fn is_within(small: &[usize], large: &[usize]) -> bool {
    small.len() == large.len() && small.iter().zip(large).all(|(small, large)| small <= large)
}

impl Range {
    pub(crate) fn fixed(input: &str, shape: &[usize]) -> Self {
        Self { input: input.into(), min: shape.into(), opt: shape.into(), max: shape.into() }
    }

    pub(crate) fn is_fixed(&self) -> bool {
        self.min == self.max
    }

    pub(crate) fn holds(&self, shape: &[usize]) -> bool {
        is_within(&self.min, shape) && is_within(shape, &self.max)
    }

    /// One for each dynamic input.
    pub(crate) fn choose(
        target: Target,
        inputs: &[TensorSpec],
        promised: &NamedShapes,
        settings: &Settings,
    ) -> Result<Vec<Self>> {
        let given = [
            ("--shape", promised),
            ("min_shapes", &settings.min_shapes),
            ("opt_shapes", &settings.opt_shapes),
            ("max_shapes", &settings.max_shapes),
        ];
        given.iter().try_for_each(|(key, shapes)| check_names(shapes, key, inputs))?;
        let choose = |input: &TensorSpec| {
            let [promised, min, opt, max] = given.map(|(key, shapes)| shape_of(shapes, key, input));
            match promised? {
                Some(shape) => Ok(Self::fixed(input.name(), &shape)),
                None => Self::complete(target, settings, input, min?, opt?, max?),
            }
        };
        inputs.iter().filter(|input| input.shape().is_none()).map(choose).collect()
    }

    fn complete(
        target: Target,
        settings: &Settings,
        input: &TensorSpec,
        min: Option<Vec<usize>>,
        opt: Option<Vec<usize>>,
        max: Option<Vec<usize>>,
    ) -> Result<Self> {
        let Some(dims) = input.dims() else {
            bail!(Unsupported, "TensorRT must know how many dimensions input {:?} has", input.name());
        };
        let with = |open: usize| dims.iter().map(|dim| dim.size().unwrap_or(open)).collect::<Vec<_>>();
        let is_dla = target.dla_core.is_some();
        let (opt, max) = match (opt, max) {
            (Some(opt), Some(max)) => (opt, max),
            (Some(only), None) | (None, Some(only)) => (only.clone(), only),
            // Only a batch can be guessed.
            (None, None) if dims.len() > 1 && dims[1..].iter().all(|dim| dim.size().is_some()) => {
                let least = min.clone().unwrap_or_else(|| with(1));
                match settings.max_batch.map(|most| least[0].max(most.get().into())) {
                    // Batches of every size will come, and kernels that are tuned for the middle serve both ends.
                    Some(most) => (with(least[0].max(most / 2)), with(most)),
                    None => (least.clone(), with(if is_dla { 1 } else { DEFAULT_MAX_BATCH.max(least[0]) })),
                }
            }
            (None, None) => {
                let remedy =
                    if is_dla { "a DLA needs one shape: give --shape" } else { "give --shape, or set max_shapes" };
                bail!(Unsupported, "input {:?} is {input}, and TensorRT must know its sizes; {remedy}", input.name());
            }
        };
        let range = Self { input: input.name().into(), min: min.unwrap_or_else(|| with(1)), opt, max };
        if !range.holds(&range.opt) {
            let Self { input, min, opt, max } = range;
            bail!(
                BadConfig,
                "min_shapes, opt_shapes and max_shapes of {input:?} must have min <= opt <= max in each dimension, \
                 but are {min:?}, {opt:?}, {max:?}"
            );
        }
        Ok(range)
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_fixed() { write!(f, "only {:?}", self.min) } else { write!(f, "{:?} to {:?}", self.min, self.max) }
    }
}
