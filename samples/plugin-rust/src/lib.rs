//! A plugin to copy. Its one device, `RELU`, sets negative numbers to 0, or scales them with `--set RELU:slope=0.1`.

#![forbid(unsafe_code)]

use infermux_sdk::{
    CompileArgs, DType, Device, Model, ModelInfo, Plugin, Request, Result, Slot, TensorSpec, bail, export_plugin,
};

const SHAPE: [usize; 4] = [1, 4, 8, 8];

/// One for each application that loads the library.
struct Relu;

impl Plugin for Relu {
    type Model = ReluModel;

    fn families(&self) -> Vec<String> {
        vec!["RELU".into()]
    }

    /// Open the vendor's library here. If there is no device, say why: `bail!(Lost, "no card was found")`.
    fn devices(&self, _family: &str) -> Result<Vec<Device>> {
        let mut device = Device::new("sets negative numbers to 0").on_processor("Relu");
        // An accelerator sets `device.engine`, `device.kind` and `device.hardware` instead.
        device.settings = vec!["slope".into()];
        // A device that reads model files lists their extensions in `device.formats`.
        Ok(vec![device])
    }

    /// A real device reads `args.path` here, and takes its tensors from that file.
    fn compile(&self, args: &CompileArgs) -> Result<(ReluModel, ModelInfo)> {
        let slope: f32 = args.setting("slope")?.unwrap_or(0.0);
        if !slope.is_finite() {
            bail!(BadConfig, "slope={slope} is wrong: it takes a finite number");
        }
        let tensors = |name| vec![TensorSpec::fixed(name, DType::F32, &SHAPE)];
        let mut info = ModelInfo::new(tensors("x"), tensors("y"));
        // As many as keep the device fed.
        info.workers = 2;
        Ok((ReluModel { slope }, info))
    }
}

/// What the workers share, such as weights. Put anything large in an `Arc`, and give each slot a clone.
struct ReluModel {
    slope: f32,
}

impl Model for ReluModel {
    type Slot = ReluSlot;

    fn create_slot(&self) -> Result<ReluSlot> {
        Ok(ReluSlot { slope: self.slope })
    }
}

/// One worker's own state, such as a context, a stream or scratch memory.
struct ReluSlot {
    slope: f32,
}

impl Slot for ReluSlot {
    /// The host has checked the types and shapes. An error's kind tells it whether to try again: see `Slot::run`.
    fn run(&mut self, request: &mut Request) -> Result<()> {
        let x = request.inputs[0].data::<f32>()?;
        let y = request.outputs[0].data_mut::<f32>(&SHAPE)?;
        for (y, &x) in y.iter_mut().zip(x) {
            *y = if x < 0.0 { self.slope * x } else { x };
        }
        Ok(())
    }
}

export_plugin!(|| Ok(Relu));

#[test]
fn it_keeps_the_rules() {
    infermux_conform::Suite::for_plugin(|| Ok(Relu)).run().assert_passed();
}
