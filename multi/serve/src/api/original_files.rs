use super::Model;
use crate::setup::Files;
use infermux_types::{Result, error};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A model's common file and its files of weights, as they were when it was compiled. It works after the model has
/// been closed, and in a forked child, so the same model can be compiled again.
#[derive(Clone)]
pub struct OriginalFiles(Arc<Files>);

impl Model {
    /// `None` if every device has a file of its own.
    pub fn original_files(&self) -> Option<OriginalFiles> {
        let candidate = self.loaded().described().candidates.iter().find(|candidate| candidate.has_common_file)?;
        Some(OriginalFiles(candidate.files.clone()))
    }
}

impl OriginalFiles {
    /// Whether the model has no files of weights.
    pub fn is_one_file(&self) -> bool {
        self.0.is_one_file()
    }

    /// Whether their paths still lead to the same contents.
    pub fn are_unchanged(&self) -> bool {
        self.0.check_unchanged().is_ok()
    }

    /// Copies them into an empty folder, and returns the model's path there. This works for files that the model held
    /// open, even if they have been deleted or replaced, but not once they have been written to.
    pub fn copy_to(&self, folder: &Path) -> Result<PathBuf> {
        self.0.copy_to(folder).or_else(|why| {
            self.0.check_unchanged()?;
            Err(error!(BadModel, "cannot copy the model's files to {}: {why}", folder.display()))
        })
    }
}

impl fmt::Debug for OriginalFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OriginalFiles").finish_non_exhaustive()
    }
}
