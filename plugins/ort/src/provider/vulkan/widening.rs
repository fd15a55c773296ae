//! The provider's shaders for `float16` add up, count and find places in `float16`, which holds no odd number past
//! 2,048. So all but the plainest operators get `float32`, as they do on ONNX Runtime's CPU.

use infermux_onnx::guard::{Editor, Scope};
use infermux_onnx::proto::Node;
use infermux_sdk::DType;

/// Those that only move elements, take one step on each, or have a meaning that depends on the type.
const LEFT_ALONE: &str = "Abs Add Cast CastLike Clip Concat ConcatFromSequence DepthToSpace DequantizeLinear Div \
    Dropout Equal Expand EyeLike Flatten Gather GatherElements GatherND Greater GreaterOrEqual Identity If Less \
    LessOrEqual Loop Max Min Mul Neg Pad QuantizeLinear Relu Reshape Scan SequenceAt SequenceConstruct SequenceErase \
    SequenceInsert SequenceLength Shape Size Slice Split SplitToSequence Squeeze Sub Tile Transpose Unsqueeze Where";

/// Adds the node, between casts if it needs them.
pub(super) fn push_widened(mut node: Node, scope: &Scope, editor: &mut Editor) {
    let is_half = |dtype| dtype == Some(DType::F16);
    if LEFT_ALONE.split(' ').any(|kind| kind == node.standard_kind())
        || !node.inputs.iter().any(|input| is_half(scope.of(input).dtype))
    {
        return editor.push(node);
    }
    let halves = (0..node.outputs.len()).filter(|&at| node.output(at).is_some() && is_half(scope.type_of(&node, at)));
    let (halves, outputs) = (Vec::from_iter(halves), node.outputs.clone());
    for input in node.inputs.iter_mut().filter(|input| is_half(scope.of(input).dtype)) {
        *input = editor.cast(input, DType::F32);
    }
    halves.iter().for_each(|&at| node.outputs[at] = editor.name());
    let wide = node.outputs.clone();
    editor.push(node);
    for at in halves {
        editor.cast(&wide[at], DType::F16);
        editor.finish_as(&outputs[at]);
    }
}
