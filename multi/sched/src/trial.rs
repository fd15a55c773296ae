//! The one way to find out whether a change is faster: measure it for some periods, and compare that with a baseline.
//!
//! The selector tries a candidate against the incumbent, and the adaptive policy tries a plan against the best so far.

/// The mean remembers about this many periods.
const MEMORY: f64 = 100.0;
// These three were tuned on the first 300 random machines of `tests/virtual_clock/adaptive.rs`.
/// No two rates are known more exactly than this share, however long they were measured.
const LEAST_ERROR: f64 = 0.002;
/// By how many standard errors a change must lose, and win. A wrong win is kept, so it takes more.
const LOSES_BY: f64 = 2.0;
const WINS_BY: f64 = 2.5;

/// A figure that has been measured over periods of time. Old periods fade.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Periods {
    count: usize,
    /// The same count, faded.
    weight: f64,
    time: f64,
    /// The sums over periods of length times the figure, and times its square.
    sum: f64,
    squares: f64,
}

impl Periods {
    pub(crate) fn add(&mut self, figure: f64, length: f64) {
        let keep = 1.0 - 1.0 / MEMORY;
        self.count += 1;
        self.weight = self.weight * keep + 1.0;
        self.time = self.time * keep + length;
        self.sum = self.sum * keep + figure * length;
        self.squares = self.squares * keep + figure * figure * length;
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn time(&self) -> f64 {
        self.time
    }

    pub(crate) fn mean(&self) -> f64 {
        self.sum / self.time
    }

    /// The variance of a mean over some time, multiplied by that time.
    pub(crate) fn noise(&self) -> f64 {
        (self.squares - self.sum * self.mean()).max(0.0) / (self.weight - 1.0).max(1.0)
    }
}

/// What a trial asks of a change.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    /// It must be faster by this share.
    pub(crate) worth_keeping: f64,
    /// By what share one period may be off, though the few so far agree. It counts for less with each period.
    pub(crate) doubt: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Trial {
    terms: Terms,
    baseline: Periods,
    change: Periods,
}

impl Trial {
    pub(crate) fn new(baseline: Periods, terms: Terms) -> Self {
        Self { terms, baseline, change: Periods::default() }
    }

    /// Takes in the rate of one more period with the change.
    pub(crate) fn add(&mut self, rate: f64, length: f64) {
        self.change.add(rate, length);
    }

    /// What has been measured with the change.
    pub(crate) fn periods(&self) -> Periods {
        self.change
    }

    /// By what share the change has been faster.
    pub(crate) fn gain(&self) -> f64 {
        self.change.mean() / self.baseline.mean() - 1.0
    }

    fn standard_error(&self) -> f64 {
        let (old, new) = (self.baseline, self.change);
        // A few periods may agree by chance.
        let noise = if new.count() <= 4 { old.noise().max(new.noise()) } else { new.noise() };
        let measured = (noise / new.time + old.noise() / old.time).sqrt() / old.mean();
        measured.hypot(self.terms.doubt / new.weight) + LEAST_ERROR
    }

    /// Whether the change wins, as soon as that is clear. When time is up, a likely gain is enough.
    pub(crate) fn verdict(&self, is_time_up: bool) -> Option<bool> {
        let (gain, error, worth_keeping) = (self.gain(), self.standard_error(), self.terms.worth_keeping);
        if gain + LOSES_BY * error < worth_keeping {
            Some(false)
        } else if self.change.count() >= 2 && gain > worth_keeping.max(WINS_BY * error) {
            Some(true)
        } else {
            is_time_up.then_some(gain > worth_keeping.max(error))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict against a steady baseline of 1, and how many periods it took.
    fn judge(rates: &[f64], doubt: f64) -> (bool, usize) {
        let mut baseline = Periods::default();
        (0..4).for_each(|_| baseline.add(1.0, 1.0));
        let mut trial = Trial::new(baseline, Terms { worth_keeping: 0.01, doubt });
        let verdicts = rates.iter().cycle().zip(1..).map(|(&rate, count)| {
            trial.add(rate, 1.0);
            Some((trial.verdict(count == 12)?, count))
        });
        verdicts.flatten().next().unwrap()
    }

    #[test]
    fn a_clear_loss_takes_one_period_and_a_clear_win_two() {
        assert_eq!([judge(&[0.5], 0.1), judge(&[2.0], 0.1)], [(false, 1), (true, 2)]);
    }

    #[test]
    fn a_small_gain_takes_longer_and_noise_alone_wins_nothing() {
        assert!(matches!(judge(&[1.05], 0.1), (true, 4..12)));
        assert_eq!(judge(&[1.4, 0.65], 0.1), (false, 12));
    }
}
