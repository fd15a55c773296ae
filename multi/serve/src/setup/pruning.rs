//! The option `outputs`: every device is given a copy of its file that has only those.

use super::files::{Files, check_file, private_folder};
use super::formats::Formats;
use super::options::{CompileOptions, ModelFiles};
use infermux_types::{Result, bail, error};
use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use tempfile::TempDir;

/// Puts the copies in the place of the files. The model holds them open, so their folders may go once it has compiled.
pub(crate) fn prune(files: &mut ModelFiles, options: &mut CompileOptions, formats: Formats) -> Result<Vec<TempDir>> {
    let CompileOptions { outputs, alternatives, holds_files, .. } = options;
    if outputs.is_empty() {
        return Ok(Vec::new());
    }
    if let Some((_, twice)) = outputs.iter().enumerate().find(|(place, name)| outputs[..*place].contains(name)) {
        bail!(BadConfig, "outputs names {twice:?} twice");
    }
    *holds_files = true;
    let (mut folders, mut copies) = (Vec::new(), HashMap::<PathBuf, PathBuf>::new());
    for path in files.common.iter_mut().chain(files.by_device.iter_mut().map(|(_, path)| path)).chain(alternatives) {
        if !copies.contains_key(path) {
            check_file(path)?;
            let folder =
                private_folder().map_err(|why| error!(Exhausted, "outputs needs a temporary folder: {why}"))?;
            let copy = folder.path().join(path.file_name().unwrap_or_default());
            (formats.prune)(path, outputs, &copy)?;
            // A converted model is cached with the permissions of its source, which this copy now is.
            let source = Files::new(path, &(formats.read)(path, false).weight_files);
            let mode = source.hold().then(|| source.mode().ok()).flatten().unwrap_or(0o600);
            fs::set_permissions(&copy, Permissions::from_mode(mode & 0o444 | 0o600))
                .map_err(|why| error!(Exhausted, "outputs needs a temporary file: {why}"))?;
            copies.insert(path.clone(), copy);
            folders.push(folder);
        }
        *path = copies[path].clone();
    }
    Ok(folders)
}
