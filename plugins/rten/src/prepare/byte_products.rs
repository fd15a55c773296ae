//! `MatMulInteger` and `ConvInteger` on an x86-64 CPU without AVX-512 VNNI.
//!
//! There rten adds each pair of products, of an unsigned byte and a signed one, in 16 bits that saturate. Nothing is
//! lost if the unsigned ones are at most 128, or the signed ones within ±64. So wider weights are taken in two halves.

use infermux_onnx::guard::{Editor, Scope};
use infermux_onnx::proto::{Node, Tensor};
use infermux_sdk::DType;
use rten_gemm::GemmExecutor;

const DATA: usize = 0;
const WEIGHTS: usize = 1;
/// From an operand's place among the inputs to its zero point's.
const TO_ZERO_POINT: usize = 2;

/// The type in which rten multiplies an operand.
fn native_type(node: &Node, operand: usize) -> DType {
    if (node.standard_kind() == "MatMulInteger") == (operand == DATA) { DType::U8 } else { DType::I8 }
}

pub(super) fn may_saturate(node: &Node, scope: &Scope) -> bool {
    if !matches!(node.standard_kind(), "MatMulInteger" | "ConvInteger")
        || node.input(WEIGHTS).is_none()
        || !GemmExecutor::<u8, i8, i32>::default().may_saturate()
    {
        return false;
    }
    // It makes a signed operand unsigned by adding as little as it can, so a negative zero point may wrap.
    let wraps = |operand| {
        let zero = operand + TO_ZERO_POINT;
        native_type(node, operand) == DType::U8 && node.input(zero).is_some() && scope.input(node, zero).range.low < 0.0
    };
    let weights = scope.input(node, WEIGHTS);
    let (low, high) = (weights.range.low, weights.range.high);
    let is_narrow = match (native_type(node, WEIGHTS), weights.dtype) {
        (DType::U8, _) => high - low.min(0.0) <= 128.0,
        (_, Some(DType::I8)) => low >= -64.0 && high <= 64.0,
        _ => low >= 64.0 && high <= 192.0,
    };
    !is_narrow || wraps(DATA) || wraps(WEIGHTS)
}

pub(super) fn has_known_types(node: &Node, scope: &Scope) -> bool {
    [DATA, WEIGHTS].iter().all(|&operand| scope.input(node, operand).dtype.is_some())
}

/// The sum of two products, each with half of the weights. rten works those out once, where they are constant.
pub(super) fn in_halves(mut node: Node, scope: &Scope, editor: &mut Editor) {
    let types = [DATA, WEIGHTS].map(|operand| scope.input(&node, operand).dtype);
    node.inputs.resize(4, String::new());
    for operand in [DATA, WEIGHTS] {
        let native = native_type(&node, operand);
        if types[operand] != Some(native) && (operand == WEIGHTS || native == DType::U8) {
            let shift = editor.weight(Tensor::of_integers(&[], vec![if native == DType::U8 { 128 } else { -128 }]));
            for index in [operand, operand + TO_ZERO_POINT] {
                let wide = node.input(index).map(|input| editor.cast(input, DType::I32));
                let shifted = wide.map_or(shift.clone(), |wide| editor.op("Add", &[&wide, &shift]));
                node.inputs[index] = editor.cast(&shifted, native);
            }
        }
    }
    let two = editor.weight(Tensor::of_integers(&[], vec![2]));
    let whole = editor.cast(&node.inputs[WEIGHTS], DType::I32);
    let half = editor.op("Div", &[&whole, &two]);
    let rest = editor.op("Sub", &[&whole, &half]);
    let [first, second] = [half, rest].map(|part| {
        let mut product = node.clone();
        product.inputs[WEIGHTS] = editor.cast(&part, native_type(&node, WEIGHTS));
        while product.inputs.pop_if(|input| input.is_empty()).is_some() {}
        // The weights' zero point is taken off only once.
        node.inputs.truncate(WEIGHTS + TO_ZERO_POINT);
        editor.add(product)
    });
    editor.op("Add", &[&first, &second]);
}
