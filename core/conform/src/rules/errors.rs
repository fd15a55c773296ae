//! The class of an error decides whether the host tries again, and whether it rests the device.

use crate::raw::{CompileArgs, Model, Offer, Slot};
use crate::stop::{Check, Stop, allow, broken, skip, when};
use crate::subject::Subject;
use crate::value::Value;
use infermux_abi::{self as abi, Status};

const NOT_THE_DEVICE: &[Status] = &[Status::BAD_REQUEST, Status::UNSUPPORTED];

pub(super) fn bad_model(subject: &Subject) -> Check {
    if subject.device.formats.is_empty() {
        skip!("it reads no model file");
    }
    if subject.instance.plugin.table.flags & abi::PLUGIN_MAY_ABORT != 0 {
        skip!("it may abort, so the host tries each model in a child process first");
    }
    let no_file = |why| Stop::Skipped(format!("the suite cannot make a damaged model: {why}"));
    let whole = std::fs::read(&subject.args.path).map_err(no_file)?;
    let extension = subject.args.path.extension().unwrap_or_default();
    let noise: Vec<u8> = (0..=u8::MAX).rev().collect();
    for (what, bytes) in [("missing", None), ("cut-off", Some(&whole[..whole.len() / 2])), ("noise", Some(&noise))] {
        let path = subject.trial.file(what).with_extension(extension);
        bytes.map(|bytes| std::fs::write(&path, bytes)).transpose().map_err(no_file)?;
        let compiled = Model::compile(&subject.instance, &CompileArgs { path, ..subject.args.clone() });
        // In a format that the suite does not know, any bytes may be a model.
        if when(format_args!("with a {what} file"), allow(NOT_THE_DEVICE, compiled))?
            && (bytes.is_none() || subject.has_tiny_model)
        {
            broken!("a {what} file compiled");
        }
    }
    when("after a bad model", subject.compile().map(drop))
}

pub(super) fn bad_setting(subject: &Subject) -> Check {
    if subject.device.settings.is_empty() {
        skip!("it has no settings");
    }
    for key in subject.device.settings.iter().filter(|key| *key != "*") {
        for value in ["", "-99999999999999999999 ü %s"] {
            let compiled = Model::compile(&subject.instance, &subject.args.clone().with(key, value));
            when(format_args!("with {key}={value:?}"), allow(&[Status::BAD_SETTING], compiled))?;
        }
    }
    Ok(())
}

/// Requests that fit the model, and that a device may well refuse.
pub(super) fn odd_inputs(subject: &Subject, model: &Model) -> Check<[(&'static str, Vec<Value>); 2]> {
    let extreme = subject.inputs(model, 1)?.iter().map(Value::extreme).collect();
    Ok([("with every bit of the inputs set", extreme), ("with each dynamic dimension 0", subject.inputs(model, 0)?)])
}

pub(super) fn bad_input(subject: &Subject) -> Check {
    let model = subject.compile()?;
    let (samples, mut slot) = (subject.samples(&model)?, Slot::new(&model)?);
    for (oddity, inputs) in odd_inputs(subject, &model)? {
        let mut job = subject.job(&model, Offer::USUAL, &inputs)?;
        when(oddity, allow(NOT_THE_DEVICE, slot.run(&mut job)))?;
        when(format_args!("after a request {oddity}"), subject.replay(&model, &mut slot, Offer::USUAL, &samples[0]))?;
    }
    Ok(())
}
