//! A box, and the units that it may come in.

/// A width and a height, in pixels.
pub(crate) type Size = [usize; 2];

/// A box in shares of the picture may reach a little past its edge. No box in pixels is this small.
pub(crate) const LARGEST_SHARE: f32 = 1.5;

pub(crate) const NO_SIZE: &str = "decoding needs the size of the model's input, which is not known: give the size";

/// One object that a detector found.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Detection {
    /// Left, top, right and bottom, in pixels.
    pub edges: [f32; 4],
    /// How sure the model is, from 0 to 1.
    pub score: f32,
    /// The index of its class, from 0.
    pub class: usize,
}

impl Detection {
    pub(crate) fn from_centre([x, y, width, height]: [f32; 4], score: f32, class: usize) -> Self {
        Self { edges: [x - width / 2.0, y - height / 2.0, x + width / 2.0, y + height / 2.0], score, class }
    }
}

/// From shares of the input to its pixels.
pub(crate) fn to_pixels(mut found: Vec<Detection>, input: Option<Size>) -> Result<Vec<Detection>, String> {
    for Detection { edges, .. } in &mut found {
        let size = input.ok_or_else(|| format!("the boxes are normalised to 0 to 1, so {NO_SIZE}"))?;
        *edges = std::array::from_fn(|edge| edges[edge] * size[edge % 2] as f32);
    }
    Ok(found)
}

/// The first of the highest scores, and its index.
pub(crate) fn best_class(scores: impl Iterator<Item = f32>) -> (usize, f32) {
    scores.enumerate().fold((0, f32::NEG_INFINITY), |best, next| if next.1 > best.1 { next } else { best })
}
