use infermux_sdk::{CompileArgs, Result};
use std::str::FromStr;

/// The narrowest type in which a device may compute a model's `float32`. One that lacks the type uses a wider one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Precision {
    #[default]
    Fp32,
    Tf32,
    Bf16,
    Fp16,
}

impl Precision {
    /// The setting that [`Precision::choose`] reads.
    pub const SETTING: &str = "precision";

    /// The user's, or else the model's own.
    pub fn choose(args: &CompileArgs) -> Result<Self> {
        args.setting(Self::SETTING).map(Option::unwrap_or_default)
    }
}

impl FromStr for Precision {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_ascii_lowercase() {
            "fp32" => Ok(Self::Fp32),
            "tf32" => Ok(Self::Tf32),
            "bf16" => Ok(Self::Bf16),
            "fp16" => Ok(Self::Fp16),
            _ => Err("it takes fp32, tf32, bf16 or fp16"),
        }
    }
}
