//! Which outputs ONNX Runtime may write straight into a request's buffers.
//!
//! Such a buffer must have the right shape before the run, or the run fails. Exporters often declare the shape that their
//! one example gave, so a declared shape is used only where nothing suggests that the real one may differ.

use infermux_onnx::Outline;
use infermux_sdk::{DType, Signature, TensorSpec};

/// The sizes of these operators' outputs depend on the values that they are given.
const SIZED_BY_VALUES: [&str; 7] = ["Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Sequence", "Unique"];

/// Whether the sizes in a model may change from one request to the next. A `.ort` file has no outline.
pub(super) fn sizes_may_vary(inputs: &[TensorSpec], outline: Option<&Outline>) -> bool {
    inputs.iter().any(|input| input.shape().is_none()) || outline.is_some_and(|it| it.uses(&SIZED_BY_VALUES))
}

/// One flag for each output, of a model whose sizes do not vary.
///
/// `inferred` has ONNX Runtime's descriptions of them, which leave open any size that the graph contradicts.
pub(super) fn choose(Signature { inputs, outputs }: &Signature, inferred: &[TensorSpec]) -> Vec<bool> {
    let is_in_place = |output: &TensorSpec| {
        // One that is also an input, or another output, is passed through, and its buffer left alone.
        let is_computed = inputs.iter().chain(outputs).filter(|it| it.name() == output.name()).count() == 1;
        let inferred = inferred.iter().find(|it| it.name() == output.name()).and_then(TensorSpec::shape);
        is_computed && output.dtype() != DType::String && inferred.is_some() && inferred == output.shape()
    };
    outputs.iter().map(is_in_place).collect()
}
