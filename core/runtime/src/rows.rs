//! The tensors of a run, on their way between the requests and a device.

use crate::compiling::ModelInfo;
use crate::convert::Conversion;
use crate::memory::blob::Usage;
use crate::memory::device_tensor;
use crate::memory::domain::Domain;
use crate::memory::tensor::Tensor;
use crate::wiring::{Adapter, Port, Wire, Wiring};
use infermux_types::{LEFT_OUT, Location, Phases, Result, TensorSpec, bail};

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

/// The inputs of one request.
pub trait Inputs {
    /// By the request's own index.
    fn tensor(&self, index: usize) -> &Tensor;

    /// What this conversion would make of it, if the request has that already.
    fn converted(&self, _index: usize, _conversion: &Conversion) -> Option<&Tensor> {
        None
    }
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

    /// An input that needs converting, but that the request also has as this device reads it.
    #[inline]
    fn converted(&self, wire: &Wire, domain: &Domain) -> Option<&'a Tensor> {
        let Adapter::Convert(conversion) = &wire.adapter else { return None };
        self.inputs.converted(wire.index, conversion).filter(|tensor| domain.holds(tensor))
    }
}

/// The tensors that the device uses in the place of a request's own, which are in another domain or another form.
pub(crate) struct Stage {
    inputs: Vec<Tensor>,
    outputs: Vec<Output>,
}

impl Stage {
    pub(crate) fn new(wiring: &Wiring) -> Self {
        Self {
            inputs: vec![Tensor::default(); wiring.inputs.len()],
            outputs: wiring.outputs.iter().map(|_| Output::default()).collect(),
        }
    }

    pub(crate) fn tensors(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.inputs.iter_mut().chain(self.outputs.iter_mut().map(|output| &mut output.buffer))
    }
}

/// The tensors of a run: checked, in the model's domain, and indexed in the model's order.
pub(crate) struct Tensors<'a, 'b> {
    pub(crate) info: &'a ModelInfo,
    pub(crate) domain: &'a Domain,
    /// Where else than in `domain` they may lie.
    pub(crate) location: Option<Location>,
    pub(crate) usage: &'a dyn Fn(Port) -> Option<Usage>,
    pub(crate) rows: &'a mut [Row<'b>],
    pub(crate) stages: &'a mut [Stage],
    pub(crate) wiring: &'a Wiring,
}

impl Tensors<'_, '_> {
    /// An input, and the shape that this model knows it by.
    #[inline]
    pub(crate) fn input(&self, row: usize, index: usize) -> (&Tensor, &[usize]) {
        let wire = &self.wiring.inputs[index];
        let tensor = self.rows[row].inputs.tensor(wire.index);
        let is_usable = self.domain.holds(tensor) || device_tensor::location(tensor).is_some();
        let tensor = match is_usable && !wire.converts() {
            true => tensor,
            false => self.rows[row].converted(wire, self.domain).unwrap_or(&self.stages[row].inputs[index]),
        };
        (tensor, self.info.signature.inputs[index].shape().unwrap_or(tensor.shape()))
    }

    #[inline]
    pub(crate) fn output(&mut self, row: usize, index: usize) -> (&TensorSpec, &mut Output) {
        let wire = &self.wiring.outputs[index];
        let output = if wire.converts() {
            &mut self.stages[row].outputs[index]
        } else {
            &mut self.rows[row].outputs[wire.index]
        };
        (&self.info.signature.outputs[index], output)
    }

    /// Makes every tensor ready for the device.
    #[inline]
    pub(crate) fn prepare(&mut self) -> Result<()> {
        for row in 0..self.rows.len() {
            let is_given = |(index, _): &&(usize, String)| self.rows[row].inputs.tensor(*index).shape() != LEFT_OUT;
            if let Some((_, name)) = self.wiring.unread.iter().find(is_given) {
                bail!(
                    Unsupported,
                    "the optional input {name:?} was given, but this device can use only its default: run it on ORT"
                );
            }
            (0..self.wiring.inputs.len()).try_for_each(|index| self.bring_input(row, index))?;
            (0..self.wiring.outputs.len()).try_for_each(|index| self.offer_output(row, index))?;
        }
        Ok(())
    }

    /// Gives the device's outputs the form that the requests want.
    #[inline]
    pub(crate) fn adapt_outputs(&mut self) -> Result<()> {
        let outputs = self.wiring.outputs.len();
        (0..self.rows.len()).try_for_each(|row| (0..outputs).try_for_each(|index| self.adapt_output(row, index)))
    }

    #[inline]
    fn bring_input(&mut self, row: usize, index: usize) -> Result<()> {
        let wire = &self.wiring.inputs[index];
        let staged = &mut self.stages[row].inputs[index];
        let spec = &self.info.signature.inputs[index];
        let row = &mut self.rows[row];
        let tensor = row.inputs.tensor(wire.index);
        let usage = || (self.usage)(Port::Input(index));
        if self.domain.holds(tensor)
            && !wire.converts()
            && spec.shape().is_some_and(|shape| tensor.is_like(spec.dtype(), shape))
        {
            return Ok(());
        }
        let location = device_tensor::location(tensor);
        if let Some(location) = location.filter(|_| location != self.location || wire.converts()) {
            bail!(Unsupported, "input {:?} is in {location}, which this device cannot use", spec.name());
        }
        if row.converted(wire, self.domain).is_some() {
            return Ok(());
        }
        if let Adapter::Convert(conversion) = &wire.adapter {
            self.domain.fit_for(staged, conversion.dtype, &conversion.shape, &usage)?;
            row.copied_bytes += staged.bytes().len() as u64;
            return conversion.apply(tensor, staged);
        }
        let same_size = |shape: &[usize]| shape.iter().product::<usize>() == tensor.shape.elements();
        if tensor.dtype != spec.dtype() || !spec.shape().map_or_else(|| spec.accepts(&tensor.shape), same_size) {
            let name = spec.name();
            let dtype = tensor.dtype;
            let shape = tensor.shape;
            bail!(Unsupported, "input {name:?} is {dtype} {shape:?}, but this device takes {spec}");
        }
        tensor.check_strings()?;
        if !self.domain.holds(tensor) && location.is_none() {
            self.domain.copy_for(tensor, staged, &usage)?;
            row.copied_bytes += tensor.bytes().len() as u64;
        }
        Ok(())
    }

    #[inline]
    fn offer_output(&mut self, row: usize, index: usize) -> Result<()> {
        let Self { domain, location, usage, .. } = *self;
        let wire = &self.wiring.outputs[index];
        let stays_on_device = self.rows[row].outputs[wire.index].stays_on_device;
        let (spec, output) = self.output(row, index);
        if output.given.is_some() {
            output.given = None;
        }
        if stays_on_device && (location.is_none() || wire.converts()) {
            bail!(Unsupported, "this device cannot keep output {:?} in device memory", spec.name());
        }
        let shape = spec.shape().filter(|_| !stays_on_device).unwrap_or(&[0]);
        domain.fit_for(&mut output.buffer, spec.dtype(), shape, &|| usage(Port::Output(index)))
    }

    #[inline]
    fn adapt_output(&mut self, row: usize, index: usize) -> Result<()> {
        let wire = &self.wiring.outputs[index];
        let staged = &mut self.stages[row].outputs[index];
        let row = &mut self.rows[row];
        let output = &mut row.outputs[wire.index];
        match &wire.adapter {
            Adapter::Plain => Ok(()),
            Adapter::Reshape(shape) => output.tensor_mut().reshape(shape),
            Adapter::Convert(conversion) => {
                output.given = None;
                Domain::HOST.fit(&mut output.buffer, conversion.dtype, &conversion.shape)?;
                row.copied_bytes += staged.tensor().bytes().len() as u64;
                let converted = conversion.apply(staged.tensor(), &mut output.buffer);
                staged.given = None;
                converted
            }
        }
    }
}
