//! Makes ONNX Runtime's products of bytes exact on an x86-64 processor without VNNI.
//!
//! There it adds each pair of products, of an unsigned byte and a signed one, in 16 bits that saturate. Nothing is lost
//! if the signed ones are within ±64. Two unsigned operands take a slower kernel that is exact, so a wider operand has 128
//! added to it and to its zero point. ONNX Runtime's own `session.x64quantprecision` does that only for constant
//! weights, for some operators, and at the higher levels of optimisation.

use infermux_onnx::proto::{Attribute, Graph, Model, Node, Tensor};
use infermux_onnx::{Survey, code_of, dtype_of};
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

/// Which nodes run on the processor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// Those that a provider may leave to it. Providers compute dequantised products themselves, and some need them signed.
    ProductsOfBytes,
    /// Also the products of dequantised tensors, which ONNX Runtime fuses into products of bytes.
    Everything,
}

fn processor_saturates() -> bool {
    #[cfg(target_arch = "x86_64")]
    return !is_x86_feature_detected!("avx512vnni") && !is_x86_feature_detected!("avxvnni");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Whether the model is worth reading.
pub(crate) fn may_saturate(survey: &Survey) -> bool {
    processor_saturates() && survey.operators.iter().any(|kind| kind == "DequantizeLinear" || operands(kind).is_some())
}

#[derive(Default)]
pub(crate) struct Outcome {
    /// The operands that became unsigned.
    pub(crate) replaced: HashSet<String>,
    /// Whether a layer between quantised tensors has float weights, which ONNX Runtime would make signed bytes itself.
    pub(crate) has_float_layers: bool,
}

/// The model is one from [`Model::load`].
pub(crate) fn prevent(model: &mut Model, reach: Reach) -> Outcome {
    let Some(graph) = model.graph.as_mut().filter(|_| processor_saturates()) else { return Outcome::default() };
    let mut rewriter = Rewriter { reach, uses: count_uses(graph), names: 0, outcome: Outcome::default() };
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

fn kind_of(node: &Node) -> &str {
    if node.domain == "com.microsoft" { &node.kind } else { node.standard_kind() }
}

/// What is known of the tensors of a graph, and of those around it.
struct Scope<'a> {
    constants: HashMap<&'a str, &'a Tensor>,
    types: HashMap<String, DType>,
    outer: Option<&'a Scope<'a>>,
}

impl Scope<'_> {
    fn constant(&self, name: &str) -> Option<&Tensor> {
        self.constants.get(name).copied().or_else(|| self.outer?.constant(name))
    }

    fn dtype(&self, name: &str) -> Option<DType> {
        self.types.get(name).copied().or_else(|| self.outer?.dtype(name))
    }

    fn type_of(&self, node: &Node, operand: Operand) -> Option<DType> {
        operand.into_iter().rev().find_map(|index| self.dtype(node.input(index)?))
    }

    /// It need be right only for the outputs that are bytes.
    fn output_type(&self, node: &Node, output: usize) -> Option<DType> {
        let of_input = |index| self.dtype(node.input(index)?);
        match kind_of(node) {
            "Cast" | "BitCast" => node.int("to").and_then(dtype_of),
            "DynamicQuantizeLinear" => Some(DType::U8),
            "QuantizeLinear" if node.input(2).is_some() => of_input(2),
            "QuantizeLinear" => node.int("output_dtype").and_then(dtype_of).or(Some(DType::U8)),
            "Constant" | "ConstantOfShape" => node.attribute("value")?.tensor.as_ref()?.dtype(),
            "CastLike" | "Where" | "QLinearWhere" | "QLinearConcat" => of_input(1),
            "OneHot" => of_input(2),
            kind @ ("If" | "Loop" | "Scan") => {
                node.subgraphs().next()?.outputs.get(output + usize::from(kind == "Loop"))?.dtype()
            }
            _ => of_input(0),
        }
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

    /// A depthwise convolution has a kernel of its own, which does not saturate.
    fn is_depthwise(&self, node: &Node, weights: &str) -> bool {
        let groups = node.int("group").filter(|&groups| groups > 1 && node.kind != "ConvInteger");
        groups.zip(self.constant(weights)).is_some_and(|(groups, weights)| weights.dims.starts_with(&[groups, 1]))
    }
}

struct Rewriter {
    reach: Reach,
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
        let declared = graph.inputs.iter().chain(&graph.values).chain(&graph.outputs);
        let declared = declared.map(|value| (&value.name, value.dtype()));
        let types = declared.chain(graph.weights.iter().map(|weight| (&weight.name, weight.dtype())));
        let types = types.filter_map(|(name, dtype)| Some((name.clone(), dtype?))).collect();
        let mut constants = HashMap::from_iter(graph.weights.iter().map(|weight| (&*weight.name, weight)));
        // A request may replace a weight that is an input too.
        graph.inputs.iter().for_each(|input| _ = constants.remove(&*input.name));
        let mut scope = Scope { constants, types, outer };
        let fused = if self.reach == Reach::Everything { self.fused(&graph.nodes, &scope) } else { HashSet::new() };
        let mut draft = Draft::default();
        for mut node in std::mem::take(&mut graph.nodes) {
            node.subgraphs_mut().for_each(|subgraph| self.graph(subgraph, Some(&scope)));
            for (index, name) in node.outputs.iter().enumerate() {
                if let Some(dtype) = scope.output_type(&node, index) {
                    scope.types.entry(name.clone()).or_insert(dtype);
                }
            }
            let is_fused = kind_of(&node) == "DequantizeLinear" && node.output(0).is_some_and(|it| fused.contains(it));
            let (unsigned, signed) = operands(kind_of(&node)).unwrap_or((None, if is_fused { &[[0, 2]] } else { &[] }));
            let is_wide = |&operand: &Operand| {
                node.input(operand[0]).is_some_and(|name| {
                    let maker = draft.makers.get(name).map(|&at| &draft.nodes[at]);
                    scope.type_of(&node, operand) == Some(DType::I8)
                        && !scope.fits(name, maker)
                        && !scope.is_depthwise(&node, name)
                })
            };
            // Two signed operands take a kernel that is exact.
            if unsigned.is_none_or(|it| scope.type_of(&node, it) != Some(DType::I8)) && signed.iter().any(is_wide) {
                signed.iter().for_each(|&operand| self.make_unsigned(&mut node, operand, &scope, &mut draft));
            }
            draft.makers.extend(node.outputs.iter().map(|name| (name.clone(), draft.nodes.len())));
            draft.nodes.push(node);
        }
        graph.nodes = draft.nodes;
        graph.weights.extend(draft.weights);
    }

    /// The floats that are, or are rearranged into, the second operand of a product.
    fn fused(&mut self, nodes: &[Node], scope: &Scope) -> HashSet<String> {
        let makers: HashMap<_, _> = nodes.iter().filter_map(|node| Some((node.output(0)?, node))).collect();
        // ONNX Runtime moves a `DequantizeLinear` past these.
        let is_passed = |node: &&Node| {
            let kind = kind_of(node);
            matches!(
                kind,
                "Identity" | "Cast" | "Reshape" | "Transpose" | "Squeeze" | "Unsqueeze" | "Slice" | "MaxPool"
            )
        };
        let dequantizer = |name: Option<&str>| {
            let back = |node: &&Node| makers.get(node.input(0).filter(|_| is_passed(node))?).copied();
            let source = std::iter::successors(makers.get(name?).copied(), back).take(nodes.len()).last();
            source.filter(|source| kind_of(source) == "DequantizeLinear")
        };
        let mut fused = HashSet::new();
        for product in nodes.iter().filter(|node| matches!(kind_of(node), "Conv" | "Gemm" | "MatMul")) {
            match dequantizer(product.input(1)) {
                Some(source) if source.input(0).is_some_and(|weights| scope.is_depthwise(product, weights)) => {}
                Some(source) => fused.extend(source.output(0).map(String::from)),
                None => {
                    self.outcome.has_float_layers |= product.kind != "MatMul" && dequantizer(product.input(0)).is_some()
                }
            }
        }
        fused
    }

    fn make_unsigned(&mut self, node: &mut Node, [place, zero]: Operand, scope: &Scope, draft: &mut Draft) {
        let Some(name) = node.input(place).map(String::from) else { return };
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
            let cast = |input: &str, to| Node::new("Cast", &[input], "").with_int("to", code_of(to).into());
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

fn unsigned(dims: Vec<i64>, bytes: Vec<u8>) -> Tensor {
    Tensor { dims, element: code_of(DType::U8), raw: Some(bytes.into()), ..Tensor::default() }
}
