//! A running average of run times, which ignores a hiccup and follows a real change at once.

/// How long a request holds one of a device's units, in nanoseconds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Estimate {
    mean: f64,
    /// The mean distance of a sample from `mean`.
    spread: f64,
    samples: u32,
    /// A sample far from the rest: a hiccup, or the first sign of a change.
    outlier: Option<f64>,
}

/// The number of samples that the mean remembers, roughly. It was tuned on the random machines, with up to 20% jitter.
const MEMORY: u32 = 8;

/// A difference below this, in nanoseconds, is a cold cache or an interrupt, and no news.
const NOISE: f64 = 2e3;

impl Estimate {
    pub(crate) fn mean(&self) -> f64 {
        self.mean
    }

    pub(crate) fn spread(&self) -> f64 {
        self.spread
    }

    pub(crate) fn samples(&self) -> u32 {
        self.samples
    }

    pub(crate) fn is_known(&self) -> bool {
        self.samples > 0
    }

    /// Whether one more sample may well change the picture.
    pub(crate) fn is_unsettled(&self) -> bool {
        self.samples < 2 || self.outlier.is_some()
    }

    pub(super) fn add(&mut self, sample: f64) {
        let sample = sample.max(1.0);
        self.samples = self.samples.saturating_add(1);
        // The first run is often cold, so the second replaces it.
        if self.samples <= 2 {
            self.mean = sample;
            return;
        }
        let factor = 1.5 + 3.0 * self.spread / self.mean;
        let is_far = (sample > self.mean * factor || sample * factor < self.mean) && (sample - self.mean).abs() > NOISE;
        match self.outlier.take() {
            Some(earlier) if is_far && (earlier > self.mean) == (sample > self.mean) => {
                self.spread *= sample / self.mean;
                self.mean = sample;
                self.samples = 2;
                return;
            }
            Some(earlier) => self.blend(earlier.min(self.mean * factor)),
            None => {}
        }
        if is_far { self.outlier = Some(sample) } else { self.blend(sample) }
    }

    fn blend(&mut self, sample: f64) {
        let weight = 1.0 / f64::from((self.samples - 1).min(MEMORY));
        self.spread += ((sample - self.mean).abs() - self.spread) / f64::from(MEMORY);
        self.mean += (sample - self.mean) * weight;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mean_after(samples: &[f64]) -> f64 {
        let mut estimate = Estimate::default();
        samples.iter().for_each(|&sample| estimate.add(sample * 1e6));
        estimate.mean / 1e6
    }

    #[test]
    fn a_cold_run_and_a_hiccup_are_discounted_and_a_change_is_followed() {
        assert_eq!(mean_after(&[900.0, 10.0, 10.0]), 10.0);
        assert!(mean_after(&[10.0, 10.0, 10.0, 10.0, 10.0, 900.0, 10.0]) < 11.0);
        assert_eq!(mean_after(&[10.0, 10.0, 10.0, 100.0, 100.0]), 100.0);
        assert_eq!(mean_after(&[100.0, 100.0, 100.0, 10.0, 10.0]), 10.0);
    }
}
