//! Which of a session's nodes the provider took. It leaves the others to the CPU without a word.

use crate::library::{Runtime, items, ort, text_of};
use infermux_sdk::{Result, bail, text};
use ort_sys::{OrtEpAssignedNode, OrtSession};
use std::{fmt, ptr};

const PROCESSOR: &str = "CPUExecutionProvider";
const MAX_NAMED: usize = 3;

#[derive(Default)]
pub(super) struct Placement {
    taken: usize,
    pub(super) takes_an_if: bool,
    /// The operator and name of each node on the CPU.
    left: Vec<String>,
}

/// # Safety
/// `node` must be of a live session.
unsafe fn label(runtime: &Runtime, node: *const OrtEpAssignedNode) -> Result<String> {
    let (mut kind, mut name) = (ptr::null(), ptr::null());
    // SAFETY: the caller's promise; the session keeps both strings.
    unsafe {
        ort!(runtime, EpAssignedNode_GetOperatorType(node, &mut kind))?;
        ort!(runtime, EpAssignedNode_GetName(node, &mut name))?;
        let (kind, name) = (text_of(kind), text_of(name));
        Ok(if name.is_empty() { kind } else { format!("{kind} {name:?}") })
    }
}

impl Placement {
    /// # Safety
    /// `session` must be alive.
    pub(super) unsafe fn of(runtime: &Runtime, session: *const OrtSession) -> Result<Self> {
        let (mut placement, mut parts, mut count) = (Self::default(), ptr::null(), 0);
        // SAFETY: the caller's promise; the session keeps the lists, which have the stated lengths.
        unsafe {
            ort!(runtime, Session_GetEpGraphAssignmentInfo(session, &mut parts, &mut count))?;
            for &part in items(parts, count) {
                let (mut provider, mut nodes, mut count) = (ptr::null(), ptr::null(), 0);
                ort!(runtime, EpAssignedSubgraph_GetEpName(part, &mut provider))?;
                ort!(runtime, EpAssignedSubgraph_GetNodes(part, &mut nodes, &mut count))?;
                let labels =
                    items(nodes, count).iter().map(|&node| label(runtime, node)).collect::<Result<Vec<_>>>()?;
                let is_if = |label: &String| label.split(' ').next() == Some("If");
                placement.takes_an_if |= text_of(provider) != PROCESSOR && labels.iter().any(is_if);
                // The guard's probes are not the model's.
                let own = labels.into_iter().filter(|label| !label.contains("\"#"));
                if text_of(provider) == PROCESSOR { placement.left.extend(own) } else { placement.taken += own.count() }
            }
        }
        Ok(placement)
    }

    pub(super) fn check(&self, cpu_fallback: bool) -> Result<()> {
        let (left, all) = (self.left.len(), self.left.len() + self.taken);
        match self.left.first() {
            None if all == 0 => bail!(Unsupported, "the model has no node for the provider to compute"),
            Some(_) if self.taken == 0 => {
                bail!(Unsupported, "the provider supports none of the model's nodes: {}", self.names())
            }
            Some(first) if !cpu_fallback => bail!(
                Unsupported,
                "cpu_fallback=false, but {left} of {all} nodes need the CPU, the first being {first}"
            ),
            _ => Ok(()),
        }
    }

    fn names(&self) -> String {
        let named = text::list(self.left.iter().take(MAX_NAMED));
        match self.left.len().saturating_sub(MAX_NAMED) {
            0 => named,
            more => format!("{named} and {more} more"),
        }
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} nodes stay on the CPU", self.left.len(), self.left.len() + self.taken)?;
        if self.left.is_empty() { Ok(()) } else { write!(f, ": {}", self.names()) }
    }
}
