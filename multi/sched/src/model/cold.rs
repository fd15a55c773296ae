//! No request waits long for a device that has never been timed: another device races it, and the first answer wins.

use super::Model;
use crate::candidate::Candidate;
use crate::policy::WORTH_A_MOVE;
use crate::*;

/// While such a request runs, another device may become known at any moment. None is raced sooner than this.
pub(super) const LOOK_EVERY: Nanos = 10 * MILLISECOND;
/// A device that is known races once the request has taken this many times what it would there.
const KNOWN_RACES_AFTER: f64 = 2.0;
/// While none is known, only the clock can tell that a device is slow.
const UNKNOWN_RACES_AFTER: f64 = 100.0 * MILLISECOND as f64;

impl Model {
    pub(super) fn race_untimed(&mut self, actions: &mut Actions) {
        let is_untimed = |candidate: &&Candidate| !candidate.service.is_known() && self.policy.is_adaptive();
        let runs =
            self.candidates.iter().filter(is_untimed).flat_map(|candidate| &candidate.runs).filter(|run| !run.overdue);
        for id in Vec::from_iter(runs.flat_map(|run| run.requests())) {
            let in_flight = &self.requests[id];
            let has_others = !self.route(in_flight).allowed.is_empty();
            let is_in_good_hands =
                in_flight.running_on.iter().any(|candidate| self.candidates[candidate].service.is_known());
            let may_race = in_flight.request.may_race && !(in_flight.running_on - in_flight.raced_on).is_empty();
            if !may_race || in_flight.queued.is_some() || is_in_good_hands || !has_others {
                continue;
            }
            if self.is_due_for_a_race(id) {
                let in_flight = &mut self.requests[id];
                in_flight.refusals += 1;
                in_flight.raced_on = in_flight.raced_on | in_flight.running_on;
                actions.push((self.id, Action::Refund { id }));
                self.enqueue(id);
            } else {
                self.wake_at = self.wake_at.min(self.now + LOOK_EVERY);
            }
        }
    }

    fn is_due_for_a_race(&self, id: RequestId) -> bool {
        let in_flight = &self.requests[id];
        let Request { home, size, .. } = in_flight.request;
        let running = || in_flight.running_on.iter().map(|candidate| &self.candidates[candidate]);
        let own_runs =
            running().flat_map(|candidate| &candidate.runs).filter(|run| run.requests().any(|other| other == id));
        let waited = (self.now - own_runs.map(|run| run.issued).max().unwrap_or(self.now)) as f64;
        (self.route(in_flight).allowed & self.fielded()).iter().any(|id| {
            let rival = &self.candidates[id];
            let is_apart = || running().all(|candidate| candidate.config.hardware != rival.config.hardware);
            let patience = match rival.service.is_known() {
                true => KNOWN_RACES_AFTER * rival.time_for(size as f64),
                false if rival.runs.is_empty() && is_apart() && !self.has_waiting() => UNKNOWN_RACES_AFTER,
                false => return false,
            };
            let must_copy = home.is_some_and(|home| !rival.memory_mates.has(home));
            waited >= if must_copy { 2.0 * patience + WORTH_A_MOVE } else { patience }
        })
    }
}
