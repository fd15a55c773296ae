//! The plan for a caller at its own pace, such as a camera: as few devices as carry its load.

use super::meter::Period;
use super::plan::{Plan, Reserve, Speeds};
use super::spreading::Spreading;
use crate::ids::CandidateId;
use crate::set::CandidateSet;

/// How much of the way to a period's rate the demand goes. It was tuned on the cameras of `tests/virtual_clock`.
const DEMAND_FOLLOWS_BY: f64 = 0.3;

#[derive(Debug, Default)]
pub(super) struct Paced {
    /// Recent throughput.
    demand: f64,
    left_out: CandidateSet,
    /// Those of them that would shorten a backlog.
    reserves: Vec<Reserve>,
    spreading: Spreading,
}

impl Paced {
    pub(super) fn plan(&self, in_flight: usize) -> Plan {
        let called_up = self.reserves.iter().take_while(|reserve| reserve.from <= in_flight);
        Plan { left_out: self.left_out - called_up.map(|reserve| reserve.candidate).collect(), ..Plan::default() }
    }

    /// The same plan, but with the slower devices starting early if the load needs them anyway.
    pub(super) fn spread(&self, plan: Plan) -> Plan {
        if self.spreading.is_on() { Plan { eager: true, defers: true, fills_slots: true, ..plan } } else { plan }
    }

    pub(super) fn review(&mut self, speeds: &Speeds, period: Period, is_saturated: bool) {
        self.demand += (period.rate - self.demand) * DEMAND_FOLLOWS_BY;
        if !is_saturated {
            // One request at a time has no company to fear.
            let kept = if period.depth > 1 { speeds.enough_for(self.demand, period.depth) } else { speeds.usable };
            self.left_out = speeds.usable - kept;
            self.reserves =
                if self.left_out.is_empty() || period.is_closed_loop() { Vec::new() } else { speeds.reserves(kept) };
        }
    }

    pub(super) fn review_spreading(
        &mut self,
        speeds: &Speeds,
        period: Period,
        fastest: CandidateId,
        in_use: CandidateSet,
    ) {
        let view = speeds.view;
        let capacity = view.units(fastest) as f64 / speeds.contention.service(view, fastest, in_use);
        self.spreading.review(view.now, period, capacity, view.cost(fastest).usual());
    }
}
