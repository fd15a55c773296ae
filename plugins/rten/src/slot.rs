use crate::model::Graph;
use crate::steps::Context;
use crate::{breakdown, convert};
use infermux_sdk::{Request, Result, Slot, Stopper};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

/// One worker.
pub struct RtenSlot {
    pub(crate) graph: Arc<Graph>,
    pub(crate) is_stopped: Arc<AtomicBool>,
}

impl Slot for RtenSlot {
    fn run(&mut self, request: &mut Request) -> Result<()> {
        self.evaluate(request, false)
    }

    fn stopper(&self) -> Option<Arc<dyn Stopper>> {
        Some(self.is_stopped.clone())
    }
}

impl RtenSlot {
    /// Runs a request. With `in_place`, the answers are copied into the host's buffers, as a card's would be.
    pub fn evaluate(&mut self, request: &mut Request, in_place: bool) -> Result<()> {
        let graph = &*self.graph;
        graph.checks.before(request.inputs)?;
        let mut inputs = Vec::with_capacity(request.inputs.len());
        for (spec, input) in graph.signature.inputs.iter().zip(request.inputs) {
            let value = convert::to_engine(input, &mut request.copied_bytes);
            inputs.push(value.map_err(|why| why.about(format_args!("input {:?}", spec.name())))?);
        }
        let mut values = graph.threads.lend(graph.threads_each, |pool| {
            let context = Context { pool: &pool, threads: graph.threads_each, is_stopped: &self.is_stopped };
            breakdown::catch("on this input", || pool.run(|| graph.runner.run(inputs, &context)))
        })?;
        if let Some(probes) = values.split_off(request.outputs.len()).pop() {
            graph.checks.after(&probes.into_tensor::<f32>().map(|probes| probes.into_data()).unwrap_or_default())?;
        }
        for ((output, spec), value) in request.outputs.iter_mut().zip(&graph.signature.outputs).zip(values) {
            convert::from_engine(value, output, in_place, &mut request.copied_bytes)
                .map_err(|why| why.about(format_args!("output {:?}", spec.name())))?;
        }
        Ok(())
    }
}
