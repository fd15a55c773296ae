use crate::compiled::{Compiled, Recipe};
use crate::device::Target;
use crate::flaws::Flaws;
use crate::library::{Runtime, c_string};
use crate::network::Network;
use crate::slot::OpenVinoSlot;
use crate::{empties, faults, rewrites};
use infermux_onnx::guard::{Checks, guard};
use infermux_onnx::{Cores, Outline, allowed_precision, int8_saturates, proto};
use infermux_sdk::{
    CompileArgs, DeviceKind, Hint, Model, ModelInfo, NamedShapes, Precision, Result, Signature, TensorSpec, bail,
    error, text,
};
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

/// A compiled model. Its slots share its weights.
pub struct OpenVinoModel(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) runtime: &'static Runtime,
    current: Mutex<(Arc<Compiled>, Recipe)>,
    /// As OpenVINO has them, whose shapes may be known where the file's are not.
    pub(crate) ports: Signature,
    pub(crate) checks: Checks,
    pub(crate) kind: DeviceKind,
    /// Whether one slot has it to itself, on the CPU.
    pub(crate) is_alone: bool,
}

impl Shared {
    /// One on which no run is known to have failed.
    pub(crate) fn compiled(&self) -> Result<Arc<Compiled>> {
        let (compiled, recipe) = &mut *self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if compiled.has_failed() {
            *compiled = recipe.compile()?;
        }
        Ok(compiled.clone())
    }

    /// A new one, which no slot has.
    pub(crate) fn compile_apart(&self) -> Result<Arc<Compiled>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner).1.compile()
    }

    /// Gives the slots a sound one, unless they have one.
    pub(crate) fn adopt(&self, sound: Arc<Compiled>) {
        let (compiled, _) = &mut *self.current.lock().unwrap_or_else(PoisonError::into_inner);
        if compiled.has_failed() {
            *compiled = sound;
        }
    }
}

fn is_ir(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("xml"))
}

/// A model as its file states it.
struct Source {
    network: Network,
    signature: Signature,
    precision: Precision,
    has_packed_weights: bool,
    checks: Checks,
}

/// An IR means whatever OpenVINO makes of it, so it has no checks.
fn read_ir(runtime: &'static Runtime, path: &Path) -> Result<Source> {
    let name = text::file_name(path);
    let xml = std::fs::read(path).map_err(|why| error!(BadModel, "cannot read {}: {why}", path.display()))?;
    let xml = String::from_utf8_lossy(&xml);
    // OpenVINO would try its other readers, which print.
    if !xml.contains("<net") {
        bail!(BadModel, "{name} is not OpenVINO's IR");
    }
    if xml.contains("type=\"ReadValue\"") {
        bail!(Unsupported, "the operator ReadValue is not supported: each answer would depend on earlier requests");
    }
    // An IR with no constants needs no weights.
    let weights = path.with_extension("bin");
    if let Some(location) = weights.file_name().filter(|_| weights.exists()) {
        infermux_onnx::locate_weights(path, location.as_ref())?;
    }
    // Weights that are only stored in 16 bits are computed with in the device's own type.
    let precision = if xml.contains("type=\"FakeQuantize\"") { Precision::Int8 } else { Precision::Fp32 };
    let mut constants = xml.split('<').filter(|tag| tag.contains("offset="));
    let has_packed_weights = precision == Precision::Int8 || constants.any(is_packed);
    let network = Network::of_ir(runtime, path).map_err(|why| error!(BadModel, "{name}: {why}"))?;
    Ok(Source { signature: network.signature()?, network, precision, has_packed_weights, checks: Checks::default() })
}

fn is_packed(constant: &str) -> bool {
    let plain = ["f64", "f32", "f16", "bf16", "i64", "i32", "u64", "u32", "boolean"];
    !plain.iter().any(|element| constant.contains(&format!("element_type=\"{element}\"")))
}

fn read(runtime: &'static Runtime, args: &CompileArgs) -> Result<Source> {
    let path = &*args.path;
    if is_ir(path) {
        return read_ir(runtime, path);
    }
    let outline = Outline::read(path)?;
    let signature = outline.signature()?;
    let mut model = proto::Model::load(path)?;
    let shapes = NamedShapes(args.shapes.clone()).of_each(&signature.inputs, &text::file_name(path))?;
    // OpenVINO crashes on merely reading some of what the guard refuses.
    let mut unguarded = model.clone();
    rewrites::replace_open_clips(&mut unguarded);
    let checks = guard::<Flaws>(&mut model)?;
    empties::refuse(runtime, &unguarded, &shapes)?;
    drop(unguarded);
    rewrites::keep_each_abs(&mut model);
    let network = Network::of_onnx(runtime, &model.into_limited_bytes()?)?;
    Ok(Source {
        network,
        signature,
        precision: outline.precision,
        has_packed_weights: outline.has_packed_weights,
        checks,
    })
}

/// Tensors go by their places: OpenVINO gives one that is passed through several names, or none.
fn check_same(declared: &[TensorSpec], ports: &[TensorSpec], added: usize) -> Result<()> {
    if declared.len() + added != ports.len() {
        bail!(Unsupported, "OpenVINO finds {} tensors where the model has {}", ports.len(), declared.len() + added);
    }
    match declared.iter().zip(ports).find(|(declared, port)| declared.dtype() != port.dtype()) {
        Some((declared, port)) => {
            bail!(Unsupported, "{:?} is {}, but OpenVINO makes it {}", declared.name(), declared.dtype(), port.dtype())
        }
        None => Ok(()),
    }
}

/// An NPU's compiler may abort the process on a shape that is not fixed.
fn check_fixed(network: &Network, declared: &Signature, ports: &Signature) -> Result<()> {
    let open = |declared: &[TensorSpec], ports: &[TensorSpec]| {
        declared.iter().zip(ports).find(|(_, port)| port.shape().is_none()).map(|(declared, _)| declared.clone())
    };
    if let Some(input) = open(&declared.inputs, &ports.inputs) {
        bail!(Unsupported, "an NPU needs one shape, but the input {:?} is {input}: give --shape", input.name());
    }
    if let Some(output) = open(&declared.outputs, &ports.outputs) {
        bail!(
            Unsupported,
            "an NPU needs one shape, but the shape of the output {:?} depends on the data",
            output.name()
        );
    }
    if network.is_dynamic() {
        bail!(Unsupported, "an NPU needs one shape, but a shape inside the model depends on the data");
    }
    Ok(())
}

/// It keeps idle threads for the next model, and a forked child would wait for them for ever.
fn check_not_forked() -> Result<()> {
    static OWNER: OnceLock<u32> = OnceLock::new();
    if *OWNER.get_or_init(std::process::id) != std::process::id() {
        bail!(
            Lost,
            "OpenVINO was used before fork(), and cannot be used in the child: set isolate=true, or spawn the child"
        );
    }
    Ok(())
}

fn properties(kind: DeviceKind, args: &CompileArgs, has_packed_weights: bool) -> Result<Vec<(&'static CStr, CString)>> {
    let mut properties =
        vec![(c"PERFORMANCE_HINT", if args.hint == Hint::Latency { c"LATENCY" } else { c"THROUGHPUT" }.into())];
    let narrow = match allowed_precision(args)? {
        Precision::Bf16 if kind == DeviceKind::Cpu => Some(c"bf16"),
        Precision::Fp16 => Some(c"f16"),
        _ => None,
    };
    // An NPU has only one precision, and refuses to be asked for another.
    if kind != DeviceKind::Npu {
        properties.push((c"INFERENCE_PRECISION_HINT", narrow.unwrap_or(c"f32").into()));
        properties.push((c"EXECUTION_MODE_HINT", narrow.map_or(c"ACCURACY", |_| c"PERFORMANCE").into()));
    }
    if kind == DeviceKind::Gpu {
        // Under the throughput hint, a lone request would wait a second for others to fill a batch.
        properties.push((c"ALLOW_AUTO_BATCHING", c"NO".into()));
    }
    if kind == DeviceKind::Cpu {
        let Cores { workers, threads } = Cores::choose(args)?;
        // Streams share the unpacked weights and race to make them. About one compilation in twelve then answers wrongly.
        let streams = if has_packed_weights { 1 } else { workers };
        properties.push((c"NUM_STREAMS", c_string(streams.to_string())?));
        properties.push((c"INFERENCE_NUM_THREADS", c_string((workers * threads).to_string())?));
        // The cores are shared with other devices, and with the application.
        properties.push((c"ENABLE_CPU_PINNING", c"NO".into()));
        if int8_saturates() {
            properties.push((c"LP_TRANSFORMS_MODE", c"NO".into()));
        }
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

/// The type that it computes `float32` in, if that is a narrower one.
fn narrow_type(compiled: &Compiled, kind: DeviceKind) -> Option<(Precision, &'static str)> {
    match compiled.property(c"INFERENCE_PRECISION_HINT").as_deref() {
        Some("bf16") => Some((Precision::Bf16, "bfloat16")),
        Some("f16") => Some((Precision::Fp16, "float16")),
        _ => (kind == DeviceKind::Npu).then_some((Precision::Fp16, "float16")),
    }
}

impl OpenVinoModel {
    pub(crate) fn compile(target: &Target, args: &CompileArgs) -> Result<(Self, ModelInfo)> {
        check_not_forked()?;
        // It is the host that acts on it.
        args.setting::<bool>(infermux_sdk::FIX_SHAPES_SETTING)?;
        let Target { runtime, kind, .. } = *target;
        let Source { network, signature, precision: of_file, has_packed_weights, checks } = read(runtime, args)?;
        let (properties, file) = (properties(kind, args, has_packed_weights)?, text::file_name(&args.path));
        let ports = network.signature()?;
        check_same(&signature.inputs, &ports.inputs, 0)?;
        check_same(&signature.outputs, &ports.outputs, checks.probes().min(1))?;
        network.fix_shapes(&NamedShapes(args.shapes.clone()).of_each(&signature.inputs, &file)?)?;
        let ports = network.signature()?;
        if kind == DeviceKind::Npu {
            check_fixed(&network, &signature, &ports)?;
        }
        let recipe = Recipe { runtime, network, device: c_string(&*target.name)?, kind, properties };
        let compiled = recipe.compile()?;

        let count = |key| compiled.property(key)?.parse().ok().filter(|&count: &usize| count > 0);
        let streams = count(c"NUM_STREAMS").unwrap_or(1);
        let mut info = ModelInfo::new(signature.inputs, signature.outputs);
        // One more waits in its queue, so that no stream is idle while our threads wake.
        let enough = (kind == DeviceKind::Cpu && streams > 1).then_some(streams + 1);
        info.workers = args.workers.or(enough).or(count(c"OPTIMAL_NUMBER_OF_INFER_REQUESTS")).unwrap_or(streams);
        info.units = Some(streams);
        info.precision = Some(of_file);
        if let Some((precision, narrow)) = narrow_type(&compiled, kind) {
            info.precision = Some(of_file.max(precision));
            info.notes = format!("it computes float32 in {narrow}");
            if !matches!(allowed_precision(args)?, Precision::Bf16 | Precision::Fp16) {
                tracing::warn!("{} computes {file} in {narrow}, as it supports no higher precision", args.device);
            }
        }
        let is_alone = kind == DeviceKind::Cpu && info.workers == 1;
        let shared = Shared { runtime, current: Mutex::new((compiled, recipe)), ports, checks, kind, is_alone };
        Ok((Self(Arc::new(shared)), info))
    }
}

impl Model for OpenVinoModel {
    type Slot = OpenVinoSlot;

    fn create_slot(&self) -> Result<OpenVinoSlot> {
        OpenVinoSlot::new(self.0.clone()).map_err(faults::of_device)
    }
}
