//! One model whose every event a test gives itself.

use infermux_sched::*;
use slotmap::SlotMap;

pub struct ByHand {
    pub scheduler: Scheduler,
    model: ModelId,
    requests: SlotMap<RequestId, ()>,
}

impl ByHand {
    /// With this many devices, each a fault domain of its own, and all still compiling.
    pub fn new(devices: usize, hang_after: Option<Nanos>, timeout: Nanos) -> Self {
        let config = |index| CandidateConfig {
            device: DeviceId::new(index),
            domain: DomainId::new(index),
            hang_after,
            timeout,
            ..Default::default()
        };
        let mut scheduler = Scheduler::default();
        let model = SlotMap::with_key().insert(());
        scheduler.add(model, PolicyKind::Priority, Priority::Medium, &Vec::from_iter((0..devices).map(config)));
        Self { scheduler, model, requests: SlotMap::default() }
    }

    fn step(&mut self, now: Nanos, event: Event) -> Vec<Action> {
        let mut actions = Vec::new();
        self.scheduler.step(now, self.model, event, &mut actions);
        actions.into_iter().map(|(_, action)| action).collect()
    }

    pub fn ready(&mut self, now: Nanos, device: usize) -> Vec<Action> {
        self.step(
            now,
            Event::Ready { candidate: CandidateId::new(device), slots: 1, units: 1, joining: Joining::Never, took: 0 },
        )
    }

    /// It must start at once.
    pub fn submit(&mut self, now: Nanos, deadline: Nanos) -> (RequestId, RunId) {
        let id = self.requests.insert(());
        let actions = self.step(now, Event::Submit { id, request: Request { deadline, ..Request::default() } });
        (id, last_run(&actions).expect("it did not start"))
    }

    pub fn finish(&mut self, now: Nanos, run: RunId, outcome: Outcome) -> Vec<Action> {
        self.step(now, Event::Finished { run, outcome, details: Details::default() })
    }

    pub fn state_at(&mut self, now: Nanos) -> State {
        self.scheduler.tick(now, &mut Vec::new());
        self.scheduler[self.model].state(CandidateId::new(0))
    }
}

pub fn last_run(actions: &[Action]) -> Option<RunId> {
    if let Some(Action::Run { run, .. }) = actions.last() { Some(*run) } else { None }
}
