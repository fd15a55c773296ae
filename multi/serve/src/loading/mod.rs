//! A model's life: it is compiled, rebuilt on each device that was lost, and closed.

mod allocating;
mod closing;
mod compile;
mod consulting;
mod interface;
mod jobs;
mod rebuild;
mod trials;

use crate::background::{Callbacks, Niceness, Threads, Work};
use crate::buffers::Lender;
use crate::dispatch::Dispatch;
use crate::machine::Machine;
use crate::setup::{CompileOptions, Description, Lineup};
use crate::workers::WorkerContext;
pub(crate) use allocating::Need;
use infermux_sched::CandidateId;
use infermux_types::{Error, Result, Signature};
use std::sync::{Arc, Mutex, OnceLock, Weak};

/// The parts of one model, each of which keeps its own state.
pub(crate) struct LoadedModel {
    pub(crate) dispatch: Arc<Dispatch>,
    pub(crate) lender: Arc<Lender>,
    pub(crate) callbacks: Arc<Callbacks>,
    /// Some of its candidates have memory of their own, so that each lease is a choice.
    pub(crate) has_several_memories: bool,
    /// What the first candidates to compile have found, until the interface is settled.
    signatures: Mutex<Vec<(CandidateId, Signature)>>,
    /// `None` once it has been closed.
    machine: Mutex<Option<Arc<Machine>>>,
}

impl LoadedModel {
    /// Nothing has compiled yet. Whoever gets it must [`shut_down`](Self::shut_down).
    pub(crate) fn new(machine: &Arc<Machine>, lineup: Lineup, options: CompileOptions) -> Result<Arc<Self>> {
        let this = Arc::new(OnceLock::<Weak<Self>>::new());
        let later = this.clone();
        let start_job = move |job| {
            if let Some(model) = later.get().and_then(Weak::upgrade) {
                model.start_job(job);
            }
        };
        let dispatch = machine.admit(lineup, options, Box::new(start_job))?;
        let context = &dispatch.outlets.context;
        let model = Arc::new(Self {
            lender: context.lender.clone(),
            callbacks: Callbacks::new(&context.threads),
            has_several_memories: dispatch
                .model()
                .candidates
                .iter()
                .any(|candidate| candidate.config.memory.index() > 0),
            signatures: Mutex::default(),
            machine: Mutex::new(Some(machine.clone())),
            dispatch,
        });
        this.get_or_init(|| Arc::downgrade(&model));
        Ok(model)
    }

    #[inline]
    pub(crate) fn described(&self) -> &Description {
        &self.lender.model
    }

    fn context(&self) -> &Arc<WorkerContext> {
        &self.dispatch.outlets.context
    }

    pub(crate) fn threads(&self) -> &Arc<Threads> {
        &self.context().threads
    }

    /// Starts a thread that closing waits for, as far as `kind` allows.
    fn spawn(
        &self,
        name: String,
        niceness: Niceness,
        kind: Work,
        work: impl FnOnce() + Send + 'static,
        on_failure: impl FnOnce(Error) + Send + 'static,
    ) {
        let counted = self.context().outstanding.begin(kind);
        let work = move || {
            work();
            drop(counted);
        };
        self.threads().spawn(name, niceness, work, on_failure);
    }

    /// The same, for calls to a candidate's plugin. The threads that its engine starts inherit the nice value.
    fn spawn_for(
        &self,
        id: CandidateId,
        task: &str,
        work: impl FnOnce() + Send + 'static,
        on_failure: impl FnOnce(Error) + Send + 'static,
    ) {
        let candidate = &self.described().candidates[id];
        self.spawn(
            format!("{}/{task}", candidate.label),
            self.context().niceness(id),
            candidate.work(id),
            work,
            on_failure,
        );
    }
}
