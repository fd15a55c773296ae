//! What the models of one `Core` share: devices, dispatchers, pools, child processes and threads.

mod inventory;

use crate::background::{Events, LoadMeter, Niceness, Supervisor, Threads};
use crate::buffers::Lender;
use crate::dispatch::{Dispatch, ModelIds, Outlets, SlowJob};
use crate::report::{CoreStats, Stats};
use crate::setup::{CompileOptions, Description, Lineup, Priority};
use crate::sync::Signal;
use crate::workers::WorkerContext;
use infermux_runtime::{Registry, lock};
use infermux_types::Result;
use inventory::Inventory;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// The devices that a `Core` knows, and the models that are open on them.
pub struct Machine {
    registry: Registry,
    python: PathBuf,
    /// `None` while no model is open, so that nothing runs and nothing is held.
    in_use: Mutex<Option<InUse>>,
}

struct InUse {
    threads: Arc<Threads>,
    model_ids: Arc<ModelIds>,
    inventory: Inventory,
    /// In the order of loading.
    open: Vec<Open>,
}

struct Open {
    dispatch: Arc<Dispatch>,
    /// Its name in the machine's statistics, once it has compiled.
    name: Option<String>,
}

impl Machine {
    /// It starts nothing. `python` is the interpreter that converts models to a lower precision.
    pub fn new(registry: Registry, python: PathBuf) -> Arc<Self> {
        Arc::new(Self { registry, python, in_use: Mutex::default() })
    }

    /// Its devices.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub(crate) fn python(&self) -> &Path {
        &self.python
    }

    /// The figures of each model that is open.
    pub fn stats(&self) -> CoreStats {
        let in_use = lock(&self.in_use);
        let open = in_use.iter().flat_map(|in_use| &in_use.open);
        CoreStats {
            models: open.filter_map(|it| Some(Stats { model: it.name.clone()?, ..it.dispatch.stats() })).collect(),
        }
    }

    /// Gives a new model its share of everything. It is open until [`leave`](Self::leave).
    pub(crate) fn admit(
        &self,
        mut lineup: Lineup,
        options: CompileOptions,
        start_job: Box<dyn Fn(SlowJob) + Send + Sync>,
    ) -> Result<Arc<Dispatch>> {
        let mut guard = lock(&self.in_use);
        let in_use = match &mut *guard {
            Some(in_use) => in_use,
            unused => unused.insert(InUse::start()?),
        };
        let threads = in_use.threads.clone();
        let placed = in_use.inventory.place(&mut lineup.candidates, &threads);
        let (dispatcher, pools) = placed.inspect_err(|_| drop(guard.take_if(|in_use| in_use.open.is_empty())))?;
        let events = Events::new(&threads, options.listener.clone());
        let lender = Lender::new(Description::new(lineup, options, threads.timer.clock), &pools);
        let outlets = Outlets {
            context: WorkerContext::new(lender, threads),
            events,
            changed: Signal::default(),
            load: LoadMeter::default(),
            start_job,
        };
        let in_use = guard.as_mut().expect("it was started above");
        let dispatch = Dispatch::new(&in_use.model_ids, dispatcher, outlets);
        in_use.open.push(Open { dispatch: dispatch.clone(), name: None });
        in_use.share_processor();
        Ok(dispatch)
    }

    /// Lists a model that has compiled. Where another has its name, it gets a number, since series must differ.
    pub(crate) fn name(&self, dispatch: &Arc<Dispatch>) {
        let Some(InUse { open, .. }) = &mut *lock(&self.in_use) else { return };
        let plain = &dispatch.model().interface().name;
        let names = (1..).map(|number| if number == 1 { plain.clone() } else { format!("{plain}#{number}") });
        let name = { names }.find(|name| open.iter().all(|other| other.name.as_ref() != Some(name)));
        if let Some(own) = open.iter_mut().find(|open| Arc::ptr_eq(&open.dispatch, dispatch)) {
            own.name = name;
        }
    }

    /// Returns the child processes that no model needs any more.
    pub(crate) fn leave(&self, dispatch: &Arc<Dispatch>) -> Vec<Arc<Supervisor>> {
        let mut guard = lock(&self.in_use);
        let Some(in_use) = &mut *guard else { return Vec::new() };
        in_use.open.retain(|open| !Arc::ptr_eq(&open.dispatch, dispatch));
        in_use.share_processor();
        let candidates = in_use.open.iter().flat_map(|open| &open.dispatch.model().candidates);
        let unneeded = in_use.inventory.release_children(candidates.map(|candidate| candidate.config.domain).collect());
        guard.take_if(|in_use| in_use.open.is_empty());
        unneeded
    }
}

impl InUse {
    fn start() -> Result<Self> {
        Ok(Self {
            threads: Threads::start()?,
            model_ids: Arc::default(),
            inventory: Inventory::default(),
            open: Vec::new(),
        })
    }

    /// Each priority gives way by one step for each higher one that is loaded on the processor, and `low` by at least
    /// one, since an engine's own threads keep the nice value that they were started with.
    fn share_processor(&self) {
        let priority = |dispatch: &Dispatch| dispatch.model().options.priority;
        let queues = || self.open.iter().map(|open| &*open.dispatch);
        let on_processor =
            queues().filter(|dispatch| dispatch.model().candidates.iter().any(|it| it.config.is_processor));
        let loaded: BTreeSet<_> = on_processor.map(|dispatch| priority(dispatch).rank()).collect();
        for dispatch in queues() {
            let higher = loaded.iter().filter(|&&other| other > priority(dispatch).rank()).count() as u8;
            dispatch.outlets.context.set_niceness(Niceness(higher.max((priority(dispatch) == Priority::Low).into())));
        }
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.threads.close();
    }
}
