use crate::cache::{self, Obtained};
use crate::cuda::{DeviceBuffer, Pinned};
use crate::device::Target;
use crate::dla::{Loadables, Placement};
use crate::engine_file;
use crate::memory::Pool;
use crate::recipe::Recipe;
use crate::settings::{self, Settings};
use crate::slot::NvidiaSlot;
use crate::tensorrt::{Engine, Layer, Loading, Port};
use infermux_sdk::{
    CompileArgs, DType, Hint, Model, ModelInfo, NamedShapes, Precision, Result, Signature, TensorSpec, bail, error,
    text,
};
use std::sync::Arc;

const BUILT_FOR_A_DLA: &str = "the engine was built for a DLA: run it on DLA, and give the GPU its own file";

/// An engine on one device.
pub(crate) struct NvidiaModel(Arc<Shared>);

/// What a model's slots share.
pub(crate) struct Shared {
    pub(crate) engine: Arc<Engine>,
    pub(crate) uses_graphs: bool,
    /// Whether the engine computes on page-locked memory where it lies.
    pub(crate) works_in_place: bool,
    pub(crate) device_outputs: Pool<DeviceBuffer>,
    pub(crate) host_outputs: Pool<Pinned>,
}

/// An engine, with what is known of where it came from.
struct Loaded {
    engine: Engine,
    signature: Signature,
    layers: Vec<Layer>,
    origin: String,
    /// A ready-made engine does not say.
    precision: Option<Precision>,
}

/// While one request computes, the next is queued behind it. On a card a third is on the bus.
fn usual_workers(target: Target, hint: Hint) -> usize {
    match hint {
        Hint::Latency => 1,
        _ if target.gpu.is_integrated => 2,
        _ => 3,
    }
}

impl NvidiaModel {
    pub(crate) fn compile(target: Target, args: &CompileArgs) -> Result<(Self, ModelInfo)> {
        let settings = Settings::read(args)?;
        target.tensorrt.add_layers(&target.gpu.enter()?, &settings.layer_libraries)?;
        let workers = args.workers.unwrap_or_else(|| usual_workers(target, args.hint));
        let Loaded { mut engine, signature, layers, origin, precision } = match engine_file::is_engine(&args.path) {
            true => Loaded::ready_made(target, args, &settings)?,
            false => Loaded::from_onnx(target, args, &settings, workers)?,
        };
        let limit = engine.context_limit().unwrap_or(workers);
        if args.workers.is_some_and(|asked| asked > limit) {
            bail!(BadConfig, "TensorRT 8 needs an optimisation profile for each worker, and the engine has {limit}");
        }

        let mut notes = vec![origin];
        notes.extend(check_placement(&mut engine, &layers, &settings)?);
        for (port, spec) in engine.inputs.iter().zip(&signature.inputs).filter(|(_, spec)| spec.shape().is_none()) {
            notes.push(format!("{:?} takes {}", spec.name(), engine.range(port, 0)));
        }
        let mut info = ModelInfo::new(signature.inputs, signature.outputs);
        (info.workers, info.units, info.notes) = (workers.min(limit), Some(1), notes.join("; "));
        info.precision = precision;
        // A DLA's work cannot be captured.
        let uses_graphs = settings.cuda_graphs && target.dla_core.is_none();
        let shared = Shared {
            engine: Arc::new(engine),
            uses_graphs,
            works_in_place: target.gpu.is_integrated && !settings.stage_tensors,
            device_outputs: Pool::new(),
            host_outputs: Pool::new(),
        };
        Ok((Self(Arc::new(shared)), info))
    }
}

/// Refuses an engine that would run elsewhere than its device's name says. For a DLA, says where the layers are.
fn check_placement(engine: &mut Engine, layers: &[Layer], settings: &Settings) -> Result<Option<String>> {
    let target = engine.target;
    if !target.gpu.is_integrated {
        return Ok(None);
    }
    let placement = Placement::new(&engine.inspect()?, layers);
    let Some(core) = target.dla_core else {
        if placement.surely_uses_dla() {
            bail!(Unsupported, "{BUILT_FOR_A_DLA}");
        }
        return Ok(None);
    };
    placement.on_gpu().iter().for_each(|layer| tracing::debug!("{target}: {layer:?} runs on the GPU"));
    placement.check(settings.gpu_fallback)?;
    engine.loadables = Some(Loadables::take(core, placement.parts)?);
    if placement.is_surely_all_on_dla() {
        tracing::info!("{target}: {placement}")
    } else {
        tracing::warn!("{target}: {placement}")
    }
    Ok(Some(placement.to_string()))
}

impl Loaded {
    fn ready_made(target: Target, args: &CompileArgs, settings: &Settings) -> Result<Self> {
        let name = text::file_name(&args.path);
        if let Some(key) = settings::FOR_BUILDING.iter().find(|key| args.setting::<String>(key) != Ok(None)) {
            bail!(BadConfig, "the setting {key} cannot change {name}, which is a prebuilt engine");
        }
        args.progress("loading an engine", 0.0)?;
        let file =
            std::fs::read(&args.path).map_err(|why| error!(BadModel, "cannot read {}: {why}", args.path.display()))?;
        let (metadata, plan) = engine_file::split(&file);
        if engine_file::names_a_dla(metadata) && target.dla_core.is_none() {
            bail!(Unsupported, "{BUILT_FOR_A_DLA}");
        }
        let engine = Engine::load(target, plan, Loading { host_code: settings.host_code, ..Loading::default() })?;
        let specs = |ports: &[Port]| ports.iter().map(|port| port.spec.clone()).collect();
        let signature = Signature { inputs: specs(&engine.inputs), outputs: specs(&engine.outputs) };
        // The common model may name its inputs otherwise, and another device may take what this engine cannot.
        let is_ours = |(name, _): &&(String, _)| name.is_empty() || signature.inputs.iter().any(|it| it.name() == name);
        let promised = NamedShapes(args.shapes.iter().filter(is_ours).cloned().collect());
        let promised = promised.of_each(&signature.inputs, "the engine").map_err(|why| error!(Unsupported, "{why}"))?;
        for (port, shape) in engine.inputs.iter().zip(promised) {
            let range = engine.range(port, 0);
            if let Some(shape) = shape.filter(|shape| !range.holds(shape)) {
                bail!(
                    Unsupported,
                    "input {:?} was given the shape {shape:?}, but the engine takes {range}",
                    range.input
                );
            }
        }
        Ok(Self { engine, signature, layers: Vec::new(), origin: "a ready-made engine".into(), precision: None })
    }

    fn from_onnx(target: Target, args: &CompileArgs, settings: &Settings, workers: usize) -> Result<Self> {
        let outline = infermux_onnx::Outline::read(&args.path)?;
        let declared = outline.signature()?;
        let recipe = Recipe::new(target, args, settings, &outline, workers)?;
        let Obtained { mut engine, layers, types, was_cached } = cache::obtain(target, &recipe, args)?;
        let signature = Signature {
            inputs: follow(&declared.inputs, &mut engine.inputs)?,
            outputs: follow(&declared.outputs, &mut engine.outputs)?,
        };
        let origin = format!("{}, {}", types.text(target), if was_cached { "from the cache" } else { "built now" });
        Ok(Self { engine, signature, layers, origin, precision: Some(types.narrowest().max(outline.precision)) })
    }
}

/// Puts an engine's tensors in the file's order, and gives them its types and dimensions. Every device then states the same
/// signature, whatever range it was built for, and a request beyond one's range goes to another.
fn follow(declared: &[TensorSpec], ports: &mut [Port]) -> Result<Vec<TensorSpec>> {
    let place = |port: &Port| declared.iter().position(|spec| spec.name() == port.spec.name());
    ports.sort_by_key(place);
    if !ports.iter().map(place).eq((0..declared.len()).map(Some)) {
        let (ours, theirs) = (declared.iter().map(TensorSpec::name), ports.iter().map(|port| port.spec.name()));
        bail!(
            Unsupported,
            "TensorRT's engine has the tensors {}, but the model has {}",
            text::list(theirs),
            text::list(ours)
        );
    }
    for (spec, port) in declared.iter().zip(ports) {
        let (declared, built) = (spec.dtype(), port.spec.dtype());
        port.is_narrowed = (declared, built) == (DType::I64, DType::I32);
        if declared != built && !port.is_narrowed {
            bail!(Unsupported, "{:?} is {declared} in the model, but {built} in TensorRT's engine", spec.name());
        }
    }
    Ok(declared.to_vec())
}

impl Model for NvidiaModel {
    type Slot = NvidiaSlot;

    fn create_slot(&self) -> Result<NvidiaSlot> {
        NvidiaSlot::new(self.0.clone())
    }
}
