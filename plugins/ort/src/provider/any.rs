//! The families of a provider that the user names.

use super::{Offer, Provider, Target};
use crate::library::Runtime;
use crate::model::OrtModel;
use infermux_onnx::allowed_precision;
use infermux_sdk::{Blob, CompileArgs, Device, DeviceKind, ModelInfo, Plugin, Precision, Result, Usage, error, text};
use std::path::{Path, PathBuf};

/// Providers share no option for their precision, and do not say what they use. These are the ones that are known to
/// lower it unasked, each with the option that stops that.
const FULL_PRECISION: [(&str, &str, &str); 1] = [(
    "OpenVINOExecutionProvider",
    "load_config",
    r#"{"CPU": {"EXECUTION_MODE_HINT": "ACCURACY"}, "GPU": {"EXECUTION_MODE_HINT": "ACCURACY"}}"#,
)];

/// The plugin of one library.
pub struct AnyProvider(&'static Provider);

impl AnyProvider {
    /// Loads the library, since only that tells the names of its families.
    pub fn load(folders: &[PathBuf], library: &Path) -> Result<Self> {
        Provider::load(Runtime::get(folders)?, library).map(Self)
    }

    /// A provider's name, or a file's, with only what a family's name may hold.
    pub fn family_for(name: &str) -> String {
        let name = name.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let name = name.trim_matches(|c: char| !c.is_ascii_alphabetic());
        if name.is_empty() { "PROVIDER".into() } else { name.into() }
    }

    fn offers<'a>(&'a self, family: &'a str) -> impl Iterator<Item = &'static Offer> + 'a {
        self.0.offers.iter().filter(move |offer| Self::family_for(&offer.provider) == family)
    }
}

impl Plugin for AnyProvider {
    type Model = OrtModel;

    fn families(&self) -> Vec<String> {
        let mut families: Vec<_> = self.0.offers.iter().map(|offer| Self::family_for(&offer.provider)).collect();
        families.sort();
        families.dedup();
        families
    }

    fn devices(&self, family: &str) -> Result<Vec<Device>> {
        let describe = |(index, offer): (u32, &Offer)| {
            let mut device = offer.describe(&offer.hardware_name, &["*"]);
            device.index = Some(index);
            device
        };
        Ok((0..).zip(self.offers(family)).map(describe).collect())
    }

    fn compile(&self, args: &CompileArgs) -> Result<(OrtModel, ModelInfo)> {
        let offer = self.offers(&args.device.family).nth(args.device.index.unwrap_or(0) as usize);
        let offer = offer.ok_or_else(|| error!(Lost, "there is no {}", args.device))?;
        let kind = offer.kind.unwrap_or(DeviceKind::Npu);
        let mut target = Target::new(offer, kind, args)?;
        let wants_full = !matches!(allowed_precision(args)?, Precision::Bf16 | Precision::Fp16);
        let known = FULL_PRECISION.iter().find(|(provider, key, _)| {
            wants_full
                && kind != DeviceKind::Npu
                && *provider == offer.provider
                && args.settings().all(|(set, _)| set != *key)
        });
        target.options.extend(known.map(|&(_, key, value)| (key.into(), value.into())));
        let (model, mut info) = target.compile(args)?;
        if known.is_none() {
            info.notes += "; the provider chooses the precision";
            info.precision = None;
        }
        if known.is_none() && wants_full {
            let (device, file) = (&args.device, text::file_name(&args.path));
            tracing::warn!(
                "{device} may compute {file} in less than its own precision: check it with `infermux compare`"
            );
        }
        Ok((model, info))
    }

    fn allocate(&self, domain: &str, bytes: usize, _usage: Option<Usage<OrtModel>>) -> Result<Blob> {
        super::memory::allocate(self.0.offers.iter(), domain, bytes)
    }
}
