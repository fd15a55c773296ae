//! Operators that rten lacks, written with others that it has.

use infermux_onnx::guard::Editor;
use infermux_onnx::proto::{Node, Tensor};

/// `SpaceToDepth` becomes this many slices, squared, at most.
const MAX_BLOCK: i64 = 16;

/// Adds nodes of which the last gives the node's result, or returns `None` and adds nothing.
pub(super) fn write_out(node: &Node, is_float32: bool, editor: &mut Editor) -> Option<String> {
    let (x, float) = (node.input(0)?, |name, default| node.float(name).unwrap_or(default));
    Some(match node.standard_kind() {
        "Compress" => compress(x, node.input(1)?, node.int("axis"), editor),
        "SpaceToDepth" => space_to_depth(x, node.int("blocksize").filter(|it| (1..=MAX_BLOCK).contains(it))?, editor),
        _ if !is_float32 => return None,
        "LRN" => {
            let mean = mean_square_over_channels(x, node.int("size").filter(|&size| size > 0)?, editor);
            let scaled = editor.with_float("Mul", &mean, float("alpha", 1e-4));
            let base = editor.with_float("Add", &scaled, float("bias", 1.0));
            let factor = editor.with_float("Pow", &base, -float("beta", 0.75));
            editor.op("Mul", &[x, &factor])
        }
        "Selu" => {
            let elu = editor.add(Node::new("Elu", &[x], "").with_float("alpha", float("alpha", 1.673_263_2)));
            editor.with_float("Mul", &elu, float("gamma", 1.050_701))
        }
        "Celu" => {
            let scaled = editor.with_float("Div", x, float("alpha", 1.0));
            let curve = editor.add(Node::new("Elu", &[&scaled], "").with_float("alpha", float("alpha", 1.0)));
            choose("Greater", x, 0.0, [x, &curve], editor)
        }
        "ThresholdedRelu" => {
            let zero = editor.float(0.0);
            choose("Greater", x, float("alpha", 1.0), [x, &zero], editor)
        }
        "Shrink" => {
            let [raised, lowered] = ["Add", "Sub"].map(|kind| editor.with_float(kind, x, float("bias", 0.0)));
            let (limit, zero) = (float("lambd", 0.5), editor.float(0.0));
            let upper = choose("Greater", x, limit, [&lowered, &zero], editor);
            choose("Less", x, -limit, [&raised, &upper], editor)
        }
        _ => return None,
    })
}

fn choose(comparison: &str, x: &str, bound: f32, [if_so, if_not]: [&str; 2], editor: &mut Editor) -> String {
    let is_so = editor.with_float(comparison, x, bound);
    editor.op("Where", &[&is_so, if_so, if_not])
}

fn list(numbers: &[i64], editor: &mut Editor) -> String {
    editor.weight(Tensor::of_integers(&[numbers.len() as i64], numbers.into()))
}

fn compress(x: &str, condition: &str, axis: Option<i64>, editor: &mut Editor) -> String {
    let (flat, places) = (list(&[-1], editor), editor.op("NonZero", &[condition]));
    let places = editor.op("Reshape", &[&places, &flat]);
    let x = if axis.is_some() { x.into() } else { editor.op("Reshape", &[x, &flat]) };
    editor.add(Node::new("Gather", &[&x, &places], "").with_int("axis", axis.unwrap_or(0)))
}

fn space_to_depth(x: &str, block: i64, editor: &mut Editor) -> String {
    let [ends, axes, steps] = [[i32::MAX.into(); 2], [2, 3], [block; 2]].map(|numbers| list(&numbers, editor));
    let slice = |place| {
        let starts = list(&[place / block, place % block], editor);
        editor.op("Slice", &[x, &starts, &ends, &axes, &steps])
    };
    let inputs = (0..block * block).map(slice).collect();
    editor.add(Node { inputs, ..Node::new("Concat", &[], "").with_int("axis", 1) })
}

/// The channels become the rows of one picture, which is then pooled.
fn mean_square_over_channels(x: &str, size: i64, editor: &mut Editor) -> String {
    let (squares, rows) = (editor.op("Mul", &[x, x]), list(&[0, 0, 0, -1], editor));
    let raised = editor.add(Node::new("Unsqueeze", &[&squares], "").with_ints("axes", vec![1]));
    let picture = editor.op("Reshape", &[&raised, &rows]);
    let pool = Node::new("AveragePool", &[&picture], "")
        .with_ints("kernel_shape", vec![size, 1])
        .with_ints("strides", vec![1, 1])
        .with_ints("pads", vec![(size - 1) / 2, 0, size / 2, 0])
        .with_int("count_include_pad", 1);
    let (means, shape) = (editor.add(pool), editor.op("Shape", &[x]));
    editor.op("Reshape", &[&means, &shape])
}
