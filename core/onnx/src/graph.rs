//! Writing an ONNX file, and working with its graphs and their nodes.

use crate::proto::{Attribute, Graph, Model, Node, Shape, SparseTensor, Tensor, TensorType, Type, Value};
use crate::tensor::{code_of, dtype_of};
use infermux_sdk::{DType, Result, bail};
use prost::Message;

/// The most that the parser of Protocol Buffers, in the engines that use it, takes.
pub const MAX_FILE_BYTES: usize = i32::MAX as usize;

/// ONNX's numbers for the types of attribute.
const FLOAT: i32 = 1;
const INT: i32 = 2;
const INTS: i32 = 7;
const LISTS: [i32; 3] = [6, INTS, 8];

/// ONNX's own domain has two names.
pub(crate) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl Model {
    /// Its file, of any size.
    pub fn into_bytes(self) -> Vec<u8> {
        self.encode_to_vec()
    }

    /// Its file, unless that is over [`MAX_FILE_BYTES`].
    pub fn into_limited_bytes(self) -> Result<Vec<u8>> {
        if self.encoded_len() > MAX_FILE_BYTES {
            bail!(Unsupported, "with its weights it has {} bytes, and the limit is 2 GiB", self.encoded_len());
        }
        Ok(self.into_bytes())
    }

    /// The version of ONNX's own operators.
    pub fn opset(&self) -> i64 {
        self.opsets.iter().rfind(|set| is_standard(&set.domain)).map_or(0, |set| set.version)
    }

    /// Visits every constant tensor, wherever it is.
    pub fn each_tensor(&mut self, visit: VisitTensor) -> Result<()> {
        for function in &mut self.functions {
            let attributes = function.nodes.iter_mut().flat_map(|node| &mut node.attributes);
            attributes.chain(&mut function.defaults).try_for_each(|attribute| attribute.each_tensor(visit))?;
        }
        self.graph.iter_mut().try_for_each(|graph| graph.each_tensor(visit))
    }

    /// Visits every node, wherever it is.
    pub(crate) fn each_node(&self, visit: &mut dyn FnMut(&Node)) {
        let defaults = self.functions.iter().flat_map(|function| &function.defaults).flat_map(Attribute::subgraphs);
        let of_graphs = self.graph.iter().chain(defaults).flat_map(|graph| &graph.nodes);
        let mut nodes = Vec::from_iter(of_graphs.chain(self.functions.iter().flat_map(|function| &function.nodes)));
        while let Some(node) = nodes.pop() {
            visit(node);
            nodes.extend(node.subgraphs().flat_map(|graph| &graph.nodes));
        }
    }
}

type VisitTensor<'a> = &'a mut dyn FnMut(&mut Tensor) -> Result<()>;

fn parts(sparse: &mut SparseTensor) -> impl Iterator<Item = &mut Tensor> {
    sparse.values.iter_mut().chain(&mut sparse.indices)
}

impl Graph {
    fn each_tensor(&mut self, visit: VisitTensor) -> Result<()> {
        self.weights.iter_mut().chain(self.sparse_weights.iter_mut().flat_map(parts)).try_for_each(&mut *visit)?;
        let mut attributes = self.nodes.iter_mut().flat_map(|node| &mut node.attributes);
        attributes.try_for_each(|attribute| attribute.each_tensor(visit))
    }

    /// Visits it, and all its subgraphs.
    pub fn each_graph(&mut self, visit: &mut dyn FnMut(&mut Graph)) {
        visit(self);
        self.nodes.iter_mut().flat_map(Node::subgraphs_mut).for_each(|subgraph| subgraph.each_graph(visit));
    }
}

impl Value {
    /// A tensor, with no word of its shape if `dims` is `None`.
    pub fn new(name: &str, dtype: DType, dims: Option<&[i64]>) -> Self {
        let dim = |&size| crate::proto::Dim { size: Some(size), name: None };
        let shape = dims.map(|dims| Shape { dims: dims.iter().map(dim).collect() });
        let tensor = Some(TensorType { element: code_of(dtype), shape });
        Self { name: name.into(), declared: Some(Type { tensor, ..Type::default() }) }
    }

    /// The type of its elements, if it is declared as a tensor.
    pub fn dtype(&self) -> Option<DType> {
        dtype_of(self.declared.as_ref()?.tensor.as_ref()?.element)
    }
}

impl Attribute {
    fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.graph.as_deref().into_iter().chain(&self.graphs)
    }

    fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.graph.as_deref_mut().into_iter().chain(&mut self.graphs)
    }

    fn each_tensor(&mut self, visit: VisitTensor) -> Result<()> {
        let sparse = self.sparse_tensor.as_deref_mut().into_iter().chain(&mut self.sparse_tensors).flat_map(parts);
        sparse.chain(self.tensor.as_deref_mut()).chain(&mut self.tensors).try_for_each(&mut *visit)?;
        self.subgraphs_mut().try_for_each(|subgraph| subgraph.each_tensor(visit))
    }

    /// Whether it is a list of floats, integers or strings that has none.
    pub(crate) fn is_empty_list(&self) -> bool {
        LISTS.contains(&self.kind) && self.floats.is_empty() && self.ints.is_empty() && self.texts.is_empty()
    }

    /// Its integers or floats, whether it has one or a list. A writer may leave a single 0 out.
    pub(crate) fn numbers(&self) -> impl Iterator<Item = f64> {
        let integers = self.int.or((self.kind == INT).then_some(0)).into_iter().chain(self.ints.iter().copied());
        let floats = self.float.or((self.kind == FLOAT).then_some(0.0)).into_iter().chain(self.floats.iter().copied());
        integers.map(|integer| integer as f64).chain(floats.map(f64::from))
    }
}

impl Node {
    /// One with no attributes.
    pub fn new(kind: &str, inputs: &[&str], output: &str) -> Self {
        let inputs = inputs.iter().map(|&input| input.into()).collect();
        Self { kind: kind.into(), inputs, outputs: vec![output.into()], ..Self::default() }
    }

    /// Its operator if that is one of ONNX's own, or else nothing.
    pub fn standard_kind(&self) -> &str {
        if is_standard(&self.domain) { &self.kind } else { "" }
    }

    /// Names it in a message.
    pub fn label(&self) -> String {
        let name = std::iter::once(&self.name).chain(&self.outputs).find(|name| !name.is_empty());
        format!("{} {:?}", self.kind, name.map_or("", String::as_str))
    }

    /// `None` for one that is left out.
    pub fn input(&self, index: usize) -> Option<&str> {
        self.inputs.get(index).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// `None` for one that is left out.
    pub fn output(&self, index: usize) -> Option<&str> {
        self.outputs.get(index).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// An attribute of any type.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    /// An attribute that is an integer.
    pub fn int(&self, name: &str) -> Option<i64> {
        self.attribute(name).map(|attribute| attribute.int.unwrap_or(0))
    }

    /// An attribute that is a list of integers, or else none.
    pub fn ints(&self, name: &str) -> &[i64] {
        self.attribute(name).map_or(&[], |attribute| &attribute.ints)
    }

    /// An attribute that is a float.
    pub fn float(&self, name: &str) -> Option<f32> {
        self.attribute(name).map(|attribute| attribute.float.unwrap_or(0.0))
    }

    /// An attribute that is a string.
    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.attribute(name)?.text.as_ref()?).ok()
    }

    /// The same, with no such attribute.
    #[must_use]
    pub fn without(mut self, name: &str) -> Self {
        self.attributes.retain(|attribute| attribute.name != name);
        self
    }

    /// The same, with this attribute in the place of any of its name.
    #[must_use]
    pub fn with(self, attribute: Attribute) -> Self {
        let mut node = self.without(&attribute.name);
        node.attributes.push(attribute);
        node
    }

    /// Likewise.
    #[must_use]
    pub fn with_int(self, name: &str, value: i64) -> Self {
        self.with(Attribute { name: name.into(), int: Some(value), kind: INT, ..Attribute::default() })
    }

    /// Likewise.
    #[must_use]
    pub fn with_ints(self, name: &str, ints: Vec<i64>) -> Self {
        self.with(Attribute { name: name.into(), ints, kind: INTS, ..Attribute::default() })
    }

    /// Likewise.
    #[must_use]
    pub fn with_float(self, name: &str, value: f32) -> Self {
        self.with(Attribute { name: name.into(), float: Some(value), kind: FLOAT, ..Attribute::default() })
    }

    /// The graphs among its attributes.
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().flat_map(Attribute::subgraphs)
    }

    /// The same, to be changed.
    pub fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.attributes.iter_mut().flat_map(Attribute::subgraphs_mut)
    }
}
