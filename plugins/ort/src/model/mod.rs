mod division;
mod in_place;
mod saturation;
mod scope;

use crate::library::{Runtime, Shared, c_string, ort};
use crate::options::{SESSION_OPTIONS, SessionOptions};
use crate::ports::Side;
use crate::provider::Offer;
use crate::slot::OrtSlot;
use infermux_onnx::guard::{Checks, PROBES};
use infermux_onnx::{Outline, Snapshot, proto};
use infermux_sdk::{CompileArgs, DeviceKind, ErrorKind, Model, ModelInfo, Result, Signature, TensorSpec, bail, error};
use ort_sys::{OrtAllocatorType, OrtMemType, OrtMemoryInfo, OrtSession};
pub(crate) use saturation::Reach;
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::{Arc, MutexGuard};

/// One session, which every slot runs at once, so that they share its weights.
pub struct OrtModel(Arc<Session>);

const WEIGHTS_FOLDER: &str = "session.model_external_initializers_file_folder_path";
const DISABLED_OPTIMIZERS: &str = "optimization.disable_specified_optimizers";

/// A model, ready to be opened.
pub(crate) struct Source<'a> {
    contents: Contents<'a>,
    /// `None` for a file in ONNX Runtime's own format.
    declared: Option<Outline>,
    checks: Checks,
    takes_overrides: bool,
    /// Whether ONNX Runtime must be kept from quantising float weights itself.
    keeps_float_weights: bool,
}

/// ONNX Runtime is never given a model that names the user's other files. It would map them, so that the weights
/// changed or vanished with them, and its older versions follow any link.
enum Contents<'a> {
    File(&'a Path),
    Bytes(Vec<u8>),
    /// For a model that is too large to be one message.
    Snapshot(Snapshot),
}

impl Contents<'_> {
    fn of(model: proto::Model) -> Result<Self> {
        if model.fits_one_file() {
            Ok(Self::Bytes(model.into_bytes()))
        } else {
            Snapshot::of(model).map(Self::Snapshot)
        }
    }
}

impl<'a> Source<'a> {
    /// For ONNX Runtime's own code on the CPU.
    pub(crate) fn read(args: &'a CompileArgs) -> Result<Self> {
        Self::read_for(args, Reach::Everything)
    }

    pub(crate) fn read_for(args: &'a CompileArgs, reach: Reach) -> Result<Self> {
        let (path, options) = (&*args.path, args.setting::<String>(SESSION_OPTIONS)?.unwrap_or_default());
        let mut source = Self {
            contents: Contents::File(path),
            declared: (!infermux_onnx::is_in_ort_format(path)).then(|| Outline::read(path)).transpose()?,
            checks: Checks::default(),
            takes_overrides: args.setting(infermux_sdk::OVERRIDES_SETTING)?.unwrap_or(false),
            keeps_float_weights: false,
        };
        let Some(declared) = &source.declared else { return Ok(source) };
        let has_other_files = !declared.weight_locations.is_empty();
        if has_other_files && options.contains(WEIGHTS_FOLDER) {
            bail!(BadConfig, "{WEIGHTS_FOLDER} cannot be set: put the model, or a link to it, beside its weights");
        }
        let (may_saturate, may_trap) = (saturation::may_saturate(declared), division::may_trap(declared));
        if may_saturate || may_trap {
            let mut model = proto::Model::load(path)?;
            if source.takes_overrides && !declared.inputs_with_defaults.is_empty() {
                model.graph.get_or_insert_default().inputs = proto::Model::read(path)?.graph.unwrap_or_default().inputs;
            }
            let has_new_divisions = may_trap && division::prevent(&mut model);
            let outcome = if may_saturate { saturation::prevent(&mut model, reach) } else { Default::default() };
            source.keeps_float_weights = outcome.has_float_layers && !options.contains(DISABLED_OPTIMIZERS);
            if has_other_files || has_new_divisions || !outcome.replaced.is_empty() {
                source.contents = Contents::of(model)?;
            }
        } else if has_other_files {
            let mut model = proto::Model::read(path)?;
            model.read_external_weights(path)?;
            source.contents = Contents::of(model)?;
        }
        Ok(source)
    }

    pub(crate) fn guarded(path: &'a Path, guard: impl FnOnce(&mut proto::Model) -> Result<Checks>) -> Result<Self> {
        let outline = Outline::read(path)?;
        outline.signature()?;
        let mut model = proto::Model::load(path)?;
        let checks = guard(&mut model)?;
        saturation::prevent(&mut model, Reach::ProductsOfBytes);
        let (contents, declared) = (Contents::Bytes(model.into_limited_bytes()?), Some(outline));
        Ok(Self { contents, declared, checks, takes_overrides: false, keeps_float_weights: false })
    }
}

pub(crate) struct Session {
    pub(crate) runtime: &'static Runtime,
    pub(crate) handle: Shared<OrtSession>,
    /// Describes ordinary memory.
    memory: Shared<OrtMemoryInfo>,
    /// The provider's device and its kind, unless it is ONNX Runtime's own code on the CPU.
    pub(crate) provider: Option<(Offer, DeviceKind)>,
    pub(crate) signature: Signature,
    /// How many inputs a request must give. The others have defaults.
    pub(crate) required_inputs: usize,
    pub(crate) input_names: Vec<CString>,
    /// With that of any probes last.
    pub(crate) output_names: Vec<CString>,
    /// For each output, whether ONNX Runtime writes it into the request's buffer, or else allocates it.
    pub(crate) is_in_place: Vec<bool>,
    pub(crate) checks: Checks,
}

impl Session {
    /// One that is still to be opened.
    pub(crate) fn new(runtime: &'static Runtime, provider: Option<(Offer, DeviceKind)>) -> Result<Self> {
        let mut session = Self {
            runtime,
            handle: Shared(ptr::null_mut()),
            memory: Shared(ptr::null_mut()),
            provider,
            signature: Signature::default(),
            required_inputs: 0,
            input_names: Vec::new(),
            output_names: Vec::new(),
            is_in_place: Vec::new(),
            checks: Checks::default(),
        };
        let (allocator, kind) = (OrtAllocatorType::OrtDeviceAllocator, OrtMemType::OrtMemTypeDefault);
        // SAFETY: the session releases the handle.
        unsafe { ort!(runtime, CreateCpuMemoryInfo(allocator, kind, &mut session.memory.0))? };
        Ok(session)
    }

    /// It gives the tensors, and the precision of the file.
    pub(crate) fn open(&mut self, source: Source, options: &SessionOptions) -> Result<ModelInfo> {
        let (runtime, environment) = (self.runtime, self.runtime.environment()?);
        options.set(c"session.load_model_format", if source.declared.is_some() { c"ONNX" } else { c"ORT" })?;
        if source.keeps_float_weights {
            options.set(&c_string(DISABLED_OPTIMIZERS.as_bytes())?, c"WeightBiasQuantization")?;
        }
        let handle = &raw mut self.handle.0;
        let open_file = |path: &Path| {
            let path = c_string(path.as_os_str().as_bytes())?;
            // SAFETY: the call gets live handles, and a C string.
            unsafe { ort!(runtime, CreateSession(environment, path.as_ptr(), options.handle, handle)) }
        };
        let opened = match &source.contents {
            Contents::File(path) => open_file(path),
            Contents::Snapshot(snapshot) => open_file(snapshot.path()),
            // SAFETY: the call gets live handles, and bytes, which it copies.
            Contents::Bytes(bytes) => unsafe {
                ort!(
                    runtime,
                    CreateSessionFromArray(environment, bytes.as_ptr().cast(), bytes.len(), options.handle, handle)
                )
            },
        };
        let is_of_device = |why: &infermux_sdk::Error| matches!(why.kind(), ErrorKind::Lost | ErrorKind::Transient);
        opened.map_err(|why| if is_of_device(&why) { why } else { error!(Unsupported, "{why}") })?;
        let precision = source.declared.as_ref().map(|outline| outline.precision);
        self.describe(source)?;
        let mut info = ModelInfo::new(self.signature.inputs.clone(), self.signature.outputs.clone());
        info.precision = precision;
        Ok(info)
    }

    /// The file's word counts, where it has one, so that every device gives the same tensors.
    fn describe(&mut self, source: Source) -> Result<()> {
        let (mut inputs, outputs, defaults) = match &source.declared {
            None => (self.ports(Side::Inputs)?, self.ports(Side::Outputs)?, Vec::new()),
            Some(declared) => {
                let output = |(index, stated): (usize, Result<TensorSpec>)| {
                    stated.or_else(|why| self.ports(Side::Outputs)?.into_iter().nth(index).ok_or(why))
                };
                let outputs = declared.outputs.iter().cloned().enumerate().map(output).collect::<Result<_>>()?;
                (declared.inputs.clone()?, outputs, declared.inputs_with_defaults.clone())
            }
        };
        self.required_inputs = inputs.len();
        let sizes_may_vary = in_place::sizes_may_vary(&inputs, source.declared.as_ref());
        // With no dimensions, since one that is left out comes in a shape of its own.
        let overrides = defaults.iter().filter(|_| source.takes_overrides);
        inputs.extend(overrides.map(|spec| TensorSpec::new(spec.name(), spec.dtype(), None)));
        let probes = (source.checks.probes() > 0).then_some(PROBES);
        let c_name = |name: &str| c_string(name.as_bytes());
        self.input_names = inputs.iter().map(TensorSpec::name).map(c_name).collect::<Result<_>>()?;
        self.output_names = outputs.iter().map(TensorSpec::name).chain(probes).map(c_name).collect::<Result<_>>()?;
        (self.signature, self.checks) = (Signature { inputs, outputs }, source.checks);
        let inferred = if sizes_may_vary { Vec::new() } else { self.ports(Side::Outputs).unwrap_or_default() };
        self.is_in_place = in_place::choose(&self.signature, &inferred);
        Ok(())
    }

    /// Describes the memory that the provider itself lent, or else ordinary memory, as what `CUDA` lends must be.
    pub(crate) fn memory(&self, is_lent: bool) -> *const OrtMemoryInfo {
        let lent = self.provider.as_ref().and_then(|(offer, _)| offer.memory).filter(|_| is_lent);
        lent.map_or(self.memory.0, |memory| memory.info.0)
    }

    /// Whether the provider copies each tensor that is in ordinary memory to a buffer of its own.
    pub(crate) fn copies_ordinary_memory(&self) -> bool {
        self.provider.as_ref().is_some_and(|(_, kind)| *kind != DeviceKind::Cpu)
    }

    pub(crate) fn take_turn(&self) -> Option<MutexGuard<'static, ()>> {
        self.provider.as_ref()?.0.take_turn()
    }
}

impl From<Session> for OrtModel {
    fn from(session: Session) -> Self {
        Self(Arc::new(session))
    }
}

impl Model for OrtModel {
    type Slot = OrtSlot;

    fn create_slot(&self) -> Result<OrtSlot> {
        Ok(OrtSlot::new(self.0.clone()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _turn = self.take_turn();
        // SAFETY: the handles are ours or null, which these functions accept, and no slot is left.
        unsafe {
            (self.runtime.api.ReleaseSession)(self.handle.0);
            (self.runtime.api.ReleaseMemoryInfo)(self.memory.0);
        }
    }
}
