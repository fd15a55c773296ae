//! The `CUDA` family, on the CUDA provider.

use super::{Offer, Provider, Target};
use crate::library::Runtime;
use crate::model::OrtModel;
use infermux_onnx::{allowed_precision, installed};
use infermux_sdk::{
    Blob, CompileArgs, Device, DeviceKind, Hardware, ModelInfo, Plugin, Precision, Result, Usage, bail, error,
};
use once_cell::sync::OnceCell;
use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};

const FILE_NAME: &str = "libonnxruntime_providers_cuda.so";
const ADVICE: &str = "pip install 'infermux[cuda]'";

/// What the provider needs of CUDA, each after those that it needs itself.
const LIBRARIES: [&str; 8] = ["cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "curand", "cufft", "cudnn"];

/// The plugin.
pub struct Cuda {
    folders: Vec<PathBuf>,
    library: PathBuf,
}

struct Gpu {
    name: String,
    pci_address: String,
    offer: Offer,
}

/// The name and PCI address of each GPU, numbered as CUDA does. ONNX Runtime numbers them in an order of its own.
fn ask_the_driver() -> Result<Vec<(String, String)>> {
    /// The attributes that are its PCI domain, bus and device.
    const ADDRESS: [c_int; 3] = [50, 33, 34];
    type Get<T> = unsafe extern "C" fn(*mut T, c_int, c_int) -> c_int;
    let driver =
        installed::open("libcuda.so.1".as_ref()).map_err(|why| why.about("NVIDIA's driver is not installed"))?;
    let lacks = |why| error!(Lost, "NVIDIA's driver is broken: {why}");
    // SAFETY: these are the driver's functions with their own types, and each pointer outlives its call.
    unsafe {
        let init = driver.get::<unsafe extern "C" fn(u32) -> c_int>(c"cuInit").map_err(lacks)?;
        let get = driver.get::<unsafe extern "C" fn(*mut c_int, c_int) -> c_int>(c"cuDeviceGet").map_err(lacks)?;
        let get_name = driver.get::<Get<c_char>>(c"cuDeviceGetName").map_err(lacks)?;
        let get_attribute = driver.get::<Get<u32>>(c"cuDeviceGetAttribute").map_err(lacks)?;
        if let code @ 1.. = init(0) {
            installed::check_access(&installed::entries("/dev".as_ref(), "nvidiactl"))?;
            bail!(Lost, "NVIDIA's driver offers no GPU (its error {code})");
        }
        let gpu = |ordinal| {
            let (mut device, mut name) = (0, [0u8; 256]);
            if get(&mut device, ordinal) != 0 {
                return None;
            }
            get_name(name.as_mut_ptr().cast(), name.len() as c_int - 1, device);
            let [domain, bus, slot] = ADDRESS.map(|attribute| {
                let mut value = 0;
                get_attribute(&mut value, attribute, device);
                value
            });
            let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
            Some((name, Hardware::pci_address(domain, bus, slot, 0)))
        };
        Ok((0..).map_while(gpu).collect())
    }
}

/// The loader does not look where pip puts CUDA, but it does take a library that is already open.
fn open_libraries_from_pip(folders: &[PathBuf]) {
    let packages: Vec<_> = folders.iter().flat_map(|folder| installed::entries(&folder.join("nvidia"), "")).collect();
    for name in LIBRARIES.map(|name| format!("lib{name}.so")) {
        for path in packages.iter().filter_map(|package| installed::in_folder(&package.join("lib"), &name)) {
            let _ = installed::open(&path).inspect_err(|why| tracing::debug!("{why}"));
        }
    }
}

impl Cuda {
    /// Fails if it is not installed.
    pub fn find(folders: Vec<PathBuf>) -> Result<Self> {
        // The provider works only with the ONNX Runtime that it came with.
        let beside = Runtime::locate(&folders).and_then(|path| installed::in_folder(Path::parent(&path)?, FILE_NAME));
        let library = beside.or_else(|| installed::find(&folders, "onnxruntime/capi", FILE_NAME));
        let library = library.ok_or_else(|| error!(Lost, "ONNX Runtime's CUDA provider is not installed: {ADVICE}"))?;
        Ok(Self { folders, library })
    }

    fn gpus(&self) -> Result<&'static [Gpu]> {
        static GPUS: OnceCell<Vec<Gpu>> = OnceCell::new();
        let find = || {
            let gpus = ask_the_driver()?;
            open_libraries_from_pip(&self.folders);
            let provider = Provider::load(Runtime::get(&self.folders)?, &self.library)
                .map_err(|why| error!(Lost, "{why}; CUDA and cuDNN come with {ADVICE}"))?;
            let gpu = |(ordinal, (name, pci_address)): (usize, (String, String))| {
                let is_own = |offer: &&Offer| offer.default_option("device_id") == Some(ordinal.to_string());
                let offer = provider.offers.iter().find(is_own).unwrap_or(&provider.offers[0]).clone();
                Gpu { name, pci_address, offer }
            };
            Ok(gpus.into_iter().enumerate().map(gpu).collect())
        };
        GPUS.get_or_try_init(find).map(Vec::as_slice)
    }
}

impl Plugin for Cuda {
    type Model = OrtModel;

    fn families(&self) -> Vec<String> {
        vec!["CUDA".into()]
    }

    fn devices(&self, _family: &str) -> Result<Vec<Device>> {
        let describe = |(index, gpu): (u32, &Gpu)| {
            let mut device = gpu.offer.describe(&gpu.name, &["*"]);
            device.index = Some(index);
            device.hardware = Some(gpu.pci_address.clone());
            device.capabilities.precisions = vec![Precision::Fp32, Precision::Tf32];
            device.simulated = gpu.name.contains("stand-in");
            device
        };
        Ok((0..).zip(self.gpus()?).map(describe).collect())
    }

    fn compile(&self, args: &CompileArgs) -> Result<(OrtModel, ModelInfo)> {
        let index = args.device.index.unwrap_or(0);
        let gpu = self.gpus()?.get(index as usize).ok_or_else(|| error!(Lost, "there is no {}", args.device))?;
        let mut target = Target::new(&gpu.offer, DeviceKind::Gpu, args)?;
        if args.settings().any(|(key, _)| ["device_id", "use_tf32"].contains(&key)) {
            bail!(BadConfig, "the device's name gives device_id, and precision=tf32 gives use_tf32");
        }
        let uses_tf32 = allowed_precision(args)? != Precision::Fp32;
        target.options.push(("device_id".into(), index.to_string()));
        target.options.push(("use_tf32".into(), u8::from(uses_tf32).to_string()));
        let (model, mut info) = target.compile(args)?;
        if uses_tf32 {
            info.notes += "; it computes float32 in TF32";
            info.precision = info.precision.max(Some(Precision::Tf32));
        }
        Ok((model, info))
    }

    fn allocate(&self, domain: &str, bytes: usize, _usage: Option<Usage<OrtModel>>) -> Result<Blob> {
        super::memory::allocate(self.gpus()?.iter().map(|gpu| &gpu.offer), domain, bytes)
    }
}
