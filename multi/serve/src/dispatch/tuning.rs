//! Lets a tuner lift the budget, follow the races, and read how each version has done.

use super::records::ModelRecord;
use super::requests::Dispatch;
use crate::report::{Trial, Tuning};
use crate::setup::Description;
use infermux_sched::{self as sched, CandidateId, Event, SECOND, State, Verdict};

impl Dispatch {
    pub(crate) fn begin_tuning(&self, samples: usize) {
        self.step(self.dispatcher.lock(), Event::Tune { samples });
    }

    pub(crate) fn end_tuning(&self) {
        self.dispatcher.lock().scheduler[self.id].set_pace(self.model().options.pace());
    }

    /// Whether the race on a candidate's hardware is decided, and who is on trial there.
    pub(crate) fn state_of_race(&self, candidate: CandidateId) -> (bool, Option<CandidateId>) {
        let schedule = &self.dispatcher.lock().scheduler[self.id];
        (schedule.progress(candidate).is_none_or(|progress| progress.is_decided), schedule.challenger(candidate))
    }

    pub(crate) fn tuning(&self) -> Tuning {
        let (model, state) = (self.model(), self.dispatcher.lock());
        let trial = |id| trial(model, &state.scheduler[self.id], &state.models[self.id], id);
        Tuning { trials: model.versions().map(trial).collect() }
    }
}

fn trial(model: &Description, schedule: &sched::Model, record: &ModelRecord, id: CandidateId) -> Trial {
    let (candidate, showing, incumbent) = (&model.candidates[id], schedule.showing(id), schedule.incumbent(id));
    let own = || model.candidate_ids().filter(|&other| model.version_of(other) == id);
    let differs = showing.verdict == Some(Verdict::Differs);
    let chosen = model.version_of(incumbent) == id && !differs && schedule.state(incumbent) == State::Serving;
    let unraced = || {
        Some(
            (record.candidates[incumbent].units as u64 * SECOND) as f64
                / schedule.service_time(incumbent)?.max(1) as f64,
        )
    };
    let rate = showing.rate.or_else(|| chosen.then(unraced).flatten());
    let skipped = own().find_map(|id| record.candidates[id].skipped_for.as_ref());
    let failed = own().find_map(|id| record.candidates[id].last_error.as_ref());
    let outcome = match (rate, model.options.tolerance, skipped, failed) {
        _ if chosen => "chosen".into(),
        (_, Some(tolerance), ..) if differs => format!("beyond the tolerance of {tolerance}"),
        _ if differs => "its answers differ".into(),
        (Some(_), ..) if rate < schedule.showing(incumbent).rate => "slower".into(),
        (Some(_), ..) => "not clearly faster".into(),
        (.., Some(why), _) => format!("skipped: {why}"),
        (.., Some(why)) => format!("failed: {why}"),
        _ if candidate.config.only_stands_by => "not tried, since it is seldom the fastest".into(),
        _ => {
            "it could not be verified and timed; samples that are all zeros, or any one value, cannot verify it".into()
        }
    };
    Trial {
        device: candidate.label.clone(),
        simulated: candidate.device.simulated,
        source: candidate.describe_version(),
        precision: own().find_map(|id| model.stated_precision(id)).or(candidate.version.precision()),
        rate,
        difference: showing.difference,
        chosen,
        outcome,
    }
}
