//! Keeps each race's result in the cache folder, so that a second start compiles only the winner.
//!
//! A record is two lines of JSON: a header, and the result. Its name is a hash of all that could change that result,
//! but for the model's bytes. Their hash is inside, so that a first start need not read them twice.

use super::candidate::Candidate;
use super::options::CompileOptions;
use infermux_sched::{CandidateId, CandidateSet, Choice, Showing, Traffic, Verdict};
use infermux_types::{Shape, cache};
use serde::{Deserialize, Serialize};
use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_128;

const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;
/// A program that compiles temporary files would otherwise fill the folder.
const MOST_RECORDS: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Header {
    infermux_choice: u32,
    /// Of the file's name and its second line.
    checksum: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    model: String,
    winner: String,
    /// The settings that it won with, where they are not its usual ones.
    workers: Option<usize>,
    shapes: Option<Vec<(String, Vec<usize>)>>,
    compile_ms: Option<u64>,
    /// The traffic that it won on.
    suited_workers: usize,
    steady_shape: Option<u64>,
    size: f64,
    engines: Vec<Engine>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Engine {
    name: String,
    rate: Option<f64>,
    difference: Option<f64>,
    differs: bool,
}

/// A race's result, in terms of one model's candidates.
pub(crate) struct Recalled {
    pub(crate) choice: Choice,
    /// All that the winner is promised.
    pub(crate) shapes: Vec<(String, Shape)>,
    pub(crate) compile_time: Option<Duration>,
    pub(crate) showings: Vec<(CandidateId, Showing)>,
}

fn engines(candidates: &[Candidate], competitors: CandidateSet) -> impl Iterator<Item = CandidateId> {
    competitors.iter().filter(|&id| candidates[id].primary.is_none())
}

/// The first processor's lines that do not change while it runs.
fn processor() -> String {
    let mut text = String::new();
    let _ = fs::File::open("/proc/cpuinfo").and_then(|file| file.take(4096).read_to_string(&mut text));
    let is_fixed = |line: &&str| ["model", "flags", "Features", "CPU "].iter().any(|key| line.starts_with(key));
    text.lines().take_while(|line| !line.is_empty()).filter(is_fixed).collect()
}

fn path(candidates: &[Candidate], competitors: CandidateSet, options: &CompileOptions) -> Option<PathBuf> {
    let CompileOptions { hint, batching, tolerance, dequantize, .. } = options;
    // With a tolerance all must match the list's first, and a record knows nothing of other hardware.
    if tolerance.is_some() && !competitors.has(CandidateId::new(0)) {
        return None;
    }
    let mut key =
        format!("{} {} {hint:?} {batching} {tolerance:?} {dequantize}", env!("CARGO_PKG_VERSION"), processor());
    key += &format!(" {:?} {:?}", std::thread::available_parallelism().ok(), options.shapes.0);
    for Candidate { device, args, is_isolated, .. } in engines(candidates, competitors).map(|id| &candidates[id]) {
        key += &format!(" {} {:?} {:?} {:?} {is_isolated}", device.identity(), args.path, args.workers, args.settings);
    }
    let folder = options.cache_dir.as_deref().and_then(|folder| std::path::absolute(folder).ok());
    Some(folder.or_else(cache::usual_folder)?.join("choices").join(format!("{:032x}.json", xxh3_128(key.as_bytes()))))
}

fn hash_of_model(candidates: &[Candidate], competitors: CandidateSet) -> io::Result<String> {
    let mut files: Vec<_> = engines(candidates, competitors).map(|id| &candidates[id].files).collect();
    files.dedup_by(|a, b| std::sync::Arc::ptr_eq(a, b));
    files.into_iter().map(|files| Ok(format!("{:032x}", files.hash()?))).collect()
}

fn checksum(path: &Path, line: &str) -> String {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    format!("{:032x}", xxh3_128(&[name, line.as_bytes()].concat()))
}

fn read(path: &Path) -> io::Result<Record> {
    let mut text = String::new();
    fs::File::open(path)?.take(MAX_BYTES).read_to_string(&mut text)?;
    let (header, line) = text.trim_end().split_once('\n').ok_or(io::ErrorKind::InvalidData)?;
    let header: Header = serde_json::from_str(header)?;
    if header.infermux_choice != FORMAT || header.checksum != checksum(path, line) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(serde_json::from_str(line)?)
}

fn write(path: &Path, record: &Record) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let line = serde_json::to_string(record)?;
    let header = serde_json::to_string(&Header { infermux_choice: FORMAT, checksum: checksum(path, &line) })?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{header}\n{line}")?;
    draft.persist(path)?;
    let is_record = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.len() == 37 && path.extension() == Some("json".as_ref()))
    };
    let mut records: Vec<_> = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(is_record).collect();
    if records.len() > MOST_RECORDS {
        records.sort_by_cached_key(|path| path.metadata().and_then(|file| file.modified()).ok());
        records[..records.len() - MOST_RECORDS].iter().for_each(|oldest| drop(fs::remove_file(oldest)));
    }
    Ok(())
}

/// `None` for a record that is missing, damaged or stale.
pub(super) fn find(candidates: &[Candidate], competitors: CandidateSet, options: &CompileOptions) -> Option<Record> {
    let record = read(&path(candidates, competitors, options)?).ok()?;
    (hash_of_model(candidates, competitors).ok()? == record.model).then_some(record)
}

/// A candidate's number of workers, if that is not its device's usual one.
fn chosen_workers(candidates: &[Candidate], candidate: &Candidate) -> Option<usize> {
    candidate
        .config
        .workers
        .filter(|&workers| candidate.primary.is_some_and(|id| candidates[id].config.workers != Some(workers)))
}

impl Record {
    /// The number of workers that a device won with, if it won and that is not its usual one.
    pub(super) fn workers_of(&self, device: &str) -> Option<usize> {
        self.workers.filter(|_| self.winner == device)
    }

    /// `None` if it names a candidate that the model does not have.
    pub(super) fn recall(self, candidates: &[Candidate], competitors: CandidateSet) -> Option<Recalled> {
        let only_shape = self.shapes.as_ref().and(self.steady_shape);
        let winner = competitors.iter().find(|&id| {
            let it = &candidates[id];
            it.label == self.winner
                && chosen_workers(candidates, it) == self.workers
                && it.config.is_for_one_shape == only_shape.is_some()
        })?;
        let shape = |(name, shape): (String, Vec<usize>)| Some((name, Shape::new(&shape).ok()?));
        let shapes = match self.shapes {
            Some(shapes) => shapes.into_iter().map(shape).collect::<Option<_>>()?,
            None => candidates[winner].args.shapes.clone(),
        };
        let showing = |Engine { name, rate, difference, differs }: Engine| {
            let id = engines(candidates, competitors).find(|&id| candidates[id].label == name)?;
            Some((id, Showing { verdict: differs.then_some(Verdict::Differs), rate, difference }))
        };
        let traffic = Traffic { workers: self.suited_workers, shape: self.steady_shape, size: self.size };
        let showings = self.engines.into_iter().map(showing).collect::<Option<_>>()?;
        let compile_time = self.compile_ms.map(Duration::from_millis);
        Some(Recalled { choice: Choice { winner, only_shape, traffic }, shapes, compile_time, showings })
    }
}

/// A cache that cannot be written costs only the next start's time.
pub(crate) fn remember(candidates: &[Candidate], options: &CompileOptions, result: Recalled) {
    let Recalled { choice: Choice { winner, only_shape, traffic }, shapes, compile_time, showings } = result;
    let competitors = candidates[winner].config.competitors;
    let (Some(path), Ok(model)) = (path(candidates, competitors, options), hash_of_model(candidates, competitors))
    else {
        return;
    };
    let engine = |(id, Showing { verdict, rate, difference }): (CandidateId, Showing)| Engine {
        name: candidates[id].label.clone(),
        rate,
        difference,
        differs: verdict == Some(Verdict::Differs),
    };
    let record = Record {
        model,
        winner: candidates[winner].label.clone(),
        workers: chosen_workers(candidates, &candidates[winner]),
        shapes: only_shape.map(|_| shapes.into_iter().map(|(name, shape)| (name, shape.to_vec())).collect()),
        compile_ms: compile_time.map(|time| time.as_millis() as u64),
        suited_workers: traffic.workers,
        steady_shape: only_shape.or(traffic.shape),
        size: traffic.size,
        engines: showings.into_iter().map(engine).collect(),
    };
    if let Err(why) = write(&path, &record) {
        tracing::info!("cannot save {}, so the next start races the engines again: {why}", path.display());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROZEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/frozen/choice-v1");

    #[test]
    fn a_record_of_version_1_opens_whole_and_not_once_any_byte_has_changed() {
        let path = fs::read_dir(FROZEN).unwrap().next().unwrap().unwrap().path();
        let record = read(&path).unwrap();
        assert_eq!((&*record.winner, record.workers, record.engines.len()), ("OPENVINO", Some(1), 3));
        assert_eq!(record.shapes.as_ref().unwrap()[0], ("input_ids".into(), vec![1, 16]));

        let folder = tempfile::tempdir().unwrap();
        let copy = folder.path().join(path.file_name().unwrap());
        write(&copy, &record).unwrap();
        assert_eq!(read(&copy).unwrap().winner, record.winner);
        let bytes = fs::read(&path).unwrap();
        for place in 0..bytes.len() - 1 {
            let mut damaged = bytes.clone();
            damaged[place] ^= 1;
            fs::write(&copy, damaged).unwrap();
            assert!(read(&copy).is_err(), "{place}");
        }
    }
}
