//! Whether other programs are taking the processor, which would spoil a comparison of engines.

use infermux_runtime::lock;
use infermux_sched::{MILLISECOND, Nanos};
use rustix::thread::{CpuSet, sched_getaffinity};
use rustix::time::{ClockId, clock_gettime};
use std::num::NonZero;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The kernel counts idle time in steps of the first, so a shorter time than the second says little.
const TICK: Nanos = 10 * MILLISECOND;
const READ_EVERY: Nanos = 100 * MILLISECOND;
/// The machine is busy if this process could not have had this share of its cores. One other thread on two leaves 0.67.
const LEAST_SHARE: f64 = 0.8;

/// One model's.
#[derive(Default)]
pub(crate) struct LoadMeter {
    is_on: AtomicBool,
    measurement: Mutex<Option<Measurement>>,
    /// Whether the machine has ever been found busy.
    pub(crate) was_busy: AtomicBool,
}

struct Measurement {
    began: Nanos,
    available_then: Nanos,
    read_at: Nanos,
}

/// The time that this process has computed, and that the cores which it may use have been idle.
fn available_time() -> Option<Nanos> {
    let (allowed, own) = (sched_getaffinity(None).ok()?, clock_gettime(ClockId::ProcessCPUTime));
    let stat = std::fs::read_to_string("/proc/stat").ok()?;
    Some(
        idle_ticks(&stat, |core| core < CpuSet::MAX_CPU && allowed.is_set(core))? * TICK
            + std::time::Duration::try_from(own).ok()?.as_nanos() as Nanos,
    )
}

/// What the host takes from a virtual machine counts too, since no quieter time will come. It is `None` if no core's
/// time is counted, as in some sandboxes.
fn idle_ticks(stat: &str, is_allowed: impl Fn(usize) -> bool) -> Option<u64> {
    let of_core = |line: &str| {
        let (core, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        let times = Vec::from_iter(times.split(' ').filter_map(|time| time.parse::<u64>().ok()));
        let [_, _, _, idle, waiting, _, _, stolen, ..] = times[..] else { return None };
        is_allowed(core.parse().ok()?).then_some(idle + waiting + stolen)
    };
    Some(stat.lines().filter_map(of_core).sum()).filter(|&ticks| ticks > 0)
}

impl LoadMeter {
    /// Call it as each run ends. Now and then it says whether the machine has been busy since it was turned on.
    #[inline]
    pub(crate) fn follow(&self, now: Nanos, is_on: bool) -> Option<bool> {
        (is_on || self.is_on.load(Relaxed)).then(|| self.measure(now, is_on))?
    }

    #[cold]
    fn measure(&self, now: Nanos, is_on: bool) -> Option<bool> {
        let mut measurement = lock(&self.measurement);
        if self.is_on.swap(is_on, Relaxed) != is_on {
            let available = is_on.then(available_time).flatten();
            *measurement = available.map(|available_then| Measurement { began: now, available_then, read_at: now });
        }
        let measurement = measurement.as_mut().filter(|it| now >= it.read_at + READ_EVERY)?;
        measurement.read_at = now;
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get) as f64;
        let available = available_time()?.saturating_sub(measurement.available_then) + TICK;
        let is_busy = (available as f64) < LEAST_SHARE * cores * (now - measurement.began) as f64;
        self.was_busy.fetch_or(is_busy, Relaxed);
        Some(is_busy)
    }
}

#[cfg(test)]
mod tests {
    use super::idle_ticks;

    #[test]
    fn only_the_cores_that_the_process_may_use_count() {
        let stat = "cpu  9 0 9 330 3 0 0 6 0 0\ncpu0 4 0 4 10 1 0 0 2 0 0\ncpu1 5 0 5 320 2 0 0 4 0 0\nintr 5 1\n";
        assert_eq!([idle_ticks(stat, |core| core == 0), idle_ticks(stat, |_| true)], [Some(13), Some(339)]);
        assert_eq!(idle_ticks("cpu0 0 0 0 0 0 0 0 0 0 0\n", |_| true), None);
    }
}
