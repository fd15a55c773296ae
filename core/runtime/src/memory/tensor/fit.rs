//! Gives a tensor a blob in a domain, and keeps the one that it has wherever that will do.

use super::Tensor;
use crate::memory::blob::FindUsage;
use crate::memory::domain::{Domain, Kind};
use infermux_types::{DType, Result, Shape, bail};

impl Domain {
    /// Whether its devices can use this tensor where it lies.
    #[inline]
    pub fn holds(&self, tensor: &Tensor) -> bool {
        tensor.blob().is_some_and(|blob| blob.domain == *self)
    }

    /// Whether [`fit`](Self::fit) would call a plugin's code.
    #[inline]
    pub fn must_ask_plugin(&self, tensor: &Tensor, dtype: DType, shape: &[usize]) -> bool {
        let bytes = || shape.iter().fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size));
        matches!(self.0, Kind::Plugin(_)) && !(self.holds(tensor) && tensor.capacity() >= bytes())
    }

    /// Makes `tensor` a dense one of this type and shape in this domain.
    #[inline]
    pub fn fit(&self, tensor: &mut Tensor, dtype: DType, shape: &[usize]) -> Result<()> {
        self.fit_for(tensor, dtype, shape, &|| None)
    }

    /// The same, telling the plugin what any new blob is for.
    #[inline]
    pub fn fit_for(&self, tensor: &mut Tensor, dtype: DType, shape: &[usize], usage: FindUsage) -> Result<()> {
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
        usage: FindUsage,
    ) -> Result<()> {
        let is_aligned = tensor.bytes().as_ptr().addr().is_multiple_of(dtype.size());
        if self.holds(tensor) && tensor.capacity() >= bytes && is_aligned {
            tensor.dtype = dtype;
            tensor.resize(shape, bytes);
        } else {
            *tensor = Tensor::in_blob(dtype, shape, bytes, self.allocate(bytes, usage)?);
        }
        Ok(())
    }

    /// Makes `to` a copy of `from` in this domain.
    pub fn copy(&self, from: &Tensor, to: &mut Tensor) -> Result<()> {
        self.copy_for(from, to, &|| None)
    }

    /// The same, telling the plugin what any new blob is for.
    pub fn copy_for(&self, from: &Tensor, to: &mut Tensor, usage: FindUsage) -> Result<()> {
        if let Some(address) = from.address() {
            bail!(Unsupported, "a tensor in {} cannot be copied", address.location);
        }
        self.fit_bytes(to, from.dtype, from.shape, from.bytes().len(), usage)?;
        to.bytes_mut().copy_from_slice(from.bytes());
        Ok(())
    }
}
