use crate::raw::{Offer, Slot};
use crate::stop::{Check, allow, broken, skip, when};
use crate::subject::Subject;
use infermux_abi::{self as abi, Status};

const STOPPED: &[Status] = &[Status::TRANSIENT, Status::UNSUPPORTED, Status::BAD_REQUEST];
const RACES: usize = 4;

pub(super) fn stop(subject: &Subject) -> Check {
    let Some(table) = subject.instance.plugin.stop else { skip!("the plugin lacks {:?}", abi::STOP_EXTENSION) };
    let model = subject.compile()?;
    let (samples, mut slot, mut other) = (subject.samples(&model)?, Slot::new(&model)?, Slot::new(&model)?);
    let Some(stopper) = slot.stopper(table) else { skip!("its runs cannot be stopped") };
    let mut job = subject.job(&model, Offer::USUAL, &samples[0].inputs)?;
    stopper.set(true);
    if when("on a slot that was stopped", allow(STOPPED, slot.run(&mut job)))? {
        broken!("a run succeeded on a slot that was stopped");
    }
    when("beside a slot that was stopped", subject.replay(&model, &mut other, Offer::USUAL, &samples[0]))?;
    for sample in samples.iter().cycle().take(RACES) {
        stopper.set(false);
        when("after a stop was withdrawn", subject.replay(&model, &mut slot, Offer::USUAL, sample))?;
        let ran = std::thread::scope(|scope| {
            scope.spawn(|| stopper.set(true));
            allow(STOPPED, slot.run(&mut job))
        });
        if when("with a stop during the run", ran)? {
            when("in a run that succeeded during a stop", subject.expect_answers(&model, &job, &samples[0]))?;
        }
    }
    Ok(())
}
