//! How far one answer is from another.

use half::{bf16, f16};
use infermux_types::DType;

/// What an engine's other order of adding up explains, as a share of an answer's norm.
const ROUNDING: f64 = 1e-4;
const ROUNDING_IN_LOW_PRECISION: f64 = 1e-2;

fn of_numbers<const SIZE: usize>(ours: &[u8], reference: &[u8], read: fn([u8; SIZE]) -> f64) -> f64 {
    let pairs = || ours.as_chunks().0.iter().zip(reference.as_chunks().0).map(|(&a, &b)| (read(a), read(b)));
    let differing = pairs().filter(|(a, b)| a != b && !(a.is_nan() && b.is_nan()));
    let difference: f64 = differing.map(|(a, b)| (a - b).powi(2)).sum();
    let norm: f64 = pairs().map(|(_, b)| b * b).filter(|square| square.is_finite()).sum();
    let share = if difference == 0.0 { 0.0 } else { (difference / norm).sqrt() };
    if share.is_nan() { f64::INFINITY } else { share }
}

/// As a share of the reference's norm. It is infinite where that says nothing, as for strings or a stray NaN.
pub(crate) fn between(dtype: DType, ours: &[u8], reference: &[u8]) -> f64 {
    macro_rules! of {
        ($type:ty) => {
            of_numbers(ours, reference, |bytes| <$type>::from_ne_bytes(bytes) as f64)
        };
    }
    match dtype {
        _ if ours == reference => 0.0,
        DType::F16 => of_numbers(ours, reference, |bytes| f16::from_ne_bytes(bytes).into()),
        DType::BF16 => of_numbers(ours, reference, |bytes| bf16::from_ne_bytes(bytes).into()),
        DType::F32 => of!(f32),
        DType::F64 => of_numbers(ours, reference, f64::from_ne_bytes),
        DType::I8 => of!(i8),
        DType::I16 => of!(i16),
        DType::I32 => of!(i32),
        DType::U8 | DType::Bool => of!(u8),
        DType::U16 => of!(u16),
        DType::U32 => of!(u32),
        // Large ones that differ may be one float.
        DType::I64 => of!(i64).max(f64::MIN_POSITIVE),
        DType::U64 => of!(u64).max(f64::MIN_POSITIVE),
        _ => f64::INFINITY,
    }
}

/// The largest difference that is no difference in the computation.
pub(crate) fn from_rounding(dtype: DType, is_low_precision: bool) -> f64 {
    match dtype {
        DType::F32 | DType::F64 if !is_low_precision => ROUNDING,
        _ if dtype.is_float() => ROUNDING_IN_LOW_PRECISION,
        _ => 0.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats(ours: [f32; 2], reference: [f32; 2]) -> f64 {
        between(DType::F32, ours.map(f32::to_ne_bytes).as_flattened(), reference.map(f32::to_ne_bytes).as_flattened())
    }

    #[test]
    fn only_what_the_reference_has_too_is_no_difference() {
        assert_eq!(floats([3.0, 5.0], [3.0, 4.0]), 0.2);
        assert_eq!(floats([f32::NAN, -0.0], [-f32::NAN, 0.0]), 0.0);
        assert_eq!(floats([f32::INFINITY, 1.0], [f32::INFINITY, 2.0]), 0.5);
        for ours in [[f32::NAN, 0.0], [f32::INFINITY, 0.0], [1e-9, 0.0]] {
            assert_eq!(floats(ours, [0.0, 0.0]), f64::INFINITY);
        }
        let [large, next] = [i64::MAX, i64::MAX - 1].map(i64::to_ne_bytes);
        assert!(between(DType::I64, &large, &next) > from_rounding(DType::I64, true));
    }
}
