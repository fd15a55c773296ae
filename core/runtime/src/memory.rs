use crate::device_tensor::Address;
use crate::isolate::arena::{Arena, Mapping};
use crate::model::Place;
use crate::native::NativeModel;
use crate::plugin::required;
use crate::{Model, Plugin, Tensor, ffi};
use infermux_abi::{self as abi, BLOB_ALIGNMENT, Opaque};
use infermux_types::{AlignedBytes, DType, ErrorKind, Result, Shape, bail};
use rustix::mm::Advice;
use std::ffi::CString;
use std::ptr::{self, NonNull};
use std::sync::Arc;

/// Memory that a group of devices can all use.
#[derive(Clone)]
pub struct Domain(pub(crate) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    Host,
    Plugin(Arc<PluginDomain>),
    Shared(Arc<Arena>),
    /// Of one tensor that the CPU cannot reach. Nothing is allocated in it.
    Device(Arc<Address>),
}

/// One of a model's tensors, which a new blob is for.
#[derive(Clone, Copy, Debug)]
pub enum Port {
    /// By the model's own index.
    Input(usize),
    /// Likewise.
    Output(usize),
}

/// Asked only when a blob must be allocated.
type Usage<'a> = &'a dyn Fn() -> Option<(Arc<Model>, Port)>;

pub(crate) struct PluginDomain {
    plugin: Arc<Plugin>,
    name: CString,
}

impl PartialEq for Domain {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Kind::Host, Kind::Host) => true,
            (Kind::Plugin(a), Kind::Plugin(b)) => Arc::ptr_eq(&a.plugin, &b.plugin) && a.name == b.name,
            (Kind::Shared(a), Kind::Shared(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl Domain {
    /// Ordinary memory.
    pub const HOST: Self = Self(Kind::Host);

    pub(crate) fn of(plugin: &Arc<Plugin>, name: &str) -> Self {
        let name = CString::new(name).expect("it came from a C string");
        Self(Kind::Plugin(Arc::new(PluginDomain { plugin: plugin.clone(), name })))
    }

    /// Whether its devices can use this tensor where it lies.
    #[inline]
    pub fn holds(&self, tensor: &Tensor) -> bool {
        tensor.blob.domain == *self
    }

    /// Whether [`fit`](Self::fit) would call a plugin's code.
    #[inline]
    pub fn must_ask_plugin(&self, tensor: &Tensor, dtype: DType, shape: &[usize]) -> bool {
        let bytes = || shape.iter().fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size));
        matches!(self.0, Kind::Plugin(_)) && !(self.holds(tensor) && tensor.blob.bytes >= bytes())
    }

    /// Makes `tensor` a dense one of this type and shape in this domain. It keeps its memory if that will do.
    #[inline]
    pub fn fit(&self, tensor: &mut Tensor, dtype: DType, shape: &[usize]) -> Result<()> {
        self.fit_for(tensor, dtype, shape, &|| None)
    }

    /// The same, telling the plugin what any new blob is for.
    #[inline]
    pub fn fit_for(&self, tensor: &mut Tensor, dtype: DType, shape: &[usize], usage: Usage) -> Result<()> {
        if tensor.is_like(dtype, shape) && self.holds(tensor) {
            return Ok(());
        }
        let shape = Shape::new(shape)?;
        self.fit_bytes(tensor, dtype, shape, shape.bytes(dtype)?, usage)
    }

    #[inline]
    pub(crate) fn fit_bytes(
        &self,
        tensor: &mut Tensor,
        dtype: DType,
        shape: Shape,
        bytes: usize,
        usage: Usage,
    ) -> Result<()> {
        let aligned = tensor.blob.data.addr().get().is_multiple_of(dtype.size());
        if !self.holds(tensor) || tensor.blob.bytes < bytes || !aligned {
            tensor.blob = self.allocate(bytes, usage)?;
        }
        (tensor.dtype, tensor.shape, tensor.len) = (dtype, shape, bytes);
        Ok(())
    }

    /// Makes `to` a copy of `from` in this domain.
    pub fn copy(&self, from: &Tensor, to: &mut Tensor) -> Result<()> {
        self.copy_for(from, to, &|| None)
    }

    /// The same, telling the plugin what any new blob is for.
    pub fn copy_for(&self, from: &Tensor, to: &mut Tensor, usage: Usage) -> Result<()> {
        if let Kind::Device(address) = &from.blob.domain.0 {
            bail!(Unsupported, "a tensor in {} cannot be copied", address.location);
        }
        self.fit_bytes(to, from.dtype, from.shape, from.len, usage)?;
        to.bytes_mut().copy_from_slice(from.bytes());
        Ok(())
    }

    #[cold]
    fn allocate(&self, bytes: usize, usage: Usage) -> Result<Blob> {
        match &self.0 {
            Kind::Device(_) => unreachable!("no device has such a domain"),
            Kind::Host => {
                let mut memory = AlignedBytes::zeroed(bytes)?;
                ask_for_huge_pages(&mut memory);
                Ok(Blob::on_host(NonNull::from(&mut memory[..]), Owner::Rust(Box::new(memory))))
            }
            Kind::Shared(arena) => Ok(Blob::mapped(self.clone(), Arc::new(arena.allocate(bytes)?))),
            Kind::Plugin(domain) => {
                let mut raw = abi::Blob { data: ptr::null_mut(), bytes: bytes.max(1) as u64, handle: ptr::null_mut() };
                let (state, allocate) = (domain.plugin.state(), required(domain.memory().allocate));
                let usage = usage().filter(|(model, _)| model.domain == *self);
                let raw_usage = usage.as_ref().and_then(|(model, port)| {
                    let (Place::Native(model), Port::Input(index) | Port::Output(index)) = (&model.place, port) else {
                        return None;
                    };
                    let is_output = matches!(port, Port::Output(_)).into();
                    Some(abi::BlobUsage { model: model.handle, index: *index as u32, is_output })
                });
                let raw_usage = raw_usage.as_ref().map_or(ptr::null(), ptr::from_ref);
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
                    (blob.handle, blob.domain) = (raw.handle, self.clone());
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

impl PluginDomain {
    fn memory(&self) -> abi::Memory {
        required(self.plugin.memory)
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
        _model: Arc<NativeModel>,
    },
}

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
