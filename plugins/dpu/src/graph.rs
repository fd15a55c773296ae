//! Loads a model file, and decides which of its subgraphs run.

use crate::facts::{Subgraph, Tensor};
use crate::locked;
use crate::tail::Tail;
use crate::vart::{Graph, Vart};
use infermux_sdk::{DType, Quantization, Result, Shape, TensorSpec, bail, error, text};
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

/// The cores of a card share one copy of the weights only if their runners come from the same graph.
pub(crate) fn load(vart: &'static Vart, path: &Path) -> Result<Arc<Graph>> {
    type Version = (u64, u64, u64, i64, i64);
    static LOADED: Mutex<Vec<(Version, Weak<Graph>)>> = Mutex::new(Vec::new());

    let unreadable = |why| error!(BadModel, "cannot read {}: {why}", path.display());
    let opened = File::open(path).map_err(unreadable)?;
    let file = opened.metadata().map_err(unreadable)?;
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
        bail!(Unsupported, "a DPU takes an .xmodel from the Vitis AI compiler: give it one with -m DPU=FILE");
    }
    if is_whole(&mut BufReader::new(opened), file.len()).is_none() {
        bail!(BadModel, "{} is not an xmodel, or is truncated", text::file_name(path));
    }
    let version = (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec());
    let mut loaded = locked(&LOADED);
    loaded.retain(|(_, graph)| graph.strong_count() > 0);
    if let Some(graph) = loaded.iter().filter(|(known, _)| *known == version).find_map(|(_, graph)| graph.upgrade()) {
        return Ok(graph);
    }
    let graph = Arc::new(vart.load_graph(path)?);
    loaded.push((version, Arc::downgrade(&graph)));
    Ok(graph)
}

/// Whether a Protocol Buffers message's own fields end with it. XIR checks the rest, and aborts.
fn is_whole(file: &mut BufReader<File>, length: u64) -> Option<()> {
    let varint = |file: &mut BufReader<File>| {
        let mut value = 0;
        for (shift, byte) in (0..64).step_by(7).zip(file.bytes()) {
            let byte = byte.ok()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    };
    while file.stream_position().ok()? < length {
        let skip = match varint(file).filter(|tag| tag >> 3 > 0)? & 7 {
            0 => varint(file).map(|_| 0)?,
            1 => 8,
            2 => varint(file).filter(|&bytes| bytes <= length)?,
            5 => 4,
            _ => return None,
        };
        file.seek_relative(skip as i64).ok()?;
    }
    (file.stream_position().ok()? == length).then_some(())
}

/// The index of the subgraph to run, and what follows it. `wanted` is a name, or a number that counts the DPU's
/// subgraphs from 1.
pub(crate) fn choose(subgraphs: &[Subgraph], wanted: Option<&str>) -> Result<(usize, Tail)> {
    let on_dpu: Vec<_> = (0..subgraphs.len()).filter(|&index| subgraphs[index].device == "DPU").collect();
    let listing = || listing(subgraphs);
    if on_dpu.is_empty() {
        bail!(Unsupported, "it has no DPU subgraph: compile it with the Vitis AI compiler first");
    }
    if let Some(wanted) = wanted {
        let by_name = on_dpu.iter().find(|&&index| subgraphs[index].name == wanted);
        let found = by_name.or_else(|| on_dpu.get(wanted.parse::<usize>().ok()?.checked_sub(1)?));
        let &index = found
            .ok_or_else(|| error!(BadConfig, "subgraph={wanted} is none of the model's DPU subgraphs:{}", listing()))?;
        return Ok((index, Tail::empty(&specs(&subgraphs[index].outputs)?)));
    }
    let why = match on_dpu[..] {
        [only] => match Tail::plan(subgraphs, &subgraphs[only], &specs(&subgraphs[only].outputs)?) {
            Ok(tail) => return Ok((only, tail)),
            Err(why) => format!("it leaves work to the CPU ({why})"),
        },
        _ => format!("it has {} DPU subgraphs", on_dpu.len()),
    };
    bail!(Unsupported, "{why}. To run one DPU subgraph alone, set DPU:subgraph to its number or name:{}", listing())
}

fn listing(subgraphs: &[Subgraph]) -> String {
    let shapes = |tensors: &[Tensor]| text::list(tensors.iter().map(|tensor| format!("{:?}", tensor.shape)));
    let mut number = 0;
    let line = |Subgraph { name, device, inputs, outputs, ops, .. }: &Subgraph| {
        if device == "DPU" {
            number += 1;
            return format!("\n  DPU {number}: {name:?}, from {} to {}", shapes(inputs), shapes(outputs));
        }
        let mut kinds: Vec<_> = ops.iter().map(|op| op.kind.escape_debug().to_string()).collect();
        kinds.sort();
        kinds.dedup();
        format!("\n  {}: {}", device.escape_debug(), text::list(kinds))
    };
    subgraphs.iter().filter(|subgraph| subgraph.device != "USER").map(line).collect()
}

pub(crate) fn specs(tensors: &[Tensor]) -> Result<Vec<TensorSpec>> {
    tensors.iter().map(spec).collect()
}

/// One request's part of a tensor: the card's batch replaces the first dimension.
fn spec(tensor @ Tensor { name, dtype, shape, .. }: &Tensor) -> Result<TensorSpec> {
    if !dtype.eq_ignore_ascii_case("XINT8") {
        bail!(Unsupported, "{name:?} is {dtype:?}, and only XINT8 is supported");
    }
    let Some(scale) = tensor.scale() else {
        bail!(BadModel, "{name:?} has no usable fix_point");
    };
    if shape.is_empty() || shape.iter().any(|&size| size < 1) {
        bail!(BadModel, "{name:?} has the shape {shape:?}");
    }
    let shape: Vec<_> = [1].into_iter().chain(shape[1..].iter().map(|&size| size as usize)).collect();
    Shape::new(&shape).and_then(|shape| shape.bytes(DType::I8)).map_err(|why| error!(BadModel, "{name:?}: {why}"))?;
    let quantization = Quantization { scale, zero_point: 0 };
    let spec = TensorSpec::fixed(name, DType::I8, &shape).with_quantization(quantization);
    Ok(if shape.len() > 2 { spec.with_channels_last() } else { spec })
}
