//! Decides which waiting request starts next, and on which of the candidates that serve.
//!
//! | module | its job |
//! |---|---|
//! | `rule` | the three rules that a user can name: `adaptive`, `priority` and `round_robin` |
//! | `deadlines` | starts only what can still finish, under any rule |
//! | `batches`, `shares` | how many requests a run takes, and into what parts to split one |
//! | `hedging` | when to start a request on a second device |

mod adaptive;
mod batches;
mod deadlines;
mod hedging;
mod offer;
mod priority;
mod round_robin;
mod rule;
mod shares;

use crate::cost::Timing;
use crate::ids::CandidateId;
use crate::message::PolicyKind;
use crate::requests::{Lane, Route};
use crate::set::CandidateSet;
use crate::situation::Situation;
use crate::view::View;
pub(crate) use adaptive::Slowdown;
pub use adaptive::Unused;
use adaptive::forecast;
pub(crate) use batches::{appetite, row_joiners, rows_for_each_part};
pub(crate) use deadlines::first_hopeless;
pub(crate) use hedging::{due_for_hedging, watch_for_hedging};
use offer::{Offer, Pick};
use rule::Rule;
use shares::Promises;

#[derive(Debug)]
pub(crate) struct Policy {
    kind: PolicyKind,
    rule: Rule,
    /// The leases that the application is still filling, under the first candidate of each memory domain.
    leases: Vec<usize>,
}

impl Policy {
    pub(crate) fn new(kind: PolicyKind, candidates: usize) -> Self {
        // A lone candidate leaves nothing to learn.
        let kind = if candidates > 1 { kind } else { PolicyKind::Priority };
        Self { kind, rule: Rule::new(kind, candidates), leases: vec![0; candidates] }
    }

    pub(crate) fn kind(&self) -> PolicyKind {
        self.kind
    }

    /// The candidates that are worth using.
    pub(crate) fn wanted(&self, view: View) -> CandidateSet {
        self.rule.adaptive().map_or(CandidateSet::ALL, |adaptive| adaptive.wanted(view))
    }

    /// How much one candidate slows another, if the rule has been watching.
    pub(crate) fn slowdown(&self, culprit: CandidateId, victim: CandidateId) -> Option<Slowdown> {
        self.rule.adaptive()?.slowdown(culprit, victim)
    }

    /// Why a serving candidate is left without work, if it is.
    pub(crate) fn unused(&self, at: &Situation, id: CandidateId) -> Option<Unused> {
        let neighbours = at.view.neighbours;
        // With no other hardware at work, an incumbent was only waiting for a challenger's turn to end.
        if at.standings.incumbents.has(id) && (at.serving() - at.view.candidates()[id].competitors).is_empty() {
            return None;
        }
        Some(match self.rule.adaptive()?.unused(at, id)? {
            Unused::NotNeeded if neighbours.left_out.has(id) => Unused::SlowsOthers,
            Unused::NotNeeded if (neighbours.barred | neighbours.contested).has(id) => Unused::Taken,
            why => why,
        })
    }

    /// Time has passed under the present load. It comes before anything that changes the load.
    pub(crate) fn advance(&mut self, view: View, in_flight: usize) {
        self.rule.adaptive_mut().into_iter().for_each(|adaptive| adaptive.advance(view, in_flight));
    }

    /// A run has been timed. The cost model has already taken it in.
    pub(crate) fn observe(&mut self, at: &Situation, timing: Timing) {
        self.rule.adaptive_mut().into_iter().for_each(|adaptive| adaptive.observe(at, timing));
    }

    /// The idle candidates to time with a scratch request now.
    pub(crate) fn due_for_timing(&mut self, at: &Situation) -> CandidateSet {
        self.rule.adaptive_mut().map_or(CandidateSet::EMPTY, |adaptive| adaptive.due_for_timing(at))
    }

    pub(crate) fn timing_failed(&mut self, view: View, id: CandidateId) {
        self.rule.adaptive_mut().into_iter().for_each(|adaptive| adaptive.timing_failed(view, id));
    }

    /// Chooses the memory domain for the next request's inputs, and counts the lease. It answers with that domain's
    /// first candidate.
    pub(crate) fn lend(&mut self, at: &Situation, allowed: CandidateSet, size: Option<f64>) -> CandidateId {
        let (view, allowed) = (at.view, allowed & at.view.candidates().all());
        let suited = at.suited(Route::to(allowed - at.clearance.barred));
        // Those that are about to be verified will be ready by the time that their requests are.
        let among = suited.prefer(suited - view.neighbours.contested)
            | ((allowed & at.clearance.expected) - at.standings.standbys);
        let home = |id: CandidateId| view.candidates().same_memory(id).first().unwrap_or(id);
        let backlog = |id: CandidateId| {
            let is_for_it = |lane: &&Lane| {
                (lane.route.preferred - view.candidates().same_memory(id)).is_empty() && !lane.route.is_late
            };
            let waiting = at
                .requests
                .lanes()
                .iter()
                .filter(is_for_it)
                .map(|lane| (lane.size / view.costs.usual_size() + 0.5) as usize);
            self.leases[home(id)] + waiting.sum::<usize>()
        };
        let chosen = home(self.rule.lend(view, among, &backlog, size).or(allowed.first()).unwrap_or_default());
        self.leases[chosen] += 1;
        chosen
    }

    pub(crate) fn unlend(&mut self, home: CandidateId) {
        self.leases[home] -= 1;
    }

    /// The lane whose requests are to start next on one of `offered`, and which of them. Older lanes come first.
    pub(crate) fn next(&mut self, at: &Situation, offered: CandidateSet) -> Option<(usize, Pick)> {
        let (view, offered) = (at.view, offered & at.free());
        let in_company = (view.availability().busy - view.availability().overdue) | view.neighbours.in_domain;
        let (mut free, mut promises) = (offered, Promises::default());
        for (index, lane) in at.requests.lanes().iter().enumerate().filter(|(_, lane)| !lane.route.is_late) {
            if lane.route.alone {
                let Some(place) = at.place_to_be_alone(lane.route) else { continue };
                let domain = view.candidates().same_faults(place);
                if !domain.meets(in_company) && offered.has(place) {
                    return Some((index, Pick::one(place, 0)));
                }
                free = free - domain;
                continue;
            }
            let offer = Offer { suited: at.suited(lane.route) - (view.neighbours.contested - free), free };
            let pick = match batches::would_join(view, offer.suited, lane) {
                true => batches::pick(at, &mut self.rule, offer, lane, &mut promises),
                false => self.pick_one(at, offer, lane),
            };
            if let Some(pick) = pick {
                return Some((index, pick));
            }
        }
        rescue(at, free).or_else(|| deadlines::pick_late(at, free))
    }

    fn pick_one(&mut self, at: &Situation, mut offer: Offer, lane: &Lane) -> Option<Pick> {
        while !offer.takers().is_empty() {
            let Pick { candidate, position, .. } = self.rule.pick(at.view, offer, lane)?;
            match deadlines::first_in_time(at, lane, position, candidate, None) {
                Some(position) => return Some(Pick::one(candidate, position)),
                None => offer.suited.set(candidate, false),
            }
        }
        None
    }
}

/// Moves a request to another memory domain, if it would wait far too long in its own.
fn rescue(at: &Situation, free: CandidateSet) -> Option<(usize, Pick)> {
    let (view, spare) = (at.view, free & at.serving() & at.wanted);
    let mut lanes = at.requests.lanes().iter().enumerate().filter(|(_, lane)| {
        at.is_adaptive()
            && !lane.route.alone
            && !lane.route.is_late
            && (lane.route.allowed - lane.route.preferred).meets(spare)
    });
    lanes.find_map(|(index, lane)| {
        let (home, last) = (at.suited(lane.route), lane.requests.back()?);
        let same_hardware = home.iter().map(|id| view.candidates()[id].competitors).collect();
        let others = (lane.route.allowed & spare) - lane.route.preferred - home - same_hardware;
        let others = others.filter(|id| deadlines::is_in_time(at, last, id, last.size));
        let ahead = ((lane.size - last.size) / view.costs.usual_size() + 0.5) as usize;
        Some((index, Pick::one(forecast::rescue(view, home, others, ahead, last.size)?, lane.requests.len() - 1)))
    })
}

#[cfg(test)]
mod tests;
