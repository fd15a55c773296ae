//! What sharing may read of a model, and what it tells one.

use crate::decisions::Neighbours;
use crate::ids::CandidateId;
use crate::message::Priority;
use crate::policy::Slowdown;
use crate::requests::Requests;
use crate::situation::Situation;
use crate::time::Nanos;
use crate::view::View;

/// A model that may share hardware with others.
pub(crate) trait Tenant {
    fn priority(&self) -> Priority;
    fn is_closing(&self) -> bool;
    fn is_retired(&self) -> bool;
    fn requests(&self) -> &Requests;
    fn view(&self, now: Nanos) -> View<'_>;
    fn situation(&self, now: Nanos) -> Situation<'_>;
    /// How much one of its candidates slows another, if it has been watching.
    fn slowdown(&self, culprit: CandidateId, victim: CandidateId) -> Option<Slowdown>;
}

/// Something that a model must be told.
#[derive(Debug)]
pub(crate) enum Notice {
    Neighbours(Neighbours),
    /// One more of this candidate's runs has got past other models' runs, so that its time is its own from now.
    MovedUp(CandidateId),
}
