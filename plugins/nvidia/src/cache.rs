//! Keeps built engines. An entry appears whole or not at all, and one process builds it while the others wait.

use crate::device::Target;
use crate::engine_file;
use crate::precision::Types;
use crate::recipe::{Recipe, Variant};
use crate::tensorrt::{self, Built, Engine, Layer, Loading};
use infermux_sdk::cache::usual_folder;
use infermux_sdk::{CompileArgs, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;
use xxhash_rust::xxh3::Xxh3;

/// Raise it when the header, or how an engine is built from a recipe, changes.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    infermux_cache: u32,
    /// Of the key, the layers and the plan. TensorRT itself would run damaged weights.
    checksum: String,
    layers: Vec<Layer>,
}

/// An engine that was built from an ONNX file.
pub(crate) struct Obtained {
    pub(crate) engine: Engine,
    pub(crate) layers: Vec<Layer>,
    pub(crate) types: Types,
    pub(crate) was_cached: bool,
}

struct Entry {
    path: PathBuf,
    variant: Variant,
}

/// Loads the recipe's engine, building it first if need be. A cache that cannot be used costs only time.
pub(crate) fn obtain(target: Target, recipe: &Recipe, args: &CompileArgs) -> Result<Obtained> {
    let (folder, variant) = (args.cache_dir.clone().or_else(usual_folder), recipe.variant(target));
    let entry_for = |variant| Some(Entry::new(folder.as_ref()?, &args.path, variant));
    let entry = entry_for(variant);
    let mut _turn = None;
    if let Some(entry) = &entry {
        // The first look takes no lock, so that a cache may be read-only.
        if let Ok(found) = entry.load(target)? {
            return Ok(found);
        }
        if let Some(first) = recipe.first_variant(target).filter(|first| first.key != variant.key).and_then(entry_for)
            && let Ok(found) = first.load(target)?
        {
            return Ok(found);
        }
        _turn = entry.lock(args)?;
        match entry.load(target)? {
            Ok(found) => return Ok(found),
            Err(why) if why.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!("building {} again: {why}", entry.path.display())
            }
            Err(_) => {}
        }
    }
    let Built { plan, layers } = tensorrt::build(target, recipe, args)?;
    let header = Header {
        infermux_cache: FORMAT,
        checksum: entry.as_ref().map(|entry| entry.checksum(&layers, &plan)).unwrap_or_default(),
        layers,
    };
    if let Some(entry) = &entry
        && let Err(why) = entry.save(&header, &plan, _turn.is_some())
    {
        tracing::warn!("cannot save {}, so the next start builds it again: {why}", entry.path.display());
    }
    Ok(Obtained {
        engine: load(target, &plan, variant)?,
        layers: header.layers,
        types: variant.types,
        was_cached: false,
    })
}

fn load(target: Target, plan: &[u8], variant: Variant) -> Result<Engine> {
    Engine::load(target, plan, Loading { shares_profiles: variant.shares_profiles, host_code: false })
}

impl Entry {
    fn new(folder: &Path, model: &Path, variant: Variant) -> Self {
        let stem: String = model.file_stem().unwrap_or_default().to_string_lossy().chars().take(40).collect();
        Self { path: folder.join("tensorrt").join(format!("{stem}-{:032x}.engine", variant.key)), variant }
    }

    fn checksum(&self, layers: &[Layer], plan: &[u8]) -> String {
        let mut hasher = Xxh3::new();
        hasher.update(&self.variant.key.to_le_bytes());
        hasher.update(&serde_json::to_vec(layers).unwrap_or_default());
        hasher.update(plan);
        format!("{:032x}", hasher.digest128())
    }

    /// The inner error is the entry's fault, and the outer one the device's, which building would not mend.
    fn load(&self, target: Target) -> Result<io::Result<Obtained>> {
        let unusable = |why: String| Ok(Err(io::Error::new(io::ErrorKind::InvalidData, why)));
        let file = match fs::read(&self.path) {
            Ok(file) => file,
            Err(why) => return Ok(Err(why)),
        };
        let (json, plan) = engine_file::split(&file);
        let is_sound =
            |header: &Header| header.infermux_cache == FORMAT && header.checksum == self.checksum(&header.layers, plan);
        let Some(header) = serde_json::from_slice(json).ok().filter(is_sound) else {
            return unusable("it is damaged, or another version of infermux wrote it".into());
        };
        match load(target, plan, self.variant) {
            Err(why) if why.kind() == ErrorKind::BadModel => unusable(why.to_string()),
            engine => {
                Ok(Ok(Obtained { engine: engine?, layers: header.layers, types: self.variant.types, was_cached: true }))
            }
        }
    }

    /// Waits for its turn to build, unless the folder has no locks. The lock ends with its process.
    fn lock(&self, args: &CompileArgs) -> Result<Option<File>> {
        let folder = self.path.parent().map_or(Ok(()), fs::create_dir_all);
        let open = || File::options().create(true).append(true).open(self.path.with_extension("lock"));
        let Ok(file) = folder.and_then(|()| open()) else { return Ok(None) };
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => args.progress("waiting for another build of this engine", 0.0)?,
                locked => return Ok(locked.is_ok().then_some(file)),
            }
            thread::sleep(Duration::from_millis(100));
        }
    }

    fn save(&self, header: &Header, plan: &[u8], is_locked: bool) -> io::Result<()> {
        // Under the lock one name will do, so a draft that a killed process left is reused.
        let draft =
            self.path.with_extension(if is_locked { "part".into() } else { format!("{}.part", std::process::id()) });
        let write = || {
            let mut file = File::create(&draft)?;
            engine_file::write(&mut file, header, plan)?;
            file.sync_all()?;
            fs::rename(&draft, &self.path)
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft)))
    }
}
