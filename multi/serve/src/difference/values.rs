//! A tensor, or some of its rows, as numbers.

use half::{bf16, f16};
use infermux_runtime::Tensor;
use infermux_types::DType;

#[derive(Clone, Copy)]
pub(crate) struct Values<'a> {
    pub(crate) dtype: DType,
    pub(crate) shape: &'a [usize],
    pub(crate) bytes: &'a [u8],
}

impl<'a> Values<'a> {
    pub(crate) fn of(tensor: &'a Tensor) -> Self {
        Self { dtype: tensor.dtype(), shape: tensor.shape(), bytes: tensor.bytes() }
    }

    pub(super) fn len(self) -> usize {
        self.shape.iter().product()
    }

    /// `None` for what is not made of numbers.
    pub(super) fn numbers(self) -> Option<impl Iterator<Item = f64> + 'a> {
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

    pub(crate) fn are_all_equal(self) -> bool {
        let mut numbers = self.numbers().into_iter().flatten();
        numbers.next().is_some_and(|first| numbers.all(|other| other == first))
    }

    /// The root mean square, in which NaN and the infinities count as 0.
    pub(crate) fn size(self) -> f64 {
        let squares = self.numbers().into_iter().flatten().map(|value| value * value);
        (squares.filter(|square| square.is_finite()).sum::<f64>() / self.len().max(1) as f64).sqrt()
    }
}
