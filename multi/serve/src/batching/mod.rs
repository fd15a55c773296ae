//! Rows as data. Which requests are joined, and into what parts one is split, is the scheduler's decision.

mod independence;
mod rows;

use crate::setup::Stated;
pub(crate) use independence::{Independence, RowCheck, Variety, compare};
use infermux_types::{DType, Signature, TensorSpec};
pub(crate) use rows::{
    Measures, Part, assemble, can_assemble, first_row, gather, measure, scatter, size_of, variety_of,
};

/// Why a model with these tensors cannot be batched, if it cannot.
pub(crate) fn obstacle(signature: &Signature, stated: &Stated) -> Option<String> {
    let of = |kind: &str, spec: &TensorSpec| {
        let why = match spec.dims().map(|dims| dims.first().map(|first| first.size())) {
            _ if matches!(spec.dtype(), DType::String | DType::Nested) => {
                "strings, sequences and maps cannot be batched"
            }
            Some(None) => "a scalar has no batch dimension",
            Some(Some(Some(_))) => "its first dimension is fixed",
            None | Some(Some(None)) => return None,
        };
        Some(format!("{kind} {:?} is {spec}, and {why}", spec.name()))
    };
    let inputs = signature.inputs.iter().filter_map(|spec| of("input", spec));
    let outputs = signature.outputs.iter().filter_map(|spec| of("output", spec));
    let mixing = stated.mixes_rows.clone();
    let no_inputs = signature.inputs.is_empty().then(|| "it has no inputs".to_owned());
    inputs.chain(outputs).chain(mixing).chain(no_inputs).next()
}

pub(crate) fn warn(model: &str, why: &str) {
    tracing::warn!("{model} runs without batching: {why}");
}
