//! Blobs that two processes share. All lie in one sparse file, so that thousands of them cost one descriptor.

use crate::fork::Process;
use crate::lock;
use infermux_types::{Error, Result, error, room};
use rustix::fs::{FallocateFlags, MemfdFlags};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};
use serde::{Deserialize, Serialize};
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};

/// A multiple of every page size that Linux uses on our platforms.
const GRAIN: u64 = 64 * 1024;

/// A blob's place in the file. An offset is never used twice, so it also names the blob.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Region {
    pub(crate) offset: u64,
    pub(crate) bytes: usize,
}

pub(crate) struct Arena {
    pub(crate) file: OwnedFd,
    end: Mutex<u64>,
    /// Offsets that the child has yet to unmap.
    freed: Mutex<Vec<u64>>,
    process: Process,
}

fn no_memory(why: rustix::io::Errno) -> Error {
    error!(Exhausted, "cannot get shared memory: {why}")
}

impl Arena {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let file = rustix::fs::memfd_create("infermux", MemfdFlags::CLOEXEC).map_err(no_memory)?;
        Ok(Arc::new(Self { file, end: Mutex::new(0), freed: Mutex::default(), process: Process::current() }))
    }

    pub(crate) fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Mapping> {
        // A shared page that cannot be had is a SIGBUS, when it is touched.
        drop(room::reserve(bytes as u64)?);
        let mut end = lock(&self.end);
        let region = Region { offset: *end, bytes: bytes.max(1) };
        *end += (region.bytes as u64).next_multiple_of(GRAIN);
        rustix::fs::ftruncate(&self.file, *end).map_err(no_memory)?;
        let mut mapping = Mapping::new(&self.file, region)?;
        mapping.arena = Some(self.clone());
        Ok(mapping)
    }

    pub(crate) fn take_freed(&self) -> Vec<u64> {
        std::mem::take(&mut lock(&self.freed))
    }
}

pub(crate) struct Mapping {
    data: NonNull<u8>,
    pub(crate) region: Region,
    /// In the host, which gives the pages back.
    arena: Option<Arc<Arena>>,
}

// SAFETY: a mapping is only an address range; the blob that holds it governs access.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(file: impl AsFd, region: Region) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel picks the address, so nothing is overwritten, and the file never shrinks.
        let data =
            unsafe { rustix::mm::mmap(ptr::null_mut(), region.bytes, access, MapFlags::SHARED, file, region.offset) };
        Ok(Self { data: NonNull::new(data.map_err(no_memory)?.cast()).expect("mmap succeeded"), region, arena: None })
    }

    /// A write through it then ends the process.
    pub(crate) fn forbid_writing(&self) -> Result<()> {
        // SAFETY: this is our own mapping, and an input's blob is only ever read.
        unsafe { rustix::mm::mprotect(self.data.as_ptr().cast(), self.region.bytes, MprotectFlags::READ) }
            .map_err(no_memory)
    }

    pub(crate) fn memory(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.data, self.region.bytes)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is our own mapping, and whatever used it held it alive.
        let _ = unsafe { rustix::mm::munmap(self.data.as_ptr().cast(), self.region.bytes) };
        // After a fork the pages are still the parent's.
        if let Some(arena) = self.arena.as_ref().filter(|arena| !arena.process.forked()) {
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let bytes = self.region.bytes as u64;
            let _ = rustix::fs::fallocate(&arena.file, hole, self.region.offset, bytes.next_multiple_of(GRAIN));
            lock(&arena.freed).push(self.region.offset);
        }
    }
}
