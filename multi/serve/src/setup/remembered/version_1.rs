//! Reads the records of format 1, which held only finished races among engines, and were named after the model's path.

use super::record::{self, Name, Standing};
use crate::setup::candidate::Candidate;
use crate::setup::options::CompileOptions;
use serde::Deserialize;

pub(super) const FORMAT: u32 = 1;
/// The built-in engine's name today, and in those records.
const RENAMED: [&str; 2] = ["RTEN", "CPU"];

#[derive(Deserialize)]
pub(super) struct Record {
    /// The hash of its files.
    pub(super) model: String,
    winner: String,
    /// `None` for its usual number.
    workers: Option<usize>,
    shapes: Option<Vec<(String, Vec<usize>)>>,
    compile_ms: Option<u64>,
    suited_workers: usize,
    steady_shape: Option<u64>,
    size: f64,
    engines: Vec<Engine>,
}

#[derive(Deserialize)]
struct Engine {
    name: String,
    rate: Option<f64>,
    difference: Option<f64>,
    differs: bool,
}

pub(super) fn name<'a>(
    engines: impl Iterator<Item = &'a Candidate>,
    options: &CompileOptions,
    processor: &str,
) -> String {
    let CompileOptions { hint, batching, tolerance, dequantize, shapes, .. } = options;
    let cores = std::thread::available_parallelism().ok();
    let mut key = format!("0.1.0 {processor} {hint:?} {batching} {tolerance:?} {dequantize} {cores:?} {:?}", shapes.0);
    for Candidate { device, label, args, is_isolated, .. } in engines {
        let identity = device.identity().replacen(RENAMED[0], RENAMED[1], usize::from(label == RENAMED[0]));
        key += &format!(" {identity} {:?} {:?} {:?} {is_isolated}", args.path, args.workers, args.settings);
    }
    format!("{}.json", super::digest(&key))
}

impl Record {
    pub(super) fn upgrade(self) -> record::Record {
        let Self { winner, workers, shapes, compile_ms, suited_workers, steady_shape, size, engines, .. } = self;
        let today = |name: String| if name == RENAMED[1] { RENAMED[0].into() } else { name };
        let standing = |Engine { name, rate, difference, differs }| Standing {
            device: today(name),
            version: String::new(),
            rate,
            difference,
            differs,
        };
        record::Record {
            winner: Name { device: today(winner), version: String::new(), workers, one_shape: shapes.is_some() },
            shapes,
            converted: None,
            compile_ms,
            suited_workers,
            steady_shape,
            size,
            decided: true,
            tried: Vec::new(),
            savings_ms: 0,
            versions: engines.into_iter().map(standing).collect(),
        }
    }
}
