//! The latencies of a model's completed requests.

use hdrhistogram::Histogram;
use infermux_sched::Nanos;
use std::time::Duration;

/// About 18 minutes. With a fixed range, recording never allocates, and a model's histogram takes 34 KiB.
const LONGEST: Nanos = (1 << 40) - 1;
/// One digit would not keep the 2% that the statistics promise.
const DIGITS: u8 = 2;

pub(crate) struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(LONGEST, DIGITS).expect("the bounds are valid"))
    }
}

impl Latencies {
    #[inline]
    pub(crate) fn add(&mut self, time: Nanos) {
        self.0.saturating_record(time);
    }

    pub(crate) fn percentile(&self, percent: u64) -> Option<Duration> {
        (!self.0.is_empty()).then(|| Duration::from_nanos(self.0.value_at_percentile(percent as f64)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_near_the_true_one_at_any_scale() {
        assert_eq!(Latencies::default().percentile(50), None);
        let mut random = fastrand::Rng::with_seed(0);
        for scale in 0..=40 {
            let mut times = Vec::from_iter((0..200).map(|_| random.u64(..1 << scale)));
            let mut latencies = Latencies::default();
            times.iter().for_each(|&time| latencies.add(time));
            latencies.add(Nanos::MAX);
            assert_eq!(latencies.0.distinct_values() * size_of::<u64>(), 34 << 10);
            times.sort();
            for (percent, rank) in [(50, 101), (90, 181), (99, 199)] {
                let (told, real) = (latencies.percentile(percent).unwrap().as_nanos() as u64, times[rank - 1]);
                assert!(told.abs_diff(real) <= real / 62, "{told} for {real}");
            }
        }
    }
}
