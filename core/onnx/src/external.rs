//! Weights in other files. They are read into the model, so that no later change to a file can reach an engine.

use crate::proto::{Model, Tensor};
use infermux_sdk::{Result, bail, error};
use prost::bytes::Bytes;
use std::collections::HashMap;
use std::path::{Component, Path};

fn read_in(tensor: &mut Tensor, folder: &Path, files: &mut HashMap<String, Bytes>) -> Result<()> {
    let entry = |key: &str| tensor.external.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
    let location = entry("location").cloned().unwrap_or_default();
    let path = folder.join(&location);
    if !files.contains_key(&location) {
        if !Path::new(&location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            bail!(BadModel, "the model's weights are in {location:?}, which is outside its folder");
        }
        let bytes = std::fs::read(&path)
            .map_err(|why| error!(BadModel, "cannot read the weights in {}: {why}", path.display()))?;
        files.insert(location.clone(), bytes.into());
    }
    let bytes = &files[&location];
    let number = |key| entry(key).map(|text| text.parse().unwrap_or(usize::MAX));
    let offset = number("offset").unwrap_or(0);
    let elements = tensor.dims.iter().fold(1usize, |count, &size| count.saturating_mul(size as usize));
    let by_shape = tensor.dtype().map(|dtype| elements.saturating_mul(dtype.size()));
    let length =
        number("length").filter(|&length| length > 0).or(by_shape).unwrap_or(bytes.len().saturating_sub(offset));
    if offset.saturating_add(length) > bytes.len() {
        bail!(BadModel, "the weights in {} are cut off after {} bytes", path.display(), bytes.len());
    }
    tensor.raw = Some(bytes.slice(offset..offset + length));
    tensor.is_external = false;
    tensor.external.clear();
    Ok(())
}

impl Model {
    /// `path` is the model's own.
    pub fn read_external_weights(&mut self, path: &Path) -> Result<()> {
        let (folder, mut files) = (path.parent().unwrap_or(path), HashMap::new());
        self.each_tensor(&mut |tensor| if tensor.is_external { read_in(tensor, folder, &mut files) } else { Ok(()) })
    }
}
