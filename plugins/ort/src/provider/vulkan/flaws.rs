//! How the WebGPU provider differs from ONNX without saying.

use super::widening::push_widened;
use infermux_onnx::guard::{
    Editor, Engine, Grade, Need, Scope, is_ieee_arithmetic, is_noisy, may_skip_a_reductions_steps, resize,
    rounds_sums_of_float16, skips_at_the_start,
};
use infermux_onnx::proto::Node;
use infermux_sdk::DType;

pub(crate) struct Flaws;

fn is_whole_or_depthwise(convolution: &Node, scope: &Scope) -> bool {
    let groups = convolution.int("group").unwrap_or(1);
    groups == 1 || scope.input(convolution, 1).dims.as_ref().is_some_and(|dims| dims.starts_with(&[groups, 1]))
}

fn crops(pad: &Node, scope: &Scope) -> bool {
    pad.ints("pads").iter().any(|&count| count < 0) || pad.input(1).is_some() && scope.input(pad, 1).range.low < 0.0
}

impl Engine for Flaws {
    const NAME: &str = "WebGPU";
    const INTEGER_BITS: u32 = 31;
    const CLAMPS_INTEGERS: bool = false;
    /// It leaves `float64` to the CPU.
    const NARROWS_FLOAT64: bool = false;
    const FLUSHES_SUBNORMALS: bool = true;
    const CHECKS_OPERANDS: bool = false;

    fn flaw(node: &Node, scope: &Scope) -> Option<&'static str> {
        Some(match node.standard_kind() {
            "Pow" if scope.input(node, 0).is_integer() => "WebGPU raises integers in float32",
            _ if rounds_sums_of_float16(node, scope) => "WebGPU rounds float16 at other steps, which can tip it",
            _ if may_skip_a_reductions_steps(node, scope) => "WebGPU does nothing at all for no axes",
            _ if node.kind.ends_with("Attention") && node.float("softcap").is_some_and(|cap| cap != 0.0) => {
                "WebGPU would ignore softcap"
            }
            "" if node.kind == "FusedConv" && node.input(3).is_some() => "WebGPU would ignore what is to be added",
            "DequantizeLinear" if scope.output_type(node) != scope.input(node, 1).dtype => {
                "WebGPU fails for a result of another type than its scale"
            }
            "ConvTranspose" if !is_whole_or_depthwise(node, scope) => "WebGPU is wrong for some groups of channels",
            "Resize" | "Upsample" if scope.input(node, 0).is_integer() && resize::interpolates(node) => {
                "WebGPU rounds integers otherwise"
            }
            "Erf" if scope.input(node, 0).grade != Grade::Noisy && scope.is_decisive(node) => {
                "WebGPU rounds its smallest results to 0, and a later node would magnify that error"
            }
            "MaxPool" | "AveragePool" if skips_at_the_start(node) => "WebGPU would not centre windows that leave gaps",
            "Pad" if node.text("mode").is_some_and(|mode| mode != "constant") && crops(node, scope) => {
                "WebGPU would pad with elements that are to be cut off"
            }
            "Where" if scope.input(node, 1).dtype == Some(DType::Bool) => "WebGPU fails to broadcast booleans",
            "Slice" if node.input(4).is_some() && scope.input(node, 4).range.low < 0.0 => {
                "WebGPU is wrong for some steps backwards"
            }
            _ => return None,
        })
    }

    /// The shaders' language leaves NaN and the infinities open, so only plain arithmetic is trusted with them.
    fn need(node: &Node, input: usize, scope: &Scope) -> Need {
        let is_network = scope.input(node, input).grade == Grade::Noisy;
        let exponent = || scope.input(node, 1).range;
        match node.standard_kind() {
            "Add" | "Sub" | "Mul" | "Div" | "Neg" | "Abs" | "IsNaN" | "IsInf" | "Equal" | "Less" | "Greater" => {
                Need::Anything
            }
            // The smallest results become 0, of which a later division or logarithm would make much.
            "Softmax" | "Exp" | "Sigmoid" if !is_network && scope.is_decisive(node) => Need::Within(-40.0, 40.0),
            "Softmax" if is_network => Need::Numbers,
            _ if is_noisy(node) && !is_network => Need::Within(-Need::MODERATE, Need::MODERATE),
            "Sin" | "Cos" | "Tan" if scope.input(node, 0).grade != Grade::Exact && !is_network => {
                Need::Within(-1e3, 1e3)
            }
            // At the end of their domains, the last bit decides between a number, an infinity and NaN.
            "Acos" | "Asin" | "Atanh" if scope.input(node, 0).grade != Grade::Exact && !is_network => {
                Need::Within(-0.999, 0.999)
            }
            "Acosh" if scope.input(node, 0).grade != Grade::Exact && !is_network => Need::Within(1.001, 1e18),
            "Max" | "Min" => Need::Numbers,
            "Clip" if input > 0 => Need::Numbers,
            "Sin" | "Cos" | "Tan" => Need::Within(-1e4, 1e4),
            "Sinh" | "Cosh" | "ReduceLogSumExp" => Need::Within(-80.0, 80.0),
            "Asinh" | "Acosh" => Need::Within(-1e3, 1e18),
            "Pow" if input == 0 && exponent().low < 0.0 => Need::Within(1e-30, f32::MAX),
            _ => Need::FINITE,
        }
    }

    fn is_approximate(node: &Node, scope: &Scope) -> bool {
        !is_ieee_arithmetic(node, scope)
    }

    fn crashes_on_empty(node: &Node) -> bool {
        matches!(node.standard_kind(), "Gemm" | "LogSoftmax" | "MatMul" | "Softmax")
    }

    fn wraps(_dtype: DType) -> bool {
        false
    }

    fn rewrite(node: Node, scope: &Scope, editor: &mut Editor) {
        if resize::may_have_ties(&node, scope) {
            resize::probe_resize_ties(&node, Self::NAME, editor);
        }
        push_widened(node, scope, editor);
    }
}
