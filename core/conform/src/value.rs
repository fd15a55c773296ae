//! The suite's own copies of tensors: inputs to give, and answers to compare.

use crate::stop::{Check, broken};
use half::{bf16, f16};
use infermux_difference::{Margin, Values, measure};
use infermux_types::{DType, Shape, TensorSpec};

/// A device may add in another order from one run to the next.
const TOLERANCE: f64 = 1e-2;

#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    pub(crate) bytes: Vec<u8>,
}

impl Value {
    /// Elements that any model takes: floats that are exact in 16 bits, and wide integers that are valid indices.
    pub(crate) fn random(dtype: DType, shape: Shape, random: &mut fastrand::Rng) -> Check<Self> {
        let mut bytes = Vec::with_capacity(shape.bytes(dtype)?);
        for _ in 0..shape.elements() {
            let real = f32::from(random.i8(-16..16)) / 8.0;
            match dtype {
                DType::F16 => bytes.extend(f16::from_f32(real).to_ne_bytes()),
                DType::BF16 => bytes.extend(bf16::from_f32(real).to_ne_bytes()),
                DType::F32 => bytes.extend(real.to_ne_bytes()),
                DType::F64 => bytes.extend(f64::from(real).to_ne_bytes()),
                DType::I8 | DType::U8 => bytes.push(random.u8(..)),
                DType::String => bytes.extend([random.u8(b'a'..=b'z'), 0]),
                _ => bytes.extend(&random.u64(..2).to_le_bytes()[..dtype.size()]),
            }
        }
        Ok(Self { dtype, shape, bytes })
    }

    /// The same tensor with every bit set: NaN, or -1, or the largest integer.
    pub(crate) fn extreme(&self) -> Self {
        match self.dtype {
            DType::Bool | DType::String => self.clone(),
            _ => Self { bytes: vec![0xff; self.bytes.len()], ..self.clone() },
        }
    }

    pub(crate) fn values(&self) -> Values<'_> {
        Values { dtype: self.dtype, shape: &self.shape, bytes: &self.bytes }
    }

    fn difference(&self, expected: &Self) -> Option<String> {
        if (self.dtype, self.shape, self.bytes.len()) != (expected.dtype, expected.shape, expected.bytes.len()) {
            let describe = |value: &Self| format!("{} {:?} in {} bytes", value.dtype, value.shape, value.bytes.len());
            return Some(format!("is {}, and should be {}", describe(self), describe(expected)));
        }
        if self.bytes == expected.bytes {
            return None;
        }
        if !self.dtype.is_float() {
            let at = first_difference(&self.bytes, &expected.bytes)?;
            return Some(format!(
                "has {:#04x} at byte {at}, and should have {:#04x}",
                self.bytes[at], expected.bytes[at]
            ));
        }
        let (ours, right) = (self.values(), expected.values());
        let largest = right.numbers()?.filter(|x| x.is_finite()).fold(0.0, |largest, x| x.abs().max(largest));
        let at = measure(ours, right, Margin { absolute: TOLERANCE * largest, relative: 0.0 }, 0.0).first_beyond?;
        let (found, wanted) = (ours.numbers()?.nth(at)? as f32, right.numbers()?.nth(at)? as f32);
        Some(format!("has {found:?} at element {at}, and should have {wanted:?}"))
    }
}

pub(crate) fn first_difference(a: &[u8], b: &[u8]) -> Option<usize> {
    if a == b { None } else { a.iter().zip(b).position(|(a, b)| a != b) }
}

pub(crate) fn expect_same(specs: &[TensorSpec], answers: &[Value], expected: &[Value]) -> Check {
    for ((spec, answer), expected) in specs.iter().zip(answers).zip(expected) {
        if let Some(difference) = answer.difference(expected) {
            broken!("output {:?} {difference}", spec.name());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats(elements: [f32; 3]) -> Value {
        Value { dtype: DType::F32, shape: Shape::new(&[3]).unwrap(), bytes: bytemuck::pod_collect_to_vec(&elements) }
    }

    #[test]
    fn floats_may_differ_by_rounding_and_no_more() {
        let expected = floats([100.0, 0.0, f32::INFINITY]);
        assert_eq!(floats([100.01, 0.001, f32::INFINITY]).difference(&expected), None);
        for wrong in [[100.0, 2.0, f32::INFINITY], [100.0, f32::NAN, f32::INFINITY], [100.0, 0.0, 1e30]] {
            assert!(floats(wrong).difference(&expected).is_some(), "{wrong:?}");
        }
    }
}
