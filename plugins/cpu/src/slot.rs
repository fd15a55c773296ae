use crate::model::Graph;
use crate::{breakdown, convert};
use infermux_sdk::{Error, Request, Result, Slot, error};
use rten::{RunError, RunOptions};
use std::sync::Arc;

/// One worker.
pub struct CpuSlot {
    pub(crate) graph: Arc<Graph>,
}

/// rten reports its own limits as it does a bad input, so another device gets to try.
fn refusal(why: RunError) -> Error {
    error!(Unsupported, "{why}")
}

impl Slot for CpuSlot {
    fn run(&mut self, request: &mut Request) -> Result<()> {
        self.evaluate(request, false)
    }
}

impl CpuSlot {
    /// Runs a request. With `in_place`, the answers are copied into the host's buffers, as a card's would be.
    pub fn evaluate(&mut self, request: &mut Request, in_place: bool) -> Result<()> {
        let graph = &*self.graph;
        graph.checks.before(request.inputs)?;
        let mut inputs = Vec::with_capacity(graph.inputs.len());
        for ((&id, spec), input) in graph.inputs.iter().zip(&graph.signature.inputs).zip(request.inputs) {
            let value = convert::to_engine(input, &mut request.copied_bytes);
            inputs.push((id, value.map_err(|why| why.about(format_args!("input {:?}", spec.name())))?));
        }
        let mut values = graph.threads.lend(graph.threads_each, |pool| {
            let options = RunOptions::default().with_thread_pool(Some(pool));
            breakdown::catch("on this input", || {
                graph.engine.run(inputs, &graph.outputs, Some(options)).map_err(refusal)
            })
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
