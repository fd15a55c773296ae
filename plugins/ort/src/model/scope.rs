//! The constants and the element types that a graph's nodes can see.

use infermux_onnx::dtype_of;
use infermux_onnx::proto::{Node, Tensor, Value};
use infermux_sdk::DType;
use std::collections::HashMap;

/// A node's operator, if it is ONNX's or ONNX Runtime's.
pub(super) fn kind_of(node: &Node) -> &str {
    if node.domain == "com.microsoft" { &node.kind } else { node.standard_kind() }
}

/// What is known of the tensors of a graph, and of those around it. A sequence has the type of its tensors.
pub(super) struct Scope<'a> {
    constants: HashMap<&'a str, &'a Tensor>,
    types: HashMap<String, DType>,
    outer: Option<&'a Scope<'a>>,
}

impl<'a> Scope<'a> {
    /// `values` are the graph's inputs, and then its other declarations.
    pub(super) fn new(weights: &'a [Tensor], values: [&[Value]; 3], outer: Option<&'a Scope<'a>>) -> Self {
        let declared = values.into_iter().flatten().map(|value| (&value.name, value.dtype()));
        let types = declared.chain(weights.iter().map(|weight| (&weight.name, weight.dtype())));
        let types = types.filter_map(|(name, dtype)| Some((name.clone(), dtype?))).collect();
        let mut constants = HashMap::from_iter(weights.iter().map(|weight| (&*weight.name, weight)));
        // A request may replace a weight that is an input too.
        values[0].iter().for_each(|input| _ = constants.remove(&*input.name));
        Self { constants, types, outer }
    }

    pub(super) fn constant(&self, name: &str) -> Option<&Tensor> {
        self.constants.get(name).copied().or_else(|| self.outer?.constant(name))
    }

    /// The type of the first of these inputs that has a known one.
    pub(super) fn type_of(&self, node: &Node, inputs: [usize; 2]) -> Option<DType> {
        inputs.into_iter().find_map(|index| self.dtype(node.input(index)?))
    }

    /// Learns the types of a node's outputs.
    pub(super) fn pass(&mut self, node: &Node) {
        for (index, name) in node.outputs.iter().enumerate() {
            if let Some(dtype) = self.output_type(node, index) {
                self.types.entry(name.clone()).or_insert(dtype);
            }
        }
    }

    fn dtype(&self, name: &str) -> Option<DType> {
        self.types.get(name).copied().or_else(|| self.outer?.dtype(name))
    }

    /// It need be right only for the outputs that are integers.
    fn output_type(&self, node: &Node, output: usize) -> Option<DType> {
        let of_input = |index| self.dtype(node.input(index)?);
        match kind_of(node) {
            "" | "SequenceMap" => None,
            "Cast" | "BitCast" => node.int("to").and_then(dtype_of),
            "DynamicQuantizeLinear" if output == 1 => Some(DType::F32),
            "DynamicQuantizeLinear" => Some(DType::U8),
            "QuantizeLinear" if node.input(2).is_some() => of_input(2),
            "QuantizeLinear" => node.int("output_dtype").and_then(dtype_of).or(Some(DType::U8)),
            "Constant" | "ConstantOfShape" => node.attribute("value")?.tensor.as_ref()?.dtype(),
            "CastLike" | "Where" | "QLinearWhere" | "QLinearConcat" | "SequenceInsert" | "DequantizeLinear" => {
                of_input(1)
            }
            "OneHot" | "EmbedLayerNormalization" if output == 0 => of_input(2),
            "Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero" | "NonMaxSuppression" | "SequenceLength" => {
                Some(DType::I64)
            }
            "TopK" | "MaxPool" | "Unique" if output > 0 => Some(DType::I64),
            "MatMulInteger" | "ConvInteger" | "Multinomial" if node.int("dtype").is_none() => Some(DType::I32),
            kind @ ("If" | "Loop" | "Scan") => {
                node.subgraphs().next()?.outputs.get(output + usize::from(kind == "Loop"))?.dtype()
            }
            _ => node.int("dtype").map_or_else(|| of_input(0), dtype_of),
        }
    }
}
