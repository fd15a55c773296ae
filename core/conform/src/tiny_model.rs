//! The model for when the user gives none: one `Relu`, on four fixed dimensions, which even a DLA takes.

use crate::value::Value;
use infermux_types::DType;

pub(crate) const FILE_NAME: &str = "relu.onnx";

/// Its file.
pub fn bytes() -> Vec<u8> {
    infermux_onnx::small::of_one_operator("Relu", &[1, 4, 8, 8].map(Some))
}

/// The right answer, unless the device has given the model other tensors than its file has.
pub(crate) fn answer(inputs: &[Value]) -> Option<Vec<Value>> {
    let [x @ Value { dtype: DType::F32, .. }] = inputs else { return None };
    let bytes = x.values().numbers()?.flat_map(|x| (x.max(0.0) as f32).to_ne_bytes()).collect();
    Some(vec![Value { bytes, ..x.clone() }])
}
