use crate::{DType, Shape};
use serde::{Deserialize, Serialize};
use std::fmt;

/// The shape in which an input that has a default in the model's file comes, when the request leaves it out.
pub const LEFT_OUT: [usize; crate::MAX_RANK] = [0; crate::MAX_RANK];

/// One dimension of a model's input or output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Dim {
    /// Always this size.
    Fixed(usize),
    /// Any size. It holds the model's name for the dimension, which may be empty.
    Dynamic(String),
}

impl Dim {
    /// The size, if it is fixed.
    #[inline]
    pub fn size(&self) -> Option<usize> {
        match self {
            Self::Fixed(size) => Some(*size),
            Self::Dynamic(_) => None,
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Dynamic(name) => f.write_str(if name.is_empty() { "?" } else { name }),
        }
    }
}

/// How 8-bit integers stand for real numbers: each for `(element - zero_point) * scale`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quantization {
    /// The real step from one integer to the next.
    pub scale: f32,
    /// The integer that stands for 0.
    pub zero_point: i32,
}

/// One input or output, as a model declares it. It prints as `float32 [batch, 3, 224, 224]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorSpec {
    name: String,
    dtype: DType,
    dims: Option<Vec<Dim>>,
    fixed: Option<Shape>,
    quantization: Option<Quantization>,
    channels_last: bool,
}

impl TensorSpec {
    /// A tensor with these dimensions; `None` leaves even their number open.
    pub fn new(name: impl Into<String>, dtype: DType, dims: Option<Vec<Dim>>) -> Self {
        let sizes = dims.as_ref().and_then(|dims| dims.iter().map(Dim::size).collect::<Option<Vec<_>>>());
        let fixed = sizes.and_then(|sizes| Shape::new(&sizes).ok());
        Self { name: name.into(), dtype, dims, fixed, quantization: None, channels_last: false }
    }

    /// A tensor of one shape.
    pub fn fixed(name: impl Into<String>, dtype: DType, shape: &[usize]) -> Self {
        Self::new(name, dtype, Some(shape.iter().copied().map(Dim::Fixed).collect()))
    }

    /// The same, with 8-bit integers that stand for real numbers. A model that has floats is converted to it.
    #[must_use]
    pub fn with_quantization(self, quantization: Quantization) -> Self {
        Self { quantization: Some(quantization), ..self }
    }

    /// The same, with its channels in its last dimension. A model that has them in its second is reordered to it.
    #[must_use]
    pub fn with_channels_last(self) -> Self {
        Self { channels_last: true, ..self }
    }

    /// What its integers stand for, if it is quantised.
    pub fn quantization(&self) -> Option<Quantization> {
        self.quantization
    }

    /// Whether it is known to have its channels in its last dimension.
    pub fn is_channels_last(&self) -> bool {
        self.channels_last
    }

    /// Its name in the model.
    #[inline]
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its dimensions, unless the model leaves even their number open.
    pub fn dims(&self) -> Option<&[Dim]> {
        self.dims.as_deref()
    }

    /// Its shape, if no dimension is dynamic.
    #[inline]
    pub fn shape(&self) -> Option<&[usize]> {
        self.fixed.as_deref()
    }

    /// Whether a tensor of this shape fits.
    #[inline]
    pub fn accepts(&self, shape: &[usize]) -> bool {
        self.dims.as_ref().is_none_or(|dims| {
            dims.len() == shape.len() && dims.iter().zip(shape).all(|(dim, &size)| dim.size().is_none_or(|d| d == size))
        })
    }

    /// The dimensions as people read them: `[batch, 3, 224, 224]`.
    pub fn dims_text(&self) -> String {
        match &self.dims {
            Some(dims) => format!("[{}]", crate::text::list(dims)),
            None => "[...]".into(),
        }
    }
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.dtype, self.dims_text())?;
        match self.quantization {
            Some(Quantization { scale, zero_point: 0 }) => write!(f, " at scale {scale}"),
            Some(Quantization { scale, zero_point }) => write!(f, " at scale {scale} from {zero_point}"),
            None => Ok(()),
        }
    }
}

/// A model's inputs and outputs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    /// What a request supplies.
    pub inputs: Vec<TensorSpec>,
    /// What it gets back.
    pub outputs: Vec<TensorSpec>,
}
