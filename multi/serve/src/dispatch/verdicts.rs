//! Carries out the verifier's decisions: to leave a member out, to take it back, and to ask the processor.

use super::effects::Rare;
use super::faults::announce;
use super::records::{Errand, ModelRecord};
use super::requests::Queue;
use crate::report::Change;
use crate::setup::Description;
use infermux_sched::{self as sched, Action, CheckId, Event, MemberId, Nanos, Report};
use infermux_types::{Error, error};

#[cold]
pub(super) fn handle(record: &mut ModelRecord, schedule: &sched::Model, action: Action) -> Option<Rare> {
    let outlets = record.outlets.clone();
    match action {
        Action::Consult { check } => {
            Some(Rare::Errand { outlets, errand: Errand::Consult(check, schedule.answers_for(check)) })
        }
        Action::LeaveOut { member, reference } => {
            let model = outlets.model();
            let why = explain(model, member, reference, schedule.showing(member).difference);
            record.members[member].left_out_for = Some(why.clone());
            // Plain `MULTI` tries every engine of the processor, and one that does not suit the model is no news.
            let described = &model.members[member];
            let has_served =
                model.member_ids().any(|id| model.engine_of(id) == member && record.members[id].completed > 0);
            let is_news =
                described.named || !described.config.is_processor || has_served || described.config.has_tolerance;
            outlets
                .events
                .announce_wrong(&described.label, why, is_news)
                .then(|| Rare::Publish { outlets: outlets.clone() })
        }
        Action::TakeBack { member } => {
            record.members[member].left_out_for = None;
            announce(record, member, Change::Readmitted)
        }
        _ => unreachable!("it is not the verifier's"),
    }
}

/// Why a member is left out. The reference is as in [`Action::LeaveOut`].
pub(super) fn explain(model: &Description, member: MemberId, reference: Option<MemberId>, share: Option<f64>) -> Error {
    let whose = match reference {
        Some(reference) if reference == member => "its earlier ones".into(),
        Some(reference) => format!("{}'s", model.members[reference].label),
        None => "the processor's".into(),
    };
    let how = match share.filter(|share| share.is_finite()) {
        Some(share) => format!("differ from {whose} by {share:.1e} of their size"),
        None => format!("are unlike {whose}"),
    };
    error!(Lost, "on {}, its answers {how}", model.interface().name)
}

impl Queue {
    /// The processor has given its opinion, or could not.
    pub(crate) fn consulted(&self, check: CheckId, report: Option<Report>, time: Nanos) {
        let mut state = self.dispatcher.lock();
        report.into_iter().for_each(|report| state.scheduler[self.id].attach(report));
        self.step(state, Event::Consulted { check, time });
    }
}
