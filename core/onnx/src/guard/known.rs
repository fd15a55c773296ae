//! The facts of each tensor, by its name. What is learnt within a subgraph is forgotten on leaving it.

use super::Facts;
use std::collections::HashMap;

/// A layer for each graph that has been entered, the innermost last.
pub(super) struct Known(Vec<HashMap<String, Facts>>);

impl Default for Known {
    fn default() -> Self {
        Self(vec![HashMap::new()])
    }
}

impl Known {
    pub(super) fn get(&self, name: &str) -> Option<&Facts> {
        self.0.iter().rev().find_map(|layer| layer.get(name))
    }

    pub(super) fn insert(&mut self, name: String, facts: Facts) {
        self.0.last_mut().expect("the model's own layer stays").insert(name, facts);
    }

    pub(super) fn change(&mut self, name: &str, change: impl FnOnce(&mut Facts)) {
        if let Some(mut facts) = self.get(name).cloned() {
            change(&mut facts);
            self.insert(name.into(), facts);
        }
    }

    pub(super) fn enter_subgraph(&mut self) {
        self.0.push(HashMap::new());
    }

    pub(super) fn leave_subgraph(&mut self) {
        self.0.pop();
    }
}
