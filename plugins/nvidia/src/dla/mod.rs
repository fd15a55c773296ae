//! The `DLA` family: one device for each core beside an integrated GPU.

mod loadables;
mod placement;

use crate::device::Target;
use crate::gpu;
use infermux_sdk::{Device, Result, bail, text};
pub(crate) use loadables::{Loadables, explain_full_core};
use once_cell::sync::OnceCell;
pub(crate) use placement::Placement;

pub(crate) const FAMILY: &str = "DLA";
const SETTINGS: [&str; 1] = ["gpu_fallback"];

pub(crate) fn targets() -> Result<Vec<Target>> {
    static CORES: OnceCell<u32> = OnceCell::new();
    let gpus = gpu::targets()?;
    // Asking TensorRT makes a context, which would take memory on a card that cannot have a DLA.
    let Some(&host) = gpus.iter().find(|target| target.gpu.is_integrated) else {
        let mut names: Vec<_> = gpus.iter().map(|target| &target.gpu.name).collect();
        names.dedup();
        bail!(Lost, "{} has no DLA: only Jetson and DRIVE modules do", text::list(names));
    };
    let cores = *CORES.get_or_try_init(|| host.tensorrt.dla_cores(&host.gpu.enter()?))?;
    if cores == 0 {
        bail!(
            Lost,
            "TensorRT {} finds no DLA on {}: Orin Nano and Thor have none, and most TensorRT versions after 10.7 cannot use a DLA",
            host.tensorrt.version,
            host.gpu.name
        );
    }
    Ok((0..cores).map(|core| Target { dla_core: Some(core), ..host }).collect())
}

pub(crate) fn devices() -> Result<Vec<Device>> {
    let describe = |(core, target): (usize, &Target)| {
        target.describe(&format!("DLA core {core} of {}", target.gpu.name), &SETTINGS)
    };
    Ok(targets()?.iter().enumerate().map(describe).collect())
}
