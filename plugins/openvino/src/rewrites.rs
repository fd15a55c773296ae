//! Operators that OpenVINO answers wrongly, written with others that it gets right.

use infermux_onnx::guard::{Editor, Facts, Grade, Scope, resize};
use infermux_onnx::proto::{Model, Node, Tensor};
use infermux_sdk::DType;

/// Whether it is a large constant, on which a rewrite would cost the model's load more than it is worth.
pub(crate) fn is_weights(facts: &Facts) -> bool {
    !facts.is_data && facts.dims.is_some() && facts.constant.is_none()
}

/// Whether a mean counts its padding, while `ceil_mode` may let its last window reach past that padding.
pub(crate) fn counts_padding_and_may_overhang(pool: &Node) -> bool {
    let is_set = |name| pool.int(name) == Some(1);
    is_set("count_include_pad") && is_set("ceil_mode") && pool.ints("strides").iter().any(|&stride| stride > 1)
}

const BROADCASTING: [&str; 5] = ["Add", "Sub", "Mul", "Div", "Pow"];

pub(crate) fn rewrite(mut node: Node, scope: &Scope, editor: &mut Editor) {
    let (operand, result) = (scope.input(&node, 0), scope.output_type(&node));
    let (Some(x), Some(output)) = (node.input(0).map(String::from), node.output(0).map(String::from)) else {
        return editor.push(node);
    };
    let operands = || (0..node.inputs.len()).map(|index| scope.input(&node, index));
    let (is_network, is_data) = (operands().any(|it| it.grade == Grade::Noisy), operands().any(|it| it.is_data));
    let takes_floats = operand.dtype == Some(DType::F32) && !is_network && !is_weights(operand);
    if resize::may_have_ties(&node, scope) {
        resize::probe_resize_ties(&node, "OpenVINO", editor);
    }
    if matches!(node.standard_kind(), "ReduceMax" | "ReduceMin") && operand.is_float() && !is_network {
        editor.probe_empty(&x, format!("{} is given an empty tensor, and OpenVINO would answer wrongly", node.label()));
    }
    // It takes a tensor that is filled with one value for that value, even where the tensor is empty.
    for (name, facts) in node.inputs.iter().zip(operands()).filter(|_| BROADCASTING.contains(&node.standard_kind())) {
        if !facts.is_data && facts.dims.is_none() && facts.range.low == facts.range.high {
            editor.probe_empty(
                name,
                format!("{} is given an empty tensor, and OpenVINO would answer wrongly", node.label()),
            );
        }
    }
    let constant: Vec<_> = scope.input(&node, 1).constant.iter().flatten().map(|&number| number as i64).collect();
    let counts_up = scope.input(&node, 2).range.low > 0.0;
    let axes = [node.ints("axes"), &constant].concat();
    match (node.standard_kind(), node.int("axis"), scope.input(&node, 1).scalar()) {
        // It joins the next operator to a reduction that drops an axis, and then takes the wrong one for the channels.
        (kind, ..) if kind.starts_with("Reduce") && node.int("keepdims") == Some(0) && !axes.is_empty() => {
            let kept = editor.add(node.with_int("keepdims", 1));
            editor.with_axes("Squeeze", &kept, axes, scope);
        }
        // It moves the `Abs` within a `ReduceL1` in front of a `Concat` of vectors, where every other reader sees it too.
        ("Concat", Some(axis @ (0 | -1)), _) if is_data && (axis == 0 || !is_network) => {
            node.inputs.iter_mut().for_each(|input| *input = editor.with_axes("Unsqueeze", input, vec![0], scope));
            let joined = editor.add(node.with_int("axis", if axis == 0 { 1 } else { -1 }));
            editor.with_axes("Squeeze", &joined, vec![0], scope);
        }
        // With four or five axes it may have the channels last, and forget that.
        (kind @ ("Tile" | "Expand"), ..)
            if matches!(constant.len(), 4 | 5) && operand.dims.is_none() || constant.is_empty() && is_network =>
        {
            // With seven, it may use a kernel that it made for fewer.
            let added = if constant.len() == 5 { vec![0] } else { vec![0, 1] };
            let ones = editor.weight(Tensor::of_integers(&[added.len() as i64], vec![1; added.len()]));
            let longer = editor.add(Node::new("Concat", &[&ones, &node.inputs[1]], "").with_int("axis", 0));
            let raised = editor.with_axes("Unsqueeze", &x, added.clone(), scope);
            let repeated = editor.op(kind, &[&raised, &longer]);
            editor.with_axes("Squeeze", &repeated, added, scope);
        }
        // It would count what a window overhangs as padding. There is no other padding here.
        ("AveragePool", ..) if counts_padding_and_may_overhang(&node) => {
            return editor.push(node.without("count_include_pad"));
        }
        // It crashes while it makes up a bound for a tensor whose type it could not work out.
        ("Clip", ..) if scope.opset >= 11 && (node.input(1).is_none() || node.input(2).is_none()) => {
            let mut clipped = editor.op("Identity", &[&x]);
            for (kind, index, default) in [("Max", 1, f32::MIN), ("Min", 2, f32::MAX)] {
                clipped = match node.input(index) {
                    Some(bound) => editor.op(kind, &[&clipped, bound]),
                    None if operand.dtype == Some(DType::F32) => editor.with_float(kind, &clipped, default),
                    None => continue,
                };
            }
        }
        // A bound that is left out is the largest finite value, and not an infinity.
        ("Clip", ..) if scope.opset < 11 && operand.dtype == Some(DType::F32) => {
            let (low, high) = (node.float("min").unwrap_or(f32::MIN), node.float("max").unwrap_or(f32::MAX));
            return editor.push(node.with_float("min", low).with_float("max", high));
        }
        // It counts the distance to a limit that lies behind the start.
        ("Range", ..) if operand.range.high > scope.input(&node, 1).range.low || !counts_up => {
            node.inputs[1] = editor.op(if counts_up { "Max" } else { "Min" }, &[&x, &node.inputs[1]]);
            editor.add(node);
        }
        // It may join the division to the operator before it, and then rounds the quotient.
        ("Div", ..) if operand.is_integer() && is_data => {
            let rest = editor.add(Node::new("Mod", &[&x, &node.inputs[1]], "").with_int("fmod", 1));
            node.inputs[0] = editor.op("Sub", &[&x, &rest]);
            editor.add(node);
        }
        // It drops a `Cast` that comes right before.
        ("NonZero", ..) if operand.dtype != Some(DType::Bool) => {
            let sizes = editor.op("Abs", &[&x]);
            editor.op("NonZero", &[&sizes]);
        }
        // It adds the negative, which the least value has not.
        ("Sub", ..) if matches!(result, Some(DType::I8 | DType::I16)) => {
            node.inputs.iter_mut().for_each(|input| *input = editor.cast(input, DType::F32));
            let difference = editor.add(node);
            editor.cast(&difference, result.unwrap_or(DType::I8));
        }
        ("Cast" | "CastLike", ..) if takes_floats && result == Some(DType::F16) => {
            node.inputs[0] = round_to_float16(&x, editor);
            editor.add(node);
        }
        ("QuantizeLinear", _, Some(scale)) if takes_floats && scale > 0.0 => {
            node.inputs[0] = move_to_levels(&x, scale as f32, editor);
            editor.add(node);
        }
        _ => return editor.push(node),
    }
    editor.finish_as(&output);
}

/// Spares a model that is only read for its shapes the crash on a `Clip` that lacks a bound.
pub(crate) fn replace_open_clips(model: &mut Model) {
    let has_bounds_as_inputs = model.opset() >= 11;
    model.graph.get_or_insert_default().each_graph(&mut |graph| {
        for node in graph.nodes.iter_mut().filter(|node| has_bounds_as_inputs && node.standard_kind() == "Clip") {
            node.kind = match (node.input(1), node.input(2)) {
                (Some(_), Some(_)) => continue,
                (Some(_), None) => "Max".into(),
                (None, Some(_)) => "Min".into(),
                (None, None) => "Identity".into(),
            };
            node.inputs.retain(|input| !input.is_empty());
        }
    });
}

/// OpenVINO drops the `Abs` of a vector that comes from a shape, though it be negative. So each gets two more axes.
pub(crate) fn keep_each_abs(model: &mut Model) {
    let (opset, mut count) = (model.opset(), 0);
    model.graph.get_or_insert_default().each_graph(&mut |graph| {
        for node in std::mem::take(&mut graph.nodes) {
            let ("Abs", Some(x), Some(output)) = (node.standard_kind(), node.input(0), node.output(0)) else {
                graph.nodes.push(node);
                continue;
            };
            count += 1;
            let [axes, raised, sizes] = ["axes", "raised", "sizes"].map(|part| format!("#abs.{count}.{part}"));
            let with_axes = |kind, input, output| match opset {
                13.. => Node::new(kind, &[input, &axes], output),
                _ => Node::new(kind, &[input], output).with_ints("axes", vec![0, 1]),
            };
            let abs = Node::new("Abs", &[&raised], &sizes);
            graph.nodes.extend([with_axes("Unsqueeze", x, &raised), abs, with_axes("Squeeze", &sizes, output)]);
            graph.weights.push(Tensor { name: axes, ..Tensor::of_integers(&[2], vec![0, 1]) });
        }
    });
}

/// Rounds down, to a whole number from `first` to `last`. Returns that, and a function's value there.
fn look_up(x: &str, (first, last): (i32, i32), function: impl Fn(i32) -> f32, editor: &mut Editor) -> [String; 2] {
    let raised = editor.with_float("Max", x, first as f32);
    let within = editor.with_float("Min", &raised, last as f32);
    let whole = editor.op("Floor", &[&within]);
    let places = editor.with_float("Sub", &whole, first as f32);
    let places = editor.cast(&places, DType::I32);
    let table = editor.weight(Tensor::of_floats(&[(last - first + 1).into()], (first..=last).map(function).collect()));
    [whole, editor.op("Gather", &[&table, &places])]
}

/// OpenVINO would keep the bits of `float32`. Near a power of two, the steps on either side round to that power.
fn round_to_float16(x: &str, editor: &mut Editor) -> String {
    let size = editor.op("Abs", &[x]);
    let size = editor.with_float("Max", &size, 1e-9);
    let logarithm = editor.op("Log", &[&size]);
    let exponent = editor.with_float("Mul", &logarithm, std::f32::consts::LOG2_E);
    let [_, steps_in_one] = look_up(&exponent, (-14, 15), |exponent| 2f32.powi(10 - exponent), editor);
    let steps = editor.op("Mul", &[x, &steps_in_one]);
    let steps = editor.op("Round", &[&steps]);
    editor.op("Div", &[&steps, &steps_in_one])
}

/// The least value that a true division rounds to a higher level than this.
fn end_of_level(level: i32, scale: f32) -> f32 {
    let middle = (level as f32 + 0.5) * scale;
    let near = std::iter::successors(Some(middle - middle.abs() * 1e-6), |value| Some(value.next_up()));
    near.take(64).find(|value| (value / scale).round_ties_even() > level as f32).unwrap_or(middle)
}

/// OpenVINO multiplies by the scale's reciprocal, so each value is first moved to the middle of its level.
fn move_to_levels(x: &str, scale: f32, editor: &mut Editor) -> String {
    let roughly = editor.with_float("Mul", x, 1.0 / scale);
    let [below, end] = look_up(&roughly, (-256, 255), |level| end_of_level(level, scale), editor);
    let is_below = editor.op("Less", &[x, &end]);
    let above = editor.with_float("Add", &below, 1.0);
    let level = editor.op("Where", &[&is_below, &below, &above]);
    editor.with_float("Mul", &level, scale)
}
