//! Reads what MULTI needs to know of a model's file before any device has compiled it.

use infermux_multi::{GraphTraits, Stated};
use infermux_onnx::Outline;
use infermux_types::text;
use std::path::Path;

/// Each is the beginning of some ONNX operators' names.
const PICKING: &[&str] = &["TopK", "NonMaxSuppression", "NonZero", "Compress", "Unique", "EfficientNMS", "BatchedNMS"];
const RANDOM: &[&str] = &["Random", "Multinomial", "Bernoulli"];

/// Of a file that is not ONNX, only the devices can tell anything.
pub(crate) fn stated_by(path: &Path, is_batching: bool) -> Stated {
    // A copy of a file that the devices must refuse would pass for the model's own.
    let allowed =
        |location: &Path| infermux_onnx::locate_weights(path, location).map(|_| path.with_file_name(location)).ok();
    let Ok(outline) = Outline::read(path) else {
        // OpenVINO's IR has its weights beside it.
        let is_ir = text::has_extension(path, &["xml"]);
        let weights = path.with_extension("bin").file_name().filter(|_| is_ir).and_then(|name| allowed(name.as_ref()));
        return Stated { weight_files: Vec::from_iter(weights), ..Stated::default() };
    };
    let has_convolutions = outline.uses(&["Conv"]);
    let signature = outline.signature().ok();
    let outputs = signature.as_ref().map_or(&[][..], |signature| &signature.outputs);
    Stated {
        output_quantization: infermux_onnx::quantizations_of(path, outputs),
        signature,
        mixes_rows: is_batching.then(|| infermux_onnx::find_mixing_of_rows(path)).flatten(),
        weight_files: outline.weight_locations.iter().filter_map(|location| allowed(location.as_ref())).collect(),
        graph: Some(GraphTraits {
            picks: outline.uses(PICKING),
            is_random: outline.uses(RANDOM),
            has_loops: outline.uses(&["Loop"]),
            has_convolutions,
            // The one `Gemm` of a convolutional network is little of its work.
            has_products: outline.uses(&["MatMul", "Attention", "LSTM"])
                || outline.uses(&["Gemm"]) && !has_convolutions,
            precision: outline.precision,
        }),
        inputs_with_defaults: outline.inputs_with_defaults,
    }
}
