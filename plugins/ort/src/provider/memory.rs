//! A provider's own memory, where the host can write to it.

use super::Offer;
use crate::library::{Runtime, Shared, ort};
use infermux_sdk::glue::abi::BLOB_ALIGNMENT;
use infermux_sdk::{Blob, Result, error};
use ort_sys::{OrtAllocator, OrtDeviceMemoryType, OrtEpDevice, OrtMemoryInfo};
use std::ffi::c_void;
use std::ptr::{self, NonNull};

#[derive(Clone, Copy)]
pub(crate) struct HostMemory {
    pub(crate) info: Shared<OrtMemoryInfo>,
    allocator: Shared<OrtAllocator>,
}

/// Owns a blob.
pub(crate) struct Lent {
    runtime: &'static Runtime,
    allocator: Shared<OrtAllocator>,
    start: Shared<c_void>,
}

impl HostMemory {
    /// # Safety
    /// `device` must be one of the environment's.
    pub(super) unsafe fn of(runtime: &Runtime, device: *const OrtEpDevice) -> Option<Self> {
        let mut allocator = ptr::null_mut();
        // SAFETY: the caller's promise. Both handles live as long as the provider, which is never unloaded.
        unsafe {
            let info =
                (runtime.api.EpDevice_MemoryInfo)(device, OrtDeviceMemoryType::OrtDeviceMemoryType_HOST_ACCESSIBLE);
            let info = Shared(NonNull::new(info.cast_mut())?.as_ptr());
            ort!(runtime, GetSharedAllocator(runtime.environment().ok()?, info.0, &mut allocator)).ok()?;
            Some(Self { info, allocator: Shared(NonNull::new(allocator)?.as_ptr()) })
        }
    }
}

pub(super) fn allocate<'a>(mut offers: impl Iterator<Item = &'a Offer>, domain: &str, bytes: usize) -> Result<Blob> {
    let found = offers.find_map(|offer| Some((offer.runtime, offer.memory.filter(|_| offer.domain() == domain)?)));
    let (runtime, HostMemory { allocator, .. }) = found.ok_or_else(|| error!(Lost, "there is no memory {domain:?}"))?;
    let mut start = ptr::null_mut();
    // SAFETY: the allocator is alive. Providers promise no alignment, so there is room to move the start.
    unsafe { ort!(runtime, AllocatorAlloc(allocator.0, bytes + BLOB_ALIGNMENT, &mut start)) }
        .map_err(|why| error!(Transient, "{why}"))?;
    let first = NonNull::new(start.cast::<u8>()).ok_or_else(|| error!(Transient, "the provider is out of memory"))?;
    // SAFETY: the aligned bytes lie within the allocation, which the host can reach and only `Lent` frees.
    unsafe {
        let memory = NonNull::slice_from_raw_parts(first.add(first.align_offset(BLOB_ALIGNMENT)), bytes);
        Ok(Blob::from_raw(memory, Lent { runtime, allocator, start: Shared(start) }))
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        // SAFETY: this allocator gave the memory, and nothing uses it now.
        let _ = unsafe { ort!(self.runtime, AllocatorFree(self.allocator.0, self.start.0)) };
    }
}
