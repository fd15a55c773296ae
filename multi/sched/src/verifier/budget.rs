//! How much of each piece of hardware's time may go to audits.

use crate::{HardwareId, MILLISECOND, Nanos};

/// A check is followed by this many times its own time without one, so that audits take 1% of the hardware's time.
const REST_FACTOR: f64 = 100.0;
/// For a model that takes microseconds, copying a request and waking a thread cost far more than the run.
const SHORTEST_REST: Nanos = 250 * MILLISECOND;

/// The rest that a check has to be followed by, if it kept all of the hardware busy for `time`.
pub(super) fn rest_after(time: f64) -> Nanos {
    SHORTEST_REST.max((REST_FACTOR * time) as Nanos)
}

/// How many checks an audit may run ahead of the budget, which decides what comes first when time is short.
#[derive(Clone, Copy, Debug)]
pub(super) enum Urgency {
    /// For a replay, which finds the fewest faults, and for compiling.
    Low = 0,
    Routine = 1,
    /// Engines' faults hide in particular sizes.
    NewShape = 3,
}

/// What a check's time is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Account {
    Hardware(HardwareId),
    /// Routine audits by the candidates that get no real requests. Such a candidate may be left idle because it slows the
    /// others, so all of them together get a quarter as much.
    Idle,
    /// Compiling a standby for an audit, or the processor for a third opinion. It takes memory, and gets as little.
    Compiling,
}

#[derive(Clone, Copy, Debug, Default)]
struct Balance {
    paid_until: Nanos,
    latest_rest: Nanos,
}

#[derive(Debug, Default)]
pub(super) struct Budget {
    accounts: Vec<(Account, Balance)>,
}

impl Budget {
    pub(super) fn allows(&self, now: Nanos, account: Account, urgency: Urgency) -> bool {
        let balance = self.accounts.iter().find(|(other, _)| *other == account);
        balance.is_none_or(|(_, it)| it.paid_until <= now + urgency as Nanos * it.latest_rest)
    }

    pub(super) fn charge(&mut self, now: Nanos, account: Account, time: f64) {
        let earlier = self.accounts.extract_if(.., |(other, _)| *other == account).next();
        let latest_rest = rest_after(if matches!(account, Account::Hardware(_)) { time } else { 4.0 * time });
        let paid_until = earlier.map_or(now, |(_, it)| it.paid_until.max(now)) + latest_rest;
        self.accounts.push((account, Balance { paid_until, latest_rest }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SECOND;

    #[test]
    fn however_urgent_checks_take_a_hundredth_of_the_time() {
        let (gpu, run) = (Account::Hardware(HardwareId::new(0)), 10 * MILLISECOND);
        let mut budget = Budget::default();
        let mut checks = 0;
        for now in (0..1000 * SECOND).step_by(run as usize) {
            if budget.allows(now, gpu, Urgency::NewShape) {
                budget.charge(now, gpu, run as f64);
                checks += 1;
            }
        }
        assert_eq!(checks, 1000 + Urgency::NewShape as u32);
        assert!(!budget.allows(1000 * SECOND, gpu, Urgency::Routine));
        assert!(budget.allows(1000 * SECOND, Account::Hardware(HardwareId::new(1)), Urgency::Low));
    }
}
