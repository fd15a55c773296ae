use infermux_sdk::{CompileArgs, Device, Hint, Result, bail};
use std::num::NonZero;

const MAX_THREADS: usize = 1024;

/// The cores that this process may use, given its affinity and its cgroup's quota.
pub fn available_cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// How a device divides the cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cores {
    /// Requests that run at once.
    pub workers: usize,
    /// Threads for each of them.
    pub threads: usize,
}

impl Cores {
    /// The setting that [`Cores::choose`] reads.
    const SETTING: &str = "threads";

    /// Gives a device that setting, and states that it divides the cores.
    pub fn offer_on(device: &mut Device) {
        device.settings.push(Self::SETTING.into());
        device.capabilities.threads_setting = Some(Self::SETTING.into());
    }

    /// Follows the user's `workers` and `threads`, and fills the cores with whichever they left open.
    pub fn choose(args: &CompileArgs) -> Result<Self> {
        Ok(Self::fill(args.hint, args.workers, Self::count(args, Self::SETTING, 1)?))
    }

    /// A setting that is a number of threads.
    pub fn count(args: &CompileArgs, key: &str, least: usize) -> Result<Option<usize>> {
        let threads = args.setting::<usize>(key)?;
        if let Some(threads) = threads.filter(|threads| !(least..=MAX_THREADS).contains(threads)) {
            bail!(BadConfig, "{key}={threads} is wrong: it takes {least} to {MAX_THREADS}");
        }
        Ok(threads)
    }

    /// Fills the cores with whichever of the two is `None`.
    pub fn fill(hint: Hint, workers: Option<usize>, threads: Option<usize>) -> Self {
        Self::divide(available_cores(), hint, workers, threads)
    }

    fn divide(cores: usize, hint: Hint, workers: Option<usize>, threads: Option<usize>) -> Self {
        // Requests side by side never wait for one another, as the threads of one request do at each layer.
        let for_hint = if hint == Hint::Latency { 1 } else { cores / threads.unwrap_or(1) };
        let workers = workers.unwrap_or(for_hint).max(1);
        Self { workers, threads: threads.unwrap_or(cores / workers).max(1) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_user_leaves_open_fills_the_cores() {
        let divide = |hint, workers, threads| {
            let cores = Cores::divide(8, hint, workers, threads);
            (cores.workers, cores.threads)
        };
        assert_eq!(divide(Hint::Throughput, None, None), (8, 1));
        assert_eq!(divide(Hint::Latency, None, None), (1, 8));
        assert_eq!(divide(Hint::Throughput, Some(2), None), (2, 4));
        assert_eq!(divide(Hint::Throughput, None, Some(4)), (2, 4));
        assert_eq!(divide(Hint::Throughput, None, Some(16)), (1, 16));
        assert_eq!(divide(Hint::Latency, Some(16), None), (16, 1));
    }
}
