//! What an ONNX file declares and uses, which is known without reading its weights.

use crate::proto::{self, Model, Value};
use crate::reading::Unreadable;
use crate::{code_of, dtype_of};
use infermux_sdk::{DType, Dim, Precision, Result, Signature, TensorSpec, bail, error, text};
use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::Path;

/// Each is the beginning of some operators' names.
const QUANTISING: &[&str] = &["QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "QAttention", "MatMulNBits"];

/// ONNX's codes for integers of 16 bits or fewer, and floats of 8 or fewer.
const PACKED_TYPES: [RangeInclusive<i32>; 2] = [2..=5, 17..=26];

/// A model's tensors, and what it uses anywhere in its graph, subgraphs and functions.
pub struct Outline {
    /// Those that a request must give.
    pub inputs: Result<Vec<TensorSpec>>,
    /// Those that it may give, in the place of a weight.
    pub inputs_with_defaults: Vec<TensorSpec>,
    /// Each, or why it is not known to be a tensor.
    pub outputs: Vec<Result<TensorSpec>>,
    /// The kinds of its nodes.
    pub operators: BTreeSet<String>,
    /// The other files that hold its weights, as it names them.
    pub weight_locations: BTreeSet<String>,
    /// The narrowest type that the file itself has it compute in.
    pub precision: Precision,
    /// Whether it keeps values in fewer bits than it computes with, apart from 16-bit floats.
    pub has_packed_weights: bool,
}

impl Outline {
    /// It also checks that the file is whole.
    pub fn read(path: &Path) -> Result<Self> {
        let name = text::file_name(path);
        if is_in_ort_format(path) {
            bail!(Unsupported, "it is in ONNX Runtime's own format, which only ORT reads");
        }
        let model = File::open(path).map_err(Unreadable::Other).and_then(Model::read_without_weights);
        let outline = model.map(Self::of).map_err(|why| match why {
            Unreadable::NotOnnx => error!(BadModel, "{name} is not an ONNX model"),
            Unreadable::Damaged => {
                let length = path.metadata().map_or(0, |file| file.len());
                error!(BadModel, "{name} is not a whole ONNX model: it is damaged, or cut off after {length} bytes")
            }
            Unreadable::Other(why) => error!(BadModel, "cannot read {}: {why}", path.display()),
        })?;
        if outline.outputs.is_empty() {
            bail!(BadModel, "{name} has no outputs");
        }
        Ok(outline)
    }

    fn of(mut model: Model) -> Self {
        let (mut operators, mut types, mut weight_locations) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        let (mut dequantised, mut factors) = (HashSet::new(), HashSet::new());
        model.each_node(&mut |node| {
            operators.insert(node.kind.clone());
            match &*node.kind {
                "DequantizeLinear" => dequantised.extend(node.output(0).map(String::from)),
                "MatMul" | "Gemm" => factors.extend(node.input(1).map(String::from)),
                _ => {}
            }
        });
        // ONNX Runtime multiplies by quantised weights in INT8, though the file quantises nothing else.
        let is_quantised = has_any(&operators, QUANTISING) || !dequantised.is_disjoint(&factors);
        let _ = model.each_tensor(&mut |tensor| {
            types.insert(tensor.element);
            weight_locations.extend(tensor.is_external.then(|| tensor.location().to_owned()));
            Ok(())
        });
        let has_packed_weights = types.iter().any(|code| PACKED_TYPES.iter().any(|codes| codes.contains(code)))
            || has_any(&operators, QUANTISING)
            || has_any(&operators, &["DequantizeLinear"]);
        let graph = model.graph.unwrap_or_default();
        types.extend(graph.inputs.iter().chain(&graph.outputs).filter_map(Value::dtype).map(code_of));
        let sparse = graph.sparse_weights.iter().flat_map(|sparse| &sparse.values);
        let weights: HashSet<_> = graph.weights.iter().chain(sparse).map(|weight| &weight.name).collect();
        let (with_defaults, inputs): (Vec<_>, Vec<_>) = graph.inputs.iter().partition(|it| weights.contains(&it.name));
        Self {
            inputs: inputs.into_iter().map(spec).collect(),
            // Before version 4, every weight is among the inputs too, and none can be given.
            inputs_with_defaults: with_defaults.into_iter().filter(|_| model.ir_version >= 4).flat_map(spec).collect(),
            outputs: graph.outputs.iter().map(spec).collect(),
            precision: match () {
                () if is_quantised => Precision::Int8,
                () if types.contains(&code_of(DType::BF16)) => Precision::Bf16,
                () if types.contains(&code_of(DType::F16)) => Precision::Fp16,
                () => Precision::Fp32,
            },
            has_packed_weights,
            operators,
            weight_locations,
        }
    }

    /// Fails unless every input and output is a tensor.
    pub fn signature(&self) -> Result<Signature> {
        Ok(Signature { inputs: self.inputs.clone()?, outputs: self.outputs.iter().cloned().collect::<Result<_>>()? })
    }

    /// Whether it has an operator whose name begins with one of these.
    pub fn uses(&self, beginnings: &[&str]) -> bool {
        has_any(&self.operators, beginnings)
    }
}

fn has_any(operators: &BTreeSet<String>, beginnings: &[&str]) -> bool {
    operators.iter().any(|kind| beginnings.iter().any(|beginning| kind.starts_with(beginning)))
}

/// The tensors of an ONNX file, as the file states them. It also checks that the file is whole.
pub fn read_signature(path: &Path) -> Result<Signature> {
    Outline::read(path)?.signature()
}

/// Whether a file is what ONNX Runtime saves as `.ort`, whatever its name.
pub fn is_in_ort_format(path: &Path) -> bool {
    let mut start = [0; 8];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start.ends_with(b"ORTM")
}

fn spec(Value { name, declared }: &Value) -> Result<TensorSpec> {
    let Some(tensor) = declared.as_ref().and_then(|it| it.tensor.as_ref()).filter(|tensor| tensor.element != 0) else {
        bail!(Unsupported, "{name:?} is not declared as a tensor: only ORT supports other types, and only as outputs");
    };
    let Some(dtype) = dtype_of(tensor.element) else {
        bail!(Unsupported, "{name:?} has ONNX's element type {}, which infermux does not support", tensor.element);
    };
    let dim = |dim: &proto::Dim| match dim.size.map(usize::try_from) {
        Some(Ok(size)) => Dim::Fixed(size),
        // Some exporters write -1 for a dynamic dimension.
        _ => Dim::Dynamic(dim.name.clone().unwrap_or_default()),
    };
    Ok(TensorSpec::new(name, dtype, tensor.shape.as_ref().map(|shape| shape.dims.iter().map(dim).collect())))
}
