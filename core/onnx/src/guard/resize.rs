//! A nearest `Resize` turns on the last bit of a division wherever a new pixel lies between two old ones.

use super::{Editor, Scope};
use crate::proto::{Node, Tensor};
use infermux_sdk::DType;

/// Ratios that leave nothing to round.
const EXACT_SCALES: [f32; 7] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0];

/// One of the last two axes of such a node. Each field names a `float32` tensor.
pub struct ResizedAxis {
    /// The old length, as a scalar.
    pub length: String,
    /// For each new pixel, a number whose floor is the index of its old one, or, if `rounds_up`, whose ceiling is.
    pub places: String,
    /// See `places`.
    pub rounds_up: bool,
    scale: String,
}

/// Whether a node is a `Resize` that works new pixels out, and does not pick old ones.
pub fn interpolates(node: &Node) -> bool {
    matches!(node.standard_kind(), "Resize" | "Upsample") && node.text("mode").is_some_and(|mode| mode != "nearest")
}

/// Whether a node is a nearest `Resize` that may have ties, in a form that [`ResizedAxis`] knows.
pub fn may_have_ties(node: &Node, scope: &Scope) -> bool {
    let transformation = node.text("coordinate_transformation_mode").unwrap_or("half_pixel");
    let is_exact =
        |scales: &Vec<f64>| !scales.is_empty() && scales.iter().all(|&it| EXACT_SCALES.contains(&(it as f32)));
    node.standard_kind() == "Resize"
        && scope.opset >= 11
        && matches!(node.text("mode"), None | Some("nearest"))
        && matches!(transformation, "half_pixel" | "pytorch_half_pixel" | "asymmetric" | "align_corners")
        && matches!(node.text("keep_aspect_ratio_policy"), None | Some("stretch"))
        && node.attribute("axes").is_none()
        && (transformation == "align_corners" || !scope.input(node, 2).constant.as_ref().is_some_and(is_exact))
}

/// The node's old and new shapes and its scales, as `float32`, each with a 1 in front so that it has two axes.
pub fn resized_shapes(node: &Node, editor: &mut Editor, divide: fn(&str, &str, &mut Editor) -> String) -> [String; 3] {
    let one = editor.weight(Tensor::of_floats(&[1], vec![1.0]));
    let padded = |editor: &mut Editor, list: &str| {
        let list = editor.cast(list, DType::F32);
        editor.add(Node::new("Concat", &[&one, &list], "").with_int("axis", 0))
    };
    let shape = editor.op("Shape", &[node.input(0).unwrap_or_default()]);
    let old = padded(editor, &shape);
    if let Some(sizes) = node.input(3) {
        let new = padded(editor, sizes);
        let scales = divide(&new, &old, editor);
        return [old, new, scales];
    }
    let scales = padded(editor, node.input(2).unwrap_or_default());
    let product = editor.op("Mul", &[&old, &scales]);
    [old, editor.op("Floor", &[&product]), scales]
}

impl ResizedAxis {
    /// Works the places out in the steps that ONNX Runtime takes. `axis` is -1 or -2.
    pub fn new(
        node: &Node,
        shapes: &[String; 3],
        axis: i64,
        editor: &mut Editor,
        divide: fn(&str, &str, &mut Editor) -> String,
    ) -> Self {
        let axis = editor.weight(Tensor::of_integers(&[], vec![axis]));
        let [length, new_length, scale] = shapes.each_ref().map(|list| editor.op("Gather", &[list, &axis]));
        let (zero, one) = (editor.float(0.0), editor.float(1.0));
        let pixels = editor.op("Range", &[&zero, &new_length, &one]);
        let last = editor.op("Sub", &[&new_length, &one]);
        let transformation = node.text("coordinate_transformation_mode").unwrap_or("half_pixel");
        let mut places = match transformation {
            "asymmetric" => divide(&pixels, &scale, editor),
            "align_corners" => {
                let (old_last, steps) = (editor.op("Sub", &[&length, &one]), editor.op("Max", &[&last, &one]));
                divide(&editor.op("Mul", &[&pixels, &old_last]), &steps, editor)
            }
            _ => {
                let middles = divide(&editor.with_float("Add", &pixels, 0.5), &scale, editor);
                editor.with_float("Sub", &middles, 0.5)
            }
        };
        if transformation == "pytorch_half_pixel" {
            let has_several = editor.op("Min", &[&last, &one]);
            places = editor.op("Mul", &[&places, &has_several]);
        }
        let (shift, rounds_up) = match node.text("nearest_mode") {
            Some("floor") => (0.0, false),
            Some("ceil") => (0.0, true),
            Some("round_prefer_ceil") => (0.5, false),
            _ => (-0.5, true),
        };
        Self { length, places: editor.with_float("Add", &places, shift), rounds_up, scale }
    }
}

/// For an engine that cannot divide exactly: refuses a request in which a pixel but the first lies at a tie.
pub fn probe_resize_ties(node: &Node, engine: &str, editor: &mut Editor) {
    let divide = |a: &str, b: &str, editor: &mut Editor| editor.op("Div", &[a, b]);
    let shapes = resized_shapes(node, editor, divide);
    for axis in [-1, -2] {
        let ResizedAxis { places, scale, .. } = ResizedAxis::new(node, &shapes, axis, editor, divide);
        // 1 for a scale that needs the probe, and 0 for one that does not.
        let exact = editor.weight(Tensor::of_floats(&[EXACT_SCALES.len() as i64], EXACT_SCALES.into()));
        let differences = editor.op("Sub", &[&exact, &scale]);
        let distances = editor.op("Abs", &[&differences]);
        let (nearest, slack) =
            (editor.add(Node::new("ReduceMin", &[&distances], "").with_int("keepdims", 0)), editor.float(1e-6));
        let is_inexact = editor.op("Less", &[&slack, &nearest]);
        let aligns = node.text("coordinate_transformation_mode") == Some("align_corners");
        let weight = if aligns { editor.float(1.0) } else { editor.cast(&is_inexact, DType::F32) };

        let raised = editor.with_float("Add", &places, 0.5);
        let whole = editor.op("Floor", &[&raised]);
        let (difference, size) = (editor.op("Sub", &[&places, &whole]), editor.op("Abs", &[&whole]));
        // No index is below 0, so that is no tie, unless the engine would round up from it.
        let margin =
            editor.with_float("Add", &size, if node.text("nearest_mode") == Some("floor") { 0.0 } else { 1.0 });
        let margin = editor.with_float("Mul", &margin, 2e-6);
        let (margin, distance) = (editor.op("Mul", &[&margin, &weight]), editor.op("Abs", &[&difference]));
        let excess = editor.op("Sub", &[&margin, &distance]);
        editor.probe_excess(
            &excess,
            format!("{} has a pixel exactly between two others, and {engine} may pick the wrong one", node.label()),
        );
    }
}
