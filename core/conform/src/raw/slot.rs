use super::completion::Ledger;
use super::{Job, Model, required};
use crate::stop::{Check, Stop};
use infermux_abi::{self as abi, Opaque, Status};
use std::ptr;
use std::sync::Arc;

/// As many as the host makes.
const ATTEMPTS: usize = 8;

pub(crate) struct Slot {
    pub(crate) ledger: Arc<Ledger>,
    handle: *mut Opaque,
    model: Arc<Model>,
}

// SAFETY: the ABI lets a slot move between threads.
unsafe impl Send for Slot {}

impl Slot {
    pub(crate) fn new(model: &Arc<Model>) -> Check<Self> {
        let (create_slot, mut handle) = (required(model.instance.plugin.table.create_slot), ptr::null_mut());
        // SAFETY: the model is alive, and `handle` outlives the call.
        model.instance.call("create_slot", |error| unsafe { create_slot(model.raw.model, &mut handle, error) })?;
        Ok(Self { ledger: Arc::new(Ledger::new()), handle, model: model.clone() })
    }

    /// To be asked for once, before the first run, and dropped before the slot.
    pub(crate) fn stopper(&self, table: abi::Stop) -> Option<Stopper> {
        (self.model.instance.pulse)("create_stopper");
        // SAFETY: the slot is alive, and is not running.
        let handle = unsafe { required(table.create_stopper)(self.handle) };
        (!handle.is_null()).then(|| Stopper { table, handle, model: self.model.clone() })
    }

    pub(crate) fn run(&mut self, job: &mut Job) -> Check {
        self.run_all(std::slice::from_mut(job))
    }

    /// At most the model's batch, made for its signature and its device's domain.
    pub(crate) fn run_all(&mut self, jobs: &mut [Job]) -> Check {
        for _ in 1..ATTEMPTS {
            match self.attempt(jobs) {
                Err(Stop::Refused { status: Status::TRANSIENT, .. }) => {}
                ended => return ended,
            }
        }
        self.attempt(jobs)
    }

    fn attempt(&mut self, jobs: &mut [Job]) -> Check {
        let mut all: Vec<abi::RunArgs> = jobs.iter_mut().map(Job::arguments).collect();
        let (instance, slot, args, count) = (&self.model.instance, self.handle, all.as_mut_ptr(), all.len() as u32);
        // SAFETY: the tensors fit the model, and they and the slot stay borrowed until the request has ended.
        let ended = unsafe {
            match (instance.plugin.batch, instance.plugin.submit) {
                (Some(batch), _) if count > 1 => {
                    instance.call("run_batch", |error| required(batch.run_batch)(slot, args, count, error))
                }
                (_, Some(extension)) => self.ledger.run(|completion| {
                    instance.call("submit", |error| required(extension.submit)(slot, args, completion, error))?;
                    (instance.pulse)("the wait for a completion");
                    Ok(())
                }),
                _ => instance.call("run", |error| required(instance.plugin.table.run)(slot, args, error)),
            }
        };
        jobs.iter_mut().for_each(|job| job.adopt(&self.model));
        ended.and_then(|()| jobs.iter_mut().try_for_each(Job::collect))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(release) = self.model.instance.plugin.table.release_slot {
            (self.model.instance.pulse)("release_slot");
            // SAFETY: the slot is not running, and its model is alive.
            unsafe { release(self.handle) };
        }
    }
}

pub(crate) struct Stopper {
    table: abi::Stop,
    handle: *mut Opaque,
    model: Arc<Model>,
}

// SAFETY: the ABI lets any thread use a stopper, and the rule's calls on it do not overlap.
unsafe impl Sync for Stopper {}

impl Stopper {
    pub(crate) fn set(&self, is_stopped: bool) {
        (self.model.instance.pulse)("set_stopped");
        // SAFETY: the stopper and its slot are alive.
        unsafe { required(self.table.set_stopped)(self.handle, is_stopped.into()) };
    }
}

impl Drop for Stopper {
    fn drop(&mut self) {
        if let Some(release) = self.table.release_stopper {
            (self.model.instance.pulse)("release_stopper");
            // SAFETY: called once, while the slot is alive.
            unsafe { release(self.handle) };
        }
    }
}
