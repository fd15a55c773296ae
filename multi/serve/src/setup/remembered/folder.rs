//! The folder of records. Each is two lines of JSON: a header, and the record. A converted model may lie beside it.

use crate::setup::files::Files;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::xxh3_128;

const MAX_BYTES: u64 = 1 << 20;
/// A program that compiles temporary files would otherwise fill the folder.
const MOST_RECORDS: usize = 1000;
/// An image is often tuned by one user and run by another.
const READABLE: u32 = 0o644;

#[derive(Serialize, Deserialize)]
struct Header {
    infermux_choice: u32,
    /// Of the file's name and its second line.
    checksum: String,
}

fn checksum(path: &Path, line: &str) -> String {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    format!("{:032x}", xxh3_128(&[name, line.as_bytes()].concat()))
}

/// Each one's name and path.
pub(super) fn records(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    let named = files.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())));
    named.filter(|(name, _)| name.strip_suffix(".json").is_some_and(|stem| stem.split('-').all(|it| it.len() == 32)))
}

/// Where a record's converted model is.
pub(super) fn converted(record: &Path) -> PathBuf {
    record.with_extension("onnx")
}

pub(super) fn read<T: DeserializeOwned>(path: &Path, format: u32) -> io::Result<T> {
    let mut text = String::new();
    File::open(path)?.take(MAX_BYTES).read_to_string(&mut text)?;
    let (header, line) = text.trim_end().split_once('\n').ok_or(io::ErrorKind::InvalidData)?;
    let header: Header = serde_json::from_str(header)?;
    if header.infermux_choice != format || header.checksum != checksum(path, line) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(serde_json::from_str(line)?)
}

/// The file appears whole or not at all.
fn replace(path: &Path, mode: u32, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
    fill(draft.as_file_mut())?;
    Ok(draft.persist(path).map(drop)?)
}

/// `model` is the winner's converted file and its source, if it has one. That `is_kept` if it is there already.
pub(super) fn write(
    path: &Path,
    format: u32,
    record: &impl Serialize,
    model: Option<(&Files, &Files)>,
    is_kept: bool,
) -> io::Result<()> {
    match model {
        Some(_) if is_kept && converted(path).exists() => {}
        // Whoever may not read the weights may not read them quantised either.
        Some((file, source)) => replace(&converted(path), source.mode()? & READABLE, |to| file.write_to(to))?,
        None => drop(fs::remove_file(converted(path))),
    }
    let line = serde_json::to_string(record)?;
    let header = serde_json::to_string(&Header { infermux_choice: format, checksum: checksum(path, &line) })?;
    replace(path, READABLE, |file| writeln!(file, "{header}\n{line}"))?;
    let mut records = Vec::from_iter(path.parent().into_iter().flat_map(records).map(|(_, path)| path));
    if records.len() > MOST_RECORDS {
        records.sort_by_cached_key(|path| path.metadata().and_then(|file| file.modified()).ok());
        let oldest = records[..records.len() - MOST_RECORDS].iter();
        oldest.flat_map(|path| [converted(path), path.clone()]).for_each(|path| drop(fs::remove_file(path)));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::{record, version_1};
    use super::*;

    fn frozen(name: &str) -> Vec<PathBuf> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/frozen").join(name);
        records(&folder).map(|(_, path)| path).collect()
    }

    #[test]
    fn a_record_of_format_1_is_upgraded_whole() {
        let record = read::<version_1::Record>(&frozen("choice-v1")[0], version_1::FORMAT).unwrap().upgrade();
        let record = serde_json::to_value(record).unwrap();
        let winner = serde_json::json!({"device": "OPENVINO", "version": "", "workers": 1, "one_shape": true});
        assert_eq!((&record["winner"], &record["decided"], &record["size"]), (&winner, &true.into(), &16.0.into()));
        assert_eq!(record["shapes"][0], serde_json::json!(["input_ids", [1, 16]]));
        assert_eq!(record["versions"][2]["device"], "RTEN");
        assert_eq!(record["versions"][2]["rate"].as_f64().unwrap().round(), 150.0);
    }

    #[test]
    fn a_record_of_format_2_opens_whole_and_not_once_any_byte_has_changed() {
        let paths = frozen("choice-v2");
        assert_eq!(paths.len(), 2);
        paths.into_iter().for_each(check_format_2);
    }

    fn check_format_2(path: PathBuf) {
        let record: record::Record = read(&path, record::FORMAT).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let copy = folder.path().join(path.file_name().unwrap());
        write(&copy, record::FORMAT, &record, None, false).unwrap();
        let again = serde_json::to_value(read::<record::Record>(&copy, record::FORMAT).unwrap()).unwrap();
        let stored: serde_json::Value = read(&path, record::FORMAT).unwrap();
        assert!(stored.as_object().unwrap().keys().eq(again.as_object().unwrap().keys()));
        assert_eq!((&again["winner"], &again["tried"]), (&stored["winner"], &stored["tried"]));
        let bytes = fs::read(&path).unwrap();
        for place in 0..bytes.len() - 1 {
            let mut damaged = bytes.clone();
            damaged[place] ^= 1;
            fs::write(&copy, damaged).unwrap();
            assert!(read::<record::Record>(&copy, record::FORMAT).is_err(), "{place}");
        }
    }
}
