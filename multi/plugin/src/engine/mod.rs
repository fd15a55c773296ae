//! The running state of one model.

mod allocating;
mod books;
mod brief;
mod callbacks;
mod compile;
mod dispatch;
mod events;
mod faults;
mod lease;
mod mailbox;
mod sample;
mod shutdown;
mod task;
mod threads;
mod timer;
mod worker;

pub(crate) use books::{Submission, Ticket};
pub(crate) use lease::{Filling, Inputs, Lease};
pub(crate) use task::Run;

use crate::setup::{CompileOptions, Lineup, Member, Policy, Stated};
use books::Books;
use infermux_runtime::{self as runtime, Port, Process, Tensor, lock};
use infermux_sched::{self as sched, DeviceSet, Nanos, Scheduler};
use infermux_types::{DeviceName, Error, Hint, Result, Signature, TensorSpec, bail, text};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

pub(crate) struct Engine {
    pub(crate) members: Vec<Member>,
    pub(crate) absent: Vec<(DeviceName, Error)>,
    pub(crate) options: CompileOptions,
    stated: Stated,
    pub(crate) process: Process,
    /// Set, once a device has compiled, before any handle is given out. `None` if compiling was given up.
    interface: OnceLock<Option<Interface>>,
    books: Mutex<Books>,
    /// A device has compiled, or, while closing, a request has ended.
    changed: Condvar,
    pub(crate) pool: lease::Pool,
    pub(crate) callbacks: callbacks::Callbacks,
    pub(crate) timer: timer::Timer,
    events: events::Events,
    sample: sample::Sample,
    threads: Arc<threads::Threads>,
    epoch: Instant,
}

/// The model as the application sees it.
pub(crate) struct Interface {
    pub(crate) name: String,
    /// The one whose view of that file it is.
    device: String,
    /// The inputs that have defaults come last.
    pub(crate) signature: Signature,
    /// For each of those, what stands for it in a request that leaves it out.
    pub(crate) left_out: Vec<Arc<Tensor>>,
    /// No input has a dynamic dimension.
    is_fixed: bool,
}

impl Interface {
    /// The inputs that a request must give.
    #[inline]
    pub(crate) fn required_inputs(&self) -> &[TensorSpec] {
        &self.signature.inputs[..self.signature.inputs.len() - self.left_out.len()]
    }
}

impl Engine {
    pub(crate) fn new(Lineup { members, absent, stated }: Lineup, options: CompileOptions) -> Arc<Self> {
        let policy = match options.policy {
            Policy::Adaptive => sched::Policy::Adaptive { for_latency: options.hint == Hint::Latency },
            Policy::Priority => sched::Policy::Priority,
            Policy::RoundRobin => sched::Policy::RoundRobin,
        };
        let configs: Vec<_> = members.iter().map(|member| member.config).collect();
        Arc::new(Self {
            books: Mutex::new(Books::new(Scheduler::new(policy, &configs), members.len())),
            pool: lease::Pool::new(&members),
            sample: sample::Sample::new(members.len() > 1 || members.iter().any(|member| member.watched)),
            members,
            absent,
            options,
            stated,
            process: Process::current(),
            interface: OnceLock::new(),
            changed: Condvar::new(),
            callbacks: Default::default(),
            timer: Default::default(),
            events: Default::default(),
            threads: Default::default(),
            epoch: Instant::now(),
        })
    }

    #[inline]
    pub(crate) fn interface(&self) -> &Interface {
        self.interface.get().and_then(Option::as_ref).expect("the model has compiled")
    }

    #[inline]
    pub(crate) fn books(&self) -> MutexGuard<'_, Books> {
        lock(&self.books)
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.nanos(Instant::now())
    }

    pub(crate) fn instant(&self, time: Nanos) -> Instant {
        self.epoch + Duration::from_nanos(time)
    }

    #[inline]
    pub(crate) fn nanos(&self, time: Instant) -> Nanos {
        time.saturating_duration_since(self.epoch).as_nanos().try_into().unwrap_or(sched::NEVER)
    }

    /// What to tell the plugin of a blob for an input that is lent from `domain`.
    fn usage(&self, domain: usize, input: usize) -> Option<(Arc<runtime::Model>, Port)> {
        let books = self.books();
        let mut mates =
            self.members.iter().zip(&books.members).filter(|(member, _)| member.config.memory_domain == domain);
        let worker = mates.find_map(|(_, entry)| entry.workers.first().cloned());
        drop(books);
        worker?.usage(input)
    }

    /// The members that a device's name, or a family's, stands for.
    pub(crate) fn find(&self, name: &str) -> Result<DeviceSet> {
        let name: DeviceName = name.parse()?;
        let found: DeviceSet =
            (0..self.members.len()).filter(|&index| name.covers(&self.members[index].device.name)).collect();
        if found.is_empty() {
            bail!(
                BadConfig,
                "{name} is not among this model's devices: {}",
                text::list(self.members.iter().map(|m| &m.label))
            );
        }
        Ok(found)
    }
}
