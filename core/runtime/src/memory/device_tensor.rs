//! Tensors in a device's own memory, as the application holds them.

use super::blob::Owner;
use super::tensor::{Address, Tensor};
use infermux_types::{DType, Location, Result, Shape};
use std::fmt;
use std::sync::Arc;

/// A dense, row-major tensor in a device's own memory, such as a CUDA buffer. Clones share it.
#[derive(Clone)]
pub struct DeviceTensor(Arc<Tensor>, Address);

impl DeviceTensor {
    /// The application's memory at `address`. `owner` is dropped once no request and no clone uses it.
    ///
    /// `ready` is 0, or an event that a device waits for before it reads: a `CUevent`, for CUDA.
    ///
    /// # Safety
    /// Until `owner` is dropped, the memory holds a whole tensor of this type and shape, the event is valid, and
    /// nothing that comes after the event writes to the memory while a request that has it may be running. A request
    /// that failed may be running still.
    pub unsafe fn from_raw(
        location: Location,
        address: u64,
        ready: u64,
        dtype: DType,
        shape: &[usize],
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let address = Address { location, start: address, ready };
        Ok(Self(
            Arc::new(Tensor::on_device(dtype, Shape::new(shape)?, address, Owner::Rust(Box::new(owner)))?),
            address,
        ))
    }

    /// Whose memory it is in.
    pub fn location(&self) -> Location {
        self.1.location
    }

    /// Its first element, as the vendor's runtime addresses it.
    pub fn address(&self) -> u64 {
        self.1.start
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// Its dimensions.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceTensor({} {:?} in {})", self.dtype(), self.shape(), self.location())
    }
}

/// Whose memory a tensor is in, if the CPU cannot reach it.
#[inline]
pub fn location(tensor: &Tensor) -> Option<Location> {
    tensor.address().map(|address| address.location)
}

/// The form that it has inside the host.
pub fn unwrap(tensor: DeviceTensor) -> Arc<Tensor> {
    tensor.0
}

/// Takes a tensor out, if it is in a device's memory.
pub fn take(tensor: &mut Tensor) -> Option<DeviceTensor> {
    tensor.address().map(|address| DeviceTensor(Arc::new(std::mem::take(tensor)), address))
}
