use crate::compiling::{CompileArgs, ModelInfo, Progress};
use crate::device::Device;
use crate::fork::NoFork;
use crate::memory::blob::Usage;
use crate::memory::domain::Domain;
use crate::native::NativeModel;
use crate::remote::{Isolator, RemoteModel};
use crate::wiring::Port;
use infermux_abi as abi;
use infermux_types::{Location, Result};
use std::sync::Arc;

/// A model compiled for one device, in this process or in a child.
pub struct Model {
    /// What the plugin says of it.
    pub info: ModelInfo,
    pub(crate) domain: Domain,
    /// Where else than in `domain` its tensors may lie.
    pub(crate) location: Option<Location>,
    pub(crate) place: Place,
}

pub(crate) enum Place {
    Native(Arc<NativeModel>),
    Remote(RemoteModel),
}

impl Model {
    /// What to tell the plugin of a new blob for one of its tensors.
    pub fn usage(&self, port: Port) -> Option<Usage> {
        let (Place::Native(model), Port::Input(index) | Port::Output(index)) = (&self.place, port) else { return None };
        let is_output = matches!(port, Port::Output(_)).into();
        let raw = abi::BlobUsage { model: model.handle, index: index as u32, is_output };
        Some(Usage { domain: self.domain.clone(), raw, _model: model.clone() })
    }

    /// The id of the child process that it lives in, if it is isolated.
    pub fn child_id(&self) -> Option<u32> {
        match &self.place {
            Place::Native(_) => None,
            Place::Remote(model) => Some(model.child_id()),
        }
    }

    pub(crate) fn compile_untried(
        device: &Device,
        args: &CompileArgs,
        isolator: Option<&Isolator>,
        progress: Progress,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(match isolator {
            None => {
                let _no_fork = NoFork::enter_engine()?;
                let (model, info) = NativeModel::compile(device, args, progress)?;
                Self { info, domain: device.domain.clone(), location: device.location, place: Place::Native(model) }
            }
            Some(isolator) => {
                let (model, info) = isolator.compile(device, args, progress)?;
                Self { info, domain: isolator.domain(), location: None, place: Place::Remote(model) }
            }
        }))
    }
}
