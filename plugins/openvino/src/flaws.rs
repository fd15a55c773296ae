//! How OpenVINO differs from ONNX without saying.

use crate::rewrites::{counts_padding_and_may_overhang, is_weights, rewrite};
use infermux_onnx::guard::{
    Editor, Engine, Grade, Need, Scope, is_ieee_arithmetic, is_noisy, may_skip_a_reductions_steps, resize,
    rounds_sums_of_float16,
};
use infermux_onnx::proto::Node;
use infermux_sdk::DType;

pub(crate) struct Flaws;

impl Engine for Flaws {
    const NAME: &str = "OpenVINO";
    /// It holds integers in 32 bits, and passes many through `float32`.
    const INTEGER_BITS: u32 = 24;
    const CLAMPS_INTEGERS: bool = true;
    const NARROWS_FLOAT64: bool = true;
    const FLUSHES_SUBNORMALS: bool = false;
    const CHECKS_OPERANDS: bool = false;

    fn flaw(node: &Node, scope: &Scope) -> Option<&'static str> {
        let (operand, second, is_set) = (scope.input(node, 0), scope.input(node, 1), |name| node.int(name) == Some(1));
        let is_network = operand.grade == Grade::Noisy;
        Some(match node.standard_kind() {
            "If" | "Loop" | "Scan" => "OpenVINO may run a subgraph on stale data",
            "RoiAlign" | "Unique" | "LpNormalization" | "LpPool" | "GlobalLpPool" => {
                "OpenVINO is wrong for some inputs"
            }
            "MatMulInteger" | "ConvInteger" => "OpenVINO adds the products in float32",
            "DynamicQuantizeLinear" => "OpenVINO does not round as ONNX says",
            "QuantizeLinear" if !can_quantize(node, scope) => "OpenVINO does not round as ONNX says",
            _ if rounds_sums_of_float16(node, scope) => {
                "OpenVINO keeps more bits than float16 has, and so may round the other way"
            }

            "LSTM" if node.input(7).is_some() || is_set("input_forget") => {
                "OpenVINO would ignore the peepholes, or input_forget"
            }
            "GRU" | "LSTM" | "RNN" if node.input(4).is_some() => "OpenVINO may ignore sequence_lens",
            "" if node.kind == "Attention" && node.attribute("scale").is_some() => "OpenVINO would ignore scale",
            "" if node.kind == "RotaryEmbedding" => {
                "OpenVINO is wrong when it rotates part of a head, or is given only a starting position"
            }
            "SplitToSequence" => "OpenVINO is wrong for some splits",
            "Resize" if ignores_how_to_resize(node) => {
                "OpenVINO would ignore antialias, axes, exclude_outside or keep_aspect_ratio_policy"
            }
            "Resize" if node.text("coordinate_transformation_mode") == Some("tf_crop_and_resize") => {
                "OpenVINO may crash on cropping"
            }
            "Resize" | "Upsample" if operand.is_integer() && resize::interpolates(node) => {
                "OpenVINO rounds interpolated integers differently"
            }
            "MaxPool" if is_set("storage_order") => "OpenVINO would ignore storage_order",
            "MaxPool" | "AveragePool" if may_pool_only_padding(node) => "OpenVINO may add a window of only padding",
            "AveragePool" if counts_padding_and_may_overhang(node) && is_padded(node) => {
                "OpenVINO would count the part of a window past the edge as padding"
            }
            _ if may_skip_a_reductions_steps(node, scope) => "OpenVINO would skip it when it has no axes",
            "ConvTranspose" if node.text("auto_pad").is_some_and(|how| how.starts_with("SAME")) => {
                "OpenVINO would ignore auto_pad"
            }
            "ConvTranspose" if node.attribute("output_shape").is_some() => "OpenVINO may crop at the other end",
            "OneHot" if operand.is_float() => "OpenVINO is wrong for some indices that are floats",
            "DFT" if is_set("onesided") => "OpenVINO gives a one-sided result another shape",
            "DFT" if node.int("axis").is_some_and(|axis| axis < 0) => "OpenVINO counts a negative axis differently",
            "HardSigmoid" | "Selu" if ["alpha", "beta", "gamma"].iter().any(|name| node.float(name) == Some(0.0)) => {
                "OpenVINO would take an attribute of 0 for its default"
            }
            "" if node.kind == "FusedGemm" && !matches!(node.text("activation"), Some("Relu" | "LeakyRelu")) => {
                "OpenVINO would replace the activation with a ReLU"
            }
            "IsInf" | "IsNaN" if operand.dtype != Some(DType::F32) => "OpenVINO may write the result over the operand",
            "BitShift" => "OpenVINO keeps the bits that are shifted out, and gives a scalar an axis",

            "Tile" if second.is_data => "OpenVINO is wrong for repeats that are given at run time",
            "Pad" if node.input(2).is_some() && scope.input(node, 2).is_data => {
                "OpenVINO would ignore a value that is given at run time"
            }
            "Range" if scope.input(node, 2).scalar().is_none_or(|step| step == 0.0) => {
                "OpenVINO is wrong for a step that is given at run time"
            }
            "GRU" | "LSTM" | "RNN" if !operand.is_data => "OpenVINO is wrong for a constant sequence",
            "OneHot" if scope.opset < 11 && operand.range.low < 0.0 => "OpenVINO would ignore negative indices",
            "Div" if second.is_integer() && !second.is_data && second.dims.is_none() && second.range.low < 0.0 => {
                "OpenVINO may assume that a divisor computed from a shape is positive"
            }
            "ReduceL1" | "Softsign" if !operand.is_data && operand.range.low < 0.0 => {
                "OpenVINO may assume that a value computed from a shape is positive"
            }

            "Div" | "Mul" if scales_by_infinity(node, scope) => "OpenVINO may scale each term of a sum by the infinity",
            "Add" | "Div" | "Mul" | "Sub"
                if [operand, second].iter().any(|it| it.dims.is_some() && it.range.has_nan) =>
            {
                "OpenVINO may lose a constant NaN"
            }
            "Erf" if scope.input(node, 0).grade != Grade::Noisy && scope.is_decisive(node) => {
                "OpenVINO rounds tiny results to 0, and a later node would magnify the error"
            }
            "Mod" if operand.is_float() => "OpenVINO's remainder of floats is not exact",
            "TopK" if !is_network && node.output(1).is_some() => "OpenVINO orders equal values differently",
            "NonMaxSuppression" if second.grade != Grade::Noisy => "OpenVINO breaks ties at the thresholds differently",
            "ScatterElements" | "ScatterND"
                if operand.dtype == Some(DType::Bool) && node.text("reduction").is_some() =>
            {
                "OpenVINO would add booleans as numbers"
            }
            "ReduceMean" if operand.is_integer() => "OpenVINO may not truncate a mean of integers",
            "Div" if operand.is_integer() && operand.dtype.is_some_and(|dtype| dtype.size() < 4) => {
                "OpenVINO may not truncate a quotient of 8-bit or 16-bit integers"
            }
            _ => return None,
        })
    }

    fn need(node: &Node, input: usize, scope: &Scope) -> Need {
        let is_network = scope.input(node, input).grade == Grade::Noisy;
        let may_be_huge = scope.input(node, input).range.magnitude() > Need::MODERATE.into();
        match node.standard_kind() {
            // It gives 0 for the smallest results, of which a later division or logarithm would make much.
            "Softmax" | "Exp" | "Sigmoid" | "Softplus" if !is_network && scope.is_decisive(node) => {
                Need::Within(-40.0, 40.0)
            }
            "Softmax" | "LogSoftmax" if !is_network => Need::FINITE,
            // The reciprocal of a larger constant would be taken for 0.
            "Div" if input == 1 && !scope.input(node, 1).is_data && scope.is_decisive(node) => Need::NoLarger(1e37),
            "Abs" | "Add" | "Div" | "Equal" | "IsInf" | "IsNaN" | "Less" | "LessOrEqual" | "Mul" | "Neg" | "Sub"
            | "Sum" | "Ceil" | "Floor" | "Round" | "Sqrt" | "ReduceSum" | "ReduceMean" => Need::Anything,
            _ if is_noisy(node) && !is_network => Need::Within(-Need::MODERATE, Need::MODERATE),
            // The last bit of a large angle is a good part of a turn.
            "Sin" | "Cos" | "Tan" if scope.input(node, 0).grade != Grade::Exact && !is_network => {
                Need::Within(-1e3, 1e3)
            }
            "Cast" | "CastLike" if scope.output_type(node) == Some(DType::F16) && (!is_network || may_be_huge) => {
                Need::Within(-65504.0, 65504.0)
            }
            "Cast" | "CastLike"
                if scope.input(node, 0).dtype != Some(DType::F32) || scope.output_type(node) == Some(DType::F64) =>
            {
                Need::FINITE
            }
            "ReduceMax" | "ReduceMin" | "GlobalMaxPool" if !is_network => Need::FINITE,
            // At the end of their domains, the last bit decides between a number, an infinity and NaN.
            "Acos" | "Asin" | "Atanh" if scope.input(node, 0).grade != Grade::Exact && !is_network => {
                Need::Within(-0.999, 0.999)
            }
            "Acosh" if scope.input(node, 0).grade != Grade::Exact && !is_network => Need::Within(1.001, 1e18),
            "Gelu" => Need::Within(-1e38, 1e38),
            "GridSample" | "Shrink" | "ThresholdedRelu" | "QuantizeLinear" | "Resize" | "MaxPool" => Need::FINITE,
            _ => Need::Numbers,
        }
    }

    /// It divides by a reciprocal, joins steps of arithmetic, and leaves out the rounding to `float16`.
    fn is_approximate(node: &Node, scope: &Scope) -> bool {
        let narrows = node.kind.starts_with("Cast") || matches!(node.standard_kind(), "Add" | "Sub" | "Mul");
        !is_ieee_arithmetic(node, scope) || narrows && matches!(scope.output_type(node), Some(DType::F16 | DType::BF16))
    }

    fn wraps(_dtype: DType) -> bool {
        false
    }

    fn rewrite(node: Node, scope: &Scope, editor: &mut Editor) {
        rewrite(node, scope, editor);
    }
}

/// Whether it multiplies data by a constant infinity, or divides it by a constant 0.
fn scales_by_infinity(node: &Node, scope: &Scope) -> bool {
    let constant = |index| scope.input(node, index).constant.iter().flatten().copied();
    let is_float = scope.input(node, 0).is_float();
    match node.standard_kind() {
        "Div" => is_float && scope.input(node, 0).is_data && constant(1).any(|divisor| divisor == 0.0),
        _ => is_float && (0..2).any(|at| scope.input(node, 1 - at).is_data && constant(at).any(f64::is_infinite)),
    }
}

/// Whether rounding a pool's size up can add a window that has none of the input. ONNX leaves such a window out.
fn may_pool_only_padding(node: &Node) -> bool {
    let (kernel, pads) = (node.ints("kernel_shape"), node.ints("pads"));
    let overshoots = |(axis, size): (usize, &i64)| {
        node.ints("strides").get(axis).unwrap_or(&1).saturating_add(*pads.get(kernel.len() + axis).unwrap_or(&0))
            > *size
    };
    node.int("ceil_mode") == Some(1) && kernel.iter().enumerate().any(overshoots)
}

fn is_padded(node: &Node) -> bool {
    node.ints("pads").iter().any(|&pad| pad != 0) || node.text("auto_pad").is_some_and(|how| how.starts_with("SAME"))
}

fn ignores_how_to_resize(node: &Node) -> bool {
    node.int("antialias") == Some(1)
        || !node.ints("axes").is_empty()
        || node.text("keep_aspect_ratio_policy").is_some_and(|policy| policy != "stretch")
        || node.text("mode") == Some("cubic") && node.int("exclude_outside") == Some(1)
}

/// Only rounding by one scale can be rewritten. In a network and its weights, a tie is lost among the long sums.
fn can_quantize(node: &Node, scope: &Scope) -> bool {
    let operand = scope.input(node, 0);
    scope.output_type(node).is_some_and(|dtype| dtype.size() == 1)
        && operand.dtype == Some(DType::F32)
        && (operand.grade == Grade::Noisy || is_weights(operand) || scope.input(node, 1).scalar().is_some())
}
