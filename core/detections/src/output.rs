//! An output in the device's own type, and one picture's part of it as real numbers.

use bytemuck::Pod;
use half::{bf16, f16};
use infermux_types::{DType, Quantization, Result, bail};
use multiversion::multiversion;
use std::borrow::Cow;
use std::fmt;

/// What `float16`, or an approximate sigmoid, may be off by.
const ROUNDING: f32 = 0.01;
const COARSEST_SCORES: f32 = 0.05;

/// One of a detector's outputs, where it lies.
#[derive(Clone, Copy)]
pub struct DetectorOutput<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: &'a [u8],
    quantization: Option<Quantization>,
}

impl<'a> DetectorOutput<'a> {
    /// `quantization` says what its integers stand for. It fails unless `bytes` are aligned, and as many as the shape needs.
    pub fn new(dtype: DType, shape: &'a [usize], bytes: &'a [u8], quantization: Option<Quantization>) -> Result<Self> {
        let output = Self { dtype, shape, bytes, quantization: quantization.filter(|_| !dtype.is_float()) };
        let needed = shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size));
        let is_aligned = bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(dtype.size());
        if output.has_numbers() && !(needed == Some(bytes.len()) && is_aligned) {
            bail!(BadRequest, "{} bytes are the wrong size for an output of {output}, or are not aligned", bytes.len());
        }
        Ok(output)
    }

    fn has_numbers(&self) -> bool {
        !matches!(self.dtype, DType::String | DType::Nested | DType::Bool)
    }

    /// Its numbers of pictures, rows and columns, if it is a table or a batch of tables.
    pub(crate) fn sizes(&self) -> Option<[usize; 3]> {
        match *self.shape {
            _ if !self.has_numbers() => None,
            [rows, columns] => Some([1, rows, columns]),
            [pictures, rows, columns] => Some([pictures, rows, columns]),
            _ => None,
        }
    }

    /// It is a copy unless the output is `float32`.
    pub(crate) fn table(&self, picture: usize) -> Result<Table<'a>, String> {
        let Some([_, rows, columns]) = self.sizes().filter(|[pictures, ..]| picture < *pictures) else {
            return Err(format!("{self} has no picture {picture}"));
        };
        let length = rows * columns * self.dtype.size();
        let bytes = &self.bytes[picture * length..][..length];
        let steps = self.quantization.unwrap_or(Quantization { scale: 1.0, zero_point: 0 });
        let values = match self.dtype {
            _ if bytes.is_empty() => Cow::default(),
            DType::F32 => Cow::Borrowed(bytemuck::cast_slice(bytes)),
            DType::F16 => converted(bytes, f16::to_f32),
            DType::BF16 => converted(bytes, bf16::to_f32),
            DType::F64 => converted(bytes, |value: f64| value as f32),
            _ if self.quantization.is_none() => {
                return Err("it holds integers whose scale is not known: dequantise them first".into());
            }
            DType::I8 => dequantized::<i8>(bytes, steps),
            DType::U8 => dequantized::<u8>(bytes, steps),
            DType::I16 => dequantized::<i16>(bytes, steps),
            DType::U16 => dequantized::<u16>(bytes, steps),
            other => return Err(format!("quantised {other} is not supported")),
        };
        let slack = self.quantization.map_or(ROUNDING, |steps| steps.scale.max(ROUNDING));
        Ok(Table { values, rows, columns, slack, is_quantized: self.quantization.is_some() })
    }
}

fn converted<T: Pod>(bytes: &[u8], convert: impl Fn(T) -> f32) -> Cow<'static, [f32]> {
    bytemuck::cast_slice(bytes).iter().map(|&value| convert(value)).collect()
}

#[multiversion(targets("x86_64+avx2"))]
fn dequantized<T: Pod + Into<f32>>(bytes: &[u8], steps: Quantization) -> Cow<'static, [f32]> {
    converted(bytes, |level: T| (level.into() - steps.zero_point as f32) * steps.scale)
}

impl fmt::Display for DetectorOutput<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape)
    }
}

/// One picture's part of an output, row after row.
pub(crate) struct Table<'a> {
    pub(crate) values: Cow<'a, [f32]>,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// How far rounding may have moved a score or a class.
    pub(crate) slack: f32,
    pub(crate) is_quantized: bool,
}

impl Table<'_> {
    pub(crate) fn each_row(&self) -> impl Iterator<Item = &[f32]> + Clone {
        self.values.chunks_exact(self.columns.max(1))
    }

    /// Exporters that quantise pixels and scores as one tensor round every score to 0.
    pub(crate) fn check_steps(&self) -> Result<(), String> {
        if self.slack <= COARSEST_SCORES {
            return Ok(());
        }
        Err(format!(
            "it is quantised in steps of {}, too coarse for scores: export its last layer as floats",
            self.slack
        ))
    }

    pub(crate) fn check_scores(&self, scores: &[f32]) -> Result<(), String> {
        let range = -self.slack..=1.0 + self.slack;
        match scores.iter().find(|score| !range.contains(*score)) {
            Some(score) => Err(format!("a score would be {score}, and scores lie from 0 to 1")),
            None => Ok(()),
        }
    }
}
