//! How the latencies, queue times and batch sizes of a model's completed requests are spread.

use infermux_sched::Nanos;
use std::time::Duration;

/// About 18 minutes. With a fixed range, recording never allocates, and a histogram of times takes 34 KiB.
const LONGEST: Nanos = (1 << 40) - 1;
const LARGEST_BATCH: u64 = 1 << 12;
/// One digit would not keep the 2% that the statistics promise.
const DIGITS: u8 = 2;

pub(crate) struct Histogram {
    counts: hdrhistogram::Histogram<u64>,
    sum: u128,
}

/// A histogram as Prometheus wants it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Buckets {
    /// Each bound, with how many values were no larger.
    pub(crate) up_to: Vec<(u64, u64)>,
    pub(crate) count: u64,
    pub(crate) sum: u128,
}

impl Histogram {
    fn up_to(largest: u64) -> Self {
        Self { counts: hdrhistogram::Histogram::new_with_max(largest, DIGITS).expect("the bounds are valid"), sum: 0 }
    }

    pub(crate) fn of_times() -> Self {
        Self::up_to(LONGEST)
    }

    pub(crate) fn of_batch_sizes() -> Self {
        Self::up_to(LARGEST_BATCH)
    }

    #[inline]
    pub(crate) fn add(&mut self, value: u64) {
        self.counts.saturating_record(value);
        self.sum += u128::from(value);
    }

    pub(crate) fn percentile(&self, percent: u64) -> Option<Duration> {
        (!self.counts.is_empty()).then(|| Duration::from_nanos(self.counts.value_at_percentile(percent as f64)))
    }

    /// From 100 µs to 50 s, in steps of 1, 2.5 and 5.
    pub(crate) fn time_buckets(&self) -> Buckets {
        self.buckets((4..10).flat_map(|power| [10, 25, 50].map(|step| step * 10u64.pow(power))))
    }

    /// The powers of two, to 1,024.
    pub(crate) fn size_buckets(&self) -> Buckets {
        self.buckets((0..=10).map(|power| 1 << power))
    }

    /// The bounds rise. A value less than 1% above a bound may count as within it.
    fn buckets(&self, bounds: impl Iterator<Item = u64>) -> Buckets {
        let (mut from, mut within) = (0, 0);
        let up_to = bounds.map(|bound| {
            within += self.counts.count_between(from, bound);
            from = self.counts.next_non_equivalent(bound);
            (bound, within)
        });
        Buckets { up_to: up_to.collect(), count: self.counts.len(), sum: self.sum }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_near_the_true_one_at_any_scale() {
        assert_eq!(Histogram::of_times().percentile(50), None);
        let mut random = fastrand::Rng::with_seed(0);
        for scale in 0..=40 {
            let mut times = Vec::from_iter((0..200).map(|_| random.u64(..1 << scale)));
            let mut latencies = Histogram::of_times();
            times.iter().for_each(|&time| latencies.add(time));
            latencies.add(Nanos::MAX);
            assert_eq!(latencies.counts.distinct_values() * size_of::<u64>(), 34 << 10);
            times.sort();
            for (percent, rank) in [(50, 101), (90, 181), (99, 199)] {
                let (told, real) = (latencies.percentile(percent).unwrap().as_nanos() as u64, times[rank - 1]);
                assert!(told.abs_diff(real) <= real / 62, "{told} for {real}");
            }
        }
    }

    #[test]
    fn a_bucket_counts_each_value_up_to_its_bound_once() {
        let mut sizes = Histogram::of_batch_sizes();
        [1, 1, 2, 3, 256, 1024, 1_000_000].into_iter().for_each(|size| sizes.add(size));
        let Buckets { up_to, count, sum } = sizes.size_buckets();
        assert_eq!(Vec::from_iter(up_to.iter().map(|bucket| bucket.1)), [2, 3, 4, 4, 4, 4, 4, 4, 5, 5, 6]);
        assert_eq!((count, sum), (7, 1_001_287));
    }
}
