//! A device's health is the machine's: it is lost once, one model at a time probes it, and it is back for all.

use crate::candidate::{Candidate, Status};
use crate::model::{Findings, Model};
use crate::*;
use slotmap::SecondaryMap;

/// A turn to probe may never end, so after this long the next model need not wait for it. That one's probe may bring
/// the device down under a long compile, so a turn that has failed gets twice its time when it comes again.
const FIRST_TURN: Nanos = SECOND;

type Models = SecondaryMap<ModelId, Model>;

/// The candidates of the other models.
fn others(models: &Models, id: ModelId) -> impl Iterator<Item = &Candidate> {
    let others = models.values().filter(move |model| model.id != id && !model.is_retired);
    others.flat_map(|model| &model.candidates).filter(|candidate| candidate.config.concerns_others())
}

fn is_trying(candidate: &Candidate) -> bool {
    matches!(candidate.status, Status::Rebuilding | Status::Probing)
}

/// Notes whether a probe that is about to start could take the device away from others.
pub(crate) fn before_probe(models: &mut Models, id: ModelId, candidate: CandidateId) {
    let domain = models[id].candidates[candidate].config.domain;
    let has_it = |other: &Candidate| other.status == Status::Ready || other.recovery.is_returning;
    let has_company = others(models, id).any(|other| other.config.domain == domain && has_it(other));
    models[id].candidates[candidate].recovery.has_company = has_company;
}

/// Tells the other models what one has found.
#[cold]
pub(crate) fn spread(models: &mut Models, id: ModelId, now: Nanos, actions: &mut Actions) {
    let Findings { lost, timed_out, back } = std::mem::take(&mut models[id].findings);
    for found in (lost | timed_out | back).iter() {
        let config = models[id].candidates[found].config;
        // A run that is too slow for one model says nothing of a device that cannot hang.
        let is_lost = lost.has(found) && config.concerns_others() || timed_out.has(found) && config.can_hang;
        for model in models.values_mut().filter(|model| model.id != id && !model.is_retired) {
            model.advance(now);
            for other in CandidateId::first(model.candidates.len()) {
                let candidate = &mut model.candidates[other];
                let is_there = candidate.config.domain == config.domain && candidate.config.concerns_others();
                if is_lost && is_there && candidate.status == Status::Ready {
                    model.lose(other, Loss::With { model: id, candidate: found }, actions);
                } else if is_lost && is_there {
                    // If it is probing, that will fail through no fault of its own.
                    candidate.recovery.has_company = false;
                } else if back.has(found) && candidate.config.device == config.device {
                    call_back(candidate, now);
                }
            }
        }
    }
}

/// Has a candidate try again at once, unless it was its own probe that took the device down.
fn call_back(candidate: &mut Candidate, now: Nanos) {
    let is_waiting = matches!(candidate.status, Status::Lost { .. });
    if candidate.recovery.strikes == 0 && (is_waiting || is_trying(candidate)) {
        candidate.recovery.lost_at = now;
        candidate.recovery.back_off = 0;
        candidate.recovery.is_returning = true;
        if is_waiting {
            candidate.status = Status::Lost { rebuild_at: now };
        }
    }
}

/// When a lost candidate may be rebuilt. While no model has the fault domain, they take turns.
fn turn_at(models: &Models, id: ModelId, candidate: &Candidate, rebuild_at: Nanos) -> Nanos {
    let in_domain = || others(models, id).filter(|other| other.config.domain == candidate.config.domain);
    if candidate.recovery.is_returning || in_domain().any(|other| other.status == Status::Ready) {
        return rebuild_at;
    }
    let turn_ends = |other: &Candidate| match other.status {
        Status::Lost { rebuild_at } if other.recovery.strikes == 0 => rebuild_at,
        Status::Rebuilding | Status::Probing => {
            other.recovery.tried_at + FIRST_TURN.max(2 * other.recovery.longest_turn)
        }
        _ => 0,
    };
    in_domain().map(turn_ends).fold(rebuild_at, Nanos::max)
}

/// Starts the rebuilds that are due, and returns when the next one is.
pub(crate) fn start_rebuilds(models: &mut Models, now: Nanos, actions: &mut Actions) -> Nanos {
    let mut lost = Vec::new();
    for model in models.values().filter(|model| !model.is_closing) {
        for (id, candidate) in CandidateId::first(model.candidates.len()).zip(&model.candidates) {
            if let Status::Lost { rebuild_at } = candidate.status {
                lost.push((candidate.recovery.tried_at, std::cmp::Reverse(model.priority), model.id, id, rebuild_at));
            }
        }
    }
    // Whoever has waited longest is next, since a model may be unable to come back for reasons of its own.
    lost.sort_unstable();
    let mut next = NEVER;
    for (_, _, model, id, rebuild_at) in lost {
        let turn_at = turn_at(models, model, &models[model].candidates[id], rebuild_at);
        if turn_at > now {
            next = next.min(turn_at);
            continue;
        }
        let candidate = &mut models[model].candidates[id];
        candidate.status = Status::Rebuilding;
        candidate.recovery.tried_at = now;
        actions.push((model, Action::Rebuild { candidate: id }));
    }
    next
}
