//! Reads a model's inputs and outputs. The numbers are those of the fields in ONNX's `onnx.proto`.

use crate::wire::Reader;
use crate::wire::Value::{Number, Span};
use infermux_sdk::{Dim, Result, Signature, TensorSpec, bail, error, text};
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

/// Engines parse subgraphs by recursion, and would overflow their stacks.
const MAX_NESTING: u32 = 32;

#[derive(Default)]
struct Graph {
    inputs: Vec<Declared>,
    outputs: Vec<Declared>,
    weights: HashSet<String>,
}

#[derive(Default)]
struct Declared {
    name: String,
    /// `None` for what is not a tensor.
    element_type: Option<u64>,
    dims: Option<Vec<Dim>>,
}

/// What an ONNX file states of itself.
pub struct Declarations {
    /// Those that a request must give.
    pub inputs: Result<Vec<TensorSpec>>,
    /// Those that it may give, in the place of a weight.
    pub inputs_with_defaults: Vec<TensorSpec>,
    /// Each, or why it is not known to be a tensor.
    pub outputs: Vec<Result<TensorSpec>>,
}

impl Declarations {
    /// It also checks that the file is whole.
    pub fn read(path: &Path) -> Result<Self> {
        read_declarations(path)
    }

    /// Fails unless every input and output is a tensor.
    pub fn signature(self) -> Result<Signature> {
        Ok(Signature { inputs: self.inputs?, outputs: self.outputs.into_iter().collect::<Result<_>>()? })
    }
}

/// The tensors of an ONNX file, as the file states them. It also checks that the file is whole.
pub fn read_signature(path: &Path) -> Result<Signature> {
    if is_in_ort_format(path) {
        bail!(Unsupported, "it is in ONNX Runtime's own format, which only ORT reads");
    }
    Declarations::read(path)?.signature()
}

/// Whether a file is what ONNX Runtime saves as `.ort`, whatever its name.
pub fn is_in_ort_format(path: &Path) -> bool {
    let mut start = [0; 8];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start.ends_with(b"ORTM")
}

fn read_declarations(path: &Path) -> Result<Declarations> {
    let name = text::file_name(path);
    let unreadable = |why: io::Error| error!(BadModel, "cannot read {}: {why}", path.display());
    let file = File::open(path).map_err(unreadable)?;
    let length = file.metadata().map_err(unreadable)?.len();
    let (mut version, mut has_opset, mut graph) = (None, false, None);
    let walked = Reader::new(file).fields(length, |reader, field, value| {
        match (field, value) {
            (1, Number(number)) => version = Some(number),
            (7, Span(end)) => graph = Some(read_graph(reader, end, 0)?),
            (8, Span(_)) => has_opset = true,
            _ => {}
        }
        Ok(())
    });
    let graph = match (walked.map_err(|why| (why.kind(), why)), graph) {
        (Ok(()), Some(graph)) if has_opset => graph,
        (Err((ErrorKind::InvalidData | ErrorKind::UnexpectedEof, _)) | Ok(()), _) if version.is_none() => {
            bail!(BadModel, "{name} is not an ONNX model")
        }
        (Err((ErrorKind::InvalidData | ErrorKind::UnexpectedEof, _)) | Ok(()), _) => {
            bail!(BadModel, "{name} is not a whole ONNX model: it is damaged, or cut off after {length} bytes")
        }
        (Err((_, why)), _) => return Err(unreadable(why)),
    };
    if graph.outputs.is_empty() {
        bail!(BadModel, "{name} has no outputs");
    }
    // Before version 4, every weight is among the inputs too, and none can be given.
    let (weights, inputs): (Vec<_>, Vec<_>) = graph.inputs.into_iter().partition(|it| graph.weights.contains(&it.name));
    Ok(Declarations {
        inputs: inputs.into_iter().map(Declared::into_spec).collect(),
        inputs_with_defaults: weights
            .into_iter()
            .filter(|_| version >= Some(4))
            .flat_map(Declared::into_spec)
            .collect(),
        outputs: graph.outputs.into_iter().map(Declared::into_spec).collect(),
    })
}

impl Declared {
    fn into_spec(self) -> Result<TensorSpec> {
        let Some(code) = self.element_type.filter(|&code| code != 0) else {
            bail!(
                Unsupported,
                "{:?} is not declared as a tensor: only the device ORT takes that, and only as an output",
                self.name
            );
        };
        match crate::dtype_of(code) {
            Some(dtype) => Ok(TensorSpec::new(self.name, dtype, self.dims)),
            None => bail!(Unsupported, "{:?} has ONNX's element type {code}, which infermux does not pass", self.name),
        }
    }
}

fn read_graph(reader: &mut Reader<File>, end: u64, nesting: u32) -> io::Result<Graph> {
    if nesting > MAX_NESTING {
        return Err(io::Error::other(format!("its subgraphs nest more than {MAX_NESTING} deep")));
    }
    let mut graph = Graph::default();
    reader.fields(end, |reader, field, value| {
        match (field, value) {
            (1, Span(end)) => check_node(reader, end, nesting)?,
            (5, Span(end)) => graph.weights.extend(read_weight_name(reader, end)?),
            (15, Span(end)) => each(reader, end, 1, |reader, end| {
                read_weight_name(reader, end).map(|name| graph.weights.extend(name))
            })?,
            (11, Span(end)) => graph.inputs.push(read_declared(reader, end)?),
            (12, Span(end)) => graph.outputs.push(read_declared(reader, end)?),
            (13, Span(end)) => drop(read_declared(reader, end)?),
            _ => {}
        }
        Ok(())
    })?;
    Ok(graph)
}

/// Calls `visit` for each message in the field `wanted`.
fn each(
    reader: &mut Reader<File>,
    end: u64,
    wanted: u64,
    mut visit: impl FnMut(&mut Reader<File>, u64) -> io::Result<()>,
) -> io::Result<()> {
    reader.fields(end, |reader, field, value| match value {
        Span(end) if field == wanted => visit(reader, end),
        _ => Ok(()),
    })
}

fn check_node(reader: &mut Reader<File>, end: u64, nesting: u32) -> io::Result<()> {
    each(reader, end, 5, |reader, attribute_end| {
        reader.fields(attribute_end, |reader, field, value| match (field, value) {
            (5, Span(end)) => read_weight_name(reader, end).map(drop),
            (6, Span(end)) => read_graph(reader, end, nesting + 1).map(drop),
            _ => Ok(()),
        })
    })
}

fn read_weight_name(reader: &mut Reader<File>, end: u64) -> io::Result<Option<String>> {
    let mut name = None;
    each(reader, end, 8, |reader, end| reader.text(end).map(|text| name = Some(text)))?;
    Ok(name)
}

fn read_declared(reader: &mut Reader<File>, end: u64) -> io::Result<Declared> {
    let mut declared = Declared::default();
    reader.fields(end, |reader, field, value| match (field, value) {
        (1, Span(end)) => reader.text(end).map(|name| declared.name = name),
        (2, Span(end)) => each(reader, end, 1, |reader, end| read_tensor_type(reader, end, &mut declared)),
        _ => Ok(()),
    })?;
    Ok(declared)
}

fn read_tensor_type(reader: &mut Reader<File>, end: u64, declared: &mut Declared) -> io::Result<()> {
    reader.fields(end, |reader, field, value| {
        match (field, value) {
            (1, Number(code)) => declared.element_type = Some(code),
            (2, Span(end)) => {
                let dims = declared.dims.insert(Vec::new());
                each(reader, end, 1, |reader, end| read_dim(reader, end).map(|dim| dims.push(dim)))?;
            }
            _ => {}
        }
        Ok(())
    })
}

fn read_dim(reader: &mut Reader<File>, end: u64) -> io::Result<Dim> {
    let mut dim = Dim::Dynamic(String::new());
    reader.fields(end, |reader, field, value| {
        match (field, value) {
            // Some exporters write -1 for a dynamic dimension.
            (1, Number(size)) if size as i64 >= 0 => dim = Dim::Fixed(size as usize),
            (2, Span(end)) => dim = Dim::Dynamic(reader.text(end)?),
            _ => {}
        }
        Ok(())
    })?;
    Ok(dim)
}
