//! Weights in other files. They are read into the model, so that no later change to a file can reach an engine.

use crate::proto::{Model, Tensor};
use infermux_sdk::{Result, bail, error};
use prost::bytes::Bytes;
use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

/// The file that a model names for its weights, with every link followed.
///
/// The rule is ONNX Runtime's. The file must be in the model's folder. If the model is itself a link, it may be in the
/// folder of the real file instead, since Hugging Face's cache links both into one store.
pub fn locate_weights(model: &Path, location: &Path) -> Result<PathBuf> {
    let folder = model.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let outside = || error!(BadModel, "the model's weights are in {location:?}, which is outside its folder");
    if location.has_root() {
        return Err(outside());
    }
    let path = folder.join(location);
    let real =
        path.canonicalize().map_err(|why| match location.components().any(|part| part == Component::ParentDir) {
            true => outside(),
            false => error!(BadModel, "cannot read the weights in {}: {why}", path.display()),
        })?;
    let real_folder = model.canonicalize().ok().and_then(|model| Some(model.parent()?.to_owned()));
    if !folder.canonicalize().into_iter().chain(real_folder).any(|allowed| real.starts_with(allowed)) {
        let remedy = "put the file itself there, or link the model from the same folder";
        return Err(if path.is_symlink() {
            error!(BadModel, "{}, through a link: {remedy}", outside())
        } else {
            outside()
        });
    }
    // A pipe or a device might never end.
    if !real.is_file() {
        bail!(BadModel, "the model's weights are in {location:?}, which is not a regular file");
    }
    Ok(real)
}

/// The size of an element, also for ONNX's types that infermux does not pass.
fn bits_of(tensor: &Tensor) -> Option<usize> {
    match tensor.element {
        17..=20 | 24 => Some(8),
        21..=23 => Some(4),
        25 | 26 => Some(2),
        _ => tensor.dtype().map(|dtype| 8 * dtype.size()),
    }
}

/// `files` holds those that have been read, by their real paths.
fn read_in(tensor: &mut Tensor, model: &Path, files: &mut HashMap<PathBuf, Bytes>) -> Result<()> {
    if !tensor.is_external {
        return Ok(());
    }
    let path = locate_weights(model, tensor.location().as_ref())?;
    if !files.contains_key(&path) {
        let bytes = std::fs::read(&path)
            .map_err(|why| error!(BadModel, "cannot read the weights in {}: {why}", path.display()))?;
        files.insert(path.clone(), bytes.into());
    }
    let bytes = &files[&path];
    let number = |key| tensor.entry(key).map(|text| text.parse().unwrap_or(usize::MAX));
    let offset = number("offset").unwrap_or(0);
    let elements = tensor.dims.iter().fold(1usize, |count, &size| count.saturating_mul(size as usize));
    let by_shape = bits_of(tensor).map(|bits| elements.saturating_mul(bits).div_ceil(8));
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
        let mut files = HashMap::new();
        self.each_tensor(&mut |tensor| read_in(tensor, path, &mut files))
    }
}

impl Tensor {
    fn entry(&self, key: &str) -> Option<&str> {
        self.external.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
    }

    /// The file that it names for its elements.
    pub(crate) fn location(&self) -> &str {
        self.entry("location").unwrap_or_default()
    }
}
