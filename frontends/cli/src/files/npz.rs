//! NumPy's `.npz` format: a zip file of `.npy` files.

use super::{array, input_names, npy};
use infermux::{Model, Tensor};
use std::io::{self, Cursor, Read, Seek};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

pub fn read(file: impl Read + Seek, model: &Model) -> Result<Vec<Tensor>, String> {
    let damaged = |why| format!("not a whole .npz file: {why}");
    let mut archive = ZipArchive::new(file).map_err(damaged)?;
    let mut keys = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(entry.name_raw());
        keys.push(name.strip_suffix(".npy").unwrap_or(&name).to_owned());
    }
    let is_unnamed = model.inputs().len() == 1 && keys == ["arr_0"];
    let given = model.optional_inputs().iter().filter(|spec| keys.iter().any(|key| key == spec.name()));
    let specs: Vec<_> = model.inputs().iter().chain(given).collect();
    let mut tensors = Vec::new();
    for spec in &specs {
        // `numpy.savez(path, array)` names its one array so.
        let index = keys.iter().position(|key| key == spec.name() || is_unnamed).filter(|_| keys.len() == specs.len());
        let index = index.ok_or_else(|| {
            format!(
                "it has the keys {:?}, but {} takes {}",
                &keys[..keys.len().min(20)],
                model.name(),
                input_names(model)
            )
        })?;
        let entry = archive.by_index(index).map_err(damaged)?;
        let length = entry.size();
        let place = model.inputs().iter().chain(model.optional_inputs()).position(|known| known == *spec).unwrap_or(0);
        tensors.resize_with(place, super::left_out);
        tensors.push(array::read(entry, length, spec, model)?);
    }
    Ok(tensors)
}

fn add(archive: &mut ZipWriter<Cursor<Vec<u8>>>, name: &str, tensor: &Tensor) -> io::Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    archive.start_file(format!("{name}.npy"), options.large_file(tensor.bytes().len() > 1 << 28))?;
    npy::write(archive, tensor)
}

/// The whole file. It is made in memory, since a zip writer that has failed prints when it is dropped.
pub fn pack<'a>(outputs: impl Iterator<Item = (&'a str, &'a Tensor)>) -> io::Result<Vec<u8>> {
    let mut archive = ZipWriter::new(Cursor::default());
    for (name, output) in outputs {
        match super::parts(name, output) {
            Some(parts) => parts.iter().try_for_each(|(name, tensor)| add(&mut archive, name, tensor))?,
            None => add(&mut archive, name, output)?,
        }
    }
    Ok(archive.finish()?.into_inner())
}
