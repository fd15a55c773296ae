//! Simulated devices, described by a profile, so that anyone can try `MULTI:GPU,DLA0,DLA1` on a laptop and so that
//! scheduling and faults can be tested. The host sees them through the same ABI as any plugin.

mod profile;
mod slot;
mod typos;
mod world;

use infermux_rten::RtenModel;
use infermux_sdk::{
    Blob, BlobOwner, CompileArgs, Device, DeviceKind, ModelInfo, Plugin, Precision, Result, Usage, error,
};
pub use profile::Profile;
use slot::{Machine, SimModel};
use std::ptr::NonNull;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

/// The plugin.
pub struct Sim {
    machine: Arc<Machine>,
    has_warned: Once,
}

impl Sim {
    /// The devices of one profile. Their clock starts with the first request that any of them receives.
    pub fn new(profile: Profile) -> Self {
        Self { machine: Arc::new(Machine::new(profile)), has_warned: Once::new() }
    }
}

impl Plugin for Sim {
    type Model = SimModel;

    fn families(&self) -> Vec<String> {
        let mut families = Vec::new();
        for device in &self.machine.profile.devices {
            if !families.contains(&device.name.family) {
                families.push(device.name.family.clone());
            }
        }
        families
    }

    fn devices(&self, family: &str) -> Result<Vec<Device>> {
        let describe = |spec: &profile::Device| {
            let mut device =
                Device::new(format!("simulated, {} ms a request, in {} memory", spec.service * 1e3, spec.memory));
            device.index = spec.name.index;
            device.engine = Some("simulator".into());
            device.kind = DeviceKind::of_family(family);
            device.memory_domain = Some(spec.memory.clone()).filter(|memory| memory != profile::HOST_MEMORY);
            device.fault_domain = Some(spec.fault_domain.clone());
            device.formats = vec!["onnx".into()];
            device.capabilities.precisions.extend(spec.compute.then_some(Precision::Fp32));
            (device.can_hang, device.simulated, device.timing_only) = (true, true, !spec.compute);
            device
        };
        Ok(self.machine.profile.devices.iter().filter(|spec| spec.name.family == family).map(describe).collect())
    }

    fn compile(&self, args: &CompileArgs) -> Result<(SimModel, ModelInfo)> {
        let devices = &self.machine.profile.devices;
        let index = devices
            .iter()
            .position(|spec| spec.name == args.device)
            .ok_or_else(|| error!(Lost, "it is not in the profile"))?;
        self.has_warned.call_once(|| typos::warn(&self.machine.profile, &args.path));
        let (spec, start, compiled_at) = (&devices[index], Instant::now(), self.machine.check_present(index, None)?);
        let (engine, mut info) = if spec.compute {
            RtenModel::load(&args.path, &self.machine.threads, 1).map(|(engine, info)| (Some(engine), info))?
        } else {
            let signature = infermux_onnx::read_signature(&args.path)?;
            (None, ModelInfo::new(signature.inputs, signature.outputs))
        };
        while let Some(left) =
            Duration::from_secs_f64(spec.compile).checked_sub(start.elapsed()).filter(|left| !left.is_zero())
        {
            args.progress("simulated compile", (1.0 - left.as_secs_f64() / spec.compile).max(0.0) as f32)?;
            std::thread::sleep(left.min(Duration::from_millis(50)));
        }
        (info.workers, info.units) = (spec.workers, Some(spec.units));
        Ok((
            SimModel {
                machine: self.machine.clone(),
                device: index,
                compiled_at,
                cost: spec.cost_of(&args.path),
                engine,
                outputs: info.signature.outputs.clone(),
            },
            info,
        ))
    }

    fn allocate(&self, _domain: &str, bytes: usize, _usage: Option<Usage<SimModel>>) -> Result<Blob> {
        Blob::on_heap(bytes)
    }

    fn import(&self, _domain: &str, _memory: NonNull<[u8]>) -> Result<BlobOwner> {
        Ok(Box::new(()))
    }
}
