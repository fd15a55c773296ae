//! Keeps each race's progress in the cache folder, so that the next start goes on from there.
//!
//! A record's name begins with a hash of all that could change the result. Of the model's files that has only samples,
//! since to read them whole would delay the first answer. A record that names another winner than the first engine has
//! the hash of all their bytes in its name too.

mod folder;
mod record;
mod version_1;

use super::candidate::Candidate;
use super::files::Files;
use super::options::CompileOptions;
use super::version::Version;
use infermux_runtime::lock;
use infermux_sched::{CandidateId, CandidateSet, Progress, Showing};
use infermux_types::{Shape, cache};
use record::Record;
use std::fs;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_128;

/// A race's progress, in terms of one model's candidates.
pub(crate) struct Recalled {
    pub(crate) progress: Progress,
    /// All that the winner is promised.
    pub(crate) shapes: Vec<(String, Shape)>,
    pub(crate) compile_time: Option<Duration>,
    /// Of each version.
    pub(crate) showings: Vec<(CandidateId, Showing)>,
}

/// Where one race is remembered.
pub(crate) struct Records {
    /// The race's first candidate.
    pub(crate) first: CandidateId,
    folder: PathBuf,
    key: String,
    /// The name that format 1 gave its record.
    old_name: String,
    files: Vec<Arc<Files>>,
    hash_of_files: OnceLock<Option<String>>,
    /// The record that this model last read or wrote. It is locked while one is written.
    latest: Mutex<Option<Record>>,
}

/// The first processor's lines that do not change while it runs.
fn processor() -> String {
    let mut text = String::new();
    let _ = fs::File::open("/proc/cpuinfo").and_then(|file| file.take(4096).read_to_string(&mut text));
    let is_fixed = |line: &&str| ["model", "flags", "Features", "CPU "].iter().any(|key| line.starts_with(key));
    text.lines().take_while(|line| !line.is_empty()).filter(is_fixed).collect()
}

fn digest(text: &str) -> String {
    format!("{:032x}", xxh3_128(text.as_bytes()))
}

impl Records {
    /// `primaries` has the first candidate of each version that races, with the user's settings.
    pub(super) fn new(candidates: &[Candidate], primaries: CandidateSet, options: &CompileOptions) -> Option<Self> {
        let CompileOptions { hint, batching, tolerance, shapes, .. } = options;
        let (processor, cores) = (processor(), std::thread::available_parallelism().ok());
        let mut key = format!(
            "{} {processor} {cores:?} {hint:?} {batching} {tolerance:?} {:?}",
            env!("CARGO_PKG_VERSION"),
            shapes.0
        );
        // With a tolerance, all must match the list's first.
        let parties = primaries | tolerance.map(|_| CandidateId::new(0)).into_iter().collect();
        let mut files = Vec::<(Arc<Files>, u128)>::new();
        for Candidate { device, args, is_isolated, version, files: own, .. } in parties.iter().map(|id| &candidates[id])
        {
            if files.iter().all(|(known, _)| !Arc::ptr_eq(known, own)) {
                files.push((own.clone(), own.hold().then(|| own.fingerprint().ok())??));
            }
            let (_, fingerprint) = files.iter().find(|(known, _)| Arc::ptr_eq(known, own))?;
            // A drop-in session asks for the engine's usual threads, and should find what `infermux tune` has chosen.
            let is_usual = |(key, value): &&(String, String)| {
                Some(key) == device.stated.shared_threads_setting.as_ref() && value == "0"
            };
            let settings = Vec::from_iter(args.settings.iter().filter(|setting| !is_usual(setting)));
            key += &format!(
                " {} {} {fingerprint} {:?} {settings:?} {is_isolated}",
                device.identity(),
                version.key(),
                args.workers
            );
        }
        let first = primaries.first()?;
        let folder = options.cache_dir.as_deref().and_then(|folder| std::path::absolute(folder).ok());
        Some(Self {
            first,
            folder: folder.or_else(cache::usual_folder)?.join("choices"),
            key: digest(&format!("{key} {}", candidates[first].label)),
            old_name: version_1::name(primaries.iter().map(|id| &candidates[id]), options, &processor),
            files: files.into_iter().map(|(files, _)| files).collect(),
            hash_of_files: OnceLock::new(),
            latest: Mutex::default(),
        })
    }

    fn hash_of_files(&self) -> Option<&str> {
        let hash = || self.files.iter().map(|files| Some(format!("{:032x}", files.hash().ok()?))).collect();
        self.hash_of_files.get_or_init(hash).as_deref()
    }

    fn path(&self, is_exact: bool) -> Option<PathBuf> {
        let rest = if is_exact { format!("-{}", digest(self.hash_of_files()?)) } else { String::new() };
        Some(self.folder.join(format!("{}{rest}.json", self.key)))
    }

    /// `None` for a record that is missing, damaged or stale.
    pub(super) fn recall(&self, candidates: &[Candidate]) -> Option<Recalled> {
        let has_exact = folder::records(&self.folder).any(|(name, _)| name.starts_with(&format!("{}-", self.key)));
        let read = |is_exact| folder::read::<Record>(&self.path(is_exact)?, record::FORMAT).ok();
        let upgraded = || {
            let old = folder::read::<version_1::Record>(&self.folder.join(&self.old_name), version_1::FORMAT).ok()?;
            (Some(&*old.model) == self.hash_of_files()).then(|| old.upgrade())
        };
        let record = has_exact.then(|| read(true)).flatten().or_else(|| read(false)).or_else(upgraded)?;
        let recalled = record.recall(candidates, candidates[self.first].config.competitors)?;
        if let Version::Converted(converted) = &candidates[recalled.progress.winner].version {
            let file = Files::new(&folder::converted(&self.path(true)?), &[]);
            let hash = file.hold().then(|| file.hash().ok())??;
            (record.converted == Some(format!("{hash:032x}"))).then(|| converted.set_file(Some(Arc::new(file))))?;
        }
        *lock(&self.latest) = Some(record);
        Some(recalled)
    }

    /// Writes what `progress` gives. That is asked under a lock, so an older result never replaces a newer one.
    pub(crate) fn save(&self, candidates: &[Candidate], progress: impl FnOnce() -> Option<Recalled>) -> io::Result<()> {
        let mut latest = lock(&self.latest);
        let Some(recalled) = progress() else { return Ok(()) };
        let winner = &candidates[recalled.progress.winner];
        let converted = winner.version.converted().map(|converted| converted.file().ok_or(io::ErrorKind::NotFound));
        let converted = converted.transpose()?;
        let is_exact = recalled.progress.winner != self.first || self.hash_of_files.get().is_some();
        let path = self.path(is_exact).ok_or_else(|| io::Error::other("the model's files have been written over"))?;
        let hash = converted.as_ref().map(|file| file.hash()).transpose()?.map(|hash| format!("{hash:032x}"));
        let record = Record::new(candidates, recalled, hash);
        let present = folder::read::<Record>(&path, record::FORMAT).ok();
        // Another process has finished the race meanwhile, as `tune` does.
        if present.as_ref().is_some_and(|it| it.decided && !record.decided) && present != *latest {
            return Ok(());
        }
        let is_kept = present.is_some_and(|it| it.converted == record.converted) && latest.is_some();
        folder::write(
            &path,
            record::FORMAT,
            &record,
            converted.as_deref().map(|file| (file, &*winner.files)),
            is_kept,
        )?;
        self.path(false).filter(|_| is_exact).inspect(|outdated| drop(fs::remove_file(outdated)));
        *latest = Some(record);
        Ok(())
    }

    pub(crate) fn folder(&self) -> &std::path::Path {
        &self.folder
    }
}
