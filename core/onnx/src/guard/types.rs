//! The type of each output of a node. Few files declare them.

use super::Scope;
use crate::proto::Node;
use crate::tensor::dtype_of;
use infermux_sdk::DType;

pub(super) fn output_type(node: &Node, output: usize, scope: &Scope) -> Option<DType> {
    let of_input = |index| scope.input(node, index).dtype;
    let stated = |name| node.int(name).and_then(dtype_of);
    match (node.standard_kind(), output) {
        _ if node.kind == "QGemm" => of_input(8).or(Some(DType::F32)),
        _ if matches!(&*node.kind, "QLinearConcat" | "QLinearWhere") => of_input(1),
        ("", _) if node.kind.starts_with("QLinear") => of_input(0),
        ("LayerNormalization", 1..) => Some(DType::F32),
        ("And" | "Equal" | "Greater" | "GreaterOrEqual" | "IsInf" | "IsNaN" | "Less" | "LessOrEqual" | "Not", _)
        | ("Or" | "Xor" | "OptionalHasElement" | "RegexFullMatch", _)
        | ("Dropout", 1) => Some(DType::Bool),
        ("ArgMax" | "ArgMin" | "NonMaxSuppression" | "NonZero" | "SequenceLength" | "Shape" | "Size", _)
        | ("MaxPool" | "TopK" | "Unique" | "StringSplit", 1..) => Some(DType::I64),
        ("Cast" | "BitCast", _) => stated("to"),
        ("DequantizeLinear", _) => stated("output_dtype").or(of_input(1)),
        ("CastLike" | "Where", _) => of_input(1),
        ("OneHot", _) => of_input(2),
        ("QLinearConv" | "QLinearMatMul", _) => of_input(7),
        ("QuantizeLinear", _) if node.input(2).is_some() => of_input(2),
        ("QuantizeLinear", _) => stated("output_dtype").or(Some(DType::U8)),
        ("DynamicQuantizeLinear", 0 | 2) => Some(DType::U8),
        ("ConvInteger" | "MatMulInteger", _) => Some(DType::I32),
        ("Multinomial", _) => stated("dtype").or(Some(DType::I32)),
        ("Bernoulli" | "EyeLike" | "RandomNormalLike" | "RandomUniformLike", _) => stated("dtype").or(of_input(0)),
        ("RandomNormal" | "RandomUniform" | "SequenceEmpty" | "TfIdfVectorizer", _) => {
            stated("dtype").or(Some(DType::F32))
        }
        ("BlackmanWindow" | "HammingWindow" | "HannWindow" | "MelWeightMatrix", _) => {
            stated("output_datatype").or(Some(DType::F32))
        }
        ("ConstantOfShape", _) => node
            .attribute("value")
            .and_then(|value| value.tensor.as_ref())
            .map_or(Some(DType::F32), |value| value.dtype()),
        // Other domains' operators are those of networks, which give floats.
        ("", _) => of_input(0).filter(|dtype| dtype.is_float()).or(Some(DType::F32)),
        _ => of_input(0),
    }
}
