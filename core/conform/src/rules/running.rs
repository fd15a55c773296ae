use super::errors::odd_inputs;
use crate::raw::{Offer, Slot};
use crate::stop::{Check, Stop, skip, when};
use crate::subject::{Subject, takes_onnx};
use crate::tiny_model;
use crate::value::expect_same;
use infermux_abi::{self as abi, Status};
use std::time::Duration;

/// How long to watch for what must not happen. A slow machine may hide a fault, but cannot invent one.
const VIGIL: Duration = Duration::from_millis(100);

pub(super) fn run(subject: &Subject) -> Check {
    let model = subject.compile()?;
    let is_dynamic = model.signature.inputs.iter().any(|spec| spec.shape().is_none());
    match subject.samples(&model) {
        Err(Stop::Refused { status: Status::BAD_REQUEST | Status::UNSUPPORTED, message, .. }) if is_dynamic => {
            skip!("it refused the suite's inputs, so give their shapes, with --shape: {message}")
        }
        samples => samples.map(drop),
    }
}

pub(super) fn answer(subject: &Subject) -> Check {
    if !subject.computes() {
        skip!("it is simulated, and computes no outputs");
    }
    if !subject.has_tiny_model || !takes_onnx(&subject.device) {
        skip!("the suite does not know what this model computes");
    }
    let model = subject.compile()?;
    for sample in subject.samples(&model)? {
        let Some(right) = tiny_model::answer(&sample.inputs) else { skip!("its input is not float32") };
        when("for Relu", expect_same(&model.signature.outputs, &sample.answers, &right))?;
    }
    Ok(())
}

pub(super) fn outputs(subject: &Subject) -> Check {
    let model = subject.compile()?;
    let sample = &subject.samples(&model)?[0];
    let needed = sample.answers.iter().map(|answer| answer.bytes.len()).max().unwrap_or(0);
    for room in [0, needed, 2 * needed + 64] {
        let offer = Offer { room, rubbish: 0xff, ..Offer::USUAL };
        let replayed = subject.replay(&model, &mut Slot::new(&model)?, offer, sample);
        when("with outputs that were full of 0xff, and not of 0", replayed)?;
    }
    Ok(())
}

pub(super) fn inputs(subject: &Subject) -> Check {
    let model = subject.compile()?;
    let mut slot = Slot::new(&model)?;
    for size in 1..=2 {
        let mut job = subject.job(&model, Offer::USUAL, &subject.inputs(&model, size)?)?;
        slot.run(&mut job)?;
        job.expect_inputs_untouched()?;
    }
    Ok(())
}

pub(super) fn reuse(subject: &Subject) -> Check {
    let model = subject.compile()?;
    let (samples, mut slot) = (subject.samples(&model)?, Slot::new(&model)?);
    let mut earlier = Vec::new();
    for sample in &samples {
        earlier.push(when("on a slot that had run", subject.replay(&model, &mut slot, Offer::USUAL, sample))?);
        when("during a later run", earlier.iter().flat_map(|job| &job.given).try_for_each(|it| it.expect_unchanged()))?;
    }
    let job = &mut earlier[0];
    for sample in samples.iter().chain(samples.iter().rev()) {
        job.load(&model, &sample.inputs)?;
        slot.run(job)?;
        when("with new inputs in the same buffers", subject.expect_answers(&model, job, sample))?;
    }
    Ok(())
}

pub(super) fn ending(subject: &Subject) -> Check {
    let model = subject.compile()?;
    let offer = Offer { room: 1 << 16, rubbish: 0x5a, ..Offer::USUAL };
    let (mut job, mut slot) = (subject.job(&model, offer, &subject.inputs(&model, 1)?)?, Slot::new(&model)?);
    for _ in 0..2 {
        slot.run(&mut job)?;
        job.spoil_outputs();
        std::thread::sleep(VIGIL);
        job.expect_outputs_still_spoilt()?;
        job.given.iter().try_for_each(|given| given.expect_unchanged())?;
    }
    Ok(())
}

pub(super) fn completion(subject: &Subject) -> Check {
    if subject.instance.plugin.submit.is_none() {
        skip!("the plugin lacks {:?}", abi::SUBMIT_EXTENSION);
    }
    let model = subject.compile()?;
    let (samples, mut slot) = (subject.samples(&model)?, Slot::new(&model)?);
    for sample in samples.iter().cycle().take(12) {
        subject.replay(&model, &mut slot, Offer::USUAL, sample)?;
    }
    // Paths that fail are the ones that complete twice, or never.
    for (_, inputs) in odd_inputs(subject, &model)? {
        match slot.run(&mut subject.job(&model, Offer::USUAL, &inputs)?) {
            Ok(()) | Err(Stop::Refused { .. }) => {}
            Err(stop) => return Err(stop),
        }
    }
    let ledger = slot.ledger.clone();
    drop((slot, model));
    std::thread::sleep(VIGIL);
    ledger.expect_no_strays()
}

pub(super) fn batch(subject: &Subject) -> Check {
    let model = subject.compile()?;
    if model.batch == 1 {
        skip!("the model's batch is 1");
    }
    let (samples, mut slot) = (subject.samples(&model)?, Slot::new(&model)?);
    // A short batch after a full one finds what the full one left behind.
    for count in [model.batch, 2, model.batch - 1, 1] {
        let rows = || samples.iter().cycle().skip(count).take(count);
        let jobs = rows().map(|sample| subject.job(&model, Offer::USUAL, &sample.inputs));
        let mut jobs = jobs.collect::<Check<Vec<_>>>()?;
        when(format_args!("in a batch of {count}"), slot.run_all(&mut jobs))?;
        for (row, (job, sample)) in jobs.iter().zip(rows()).enumerate() {
            let checked = subject.expect_answers(&model, job, sample);
            let checked =
                checked.and_then(|()| job.expect_inputs_untouched()).and_then(|()| job.expect_guards_intact());
            when(format_args!("in request {row} of a batch of {count}"), checked)?;
        }
    }
    Ok(())
}
