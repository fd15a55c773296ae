//! Reads what MULTI needs to know of a model's file before any device has compiled it.

use infermux_multi::{GraphTraits, Stated};
use infermux_onnx::{Declarations, Survey, dtype_of};
use infermux_types::DType;
use std::path::Path;

/// Each is the beginning of some ONNX operators' names.
const PICKING: &[&str] = &["TopK", "NonMaxSuppression", "NonZero", "Compress", "Unique", "EfficientNMS", "BatchedNMS"];
const RANDOM: &[&str] = &["Random", "Multinomial", "Bernoulli"];
const QUANTISING: &[&str] = &["QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "QAttention", "MatMulNBits"];

/// Of a file that is not ONNX, only the devices can tell anything.
pub(crate) fn stated_by(path: &Path, is_batching: bool) -> Stated {
    // A copy of a file that the devices must refuse would pass for the model's own.
    let allowed =
        |location: &Path| infermux_onnx::locate_weights(path, location).map(|_| path.with_file_name(location)).ok();
    let Ok(mut declared) = Declarations::read(path) else {
        // OpenVINO's IR has its weights beside it.
        let is_ir = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("xml"));
        let weights = path.with_extension("bin").file_name().filter(|_| is_ir).and_then(|name| allowed(name.as_ref()));
        return Stated { weight_files: Vec::from_iter(weights), ..Stated::default() };
    };
    let inputs_with_defaults = std::mem::take(&mut declared.inputs_with_defaults);
    let survey = Survey::read(path).unwrap_or_default();
    let weight_files = survey.weight_locations.iter().filter_map(|location| allowed(location.as_ref())).collect();
    let mixes_rows = is_batching.then(|| infermux_onnx::find_mixing_of_rows(path)).flatten();
    Stated {
        signature: declared.signature().ok(),
        inputs_with_defaults,
        mixes_rows,
        weight_files,
        graph: Some(traits_of(&survey)),
    }
}

fn traits_of(survey: &Survey) -> GraphTraits {
    let has_any =
        |starts: &[&str]| survey.operators.iter().any(|kind| starts.iter().any(|start| kind.starts_with(start)));
    GraphTraits {
        picks: has_any(PICKING),
        is_random: has_any(RANDOM),
        has_loops: has_any(&["Loop"]),
        is_half: survey.weight_types.iter().any(|&code| matches!(dtype_of(code), Some(DType::F16 | DType::BF16))),
        is_quantized: has_any(QUANTISING),
    }
}
