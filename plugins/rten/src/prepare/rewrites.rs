//! Operators that rten answers wrongly, or only for some types, written with others that it gets right.

use super::byte_products;
use super::missing::write_out;
use infermux_onnx::guard::resize::{ResizedAxis, interpolates, may_have_ties, resized_shapes};
use infermux_onnx::guard::{Editor, Grade, Range, Scope};
use infermux_onnx::proto::{Node, Tensor};
use infermux_sdk::DType;

pub(super) fn rewrite(node: Node, scope: &Scope, editor: &mut Editor) {
    let (operand, result) = (scope.input(&node, 0), scope.output_type(&node));
    let is_exact = (0..node.inputs.len()).all(|index| scope.input(&node, index).grade != Grade::Noisy);
    let is_cast = matches!(node.standard_kind(), "Cast" | "CastLike");
    let is_byte = |index| matches!(scope.input(&node, index).dtype, Some(DType::I8 | DType::U8));
    let is_narrow_float = matches!(result, Some(DType::F16 | DType::BF16));
    let may_be_by_vector = matches!(node.standard_kind(), "MatMul" | "MatMulInteger")
        && node.input(1).is_some()
        && scope.input(&node, 1).least_rank < 2;
    let by_vector = node.output(0).filter(|_| may_be_by_vector).map(|output| (node.inputs.clone(), output.to_owned()));
    match (&node.outputs[..], result) {
        // It computes on bytes only to quantise, so they are widened. The guard refuses what would wrap.
        ([_, ..], Some(result)) if (0..node.inputs.len()).any(is_byte) && computes_on_elements(&node) => {
            let mut wide = node.clone();
            for index in (0..node.inputs.len()).filter(|&index| is_byte(index)) {
                wide.inputs[index] = editor.cast(&node.inputs[index], DType::I32);
            }
            wide.outputs[0] = editor.name();
            let computed = wide.outputs[0].clone();
            repair(wide, scope, editor);
            editor.cast(&computed, result);
            editor.finish_as(&node.outputs[0]);
        }
        ([output], Some(result)) if is_byte(0) && picks_pixels(&node) => {
            let mut wide = Node { outputs: vec![editor.name()], ..node.clone() };
            wide.inputs[0] = editor.cast(&node.inputs[0], DType::F32);
            let computed = wide.outputs[0].clone();
            repair(wide, scope, editor);
            editor.cast(&computed, result);
            editor.finish_as(output);
        }
        // A network's own `float16` stays in `float32` between its layers, as it does in ONNX Runtime.
        ([output], Some(result))
            if is_narrow_float
                && (is_exact && computes_on_elements(&node) || is_cast && operand.dtype != Some(result)) =>
        {
            let computed = editor.name();
            repair(Node { outputs: vec![computed.clone()], name: node.label(), ..node.clone() }, scope, editor);
            round_to(result, &computed, editor);
            editor.finish_as(output);
        }
        _ => repair(node, scope, editor),
    }
    if let Some((operands, output)) = by_vector {
        drop_the_vectors_axis(&operands, editor);
        editor.finish_as(&output);
    }
}

/// rten leaves an axis of 1 in the product of several matrices and a vector. That product is the last node's result.
fn drop_the_vectors_axis(operands: &[String], editor: &mut Editor) {
    let product = editor.name();
    editor.finish_as(&product);
    let [one, zero, all] = [1, 0, 99].map(|number| editor.weight(Tensor::of_integers(&[1], vec![number])));
    let [left, right] = [&operands[0], &operands[1]].map(|operand| {
        let shape = editor.op("Shape", &[operand]);
        editor.op("Shape", &[&shape])
    });
    let (is_vector, fewer) = (editor.op("Equal", &[&right, &one]), editor.op("Sub", &[&left, &one]));
    let (rank, shape) = (editor.op("Where", &[&is_vector, &fewer, &all]), editor.op("Shape", &[&product]));
    let shape = editor.op("Slice", &[&shape, &zero, &rank]);
    editor.add(Node::new("Reshape", &[&product, &shape], "").with_int("allowzero", 1));
}

/// A quantised network leaves its levels as they are for these, which rten has only for floats.
fn picks_pixels(node: &Node) -> bool {
    matches!(node.standard_kind(), "DepthToSpace" | "MaxPool" | "Resize") && !interpolates(node)
}

fn computes_on_elements(node: &Node) -> bool {
    node.standard_kind().starts_with("Reduce")
        || matches!(
            node.standard_kind(),
            "Abs"
                | "Add"
                | "ArgMax"
                | "ArgMin"
                | "Clip"
                | "Concat"
                | "Cos"
                | "CumSum"
                | "Div"
                | "Equal"
                | "Erf"
                | "Exp"
                | "Greater"
                | "GreaterOrEqual"
                | "Less"
                | "LessOrEqual"
                | "Log"
                | "Max"
                | "Mean"
                | "Min"
                | "Mod"
                | "Mul"
                | "Neg"
                | "NonZero"
                | "Pow"
                | "Reciprocal"
                | "Relu"
                | "Sigmoid"
                | "Sign"
                | "Sin"
                | "Sqrt"
                | "Sub"
                | "Sum"
                | "Tanh"
                | "TopK"
                | "Where"
        )
}

fn repair(node: Node, scope: &Scope, editor: &mut Editor) {
    let (operand, result) = (scope.input(&node, 0), scope.output_type(&node));
    let (Some(x), Some(output)) = (node.input(0), node.output(0)) else { return editor.push(node) };
    let may_be_nan = operand.range.has_nan && operand.is_float();
    match node.standard_kind() {
        "Cast" | "CastLike" if result == Some(DType::Bool) => cast_to_bool(x, editor),
        "Softmax" | "LogSoftmax" | "Hardmax" if scope.opset < 13 => over_later_axes(&node, editor),
        "ArgMax" | "ArgMin" if node.int("select_last_index").unwrap_or(0) == 0 => first_of_the_best(&node, editor),
        "ArgMax" | "ArgMin" => return editor.push(node.without("select_last_index")),
        "MatMul" | "ReduceMean" if operand.is_integer() => through_floats(&node, editor),
        "DynamicQuantizeLinear" if node.outputs.len() == 3 => quantize_dynamically(&node, editor),
        "QuantizeLinear"
            if node.inputs.len() > 1 && scope.input(&node, 1).dims.is_none() || divides_by_one_scale(&node, scope) =>
        {
            quantize_by_division(&node, editor)
        }
        "Div" if must_divide_exactly(&node, scope) => drop(divide_exactly(x, &node.inputs[1], editor)),
        "Resize" if may_have_ties(&node, scope) => gather_nearest(&node, editor),
        // Its last bit differs for x and -x, which would break a tie between them.
        "Cos" if scope.is_decisive(&node) => {
            let size = editor.op("Abs", &[x]);
            editor.op("Cos", &[&size]);
        }
        "Dropout" => pass_on(&node, editor),
        // To ONNX Runtime's own attentions, a scale of 0 means the usual one.
        "" if node.kind.ends_with("Attention") && node.float("scale") == Some(0.0) => {
            return editor.push(node.without("scale"));
        }
        "Sign" => sign(x, operand.is_float(), editor),
        "Relu" if !operand.is_float() => {
            let zero = editor.weight(Tensor::of_integers(&[], vec![0]));
            editor.op("Max", &[x, &zero]);
        }
        // Its `Max`, `Min` and quicker `LeakyRelu` keep NaN, and its `Relu` and `Clip` do not.
        "Relu" if may_be_nan && operand.grade == Grade::Noisy && operand.range.low.is_finite() => {
            editor.add(Node::new("LeakyRelu", &[x], "").with_float("alpha", 0.0));
        }
        "Relu" if may_be_nan => drop(editor.with_float("Max", x, 0.0)),
        "Clip" if may_be_nan => clip(&node, editor),
        "Pow" if operand.is_integer() && scope.input(&node, 1).is_float() => {
            probe_power_in_floats(&node, editor);
            keep_rank(&node, scope, editor);
        }
        "Div" | "Pow" if node.inputs.len() == 2 => keep_rank(&node, scope, editor),
        "MatMul" | "Gemm"
            if (0..2).any(|index| scope.input(&node, index).dims.as_ref().is_some_and(|dims| dims.contains(&0))) =>
        {
            // It would pack the weights, and panic on finding none.
            let mut unpacked = node.clone();
            unpacked.inputs.iter_mut().take(2).for_each(|input| *input = editor.op("Identity", &[input]));
            return editor.push(unpacked);
        }
        _ if byte_products::may_saturate(&node, scope) => {
            byte_products::in_halves(with_stated_attributes(node.clone(), scope), scope, editor);
        }
        _ if write_out(&node, operand.dtype == Some(DType::F32), editor).is_some() => {}
        _ => return editor.push(with_stated_attributes(node, scope)),
    }
    editor.finish_as(output);
}

/// Rounds `float32` to the bits of `float16` or `bfloat16`, by the sums in which `float32` itself rounds.
fn round_to(dtype: DType, x: &str, editor: &mut Editor) {
    let (spare_bits, least_normal, most) =
        if dtype == DType::F16 { (13, 2f32.powi(-14), 65520.0) } else { (16, 0.0, 1e33) };
    let scaled = editor.with_float("Mul", x, 2f32.powi(spare_bits) + 1.0);
    let excess = editor.op("Sub", &[&scaled, x]);
    let normal = editor.op("Sub", &[&scaled, &excess]);
    // Between 0.5 and 1, the steps of `float32` are those of the smallest `float16`. A zero keeps its sign.
    let raised = editor.with_float("Add", x, 0.75);
    let (small, signed_zero) = (editor.with_float("Sub", &raised, 0.75), editor.with_float("Mul", x, 0.0));
    let size = editor.op("Abs", &[x]);
    let vanishes = editor.with_float("LessOrEqual", &size, least_normal / 2048.0);
    let small = editor.op("Where", &[&vanishes, &signed_zero, &small]);
    let is_small = editor.with_float("Less", &size, least_normal);
    let finite = editor.op("Where", &[&is_small, &small, &normal]);
    let huge = editor.with_float("Mul", x, if dtype == DType::F16 { f32::INFINITY } else { 1.0 });
    let fits = editor.with_float("Less", &size, most);
    editor.op("Where", &[&fits, &finite, &huge]);
}

/// rten drops the dimensions of a second operand that has one element, and takes no integer exponent for a float.
fn keep_rank(node: &Node, scope: &Scope, editor: &mut Editor) {
    let (mut own, second) = (node.clone(), scope.input(node, 1));
    if scope.input(node, 0).is_float() && second.is_integer() {
        own.inputs[1] = editor.cast(&node.inputs[1], DType::F32);
    }
    own.name = node.name.clone();
    own.outputs = vec![editor.name()];
    let result = own.outputs[0].clone();
    editor.push(own);
    if second.dims.as_ref().is_none_or(|dims| !dims.is_empty() && dims.iter().all(|&size| size == 1)) {
        let shape = editor.op("Shape", &[&node.inputs[1]]);
        editor.op("Expand", &[&result, &shape]);
    }
}

/// rten raises an integer to a float in `float32`, which must hold both that integer and the result.
fn probe_power_in_floats(node: &Node, editor: &mut Editor) {
    let base = editor.cast(&node.inputs[0], DType::F32);
    for values in [editor.op("Pow", &[&base, &node.inputs[1]]), base] {
        let reason = format!("{} needs more than the 24 bits that rten keeps for it", node.label());
        editor.probe_range(&values, Range::new(-2f64.powi(23), 2f64.powi(23)), reason);
    }
}

/// rten has these only for floats, which are exact while every sum on the way is small.
fn through_floats(node: &Node, editor: &mut Editor) {
    let (mut signed, mut sizes) = (node.clone(), node.clone());
    for index in 0..if node.kind == "MatMul" { 2 } else { 1 }.min(node.inputs.len()) {
        signed.inputs[index] = editor.cast(&node.inputs[index], DType::F32);
        sizes.inputs[index] = editor.op("Abs", &[&signed.inputs[index]]);
    }
    // A mean is of a larger sum.
    let sizes = if node.kind == "MatMul" {
        editor.add(sizes)
    } else {
        editor.add(Node::new("ReduceSum", &[&sizes.inputs[0]], ""))
    };
    let excess = editor.with_float("Sub", &sizes, 2f32.powi(23));
    editor.probe_excess(&excess, format!("{} needs more than the 24 bits that rten keeps for it", node.label()));
    let result = editor.add(signed);
    editor.cast(&result, DType::I32);
}

/// rten casts to `i32`, which makes 0.5 false and leaves 5 unequal to true.
fn cast_to_bool(x: &str, editor: &mut Editor) {
    let float = editor.cast(x, DType::F32);
    let is_zero = editor.with_float("Equal", &float, 0.0);
    editor.op("Not", &[&is_zero]);
}

/// rten's own gives 1 for 0.
fn sign(x: &str, is_float: bool, editor: &mut Editor) {
    let float = editor.cast(x, DType::F32);
    let sizes = editor.op("Abs", &[&float]);
    let (is_not_zero, sign) = (editor.with_float("Greater", &sizes, 0.0), editor.op("Sign", &[&float]));
    let result = editor.op("Where", &[&is_not_zero, &sign, &sizes]);
    if !is_float {
        editor.cast(&result, DType::I32);
    }
}

fn clip(node: &Node, editor: &mut Editor) {
    let mut clipped = editor.op("Identity", &[&node.inputs[0]]);
    for (index, attribute, kind) in [(1, "min", "Max"), (2, "max", "Min")] {
        // A bound that is left out is the largest finite value.
        let bound = node.float(attribute).unwrap_or(if index == 1 { f32::MIN } else { f32::MAX });
        let bound = node.input(index).map_or_else(|| editor.float(bound), String::from);
        clipped = editor.op(kind, &[&clipped, &bound]);
    }
}

/// rten finds a pixel's place through the reciprocal of the scale, and so breaks ties its own way.
fn gather_nearest(node: &Node, editor: &mut Editor) {
    let shapes = resized_shapes(node, editor, divide_exactly);
    // One more axis in front, as the shapes have.
    let mut image = editor.add(Node::new("Unsqueeze", &[&node.inputs[0]], "").with_ints("axes", vec![0]));
    for axis in [-1, -2] {
        let ResizedAxis { length, places, rounds_up, .. } =
            ResizedAxis::new(node, &shapes, axis, editor, divide_exactly);
        let rounded = editor.op(if rounds_up { "Ceil" } else { "Floor" }, &[&places]);
        let (first, last) = (editor.float(0.0), editor.with_float("Sub", &length, 1.0));
        let within = editor.op("Clip", &[&rounded, &first, &last]);
        let indices = editor.cast(&within, DType::I32);
        image = editor.add(Node::new("Gather", &[&image, &indices], "").with_int("axis", axis));
    }
    let shape = editor.op("Shape", &[&image]);
    let shape = editor.cast(&shape, DType::F32);
    let difference = editor.op("Sub", &[&shape, &shapes[1]]);
    let excess = editor.op("Abs", &[&difference]);
    editor.probe_excess(
        &excess,
        format!("{} resizes more than its last two axes, which rten does not support", node.label()),
    );
    editor.add(Node::new("Squeeze", &[&image], "").with_ints("axes", vec![0]));
}

/// Outside training, `Dropout` keeps everything.
fn pass_on(node: &Node, editor: &mut Editor) {
    if let Some(mask) = node.output(1) {
        let (shape, one) = (editor.op("Shape", &[&node.inputs[0]]), editor.weight(Tensor::of_integers(&[], vec![1])));
        editor.op("Expand", &[&one, &shape]);
        editor.finish_as(mask);
    }
    editor.op("Identity", &[&node.inputs[0]]);
}

/// Before opset 13 these work on all the axes from `axis` on, as one. rten knows only the later meaning.
fn over_later_axes(node: &Node, editor: &mut Editor) {
    let (x, axis) = (&*node.inputs[0], node.int("axis").unwrap_or(1));
    if axis == -1 {
        editor.add(node.clone());
        return;
    }
    let (shape, rows) = (editor.op("Shape", &[x]), editor.add(Node::new("Flatten", &[x], "").with_int("axis", axis)));
    let result = editor.add(Node::new(&node.kind, &[&rows], "").with_int("axis", -1));
    editor.add(Node::new("Reshape", &[&result, &shape], "").with_int("allowzero", 1));
}

/// rten multiplies by the scale's reciprocal, which moves values across a rounding boundary.
fn quantize_dynamically(node: &Node, editor: &mut Editor) {
    let [x, scale, zero_point] = [&node.inputs[0], &node.outputs[1], &node.outputs[2]];
    let outputs = vec![editor.name(), editor.name(), zero_point.clone()];
    let own_scale = outputs[1].clone();
    editor.push(Node { outputs, ..node.clone() });
    // Where all are 0, so is its scale.
    let (is_zero, one) = (editor.with_float("Equal", &own_scale, 0.0), editor.float(1.0));
    editor.op("Where", &[&is_zero, &one, &own_scale]);
    editor.finish_as(scale);
    let shape = editor.op("Shape", &[x]);
    let scales = editor.op("Expand", &[scale, &shape]);
    let steps = editor.op("Div", &[x, &scales]);
    editor.op("QuantizeLinear", &[&steps, &one, zero_point]);
}

/// After a convolution, the last bit that a division would keep is noise already.
fn divides_by_one_scale(node: &Node, scope: &Scope) -> bool {
    node.kind == "QuantizeLinear"
        && scope.input(node, 0).grade != Grade::Noisy
        && scope.input(node, 1).scalar().is_some()
}

/// Scales that are computed, and one for each channel, would not fit the division's shape. rten then refuses.
fn quantize_by_division(node: &Node, editor: &mut Editor) {
    let scalar = editor.weight(Tensor::of_integers(&[0], Vec::new()));
    let scale = editor.op("Reshape", &[&node.inputs[1], &scalar]);
    let mut rounding = node.clone();
    rounding.inputs[0] = divide_exactly(&node.inputs[0], &scale, editor);
    rounding.inputs[1] = editor.float(1.0);
    editor.add(rounding);
}

fn must_divide_exactly(node: &Node, scope: &Scope) -> bool {
    let (dividend, divisor) = (scope.input(node, 0), scope.input(node, 1));
    let has_exact_reciprocal =
        divisor.scalar().is_some_and(|value| value.abs().log2().fract() == 0.0 && value.abs() > 1e-30);
    let has_many = divisor.dims.as_ref().is_some_and(|dims| dims.iter().any(|&size| size != 1));
    // The reciprocal of a tiny divisor is infinite.
    let is_plain = dividend.grade == Grade::Noisy
        || !scope.is_decisive(node) && divisor.scalar().is_some_and(|value| value.abs() > 1e-30);
    node.inputs.len() == 2 && dividend.is_float() && !has_exact_reciprocal && !has_many && !is_plain
}

/// rten divides by one number through its reciprocal, which makes 41 / 41 just under 1. By a pair, it really divides.
fn divide_exactly(dividend: &str, divisor: &str, editor: &mut Editor) -> String {
    let [column, single] =
        [dividend, divisor].map(|x| editor.add(Node::new("Unsqueeze", &[x], "").with_ints("axes", vec![-1])));
    let pair = editor.add(Node::new("Concat", &[&single, &single], "").with_int("axis", -1));
    let (both, first) = (editor.op("Div", &[&column, &pair]), editor.weight(Tensor::of_integers(&[], vec![0])));
    editor.add(Node::new("Gather", &[&both, &first], "").with_int("axis", -1))
}

/// Among equal values rten's `ArgMax` and `ArgMin` take the last, and its `TopK` the first.
fn first_of_the_best(node: &Node, editor: &mut Editor) {
    let (axis, one) = (node.int("axis").unwrap_or(0), editor.weight(Tensor::of_integers(&[1], vec![1])));
    let best = Node::new("TopK", &[&node.inputs[0], &one], "").with_int("axis", axis);
    let outputs = vec![editor.name(), editor.name()];
    let indices = outputs[1].clone();
    editor.push(Node { outputs, name: node.label(), ..best.with_int("largest", (node.kind == "ArgMax").into()) });
    editor.add(match node.int("keepdims") {
        Some(0) => Node::new("Squeeze", &[&indices], "").with_ints("axes", vec![axis]),
        _ => Node::new("Identity", &[&indices], ""),
    });
}

/// A convolution may leave its kernel's shape to its weights.
fn kernel(node: &Node, scope: &Scope) -> Option<Vec<i64>> {
    let of_weights = || scope.input(node, 1).dims.as_ref()?.get(2..).map(Vec::from);
    match node.standard_kind() {
        _ if node.attribute("kernel_shape").is_some() => Some(node.ints("kernel_shape").into()),
        "Conv" | "ConvInteger" | "ConvTranspose" => of_weights(),
        _ => None,
    }
}

/// rten fails without some attributes that have defaults, and has other defaults for some.
fn with_stated_attributes(mut node: Node, scope: &Scope) -> Node {
    if node.standard_kind() == "QuantizeLinear" && node.attribute("axis").is_none() {
        return node.with_int("axis", 1);
    }
    let Some(kernel) = kernel(&node, scope) else { return with_plain_steps(node, scope) };
    if let Some(pads) = lower_pads(&node, scope).filter(|_| pads_at_the_start(&node)) {
        node = node.without("auto_pad").with_ints("pads", pads);
    }
    if node.attribute("strides").is_none() {
        node = node.with_ints("strides", vec![1; kernel.len()]);
    }
    node.with_ints("kernel_shape", kernel)
}

/// For a convolution whose weights are computed. If nothing tells its rank it is taken for 2, and rten refuses any other.
fn with_plain_steps(mut node: Node, scope: &Scope) -> Node {
    let lists = [("strides", 1, 1), ("dilations", 1, 1), ("pads", 2, 0)];
    let stated = lists.iter().map(|&(name, each, _)| node.ints(name).len() / each);
    let rank = stated.chain([scope.input(&node, 1).least_rank.saturating_sub(2)]).find(|&rank| rank > 0).unwrap_or(2);
    let is_padded_for_it = node.text("auto_pad").is_some_and(|how| how != "NOTSET");
    for (name, each, value) in lists {
        if node.kind.starts_with("Conv") && node.attribute(name).is_none() && !(name == "pads" && is_padded_for_it) {
            node = node.with_ints(name, vec![value; each * rank]);
        }
    }
    node
}

pub(super) fn pads_at_the_start(node: &Node) -> bool {
    node.text("auto_pad") == Some("SAME_LOWER")
}

/// What `SAME_LOWER` comes to, where that does not depend on the input's size.
pub(super) fn lower_pads(node: &Node, scope: &Scope) -> Option<Vec<i64>> {
    if node.kind == "ConvTranspose" || node.ints("strides").iter().any(|&stride| stride != 1) {
        return None;
    }
    let (kernel, dilations) = (kernel(node, scope)?, node.ints("dilations").iter().chain(std::iter::repeat(&1)));
    let totals = kernel.iter().zip(dilations).map(|(size, step)| size.saturating_sub(1).saturating_mul(*step));
    Some(totals.clone().map(|total| total - total / 2).chain(totals.map(|total| total / 2)).collect())
}
