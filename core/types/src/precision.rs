use infermux_abi as abi;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// A type that a model is computed in. A greater one rounds more coarsely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Precision {
    /// 32-bit floats, or wider.
    Fp32,
    /// NVIDIA's TensorFloat-32.
    Tf32,
    /// IEEE's 16-bit floats.
    Fp16,
    /// bfloat16.
    Bf16,
    /// 8-bit integers, or narrower.
    Int8,
}

/// In the order of the enum.
const PRECISIONS: [(Precision, abi::Precision, &str); 5] = [
    (Precision::Fp32, abi::Precision::FP32, "fp32"),
    (Precision::Tf32, abi::Precision::TF32, "tf32"),
    (Precision::Fp16, abi::Precision::FP16, "fp16"),
    (Precision::Bf16, abi::Precision::BF16, "bf16"),
    (Precision::Int8, abi::Precision::INT8, "int8"),
];

impl Precision {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        PRECISIONS.into_iter().map(|(precision, ..)| precision)
    }

    #[doc(hidden)]
    pub fn to_abi(self) -> abi::Precision {
        PRECISIONS[self as usize].1
    }

    #[doc(hidden)]
    pub fn from_abi(code: abi::Precision) -> Option<Self> {
        Self::all().find(|precision| precision.to_abi() == code)
    }
}

/// Writes `fp32`, `tf32`, `fp16`, `bf16` or `int8`.
impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(PRECISIONS[*self as usize].2)
    }
}

/// Reads those names, in either case.
impl FromStr for Precision {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let found = PRECISIONS.iter().find(|(.., name)| name.eq_ignore_ascii_case(text));
        found.map(|(precision, ..)| *precision).ok_or("it takes fp32, tf32, bf16, fp16 or int8")
    }
}
