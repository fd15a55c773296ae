//! Asks whether there is room before a large allocation.
//!
//! Linux grants more memory than it has, and kills the process when the pages are touched. So an allocation that
//! succeeds proves nothing, and one that Rust cannot make aborts.

use crate::{Result, bail};
use std::fs::read_to_string;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Less than this is always granted. Asking reads several files, which is quick only beside filling so many bytes.
pub const SMALL: u64 = 32 << 20;

static RESERVED: AtomicU64 = AtomicU64::new(0);

/// Keeps other threads from counting on the same room, until the memory has been filled and this is dropped.
#[must_use]
pub struct Reservation(u64);

/// How many more bytes this process can have, under its own limits and its container's.
pub fn available() -> u64 {
    free(Path::new("/"))
}

/// Fails with `Exhausted` unless this process can have so many more bytes.
#[inline]
pub fn reserve(bytes: u64) -> Result<Reservation> {
    if bytes < SMALL { Ok(Reservation(0)) } else { reserve_within(bytes, available()) }
}

fn reserve_within(bytes: u64, free: u64) -> Result<Reservation> {
    let add = |reserved: u64| reserved.checked_add(bytes).filter(|&all| all <= free.saturating_sub(SMALL));
    match RESERVED.fetch_update(SeqCst, SeqCst, add) {
        Ok(_) => Ok(Reservation(bytes)),
        Err(_) if bytes == u64::MAX => bail!(Exhausted, "out of memory: it needs more than any machine has"),
        Err(reserved) => {
            let free = free.saturating_sub(reserved) >> 20;
            bail!(Exhausted, "out of memory: it needs {} MiB, and {free} MiB are free", bytes >> 20)
        }
    }
}

/// For a forked child, which lacks the threads that held them.
pub fn forget_reservations() {
    RESERVED.store(0, SeqCst);
}

impl Drop for Reservation {
    #[inline]
    fn drop(&mut self) {
        if self.0 > 0 {
            let _ = RESERVED.fetch_update(SeqCst, SeqCst, |reserved| Some(reserved.saturating_sub(self.0)));
        }
    }
}

/// The first number after `key`, in a line that starts with it. "max" and "unlimited" are none.
fn number(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

/// The least that is left of the machine's memory, the process's limits, and those of each cgroup that it is in.
fn free(root: &Path) -> u64 {
    let read = |path: &str| read_to_string(root.join(path)).unwrap_or_default();
    let [machine, limits, status] = ["proc/meminfo", "proc/self/limits", "proc/self/status"].map(read);
    let swap = number(&machine, "SwapFree:").unwrap_or(0) << 10;
    let of_machine = number(&machine, "MemAvailable:").map(|free| (free << 10) + swap);
    let of_process = [("Max address space", "VmSize:"), ("Max data size", "VmData:")]
        .map(|(limit, used)| Some(number(&limits, limit)?.saturating_sub(number(&status, used)? << 10)));
    let of_groups = read("proc/self/cgroup").lines().filter_map(|line| free_in_cgroup(root, line)).min();
    of_process.into_iter().chain([of_machine, of_groups]).flatten().min().unwrap_or(isize::MAX as u64)
}

fn free_in_cgroup(root: &Path, line: &str) -> Option<u64> {
    let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
    let (mount, limit, used, prefix) = match controllers {
        "" => ("sys/fs/cgroup", "memory.max", "memory.current", ""),
        "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        _ => return None,
    };
    let free = |group: &Path| {
        let read = |file| read_to_string(root.join(mount).join(group).join(file)).ok();
        let (limit, used, kinds) = (number(&read(limit)?, "")?, number(&read(used)?, "")?, read("memory.stat")?);
        // Cached files count as used, but give way.
        let cached = ["active_file ", "inactive_file "].map(|kind| number(&kinds, &format!("{prefix}{kind}")));
        Some(limit.saturating_sub(used.saturating_sub(cached.into_iter().flatten().sum())))
    };
    Path::new(group).ancestors().filter_map(free).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_counts() {
        let root = tempfile::tempdir().unwrap();
        let free_with = |files: &[(&str, &str)]| {
            for (path, text) in files {
                std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
                std::fs::write(root.path().join(path), text).unwrap();
            }
            free(root.path())
        };
        assert_eq!(free_with(&[("proc/meminfo", "MemFree: 1 kB\nMemAvailable:  90 kB\nSwapFree: 10 kB")]), 102_400);
        let limits = "Max data size   unlimited  unlimited  bytes\nMax address space  60000  unlimited  bytes";
        assert_eq!(free_with(&[("proc/self/limits", limits), ("proc/self/status", "VmSize:\t 1 kB")]), 58_976);
        let second_version = [
            ("proc/self/cgroup", "4:memory:/elsewhere\n0::/pod/app"),
            ("sys/fs/cgroup/pod/app/memory.max", "max"),
            ("sys/fs/cgroup/pod/memory.max", "5000"),
            ("sys/fs/cgroup/pod/memory.current", "4000"),
            ("sys/fs/cgroup/pod/memory.stat", "inactive_file 200\nactive_file 100"),
        ];
        assert_eq!(free_with(&second_version), 1300);
        let first_version = [
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "900"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "800"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 20"),
        ];
        assert_eq!(free_with(&first_version), 120);
    }

    #[test]
    fn two_threads_cannot_count_on_the_same_room() {
        let first = reserve_within(6 * SMALL, 10 * SMALL).unwrap();
        let refusal = reserve_within(6 * SMALL, 10 * SMALL).err().unwrap();
        assert_eq!(refusal.to_string(), "out of memory: it needs 192 MiB, and 128 MiB are free");
        drop(first);
        assert!(reserve_within(6 * SMALL, 10 * SMALL).is_ok());
    }
}
