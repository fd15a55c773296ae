//! The plugins that are linked in, so that `cargo add infermux` gives a working product.

use crate::python;
use infermux_openvino::OpenVino;
use infermux_ort::{AnyProvider, Cuda, Ort, Vulkan};
use infermux_rten::Rten;
use infermux_runtime::{Discovered, Interpreter, Opening, Origin, Plugin, Registry, search, survive_listing};
use infermux_sim::{Profile, Sim};
use infermux_types::{Result, bail, error};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) const RTEN: &str = "RTEN";
/// Its configuration, and that of the next three, is the folders to search, one on each line.
pub(crate) const ORT: &str = "ORT";
const CUDA: &str = "CUDA";
const VULKAN: &str = "VULKAN";
const OPENVINO: &str = "OPENVINO";
/// Its configuration is its library, and then those folders.
const PROVIDER: &str = "ONNX Runtime provider";
/// Its configuration is the text of a profile.
pub(crate) const SIM: &str = "SIM";

/// The others on the processor must match the first, which has been right on every real model that it ran.
pub(crate) const TRUSTED: [&str; 3] = [ORT, OPENVINO, RTEN];
/// `CPU` alone is the first of these that is installed.
pub(crate) const LONE_ENGINES: [&str; 2] = [ORT, RTEN];

/// Our families that need a loadable plugin, so that a missing one is not taken for a typo.
const LOADABLE: [(&str, &str); 3] = [
    ("GPU", "no plugin for NVIDIA GPUs is installed: build it with `make nvidia`, where TensorRT is installed"),
    ("DLA", "no plugin for NVIDIA DLAs is installed: build it with `make nvidia`, where TensorRT is installed"),
    ("DPU", "no plugin for FPGA DPUs is installed: build it with `make dpu`, where VART and its headers are installed"),
];

/// Adds the families that give way to a loaded plugin's. Where several offer one GPU, `GPU` alone means the first.
pub(crate) fn offer_the_rest(
    registry: &mut Registry,
    folders: String,
    interpreter: Interpreter,
    scripts: Vec<PathBuf>,
) {
    for (family, reason) in LOADABLE {
        registry.offer(family, Opening::Here, Err(error!(Lost, "{reason}")));
    }
    let openvino = link(OPENVINO, &folders);
    registry.offer(OPENVINO, Opening::Here, openvino.clone());
    registry.offer(CUDA, Opening::AfterTrial, link(CUDA, &folders));
    registry.offer("INTEL_GPU", Opening::AfterTrial, openvino.clone());
    registry.offer(VULKAN, Opening::InChild, link(VULKAN, &folders));
    registry.offer("INTEL_NPU", Opening::AfterTrial, openvino);
    registry.offer("NPU", Opening::Here, Err(error!(Lost, "no plugin found an NPU")));
    let libraries = search::paths_in("INFERMUX_ORT_PROVIDERS").into_iter().flat_map(std::path::absolute);
    let libraries: Vec<_> = libraries.collect();
    let in_python =
        python::Search { interpreter, files: scripts, taken: registry.added_families().map(Into::into).collect() };
    registry.offer_later(move || {
        libraries.iter().flat_map(|library| discover(library, &folders)).chain(in_python.discover()).collect()
    });
}

/// A provider that gives no name is listed under its file's.
fn discover(library: &Path, folders: &str) -> Discovered {
    let config = format!("{}\n{folders}", library.display());
    let origin = Origin::Linked { name: PROVIDER.into(), config: config.clone() };
    let tried = survive_listing(&origin, "").map_err(|why| why.about(library.display()));
    match tried.and_then(|()| link(PROVIDER, &config)) {
        Ok(plugin) => {
            plugin.families.iter().map(|family| (family.clone(), Opening::Here, Ok(plugin.clone()))).collect()
        }
        Err(why) => {
            let name = library.file_prefix().unwrap_or_default().to_string_lossy();
            vec![(AnyProvider::family_for(name.trim_start_matches("lib")), Opening::Here, Err(why))]
        }
    }
}

fn paths(config: &str) -> Vec<PathBuf> {
    config.lines().map(Into::into).collect()
}

/// Starts one by name. An isolated child starts its own from the same two strings.
pub(crate) fn link(name: &str, config: &str) -> Result<Arc<Plugin>> {
    let origin = Origin::Linked { name: name.into(), config: config.into() };
    match (name, &paths(config)[..]) {
        (RTEN, _) => start(origin, Rten::new(RTEN)),
        (ORT, folders) => start(origin, Ort { folders: folders.into() }),
        (CUDA, folders) => start(origin, Cuda::find(folders.into())?),
        (VULKAN, folders) => start(origin, Vulkan::find(folders.into())?),
        (OPENVINO, folders) => start(origin, OpenVino::find(folders)?),
        (PROVIDER, [library, folders @ ..]) => start(origin, AnyProvider::load(folders, library)?),
        (SIM, _) => start(origin, Sim::new(Profile::parse(config)?)),
        _ => bail!(BadConfig, "there is no built-in plugin {name}"),
    }
}

/// As [`link`], in a child process that has nothing else to do.
#[allow(unsafe_code, reason = "Vulkan is set up through the environment")]
pub(crate) fn link_in_child(name: &str, config: &str) -> Result<Arc<Plugin>> {
    if name != VULKAN {
        return link(name, config);
    }
    // SAFETY: the child is the `infermux` command, and starts this one plugin.
    let vulkan = unsafe { Vulkan::find(paths(config))?.in_own_process() };
    start(Origin::Linked { name: name.into(), config: config.into() }, vulkan)
}

#[allow(unsafe_code, reason = "this joins the two sides of the ABI")]
pub(crate) fn start(origin: Origin, plugin: impl infermux_sdk::Plugin) -> Result<Arc<Plugin>> {
    // SAFETY: the SDK's tables keep the ABI's rules.
    unsafe { Plugin::link(origin, |table, error| infermux_sdk::glue::enter_linked(|| Ok(plugin), table, error)) }
}
