use crate::card::{self, Claim};
use crate::device::Machine;
use crate::facts::{Core, Subgraph};
use crate::layout::Layout;
use crate::memory::{Allocator, Shelf};
use crate::slot::DpuSlot;
use crate::tail::Tail;
use crate::vart::{Graph, Runner, Vart};
use crate::{graph, locked};
use infermux_sdk::{
    Blob, CompileArgs, Hint, Model, ModelInfo, Precision, Result, Signature, TensorSpec, bail, error, text,
};
use std::env;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const DEFAULT_LEND_MB: usize = 128;

pub(crate) struct DpuModel(Arc<Compiled>);

/// What a model's slots share.
pub(crate) struct Compiled {
    /// Until slots take them.
    runners: Mutex<Vec<Runner>>,
    graph: Arc<Graph>,
    subgraph: usize,
    core: Option<usize>,
    /// Of the subgraph alone.
    signature: Signature,
    pub(crate) tail: Tail,
    pub(crate) layout: Layout,
    /// One for each of the layout's regions.
    pub(crate) shelves: Vec<Arc<Shelf>>,
    /// A job that takes longer may have been given up, whatever its status says.
    pub(crate) trusted_time: Option<Duration>,
    /// `None` under rt-engine. Last, because it keeps the card open.
    pub(crate) allocator: Option<Allocator>,
}

impl DpuModel {
    pub(crate) fn compile(machine: &Machine, args: &CompileArgs) -> Result<(Self, ModelInfo)> {
        let vart = Vart::get()?;
        let limit = args.setting::<usize>("lend_mb")?.unwrap_or(DEFAULT_LEND_MB).saturating_mul(1 << 20);
        let graph = graph::load(vart, &args.path)?;
        let (index, tail) = graph::choose(&graph.subgraphs, args.setting::<String>("subgraph")?.as_deref())?;
        let subgraph = &graph.subgraphs[index];
        let signature =
            Signature { inputs: graph::specs(&subgraph.inputs)?, outputs: graph::specs(&subgraph.outputs)? };
        let mut info = ModelInfo::new(signature.inputs.clone(), tail.specs());
        info.precision = Some(Precision::Int8);
        let (core, allocator) = match machine {
            Machine::Pinned(_) => {
                let cores = card::list_cores(vart)?;
                let number = args.device.index.unwrap_or(0) as usize;
                let core = cores.get(number).ok_or_else(|| error!(Lost, "there are only {} cores", cores.len()))?;
                check_fits(subgraph, core)?;
                // The second worker does its syncs while the first has the core.
                (info.workers, info.units) = (if args.hint == Hint::Latency { 1 } else { 2 }, Some(1));
                (Some(number), Some(Allocator::new(vart, core, limit, Claim::new(vart, number, core)?)))
            }
            Machine::Placed { firmware, cores } => {
                if !subgraph.target.starts_with(firmware.kernel) {
                    bail!(Unsupported, "it was compiled for {:?}, but this is a {}", subgraph.target, firmware.kernel);
                }
                (info.workers, info.units) = (*cores, Some(*cores));
                (None, None)
            }
        };
        let runner = Runner::new(&graph, index, core)?;
        let layout = Layout::new(subgraph, &signature, &runner.own, core.is_some())?;
        (info.batch, info.notes) = (layout.batch, notes(subgraph, &signature, &layout, &tail, core));
        let compiled = Compiled {
            runners: Mutex::new(vec![runner]),
            graph,
            subgraph: index,
            core,
            signature,
            tail,
            shelves: layout.regions.iter().map(|_| Arc::default()).collect(),
            layout,
            trusted_time: match machine {
                Machine::Placed { firmware, .. } => firmware.trusted_time(),
                Machine::Pinned(_) => None,
            },
            allocator,
        };
        // Now, so that the host's trial finds out whether the card has the memory for them all.
        for _ in 1..args.workers.unwrap_or(info.workers) {
            locked(&compiled.runners).push(compiled.new_runner()?);
        }
        Ok((Self(Arc::new(compiled)), info))
    }

    /// A blob that the card can read in place as this input.
    pub(crate) fn lend(&self, input: usize, bytes: usize) -> Option<Blob> {
        let Compiled { layout, allocator, .. } = &*self.0;
        allocator.as_ref()?.lend(layout.region_lent_for(input)?.bytes, layout.inputs[input].offset, bytes)
    }
}

/// VART would abort at the first job for a wrong fingerprint, and write past a vector for a wrong register.
fn check_fits(Subgraph { target, fingerprint, registers, .. }: &Subgraph, core: &Core) -> Result<()> {
    let is_checked =
        env::var("XLNX_ENABLE_FINGERPRINT_CHECK").ok().and_then(|value| value.trim().parse().ok()) != Some(0);
    if is_checked && *fingerprint != 0 && core.fingerprint != 0 && *fingerprint != core.fingerprint {
        bail!(
            Unsupported,
            "it was compiled for {target:?}, with fingerprint {fingerprint:#x}, but this core is {}, with {:#x}",
            core.name,
            core.fingerprint
        );
    }
    let exists =
        |name: &str| name.strip_prefix("REG_").and_then(|n| n.parse().ok()).is_some_and(|n| core.registers > n);
    match registers.iter().find(|register| !exists(&register.name)) {
        Some(register) => {
            bail!(Unsupported, "it uses {:?}, but this core has {} registers", register.name, core.registers)
        }
        None => Ok(()),
    }
}

fn notes(subgraph: &Subgraph, signature: &Signature, layout: &Layout, tail: &Tail, core: Option<usize>) -> String {
    let mut notes = format!("subgraph {:?}, compiled for {}", subgraph.name, subgraph.target.escape_debug());
    if core.is_none() {
        notes += "; rt-engine chooses each worker's core";
    }
    if !tail.kinds.is_empty() {
        notes += &format!("; the CPU then runs {}", text::list(&tail.kinds));
    }
    let quoted = |(_, spec): (usize, &TensorSpec)| format!("{:?}", spec.name());
    let inputs = signature.inputs.iter().enumerate().filter(|(index, _)| layout.region_lent_for(*index).is_none());
    let is_copied = |index| tail.passes_on(index).is_some() && !layout.gives(index);
    let outputs = signature.outputs.iter().enumerate().filter(|(index, _)| is_copied(*index));
    let copied = text::list(inputs.chain(outputs).map(quoted));
    match &layout.regions[..] {
        [] => notes + "; this runner works only in its own buffers, so every tensor is copied",
        _ if copied.is_empty() => notes,
        _ => format!("{notes}; copied, because of how the compiler packed them: {copied}"),
    }
}

impl Compiled {
    pub(crate) fn runner(&self) -> Result<Runner> {
        let spare = locked(&self.runners).pop();
        spare.map_or_else(|| self.new_runner(), Ok)
    }

    fn new_runner(&self) -> Result<Runner> {
        let runner = Runner::new(&self.graph, self.subgraph, self.core)?;
        let subgraph = &self.graph.subgraphs[self.subgraph];
        if Layout::new(subgraph, &self.signature, &runner.own, self.core.is_some())? != self.layout {
            bail!(Unsupported, "its runners differ in their batches or buffers");
        }
        Ok(runner)
    }
}

impl Model for DpuModel {
    type Slot = DpuSlot;

    fn create_slot(&self) -> Result<DpuSlot> {
        DpuSlot::new(&self.0)
    }
}
