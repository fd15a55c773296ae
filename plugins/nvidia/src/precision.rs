//! Which types TensorRT may compute in.

use crate::device::Target;
use crate::settings::Settings;
use infermux_sdk::{Precision, Result, bail};
use std::str::FromStr;

/// The setting `precision`: the lowest that TensorRT may pick for a layer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Asked {
    Fp32,
    Tf32,
    Bf16,
    Fp16,
    Int8,
    /// Each layer's is the one that the model states.
    Model,
}

impl FromStr for Asked {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_ascii_lowercase() {
            "fp32" => Ok(Self::Fp32),
            "tf32" => Ok(Self::Tf32),
            "bf16" => Ok(Self::Bf16),
            "fp16" => Ok(Self::Fp16),
            "int8" => Ok(Self::Int8),
            "model" => Ok(Self::Model),
            _ => Err("it takes fp32, tf32, bf16, fp16, int8 or model"),
        }
    }
}

/// TF32 and BF16 came with Ampere.
fn is_ampere(target: Target) -> bool {
    target.gpu.capability.0 >= 8 && target.dla_core.is_none()
}

/// Those that the setting alone can give a model of floats. INT8 needs scales too.
pub(crate) fn offered_by(target: Target) -> Vec<Precision> {
    let may_lower = !target.tensorrt.is_strongly_typed();
    let offers = [
        (Precision::Fp32, target.dla_core.is_none()),
        (Precision::Tf32, is_ampere(target)),
        (Precision::Fp16, may_lower),
        (Precision::Bf16, may_lower && is_ampere(target) && target.tensorrt.major >= 10),
    ];
    offers.into_iter().filter_map(|(precision, is_offered)| is_offered.then_some(precision)).collect()
}

/// What the builder is told.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Types {
    pub(crate) fp16: bool,
    pub(crate) bf16: bool,
    pub(crate) int8: bool,
    /// `None` where it is no question: the GPU lacks TF32, or a lower precision is allowed.
    pub(crate) tf32: Option<bool>,
    /// Strong typing, where it must be asked for.
    pub(crate) from_model: bool,
}

impl Types {
    pub(crate) fn choose(target: Target, settings: &Settings, is_quantised: bool) -> Result<Self> {
        use Asked::*;
        let (is_dla, has_scales) = (target.dla_core.is_some(), settings.calibration.is_some());
        let major = target.tensorrt.major;
        let is_ampere = is_ampere(target);
        if target.tensorrt.is_strongly_typed() {
            let precision = settings.precision.unwrap_or(Model);
            if has_scales || matches!(precision, Bf16 | Fp16) || precision == Int8 && !is_quantised {
                bail!(
                    BadConfig,
                    "TensorRT {major} takes precision only from the model: convert or quantise the ONNX file, and set \
                     neither precision nor calibration"
                );
            }
            return Ok(Self { tf32: is_ampere.then_some(matches!(precision, Tf32 | Int8)), ..Self::default() });
        }
        let usual = if is_dla { Fp16 } else { Fp32 };
        let precision = settings.precision.unwrap_or(if has_scales { Int8 } else { usual });
        match precision {
            Fp32 | Tf32 | Bf16 | Model if is_dla => {
                bail!(BadConfig, "a DLA has no FP32 or BF16: precision takes fp16 or int8")
            }
            Model if major < 10 => bail!(BadConfig, "precision=model needs TensorRT 10"),
            _ if is_dla && is_quantised => {
                bail!(Unsupported, "a DLA takes no quantised ONNX file: give it the float model, with calibration=FILE")
            }
            _ if has_scales && is_quantised => {
                bail!(BadConfig, "the model is quantised already, so it takes no calibration")
            }
            Int8 if !has_scales && !is_quantised => {
                bail!(
                    BadConfig,
                    "precision=int8 needs scales: set calibration=FILE, or give a GPU a quantised ONNX file"
                )
            }
            _ if has_scales && precision != Int8 => bail!(BadConfig, "calibration is only for precision=int8"),
            _ => {}
        }
        let (fp16, bf16) = (matches!(precision, Fp16 | Int8), precision == Bf16 && is_ampere && major >= 10);
        Ok(Self {
            fp16,
            bf16,
            int8: has_scales || is_quantised && precision != Model,
            tf32: (is_ampere && !fp16 && !bf16).then_some(matches!(precision, Tf32 | Bf16)),
            from_model: precision == Model,
        })
    }

    /// The choices that the first release did not have, for a key.
    pub(crate) fn later_choices(self) -> Vec<&'static str> {
        let tf32 = self.tf32.map(|is_allowed| if is_allowed { "tf32" } else { "no tf32" });
        [tf32, self.bf16.then_some("bf16"), self.from_model.then_some("typed")].into_iter().flatten().collect()
    }

    /// The narrowest that the builder may pick, apart from those that the model's file has.
    pub(crate) fn narrowest(self) -> Precision {
        let allowed = [
            (self.int8, Precision::Int8),
            (self.bf16, Precision::Bf16),
            (self.fp16, Precision::Fp16),
            (self.tf32 == Some(true), Precision::Tf32),
        ];
        allowed.into_iter().find(|(is_allowed, _)| *is_allowed).map_or(Precision::Fp32, |(_, precision)| precision)
    }

    pub(crate) fn text(self, target: Target) -> String {
        let has_tf32 = self.tf32 == Some(true);
        if self.from_model || target.tensorrt.is_strongly_typed() {
            return format!("the model's own precision{}", if has_tf32 { " and TF32" } else { "" });
        }
        let floats = [(self.fp16, "FP16"), (self.bf16, "BF16"), (has_tf32, "TF32")];
        let float = floats.into_iter().find(|(is_allowed, _)| *is_allowed).map_or("FP32", |(_, name)| name);
        format!("{}{float}", if self.int8 { "INT8 and " } else { "" })
    }
}
