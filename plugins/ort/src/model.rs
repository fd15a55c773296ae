use crate::library::{Runtime, Shared, c_string, ort};
use crate::options::SessionOptions;
use crate::provider::Offer;
use crate::slot::OrtSlot;
use infermux_sdk::{DeviceKind, ErrorKind, Model, Result, Signature, TensorSpec, error};
use ort_sys::{OrtAllocatorType, OrtMemType, OrtMemoryInfo, OrtSession};
use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::sync::{Arc, MutexGuard};

/// One session, which every slot runs at once, so that they share its weights.
pub struct OrtModel(Arc<Session>);

pub(crate) struct Session {
    pub(crate) runtime: &'static Runtime,
    pub(crate) handle: Shared<OrtSession>,
    /// Describes ordinary memory.
    memory: Shared<OrtMemoryInfo>,
    /// The provider's device and its kind, unless it is ONNX Runtime's own code on the processor.
    pub(crate) provider: Option<(Offer, DeviceKind)>,
    pub(crate) input_names: Vec<CString>,
    pub(crate) output_names: Vec<CString>,
    pub(crate) outputs: Vec<TensorSpec>,
}

impl Session {
    /// One that is still to be opened.
    pub(crate) fn new(
        runtime: &'static Runtime,
        signature: &Signature,
        provider: Option<(Offer, DeviceKind)>,
    ) -> Result<Self> {
        let names =
            |specs: &[TensorSpec]| specs.iter().map(|spec| c_string(spec.name().as_bytes())).collect::<Result<_>>();
        let mut session = Self {
            runtime,
            handle: Shared(ptr::null_mut()),
            memory: Shared(ptr::null_mut()),
            provider,
            input_names: names(&signature.inputs)?,
            output_names: names(&signature.outputs)?,
            outputs: signature.outputs.clone(),
        };
        let (allocator, kind) = (OrtAllocatorType::OrtDeviceAllocator, OrtMemType::OrtMemTypeDefault);
        // SAFETY: the session releases the handle.
        unsafe { ort!(runtime, CreateCpuMemoryInfo(allocator, kind, &mut session.memory.0))? };
        Ok(session)
    }

    pub(crate) fn open(&mut self, path: &Path, options: &SessionOptions) -> Result<()> {
        let (path, environment) = (c_string(path.as_os_str().as_bytes())?, self.runtime.environment()?);
        // SAFETY: the call gets live handles and a C string.
        unsafe { ort!(self.runtime, CreateSession(environment, path.as_ptr(), options.handle, &mut self.handle.0)) }
            .map_err(|why| if why.kind() == ErrorKind::Lost { why } else { error!(Unsupported, "{why}") })
    }

    /// Describes the provider's own memory, or ordinary memory.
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
