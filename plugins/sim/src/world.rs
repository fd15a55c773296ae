//! The simulated machine, with no clock of its own. It moves from one exact event time to the next, so a thread that
//! wakes late shifts nothing.

use crate::profile::{Fault, Profile};

/// Less work than this is none, whatever rounding has left.
const EPSILON: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Done,
    /// It ends when the event does, if ever.
    Hung,
    Lost,
    Abort,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct World {
    now: f64,
    /// For each device: its requests and the work left in them, in order. The first `units` compute.
    queues: Vec<Vec<(u64, f64)>>,
    ended: Vec<(u64, Fate, f64)>,
    next_id: u64,
}

impl Profile {
    /// The events that reach a device, with their start and end.
    pub(crate) fn faults(&self, device: usize) -> impl Iterator<Item = (Fault, f64, f64)> {
        let same_domain = move |other: usize| self.devices[other].fault_domain == self.devices[device].fault_domain;
        let reaching = self
            .events
            .iter()
            .filter(move |event| event.device == device || event.fault == Fault::Lost && same_domain(event.device));
        reaching.map(|event| (event.fault, event.during.start, event.during.end))
    }

    pub(crate) fn faults_at(&self, device: usize, time: f64) -> impl Iterator<Item = (Fault, f64)> {
        self.faults(device)
            .filter(move |&(_, start, end)| (start..end).contains(&time))
            .map(|(fault, _, end)| (fault, end))
    }
}

impl World {
    pub(crate) fn submit(&mut self, profile: &Profile, now: f64, device: usize, work: f64) -> u64 {
        self.queues.resize(profile.devices.len(), Vec::new());
        self.advance(profile, now, None);
        self.next_id += 1;
        self.queues[device].push((self.next_id, work));
        self.next_id
    }

    /// How and when a request ends, if no other arrives. One that arrives can only make that later.
    pub(crate) fn foresee(&self, profile: &Profile, id: u64) -> (Fate, f64) {
        let mut future = self.clone();
        future.advance(profile, f64::INFINITY, Some(id));
        future
            .ended
            .iter()
            .find(|(other, ..)| *other == id)
            .map_or((Fate::Hung, f64::INFINITY), |&(_, fate, time)| (fate, time))
    }

    /// Forgets a request if it has ended by `now`, and says how it did.
    pub(crate) fn collect(&mut self, profile: &Profile, now: f64, id: u64) -> Option<Fate> {
        self.advance(profile, now, None);
        let index = self.ended.iter().position(|&(other, _, time)| other == id && time <= now)?;
        Some(self.ended.swap_remove(index).1)
    }

    /// Forgets a request that has not ended, and frees its unit. The world must have been advanced to the present.
    pub(crate) fn withdraw(&mut self, id: u64) {
        self.queues.iter_mut().for_each(|queue| queue.retain(|&(other, _)| other != id));
        self.ended.retain(|&(other, ..)| other != id);
    }

    fn slowness(&self, profile: &Profile, device: usize) -> f64 {
        let others = profile.devices[device].slowdown.iter().filter(|(other, _)| !self.queues[*other].is_empty());
        let events = profile
            .faults_at(device, self.now)
            .map(|(fault, _)| if let Fault::Slow { factor } = fault { factor } else { 1.0 });
        others.map(|(_, factor)| *factor).chain(events).product()
    }

    /// Runs until `until`, or until the request `watched` has ended.
    fn advance(&mut self, profile: &Profile, until: f64, watched: Option<u64>) {
        loop {
            self.end_requests(profile);
            if self.now >= until || self.ended.iter().any(|(id, ..)| Some(*id) == watched) {
                return;
            }
            let slowness: Vec<_> = (0..self.queues.len()).map(|device| self.slowness(profile, device)).collect();
            let computing = |device: usize| self.queues[device].iter().take(profile.devices[device].units);
            let finishes = slowness
                .iter()
                .enumerate()
                .flat_map(|(device, &slow)| computing(device).map(move |(_, work)| work * slow));
            let edges = profile
                .events
                .iter()
                .flat_map(|event| [event.during.start, event.during.end])
                .filter(|&edge| edge > self.now);
            let next =
                finishes.map(|left| (self.now + left).max(self.now.next_up())).chain(edges).fold(until, f64::min);
            for (device, queue) in self.queues.iter_mut().enumerate() {
                queue
                    .iter_mut()
                    .take(profile.devices[device].units)
                    .for_each(|(_, work)| *work -= (next - self.now) / slowness[device]);
            }
            self.now = next;
        }
    }

    fn end_requests(&mut self, profile: &Profile) {
        for (device, queue) in self.queues.iter_mut().enumerate() {
            let mut place = 0;
            let finished = queue.extract_if(.., |(_, work)| {
                place += 1;
                place <= profile.devices[device].units && *work <= EPSILON
            });
            let finished: Vec<_> = finished.map(|(id, _)| id).collect();
            let struck = profile.faults_at(device, self.now).find_map(|(fault, end)| match fault {
                Fault::Lost => Some((Fate::Lost, self.now)),
                Fault::Hang => Some((Fate::Hung, end)),
                Fault::Abort => Some((Fate::Abort, self.now)),
                Fault::Error { .. } | Fault::Slow { .. } => None,
            });
            let (fate, time) = struck.unwrap_or((Fate::Done, self.now));
            let victims = queue.drain(..if struck.is_some() { queue.len() } else { 0 }).map(|(id, _)| id);
            self.ended.extend(finished.into_iter().chain(victims).map(|id| (id, fate, time)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAIR: &str = "
        [[device]]\nname = 'A'\nservice_ms = 1\nfault_domain = 'x'\nslowdown = { B = 2 }
        [[device]]\nname = 'B'\nservice_ms = 1\nfault_domain = 'x'\n";

    fn fates(events: &str, requests: &[(f64, usize, f64)]) -> Vec<(Fate, f64)> {
        let (profile, mut world) = (Profile::parse(&format!("{PAIR}{events}")).unwrap(), World::default());
        let ids: Vec<_> =
            requests.iter().map(|&(time, device, work)| world.submit(&profile, time, device, work)).collect();
        ids.into_iter().map(|id| world.foresee(&profile, id)).collect()
    }

    #[test]
    fn a_spare_worker_starts_at_the_exact_end_of_the_request_ahead() {
        assert_eq!(fates("", &[(0.0, 0, 4.0), (1.0, 0, 4.0)]), [(Fate::Done, 4.0), (Fate::Done, 8.0)]);
    }

    #[test]
    fn a_device_is_slowed_only_while_the_other_computes() {
        assert_eq!(fates("", &[(0.0, 0, 4.0), (1.0, 1, 2.0)]), [(Fate::Done, 5.0), (Fate::Done, 3.0)]);
    }

    #[test]
    fn events_strike_requests_in_flight() {
        let event = |kind: &str| format!("[[event]]\ndevice = 'B'\nat_s = 1\nuntil_s = 3\nkind = {kind}");
        let both = [(0.0, 0, 2.0), (0.0, 1, 2.0)];
        assert_eq!(fates(&event("'lost'"), &both), [(Fate::Lost, 1.0), (Fate::Lost, 1.0)]);
        assert_eq!(fates(&event("'hang'"), &both), [(Fate::Done, 2.5), (Fate::Hung, 3.0)]);
        assert_eq!(fates(&event("'slow'\nfactor = 4"), &both[1..]), [(Fate::Done, 3.5)]);
    }
}
