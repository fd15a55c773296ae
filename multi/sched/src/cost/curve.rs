//! How one candidate's time depends on the size of a run.

use super::estimate::Estimate;

// These were tuned on the random machines of `tests/virtual_clock/{traffic,batches}.rs`.
/// A point is the mean of about this many runs.
const MEMORY: u32 = 8;
/// A run counts for at most this factor off its point, which is enough for a hiccup to do no harm.
const FURTHEST: f64 = 1.5;
/// A larger run may be this much quicker than a smaller one, which caches can explain.
const CREDIBLE_GAIN: f64 = 0.8;
/// A larger batch must cost this much less for each row to be worth its latency.
const WORTH_GROWING: f64 = 1.02;

/// Sizes of one class are within half of one another.
pub(super) fn class(size: f64) -> u64 {
    size.to_bits() >> 51
}

#[derive(Clone, Copy, Debug)]
struct Point {
    size: f64,
    weight: f64,
    samples: u32,
}

/// One device's weights: straight lines between one point for each class, smallest first.
#[derive(Clone, Debug, Default)]
pub(super) struct Curve(Vec<Point>);

impl Curve {
    /// Beyond what it has seen, it errs on the slow side.
    pub(super) fn weight(&self, size: f64) -> f64 {
        let points = &self.0;
        let slope = |a: &Point, b: &Point| (b.weight - a.weight) / (b.size - a.size);
        let (from, slope) = match points.split_at(points.partition_point(|point| point.size < size)) {
            ([.., below], [above, ..]) => (below, slope(below, above)),
            ([], [first, rest @ ..]) => {
                let other = rest.iter().find(|other| other.size >= 2.0 * first.size);
                (first, other.map_or(0.0, |other| slope(first, other)).clamp(0.0, first.weight / first.size))
            }
            ([rest @ .., last], []) => {
                let other = rest.iter().rfind(|other| 2.0 * other.size <= last.size);
                (last, other.map_or(last.weight / last.size, |other| slope(other, last)).max(0.0))
            }
            ([], []) => return 1.0,
        };
        from.weight + slope * (size - from.size)
    }

    /// What it may turn out to be, where the runs so far leave that open.
    pub(super) fn hopeful_weight(&self, size: f64) -> f64 {
        let (Some(first), Some(last)) = (self.0.first(), self.0.last()) else { return 1.0 };
        let nearest = self.0.iter().find(|point| class(point.size) == class(size));
        match nearest {
            Some(point) if point.samples < 2 && self.0.len() > 1 => self.weight(size) / 2.0,
            None if last.size < 2.0 * first.size && size > last.size => last.weight,
            None if last.size < 2.0 * first.size && size < first.size => first.weight * size / first.size,
            _ => self.weight(size),
        }
    }

    /// For the watchdog: a flat line through small sizes may be all fixed cost, and say nothing of large ones.
    pub(super) fn cautious_weight(&self, size: f64) -> f64 {
        let beyond = self.0.last().filter(|last| size > last.size).map_or(0.0, |last| last.weight * size / last.size);
        self.weight(size).max(beyond)
    }

    /// Takes in a run's time, and returns its weight. `typical` is the mean weight of the model's requests.
    pub(super) fn learn(&mut self, speed: &mut Estimate, size: f64, time: f64, typical: f64) -> f64 {
        if self.0.is_empty() {
            self.0.push(Point { size, weight: 1.0, samples: 0 });
        }
        match &mut self.0[..] {
            [only] if only.size == size && only.weight == 1.0 => {
                only.samples = only.samples.saturating_add(1);
                speed.add(time);
                1.0
            }
            _ => self.learn_among_sizes(speed, size, time, typical),
        }
    }

    fn learn_among_sizes(&mut self, speed: &mut Estimate, size: f64, time: f64, typical: f64) -> f64 {
        let forecast = self.weight(size);
        let observed = Point { size, weight: self.credible(size, time / speed.mean()), samples: 0 };
        let index = self.0.binary_search_by_key(&class(size), |point| class(point.size)).unwrap_or_else(|index| {
            self.0.insert(index, observed);
            index
        });
        let point = &mut self.0[index];
        point.samples = point.samples.saturating_add(1);
        // The first run of a size is often cold, so the second may replace it. Neither says anything of the speed.
        if point.samples <= 2 {
            if observed.weight <= forecast * FURTHEST || point.samples == 1 {
                *point = Point { samples: point.samples, ..observed };
            }
            speed.add(speed.mean());
            return observed.weight;
        }
        let share = 1.0 / f64::from((point.samples - 1).min(MEMORY));
        point.size += (size - point.size) * share;
        point.weight += (observed.weight.clamp(forecast / FURTHEST, forecast * FURTHEST) - point.weight) * share;
        // A stall that doubles a small run would hardly show in a typical one.
        speed.add(speed.mean() + (time / forecast - speed.mean()) * (forecast / typical).min(1.0));
        forecast
    }

    /// A stall makes a run seem long, and the next one seem to take no time. But more is no quicker than less, beyond
    /// what caches explain, and no slower than by the square.
    fn credible(&self, size: f64, weight: f64) -> f64 {
        let (smaller, larger) = self.0.split_at(self.0.partition_point(|point| point.size < size));
        let range = |point: &Point| {
            let ratio = size / point.size;
            let steepest = if ratio > 1.0 { ratio * ratio } else { ratio / 2.0 };
            (point.weight * steepest.min(1.0) * CREDIBLE_GAIN, point.weight * steepest.max(1.0) * FURTHEST)
        };
        let ranges = smaller.last().into_iter().chain(larger.first()).map(range);
        let (least, most) = ranges.fold((f64::INFINITY, 0f64), |all, one| (all.0.min(one.0), all.1.max(one.1)));
        weight.clamp(least, most)
    }

    /// How large a batch should be: twice as large again for as long as that has lowered the cost of a row.
    pub(super) fn best_size(&self) -> f64 {
        let cost = |point: &Point| point.weight / point.size;
        let least = self.0.iter().map(cost).fold(f64::INFINITY, f64::min);
        let size = self.0.iter().find(|point| cost(point) <= least * WORTH_GROWING).map_or(0.0, |best| best.size);
        let has_tried_larger = self.0.iter().any(|point| point.size >= 1.7 * size && point.samples >= 2);
        if has_tried_larger { size } else { 2.0 * size }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn learnt(time: impl Fn(f64) -> f64, sizes: &[f64]) -> (Curve, Estimate) {
        let mut curve = Curve::default();
        let mut speed = Estimate::default();
        for &size in sizes.iter().cycle().take(20 * sizes.len()) {
            curve.learn(&mut speed, size, 1e6 * time(size), 0.0);
        }
        (curve, speed)
    }

    #[test]
    fn a_fixed_part_and_a_part_for_each_element_are_found_and_a_change_of_speed_reaches_every_size() {
        let time = |size: f64| 5.0 + size / 100.0;
        let (mut curve, mut speed) = learnt(time, &[100.0, 3000.0, 800.0]);
        for slowness in [1.0, 10.0] {
            (0..2).for_each(|_| _ = curve.learn(&mut speed, 800.0, slowness * 1e6 * time(800.0), 0.0));
            for size in [1.0, 100.0, 2000.0, 1e6] {
                let ratio = speed.mean() * curve.weight(size) / (slowness * 1e6 * time(size));
                assert!((0.8..1.25).contains(&ratio), "{ratio} for {size}");
            }
        }
    }

    #[test]
    fn a_run_that_seems_to_take_no_time_or_far_too_long_does_not_stop_batches_from_growing() {
        for (odd_run, odd_time) in (0..24).flat_map(|run| [(run, 0.0), (run, 1e9)]) {
            let mut curve = Curve::default();
            let mut speed = Estimate::default();
            let mut rows = 1.0;
            for run in 0..200 {
                let tried = if run % 8 == 7 { 2.0 * rows } else { rows };
                curve.learn(&mut speed, tried, if run == odd_run { odd_time } else { 1e6 * (5.0 + tried) }, 0.0);
                rows = curve.best_size().min(64.0);
            }
            let ratio = speed.mean() * curve.weight(rows) / (1e6 * (5.0 + rows));
            assert!(rows >= 32.0 && (0.9..1.1).contains(&ratio), "{rows} rows, {ratio}: {odd_time} at {odd_run}");
        }
    }

    #[test]
    fn a_batch_grows_only_while_the_cost_of_a_row_falls() {
        let best = |time: fn(f64) -> f64| learnt(time, &[1.0, 2.0, 4.0, 8.0]).0.best_size();
        assert_eq!([best(|rows| 5.0 + rows), best(|rows| rows), best(|rows| 4.0 + rows * rows)], [16.0, 1.0, 2.0]);
    }
}
