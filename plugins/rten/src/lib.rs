//! The `RTEN` device: the rten engine, which is embedded and so needs nothing installed.
//!
//! rten computes in `f32`, `i32`, `i8` and `u8`, and is silently wrong in known places. [`prepare`] describes those to
//! the guard, which repairs or refuses them, and [`convert`] moves the other types in and out. It aborts for want of
//! memory, which [`steps`] forestalls.

mod breakdown;
mod convert;
mod model;
mod prepare;
mod slot;
mod steps;
mod threads;

use infermux_onnx::{Cores, available_cores};
use infermux_sdk::{CompileArgs, Device, ModelInfo, Plugin, Precision, Result};
pub use model::RtenModel;
pub use slot::RtenSlot;
pub use threads::Threads;

/// The plugin.
pub struct Rten {
    family: &'static str,
    threads: Threads,
}

impl Rten {
    /// With the name of its one device.
    pub fn new(family: &'static str) -> Self {
        Self { family, threads: Threads::default() }
    }
}

fn instruction_set() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    for (present, name) in
        [(is_x86_feature_detected!("avx512f"), "AVX-512"), (is_x86_feature_detected!("avx2"), "AVX2")]
    {
        if present {
            return name;
        }
    }
    std::env::consts::ARCH
}

impl Plugin for Rten {
    type Model = RtenModel;

    fn families(&self) -> Vec<String> {
        vec![self.family.into()]
    }

    fn devices(&self, _family: &str) -> Result<Vec<Device>> {
        let mut device =
            Device::new(format!("rten 0.28, {}, {} cores", instruction_set(), available_cores())).on_processor("rten");
        device.formats = vec!["onnx".into()];
        device.capabilities.precisions = vec![Precision::Fp32];
        Cores::offer_on(&mut device);
        Ok(vec![device])
    }

    fn compile(&self, args: &CompileArgs) -> Result<(RtenModel, ModelInfo)> {
        let cores = Cores::choose(args)?;
        let (model, mut info) = RtenModel::load(&args.path, &self.threads, cores.threads)?;
        info.workers = cores.workers;
        Ok((model, info))
    }
}
