//! The device `FAULTY` copies eight floats, and goes wrong as `TEST_PLUGIN_FAULT` says.

use infermux_sdk::*;

struct Faulty;

fn is(fault: &str) -> bool {
    std::env::var("TEST_PLUGIN_FAULT").is_ok_and(|wanted| wanted == fault)
}

fn reach(step: &str) {
    assert!(!is(step), "asked to panic in {step}");
}

impl Plugin for Faulty {
    type Model = Self;

    fn families(&self) -> Vec<String> {
        vec![if is("name") { "RTEN" } else { "FAULTY" }.into()]
    }

    fn devices(&self, _family: &str) -> Result<Vec<Device>> {
        reach("devices");
        Ok(vec![Device::new("a test plugin")])
    }

    fn compile(&self, _args: &CompileArgs) -> Result<(Self, ModelInfo)> {
        reach("compile");
        tracing::warn!(answer = 42, "a word from the plugin");
        tracing::info!("a quiet word from the plugin");
        let tensor = |name| vec![TensorSpec::fixed(name, DType::F32, &[1, 8])];
        Ok((Self, ModelInfo::new(tensor("x"), tensor("y"))))
    }
}

impl Model for Faulty {
    type Slot = Self;

    fn create_slot(&self) -> Result<Self> {
        reach("slot");
        Ok(Self)
    }
}

impl Slot for Faulty {
    fn run(&mut self, request: &mut Request) -> Result<()> {
        reach("run");
        request.outputs[0].give(&[1, 8], request.inputs[0].data::<f32>()?.to_vec())
    }
}

export_plugin!(|| {
    reach("entry");
    Ok(Faulty)
});
