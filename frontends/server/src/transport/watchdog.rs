//! Decides when a connection has to go. It has no clock or socket of its own.

use super::PATIENCE;
use super::traffic::Reading;
use std::time::{Duration, Instant};

/// Longer than the usual proxies and load balancers keep an idle connection, so that they are the ones to close it.
const IDLE: Duration = Duration::from_secs(620);
/// The same for one that has never had a request, and for any while there are too many.
const UNUSED: Duration = Duration::from_secs(30);
const IDLE_IN_A_CROWD: Duration = Duration::from_secs(1);
/// How long an answer may wait for a client that does not read it. hyper cannot end just that stream.
const STALL: Duration = Duration::from_secs(30);
/// An idle gRPC client may not notice for seconds that it was asked to go.
const LINGER: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Keep,
    /// Take no more requests, and finish those that have begun.
    WindDown,
    /// A request's head is taking too long.
    TooSlow,
    Cut,
}

pub(super) struct Watchdog {
    /// In HTTP/2, bytes that make no request are usual.
    watches_heads: bool,
    is_winding_down: bool,
    begun: usize,
    idle_since: Instant,
    head_since: Option<Instant>,
}

impl Watchdog {
    pub(super) fn new(now: Instant, watches_heads: bool) -> Self {
        Self { watches_heads, is_winding_down: false, begun: 0, idle_since: now, head_since: None }
    }

    pub(super) fn is_winding_down(&self) -> bool {
        self.is_winding_down
    }

    pub(super) fn wind_down(&mut self, now: Instant) -> Verdict {
        (self.is_winding_down, self.idle_since) = (true, now);
        Verdict::WindDown
    }

    pub(super) fn check(&mut self, now: Instant, traffic: Reading, is_crowded: bool) -> Verdict {
        if std::mem::replace(&mut self.begun, traffic.begun) != traffic.begun || traffic.is_busy {
            (self.idle_since, self.head_since) = (now, None);
        }
        let has_stalled = traffic.stalled_since.is_some_and(|since| now - since >= STALL);
        let has_head = self.watches_heads && traffic.has_stray_bytes;
        let longest_idle = match (is_crowded, traffic.begun) {
            (true, _) => IDLE_IN_A_CROWD,
            (false, 0) => UNUSED,
            (false, _) => IDLE,
        };
        if has_stalled || self.is_winding_down && now - self.idle_since >= LINGER {
            Verdict::Cut
        } else if has_head && now - *self.head_since.get_or_insert(now) >= PATIENCE {
            Verdict::TooSlow
        } else if !self.is_winding_down && now - self.idle_since >= longest_idle {
            self.wind_down(now)
        } else {
            Verdict::Keep
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first verdict other than `Keep`, and its second, for traffic that is read once a second.
    fn first_verdict(
        watches_heads: bool,
        is_crowded: bool,
        traffic: impl Fn(usize) -> Reading,
    ) -> Option<(usize, Verdict)> {
        let start = Instant::now();
        let mut watchdog = Watchdog::new(start, watches_heads);
        let at = |second: usize| {
            (second, watchdog.check(start + Duration::from_secs(second as u64), traffic(second), is_crowded))
        };
        (0..1000).map(at).find(|(_, verdict)| *verdict != Verdict::Keep)
    }

    #[test]
    fn an_idle_connection_goes_in_the_end_and_soon_in_a_crowd() {
        let used = |_| Reading { begun: 1, ..Reading::default() };
        assert_eq!(first_verdict(true, false, used), Some((620, Verdict::WindDown)));
        assert_eq!(first_verdict(true, true, used), Some((1, Verdict::WindDown)));
        assert_eq!(first_verdict(true, false, |_| Reading::default()), Some((30, Verdict::WindDown)));
    }

    #[test]
    fn a_slow_head_is_refused_but_a_slow_model_and_steady_requests_are_not() {
        let slow = |second| Reading { begun: 1, has_stray_bytes: second >= 100, ..Reading::default() };
        assert_eq!(first_verdict(true, false, slow), Some((105, Verdict::TooSlow)));
        assert_eq!(first_verdict(false, false, slow), Some((620, Verdict::WindDown)));
        assert_eq!(first_verdict(true, true, |_| Reading { begun: 1, is_busy: true, ..Reading::default() }), None);
        assert_eq!(
            first_verdict(true, true, |begun| Reading { begun, has_stray_bytes: true, ..Reading::default() }),
            None
        );
    }

    #[test]
    fn a_client_that_does_not_read_is_cut_off() {
        let start = Instant::now();
        let since = |second: usize| Reading {
            begun: 1,
            is_busy: true,
            stalled_since: Some(start + Duration::from_secs(second as u64)),
            ..Reading::default()
        };
        assert_eq!(first_verdict(true, false, |_| since(0)), Some((30, Verdict::Cut)));
        assert_eq!(first_verdict(true, false, |second| since(second - second % 20)), None);
    }

    #[test]
    fn winding_down_waits_for_requests_and_for_nothing_else() {
        let start = Instant::now();
        let mut watchdog = Watchdog::new(start, false);
        watchdog.wind_down(start);
        let mut at = |second, is_busy| {
            watchdog.check(start + Duration::from_secs(second), Reading { is_busy, ..Reading::default() }, false)
        };
        assert_eq!([at(100, true), at(101, false)], [Verdict::Keep, Verdict::Cut]);
    }
}
