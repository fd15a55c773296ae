use crate::raw::{Buffer, CompileArgs, Model, Offer, Place, Slot};
use crate::stop::{Check, Stop, broken, skip, when};
use crate::subject::{Sample, Subject};
use crate::value::Value;
use infermux_abi::Status;
use infermux_types::TensorSpec;
use std::sync::Arc;

pub(super) fn bounds(subject: &Subject) -> Check {
    let model = subject.compile()?;
    let mut slot = Slot::new(&model)?;
    for size in 1..=3 {
        let inputs = subject.inputs(&model, size)?;
        let mut rooms = vec![0];
        while let Some(room) = rooms.pop() {
            let mut job = subject.job(&model, Offer { place: Place::Roomy, room, rubbish: 0 }, &inputs)?;
            let ran = slot.run(&mut job);
            job.expect_guards_intact().and(ran)?;
            // Just enough for an output of dynamic shape, and just too little.
            let dynamic = model.signature.outputs.iter().zip(&job.answers).filter(|(spec, _)| spec.shape().is_none());
            let needed = dynamic.map(|(_, answer)| answer.bytes.len()).filter(|&bytes| room == 0 && bytes > 1);
            rooms.extend(needed.flat_map(|bytes| [bytes, bytes - 1]));
        }
    }
    Ok(())
}

/// Runs each sample in such buffers.
fn replay_in(subject: &Subject, place: Place) -> Check {
    let model = subject.compile()?;
    let (samples, mut slot) = (subject.samples(&model)?, Slot::new(&model)?);
    let offer = Offer { place, room: 1 << 16, rubbish: 0 };
    samples.iter().try_for_each(|sample| subject.replay(&model, &mut slot, offer, sample).map(drop))
}

pub(super) fn alignment(subject: &Subject) -> Check {
    if subject.device.domain.is_some() {
        skip!("its tensors are always in its own blobs");
    }
    when("with tensors one element past an aligned address", replay_in(subject, Place::Skewed))
}

pub(super) fn lending(subject: &Subject) -> Check {
    let (domain, model) = (subject.domain()?, subject.compile()?);
    let allocate = |bytes| Buffer::in_domain(&model, domain, bytes, Place::Roomy, (false, 0));
    let mut blobs = [1, 1, 255, 4097, 1 << 20].map(allocate).into_iter().collect::<Check<Vec<_>>>()?;
    blobs.iter_mut().zip(1..).for_each(|(blob, mark)| blob.bytes_mut().fill(mark));

    // There are more leases than slots, and the application fills them all before any runs.
    let (samples, mut slot) = (subject.samples(&model)?, Slot::new(&model)?);
    let leases = || samples.iter().cycle().take(2 * subject.args.workers as usize + 3);
    let jobs = leases().map(|sample| subject.job(&model, Offer::USUAL, &sample.inputs));
    let mut jobs = jobs.collect::<Check<Vec<_>>>()?;
    for (job, sample) in jobs.iter_mut().zip(leases()) {
        slot.run(job)?;
        when("with several requests lent at once", subject.expect_answers(&model, job, sample))?;
    }
    if blobs.iter().zip(1..).any(|(blob, mark)| blob.bytes().iter().any(|&byte| byte != mark)) {
        broken!("two blobs overlap");
    }
    when("in blobs that are larger than their tensors", replay_in(subject, Place::Roomy))?;

    // Any device of the domain may be the one that runs a lease.
    let families = subject.instance.plugin.families.iter();
    let peers = families.flat_map(|family| subject.instance.list(family).unwrap_or_default());
    for peer in peers.filter(|peer| peer.domain == subject.device.domain && peer.name != subject.device.name) {
        let mut args = CompileArgs { device: peer.name.clone(), ..subject.args.clone() };
        args.settings.retain(|(key, _)| peer.settings.contains(key));
        let Some(other) = Model::compile(&subject.instance, &args).ok().filter(|it| it.signature == model.signature)
        else {
            continue;
        };
        let mut lent_by_peer = subject.job(&other, Offer::USUAL, &samples[0].inputs)?;
        let ran = slot.run(&mut lent_by_peer).and_then(|()| subject.expect_answers(&model, &lent_by_peer, &samples[0]));
        when(format_args!("in blobs that were made for {}", peer.name), ran)?;
    }
    Ok(())
}

pub(super) fn import(subject: &Subject) -> Check {
    let (domain, model) = (subject.domain()?, subject.compile()?);
    match Buffer::in_domain(&model, domain, 1, Place::Imported, (false, 0)) {
        Err(Stop::Refused { status: Status::UNSUPPORTED, message, .. }) => skip!("{message}"),
        imported => drop(imported?),
    }
    when("in imported memory", replay_in(subject, Place::Imported))
}

/// The suite has no vendor's calls, so it reads what was left on the device by giving that back as an input.
pub(super) fn device_memory(subject: &Subject) -> Check {
    let Some(location) = subject.device.location else { skip!("it declares no device memory") };
    let model = subject.compile()?;
    let (samples, mut slot) = (subject.samples(&model)?, Slot::new(&model)?);
    let mut kept = Vec::new();
    for sample in &samples {
        let mut job = subject.job(&model, Offer::USUAL, &sample.inputs)?;
        job.keep_outputs_at(location);
        when("with outputs that stay on the device", slot.run(&mut job))?;
        if job.answers.iter().zip(&sample.answers).any(|(kept, fetched)| kept.shape != fetched.shape) {
            broken!("an output has another shape when it stays on the device");
        }
        kept.push(Arc::new(job));
    }
    // They must outlive their slot, as they have its later runs.
    drop(slot);

    let specs = &model.signature.inputs;
    let expect = |Sample { answers: inputs, .. }| {
        let fits = |(spec, value): (&TensorSpec, &Value)| spec.dtype() == value.dtype && spec.accepts(&value.shape);
        if specs.len() != inputs.len() || !specs.iter().zip(&inputs).all(fits) {
            skip!("outputs stay on the device, but to read them the suite needs a model that takes its own outputs");
        }
        subject.sample(&model, inputs)
    };
    let (expected, mut slot) = (samples.into_iter().map(expect).collect::<Check<Vec<_>>>()?, Slot::new(&model)?);
    // Twice, since an input must be left as it was.
    for (earlier, expected) in kept.iter().zip(&expected).cycle().take(2 * kept.len()) {
        let mut job = subject.job(&model, Offer::USUAL, &expected.inputs)?;
        job.feed_from(earlier);
        let ran = slot.run(&mut job).and_then(|()| subject.expect_answers(&model, &job, expected));
        when("with inputs that an earlier request left on the device", ran)?;
    }
    Ok(())
}
