//! A private copy of a model, for an engine that must be given files. Such engines map the weights, so a file that its
//! owner rewrites would change their answers, and one that is cut short would end the process.

use crate::MAX_FILE_BYTES;
use crate::proto::{Entry, Model};
use infermux_sdk::{Error, Result, error};
use prost::Message;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const WEIGHTS: &str = "weights";
/// Engines need the small tensors in the model's own file, to work out shapes.
const SMALLEST_APART: usize = 1024;
const PAGE: u64 = 4096;

/// A model and its weights, in a temporary folder. What an engine has mapped stays readable after it is dropped.
pub struct Snapshot {
    path: PathBuf,
    _folder: TempDir,
}

impl Model {
    /// Whether it is within [`MAX_FILE_BYTES`], and so needs no [`Snapshot`] to reach an engine that takes bytes.
    pub fn fits_one_file(&self) -> bool {
        self.encoded_len() <= MAX_FILE_BYTES
    }

    /// Writes it into a temporary folder, as one file if it fits. It must hold all its weights.
    pub fn save(self, path: &Path) -> Result<()> {
        if self.fits_one_file() { fs::write(path, self.into_bytes()).map_err(failed) } else { self.save_apart(path) }
    }

    /// The same, with its weights in a second file.
    fn save_apart(mut self, path: &Path) -> Result<()> {
        let (file, mut end) = (File::create(path.with_file_name(WEIGHTS)).map_err(failed)?, 0u64);
        self.each_tensor(&mut |tensor| {
            let Some(bytes) = tensor.raw.take_if(|bytes| bytes.len() >= SMALLEST_APART) else { return Ok(()) };
            let offset = end.next_multiple_of(PAGE);
            file.write_all_at(&bytes, offset).map_err(failed)?;
            end = offset + bytes.len() as u64;
            let entries =
                [("location", WEIGHTS.into()), ("offset", offset.to_string()), ("length", bytes.len().to_string())];
            tensor.external = entries.map(|(key, value)| Entry { key: key.into(), value }).into();
            tensor.is_external = true;
            Ok(())
        })?;
        fs::write(path, self.into_limited_bytes()?).map_err(failed)
    }
}

fn failed(why: io::Error) -> Error {
    let folder = std::env::temp_dir();
    error!(Exhausted, "cannot copy the weights to {}: {why}; TMPDIR can name another folder", folder.display())
}

impl Snapshot {
    /// The model must hold all its weights.
    pub fn of(model: Model) -> Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("infermux-").permissions(private).tempdir().map_err(failed)?;
        let path = folder.path().join("model.onnx");
        model.save_apart(&path).map(|()| Self { path, _folder: folder })
    }

    /// The model's file.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{Graph, Tensor};

    #[test]
    fn it_is_private_has_the_same_weights_and_leaves_no_file_behind() {
        let weight = |(name, length): (&str, u32)| {
            let raw = Some((0..length).map(|index| (index % 251) as u8 ^ name.as_bytes()[0]).collect());
            Tensor { name: name.into(), dims: vec![length.into()], element: 2, raw, ..Tensor::default() }
        };
        let weights = [("a", 5000), ("b", 8), ("c", 1024)].map(weight).into();
        let model = Model { graph: Some(Graph { weights, ..Graph::default() }), ..Model::default() };
        let snapshot = Snapshot::of(model.clone()).unwrap();
        let (path, mut again) = (snapshot.path().to_owned(), Model::read(snapshot.path()).unwrap());
        assert!(again.encoded_len() < 500);
        again.read_external_weights(&path).unwrap();
        assert_eq!(again, model);
        assert_eq!(path.parent().unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o700);
        drop(snapshot);
        assert!(!path.parent().unwrap().exists());
    }
}
