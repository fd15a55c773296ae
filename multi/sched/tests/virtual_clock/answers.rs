//! What the devices answer. An answer is one number: how far it is from the right one.

use crate::engines::Engine;
use crate::machine::Fault;
use crate::world::World;
use infermux_sched::*;

/// What devices on other hardware may differ by.
const WIDE: f64 = 0.25;

#[derive(Clone, Copy, Debug)]
pub struct Given {
    /// `None` for the processor, as a third.
    pub by: Option<usize>,
    /// Of the request.
    pub size: f64,
    pub error: f64,
}

/// How a device goes wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wrongly {
    /// Only requests larger than this are answered wrongly, and only this share of those.
    pub above_size: f64,
    pub share: f64,
    /// Whether the rubbish is the same each time, and on each device.
    pub is_steady: bool,
}

pub const ALWAYS: Wrongly = Wrongly { above_size: 0.0, share: 1.0, is_steady: true };

impl World {
    pub fn answer(&mut self, app: usize, device: usize, size: f64) -> Given {
        let app = &self.apps[app];
        let wrongly =
            self.faults(device).find_map(|(fault, _)| if let Fault::Wrong(how) = fault { Some(how) } else { None });
        let grows = |engine: Engine| if engine.is_approximation { size } else { 1.0 };
        let mut error = self.machine.devices[device].engine.map_or(0.0, |engine| engine.difference * grows(engine));
        error += f64::from(app.beyond_tolerance == Some(device)) + self.machine.devices[device].rounding;
        error += if app.is_random { 1e3 + 1e3 * self.luck.f64() } else { 0.0 };
        if let Some(how) = wrongly.filter(|how| size > how.above_size && self.luck.f64() < how.share) {
            error += 100.0 + if how.is_steady { 0.0 } else { 1e4 * self.luck.f64() };
        }
        Given { by: Some(device), size, error }
    }

    pub fn report(&mut self, app: usize, ours: Given, against: &[Answer]) -> Report {
        let app = &self.apps[app];
        let is_engine = |given: &Given| given.by.is_some_and(|device| self.machine.devices[device].engine.is_some());
        let mut compare = |theirs: &Given| {
            let is_strict = app.beyond_tolerance.is_some() || is_engine(&ours) && is_engine(theirs);
            let difference = (ours.error - theirs.error).abs();
            // Two runs of a random model are always about as far apart.
            let difference = if app.is_random { difference.min(1.4) } else { difference };
            let is_tie = ours.by != theirs.by && self.luck.f64() < app.share_of_ties;
            let likeness = match difference <= self.machine.tolerance().unwrap_or(if is_strict { 0.0 } else { WIDE }) {
                true if !is_tie => Likeness::Same,
                _ if app.share_of_ties > 0.0 => Likeness::Doubtful,
                _ => Likeness::Different,
            };
            Comparison { difference, likeness }
        };
        let comparisons = against.iter().map(|theirs| compare(theirs.contents())).collect();
        Report { answer: Answer::new(ours), is_blank: false, request: None, comparisons }
    }
}
