//! Settles how the application sees a model, from the devices that have compiled it first.

use crate::batching;
use crate::setup::{self, Description, Interface};
use infermux_frames::{Preprocess, Target};
use infermux_runtime::Tensor;
use infermux_sched::CandidateId;
use infermux_types::{LEFT_OUT, Result, Signature, TensorSpec, bail, text};
use std::sync::Arc;

/// `None` if no device has compiled.
pub(super) fn choose(model: &Description, compiled: &[(CandidateId, Signature)]) -> Result<Option<Interface>> {
    let Description { candidates, absent, options, stated, .. } = model;
    let reference = compiled
        .iter()
        .min_by_key(|(id, _)| (!candidates[*id].has_common_file, candidates[*id].config.version > 0, *id));
    let Some((id, signature)) = reference else { return Ok(None) };
    let candidate = &candidates[model.primary(*id)];
    let name = candidate.file_name().into_owned();
    // A device that is alone has no other to agree with.
    let agreed = stated
        .signature_like(signature)
        .filter(|_| candidate.has_common_file && (model.listed().count() > 1 || model.has_approximations()));
    let signature = agreed.cloned().unwrap_or_else(|| stated.required(signature));
    let mut signature = if options.dequantize { setup::dequantized(&signature) } else { signature };
    let shapes = options.shapes.of_each(&signature.inputs, &name)?;
    for (spec, shape) in signature.inputs.iter_mut().zip(shapes) {
        if let Some(shape) = shape.filter(|_| spec.shape().is_none()) {
            *spec = TensorSpec::fixed(spec.name(), spec.dtype(), &shape);
        }
    }
    let tensors = || compiled.iter().flat_map(|(_, signature)| signature.inputs.iter().chain(&signature.outputs));
    let mut bound = options.binds.iter().flat_map(|(a, b)| [a, b]);
    let is_complete = absent.is_empty() && compiled.len() >= model.listed().count();
    if let Some(unknown) = bound.find(|name| is_complete && !tensors().any(|spec| spec.name() == *name)) {
        bail!(BadConfig, "the option bind names {unknown:?}, but no file of the model has a tensor of that name");
    }
    let is_fixed = signature.inputs.iter().all(|spec| spec.shape().is_some());
    let is_taken = |spec: &TensorSpec| signature.inputs.iter().any(|input| input.name() == spec.name());
    let has_optional = candidate.has_common_file && !stated.inputs_with_defaults.iter().any(is_taken);
    let optional = if has_optional { stated.inputs_with_defaults.clone() } else { Vec::new() };
    let left_out = optional.iter().map(|spec| Tensor::zeros(spec.dtype(), &LEFT_OUT).map(Arc::new));
    let left_out = left_out.collect::<Result<_>>()?;
    let obstacle = options.batching.then(|| batching::obstacle(&signature, stated)).flatten();
    obstacle.iter().for_each(|why| batching::warn(&name, why));
    let has_rows = options.batching && obstacle.is_none();
    let frames = targets(&signature.inputs, &options.preprocess, &name)?;
    signature.inputs.extend(optional);
    Ok(Some(Interface { name, device: candidate.label.clone(), signature, left_out, is_fixed, has_rows, frames }))
}

fn targets(inputs: &[TensorSpec], wanted: &[(String, Preprocess)], model: &str) -> Result<Vec<Option<Target>>> {
    let mut targets = vec![None; inputs.len()];
    for (name, preprocess) in wanted {
        let Some(index) = inputs.iter().position(|spec| spec.name() == name || name.is_empty()) else {
            let names = text::list(inputs.iter().map(|spec| format!("{:?}", spec.name())));
            bail!(BadConfig, "preprocess names {name:?}, but {model} has no such input; it has {names}");
        };
        targets[index] = Some(Target::new(&inputs[index], *preprocess)?);
    }
    Ok(targets)
}
