//! A tensor, or some of its rows, as numbers.

use half::{bf16, f16};
use infermux_runtime::Tensor;
use infermux_types::DType;

/// A view of a tensor, or of some of its rows.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    /// The type of its elements.
    pub dtype: DType,
    /// Its sizes.
    pub shape: &'a [usize],
    /// Its elements, in the machine's byte order.
    pub bytes: &'a [u8],
}

impl<'a> Values<'a> {
    /// The whole of a tensor.
    pub fn of(tensor: &'a Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape(), bytes: tensor.bytes() }
    }

    /// How many elements it has.
    pub fn count(self) -> usize {
        self.shape.iter().product()
    }

    /// `None` for what is not made of numbers.
    pub fn numbers(self) -> Option<impl Iterator<Item = f64> + 'a> {
        macro_rules! read {
            ($type:ty $(, $method:ident)?) => {
                |bytes| <$type>::from_ne_bytes(bytes.try_into().expect("it is one element"))$(.$method())? as f64
            };
        }
        let read: fn(&[u8]) -> f64 = match self.dtype {
            DType::F16 => read!(f16, to_f32),
            DType::BF16 => read!(bf16, to_f32),
            DType::F32 => read!(f32),
            DType::F64 => read!(f64),
            DType::I8 => read!(i8),
            DType::I16 => read!(i16),
            DType::I32 => read!(i32),
            DType::I64 => read!(i64),
            DType::U8 | DType::Bool => read!(u8),
            DType::U16 => read!(u16),
            DType::U32 => read!(u32),
            DType::U64 => read!(u64),
            _ => return None,
        };
        Some(self.bytes.chunks_exact(self.dtype.size()).map(read))
    }

    /// One element, if it is of a type that `f64` cannot hold exactly.
    #[inline]
    pub(crate) fn wide_integer(self, index: usize) -> Option<i128> {
        let bytes = || self.bytes.as_chunks().0[index];
        match self.dtype {
            DType::I64 => Some(i64::from_ne_bytes(bytes()).into()),
            DType::U64 => Some(u64::from_ne_bytes(bytes()).into()),
            _ => None,
        }
    }

    /// Whether it is one number, repeated.
    pub fn are_all_equal(self) -> bool {
        let mut numbers = self.numbers().into_iter().flatten();
        numbers.next().is_some_and(|first| numbers.all(|other| other == first))
    }

    /// The root mean square, in which NaN and the infinities count as 0.
    pub fn size(self) -> f64 {
        let squares = self.numbers().into_iter().flatten().map(|value| value * value);
        // `sum` starts from -0, and dividing by that would make an infinite difference negative.
        let total = squares.filter(|square| square.is_finite()).fold(0.0, |total, square| total + square);
        (total / self.count().max(1) as f64).sqrt()
    }
}
