use crate::slot::RtenSlot;
use crate::steps::{Plan, Runner};
use crate::threads::Threads;
use crate::{breakdown, prepare};
use infermux_onnx::guard::{Checks, PROBES};
use infermux_sdk::{Model, ModelInfo, Result, Signature, TensorSpec, error};
use rten::ModelOptions;
use std::path::Path;
use std::sync::{Arc, OnceLock};

/// A loaded model. Its slots share its weights.
pub struct RtenModel {
    graph: Arc<Graph>,
}

pub(crate) struct Graph {
    /// It gives the model's outputs, and then any of its probes.
    pub(crate) runner: Runner,
    pub(crate) signature: Signature,
    pub(crate) checks: Checks,
    pub(crate) threads: Threads,
    pub(crate) threads_each: usize,
}

/// rten packs weights on one pool for the whole process, whose threads a forked child lacks.
fn has_global_pool() -> bool {
    static OWNER: OnceLock<u32> = OnceLock::new();
    *OWNER.get_or_init(std::process::id) == std::process::id()
}

impl RtenModel {
    /// Loads an ONNX file, to be run with `threads_each` of `threads` for each request.
    pub fn load(path: &Path, threads: &Threads, threads_each: usize) -> Result<(Self, ModelInfo)> {
        let outline = infermux_onnx::Outline::read(path)?;
        let signature = outline.signature()?;
        let (mut model, checks) = prepare::prepare(path, &signature)?;
        let inputs: Vec<_> = signature.inputs.iter().map(TensorSpec::name).collect();
        let probes = (checks.probes() > 0).then_some(PROBES);
        let outputs: Vec<_> = signature.outputs.iter().map(TensorSpec::name).chain(probes).collect();
        let plan = Plan::take_from(&mut model, &inputs, &outputs)?;
        let file = model.into_bytes();
        let load = || {
            let mut options = ModelOptions::with_all_ops();
            // Its optimiser gives wrong answers: it folds 1.0 / 255.0 to 0, and takes a tile for a repeat.
            options.enable_optimization(false).prepack_weights(has_global_pool());
            options.load(file).map_err(|why| error!(Unsupported, "{why}"))
        };
        // If rten could not start the pool on which it packs weights, it then uses this one.
        let pool = breakdown::start_threads(1)?;
        let engine = breakdown::catch("while it read the model", || pool.run(load))?;
        let runner = Runner::new(engine, plan)?;

        let mut info = ModelInfo::new(signature.inputs.clone(), signature.outputs.clone());
        info.precision = Some(outline.precision);
        let graph = Arc::new(Graph { runner, signature, checks, threads: threads.clone(), threads_each });
        Ok((Self { graph }, info))
    }
}

impl Model for RtenModel {
    type Slot = RtenSlot;

    fn create_slot(&self) -> Result<RtenSlot> {
        Ok(RtenSlot { graph: self.graph.clone(), is_stopped: Arc::default() })
    }
}
