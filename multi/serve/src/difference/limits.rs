//! How far apart two right answers can be.

use infermux_difference::{ACROSS_HARDWARE, Margin};
use infermux_types::DType;

/// INT8 may round all of an output that is smaller than this to nothing: it is a step of a range from -6 to 6.
const FAINT: f64 = 0.05;

/// The narrowest type that a device is known to compute a model in. A later one is narrower.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rounding {
    #[default]
    Full,
    /// FP16, BF16 or TF32.
    Half,
    Int8,
}

impl Rounding {
    /// What another order of adding up explains, as a share of an output's size. BF16 needs 0.015 on ResNet-50.
    fn rounding(self) -> f64 {
        match self {
            Self::Full => 1e-4,
            Self::Half => 0.02,
            Self::Int8 => 0.05,
        }
    }

    /// One or two steps of the type at 1. A sigmoid or a softmax is no more exact than that, even near 0.
    fn step(self) -> f64 {
        match self {
            Self::Full => 2.0 * f64::from(f32::EPSILON),
            Self::Half => 1.0 / 2048.0,
            Self::Int8 => 1.0 / 256.0,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// As shares of an output's size.
    pub(super) floats: f64,
    pub(super) integers: f64,
    pub(super) step: f64,
    /// Where both outputs are smaller than this, their difference is only a doubt.
    pub(super) faint: f64,
    /// Whether the model ranks or picks rows, as a detector does. It is `None` where its file cannot be read.
    pub(crate) picks: Option<bool>,
}

impl Limits {
    /// For two runs of one compiled model.
    pub(crate) fn of_one_engine(precision: Rounding) -> Self {
        let integers = if precision == Rounding::Full { 0.0 } else { precision.rounding() };
        Self { floats: precision.rounding(), integers, step: precision.step(), faint: 0.0, picks: Some(false) }
    }

    /// For two engines on one piece of hardware. They may quantise a model in different places.
    pub(crate) fn on_one_hardware(precision: Rounding) -> Self {
        if precision == Rounding::Int8 { Self::across_hardware(precision) } else { Self::of_one_engine(precision) }
    }

    pub(crate) fn across_hardware(precision: Rounding) -> Self {
        Self { floats: ACROSS_HARDWARE, integers: ACROSS_HARDWARE, faint: FAINT, ..Self::of_one_engine(precision) }
    }

    pub(crate) fn of_tolerance(tolerance: f64) -> Self {
        Self { floats: tolerance, integers: tolerance, ..Self::of_one_engine(Rounding::Full) }
    }

    pub(super) fn share(self, dtype: DType) -> f64 {
        if dtype.is_float() { self.floats } else { self.integers }
    }

    pub(super) fn margin(self, dtype: DType) -> Margin {
        Margin { absolute: if dtype.is_float() { self.step } else { 0.0 }, relative: 0.0 }
    }
}
