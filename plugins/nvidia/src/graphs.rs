//! CUDA graphs replace a model's hundreds of launches with one. Each fixes its addresses and shapes.

use crate::cuda::{Address, Current, Graph, Stream};
use infermux_sdk::{ErrorKind, Result};
use std::collections::HashMap;

/// A card needs one. A Jetson needs one for each pairing of the buffers that it has lent.
const MAX_GRAPHS: usize = 64;
const MAX_REMEMBERED: usize = 1024;
/// How many runs go without a capture after one has failed. It doubles each time, as some engines never allow one.
const FIRST_PAUSE: u64 = 16;

/// The graphs of one slot, for its present shapes.
pub(crate) struct Graphs {
    is_enabled: bool,
    /// Addresses get a graph when they come a second time. By then TensorRT has done its lazy set-up, which cannot be
    /// captured, and buffers that never come back have cost nothing.
    seen: HashMap<Vec<Address>, Option<Graph>>,
    captured: usize,
    /// Another thread spoils a capture by synchronising the context, which says nothing of the next one.
    runs_to_wait: u64,
    next_pause: u64,
}

impl Graphs {
    pub(crate) fn new(is_enabled: bool) -> Self {
        Self { is_enabled, seen: HashMap::new(), captured: 0, runs_to_wait: 0, next_pause: FIRST_PAUSE }
    }

    /// Call it before the context's shapes change: that rewrites state which the graphs read.
    pub(crate) fn forget(&mut self) {
        self.seen.clear();
        self.captured = 0;
    }

    /// Does what `enqueue` does, through a graph where there is one.
    ///
    /// # Safety
    /// `enqueue` uses no buffers but its context's and `addresses`, which stay valid until the stream is waited for.
    pub(crate) unsafe fn launch(
        &mut self,
        current: &Current,
        stream: &Stream,
        addresses: &[Address],
        mut enqueue: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        if !self.is_enabled {
            return enqueue();
        }
        let Some(graph) = self.seen.get_mut(addresses) else {
            if self.seen.len() == MAX_REMEMBERED {
                self.forget();
            }
            return enqueue().inspect(|()| drop(self.seen.insert(addresses.into(), None)));
        };
        self.runs_to_wait = self.runs_to_wait.saturating_sub(1);
        if graph.is_none() && self.captured < MAX_GRAPHS && self.runs_to_wait == 0 {
            match stream.capture(current, &mut enqueue) {
                Ok(captured) => {
                    (*graph, self.captured, self.next_pause) = (Some(captured), self.captured + 1, FIRST_PAUSE)
                }
                Err(why) if why.kind() == ErrorKind::Lost => return Err(why),
                Err(why) => {
                    tracing::info!("no CUDA graph is captured for the next {} runs: {why}", self.next_pause);
                    (self.runs_to_wait, self.next_pause) = (self.next_pause, self.next_pause.saturating_mul(2));
                }
            }
        }
        // SAFETY: the graph was recorded with these addresses.
        graph.as_ref().map_or_else(enqueue, |graph| unsafe { stream.launch(current, graph) })
    }
}
