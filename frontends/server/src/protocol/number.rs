//! The numeric types of elements, as text.

use infermux::{Element, bf16, f16};

pub(crate) trait Number: Element {
    /// `None` if the text is no such number, or is out of range.
    fn parse(text: &str) -> Option<Self>;
    fn write_json(self, json: &mut Vec<u8>);
    fn to_f64(self) -> f64;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn parse(text: &str) -> Option<Self> {
                text.parse().ok()
            }

            fn write_json(self, json: &mut Vec<u8>) {
                let _ = serde_json::to_writer(json, &self);
            }

            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty: $wide:ty, $narrow:expr;)*) => {$(
        impl Number for $type {
            fn parse(text: &str) -> Option<Self> {
                text.parse::<$wide>().ok().map($narrow).filter(|value| value.is_finite())
            }

            /// JSON has no word for what is not finite. These are the ones that Python and Triton's clients read.
            fn write_json(self, json: &mut Vec<u8>) {
                match <$wide>::from(self) {
                    value if value.is_finite() => drop(serde_json::to_writer(json, &value)),
                    value if value.is_nan() => json.extend(b"NaN"),
                    value if value > 0.0 => json.extend(b"Infinity"),
                    _ => json.extend(b"-Infinity"),
                }
            }

            fn to_f64(self) -> f64 {
                self.into()
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);
floats! {
    f16: f32, f16::from_f32;
    bf16: f32, bf16::from_f32;
    f32: f32, f32::from;
    f64: f64, f64::from;
}

/// The elements in a tensor's bytes.
pub(crate) fn elements<T: Number>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// Calls a function that is generic over a [`Number`], for a type that is known at run time. Any other counts as `u8`.
macro_rules! for_number {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        match $dtype {
            infermux::DType::F16 => $function::<infermux::f16>($($argument),*),
            infermux::DType::BF16 => $function::<infermux::bf16>($($argument),*),
            infermux::DType::F32 => $function::<f32>($($argument),*),
            infermux::DType::F64 => $function::<f64>($($argument),*),
            infermux::DType::I8 => $function::<i8>($($argument),*),
            infermux::DType::I16 => $function::<i16>($($argument),*),
            infermux::DType::I32 => $function::<i32>($($argument),*),
            infermux::DType::I64 => $function::<i64>($($argument),*),
            infermux::DType::U16 => $function::<u16>($($argument),*),
            infermux::DType::U32 => $function::<u32>($($argument),*),
            infermux::DType::U64 => $function::<u64>($($argument),*),
            _ => $function::<u8>($($argument),*),
        }
    };
}

pub(crate) use for_number;
