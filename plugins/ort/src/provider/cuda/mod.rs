//! The `CUDA` family, on the CUDA provider.
//!
//! The provider is not registered as the others are, since ONNX Runtime would then offer only the GPUs that it finds in
//! sysfs. It finds none under WSL2, nor on a server whose only display is its BMC. The driver lists the GPUs instead.

mod driver;

use super::{Offer, Target};
use crate::errors::cuda_code;
use crate::library::{Runtime, ort};
use crate::locate::{self, CUDA_PROVIDER};
use crate::model::OrtModel;
use crate::options::{ProviderOptions, SessionOptions};
use driver::{Driver, Gpu};
use infermux_onnx::{allowed_precision, cuda, installed};
use infermux_sdk::{
    Blob, CompileArgs, Device, DeviceKind, Error, ModelInfo, Plugin, Precision, Result, Usage, bail, error,
};
use once_cell::sync::OnceCell;
use std::path::PathBuf;
use std::ptr;

const PROVIDER: &str = "CUDAExecutionProvider";
const ADVICE: &str = "pip install 'onnxruntime-gpu[cuda,cudnn]', in Python 3.11 or later";
/// The runtime's error for a driver that is older than itself.
const INSUFFICIENT_DRIVER: u32 = 35;
/// The first release 1.N whose wheels use CUDA 13 in place of 12.
const USES_CUDA_13_FROM: u32 = 27;

/// What the provider needs of CUDA, each after those that it needs itself.
const LIBRARIES: [&str; 8] = ["cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "curand", "cufft", "cudnn"];

/// The plugin.
pub struct Cuda {
    folders: Vec<PathBuf>,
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

/// Gives the options to the provider, which loads it, and adds it to the session if there is one.
pub(super) fn configure(runtime: &Runtime, options: &ProviderOptions, session: Option<&SessionOptions>) -> Result<()> {
    let mut handle = ptr::null_mut();
    // SAFETY: both lists have `len` C strings, the session copies the options, and they are released on every path.
    unsafe {
        ort!(runtime, CreateCUDAProviderOptions(&mut handle))?;
        let add = |session: &SessionOptions| {
            ort!(runtime, SessionOptionsAppendExecutionProvider_CUDA_V2(session.handle, handle))
        };
        let done = ort!(runtime, UpdateCUDAProviderOptions(handle, options.keys(), options.values(), options.len()))
            .and_then(|()| session.map_or(Ok(()), add));
        (runtime.api.ReleaseCUDAProviderOptions)(handle);
        done
    }
}

/// Says what to do about a provider that did not start.
fn explain(why: Error, runtime: &Runtime, driver: &Driver) -> Error {
    let ((major, minor), message) = (driver.cuda(), why.to_string());
    // At the same version, the two wheels give their libraries the same file name.
    if message.contains("not enabled in this build") {
        return error!(
            Lost,
            "this ONNX Runtime {} was built without CUDA. If the package onnxruntime has written over onnxruntime-gpu, \
            run `pip install --force-reinstall --no-deps onnxruntime-gpu=={0}`",
            runtime.version
        );
    }
    // The provider does not even load on a driver for CUDA 11, which lacks functions that it calls.
    if cuda_code(&message) != Some(INSUFFICIENT_DRIVER) && major >= 12 {
        return error!(Lost, "{why}; CUDA and cuDNN come with {ADVICE}");
    }
    let upgrade = cuda::upgrade_advice(if runtime.is_at_least(USES_CUDA_13_FROM) { 13 } else { 12 });
    let older = format!(", or pip install 'onnxruntime-gpu[cuda,cudnn]<1.{USES_CUDA_13_FROM}'");
    error!(
        Lost,
        "NVIDIA's driver supports CUDA {major}.{minor}, which is too old for ONNX Runtime {}: {upgrade}{}",
        runtime.version,
        if major == 12 { &older } else { "" }
    )
}

impl Cuda {
    /// Fails if it is not installed.
    pub fn find(folders: Vec<PathBuf>) -> Result<Self> {
        // ONNX Runtime loads the provider from its own folder.
        let runtime = locate::library(&folders);
        let provider = runtime.as_ref().map(|path| path.with_file_name(CUDA_PROVIDER)).filter(|path| path.exists());
        let elsewhere = || installed::find(&folders, locate::PACKAGE, CUDA_PROVIDER);
        match (provider, runtime.zip(elsewhere())) {
            (Some(provider), _) => installed::check_whole(&provider).map(|()| Self { folders }),
            (None, Some((runtime, provider))) => bail!(
                Lost,
                "{} works only with the ONNX Runtime that it came with, but {} is in use",
                provider.display(),
                runtime.display()
            ),
            (None, None) => bail!(Lost, "ONNX Runtime's CUDA provider is not installed: {ADVICE}"),
        }
    }

    fn start(&self) -> Result<&'static (Offer, Vec<Gpu>)> {
        static STARTED: OnceCell<(Offer, Vec<Gpu>)> = OnceCell::new();
        STARTED.get_or_try_init(|| {
            let (driver, runtime) = (Driver::get()?, Runtime::get(&self.folders)?);
            runtime.check_takes_providers()?;
            open_libraries_from_pip(&self.folders);
            // The provider logs through the environment, and checks this option against CUDA's own count of GPUs.
            runtime.environment()?;
            configure(runtime, &ProviderOptions::new(&[("device_id".into(), "0".into())])?, None)
                .map_err(|why| explain(why, runtime, driver))?;
            Ok((Offer::unlisted_gpu(runtime, PROVIDER), driver.gpus()))
        })
    }
}

fn domain_of(gpu: &Gpu) -> String {
    format!("{PROVIDER} {}", gpu.pci_address)
}

impl Plugin for Cuda {
    type Model = OrtModel;

    fn families(&self) -> Vec<String> {
        vec!["CUDA".into()]
    }

    fn devices(&self, _family: &str) -> Result<Vec<Device>> {
        let (offer, gpus) = self.start()?;
        let describe = |(index, gpu): (u32, &Gpu)| {
            let mut device = offer.describe(&gpu.name, &["*"]);
            device.index = Some(index);
            device.hardware = Some(gpu.pci_address.clone());
            device.memory_domain = Some(domain_of(gpu));
            device.capabilities.precisions = vec![Precision::Fp32, Precision::Tf32];
            device.simulated = gpu.name.contains("stand-in");
            device
        };
        Ok((0..).zip(gpus).map(describe).collect())
    }

    fn compile(&self, args: &CompileArgs) -> Result<(OrtModel, ModelInfo)> {
        let ((offer, gpus), index) = (self.start()?, args.device.index.unwrap_or(0));
        if index as usize >= gpus.len() {
            bail!(Lost, "there is no {}", args.device);
        }
        let mut target = Target::new(offer, DeviceKind::Gpu, args)?;
        if args.settings().any(|(key, _)| ["device_id", "use_tf32"].contains(&key)) {
            bail!(
                BadConfig,
                "device_id and use_tf32 cannot be set: choose the GPU by name, as in CUDA.1, and set precision=tf32"
            );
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

    /// ONNX Runtime is told that this is ordinary memory. If it knew better it would skip the upload, and kernels would
    /// read and write over the bus. CUDA knows the memory by its address, and so still transfers it directly.
    fn allocate(&self, domain: &str, bytes: usize, _usage: Option<Usage<OrtModel>>) -> Result<Blob> {
        let gpu = self.start()?.1.iter().find(|gpu| domain_of(gpu) == domain);
        let locked = gpu.ok_or_else(|| error!(Lost, "there is no memory {domain:?}"))?.allocate(bytes);
        // Ordinary memory is only slower, and lets a request be filled for another device when CUDA has just died.
        locked.inspect_err(|why| tracing::debug!("lending ordinary memory: {why}")).or_else(|_| Blob::on_heap(bytes))
    }
}
