//! A model's life: it is compiled, rebuilt on each device that was lost, and closed.

mod allocating;
mod closing;
mod compile;
mod consulting;
mod errands;
mod interface;
mod rebuild;

use crate::background::{Callbacks, Niceness, Threads, Work};
use crate::buffers::Lender;
use crate::dispatch::Queue;
use crate::machine::Machine;
use crate::setup::{CompileOptions, Description, Lineup};
use crate::workers::Crew;
use infermux_sched::MemberId;
use infermux_types::{Error, Result, Signature};
use std::sync::{Arc, Mutex, OnceLock, Weak};

/// The parts of one model, each of which keeps its own state.
pub(crate) struct LoadedModel {
    pub(crate) queue: Arc<Queue>,
    pub(crate) lender: Arc<Lender>,
    pub(crate) callbacks: Arc<Callbacks>,
    /// Some of its members have memory of their own, so that each lease is a choice.
    pub(crate) has_several_memories: bool,
    /// What the first members to compile have found, until the interface is settled.
    signatures: Mutex<Vec<(MemberId, Signature)>>,
    /// `None` once it has been closed.
    machine: Mutex<Option<Arc<Machine>>>,
}

impl LoadedModel {
    /// Nothing has compiled yet. Whoever gets it must [`shut_down`](Self::shut_down).
    pub(crate) fn new(machine: &Arc<Machine>, lineup: Lineup, options: CompileOptions) -> Result<Arc<Self>> {
        let this = Arc::new(OnceLock::<Weak<Self>>::new());
        let later = this.clone();
        let start_errand = move |errand| {
            if let Some(model) = later.get().and_then(Weak::upgrade) {
                model.start_errand(errand);
            }
        };
        let queue = machine.admit(lineup, options, Box::new(start_errand))?;
        let crew = &queue.outlets.crew;
        let model = Arc::new(Self {
            lender: crew.lender.clone(),
            callbacks: Callbacks::new(&crew.threads),
            has_several_memories: queue.model().members.iter().any(|member| member.config.memory.index() > 0),
            signatures: Mutex::default(),
            machine: Mutex::new(Some(machine.clone())),
            queue,
        });
        this.get_or_init(|| Arc::downgrade(&model));
        Ok(model)
    }

    #[inline]
    pub(crate) fn described(&self) -> &Description {
        &self.lender.model
    }

    fn crew(&self) -> &Arc<Crew> {
        &self.queue.outlets.crew
    }

    pub(crate) fn threads(&self) -> &Arc<Threads> {
        &self.crew().threads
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
        let counted = self.crew().outstanding.begin(kind);
        let work = move || {
            work();
            drop(counted);
        };
        self.threads().spawn(name, niceness, work, on_failure);
    }

    /// The same, for calls to a member's plugin. The threads that its engine starts inherit the nice value.
    fn spawn_for(
        &self,
        id: MemberId,
        task: &str,
        work: impl FnOnce() + Send + 'static,
        on_failure: impl FnOnce(Error) + Send + 'static,
    ) {
        let member = &self.described().members[id];
        self.spawn(format!("{}/{task}", member.label), self.crew().niceness(id), member.work(id), work, on_failure);
    }
}
