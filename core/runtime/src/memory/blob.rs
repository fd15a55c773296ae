//! One tensor's buffer, and whoever must free it.

use super::arena::Mapping;
use super::domain::{Domain, Kind, PluginDomain};
use crate::ffi;
use crate::plugin::required;
use infermux_abi::{self as abi, BLOB_ALIGNMENT, Opaque};
use infermux_types::{AlignedBytes, ErrorKind, Result, bail};
use rustix::mm::Advice;
use std::ptr::{self, NonNull};
use std::sync::Arc;

/// Which tensor of which model a new blob is for, so that its plugin can make one that suits.
pub struct Usage {
    pub(crate) domain: Domain,
    pub(crate) raw: abi::BlobUsage,
    pub(crate) _model: Arc<dyn Send + Sync>,
}

/// Asked only when a blob must be allocated.
pub(crate) type FindUsage<'a> = &'a dyn Fn() -> Option<Usage>;

impl Domain {
    #[cold]
    pub(super) fn allocate(&self, bytes: usize, usage: FindUsage) -> Result<Blob> {
        match &self.0 {
            Kind::Host => {
                let mut memory = AlignedBytes::zeroed(bytes)?;
                ask_for_huge_pages(&mut memory);
                Ok(Blob::on_host(NonNull::from(&mut memory[..]), Owner::Rust(Box::new(memory))))
            }
            Kind::Shared(arena) => Ok(Blob::mapped(self.clone(), Arc::new(arena.allocate(bytes)?))),
            Kind::Plugin(domain) => {
                let mut raw = abi::Blob { data: ptr::null_mut(), bytes: bytes.max(1) as u64, handle: ptr::null_mut() };
                let state = domain.plugin.state();
                let allocate = required(domain.memory().allocate);
                let usage = usage().filter(|usage| usage.domain == *self);
                let raw_usage = usage.as_ref().map_or(ptr::null(), |usage| &raw const usage.raw);
                // SAFETY: the arguments, and the model, outlive the call.
                ffi::call(|error| unsafe { allocate(state, domain.name.as_ptr(), raw_usage, &mut raw, error) })?;
                let owner = Owner::Plugin { domain: domain.clone(), raw, _imported: None };
                let Some(data) = NonNull::new(raw.data).filter(|data| data.addr().get() % BLOB_ALIGNMENT == 0) else {
                    bail!(
                        Transient,
                        "{} allocated a blob that is null or not aligned to 256 bytes",
                        domain.plugin.origin
                    );
                };
                // SAFETY: the plugin has given us this many bytes. Rust may not read them until they are initialised.
                unsafe { data.write_bytes(0, bytes) };
                Ok(Blob { data, bytes, handle: raw.handle, domain: self.clone(), owner })
            }
        }
    }

    /// Shared memory as a blob of this domain if the plugin can import it, or else as ordinary memory.
    pub(crate) fn import(&self, mapping: Arc<Mapping>) -> Result<Blob> {
        let mut blob = Blob::mapped(Self::HOST, mapping.clone());
        if let Kind::Plugin(domain) = &self.0
            && let Some(import) = domain.memory().import
        {
            let mut raw = abi::Blob { data: blob.data.as_ptr(), bytes: blob.bytes as u64, handle: ptr::null_mut() };
            // SAFETY: the mapping is page-aligned, and its new owner keeps it until the blob is released.
            match ffi::call(|error| unsafe { import(domain.plugin.state(), domain.name.as_ptr(), &mut raw, error) }) {
                Ok(()) => {
                    blob.handle = raw.handle;
                    blob.domain = self.clone();
                    blob.owner = Owner::Plugin { domain: domain.clone(), raw, _imported: Some(mapping) };
                }
                Err(why) if why.kind() == ErrorKind::Lost => return Err(why),
                Err(why) => tracing::debug!("shared memory will be copied: {why}"),
            }
        }
        Ok(blob)
    }
}

/// A large tensor is read from end to end, and small pages would miss the TLB every 4 kB.
fn ask_for_huge_pages(memory: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let aligned = memory.get_mut(memory.as_ptr().addr().wrapping_neg() % HUGE_PAGE..).unwrap_or_default();
    if aligned.len() >= HUGE_PAGE {
        // SAFETY: the range is ours, and this advice does not change its contents.
        let _ = unsafe {
            rustix::mm::madvise(
                aligned.as_mut_ptr().cast(),
                aligned.len() / HUGE_PAGE * HUGE_PAGE,
                Advice::LinuxHugepage,
            )
        };
    }
}

/// `bytes` initialised bytes at `data`, which only the blob's holder touches.
pub(crate) struct Blob {
    pub(crate) data: NonNull<u8>,
    pub(crate) bytes: usize,
    pub(crate) handle: *mut Opaque,
    pub(crate) domain: Domain,
    pub(crate) owner: Owner,
}

// SAFETY: a blob owns its memory as a `Box` would, and the ABI lets any thread release it.
unsafe impl Send for Blob {}
// SAFETY: `&Blob` allows only reading.
unsafe impl Sync for Blob {}

pub(crate) enum Owner {
    Nobody,
    Rust(#[allow(dead_code, reason = "kept to be dropped")] Box<dyn Send + Sync>),
    Mapped(Arc<Mapping>),
    Plugin {
        domain: Arc<PluginDomain>,
        raw: abi::Blob,
        _imported: Option<Arc<Mapping>>,
    },
    /// An output that the plugin made itself.
    Given {
        release: unsafe extern "C" fn(*mut Opaque),
        owner: *mut Opaque,
        _model: Arc<dyn Send + Sync>,
    },
}

// SAFETY: its pointers are used only to release the memory, which the ABI lets any thread do.
unsafe impl Send for Owner {}
// SAFETY: nothing can be done with them through `&Owner`.
unsafe impl Sync for Owner {}

impl Drop for Owner {
    #[inline]
    fn drop(&mut self) {
        match self {
            // SAFETY: the blob is released once, while its plugin lives, and a run would have borrowed it.
            Self::Plugin { domain, raw, .. } => unsafe {
                required(domain.memory().release)(domain.plugin.state(), raw)
            },
            // SAFETY: called once, before the model is released.
            Self::Given { release, owner, .. } => unsafe { release(*owner) },
            Self::Nobody | Self::Rust(_) | Self::Mapped(_) => {}
        }
    }
}

impl Blob {
    pub(crate) fn on_host(memory: NonNull<[u8]>, owner: Owner) -> Self {
        Self { data: memory.cast(), bytes: memory.len(), handle: ptr::null_mut(), domain: Domain::HOST, owner }
    }

    pub(crate) fn empty(owner: Owner) -> Self {
        Self::on_host(NonNull::slice_from_raw_parts(NonNull::<u64>::dangling().cast(), 0), owner)
    }

    fn mapped(domain: Domain, mapping: Arc<Mapping>) -> Self {
        Self { domain, ..Self::on_host(mapping.memory(), Owner::Mapped(mapping)) }
    }
}
