//! Which models take part in a round of offers. A round looks at each of them, so with hundreds of models on the same
//! hardware the others wait in line, in order.

use super::{LOOK_AGAIN_AFTER, Models, Turn};
use crate::model::{Model, Neighbours};
use crate::{ModelId, Nanos, Priority};
use slotmap::SecondaryMap;
use std::collections::VecDeque;

/// For each priority, not counting the models that have runs. Up to so many, every model is in every round.
const PLACES: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Shortlist {
    /// By priority.
    lines: [VecDeque<ModelId>; 3],
    in_line: SecondaryMap<ModelId, ()>,
}

fn has_runs(model: &Model) -> bool {
    model.shared.iter().any(|id| !model.candidates[id].runs.is_empty())
}

fn without_runs<'a>(turns: &'a [Turn], models: &'a Models, priority: Priority) -> impl Iterator<Item = &'a Turn> {
    turns.iter().filter(move |turn| models[turn.model].priority == priority && !has_runs(&models[turn.model]))
}

impl Shortlist {
    pub(super) fn has_line(&self) -> bool {
        !self.in_line.is_empty()
    }

    /// Gives a model a place if it has runs or there is room, and otherwise puts it in line if it is waiting.
    pub(super) fn consider(&mut self, turns: &mut Vec<Turn>, models: &mut Models, id: ModelId, now: Nanos) {
        let model = &models[id];
        if model.shared.is_empty() || turns.iter().any(|turn| turn.model == id) {
            return;
        }
        let is_first = self.lines[model.priority as usize].is_empty();
        if has_runs(model) || is_first && without_runs(turns, models, model.priority).count() < PLACES {
            turns.push(Turn { model: id, since: now, ..Turn::default() });
        } else {
            self.put_aside(&mut models[id]);
        }
    }

    fn put_aside(&mut self, model: &mut Model) {
        // It is no longer told how the hardware stands, and so must start nothing there by itself.
        model.meet(Neighbours { not_to_time: model.shared, not_to_check: model.shared, ..model.neighbours });
        if !model.waits_for().is_empty() && self.in_line.insert(model.id, ()).is_none() {
            self.lines[model.priority as usize].push_back(model.id);
        }
    }

    /// The models in line take the places of those that are idle, have had a run, or have had time enough for one.
    pub(super) fn rotate(&mut self, turns: &mut Vec<Turn>, models: &mut Models, now: Nanos) {
        for priority in [Priority::Low, Priority::Medium, Priority::High] {
            while let Some(&next) = self.lines[priority as usize].front() {
                if without_runs(turns, models, priority).count() >= PLACES {
                    let is_done = |turn: &&Turn| {
                        turn.has_started
                            || turn.since + LOOK_AGAIN_AFTER <= now
                            || models[turn.model].waits_for().is_empty()
                    };
                    let Some(done) = without_runs(turns, models, priority).find(is_done).map(|turn| turn.model) else {
                        break;
                    };
                    turns.retain(|turn| turn.model != done);
                    self.put_aside(&mut models[done]);
                    continue;
                }
                self.lines[priority as usize].pop_front();
                self.in_line.remove(next);
                if turns.iter().all(|turn| turn.model != next) {
                    turns.push(Turn { model: next, since: now, ..Turn::default() });
                }
            }
        }
    }
}
