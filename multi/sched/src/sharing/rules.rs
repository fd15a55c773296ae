//! Whether a model may put a run in a piece of hardware's queue. A run cannot be pre-empted, so that is the only lever.

use super::hardware::{self, Class, DEADLINE_MARGIN, Hardware, ROUNDING};
use crate::cost::Cost;
use crate::devices::Slots;
use crate::{Nanos, Priority, SECOND};

// These were tuned on `profiles/xavier-two-models.toml` and `profiles/three-gpus-bert.toml`.
/// Hardware on which a higher priority has started something this lately is not to be counted on.
const LATELY: Nanos = SECOND / 4;
/// Hardware that others keep busy is timed only when its last timing is this many runs old, which costs them 0.5%.
const RUNS_BETWEEN_TIMINGS: f64 = 200.0;

/// Where there is a fixed cost to save, this still allows most of the saving.
const OUTRANKED_BATCH: f64 = 2.0;

/// One model's view of one piece of hardware.
pub(super) struct Standing<'a> {
    pub(super) hardware: &'a Hardware,
    pub(super) slots: &'a Slots,
    pub(super) cost: &'a Cost,
    pub(super) priority: Priority,
    /// Whether its own class counts it among the active.
    pub(super) is_counted: bool,
    pub(super) is_waited_for: bool,
    pub(super) is_starved: bool,
    /// A model with a better claim is waiting for it, though that may have no free slot.
    pub(super) comes_later: bool,
    /// The priority for whose sake the hardware is left out, if it is.
    pub(super) left_out_for: Option<Priority>,
}

impl Standing<'_> {
    fn higher(&self) -> impl Iterator<Item = Class> {
        self.hardware.classes.above(self.priority)
    }

    fn depth_up_to(&self, priority: Priority) -> f64 {
        self.hardware.classes.up_to(priority).map(|class| class.depth).sum()
    }

    fn is_outranked(&self) -> bool {
        self.left_out_for > Some(self.priority) || self.higher().any(|class| class.active > 0)
    }

    pub(super) fn others_are_active(&self) -> bool {
        let active: u32 = self.hardware.classes.up_to(Priority::High).map(|class| class.active).sum();
        active > self.is_counted.into()
    }

    pub(super) fn others_have_runs(&self) -> bool {
        self.hardware.runs > self.slots.runs().len()
    }

    /// Whether a new run would wait in the hardware's queue, with another model's ahead of it.
    pub(super) fn would_be_behind_others(&self) -> bool {
        let depth = self.depth_up_to(Priority::High);
        depth > hardware::depth(self.slots) + ROUNDING && depth > 1.0 - ROUNDING
    }

    /// Whether even one run would make a higher priority miss its deadline, or slow its other devices.
    fn must_keep_off(&self) -> bool {
        let is_too_long = |slack: f64| DEADLINE_MARGIN * self.cost.alone() >= slack;
        self.left_out_for > Some(self.priority) || self.higher().filter_map(|class| class.slack).any(is_too_long)
    }

    /// By what factor a batch may take longer than its first request would, if a higher priority may have to wait for it.
    pub(super) fn longest_batch(&self) -> Option<f64> {
        let has_deadline = self.higher().any(|class| class.slack.is_some());
        self.is_outranked().then_some(if has_deadline { 1.0 } else { OUTRANKED_BATCH })
    }

    pub(super) fn is_barred(&self) -> bool {
        let another_hangs = self.hardware.overdue > hardware::overdue(self.slots);
        another_hangs || self.must_keep_off() || self.higher().any(|class| class.is_saturated)
    }

    pub(super) fn is_used_by_higher(&self, now: Nanos) -> bool {
        self.higher().any(|class| class.depth > 0.0 || class.last_started.is_some_and(|time| now < time + LATELY))
    }

    pub(super) fn may_start(&self) -> bool {
        let fits = |depth: f64, limit: f64| depth + 1.0 / self.slots.units() as f64 <= limit + ROUNDING;
        if self.is_outranked() {
            return match self.is_starved {
                true => self.depth_up_to(self.priority) < 1.0 - ROUNDING,
                false => !self.must_keep_off() && self.depth_up_to(Priority::High) < 1.0 - ROUNDING,
            };
        }
        let equals = self.hardware.classes[self.priority];
        let own = self.is_counted && hardware::is_pressing(self.slots, self.is_waited_for);
        // Equals together fill the queue as deep as one would alone, which hides the gap between two runs.
        let limit = (self.slots.count() as f64 / self.slots.units() as f64).max(2.0);
        equals.pressing <= own.into() || equals.depth < 1.0 - ROUNDING || fits(equals.depth, limit) && !self.comes_later
    }

    pub(super) fn may_check(&self) -> bool {
        !self.is_outranked() || self.may_start()
    }

    pub(super) fn may_time(&self, now: Nanos) -> bool {
        let service = self.cost.base();
        let is_stale = now.saturating_sub(self.slots.last_finished()) as f64 > RUNS_BETWEEN_TIMINGS * self.cost.usual();
        let is_due = service.is_unsettled() || is_stale;
        match self.is_outranked() {
            true => self.may_start() && (is_due || !self.is_used_by_higher(now)),
            false => is_due || !self.others_have_runs() && self.left_out_for.is_none(),
        }
    }
}
