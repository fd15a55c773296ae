//! Fits a saved array to a model's input, as far as that changes no value's meaning.

use super::npy::Header;
use crate::numbers;
use infermux::{DType, Model, Tensor, TensorSpec};
use std::fs::File;
use std::io::Read;
use std::path::Path;

const MAX_BYTES: u64 = 1 << 32;

fn is_integer(dtype: DType) -> bool {
    !dtype.is_float() && !matches!(dtype, DType::Bool | DType::String)
}

/// Reads an `.npy` stream of `length` bytes. Whatever its header claims is checked before memory is taken.
pub fn read(mut file: impl Read, length: u64, spec: &TensorSpec, model: &Model) -> Result<Tensor, String> {
    let header = Header::read(&mut file)?;
    let (name, from, to) = (spec.name(), header.dtype, spec.dtype());
    let bytes = header.shape.iter().fold(header.item_bytes as u64, |bytes, &size| bytes.saturating_mul(size as u64));
    if bytes > MAX_BYTES {
        return Err(format!(
            "its header claims {from} {:?}, which is beyond the limit of 4 GiB for an array",
            header.shape
        ));
    }
    let batched = [&[1], &header.shape[..]].concat();
    let scalar = header.shape.iter().copied().filter(|&size| size != 1).collect();
    let shapes =
        [&header.shape, &batched].into_iter().chain(spec.dims().is_some_and(<[_]>::is_empty).then_some(&scalar));
    let Some(shape) = shapes.into_iter().find(|shape| spec.accepts(shape)) else {
        return Err(format!(
            "input {name:?} has shape {:?}, but {} takes {}",
            header.shape,
            model.name(),
            spec.dims_text()
        ));
    };
    let mismatch = format!("input {name:?} has type {from}, but {} takes {to}", model.name());
    if from != to && !(from.is_float() && to.is_float()) && !(is_integer(from) && is_integer(to)) {
        return Err(mismatch);
    }
    // A zip entry's stated length is only a claim, so the buffer grows as the bytes really come.
    let mut data = Vec::new();
    if header.length + bytes <= length {
        file.by_ref().take(bytes).read_to_end(&mut data).map_err(|why| format!("cannot read its data: {why}"))?;
        // Reaching the end is what makes a zip entry check its sum.
        file.read(&mut [0]).map_err(|why| format!("its data is damaged: {why}"))?;
    }
    if data.len() as u64 != bytes {
        return Err(format!(
            "not a whole .npy file: {from} {:?} needs {} bytes, and it has {length}",
            header.shape,
            header.length + bytes
        ));
    }
    if header.swapped {
        data.chunks_exact_mut(header.unit_bytes).for_each(<[u8]>::reverse);
    }
    if header.fortran_order {
        data = to_row_major(&data, &header.shape, header.item_bytes);
    }
    if to == DType::String {
        return Tensor::from_strings(shape, &strings(&data, &header)?).map_err(|why| why.to_string());
    }
    let mut tensor = Tensor::zeros(from, shape).map_err(|why| why.to_string())?;
    tensor.bytes_mut().copy_from_slice(&data);
    if from == to { Ok(tensor) } else { convert(&tensor, to).map_err(|why| format!("{mismatch}, and {why}")) }
}

/// Reads a file that holds an input's bytes, and nothing else.
pub fn read_raw(path: &Path, spec: &TensorSpec) -> Result<Tensor, String> {
    let (name, unreadable) = (spec.name(), |why| format!("cannot read it: {why}"));
    let shape =
        spec.shape().ok_or_else(|| format!("it has no shape, and input {name:?} is {spec}: give -data_shape"))?;
    let mut tensor = Tensor::zeros(spec.dtype(), shape).map_err(|why| why.to_string())?;
    let (length, needed) = (path.metadata().map_err(unreadable)?.len(), tensor.bytes().len() as u64);
    if length != needed || spec.dtype() == DType::String {
        return Err(format!("it has {length} bytes, but input {name:?} is {spec}, which needs {needed} bytes"));
    }
    File::open(path).and_then(|mut file| file.read_exact(tensor.bytes_mut())).map_err(unreadable)?;
    Ok(tensor)
}

fn to_row_major(data: &[u8], shape: &[usize], item_bytes: usize) -> Vec<u8> {
    let mut ordered = Vec::with_capacity(data.len());
    for index in 0..data.len() / item_bytes {
        // The digits of the index, from the last axis, are those of the source's from its most significant.
        let (source, _) =
            shape.iter().rev().fold((0, index), |(source, rest), &size| (source * size + rest % size, rest / size));
        ordered.extend_from_slice(&data[source * item_bytes..][..item_bytes]);
    }
    ordered
}

fn strings(data: &[u8], header: &Header) -> Result<Vec<String>, String> {
    let decode = |item: &[u8]| match header.unit_bytes {
        1 => String::from_utf8(item.to_vec()).ok(),
        _ => item.as_chunks().0.iter().map(|&unit| char::from_u32(u32::from_ne_bytes(unit))).collect(),
    };
    let trimmed = |item| Some(decode(item)?.trim_end_matches('\0').to_owned());
    data.chunks_exact(header.item_bytes)
        .map(trimmed)
        .collect::<Option<_>>()
        .ok_or("it holds a string that is not valid Unicode".into())
}

fn convert(source: &Tensor, to: DType) -> Result<Tensor, String> {
    let mut tensor = Tensor::zeros(to, source.shape()).map_err(|why| why.to_string())?;
    let misfit = if to.is_float() {
        numbers::fill(to, tensor.bytes_mut(), numbers::floats(source));
        let mut pairs = numbers::floats(source).zip(numbers::floats(&tensor));
        pairs.find(|(old, new)| old.is_finite() != new.is_finite()).map(|(old, _)| format!("{old:e}"))
    } else {
        for (bytes, value) in tensor.bytes_mut().chunks_exact_mut(to.size()).zip(numbers::integers(source)) {
            let skipped = if cfg!(target_endian = "little") { 0 } else { size_of::<i128>() - to.size() };
            bytes.copy_from_slice(&value.to_ne_bytes()[skipped..][..to.size()]);
        }
        numbers::integers(source)
            .zip(numbers::integers(&tensor))
            .find(|(old, new)| old != new)
            .map(|(old, _)| old.to_string())
    };
    misfit.map_or(Ok(tensor), |value| Err(format!("the value {value} does not fit")))
}
