//! A candidate's files as they were at first. A device that is compiled later must get the same weights as its peers.

use infermux_types::{Result, bail, error};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;
use tempfile::TempDir;

/// Each takes a file descriptor for as long as the model is open.
const MOST_HELD: usize = 16;

/// Of a file, a fingerprint takes about so many pieces.
const PIECES: u64 = 64;
const PIECE_BYTES: usize = 1024;

type Version = (u64, Option<SystemTime>);

fn version(file: &Metadata) -> Version {
    (file.len(), file.modified().ok())
}

pub(super) fn check_file(path: &Path) -> Result<Version> {
    let unreadable = |why| error!(BadModel, "cannot read the model {}: {why}", path.display());
    let file = path.metadata().map_err(unreadable)?;
    if !file.is_file() {
        bail!(
            BadModel,
            "the model {} is {}",
            path.display(),
            if file.is_dir() { "a folder, not a file" } else { "not a regular file" }
        );
    }
    if file.len() == 0 {
        bail!(BadModel, "the model {} is empty", path.display());
    }
    Ok(version(&file))
}

/// A temporary folder that other users cannot read.
pub(crate) fn private_folder() -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("infermux-").permissions(Permissions::from_mode(0o700)).tempdir()
}

/// A model's files, as they were when it was read.
pub(crate) struct Files {
    /// The model's own comes first, and then those of its weights.
    each: Vec<(PathBuf, Option<Version>)>,
    held: OnceLock<Vec<File>>,
}

/// Hands over a file's bytes in pieces, without moving its position, which other threads share.
fn read_through(file: &File, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 18];
    let mut offset = 0;
    while let count @ 1.. = file.read_at(&mut buffer, offset)? {
        take(&buffer[..count])?;
        offset += count as u64;
    }
    Ok(())
}

impl Files {
    pub(crate) fn new(model: &Path, weights: &[PathBuf]) -> Self {
        // The process may change its folder before they are read again.
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.into());
        let paths = [model].into_iter().chain(weights.iter().map(PathBuf::as_path));
        Self { each: paths.map(|path| (absolute(path), check_file(path).ok())).collect(), held: OnceLock::new() }
    }

    /// The model's own.
    pub(super) fn path(&self) -> &Path {
        &self.each[0].0
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.each.iter().filter_map(|(_, version)| Some(version.as_ref()?.0)).sum()
    }

    /// Keeps them open, so that they can be read though they are deleted or replaced. Returns whether it could.
    pub(crate) fn hold(&self) -> bool {
        let open = || self.each.iter().map(|(path, _)| File::open(path).ok()).collect::<Option<Vec<_>>>();
        !self.held.get_or_init(|| (self.each.len() <= MOST_HELD).then(open).flatten().unwrap_or_default()).is_empty()
    }

    /// Another file may have the same length and date. Only an open file's inode number is sure to last.
    fn is_replaced(path: &Path, held: &File) -> bool {
        let inode = |file: io::Result<Metadata>| file.ok().map(|file| (file.dev(), file.ino()));
        inode(held.metadata()) != inode(path.metadata())
    }

    pub(crate) fn check_unchanged(&self) -> Result<()> {
        let mut held = self.held.get().into_iter().flatten();
        for (path, version) in &self.each {
            if check_file(path).ok() != *version || held.next().is_some_and(|file| Self::is_replaced(path, file)) {
                bail!(
                    BadModel,
                    "{} has changed or gone since the model was compiled: compile the model again, so that every device runs the same file",
                    path.display()
                );
            }
        }
        Ok(())
    }

    /// Reads each of those that are held. It fails if one has been written to.
    fn read_held(&self, mut read: impl FnMut(&Path, &File) -> io::Result<()>) -> io::Result<()> {
        let held = self.held.get().filter(|held| !held.is_empty()).ok_or(io::ErrorKind::NotFound)?;
        self.each.iter().zip(held).try_for_each(|((path, first), file)| {
            read(path, file)?;
            if Some(version(&file.metadata()?)) == *first { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
        })
    }

    pub(super) fn hash(&self) -> io::Result<u128> {
        let mut hash = xxhash_rust::xxh3::Xxh3::new();
        self.write_to(&mut hash).map(|()| hash.digest128())
    }

    /// A hash of their lengths and of pieces from all over them. It is quick, and tells most models apart.
    pub(super) fn fingerprint(&self) -> io::Result<u128> {
        let (mut hash, mut piece) = (xxhash_rust::xxh3::Xxh3::new(), [0; PIECE_BYTES]);
        self.read_held(|_, file| {
            let length = file.metadata()?.len();
            hash.update(&length.to_le_bytes());
            let mut offsets = (0..length).step_by(PIECE_BYTES.max((length / PIECES) as usize));
            offsets.try_for_each(|offset| file.read_at(&mut piece, offset).map(|count| hash.update(&piece[..count])))
        })?;
        Ok(hash.digest128())
    }

    /// Their bytes, one file after another.
    pub(super) fn write_to(&self, to: &mut impl io::Write) -> io::Result<()> {
        self.read_held(|_, file| read_through(file, |piece| to.write_all(piece)))
    }

    /// The permissions that all of them have.
    pub(super) fn mode(&self) -> io::Result<u32> {
        let mut mode = u32::MAX;
        self.read_held(|_, file| file.metadata().map(|file| mode &= file.mode())).map(|()| mode)
    }

    fn copy(&self) -> io::Result<(TempDir, PathBuf)> {
        let folder = private_folder()?;
        self.copy_to(folder.path()).map(|model| (folder, model))
    }

    /// Returns the model's path in that folder.
    pub(crate) fn copy_to(&self, folder: &Path) -> io::Result<PathBuf> {
        let model = &self.each[0].0;
        let place = |path: &Path| {
            let within = model.parent().and_then(|parent| path.strip_prefix(parent).ok());
            let within = within.filter(|path| !path.components().any(|part| part == std::path::Component::ParentDir));
            within.map(|path| folder.join(path)).ok_or(io::ErrorKind::InvalidInput)
        };
        self.read_held(|path, file| {
            let path = place(path)?;
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let mut copy = File::create(path)?;
            read_through(file, |piece| io::Write::write_all(&mut copy, piece))
        })?;
        Ok(place(model)?)
    }

    /// Whether the model has no files of weights.
    pub(crate) fn is_one_file(&self) -> bool {
        self.each.len() == 1
    }

    /// Gives `read` the model's path, or that of a passing copy if the files are no longer there as they were.
    pub(crate) fn with_original<T>(&self, read: impl Fn(&Path) -> Result<T>) -> Result<T> {
        let in_place = self.check_unchanged().map(|()| read(&self.each[0].0));
        // A lone file that has only been deleted meanwhile was read as it was, or not at all.
        let is_deleted = || matches!(&self.each[..], [(path, _)] if !path.exists());
        let checked = |result: Result<T>| match result {
            Ok(_) if is_deleted() => Ok(result),
            _ => self.check_unchanged().map(|()| result),
        };
        in_place.and_then(checked).unwrap_or_else(|why| {
            let (_folder, path) = self.copy().map_err(|_| why)?;
            read(&path)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_users_cannot_read_a_copy() {
        let model = tempfile::NamedTempFile::new().unwrap();
        fs::write(&model, "weights").unwrap();
        let files = Files::new(model.path(), &[]);
        assert!(files.hold());
        let (folder, _) = files.copy().unwrap();
        assert_eq!(folder.path().metadata().unwrap().mode() & 0o777, 0o700);
    }
}
