use crate::memory::tensor::Tensor;
use crate::model::{Model, Place};
use crate::native::NativeSlot;
use crate::remote::RemoteSlot;
use crate::rows::{Row, Stage, Tensors};
use crate::stop::Stopper;
use crate::wiring::Wiring;
use infermux_types::{Error, ErrorKind, Result, error};
use std::sync::Arc;

/// One worker of a compiled model.
pub struct Slot {
    worker: Worker,
    /// One for each request of a batch.
    stages: Vec<Stage>,
    wiring: Wiring,
    model: Arc<Model>,
}

enum Worker {
    Native(NativeSlot),
    Remote(RemoteSlot),
}

impl Slot {
    /// Makes a slot, for requests that are wired to the model like this.
    pub fn new(model: &Arc<Model>, wiring: Wiring) -> Result<Self> {
        let worker = match &model.place {
            Place::Native(native) => Worker::Native(NativeSlot::new(native, &model.info)?),
            Place::Remote(remote) => Worker::Remote(remote.create_slot()?),
        };
        let stages = (0..model.info.batch).map(|_| Stage::new(&wiring)).collect();
        Ok(Self { worker, stages, wiring, model: model.clone() })
    }

    /// What other threads stop its runs with, unless its engine cannot stop them.
    pub fn stopper(&self) -> Option<Stopper> {
        match &self.worker {
            Worker::Native(slot) => slot.stopper.clone(),
            Worker::Remote(slot) => slot.stopper.clone(),
        }
    }

    /// Runs at least one request, and at most the model's batch. They all succeed, or all fail.
    #[inline]
    pub fn run(&mut self, rows: &mut [Row]) -> Result<()> {
        self.try_run(rows).map_err(|why| self.explain(why))
    }

    #[cold]
    fn explain(&self, why: Error) -> Error {
        // A request that is too large for the memory is not the device's fault, and another device may have room.
        let why = if why.kind() == ErrorKind::Exhausted { error!(Unsupported, "{why}") } else { why };
        match self.stopper() {
            Some(stopper) => stopper.explain(why),
            None => why,
        }
    }

    #[inline]
    fn try_run(&mut self, rows: &mut [Row]) -> Result<()> {
        let model = &*self.model;
        let mut tensors = Tensors {
            info: &model.info,
            domain: &model.domain,
            location: model.location,
            usage: &|port| model.usage(port),
            rows,
            stages: &mut self.stages,
            wiring: &self.wiring,
        };
        tensors.prepare()?;
        match &mut self.worker {
            Worker::Native(slot) => slot.run(&mut tensors)?,
            Worker::Remote(slot) => slot.run(&mut tensors)?,
        }
        tensors.adapt_outputs()
    }

    /// The buffers that it keeps for copies and conversions. Any may be taken: it gets another when it needs one.
    pub fn staging(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.stages.iter_mut().flat_map(Stage::tensors)
    }
}
