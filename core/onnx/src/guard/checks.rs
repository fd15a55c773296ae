//! What is left for each request.

use super::Range;
use super::facts::{fits_float32, has_subnormal, range_of, range_of_floats};
use infermux_sdk::{DType, Input, Result, bail};

pub(super) enum Demand {
    Within(Range),
    FitsFloat32,
    NoSubnormals,
    NotEmpty,
}

pub(super) struct InputCheck {
    pub(super) index: usize,
    pub(super) demand: Demand,
    pub(super) reason: String,
}

/// The checks that each request of a guarded model must pass. One that fails is `Unsupported`, and so goes elsewhere.
#[derive(Default)]
pub struct Checks {
    pub(super) inputs: Vec<InputCheck>,
    /// For each element of the output [`PROBES`](super::PROBES).
    pub(super) reasons: Vec<String>,
}

impl InputCheck {
    fn passes(&self, input: &Input) -> bool {
        match self.demand {
            Demand::FitsFloat32 => fits_float32(input.bytes()),
            Demand::NoSubnormals => !has_subnormal(input.bytes()),
            Demand::NotEmpty => !input.bytes().is_empty(),
            Demand::Within(range) => {
                input.dtype() == DType::F32 && range.holds(range_of_floats(input.bytes()))
                    || input.bytes().is_empty()
                    || range.holds(range_of(input.dtype(), input.bytes()))
            }
        }
    }
}

impl Checks {
    /// The length of the output [`PROBES`](super::PROBES). With 0, the model has no such output.
    pub fn probes(&self) -> usize {
        self.reasons.len()
    }

    /// To be called before the engine runs.
    #[inline]
    pub fn before(&self, inputs: &[Input]) -> Result<()> {
        match self.inputs.iter().find(|check| !check.passes(&inputs[check.index])) {
            Some(check) => bail!(Unsupported, "{}", check.reason),
            None => Ok(()),
        }
    }

    /// To be called with the output [`PROBES`](super::PROBES), before any other is believed.
    #[inline]
    pub fn after(&self, probes: &[f32]) -> Result<()> {
        match self.reasons.iter().enumerate().find(|(index, _)| probes.get(*index) != Some(&0.0)) {
            Some((_, reason)) => bail!(Unsupported, "{reason}"),
            None => Ok(()),
        }
    }
}
