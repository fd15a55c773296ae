//! What is known of a tensor before any request.

use crate::proto::Tensor;
use crate::tensor::each_number;
use infermux_sdk::DType;

/// No more of a constant is kept, since only shapes, axes and scalars are looked at.
const MAX_KEPT: i64 = 64;

/// The values that a tensor may hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range {
    /// The least, which may be infinite.
    pub low: f64,
    /// The most, likewise.
    pub high: f64,
    /// Whether NaN is among them.
    pub has_nan: bool,
}

impl Range {
    /// Nothing is known.
    pub const ANY: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY, has_nan: true };

    /// With no NaN.
    pub const fn new(low: f64, high: f64) -> Self {
        Self { low, high, has_nan: false }
    }

    /// All that a type can hold.
    pub fn of_type(dtype: DType) -> Self {
        let bits = 8 * dtype.size() as i32;
        match dtype {
            DType::Bool => Self::new(0.0, 1.0),
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
                Self::new(-2f64.powi(bits - 1), 2f64.powi(bits - 1) - 1.0)
            }
            DType::U8 | DType::U16 | DType::U32 | DType::U64 => Self::new(0.0, 2f64.powi(bits) - 1.0),
            _ => Self::ANY,
        }
    }

    /// Whether it has all of `other`.
    pub fn holds(self, other: Self) -> bool {
        self.low <= other.low && other.high <= self.high && (self.has_nan || !other.has_nan)
    }

    /// Whether it has this number.
    pub fn has(self, number: f64) -> bool {
        self.low <= number && number <= self.high
    }

    /// Whether it has neither NaN nor an infinity.
    pub fn is_finite(self) -> bool {
        !self.has_nan && self.magnitude().is_finite()
    }

    /// The most that a value is from 0.
    pub fn magnitude(self) -> f64 {
        self.low.abs().max(self.high.abs())
    }

    /// What either has.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high), has_nan: self.has_nan || other.has_nan }
    }

    /// What both have. It is never empty: where they do not meet, no request gets this far.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let within = |bound: f64| bound.max(other.low).min(other.high);
        Self { low: within(self.low), high: within(self.high), has_nan: self.has_nan && other.has_nan }
    }
}

/// How closely engines agree on a tensor's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grade {
    /// To the last bit.
    Exact,
    /// It comes from an elementary function, whose last bit is right where the result is whole.
    Elementary,
    /// Other engines agree, and this one may be a few bits off.
    Approximate,
    /// The same, where it has been `float16`, whose bits are fewer.
    Rough,
    /// It comes from long sums, such as a convolution's. No two engines add in one order, so no last bit is the right one.
    Noisy,
}

/// Whether the engine may hold another value than the tensor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Doubt {
    None,
    /// Of a constant integer that it clamps. That is harmless where it only means "to the end".
    Clamped,
    /// Of a computed integer, which is then far from 0. That is harmless if it is never used.
    Overflowed,
    /// Of a `float64` that it rounds.
    Rounded,
}

/// What is known of one tensor.
#[derive(Clone, Debug)]
pub struct Facts {
    /// The type of its elements.
    pub dtype: Option<DType>,
    /// Its values.
    pub range: Range,
    /// How closely engines agree on them.
    pub grade: Grade,
    /// Its dimensions, if it is a weight.
    pub dims: Option<Vec<i64>>,
    /// It has at least this many dimensions.
    pub least_rank: usize,
    /// Its elements, if it is a small weight.
    pub constant: Option<Vec<f64>>,
    /// Whether it depends on the values of a request, and not only on its shapes.
    pub is_data: bool,
    /// Whether it is the result of floating-point arithmetic.
    pub(super) is_rounded: bool,
    pub(super) doubt: Doubt,
    /// A tensor whose every NaN would show in this one.
    pub(super) shows_nan_of: Option<String>,
    /// A bit for each of the model's inputs that would leave it with no elements, by having none. Or [`EMPTIED_WITHIN`].
    pub(super) emptied_by: u64,
}

/// A tensor can be empty though no input is.
pub(super) const EMPTIED_WITHIN: u64 = 1 << 63;

impl Facts {
    pub(super) const UNKNOWN: Self = Self {
        dtype: None,
        range: Range::ANY,
        grade: Grade::Exact,
        dims: None,
        least_rank: 0,
        constant: None,
        is_data: true,
        is_rounded: false,
        doubt: Doubt::None,
        shows_nan_of: None,
        emptied_by: 0,
    };

    pub(super) fn of_type(dtype: Option<DType>) -> Self {
        Self { dtype, range: dtype.map_or(Range::ANY, Range::of_type), ..Self::UNKNOWN }
    }

    pub(super) fn of_weight(tensor: &Tensor) -> Self {
        let is_small = tensor
            .dims
            .iter()
            .try_fold(1i64, |count, &size| count.checked_mul(size))
            .is_some_and(|count| count <= MAX_KEPT);
        let (dtype, bytes) = (tensor.dtype(), tensor.bytes());
        let range = match dtype {
            Some(DType::F32) if !is_small => range_of_floats(&bytes),
            Some(dtype) => range_of(dtype, &bytes),
            None => Range::ANY,
        };
        let constant = is_small.then(|| tensor.numbers());
        let emptied_by = if tensor.dims.contains(&0) { EMPTIED_WITHIN } else { 0 };
        Self {
            dtype,
            range,
            dims: Some(tensor.dims.clone()),
            least_rank: tensor.dims.len(),
            constant,
            is_data: false,
            emptied_by,
            ..Self::UNKNOWN
        }
    }

    /// Whether its type is a floating-point one.
    pub fn is_float(&self) -> bool {
        self.dtype.is_some_and(DType::is_float)
    }

    /// Whether its type is an integer.
    pub fn is_integer(&self) -> bool {
        self.dtype.is_some_and(|dtype| !dtype.is_float() && !matches!(dtype, DType::Bool | DType::String))
    }

    /// Its value, if it is a constant of one element.
    pub fn scalar(&self) -> Option<f64> {
        self.constant.as_ref().filter(|values| values.len() == 1).map(|values| values[0])
    }
}

/// That of the elements in `bytes`.
pub(super) fn range_of(dtype: DType, bytes: &[u8]) -> Range {
    let mut range = Range::new(f64::INFINITY, f64::NEG_INFINITY);
    each_number(dtype, bytes, |x| range = Range { has_nan: range.has_nan || x.is_nan(), ..range.or(Range::new(x, x)) });
    if range.low > range.high { Range { low: 0.0, high: 0.0, ..range } } else { range }
}

/// A range that holds the `float32` elements in `bytes`, and is as wide on both sides of 0. It is found on vectors.
pub(super) fn range_of_floats(bytes: &[u8]) -> Range {
    // Without its sign, a float's bits are in the order of its size, and NaN comes last.
    let magnitudes = bytes.as_chunks().0.iter().map(|&chunk| i32::from_le_bytes(chunk) & i32::MAX);
    let most = f64::from(f32::from_bits(magnitudes.fold(0, i32::max) as u32));
    if most.is_nan() { Range::ANY } else { Range::new(-most, most) }
}

/// Whether `float32` can hold each `float64` in `bytes` exactly.
pub(super) fn fits_float32(bytes: &[u8]) -> bool {
    bytes.as_chunks().0.iter().map(|&chunk| f64::from_le_bytes(chunk)).all(|x| x.is_nan() || f64::from(x as f32) == x)
}

/// Whether any `float32` in `bytes` is so near 0 that it has fewer bits.
pub(super) fn has_subnormal(bytes: &[u8]) -> bool {
    bytes.as_chunks().0.iter().any(|&chunk| f32::from_le_bytes(chunk).is_subnormal())
}
