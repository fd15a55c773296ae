//! An input that takes frames.

use crate::draw::Drawing;
use crate::frame::{Frame, MAX_PIXELS, Pixels};
use crate::placement::Placement;
use crate::preprocess::{ChannelOrder, Preprocess, Resize};
use crate::sink::{Form, LUMA, Line};
use infermux_types::{DType, Dim, Result, Shape, TensorSpec, bail};

/// Detectors halve a picture five times, and join the levels, so they take only multiples of this.
const DETECTOR_STRIDE: usize = 32;

/// An input, and how it is made from a frame.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    preprocess: Preprocess,
    /// As the application sees the input.
    pub form: Form,
    has_batch: bool,
    channels: usize,
    /// Where they do not follow the frame's.
    width: Option<usize>,
    height: Option<usize>,
}

/// Whether an open dimension's name is one of these letters, or has this word in it.
fn is_named(dim: Option<&Dim>, letters: &[&str], word: &str) -> bool {
    let Some(Dim::Dynamic(name)) = dim else { return false };
    let name = name.to_ascii_lowercase();
    letters.contains(&name.as_str()) || name.contains(word)
}

fn is_channels(dim: Option<&Dim>) -> bool {
    is_named(dim, &["c"], "chan")
}

/// Whether the first of three dimensions counts pictures, so that each is grey and has no dimension for its channel.
fn is_batch_of_grey(dims: &[Dim]) -> bool {
    let [first @ Dim::Dynamic(_), height, width] = dims else { return false };
    let has_sides = height.size().is_some() && width.size().is_some_and(|width| width > 4);
    is_named(Some(first), &["n", "b"], "batch") || has_sides && !is_channels(Some(first))
}

impl Target {
    /// It fails if the input is no image, or cannot hold such values.
    pub fn new(spec: &TensorSpec, mut preprocess: Preprocess) -> Result<Self> {
        preprocess.check()?;
        let (name, dtype, quantization) = (spec.name(), spec.dtype(), spec.quantization());
        let dims = spec.dims().unwrap_or_default();
        let sizes = match dims {
            [batch, a, b, c] if matches!(batch.size(), None | Some(1)) => Some([a, b, c].map(Dim::size)),
            [_, height, width] if is_batch_of_grey(dims) => Some([Some(1), height.size(), width.size()]),
            [a, b, c] => Some([a, b, c].map(Dim::size)),
            _ => None,
        };
        let takes_reals = dtype.is_float() || quantization.is_some();
        let takes_pixels = takes_reals || !matches!(dtype, DType::Bool | DType::String | DType::Nested | DType::I8);
        let (is_planar, channels, height, width) = match sizes.filter(|all| takes_pixels && !all.contains(&Some(0))) {
            Some([Some(channels @ (1 | 3)), height, width]) if !spec.is_channels_last() => {
                (true, channels, height, width)
            }
            Some([height, width, Some(channels @ (1 | 3))]) => (false, channels, height, width),
            // With the channels open, their name or the fixed sides tell where they are. Most models have them first.
            Some([height, width, None]) if height.is_some() || is_channels(dims.last()) => (false, 3, height, width),
            Some([None, height, width]) if dims.len() == 4 || is_channels(dims.first()) => (true, 3, height, width),
            Some([None, ..]) => bail!(
                BadConfig,
                "input {name:?} is {spec}, so its first dimension could be a batch or channels: give the input a fixed shape"
            ),
            _ => bail!(BadConfig, "input {name:?} is {spec}, which is not the shape or type of one image"),
        };
        let scale = *preprocess.scale.get_or_insert(if takes_reals { 1.0 / 255.0 } else { 1.0 });
        if !takes_reals && (scale, preprocess.mean, preprocess.std) != (1.0, [0.0; 3], [1.0; 3]) {
            bail!(BadConfig, "input {name:?} is {dtype}, which takes pixels from 0 to 255: use raw or letterbox");
        }
        let wanted = preprocess.size.or(preprocess.usual_size);
        let [height, width] = [(height, 0), (width, 1)].map(|(fixed, axis)| fixed.or(wanted.map(|size| size[axis])));
        if let Some([high, wide]) = preprocess.size {
            if (height, width) != (Some(high), Some(wide)) {
                bail!(BadConfig, "input {name:?} is {spec}, and cannot be {high} high and {wide} wide");
            }
            if high.saturating_mul(wide) > MAX_PIXELS {
                bail!(
                    BadConfig,
                    "the size is {high} by {wide}, and the limit is {} megapixels",
                    MAX_PIXELS / 1_000_000
                );
            }
        }
        let form = Form { dtype, quantization, is_planar };
        Ok(Self { preprocess, form, has_batch: dims.len() == 4, channels, width, height })
    }

    /// The shape that the input has for this frame, and how to fill it.
    pub fn plan<'a>(&self, frame: &Frame<'a>) -> Result<(Shape, Drawing<'a>)> {
        let Self { preprocess, channels, .. } = *self;
        let input = [self.width.unwrap_or(frame.width), self.height.unwrap_or(frame.height)];
        let mut placement = Placement::new(&preprocess, [frame.width, frame.height], input);
        for (axis, side) in [self.width, self.height].into_iter().enumerate() {
            if side.is_none() && preprocess.resize == Resize::Letterbox {
                placement.pad(axis, DETECTOR_STRIDE);
            }
        }
        let [width, height] = placement.input;
        let shape = if self.form.is_planar { [1, channels, height, width] } else { [1, height, width, channels] };
        let unit = if matches!(frame.pixels, Pixels::Deep { keeps_levels: false, .. }) { 1.0 / 257.0 } else { 1.0 };
        let order = if preprocess.order == ChannelOrder::Bgr { [2, 1, 0] } else { [0, 1, 2] };
        let lines = order.map(|channel| {
            let luma = |rgb: [f64; 3]| rgb.iter().zip(LUMA).map(|(part, weight)| part * weight).sum();
            let [mean, std] =
                [preprocess.mean, preprocess.std].map(|rgb| if channels == 1 { luma(rgb) } else { rgb[channel] });
            Line { slope: (unit * preprocess.scale.unwrap_or(1.0) / std) as f32, start: (0.0 - mean / std) as f32 }
        });
        let drawing = Drawing { frame: *frame, placement, preprocess, channels, lines };
        Ok((Shape::new(&shape[usize::from(!self.has_batch)..])?, drawing))
    }
}
