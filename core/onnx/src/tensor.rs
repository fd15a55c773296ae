//! The constant tensors of an ONNX file.

use crate::proto::{SparseTensor, Tensor};
use half::{bf16, f16};
use infermux_sdk::glue::abi::ElementType;
use infermux_sdk::{DType, Result, Shape, error};

/// The type that ONNX gives this number.
pub fn dtype_of(code: impl TryInto<u32>) -> Option<DType> {
    DType::from_abi(ElementType(code.try_into().ok()?)).filter(|&dtype| dtype != DType::Nested)
}

/// ONNX's number for a type.
pub fn code_of(dtype: DType) -> i32 {
    dtype.to_abi().0 as i32
}

/// Calls `visit` with each element of a dense tensor. An integer beyond 53 bits is rounded.
#[inline]
pub fn each_number(dtype: DType, bytes: &[u8], mut visit: impl FnMut(f64)) {
    macro_rules! each {
        ($type:ty, $convert:expr) => {
            bytes.as_chunks().0.iter().for_each(|&chunk| visit($convert(<$type>::from_le_bytes(chunk))))
        };
    }
    match dtype {
        DType::F16 => each!(f16, f16::to_f64),
        DType::BF16 => each!(bf16, bf16::to_f64),
        DType::F32 => each!(f32, f64::from),
        DType::F64 => each!(f64, f64::from),
        DType::I8 => each!(i8, f64::from),
        DType::I16 => each!(i16, f64::from),
        DType::I32 => each!(i32, f64::from),
        DType::I64 => each!(i64, |x| x as f64),
        DType::U8 | DType::Bool => each!(u8, f64::from),
        DType::U16 => each!(u16, f64::from),
        DType::U32 => each!(u32, f64::from),
        DType::U64 => each!(u64, |x| x as f64),
        _ => {}
    }
}

impl Tensor {
    /// One of `float32`.
    pub fn of_floats(dims: &[i64], floats: Vec<f32>) -> Self {
        Self { dims: dims.into(), element: code_of(DType::F32), floats, ..Self::default() }
    }

    /// One of `int64`.
    pub fn of_integers(dims: &[i64], int64s: Vec<i64>) -> Self {
        Self { dims: dims.into(), element: code_of(DType::I64), int64s, ..Self::default() }
    }

    /// `None` for a type that infermux does not have.
    pub fn dtype(&self) -> Option<DType> {
        dtype_of(self.element)
    }

    /// Its elements as they would lie in memory, in whichever field the file has them.
    pub fn bytes(&self) -> prost::bytes::Bytes {
        let size = self.dtype().map_or(1, DType::size);
        let narrowed = |wide: u64| wide.to_le_bytes().into_iter().take(size);
        self.raw.clone().unwrap_or_else(|| {
            let floats = self.floats.iter().flat_map(|x| x.to_le_bytes());
            let doubles = self.doubles.iter().flat_map(|x| x.to_le_bytes());
            let signed = self.int32s.iter().map(|&x| x.into()).chain(self.int64s.iter().copied());
            let integers = signed.map(|x: i64| x as u64).chain(self.uint64s.iter().copied());
            floats.chain(doubles).chain(integers.flat_map(narrowed)).collect()
        })
    }

    /// Its elements. An integer beyond 53 bits is rounded.
    pub fn numbers(&self) -> Vec<f64> {
        let mut numbers = Vec::new();
        self.dtype().inspect(|&dtype| each_number(dtype, &self.bytes(), |number| numbers.push(number)));
        numbers
    }
}

impl SparseTensor {
    /// The same tensor, with its zeroes written out.
    pub(crate) fn to_dense(&self) -> Result<Tensor> {
        let values = self.values.clone().unwrap_or_default();
        let damaged = || error!(Unsupported, "the sparse tensor {:?} cannot be read", values.name);
        let dtype = values.dtype().filter(|&dtype| dtype != DType::String).ok_or_else(damaged)?;
        let shape = Shape::new(&Vec::from_iter(self.dims.iter().map(|&size| size as usize))).map_err(|_| damaged())?;
        let mut dense = vec![0; shape.bytes(dtype).map_err(|_| damaged())?];
        let indices = self.indices.clone().unwrap_or_default();
        // Each value has its place in the whole, or one along each axis.
        let sizes = if indices.dims.len() == 2 && !shape.is_empty() { shape.to_vec() } else { vec![shape.elements()] };
        for (place, value) in indices.numbers().chunks(sizes.len()).zip(values.bytes().chunks_exact(dtype.size())) {
            let step = |at: usize, (&index, &size): (&f64, &usize)| {
                (0.0..size as f64).contains(&index).then(|| at * size + index as usize)
            };
            let at = place.iter().zip(&sizes).try_fold(0, step).ok_or_else(damaged)?;
            dense[at * value.len()..][..value.len()].copy_from_slice(value);
        }
        let (name, element) = (values.name.clone(), values.element);
        Ok(Tensor { name, element, dims: self.dims.clone(), raw: Some(dense.into()), ..Tensor::default() })
    }
}
