//! Which candidate challenges the incumbent next.

use super::traffic::Traffic;
use crate::candidates::Candidates;
use crate::ids::CandidateId;
use crate::message::PolicyKind;
use crate::set::CandidateSet;
use crate::situation::Situation;
use crate::time::MILLISECOND;

/// More threads cannot shorten a run below the first, and fewer may shorten one below the second. Both were measured
/// with ONNX Runtime and OpenVINO, on two cores.
const WORTH_MORE_THREADS: f64 = 0.05 * MILLISECOND as f64;
const WORTH_FEWER_THREADS: f64 = MILLISECOND as f64;

/// The competitors that can race, and what they would race on.
pub(super) struct Field<'a> {
    candidates: &'a Candidates,
    able: CandidateSet,
    incumbent: CandidateId,
    /// How long a request takes the incumbent.
    time: f64,
    /// The division of the cores that the traffic calls for.
    suited: usize,
    has_one_shape: bool,
}

impl<'a> Field<'a> {
    pub(super) fn new(at: &Situation<'a>, incumbent: CandidateId, traffic: Traffic) -> Self {
        let candidates = at.view.candidates();
        Self {
            candidates,
            able: (candidates[incumbent].competitors & at.view.availability().able) - at.clearance.left_out,
            incumbent,
            time: at.view.cost(incumbent).alone(),
            suited: if at.policy == (PolicyKind::Adaptive { for_latency: true }) { 1 } else { traffic.workers },
            has_one_shape: traffic.shape.is_some(),
        }
    }

    /// Of the candidates with the same version as `like`, the nearest to these settings.
    fn nearest(&self, like: CandidateId, workers: Option<usize>, is_for_one_shape: bool) -> Option<CandidateId> {
        let candidates = self.candidates;
        let own = self.able & candidates.same_version(like);
        let own = own.filter(|id| is_for_one_shape || !candidates[id].is_for_one_shape);
        let with = |workers| own.filter(|id| candidates[id].workers == workers);
        let own = own.prefer(with(workers)).prefer(with(candidates[candidates.primary(like)].workers));
        own.prefer(own.filter(|id| candidates[id].is_for_one_shape)).first()
    }

    /// A candidate as it suits the traffic: itself, or its version on another division of the cores.
    pub(super) fn fitted(&self, id: CandidateId) -> Option<CandidateId> {
        let config = self.candidates[id];
        let suits = config.shares_threads || self.time <= WORTH_MORE_THREADS;
        let fitted = if suits { Some(id) } else { self.nearest(id, Some(self.suited), config.is_for_one_shape) };
        fitted.filter(|&id| id != self.incumbent)
    }

    /// The most promising first: the incumbent's version on other divisions of the cores, each approximation, each other
    /// engine, and then the incumbent's version for one shape.
    pub(super) fn challengers(&self) -> impl Iterator<Item = CandidateId> {
        let Self { candidates, incumbent, time, suited, .. } = *self;
        let (config, own) = (candidates[incumbent], candidates.primary(incumbent));
        let most = candidates.same_version(own).iter().filter_map(|id| candidates[id].workers).max();
        let divisions =
            [Some(suited).filter(|_| time > WORTH_MORE_THREADS), most.filter(|_| time < WORTH_FEWER_THREADS)];
        let divided = divisions.into_iter().flatten();
        let divided = divided.map(move |workers| self.nearest(own, Some(workers), config.is_for_one_shape));
        let others = self.able.filter(|id| id == candidates.primary(id) && id != own && !candidates[id].only_stands_by);
        let versions =
            (others & candidates.approximations()).iter().chain((others - candidates.approximations()).iter());
        // For long runs the traffic says what suits. For short ones the incumbent's division has had to show that.
        let workers = config.workers.filter(|_| time < WORTH_FEWER_THREADS).or(Some(suited));
        let versions = versions.chain([own]).map(move |primary| self.nearest(primary, workers, self.has_one_shape));
        divided.chain(versions).flatten().filter(move |&id| id != incumbent)
    }
}
