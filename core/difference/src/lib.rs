//! How far one tensor is from another.
//!
//! The verifier, the check of batches, `infermux compare` and the conformance suite all measure with [`measure`]. Each
//! of them chooses only how much difference it allows.

#![forbid(unsafe_code)]

mod values;

use infermux_types::DType;
pub use values::Values;

/// The share by which right answers from different hardware may differ, since a device may compute in FP16 or INT8 on
/// purpose. Calibrated INT8 was up to 0.15 from FP32 on ResNet-50, and 0.19 on MiniLM.
pub const ACROSS_HARDWARE: f64 = 0.25;

/// How far an element may be from the reference's and still count as equal: `absolute + relative * |reference|`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Margin {
    /// In the tensor's own units.
    pub absolute: f64,
    /// As a share of the reference's element.
    pub relative: f64,
}

/// What separates a tensor from a reference. A figure is infinite where no number would do, as for another shape, other
/// strings or a stray NaN.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Difference {
    /// The norm of the gaps that are beyond the margin, as a share of the reference's size. `int64` holds indices, of
    /// which a near one is no better than a far one, so there it is the share of the elements that differ.
    pub share: f64,
    /// The largest gap between two elements, whatever the margin.
    pub largest: f64,
    /// The largest gap as a share of the reference's element. Beside a zero, the gap itself stands in.
    pub largest_relative: f64,
    /// The index of the first element that is beyond the margin.
    pub first_beyond: Option<usize>,
}

const UNLIKE: Difference =
    Difference { share: f64::INFINITY, largest: f64::INFINITY, largest_relative: f64::INFINITY, first_beyond: Some(0) };

/// Compares element by element. NaN equals NaN, and integers are compared exactly, however large.
///
/// `usual` is the root mean square that this output usually has, or 0. The reference's size counts as at least that, so
/// that an output near zero is not all noise.
pub fn measure(ours: Values, reference: Values, margin: Margin, usual: f64) -> Difference {
    let mut found = Difference::default();
    if ours.dtype != reference.dtype || ours.shape != reference.shape {
        return UNLIKE;
    }
    if ours.bytes == reference.bytes {
        return found;
    }
    let Some((our_numbers, numbers)) = ours.numbers().zip(reference.numbers()) else { return UNLIKE };
    let (mut squares, mut beyond) = (0.0, 0.0);
    for (index, (number, expected)) in our_numbers.zip(numbers).enumerate() {
        let gap = match ours.wide_integer(index).zip(reference.wide_integer(index)) {
            Some((a, b)) => a.abs_diff(b) as f64,
            None if number == expected || number.is_nan() && expected.is_nan() => continue,
            None => (number - expected).abs(),
        };
        let (gap, size) = if gap.is_finite() { (gap, expected.abs()) } else { (f64::INFINITY, 0.0) };
        found.largest = found.largest.max(gap);
        found.largest_relative = found.largest_relative.max(if size > 0.0 { gap / size } else { gap });
        if gap > margin.absolute + margin.relative * size {
            found.first_beyond.get_or_insert(index);
            (squares, beyond) = (squares + gap * gap, beyond + 1.0);
        }
    }
    let count = reference.count() as f64;
    found.share = match found.first_beyond {
        None => 0.0,
        Some(_) if ours.dtype == DType::I64 => beyond / count,
        Some(_) => (squares / count).sqrt() / reference.size().max(usual),
    };
    if found.share.is_nan() { Difference { share: f64::INFINITY, ..found } } else { found }
}

#[cfg(test)]
mod tests {
    use super::*;
    use infermux_runtime::Tensor;
    use infermux_types::Element;

    fn between<T: Element>(ours: &[T], reference: &[T], margin: Margin) -> Difference {
        let [ours, reference] = [ours, reference].map(|it| Tensor::new(&[it.len()], it.to_vec()).unwrap());
        measure(Values::of(&ours), Values::of(&reference), margin, 0.0)
    }

    #[test]
    fn only_gaps_beyond_the_margin_count_towards_the_share() {
        let with = |absolute, relative| between(&[1.5f32, 10.0, 3.0], &[2.0, 8.0, 3.0], Margin { absolute, relative });
        let of = |squares: f64, first_beyond| {
            let share = (squares / 3.0).sqrt() / (77.0f64 / 3.0).sqrt();
            Difference { share, largest: 2.0, largest_relative: 0.25, first_beyond }
        };
        assert_eq!(with(0.0, 0.0), of(4.25, Some(0)));
        assert_eq!(with(0.5, 0.0), of(4.0, Some(1)));
        assert_eq!(with(0.0, 0.25), of(0.0, None));
    }

    #[test]
    fn no_margin_covers_a_stray_nan_or_infinity_or_another_shape() {
        let wide = Margin { absolute: 1e9, relative: 1e9 };
        for (ours, reference) in [(f32::NAN, 1.0), (1.0, f32::NAN), (1.0, f32::INFINITY), (f32::INFINITY, 1.0)] {
            assert_eq!(between(&[ours], &[reference], wide), UNLIKE, "{ours} for {reference}");
        }
        assert_eq!(between(&[1f32], &[1.0, 1.0], wide), UNLIKE);
        assert_eq!(between(&[f32::NAN, -0.0], &[-f32::NAN, 0.0], Margin::default()), Difference::default());
    }

    #[test]
    fn large_integers_are_compared_exactly() {
        let signed = between(&[i64::MAX, 0], &[i64::MAX - 1, 0], Margin::default());
        let unsigned = between(&[u64::MAX], &[u64::MAX - 1], Margin::default());
        assert_eq!((signed.largest, signed.share, unsigned.largest), (1.0, 0.5, 1.0));
        assert!(unsigned.share > 0.0);
    }
}
