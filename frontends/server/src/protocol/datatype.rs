//! The protocol's names for the types of elements.

use crate::refusal::{Result, refusal};
use infermux::DType;
use infermux_types::text;

/// In the order of Triton's `DataType`, which starts at 1.
const TYPES: [(DType, &str, &str); 14] = [
    (DType::Bool, "BOOL", "TYPE_BOOL"),
    (DType::U8, "UINT8", "TYPE_UINT8"),
    (DType::U16, "UINT16", "TYPE_UINT16"),
    (DType::U32, "UINT32", "TYPE_UINT32"),
    (DType::U64, "UINT64", "TYPE_UINT64"),
    (DType::I8, "INT8", "TYPE_INT8"),
    (DType::I16, "INT16", "TYPE_INT16"),
    (DType::I32, "INT32", "TYPE_INT32"),
    (DType::I64, "INT64", "TYPE_INT64"),
    (DType::F16, "FP16", "TYPE_FP16"),
    (DType::F32, "FP32", "TYPE_FP32"),
    (DType::F64, "FP64", "TYPE_FP64"),
    (DType::String, "BYTES", "TYPE_STRING"),
    (DType::BF16, "BF16", "TYPE_BF16"),
];

pub(crate) fn parse(name: &str) -> Result<DType> {
    TYPES.iter().find(|known| known.1 == name).map(|known| known.0).ok_or_else(|| {
        refusal!(BadRequest, "the datatypes are {}, and not {name:?}", text::list(TYPES.map(|known| known.1)))
    })
}

/// Its number in a model's configuration, or 0 if the protocol has no such type.
pub(crate) fn code(dtype: DType) -> i32 {
    TYPES.iter().position(|known| known.0 == dtype).map_or(0, |index| index as i32 + 1)
}

/// Its name in requests and metadata.
pub(crate) fn name(dtype: DType) -> &'static str {
    TYPES.iter().find(|known| known.0 == dtype).map_or("INVALID", |known| known.1)
}

/// Its name in a model's configuration.
pub(crate) fn config_name(code: i32) -> &'static str {
    TYPES.get((code as usize).wrapping_sub(1)).map_or("TYPE_INVALID", |known| known.2)
}
