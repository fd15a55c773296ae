use crate::raw::{CompileArgs, Model};
use crate::stop::{Check, Stop, broken, skip, when};
use crate::subject::{Subject, takes_onnx};
use infermux_abi::{Hint, Status};

pub(super) fn compile(subject: &Subject) -> Check {
    let is_owed = subject.has_tiny_model && takes_onnx(&subject.device);
    let model = match subject.compile() {
        Err(Stop::Refused { status: Status::BAD_SETTING, message, .. }) if !subject.args.settings.is_empty() => {
            skip!("{message}")
        }
        Err(Stop::Refused { status: status @ (Status::UNSUPPORTED | Status::BAD_REQUEST), message, .. })
            if status == Status::UNSUPPORTED || !is_owed =>
        {
            skip!("the device does not accept this model, so name another with -m: {message}")
        }
        compiled => compiled?,
    };
    let ways = [
        ("with the latency hint", CompileArgs { hint: Hint::LATENCY, ..subject.args.clone() }),
        ("with a hint that is not known yet", CompileArgs { hint: Hint(1000), ..subject.args.clone() }),
        ("with no cache and no number of workers", CompileArgs { cache_dir: None, workers: 0, ..subject.args.clone() }),
    ];
    for (way, args) in ways {
        if when(way, Model::compile(&subject.instance, &args))?.signature != model.signature {
            broken!("{way}, the model has different inputs or outputs");
        }
    }
    if model.read_signature().ok().as_ref() != Some(&model.signature) {
        broken!("a model's description changed before the model was released");
    }
    Ok(())
}

pub(super) fn cancel(subject: &Subject) -> Check {
    // With no cache, there is work to cancel.
    let args = CompileArgs { wanted: false, cache_dir: None, ..subject.args.clone() };
    match Model::compile(&subject.instance, &args) {
        Ok(model) if !model.reported_progress => skip!("it reports no progress"),
        Ok(_) | Err(Stop::Refused { .. }) => when("after a cancelled compile", subject.compile().map(drop)),
        Err(stop) => Err(stop),
    }
}
