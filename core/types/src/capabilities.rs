use crate::{Precision, c_name};
use infermux_abi as abi;
use serde::{Deserialize, Serialize};

/// The usual key for [`DeviceCapabilities::precision_setting`].
pub const PRECISION_SETTING: &str = "precision";
/// The usual key for [`DeviceCapabilities::fix_shapes_setting`].
pub const FIX_SHAPES_SETTING: &str = "fix_shapes";
/// The usual key for [`DeviceCapabilities::overridable_inputs_setting`].
pub const OVERRIDES_SETTING: &str = "overridable_inputs";

/// What a device can do: its precisions, and which of its settings the host may act on. Each key must be among the
/// device's settings, and shorter than 64 bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceCapabilities {
    /// Those in which it can compute a model of 32-bit floats, with no other help than `precision_setting`.
    pub precisions: Vec<Precision>,
    /// The key whose value names the narrowest precision that the device may use.
    pub precision_setting: Option<String>,
    /// The key for each worker's number of threads. Unless the user sets it, the device divides the CPU's cores
    /// among its workers, so the host may try other numbers of workers.
    pub threads_setting: Option<String>,
    /// The key that gives all its workers one pool of threads. With it set, the device suits any number of requests in
    /// flight.
    pub shared_threads_setting: Option<String>,
    /// The key of a device that is faster when it is promised shapes. Unless the user sets it to `false`, the host may
    /// also compile a model for its commonest shapes.
    pub fix_shapes_setting: Option<String>,
    /// The key for the most rows that a model is built for. The host sets it when batching is on.
    pub max_batch_setting: Option<String>,
    /// The key of a device that can take the inputs which have defaults in the model's file. The host sets it to `true`
    /// for such a file, and the model then lists those inputs after the others.
    pub overridable_inputs_setting: Option<String>,
}

impl DeviceCapabilities {
    /// For a device that states nothing: each of the usual keys that it has means what it usually does.
    #[doc(hidden)]
    pub fn by_usual_keys(settings: &[String]) -> Self {
        let own = |key: &str| settings.iter().find(|own| *own == key).cloned();
        Self {
            precision_setting: own(PRECISION_SETTING),
            fix_shapes_setting: own(FIX_SHAPES_SETTING),
            overridable_inputs_setting: own(OVERRIDES_SETTING),
            ..Self::default()
        }
    }

    /// A key that it names, though a device with these settings does not have it.
    #[doc(hidden)]
    pub fn unlisted_key(&self, settings: &[String]) -> Option<&String> {
        let keys = [
            &self.precision_setting,
            &self.threads_setting,
            &self.shared_threads_setting,
            &self.fix_shapes_setting,
            &self.max_batch_setting,
            &self.overridable_inputs_setting,
        ];
        keys.into_iter().flatten().find(|key| !settings.contains(key))
    }

    #[doc(hidden)]
    pub fn to_abi(&self) -> abi::CapabilitiesInfo {
        abi::CapabilitiesInfo {
            precisions: self.precisions.iter().fold(0, |bits, precision| bits | precision.to_abi().0),
            precision_setting: c_name::write(&self.precision_setting),
            threads_setting: c_name::write(&self.threads_setting),
            shared_threads_setting: c_name::write(&self.shared_threads_setting),
            fix_shapes_setting: c_name::write(&self.fix_shapes_setting),
            max_batch_setting: c_name::write(&self.max_batch_setting),
            overridable_inputs_setting: c_name::write(&self.overridable_inputs_setting),
        }
    }

    /// `None` if a key does not end in NUL, or is not UTF-8.
    #[doc(hidden)]
    pub fn from_abi(info: &abi::CapabilitiesInfo) -> Option<Self> {
        Some(Self {
            precisions: Precision::all().filter(|precision| info.precisions & precision.to_abi().0 != 0).collect(),
            precision_setting: c_name::read(&info.precision_setting)?,
            threads_setting: c_name::read(&info.threads_setting)?,
            shared_threads_setting: c_name::read(&info.shared_threads_setting)?,
            fix_shapes_setting: c_name::read(&info.fix_shapes_setting)?,
            max_batch_setting: c_name::read(&info.max_batch_setting)?,
            overridable_inputs_setting: c_name::read(&info.overridable_inputs_setting)?,
        })
    }
}
