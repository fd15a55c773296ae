use super::*;
use crate::fixture::{A, B, Fixture};
use crate::policy::Slowdown;
use crate::requests::Requests;
use crate::situation::Situation;
use crate::view::View;
use crate::{PolicyKind, Priority, Request};
use slotmap::SlotMap;

impl Tenant for (Priority, Fixture) {
    fn priority(&self) -> Priority {
        self.0
    }

    fn is_closing(&self) -> bool {
        false
    }

    fn is_retired(&self) -> bool {
        false
    }

    fn requests(&self) -> &Requests {
        &self.1.requests
    }

    fn view(&self, _: Nanos) -> View<'_> {
        self.1.view()
    }

    fn situation(&self, _: Nanos) -> Situation<'_> {
        self.1.situation(PolicyKind::Priority)
    }

    fn slowdown(&self, _: CandidateId, _: CandidateId) -> Option<Slowdown> {
        None
    }
}

/// The offers to a low and a high priority that both wait and always decline, after `prepare` has had the high one.
fn offers(prepare: impl Fn(&mut Fixture)) -> Vec<(Priority, CandidateSet)> {
    let (mut ids, mut models, mut sharing) = (SlotMap::with_key(), Models::new(), Sharing::default());
    for priority in [Priority::Low, Priority::High] {
        let mut model = Fixture::new();
        model.submit(Request::default());
        (priority == Priority::High).then(|| prepare(&mut model));
        models.insert(ids.insert(()), (priority, model));
    }
    sharing.regroup(&models, 0);
    models.keys().for_each(|id| sharing.consider(&models, id, 0));
    sharing.begin_round(&models, 0);
    let offers =
        std::iter::from_fn(|| sharing.next_offer(&models, 0).inspect(|&(id, offer)| sharing.declined(id, offer)));
    offers.map(|(id, offer)| (models[id].0, offer)).collect()
}

#[test]
fn a_higher_priority_is_offered_the_hardware_first() {
    let both = [A, B].into_iter().collect();
    assert_eq!(offers(|_| ()), [(Priority::High, both), (Priority::Low, both)]);
}

#[test]
fn a_lower_priority_is_not_let_into_the_queue_behind_a_higher() {
    assert_eq!(offers(|high| _ = high.start(A))[1], (Priority::Low, CandidateSet::only(B)));
}
