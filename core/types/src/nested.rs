//! Sequences and maps, as the bytes of a tensor of [`DType::Nested`]. `ElementType::NESTED` gives their layout.

use crate::{DType, Result, Shape, error};
use infermux_abi::ElementType;

const NOTHING: u64 = 0;
const TENSOR: u64 = 1;
const SEQUENCE: u64 = 2;
const MAP: u64 = 3;
const MAX_DEPTH: usize = 32;

/// An output that is not one tensor, such as the scores of a scikit-learn classifier.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Nested<T> {
    /// An optional value that is absent.
    Nothing,
    /// A tensor.
    Tensor(T),
    /// Values in order.
    Sequence(Vec<Nested<T>>),
    /// The keys, and as many values.
    Map(T, T),
}

/// Writes the values of one such tensor, outermost first.
#[derive(Default)]
pub struct NestedWriter(pub Vec<u8>);

impl NestedWriter {
    fn numbers(&mut self, numbers: impl IntoIterator<Item = u64>) {
        self.0.extend(numbers.into_iter().flat_map(u64::to_ne_bytes));
    }

    /// An optional value that is absent.
    pub fn nothing(&mut self) {
        self.numbers([NOTHING]);
    }

    /// This many values must follow.
    pub fn sequence(&mut self, length: usize) {
        self.numbers([SEQUENCE, length as u64]);
    }

    /// Two tensors must follow.
    pub fn map(&mut self) {
        self.numbers([MAP]);
    }

    /// A whole tensor.
    pub fn tensor(&mut self, dtype: DType, shape: &[usize], bytes: &[u8]) {
        self.numbers([TENSOR, dtype.to_abi().0.into(), shape.len() as u64]);
        self.numbers(shape.iter().chain([&bytes.len()]).map(|&size| size as u64));
        self.0.extend(bytes);
        self.0.resize(self.0.len().next_multiple_of(8), 0);
    }
}

struct Reader<'a, F> {
    rest: &'a [u8],
    make: F,
}

impl<T, F: Fn(DType, &[usize], &[u8]) -> Result<T>> Reader<'_, F> {
    fn number(&mut self) -> Option<u64> {
        Some(u64::from_ne_bytes(self.rest.split_off(..8)?.try_into().ok()?))
    }

    fn tensor(&mut self) -> Option<T> {
        let dtype = DType::from_abi(ElementType(self.number()?.try_into().ok()?))?;
        let sizes: Option<Vec<_>> = (0..self.number()?).map(|_| Some(self.number()? as usize)).collect();
        let length = self.number()? as usize;
        let bytes = self.rest.split_off(..length.checked_next_multiple_of(8)?)?;
        (self.make)(dtype, &Shape::new(&sizes?).ok()?, &bytes[..length]).ok()
    }

    fn value(&mut self, depth: usize) -> Option<Nested<T>> {
        Some(match self.number().filter(|_| depth < MAX_DEPTH)? {
            NOTHING => Nested::Nothing,
            TENSOR => Nested::Tensor(self.tensor()?),
            SEQUENCE => Nested::Sequence((0..self.number()?).map(|_| self.value(depth + 1)).collect::<Option<_>>()?),
            MAP => match (self.value(depth + 1)?, self.value(depth + 1)?) {
                (Nested::Tensor(keys), Nested::Tensor(values)) => Nested::Map(keys, values),
                _ => return None,
            },
            _ => return None,
        })
    }
}

impl<T> Nested<T> {
    /// `make` gets the type, the shape and the bytes of each tensor.
    #[doc(hidden)]
    pub fn read(bytes: &[u8], make: impl Fn(DType, &[usize], &[u8]) -> Result<T>) -> Result<Self> {
        Reader { rest: bytes, make }
            .value(0)
            .ok_or_else(|| error!(BadRequest, "the bytes are not a valid sequence or map"))
    }
}
