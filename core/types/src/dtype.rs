use crate::{Result, bail};
use infermux_abi::ElementType;
use serde::{Deserialize, Serialize};
use std::fmt;

macro_rules! dtypes {
    ($($case:ident $code:ident $name:literal $size:literal,)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $case,)*
        }

        impl DType {
            /// The bytes of one element; for a string, of the shortest.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Self::$case => $size,)* }
            }

            #[doc(hidden)]
            #[inline]
            pub const fn to_abi(self) -> ElementType {
                match self { $(Self::$case => ElementType::$code,)* }
            }

            #[doc(hidden)]
            #[inline]
            pub const fn from_abi(code: ElementType) -> Option<Self> {
                match code { $(ElementType::$code => Some(Self::$case),)* _ => None }
            }
        }

        impl fmt::Display for DType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$case => $name,)* })
            }
        }
    };
}

dtypes! {
    F16 FLOAT16 "float16" 2,
    BF16 BFLOAT16 "bfloat16" 2,
    F32 FLOAT32 "float32" 4,
    F64 FLOAT64 "float64" 8,
    I8 INT8 "int8" 1,
    I16 INT16 "int16" 2,
    I32 INT32 "int32" 4,
    I64 INT64 "int64" 8,
    U8 UINT8 "uint8" 1,
    U16 UINT16 "uint16" 2,
    U32 UINT32 "uint32" 4,
    U64 UINT64 "uint64" 8,
    Bool BOOL "bool" 1,
    String STRING "string" 1,
    Nested NESTED "nested" 1,
}

impl DType {
    /// Whether it is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    /// Fails unless elements of this type can be read as `T`.
    #[doc(hidden)]
    #[inline]
    pub fn expect<T: Element>(self) -> Result<()> {
        if self != T::DTYPE && !matches!((self, T::DTYPE), (Self::Bool | Self::Nested, Self::U8)) {
            bail!(BadRequest, "the tensor holds {self}, not {}", T::DTYPE);
        }
        Ok(())
    }
}

/// A Rust type that a tensor can hold. A `bool` tensor is read and written as `u8`, with 0 for false and 1 for true.
pub trait Element: bytemuck::Pod + Send + Sync + sealed::Sealed {
    /// Its type in a model.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($rust:ty => $case:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$case;
        }
    )*};
}

elements!(half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);
elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64);
