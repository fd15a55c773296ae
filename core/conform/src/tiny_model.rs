//! The model for when the user gives none: one `Relu`, on four fixed dimensions, which even a DLA takes.

use crate::value::Value;
use infermux_types::DType;
use rten_onnx::onnx::*;

pub(crate) const FILE_NAME: &str = "relu.onnx";

/// Its file.
pub fn bytes() -> Vec<u8> {
    let declare = |name: &str| {
        let dim = [1, 4, 8, 8].map(|size| Dimension { dim_value: Some(size), dim_param: None }).into();
        let tensor = TypeProtoTensor { elem_type: Some(DataType::FLOAT), shape: Some(TensorShapeProto { dim }) };
        let kind = TypeProto { tensor_type: Some(tensor), sequence: None };
        vec![ValueInfoProto { name: Some(name.into()), r#type: Some(kind) }]
    };
    let (input, output) = (vec!["x".into()], vec!["y".into()]);
    let node = vec![NodeProto { op_type: Some("Relu".into()), input, output, ..Default::default() }];
    let model = ModelProto {
        ir_version: Some(8),
        opset_import: vec![OperatorSetIdProto { domain: None, version: Some(13) }],
        graph: Some(GraphProto { node, input: declare("x"), output: declare("y"), ..Default::default() }),
        ..Default::default()
    };
    model.write_buf().expect("writing to memory cannot fail")
}

/// The right answer, unless the device has given the model other tensors than its file has.
pub(crate) fn answer(inputs: &[Value]) -> Option<Vec<Value>> {
    let [x @ Value { dtype: DType::F32, .. }] = inputs else { return None };
    let bytes = x.values().numbers()?.flat_map(|x| (x.max(0.0) as f32).to_ne_bytes()).collect();
    Some(vec![Value { bytes, ..x.clone() }])
}
