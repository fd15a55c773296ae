//! What a model's graph shows of how its answers may vary, where the host can read it.

use crate::difference::Precision;
use infermux_runtime::Device;
use infermux_types::DeviceKind;

/// What kinds of operator and weight a model's file has.
#[derive(Clone, Copy, Debug, Default)]
pub struct GraphTraits {
    /// It ranks or picks rows, as with `TopK` or NMS, so they may change places in another precision.
    pub picks: bool,
    /// It draws random numbers, so no two of its answers can be compared.
    pub is_random: bool,
    /// It loops for as long as its inputs say, so a run may never end.
    pub has_loops: bool,
    /// It computes in 16-bit floats.
    pub is_half: bool,
    /// It is quantised.
    pub is_quantized: bool,
}

/// The narrowest type that a device is known to use, from its kind, its setting `precision`, and the model's file.
pub(super) fn precision(device: &Device, settings: &[(String, String)], graph: GraphTraits) -> Precision {
    let setting = settings.iter().find(|(key, _)| key == "precision").map(|(_, value)| value.to_ascii_lowercase());
    let of_setting = match setting.as_deref() {
        None | Some("fp32" | "f32" | "model") => Precision::Full,
        Some(value) if value.ends_with('8') => Precision::Int8,
        Some(_) => Precision::Half,
    };
    let of_kind = match device.hardware.kind {
        Some(DeviceKind::Fpga) => Precision::Int8,
        Some(DeviceKind::Npu | DeviceKind::Dla) => Precision::Half,
        _ => Precision::Full,
    };
    let of_file = [(graph.is_quantized, Precision::Int8), (graph.is_half, Precision::Half)];
    of_file
        .into_iter()
        .filter(|(has_it, _)| *has_it)
        .map(|(_, precision)| precision)
        .fold(of_setting.max(of_kind), Ord::max)
}
