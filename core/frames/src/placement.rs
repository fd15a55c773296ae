//! Where a frame lands in an input.

use crate::preprocess::{Preprocess, Resize};

/// Where a frame lay in an input: `input = frame * scale + offset`, in pixels. Each pair is across, and then down.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Placement {
    /// How many of the input's pixels one of the frame's became.
    pub scale: [f64; 2],
    /// Where the frame's top left corner was. It is negative for a crop.
    pub offset: [f64; 2],
    /// The frame's width and height.
    pub frame: [usize; 2],
    /// The input's.
    pub input: [usize; 2],
}

impl Placement {
    /// The sizes are rounded as torchvision rounds them for a crop, and as Ultralytics does for a letterbox.
    pub(crate) fn new(preprocess: &Preprocess, frame: [usize; 2], input: [usize; 2]) -> Self {
        let (from, to) = (frame.map(|side| side as f64), input.map(|side| side as f64));
        let [across, down] = [0, 1].map(|axis| to[axis] / from[axis]);
        let [(width, left), (height, top)] = [0, 1].map(|axis| match preprocess.resize {
            Resize::Stretch => (to[axis], 0.0),
            Resize::Letterbox => {
                let scaled = (from[axis] * across.min(down)).round_ties_even().clamp(1.0, to[axis]);
                (scaled, ((to[axis] - scaled) / 2.0).floor())
            }
            Resize::Crop => {
                let scaled = (from[axis] * across.max(down) * preprocess.zoom + 1e-6).floor().max(to[axis]);
                (scaled, 0.0 - ((scaled - to[axis]) / 2.0).round_ties_even())
            }
        });
        Self { scale: [width / from[0], height / from[1]], offset: [left, top], frame, input }
    }

    /// Gives the input, along one axis, the least multiple of `stride` that holds the frame, which stays in the middle.
    pub(crate) fn pad(&mut self, axis: usize, stride: usize) {
        let scaled = (self.frame[axis] as f64 * self.scale[axis]).round() as usize;
        self.input[axis] = scaled.next_multiple_of(stride);
        self.offset[axis] = ((self.input[axis] - scaled) / 2) as f64;
    }

    /// A box of the input, as left, top, right and bottom, in the frame's pixels. It is cut off at the frame's edges.
    pub fn to_frame(&self, edges: [f32; 4]) -> [f32; 4] {
        std::array::from_fn(|edge| {
            let axis = edge % 2;
            ((f64::from(edges[edge]) - self.offset[axis]) / self.scale[axis]).clamp(0.0, self.frame[axis] as f64) as f32
        })
    }
}
