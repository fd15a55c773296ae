//! What it takes to pass a tensor between the model, as the application sees it, and a device's own file.

use infermux_runtime::{Adapter, Conversion};
use infermux_types::{DType, Dim, Result, Shape, Signature, TensorSpec, bail};

/// Where the model has its channels, for the rare tensor whose shape does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    ChannelsFirst,
    ChannelsLast,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Input,
    Output,
}

fn without_units(sizes: &[usize]) -> Vec<usize> {
    sizes.iter().copied().filter(|&size| size != 1).collect()
}

/// Whether every shape that fits `narrow` has, element for element, a place in `wide`.
fn covers(wide: &TensorSpec, narrow: &TensorSpec) -> bool {
    let by_dims = |wide: &[Dim]| {
        narrow.dims().is_some_and(|dims| {
            dims.len() == wide.len() && wide.iter().zip(dims).all(|(w, n)| w.size().is_none() || w == n)
        })
    };
    let by_size = wide.shape().zip(narrow.shape()).is_some_and(|(a, b)| without_units(a) == without_units(b));
    by_size || wide.dims().is_none_or(by_dims)
}

/// The model's channels and the elements in each, if moving the channels to the end gives the device's shape, and
/// changes the order of the elements.
fn channels_to_move(model: &TensorSpec, device: &TensorSpec) -> Option<(usize, usize)> {
    let (&[batch, channels, ref plane @ ..], wanted) = (model.shape()?, device.shape()?) else { return None };
    let moved = [&[batch], plane, &[channels]].concat();
    let plane = plane.iter().product();
    let may_differ = device.is_channels_last() && !model.is_channels_last() && channels > 1 && plane > 1;
    (may_differ && without_units(&moved) == without_units(wanted)).then_some((channels, plane))
}

/// `None` if they cannot be the same tensor. Fails if they could be so in two ways.
pub(super) fn adapter(
    flow: Flow,
    model: &TensorSpec,
    device: &TensorSpec,
    layout: Option<Layout>,
) -> Result<Option<Adapter>> {
    let is_alike = model.dtype() == device.dtype() && model.quantization() == device.quantization();
    let quantization = device.quantization().filter(|_| model.dtype() == DType::F32);
    // An ONNX file does not say what its integers stand for.
    let is_raw = model.dtype() == device.dtype() && (model.quantization().is_none() || device.quantization().is_none());
    if !is_alike && !is_raw && quantization.is_none() {
        return Ok(None);
    }
    let fits_as_it_is = covers(device, model) || flow == Flow::Output && covers(model, device);
    let moved = match (fits_as_it_is, channels_to_move(model, device), layout) {
        (false, None, _) => return Ok(None),
        (true, Some(_), None) => bail!(
            BadModel,
            "{:?} is {}, so its channels could be first or last: set model_layout to nchw or nhwc",
            model.name(),
            model.dims_text()
        ),
        (true, _, Some(Layout::ChannelsLast)) => None,
        (_, moved, _) => moved,
    };
    if quantization.is_none() && moved.is_none() {
        let other_shape =
            model.shape().filter(|shape| flow == Flow::Output && device.shape().is_some_and(|own| own != *shape));
        return Ok(Some(other_shape.map(Shape::new).transpose()?.map_or(Adapter::Plain, Adapter::Reshape)));
    }
    let (target, transposed) = match flow {
        Flow::Input => (device, moved),
        Flow::Output => (model, moved.map(|(channels, plane)| (plane, channels))),
    };
    let Some(shape) = target.shape().or(device.shape()).filter(|_| target.dtype() != DType::String) else {
        return Ok(None);
    };
    Ok(Some(Adapter::Convert(Conversion {
        dtype: target.dtype(),
        shape: Shape::new(shape)?,
        quantization,
        transposed,
    })))
}

/// The same tensors, with `float32` for those that are quantised.
pub(crate) fn dequantized(signature: &Signature) -> Signature {
    let as_floats = |spec: &TensorSpec| match spec.shape().filter(|_| spec.quantization().is_some()) {
        Some(shape) if spec.is_channels_last() => {
            TensorSpec::fixed(spec.name(), DType::F32, shape).with_channels_last()
        }
        Some(shape) => TensorSpec::fixed(spec.name(), DType::F32, shape),
        None => spec.clone(),
    };
    Signature {
        inputs: signature.inputs.iter().map(as_floats).collect(),
        outputs: signature.outputs.iter().map(as_floats).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use infermux_types::Quantization;

    fn card(shape: &[usize], scale: f32) -> TensorSpec {
        TensorSpec::fixed("x", DType::I8, shape)
            .with_quantization(Quantization { scale, zero_point: 0 })
            .with_channels_last()
    }

    fn transposed(
        flow: Flow,
        model: &[usize],
        device: &[usize],
        layout: Option<Layout>,
    ) -> Result<Option<(usize, usize)>> {
        match adapter(flow, &TensorSpec::fixed("x", DType::F32, model), &card(device, 0.5), layout)? {
            Some(Adapter::Convert(conversion)) => Ok(conversion.transposed),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn channels_move_only_when_the_shapes_say_so() {
        assert_eq!(transposed(Flow::Input, &[1, 3, 4, 5], &[1, 4, 5, 3], None), Ok(Some((3, 20))));
        assert_eq!(transposed(Flow::Output, &[1, 3, 4, 5], &[1, 4, 5, 3], None), Ok(Some((20, 3))));
        assert_eq!(transposed(Flow::Input, &[1, 4, 5, 3], &[1, 4, 5, 3], None), Ok(None));
        assert_eq!(transposed(Flow::Input, &[1, 1, 28, 28], &[1, 28, 28, 1], None), Ok(None));
        assert_eq!(transposed(Flow::Output, &[1, 10], &[1, 1, 1, 10], None), Ok(None));
    }

    #[test]
    fn a_shape_that_fits_both_ways_is_never_guessed_at() {
        let cube = |layout| transposed(Flow::Input, &[1, 4, 4, 4], &[1, 4, 4, 4], layout);
        assert!(cube(None).unwrap_err().to_string().contains("model_layout"));
        assert_eq!(cube(Some(Layout::ChannelsFirst)), Ok(Some((4, 16))));
        assert_eq!(cube(Some(Layout::ChannelsLast)), Ok(None));
    }

    #[test]
    fn integers_at_another_scale_are_another_tensor() {
        let between = |scale| adapter(Flow::Input, &card(&[1, 4, 4, 4], 0.5), &card(&[1, 4, 4, 4], scale), None);
        assert_eq!((between(0.5), between(0.25)), (Ok(Some(Adapter::Plain)), Ok(None)));
    }
}
