//! The state that one part's tests hand to it, with no model or scheduler around it.

use crate::candidates::Candidates;
use crate::cost::CostModel;
use crate::decisions::{Clearance, Neighbours, Standings};
use crate::devices::{Devices, Run, Work};
use crate::requests::{Access, Requests};
use crate::situation::Situation;
use crate::time::Clock;
use crate::view::View;
use crate::*;
use slotmap::SlotMap;

pub(crate) const A: CandidateId = CandidateId::new(0);
pub(crate) const B: CandidateId = CandidateId::new(1);

pub(crate) struct Fixture {
    pub(crate) clock: Clock,
    pub(crate) devices: Devices,
    pub(crate) costs: CostModel,
    pub(crate) requests: Requests,
    pub(crate) clearance: Clearance,
    pub(crate) standings: Standings,
    pub(crate) neighbours: Neighbours,
    ids: SlotMap<RequestId, ()>,
}

impl Fixture {
    /// Two accelerators, with a fault domain each.
    pub(crate) fn new() -> Self {
        Self::with(|_, config| config)
    }

    /// Those that do not start asleep are ready, with two slots and one unit. All are cleared.
    pub(crate) fn with(change: impl Fn(CandidateId, CandidateConfig) -> CandidateConfig) -> Self {
        let usual = |index| CandidateConfig {
            device: DeviceId::new(index),
            domain: DomainId::new(index),
            hardware: HardwareId::new(index),
            timeout: 60 * SECOND,
            ..CandidateConfig::default()
        };
        let candidates = Candidates::new(&[A, B].map(|id| change(id, usual(id.index()))));
        let mut devices = Devices::new(&candidates);
        devices.availability().compiling.iter().for_each(|id| devices.ready(id, 2, 1, Joining::Never));
        let (requests, standings, neighbours, ids) = Default::default();
        let clearance = Clearance { cleared: candidates.all(), ..Clearance::default() };
        Self { clock: Clock::at(0), devices, costs: CostModel::new(2), requests, clearance, standings, neighbours, ids }
    }

    pub(crate) fn view(&self) -> View<'_> {
        View { now: self.clock.now(), devices: &self.devices, costs: &self.costs, neighbours: &self.neighbours }
    }

    pub(crate) fn situation(&self, policy: PolicyKind) -> Situation<'_> {
        let Self { ref requests, clearance, standings, .. } = *self;
        Situation { view: self.view(), requests, clearance, standings, policy, wanted: CandidateSet::ALL }
    }

    pub(crate) fn with_requests<T>(&mut self, change: impl FnOnce(&mut Requests, Access) -> T) -> T {
        change(&mut self.requests, Access { devices: &self.devices, clearance: &self.clearance })
    }

    pub(crate) fn submit(&mut self, request: Request) -> RequestId {
        let (id, now) = (self.ids.insert(()), self.clock.now());
        let arrival = self.ids.len() as u64;
        self.with_requests(|requests, access| requests.add(now, (id, request), arrival, access));
        id
    }

    pub(crate) fn pass(&mut self, time: Nanos) {
        self.clock.advance(self.clock.now() + time);
    }

    /// Starts a run of a request that `requests` does not know.
    pub(crate) fn start(&mut self, on: CandidateId) -> RunId {
        let work = Work { requests: [self.ids.insert(())].into(), size: 1.0, weight: 1.0, ..Work::default() };
        self.devices.start(&mut self.clock, on, work, 0)
    }

    /// The same, and has it succeed after so many milliseconds.
    pub(crate) fn run(&mut self, on: CandidateId, milliseconds: Nanos) -> Run {
        let id = self.start(on);
        self.pass(milliseconds * MILLISECOND);
        let run = self.devices.finish(self.clock.now(), id, Outcome::Done, &Details::default()).unwrap();
        self.costs.finished(self.clock.now(), on, &self.devices[on], &run, Outcome::Done);
        run
    }
}
