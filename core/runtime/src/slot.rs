use crate::isolate::RemoteSlot;
use crate::model::Place;
use crate::native_slot::NativeSlot;
use crate::{Conversion, Domain, Model, Port, Tensor, device_tensor};
use infermux_types::{LEFT_OUT, Phases, Result, Shape, Signature, TensorSpec, bail};
use std::sync::Arc;

/// Where one output of a request goes.
#[derive(Default)]
pub struct Output {
    /// Offered to the device, and worth keeping from one request to the next.
    pub buffer: Tensor,
    /// The answer, if the plugin made it in memory of its own.
    pub given: Option<Tensor>,
    /// The application wants it left in the device's own memory.
    pub stays_on_device: bool,
}

impl Output {
    /// The answer of a run that succeeded.
    #[inline]
    pub fn tensor(&self) -> &Tensor {
        self.given.as_ref().unwrap_or(&self.buffer)
    }

    /// The same, to be changed or taken.
    #[inline]
    pub fn tensor_mut(&mut self) -> &mut Tensor {
        self.given.as_mut().unwrap_or(&mut self.buffer)
    }
}

/// For each of a model's tensors, the request's tensor that it is. No output appears twice.
#[derive(Clone, Debug, PartialEq)]
pub struct Wiring {
    /// In the model's order. An input of fixed shape may come in any shape with as many elements.
    pub inputs: Vec<Wire>,
    /// In the model's order.
    pub outputs: Vec<Wire>,
    /// The index and name of each input with a default that the model cannot be given. A request must leave those out.
    pub unread: Vec<(usize, String)>,
}

/// Joins one of a model's tensors to one of a request's.
#[derive(Clone, Debug, PartialEq)]
pub struct Wire {
    /// The request's index for it.
    pub index: usize,
    /// What happens on the way.
    pub adapter: Adapter,
}

/// What happens to a tensor between a request and a model.
#[derive(Clone, Debug, PartialEq)]
pub enum Adapter {
    /// Nothing.
    Plain,
    /// An output is given this shape.
    Reshape(Shape),
    /// It is converted, which counts as a copy.
    Convert(Conversion),
}

impl Wiring {
    /// For requests that have the model's own tensors.
    pub fn straight(signature: &Signature) -> Self {
        let wires =
            |specs: &[TensorSpec]| (0..specs.len()).map(|index| Wire { index, adapter: Adapter::Plain }).collect();
        Self { inputs: wires(&signature.inputs), outputs: wires(&signature.outputs), unread: Vec::new() }
    }
}

/// The inputs of one request.
pub trait Inputs {
    /// By the request's own index.
    fn tensor(&self, index: usize) -> &Tensor;
}

impl Inputs for Vec<Tensor> {
    fn tensor(&self, index: usize) -> &Tensor {
        &self[index]
    }
}

/// One request of a run.
pub struct Row<'a> {
    inputs: &'a dyn Inputs,
    pub(crate) outputs: &'a mut [Output],
    /// What the run has copied, even if it failed.
    pub copied_bytes: u64,
    /// Where its time went, if the device can tell.
    pub phases: Option<Phases>,
}

impl<'a> Row<'a> {
    /// A request that has cost nothing yet.
    #[inline]
    pub fn new(inputs: &'a dyn Inputs, outputs: &'a mut [Output]) -> Self {
        Self { inputs, outputs, copied_bytes: 0, phases: None }
    }
}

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

/// The tensors that the device uses in the place of a request's own, which are in another domain or another form.
struct Stage {
    inputs: Vec<Tensor>,
    outputs: Vec<Output>,
}

/// The tensors of a run: checked, in the model's domain, and indexed in the model's order.
pub(crate) struct Tensors<'a, 'b> {
    pub(crate) model: &'a Arc<Model>,
    pub(crate) rows: &'a mut [Row<'b>],
    stages: &'a mut [Stage],
    wiring: &'a Wiring,
}

impl Tensors<'_, '_> {
    /// An input, and the shape that this model knows it by.
    #[inline]
    pub(crate) fn input(&self, row: usize, index: usize) -> (&Tensor, &[usize]) {
        let wire = &self.wiring.inputs[index];
        let tensor = self.rows[row].inputs.tensor(wire.index);
        let is_usable = self.model.domain.holds(tensor) || device_tensor::location(tensor).is_some();
        let tensor = if is_usable && !wire.converts() { tensor } else { &self.stages[row].inputs[index] };
        (tensor, self.model.info.signature.inputs[index].shape().unwrap_or(tensor.shape()))
    }

    #[inline]
    pub(crate) fn output(&mut self, row: usize, index: usize) -> (&TensorSpec, &mut Output) {
        let wire = &self.wiring.outputs[index];
        let output = if wire.converts() {
            &mut self.stages[row].outputs[index]
        } else {
            &mut self.rows[row].outputs[wire.index]
        };
        (&self.model.info.signature.outputs[index], output)
    }

    #[inline]
    fn bring_input(&mut self, row: usize, index: usize) -> Result<()> {
        let (model, wire, staged) = (self.model, &self.wiring.inputs[index], &mut self.stages[row].inputs[index]);
        let (spec, row) = (&model.info.signature.inputs[index], &mut self.rows[row]);
        let (tensor, usage) = (row.inputs.tensor(wire.index), || Some((model.clone(), Port::Input(index))));
        if model.domain.holds(tensor)
            && !wire.converts()
            && spec.shape().is_some_and(|shape| tensor.is_like(spec.dtype(), shape))
        {
            return Ok(());
        }
        let location = device_tensor::location(tensor);
        if let Some(location) = location.filter(|_| location != model.location || wire.converts()) {
            bail!(Unsupported, "input {:?} is in {location}, which this device cannot use", spec.name());
        }
        if let Adapter::Convert(conversion) = &wire.adapter {
            model.domain.fit_for(staged, conversion.dtype, &conversion.shape, &usage)?;
            row.copied_bytes += staged.len as u64;
            return conversion.apply(tensor, staged);
        }
        let same_size = |shape: &[usize]| shape.iter().product::<usize>() == tensor.shape.elements();
        if tensor.dtype != spec.dtype() || !spec.shape().map_or_else(|| spec.accepts(&tensor.shape), same_size) {
            let (name, dtype, shape) = (spec.name(), tensor.dtype, tensor.shape);
            bail!(Unsupported, "input {name:?} is {dtype} {shape:?}, but this device takes {spec}");
        }
        tensor.check_strings()?;
        if !model.domain.holds(tensor) && location.is_none() {
            model.domain.copy_for(tensor, staged, &usage)?;
            row.copied_bytes += tensor.len as u64;
        }
        Ok(())
    }

    #[inline]
    fn offer_output(&mut self, row: usize, index: usize) -> Result<()> {
        let (model, wire) = (self.model, &self.wiring.outputs[index]);
        let stays_on_device = self.rows[row].outputs[wire.index].stays_on_device;
        let (spec, output) = self.output(row, index);
        if output.given.is_some() {
            output.given = None;
        }
        if stays_on_device && (model.location.is_none() || wire.converts()) {
            bail!(Unsupported, "this device cannot keep output {:?} in memory of its own", spec.name());
        }
        let shape = spec.shape().filter(|_| !stays_on_device).unwrap_or(&[0]);
        model.domain.fit_for(&mut output.buffer, spec.dtype(), shape, &|| Some((model.clone(), Port::Output(index))))
    }

    #[inline]
    fn adapt_output(&mut self, row: usize, index: usize) -> Result<()> {
        let (wire, staged, row) =
            (&self.wiring.outputs[index], &mut self.stages[row].outputs[index], &mut self.rows[row]);
        let output = &mut row.outputs[wire.index];
        match &wire.adapter {
            Adapter::Plain => Ok(()),
            Adapter::Reshape(shape) => output.tensor_mut().reshape(shape),
            Adapter::Convert(conversion) => {
                output.given = None;
                Domain::HOST.fit(&mut output.buffer, conversion.dtype, &conversion.shape)?;
                row.copied_bytes += staged.tensor().len as u64;
                let converted = conversion.apply(staged.tensor(), &mut output.buffer);
                staged.given = None;
                converted
            }
        }
    }
}

impl Wire {
    /// Whether the tensor is converted on its way.
    #[inline]
    pub fn converts(&self) -> bool {
        matches!(self.adapter, Adapter::Convert(_))
    }
}

impl Slot {
    /// Makes a slot, for requests that are wired to the model like this.
    pub fn new(model: &Arc<Model>, wiring: Wiring) -> Result<Self> {
        let worker = match &model.place {
            Place::Native(native) => Worker::Native(NativeSlot::new(native, model)?),
            Place::Remote(remote) => Worker::Remote(remote.create_slot()?),
        };
        let stage = |_| Stage {
            inputs: vec![Tensor::default(); wiring.inputs.len()],
            outputs: wiring.outputs.iter().map(|_| Output::default()).collect(),
        };
        Ok(Self { worker, stages: (0..model.info.batch).map(stage).collect(), wiring, model: model.clone() })
    }

    /// Runs at least one request, and at most the model's batch. They all succeed, or all fail.
    #[inline]
    pub fn run(&mut self, rows: &mut [Row]) -> Result<()> {
        let (inputs, outputs, count) = (self.wiring.inputs.len(), self.wiring.outputs.len(), rows.len());
        let mut tensors = Tensors { model: &self.model, rows, stages: &mut self.stages, wiring: &self.wiring };
        for row in 0..count {
            let is_given = |(index, _): &&(usize, String)| tensors.rows[row].inputs.tensor(*index).shape() != LEFT_OUT;
            if let Some((_, name)) = self.wiring.unread.iter().find(is_given) {
                bail!(
                    Unsupported,
                    "input {name:?} was given, but this device has only its default: ORT takes such inputs"
                );
            }
            (0..inputs).try_for_each(|index| tensors.bring_input(row, index))?;
            (0..outputs).try_for_each(|index| tensors.offer_output(row, index))?;
        }
        match &mut self.worker {
            Worker::Native(slot) => slot.run(&mut tensors)?,
            Worker::Remote(slot) => slot.run(&mut tensors)?,
        }
        (0..count).try_for_each(|row| (0..outputs).try_for_each(|index| tensors.adapt_output(row, index)))
    }
}
