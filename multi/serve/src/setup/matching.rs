//! Pairs the tensors of a device's own file with the model's. Compilers rename them, and add or drop unit dimensions.

use super::adapting::{Flow, Layout, adapter};
use infermux_runtime::{Adapter, Wire, Wiring};
use infermux_types::{Result, Signature, TensorSpec, bail, text};
use std::collections::{BTreeSet, HashMap};

/// For each of a device's tensors, the model's tensor that it is. The inputs after the required ones have defaults.
pub(crate) fn wire(
    model: &Signature,
    required_inputs: usize,
    device: &Signature,
    binds: &[(String, String)],
    layout: Option<Layout>,
) -> Result<Wiring> {
    let (required, optional) = model.inputs.split_at(required_inputs);
    let takes_optional = device.inputs.len() == model.inputs.len();
    let theirs = if takes_optional { &device.inputs[..required_inputs] } else { &device.inputs };
    let mut inputs = pair(Flow::Input, required, theirs, binds, layout)?;
    let places = required_inputs..model.inputs.len();
    let mut unread = Vec::new();
    if takes_optional {
        inputs.extend(places.map(|index| Wire { index, adapter: Adapter::Plain }));
    } else {
        unread.extend(places.zip(optional.iter().map(|spec| spec.name().to_owned())));
    }
    Ok(Wiring { inputs, unread, outputs: pair(Flow::Output, &model.outputs, &device.outputs, binds, layout)? })
}

type Rule<'a> = &'a dyn Fn(&TensorSpec, &TensorSpec) -> bool;

fn pair(
    flow: Flow,
    model: &[TensorSpec],
    device: &[TensorSpec],
    binds: &[(String, String)],
    layout: Option<Layout>,
) -> Result<Vec<Wire>> {
    let kind = if flow == Flow::Input { "input" } else { "output" };
    let fits = |ours: &TensorSpec, theirs: &TensorSpec| adapter(flow, ours, theirs, layout) != Ok(None);
    let describe = |spec: &TensorSpec| format!("{:?} ({spec})", spec.name());
    if model.len() != device.len() {
        let [device, model] = [device, model].map(|specs| text::list(specs.iter().map(describe)));
        bail!(BadModel, "its {kind}s are {device}, but the model's are {model}");
    }
    let is_bound =
        |a: &TensorSpec, b: &TensorSpec| binds.iter().any(|(x, y)| (x.as_str(), y.as_str()) == (a.name(), b.name()));
    let places: HashMap<_, _> = model.iter().enumerate().map(|(place, spec)| (spec.name(), place)).collect();
    // A file with the model's own names needs no binding, and one meant for another file must not cross its tensors.
    let is_renamed = !device.iter().all(|spec| places.contains_key(spec.name()));
    let rules: [Rule; 4] = [
        &|ours, theirs| is_renamed && (is_bound(ours, theirs) || is_bound(theirs, ours)),
        &|ours, theirs| ours.name() == theirs.name(),
        &fits,
        &|_, _| model.len() == 1,
    ];
    // The usual case needs no search, which would be slow among a thousand outputs.
    let by_name = BTreeSet::from_iter(device.iter().filter_map(|spec| places.get(spec.name()))).len() == model.len();
    let mut pairs = Vec::from_iter(device.iter().map(|spec| by_name.then(|| places[spec.name()])));
    let mut open = Vec::from_iter((0..model.len()).filter(|_| !by_name));
    for rule in rules {
        for index in 0..device.len() {
            let ours = Vec::from_iter(open.iter().copied().filter(|&ours| rule(&model[ours], &device[index])));
            let rivals = |ours: usize| {
                (0..device.len()).filter(|&other| pairs[other].is_none() && rule(&model[ours], &device[other])).count()
            };
            if let (None, &[only]) = (pairs[index], &ours[..])
                && rivals(only) == 1
            {
                pairs[index] = Some(only);
                open.retain(|&other| other != only);
            }
        }
    }
    let checked = |(theirs, pair): (&TensorSpec, &Option<usize>)| {
        let Some(ours) = *pair else {
            let open = open.iter().map(|&ours| describe(&model[ours]));
            bail!(
                BadModel,
                "its {kind} {} cannot be paired with exactly one of {}: name the pair with --bind (in a program, the option bind)",
                describe(theirs),
                text::list(open)
            );
        };
        let our_text = describe(&model[ours]);
        let their_text = describe(theirs);
        let Some(adapter) = adapter(flow, &model[ours], theirs, layout)? else {
            let remedy = if flow == Flow::Input && model[ours].shape().is_none() {
                ": fix the model's input with --shape (in a program, the option shapes)"
            } else {
                ""
            };
            bail!(BadModel, "its {kind} {their_text} differs from the model's {our_text}{remedy}");
        };
        let wire = Wire { index: ours, adapter };
        if wire.converts() || model[ours].name() != theirs.name() {
            let how = if wire.converts() { ", through a conversion" } else { "" };
            tracing::info!("the {kind} {our_text} is paired with {their_text}{how}");
        }
        Ok(wire)
    };
    device.iter().zip(&pairs).map(checked).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use infermux_types::{DType, Dim};

    fn paired(model: &Signature, device: &Signature, binds: &[(String, String)]) -> Result<Vec<usize>> {
        Ok(wire(model, model.inputs.len(), device, binds, None)?.inputs.iter().map(|wire| wire.index).collect())
    }

    fn inputs(tensors: &[(&str, &[usize])]) -> Signature {
        let inputs = tensors.iter().map(|(name, shape)| TensorSpec::fixed(*name, DType::F32, shape)).collect();
        Signature { inputs, outputs: Vec::new() }
    }

    #[test]
    fn names_come_before_shapes_and_unit_dimensions_do_not_count() {
        let model = inputs(&[("a", &[1, 4]), ("b", &[1, 4]), ("c", &[1, 9])]);
        let device = inputs(&[("c_fix", &[9, 1, 1]), ("b", &[4]), ("a_fix", &[1, 4])]);
        assert_eq!(paired(&model, &device, &[]).unwrap(), [2, 1, 0]);
    }

    #[test]
    fn twins_must_be_bound() {
        let model = inputs(&[("a", &[4]), ("b", &[4])]);
        let device = inputs(&[("x", &[4]), ("y", &[4])]);
        assert!(paired(&model, &device, &[]).unwrap_err().to_string().contains("--bind"));
        assert_eq!(paired(&model, &device, &[("b".into(), "x".into())]).unwrap(), [1, 0]);
    }

    #[test]
    fn another_layout_or_a_narrower_input_is_refused() {
        assert!(paired(&inputs(&[("a", &[1, 3, 8, 8])]), &inputs(&[("a", &[1, 8, 8, 3])]), &[]).is_err());
        let dynamic = Signature {
            inputs: vec![TensorSpec::new("a", DType::F32, Some(vec![Dim::Dynamic("n".into())]))],
            outputs: vec![],
        };
        assert!(paired(&dynamic, &inputs(&[("a", &[4])]), &[]).is_err());
        assert!(paired(&inputs(&[("a", &[4])]), &dynamic, &[]).is_ok());
    }
}
