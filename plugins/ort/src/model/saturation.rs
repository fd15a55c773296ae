//! Makes ONNX Runtime's products of bytes exact on an x86-64 CPU without VNNI.
//!
//! There it adds each pair of products, of an unsigned byte and a signed one, in 16 bits that saturate. Nothing is lost
//! if the signed ones are within ±64. Two unsigned operands take a slower kernel that is exact, so a wider operand has 128
//! added to it and to its zero point. ONNX Runtime's own `session.x64quantprecision` does that only for constant
//! weights, for some operators, and at the higher levels of optimisation.

use super::scope::{Scope, kind_of};
use infermux_onnx::proto::{Attribute, Graph, Model, Node, Tensor};
use infermux_onnx::{Outline, code_of};
use infermux_sdk::DType;
use std::collections::{HashMap, HashSet};

const MOST_THAT_FITS: u8 = 64;
/// ONNX's number for an attribute that is a tensor.
const TENSOR: i32 = 4;

/// The places, among a node's inputs, of an operand and its zero point.
type Operand = [usize; 2];

/// An operator's unsigned operand, unless it makes that itself, and those that may be signed.
fn operands(kind: &str) -> Option<(Option<Operand>, &'static [Operand])> {
    Some(match kind {
        "MatMulInteger" => (Some([0, 2]), &[[1, 3]]),
        // Its kernel takes the weights first.
        "ConvInteger" => (Some([1, 3]), &[[0, 2]]),
        "QLinearMatMul" | "QLinearConv" | "QGemm" => (Some([0, 2]), &[[3, 5]]),
        "MatMulIntegerToFloat" => (Some([0, 4]), &[[1, 5]]),
        "QAttention" => (Some([0, 6]), &[[1, 7]]),
        "DynamicQuantizeMatMul" => (None, &[[1, 3]]),
        "DynamicQuantizeLSTM" => (None, &[[1, 9], [2, 11]]),
        _ => return None,
    })
}

/// Which nodes run on the CPU.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// Those that a provider may leave to it. Providers compute dequantised products themselves, and some need them signed.
    ProductsOfBytes,
    /// Also the products of dequantised tensors, which ONNX Runtime fuses into products of bytes.
    Everything,
}

/// Whether the model is worth reading.
pub(crate) fn may_saturate(outline: &Outline) -> bool {
    infermux_onnx::int8_saturates()
        && outline.operators.iter().any(|kind| kind == "DequantizeLinear" || operands(kind).is_some())
}

#[derive(Default)]
pub(crate) struct Outcome {
    /// The operands that became unsigned.
    pub(crate) replaced: HashSet<String>,
    /// Whether a layer has float weights, which between quantised tensors ONNX Runtime would make signed bytes itself.
    pub(crate) has_float_layers: bool,
}

/// The model is one from [`Model::load`].
pub(crate) fn prevent(model: &mut Model, reach: Reach) -> Outcome {
    let Some(graph) = model.graph.as_mut().filter(|_| infermux_onnx::int8_saturates()) else {
        return Outcome::default();
    };
    let mut rewriter =
        Rewriter { fused: HashSet::new(), uses: count_uses(graph), names: 0, outcome: Outcome::default() };
    if reach == Reach::Everything {
        (rewriter.fused, rewriter.outcome.has_float_layers) = find_fused(graph);
    }
    rewriter.graph(graph, None);
    let (uses, outcome) = (count_uses(graph), rewriter.outcome);
    let is_left_over = |name: &String| outcome.replaced.contains(name) && !uses.contains_key(name);
    graph.each_graph(&mut |graph| {
        graph.weights.retain(|weight| !is_left_over(&weight.name));
        graph.values.retain(|value| !outcome.replaced.contains(&value.name));
    });
    outcome
}

fn count_uses(graph: &mut Graph) -> HashMap<String, usize> {
    let mut uses = HashMap::new();
    graph.each_graph(&mut |graph| {
        let ends = graph.inputs.iter().chain(&graph.outputs).map(|value| &value.name);
        for name in graph.nodes.iter().flat_map(|node| &node.inputs).chain(ends) {
            *uses.entry(name.clone()).or_default() += 1;
        }
    });
    uses
}

/// The outputs of `DequantizeLinear` that lead, by any way, to a product's second operand. ONNX Runtime removes or moves
/// many kinds of node that lie between, and inlines branches. Also whether a layer has float weights.
fn find_fused(graph: &Graph) -> (HashSet<String>, bool) {
    let (mut graphs, mut nodes) = (vec![graph], Vec::new());
    let (mut makers, mut shapes) = (HashMap::<&str, Vec<&Node>>::new(), HashMap::<&str, Vec<&[i64]>>::new());
    while let Some(graph) = graphs.pop() {
        // Branches may use one name for different tensors, and a request may replace a weight that is an input too.
        graph.weights.iter().for_each(|weight| shapes.entry(&weight.name).or_default().push(&weight.dims));
        let computed = graph.nodes.iter().flat_map(|node| &node.outputs);
        for name in graph.inputs.iter().map(|input| &input.name).chain(computed) {
            shapes.entry(name).or_default().push(&[]);
        }
        for node in &graph.nodes {
            node.outputs.iter().for_each(|name| makers.entry(name).or_default().push(node));
            graphs.extend(node.subgraphs());
            nodes.push(node);
        }
    }
    let makers_of = |name: &str| makers.get(name).filter(|_| !name.is_empty()).map_or(&[][..], Vec::as_slice);
    let is_product = |node: &Node| matches!(kind_of(node), "Conv" | "Gemm" | "MatMul");
    let (mut open, mut has_float_layers) = (Vec::new(), false);
    for product in nodes.into_iter().filter(|node| is_product(node)) {
        let Some(operand) = product.input(1) else { continue };
        let is_dequantizer = |maker: &&Node| kind_of(maker) == "DequantizeLinear";
        let has_own_kernel = |maker: &&Node| {
            let shapes = maker.input(0).and_then(|weights| shapes.get(weights));
            is_dequantizer(maker) && shapes.is_some_and(|all| all.iter().all(|dims| is_depthwise(product, dims)))
        };
        let makers = makers_of(operand);
        has_float_layers |= product.kind != "MatMul" && (makers.is_empty() || !makers.iter().all(is_dequantizer));
        open.extend((!makers.iter().all(has_own_kernel)).then_some(operand));
    }
    let (mut seen, mut fused) = (HashSet::new(), HashSet::new());
    while let Some(name) = open.pop() {
        for &maker in if seen.insert(name) { makers_of(name) } else { &[] } {
            match kind_of(maker) {
                "DequantizeLinear" => _ = fused.insert(name.to_owned()),
                kind if is_product(maker) || matches!(kind, "Shape" | "Size") => {}
                _ => {
                    let results = maker.subgraphs().flat_map(|graph| &graph.outputs).map(|output| &output.name);
                    open.extend(maker.inputs.iter().chain(results).map(String::as_str));
                }
            }
        }
    }
    (fused, has_float_layers)
}

/// A depthwise convolution has a kernel of its own, which does not saturate.
fn is_depthwise(node: &Node, weights: &[i64]) -> bool {
    node.int("group")
        .is_some_and(|groups| groups > 1 && node.kind != "ConvInteger" && weights.starts_with(&[groups, 1]))
}

impl Scope<'_> {
    /// `None` unless it is known to be a byte.
    fn is_signed(&self, node: &Node, [place, zero]: Operand) -> Option<bool> {
        let dtype = self.type_of(node, [zero, place]).filter(|dtype| matches!(dtype, DType::I8 | DType::U8))?;
        Some(dtype == DType::I8)
    }

    /// Whether all of a tensor of signed bytes is small enough. `maker` is the node that gives it, if any does.
    fn fits(&self, name: &str, maker: Option<&Node>) -> bool {
        if let Some(constant) = self.constant(name) {
            return constant.bytes().iter().all(|&byte| (byte as i8).unsigned_abs() <= MOST_THAT_FITS);
        }
        // Training tools export float weights, with the node that quantises them.
        let quantised = maker.filter(|maker| kind_of(maker) == "QuantizeLinear").and_then(|maker| {
            let [floats, scales, zeros] = [0, 1, 2].map(|index| self.constant(maker.input(index)?));
            let (dims, scales, zeros) = (&floats?.dims, scales?.numbers(), zeros?.numbers());
            let axis = maker.int("axis").unwrap_or(1).checked_rem_euclid(dims.len() as i64)? as usize;
            let run = dims[axis + 1..].iter().fold(1usize, |count, &size| count.saturating_mul(size as usize));
            let (floats, levels) = (floats?.numbers(), scales.iter().zip(&zeros).cycle());
            let fits = |(run, (scale, zero)): (&[f64], (&f64, &f64))| {
                run.iter().all(|float| (float / scale + zero).abs() < f64::from(MOST_THAT_FITS) + 0.49)
            };
            Some(maker.int("block_size").unwrap_or(0) == 0 && floats.chunks(run.max(1)).zip(levels).all(fits))
        });
        quantised.unwrap_or(false)
    }
}

struct Rewriter {
    fused: HashSet<String>,
    uses: HashMap<String, usize>,
    names: usize,
    outcome: Outcome,
}

/// A graph as it is being rewritten.
#[derive(Default)]
struct Draft {
    nodes: Vec<Node>,
    weights: Vec<Tensor>,
    /// The place among `nodes` of the one that gives each tensor.
    makers: HashMap<String, usize>,
    /// For each signed tensor that has an unsigned twin, the twin's name.
    twins: HashMap<String, String>,
}

impl Rewriter {
    fn graph(&mut self, graph: &mut Graph, outer: Option<&Scope>) {
        let mut scope = Scope::new(&graph.weights, [&graph.inputs, &graph.values, &graph.outputs], outer);
        let mut draft = Draft::default();
        for mut node in std::mem::take(&mut graph.nodes) {
            node.subgraphs_mut().for_each(|subgraph| self.graph(subgraph, Some(&scope)));
            scope.pass(&node);
            let is_fused =
                kind_of(&node) == "DequantizeLinear" && node.output(0).is_some_and(|it| self.fused.contains(it));
            let (unsigned, signed) = operands(kind_of(&node)).unwrap_or((None, if is_fused { &[[0, 2]] } else { &[] }));
            let is_wide = |&operand: &Operand| {
                node.input(operand[0]).is_some_and(|name| {
                    let maker = draft.makers.get(name).map(|&at| &draft.nodes[at]);
                    scope.is_signed(&node, operand).unwrap_or(!is_fused)
                        && !scope.fits(name, maker)
                        && !scope.constant(name).is_some_and(|weights| is_depthwise(&node, &weights.dims))
                })
            };
            // Two signed operands take a kernel that is exact.
            if unsigned.is_none_or(|it| scope.is_signed(&node, it) != Some(true)) && signed.iter().any(is_wide) {
                signed.iter().for_each(|&operand| self.make_unsigned(&mut node, operand, &scope, &mut draft));
            }
            draft.makers.extend(node.outputs.iter().map(|name| (name.clone(), draft.nodes.len())));
            draft.nodes.push(node);
        }
        graph.nodes = draft.nodes;
        graph.weights.extend(draft.weights);
    }

    fn make_unsigned(&mut self, node: &mut Node, [place, zero]: Operand, scope: &Scope, draft: &mut Draft) {
        let Some(name) = node.input(place).map(String::from) else { return };
        match scope.is_signed(node, [place, zero]) {
            Some(true) => {}
            Some(false) => return,
            None => return self.shift_if_negative(node, [place, zero], draft),
        }
        // A `QuantizeLinear` with no other reader gives unsigned bytes at no cost.
        let quantizer = draft.makers.get(&name).copied().filter(|&at| {
            let maker = &draft.nodes[at];
            let has_constant_zero = maker.input(2).is_some_and(|zero| scope.constant(zero).is_some());
            kind_of(maker) == "QuantizeLinear" && has_constant_zero && self.uses.get(&name) == Some(&1)
        });
        match quantizer {
            Some(at) => {
                draft.nodes[at].inputs[2] = self.twin(&draft.nodes[at].inputs[2].clone(), scope, draft);
                draft.nodes[at].attributes.retain(|attribute| attribute.name != "output_dtype");
                self.outcome.replaced.insert(name);
            }
            None => node.inputs[place] = self.twin(&name, scope, draft),
        }
        node.inputs.resize(node.inputs.len().max(zero + 1), String::new());
        node.inputs[zero] = match node.input(zero) {
            Some(signed) => self.twin(signed, scope, draft),
            // It needs a zero point for each of its scales.
            None if kind_of(node) == "DequantizeLinear" => {
                let shape = self.add(Node::new("Shape", &[&node.inputs[1]], ""), draft);
                let tensor = Some(Box::new(unsigned(vec![1], vec![128])));
                let value = Attribute { name: "value".into(), tensor, kind: TENSOR, ..Attribute::default() };
                self.add(Node::new("ConstantOfShape", &[&shape], "").with(value), draft)
            }
            None => self.add_weight(unsigned(Vec::new(), vec![128]), draft),
        };
    }

    /// For bytes that may be of either type. They are signed if any is negative, and otherwise unsigned ones hold them.
    fn shift_if_negative(&mut self, node: &mut Node, operand: Operand, draft: &mut Draft) {
        self.outcome.replaced.insert(node.inputs[operand[0]].clone());
        let [zero, shift] = [0.0, 128.0].map(|number| self.add_weight(Tensor::of_floats(&[], vec![number]), draft));
        let mut add = |node| self.add(node, draft);
        let wide = operand.map(|index| node.input(index).map_or(zero.clone(), |name| add(cast(name, DType::F32))));
        let [a, b] = wide.each_ref().map(|wide| add(Node::new("ReduceMin", &[wide], "").with_int("keepdims", 0)));
        let least = add(Node::new("Min", &[&a, &b], ""));
        let is_negative = add(Node::new("Less", &[&least, &zero], ""));
        let offset = add(Node::new("Where", &[&is_negative, &shift, &zero], ""));
        node.inputs.resize(node.inputs.len().max(operand[1] + 1), String::new());
        for (index, wide) in operand.into_iter().zip(&wide) {
            let shifted = add(Node::new("Add", &[wide, &offset], ""));
            node.inputs[index] = add(cast(&shifted, DType::U8));
        }
    }

    /// A tensor of signed bytes, plus 128.
    fn twin(&mut self, name: &str, scope: &Scope, draft: &mut Draft) -> String {
        if let Some(twin) = draft.twins.get(name) {
            return twin.clone();
        }
        let twin = if let Some(constant) = scope.constant(name) {
            self.add_weight(
                unsigned(constant.dims.clone(), constant.bytes().iter().map(|it| it ^ 128).collect()),
                draft,
            )
        } else {
            let wide = self.add(cast(name, DType::F32), draft);
            let offset = self.add_weight(Tensor::of_floats(&[], vec![128.0]), draft);
            let shifted = self.add(Node::new("Add", &[&wide, &offset], ""), draft);
            self.add(cast(&shifted, DType::U8), draft)
        };
        self.outcome.replaced.insert(name.into());
        draft.twins.insert(name.into(), twin.clone());
        twin
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("#unsigned.{}", self.names)
    }

    fn add(&mut self, node: Node, draft: &mut Draft) -> String {
        let name = self.name();
        draft.nodes.push(Node { name: name.clone(), outputs: vec![name.clone()], ..node });
        name
    }

    fn add_weight(&mut self, tensor: Tensor, draft: &mut Draft) -> String {
        let name = self.name();
        draft.weights.push(Tensor { name: name.clone(), ..tensor });
        name
    }
}

fn cast(input: &str, to: DType) -> Node {
    Node::new("Cast", &[input], "").with_int("to", code_of(to).into())
}

fn unsigned(dims: Vec<i64>, bytes: Vec<u8>) -> Tensor {
    Tensor { dims, element: code_of(DType::U8), raw: Some(bytes.into()), ..Tensor::default() }
}
