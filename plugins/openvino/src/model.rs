use crate::api::Handle;
use crate::device::Target;
use crate::flaws;
use crate::library::{Runtime, c_string};
use crate::network::Network;
use crate::slot::OpenVinoSlot;
use infermux_onnx::{Cores, Precision, proto};
use infermux_sdk::{
    CompileArgs, DeviceKind, Hint, Model, ModelInfo, NamedShapes, Result, Signature, TensorSpec, bail, error, text,
};
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::Arc;

/// A compiled model. Its slots share its weights.
pub struct OpenVinoModel(Arc<Compiled>);

pub(crate) struct Compiled {
    pub(crate) runtime: &'static Runtime,
    pub(crate) handle: Handle,
    /// As OpenVINO has them, whose shapes may be known where the file's are not.
    pub(crate) ports: Signature,
    /// Whether it computes one request at a time.
    pub(crate) has_one_stream: bool,
}

fn is_ir(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("xml"))
}

/// The network, and its tensors as its file states them.
fn read(runtime: &'static Runtime, path: &Path) -> Result<(Network, Signature)> {
    if is_ir(path) {
        let network =
            Network::read(runtime, path).map_err(|why| error!(BadModel, "{}: {why}", text::file_name(path)))?;
        let signature = network.signature()?;
        return Ok((network, signature));
    }
    let signature = infermux_onnx::read_signature(path)?;
    flaws::refuse(&proto::Model::read(path)?)?;
    Ok((Network::read(runtime, path)?, signature))
}

/// Tensors go by their places: OpenVINO gives one that is passed through several names, or none.
fn check_same(declared: &[TensorSpec], ports: &[TensorSpec]) -> Result<()> {
    if declared.len() != ports.len() {
        bail!(Unsupported, "OpenVINO finds {} tensors where the model has {}", ports.len(), declared.len());
    }
    match declared.iter().zip(ports).find(|(declared, port)| declared.dtype() != port.dtype()) {
        Some((declared, port)) => {
            bail!(Unsupported, "{:?} is {}, but OpenVINO makes it {}", declared.name(), declared.dtype(), port.dtype())
        }
        None => Ok(()),
    }
}

fn properties(kind: DeviceKind, args: &CompileArgs) -> Result<Vec<(&'static CStr, CString)>> {
    let mut properties =
        vec![(c"PERFORMANCE_HINT", if args.hint == Hint::Latency { c"LATENCY" } else { c"THROUGHPUT" }.into())];
    let narrow = match Precision::choose(args)? {
        Precision::Bf16 if kind == DeviceKind::Cpu => Some(c"bf16"),
        Precision::Fp16 => Some(c"f16"),
        _ => None,
    };
    // An NPU has only one precision, and refuses to be asked for another.
    if kind != DeviceKind::Npu {
        properties.push((c"INFERENCE_PRECISION_HINT", narrow.unwrap_or(c"f32").into()));
        properties.push((c"EXECUTION_MODE_HINT", narrow.map_or(c"ACCURACY", |_| c"PERFORMANCE").into()));
    }
    if kind == DeviceKind::Cpu {
        let Cores { workers, threads } = Cores::choose(args)?;
        properties.push((c"NUM_STREAMS", c_string(workers.to_string())?));
        properties.push((c"INFERENCE_NUM_THREADS", c_string((workers * threads).to_string())?));
        // The cores are shared with other devices, and with the application.
        properties.push((c"ENABLE_CPU_PINNING", c"NO".into()));
    }
    if let Some(folder) = args.cache_dir.as_ref().map(|folder| folder.join("openvino")) {
        match std::fs::create_dir_all(&folder) {
            Ok(()) => properties.push((c"CACHE_DIR", c_string(folder.as_os_str().as_bytes())?)),
            Err(why) => {
                tracing::warn!("{} keeps no cache, since {} cannot be made: {why}", args.device, folder.display())
            }
        }
    }
    Ok(properties)
}

fn compile(target: &Target, network: &Network, properties: &[(&CStr, CString)]) -> Result<Handle> {
    let (Runtime { api, core, .. }, device) = (target.runtime, c_string(&*target.name)?);
    let mut words = [ptr::null(); 14];
    for (pair, (key, value)) in words.chunks_mut(2).zip(properties) {
        pair.copy_from_slice(&[key.as_ptr(), value.as_ptr()]);
    }
    assert!(2 * properties.len() <= words.len());
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n] = words;
    // SAFETY: the function reads as many of the words as it is told to, each a C string, and gives a model to free.
    unsafe {
        api.make(api.compiled_model_free, |compiled| {
            let (model, count) = (network.handle.raw, 2 * properties.len());
            (api.core_compile_model)(
                *core,
                model,
                device.as_ptr(),
                count,
                compiled,
                a,
                b,
                c,
                d,
                e,
                f,
                g,
                h,
                i,
                j,
                k,
                l,
                m,
                n,
            )
        })
    }
}

impl Compiled {
    fn property(&self, key: &CStr) -> Option<String> {
        let api = &self.runtime.api;
        // SAFETY: the model is alive, and the call gives a string to free.
        unsafe { api.text(|value| (api.compiled_model_get_property)(self.handle.raw, key.as_ptr(), value)) }.ok()
    }

    fn count(&self, key: &CStr) -> Option<usize> {
        self.property(key)?.parse().ok().filter(|&count| count > 0)
    }

    /// The type that it computes `float32` in, if that is a narrower one.
    fn narrow_type(&self, kind: DeviceKind) -> Option<&'static str> {
        match self.property(c"INFERENCE_PRECISION_HINT").as_deref() {
            Some("bf16") => Some("bfloat16"),
            Some("f16") => Some("float16"),
            _ => (kind == DeviceKind::Npu).then_some("float16"),
        }
    }
}

impl OpenVinoModel {
    pub(crate) fn compile(target: &Target, args: &CompileArgs) -> Result<(Self, ModelInfo)> {
        let (properties, file) = (properties(target.kind, args)?, text::file_name(&args.path));
        let (network, signature) = read(target.runtime, &args.path)?;
        let ports = network.signature()?;
        check_same(&signature.inputs, &ports.inputs)?;
        check_same(&signature.outputs, &ports.outputs)?;
        network.fix_shapes(&NamedShapes(args.shapes.clone()).of_each(&signature.inputs, &file)?)?;
        let (ports, handle) = (network.signature()?, compile(target, &network, &properties)?);
        let mut compiled = Compiled { runtime: target.runtime, handle, ports, has_one_stream: false };
        let streams = compiled.count(c"NUM_STREAMS").unwrap_or(1);
        compiled.has_one_stream = streams == 1;

        let mut info = ModelInfo::new(signature.inputs, signature.outputs);
        info.workers = compiled.count(c"OPTIMAL_NUMBER_OF_INFER_REQUESTS").unwrap_or(streams);
        info.units = Some(streams);
        if let Some(narrow) = compiled.narrow_type(target.kind) {
            info.notes = format!("it computes float32 in {narrow}");
            if !matches!(Precision::choose(args)?, Precision::Bf16 | Precision::Fp16) {
                tracing::warn!("{} computes {file} in {narrow}, as it has nothing wider", args.device);
            }
        }
        Ok((Self(Arc::new(compiled)), info))
    }
}

impl Model for OpenVinoModel {
    type Slot = OpenVinoSlot;

    fn create_slot(&self) -> Result<OpenVinoSlot> {
        OpenVinoSlot::new(self.0.clone()).map_err(|why| error!(Transient, "{why}"))
    }
}
