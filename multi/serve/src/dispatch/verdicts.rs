//! Carries out the verifier's decisions: to leave a candidate out, to take it back, and to ask the processor.

use super::effects::{Deferred, announce};
use super::records::{ModelRecord, SlowJob};
use crate::report::Change;
use crate::setup::Description;
use infermux_sched::{self as sched, Action, CandidateId};
use infermux_types::{Error, error};

pub(super) fn handle(record: &mut ModelRecord, schedule: &sched::Model, action: Action) -> Option<Deferred> {
    let outlets = record.outlets.clone();
    match action {
        Action::Consult { check } => {
            Some(Deferred::SlowJob { outlets, job: SlowJob::Consult(check, schedule.answers_for(check)) })
        }
        Action::LeaveOut { candidate, reference } => {
            let model = outlets.model();
            let why = explain(model, candidate, reference, schedule.showing(candidate).difference);
            record.candidates[candidate].left_out_for = Some(why.clone());
            // Plain `MULTI` tries every engine of the processor, and one that does not suit the model is no news.
            let described = &model.candidates[candidate];
            let has_served = model
                .candidate_ids()
                .any(|id| model.version_of(id) == candidate && record.candidates[id].completed > 0);
            // The device itself is right, and most approximations are tried only to be turned down.
            if described.config.version > 0 {
                let message = format!("{} is excluded on {}: {why}", described.describe_version(), described.label);
                return outlets.events.log(message, has_served).then(|| Deferred::Publish { outlets: outlets.clone() });
            }
            let is_news =
                described.named || !described.config.is_processor || has_served || described.config.has_tolerance;
            outlets
                .events
                .announce_wrong(&described.label, why, is_news)
                .then(|| Deferred::Publish { outlets: outlets.clone() })
        }
        Action::TakeBack { candidate } => {
            record.candidates[candidate].left_out_for = None;
            (outlets.model().primary(candidate) == candidate)
                .then(|| announce(record, candidate, Change::Readmitted))?
        }
        _ => unreachable!("it is not the verifier's"),
    }
}

/// Why a candidate is left out. The reference is as in [`Action::LeaveOut`].
pub(super) fn explain(
    model: &Description,
    candidate: CandidateId,
    reference: Option<CandidateId>,
    share: Option<f64>,
) -> Error {
    let whose = match reference {
        Some(reference) if reference == candidate => "its own earlier answers".into(),
        Some(reference) => format!("{}'s", model.candidates[reference].label),
        None => "the CPU's".into(),
    };
    let how = match share.filter(|share| share.is_finite()) {
        Some(share) => format!("differ from {whose} by {share:.1e} of their size"),
        None => format!("do not match {whose}"),
    };
    error!(Lost, "on {}, its answers {how}", model.interface().name)
}
