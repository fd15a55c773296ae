//! A device's health is the machine's: it is lost once, one model at a time probes it, and it is back for all.

use crate::member::{Member, Status};
use crate::model::{Findings, Model};
use crate::*;
use slotmap::SecondaryMap;

/// A turn to probe may never end, so after this long the next model need not wait for it. That one's probe may bring
/// the device down under a long compile, so a turn that has failed gets twice its time when it comes again.
const FIRST_TURN: Nanos = SECOND;

type Models = SecondaryMap<ModelId, Model>;

/// The members of the other models.
fn others(models: &Models, id: ModelId) -> impl Iterator<Item = &Member> {
    let others = models.values().filter(move |model| model.id != id && !model.is_retired);
    others.flat_map(|model| &model.members).filter(|member| member.config.concerns_others())
}

fn is_trying(member: &Member) -> bool {
    matches!(member.status, Status::Rebuilding | Status::Probing)
}

/// Notes whether a probe that is about to start could take the device away from others.
pub(crate) fn before_probe(models: &mut Models, id: ModelId, member: MemberId) {
    let domain = models[id].members[member].config.domain;
    let has_it = |other: &Member| other.status == Status::Ready || other.recovery.is_returning;
    let has_company = others(models, id).any(|other| other.config.domain == domain && has_it(other));
    models[id].members[member].recovery.has_company = has_company;
}

/// Tells the other models what one has found.
#[cold]
pub(crate) fn spread(models: &mut Models, id: ModelId, now: Nanos, actions: &mut Actions) {
    let Findings { lost, timed_out, back } = std::mem::take(&mut models[id].findings);
    for found in (lost | timed_out | back).iter() {
        let config = models[id].members[found].config;
        // A run that is too slow for one model says nothing of a device that cannot hang.
        let is_lost = lost.has(found) && config.concerns_others() || timed_out.has(found) && config.can_hang;
        for model in models.values_mut().filter(|model| model.id != id && !model.is_retired) {
            model.advance(now);
            for other in MemberId::first(model.members.len()) {
                let member = &mut model.members[other];
                let is_there = member.config.domain == config.domain && member.config.concerns_others();
                if is_lost && is_there && member.status == Status::Ready {
                    model.lose(other, Loss::With { model: id, member: found }, actions);
                } else if is_lost && is_there {
                    // If it is probing, that will fail through no fault of its own.
                    member.recovery.has_company = false;
                } else if back.has(found) && member.config.device == config.device {
                    call_back(member, now);
                }
            }
        }
    }
}

/// Has a member try again at once, unless it was its own probe that took the device down.
fn call_back(member: &mut Member, now: Nanos) {
    let is_waiting = matches!(member.status, Status::Lost { .. });
    if member.recovery.strikes == 0 && (is_waiting || is_trying(member)) {
        member.recovery.lost_at = now;
        member.recovery.back_off = 0;
        member.recovery.is_returning = true;
        if is_waiting {
            member.status = Status::Lost { rebuild_at: now };
        }
    }
}

/// When a lost member may be rebuilt. While no model has the fault domain, they take turns.
fn turn_at(models: &Models, id: ModelId, member: &Member, rebuild_at: Nanos) -> Nanos {
    let in_domain = || others(models, id).filter(|other| other.config.domain == member.config.domain);
    if member.recovery.is_returning || in_domain().any(|other| other.status == Status::Ready) {
        return rebuild_at;
    }
    let turn_ends = |other: &Member| match other.status {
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
        for (id, member) in MemberId::first(model.members.len()).zip(&model.members) {
            if let Status::Lost { rebuild_at } = member.status {
                lost.push((member.recovery.tried_at, std::cmp::Reverse(model.priority), model.id, id, rebuild_at));
            }
        }
    }
    // Whoever has waited longest is next, since a model may be unable to come back for reasons of its own.
    lost.sort_unstable();
    let mut next = NEVER;
    for (_, _, model, id, rebuild_at) in lost {
        let turn_at = turn_at(models, model, &models[model].members[id], rebuild_at);
        if turn_at > now {
            next = next.min(turn_at);
            continue;
        }
        let member = &mut models[model].members[id];
        member.status = Status::Rebuilding;
        member.recovery.tried_at = now;
        actions.push((model, Action::Rebuild { member: id }));
    }
    next
}
