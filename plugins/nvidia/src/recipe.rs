//! Everything that decides what engine an ONNX file becomes, and so the key that it is cached under.

use crate::device::Target;
use crate::precision::Types;
use crate::settings::Settings;
use crate::shapes::Range;
use infermux_onnx::{Outline, locate_weights};
use infermux_sdk::{CompileArgs, NamedShapes, Result, bail, error};
use memchr::memmem;
use serde::Serialize;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

pub(crate) struct Recipe {
    pub(crate) types: Types,
    pub(crate) calibration: Vec<u8>,
    pub(crate) workspace_bytes: usize,
    pub(crate) ranges: Vec<Range>,
    /// 0 where every shape is fixed.
    pub(crate) profiles: usize,
    /// Hashes of the model, its weights and the layer libraries.
    files: Vec<u128>,
    workers: usize,
    /// Whether the model names other files for its weights.
    pub(crate) has_weights_apart: bool,
}

/// One engine that can serve a recipe.
#[derive(Clone, Copy)]
pub(crate) struct Variant {
    pub(crate) key: u128,
    pub(crate) types: Types,
    pub(crate) shares_profiles: bool,
}

impl Recipe {
    pub(crate) fn new(
        target: Target,
        args: &CompileArgs,
        settings: &Settings,
        outline: &Outline,
        workers: usize,
    ) -> Result<Self> {
        let ranges = Range::choose(target, &outline.inputs.clone()?, &NamedShapes(args.shapes.clone()), settings)?;
        let profiles = match ranges.iter().all(Range::is_fixed) {
            true => 0,
            false if target.tensorrt.builds_shared_profiles => 1,
            false => workers,
        };
        let model =
            fs::read(&args.path).map_err(|why| error!(BadModel, "cannot read {}: {why}", args.path.display()))?;
        let types = Types::choose(target, settings, outline.operators.contains("DequantizeLinear"))?;
        let weights = outline.weight_locations.iter().map(|location| locate_weights(&args.path, location.as_ref()));
        let weights = weights.collect::<Result<Vec<_>>>()?;
        // A file that cannot be read is named when it is needed.
        let others = weights.iter().chain(&settings.layer_libraries).map(|path| hash_file(path).unwrap_or(0));
        Ok(Self {
            types,
            calibration: settings
                .calibration
                .as_deref()
                .map(|path| read_calibration(target, path))
                .transpose()?
                .unwrap_or_default(),
            workspace_bytes: (settings.workspace_mb.unwrap_or(0) as usize) << 20,
            ranges,
            profiles,
            files: [xxh3_128(&model)].into_iter().chain(others).collect(),
            workers,
            has_weights_apart: !outline.weight_locations.is_empty(),
        })
    }

    /// The key that it is cached under. Cards of one kind share an engine, and so do the cores of a DLA.
    pub(crate) fn variant(&self, target: Target) -> Variant {
        let (first, later) =
            (self.first_key(target, self.profiles, target.dla_core.map(|_| 0)), self.types.later_choices());
        // The first release built with no sharing, so such an engine needs a key of its own.
        let shares_profiles = self.profiles > 0 && target.tensorrt.builds_shared_profiles;
        let asks_to_share = shares_profiles && !target.tensorrt.always_shares_profiles();
        let key = if later.is_empty() && !asks_to_share { first } else { hash(&(first, later, asks_to_share)) };
        Variant { key, types: self.types, shares_profiles }
    }

    /// What the first release cached for the same settings, unless that may use TF32 and `precision` does not allow it.
    pub(crate) fn first_variant(&self, target: Target) -> Option<Variant> {
        let is_new = self.types.bf16 || self.types.from_model || self.types.tf32 == Some(false);
        let profiles =
            if self.profiles == 0 || target.tensorrt.always_shares_profiles() { self.profiles } else { self.workers };
        (!is_new).then(|| Variant {
            key: self.first_key(target, profiles, target.dla_core),
            types: self.types,
            shares_profiles: false,
        })
    }

    fn first_key(&self, target: Target, profiles: usize, dla_core: Option<u32>) -> u128 {
        let Self { types, calibration, workspace_bytes, ranges, files, .. } = self;
        let ranges = Vec::from_iter(ranges.iter().map(|Range { input, min, opt, max }| (input, min, opt, max)));
        let recipe = (types.fp16, types.int8, xxh3_128(calibration), workspace_bytes, ranges, profiles, files);
        hash(&(recipe, &target.tensorrt.version, target.gpu_kind(), dla_core))
    }
}

/// Users keep their caches, so a key must not depend on the compiler, as `Hash` may.
pub(crate) fn hash(key: &impl Serialize) -> u128 {
    xxh3_128(&serde_json::to_vec(key).expect("numbers and strings are JSON"))
}

fn read_calibration(target: Target, path: &Path) -> Result<Vec<u8>> {
    let cache =
        fs::read(path).map_err(|why| error!(BadConfig, "cannot read the calibration {}: {why}", path.display()))?;
    let first_line = cache.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let names = |algorithm: &str| memmem::find(first_line, algorithm.as_bytes()).is_some();
    if !first_line.starts_with(b"TRT-") || !(names("-EntropyCalibration") || names("-MinMaxCalibration")) {
        bail!(BadConfig, "{} is not a calibration cache of TensorRT's entropy or min-max kind", path.display());
    }
    if target.dla_core.is_some() && !names("-EntropyCalibration2") {
        bail!(
            BadConfig,
            "a DLA needs scales from IInt8EntropyCalibrator2, and {} is from another calibrator",
            path.display()
        );
    }
    Ok(cache)
}

fn hash_file(path: &Path) -> io::Result<u128> {
    let mut hasher = Xxh3::new();
    // A pipe or a device would never end.
    if path.is_file() {
        io::copy(&mut File::open(path)?, &mut hasher)?;
    }
    Ok(hasher.digest128())
}
