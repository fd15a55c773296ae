//! Runs a model one operator at a time, so that a request can be refused for its size, or stopped.
//!
//! rten aborts the process when it cannot have memory, and has no hook between its operators. But it can compute any
//! value of a graph from any others. So [`plan`] lists the operators, [`sizes`] bounds the memory that one needs from
//! its real operands, and [`walk`] asks for that room before it has rten run the operator. It also does `If` and `Loop`.
//!
//! That costs some microseconds for each operator. In most models the inputs' shapes decide every size, and once a
//! request of those shapes has been walked, rten runs the later ones whole.

mod plan;
mod sizes;
mod walk;

use infermux_sdk::{Result, bail, error, room};
pub(crate) use plan::Plan;
use rten::{NodeId, RunOptions, ThreadPool, Value, ValueOrView};
use rten_tensor::Layout;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use walk::Walk;

/// A whole run cannot be stopped, so longer ones are always walked.
const LONGEST_WHOLE_RUN: Duration = Duration::from_secs(1);
const MOST_SHAPES: usize = 4096;

/// A loaded model, and the two ways to run it.
pub(crate) struct Runner {
    engine: rten::Model,
    plan: Plan,
    /// For each place of the plan, what rten calls it.
    ids: Vec<NodeId>,
    /// The most bytes that a walk needed at once, for each list of the inputs' ranks and dimensions.
    peaks: Mutex<HashMap<Vec<usize>, u64>>,
}

/// Where a run computes, and whether it is still wanted.
pub(crate) struct Context<'a> {
    pub(crate) pool: &'a Arc<ThreadPool>,
    pub(crate) threads: usize,
    pub(crate) is_stopped: &'a AtomicBool,
}

impl Context<'_> {
    fn check_wanted(&self) -> Result<()> {
        if self.is_stopped.load(Relaxed) {
            bail!(Cancelled, "the run was stopped");
        }
        Ok(())
    }
}

impl Runner {
    /// `engine` has loaded the model that `plan` was made from.
    pub(crate) fn new(engine: rten::Model, plan: Plan) -> Result<Self> {
        let id = |place: &plan::Place| engine.node_id(&place.name).map_err(|why| error!(Unsupported, "{why}"));
        let ids = plan.places.iter().map(id).collect::<Result<_>>()?;
        Ok(Self { engine, plan, ids, peaks: Mutex::default() })
    }

    /// Gives the model's outputs, in order. It must be called on a thread of the context's pool.
    pub(crate) fn run(&self, inputs: Vec<ValueOrView>, context: &Context) -> Result<Vec<Value>> {
        context.check_wanted()?;
        let mut shapes = Vec::new();
        for input in &inputs {
            shapes.push(input.ndim());
            shapes.extend(input.shape().iter());
        }
        let peak = self.peaks().get(&shapes).copied();
        // In a whole run, rten keeps the buffers that it has finished with.
        if let Some(Ok(_room)) = peak.map(|peak| room::reserve(peak.saturating_mul(2))) {
            let inputs = self.plan.main.inputs.iter().map(|&place| self.ids[place]).zip(inputs).collect();
            return self.compute(inputs, &self.plan.main.outputs, context);
        }
        let (began, mut walk) = (Instant::now(), Walk::new(self, context));
        let outputs = walk.block(&self.plan.main, inputs)?;
        if self.plan.may_run_whole && began.elapsed() < LONGEST_WHOLE_RUN {
            let mut peaks = self.peaks();
            if peaks.len() == MOST_SHAPES {
                peaks.clear();
            }
            peaks.insert(shapes, walk.peak_bytes());
        }
        Ok(outputs)
    }

    fn peaks(&self) -> MutexGuard<'_, HashMap<Vec<usize>, u64>> {
        self.peaks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// rten reports its own limits as it does a bad input, so after any failure another device gets to try.
    fn compute(&self, inputs: Vec<(NodeId, ValueOrView)>, places: &[usize], context: &Context) -> Result<Vec<Value>> {
        let outputs: Vec<_> = places.iter().map(|&place| self.ids[place]).collect();
        let options = RunOptions::default().with_thread_pool(Some(context.pool.clone()));
        self.engine.run(inputs, &outputs, Some(options)).map_err(|why| error!(Unsupported, "{why}"))
    }
}
