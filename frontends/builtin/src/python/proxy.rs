//! Stands for a plugin in Python in this process. MULTI speaks to the child itself, so only `conform` calls through this.

use infermux_runtime::{self as host, Isolator, Origin, PythonPlugin, Row, Tensor, Wiring};
use infermux_sdk::{CompileArgs, Device, Input, Model, ModelInfo, Plugin, Request, Result, Shape, Slot, error};
use std::sync::{Arc, OnceLock};

pub(super) struct Proxy {
    plugin: PythonPlugin,
    child: OnceLock<Result<Child>>,
}

struct Child {
    isolator: Isolator,
    devices: Vec<Arc<host::Device>>,
}

pub(super) struct RemoteModel(Arc<host::Model>);

pub(super) struct RemoteSlot(host::Slot);

impl Proxy {
    pub(super) fn new(plugin: PythonPlugin) -> Self {
        Self { plugin, child: OnceLock::new() }
    }

    fn child(&self) -> Result<&Child> {
        let start = || {
            let isolator = Isolator::new(&Origin::Python(self.plugin.clone()))?;
            let devices = isolator.list(&super::start(&self.plugin)?, &self.plugin.family)?;
            Ok(Child { isolator, devices })
        };
        self.child.get_or_init(start).as_ref().map_err(Clone::clone)
    }
}

fn describe(listed: &Arc<host::Device>) -> Device {
    let mut device = Device::new(&listed.description);
    let hardware = listed.hardware.clone();
    (device.engine, device.kind, device.hardware) = (hardware.engine, hardware.kind, hardware.address);
    (device.index, device.can_hang, device.capabilities) = (listed.name.index, true, listed.stated.clone());
    (device.formats, device.settings) = (listed.formats.clone(), listed.settings.clone());
    device
}

impl Plugin for Proxy {
    type Model = RemoteModel;

    fn families(&self) -> Vec<String> {
        vec![self.plugin.family.clone()]
    }

    fn devices(&self, _family: &str) -> Result<Vec<Device>> {
        Ok(self.child()?.devices.iter().map(describe).collect())
    }

    fn compile(&self, args: &CompileArgs) -> Result<(RemoteModel, ModelInfo)> {
        let Child { isolator, devices } = self.child()?;
        let device = devices.iter().find(|device| device.name == args.device);
        let device = device.ok_or_else(|| error!(Lost, "its plugin does not list {}", args.device))?;
        let shapes = args.shapes.iter().map(|(name, shape)| Ok((name.clone(), Shape::new(shape)?)));
        let own = host::CompileArgs {
            path: args.path.clone().into(),
            hint: args.hint,
            workers: args.workers,
            settings: args.settings().map(|(key, value)| (key.into(), value.into())).collect(),
            shapes: shapes.collect::<Result<_>>()?,
            cache_dir: args.cache_dir.clone().map(Into::into),
            timeout: None,
        };
        let model = host::compile(device, &own, Some(isolator), &|_, _| true)?;
        let host::ModelInfo { signature, workers, notes, precision, .. } = model.info.clone();
        let mut info = ModelInfo::new(signature.inputs, signature.outputs);
        (info.workers, info.notes, info.precision) = (workers, notes, precision);
        Ok((RemoteModel(model), info))
    }
}

impl Model for RemoteModel {
    type Slot = RemoteSlot;

    fn create_slot(&self) -> Result<RemoteSlot> {
        host::Slot::new(&self.0, Wiring::straight(&self.0.info.signature)).map(RemoteSlot)
    }
}

impl Slot for RemoteSlot {
    fn run(&mut self, request: &mut Request) -> Result<()> {
        let copy = |input: &Input| {
            let mut tensor = Tensor::zeros(input.dtype(), &input.shape())?;
            tensor.bytes_mut().copy_from_slice(input.bytes());
            Ok(tensor)
        };
        let inputs = request.inputs.iter().map(copy).collect::<Result<Vec<_>>>()?;
        let mut answers = Vec::from_iter(request.outputs.iter().map(|_| host::Output::default()));
        self.0.run(&mut [Row::new(&inputs, &mut answers)])?;
        for (output, answer) in request.outputs.iter_mut().zip(&answers) {
            output.bytes_mut(answer.tensor().shape())?.copy_from_slice(answer.tensor().bytes());
        }
        Ok(())
    }
}
