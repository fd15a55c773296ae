mod fit;

use super::blob::{Blob, Owner};
use super::domain::Domain;
use infermux_abi as abi;
use infermux_types::{DType, Element, Location, Nested, Result, Shape, TensorSpec, bail, text};
use std::borrow::Cow;
use std::fmt;
use std::ptr::{self, NonNull};
use std::slice;

/// A dense, row-major array of at most eight dimensions and 4 GiB.
///
/// ```
/// # use infermux_runtime as infermux;
/// let tensor = infermux::Tensor::new(&[2, 2], vec![1.0f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(tensor.data::<f32>()?[3], 4.0);
/// # infermux_types::Result::<()>::Ok(())
/// ```
pub struct Tensor {
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
    storage: Storage,
}

enum Storage {
    /// `len` bytes are in use. The blob has at least as many, and is aligned for the type.
    Host { blob: Blob, len: usize },
    /// Beyond the CPU's reach. The application is never shown such a `Tensor`, but a `DeviceTensor`.
    Device { address: Address, _owner: Owner },
}

/// Where a tensor is in a device's own memory, and the event after which it may be read.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub(crate) location: Location,
    pub(crate) start: u64,
    pub(crate) ready: u64,
}

impl Tensor {
    pub(crate) fn in_blob(dtype: DType, shape: Shape, len: usize, blob: Blob) -> Self {
        assert!(len <= blob.bytes);
        Self { dtype, shape, storage: Storage::Host { blob, len } }
    }

    pub(crate) fn on_device(dtype: DType, shape: Shape, address: Address, owner: Owner) -> Result<Self> {
        let Address { location, start, .. } = address;
        if Location::from_abi(Location::to_abi(Some(location))).is_none() || dtype == DType::String {
            bail!(BadRequest, "a tensor of {dtype} cannot be stored in {location}");
        }
        if shape.bytes(dtype)? > 0 && (start == 0 || !start.is_multiple_of(dtype.size() as u64)) {
            bail!(BadRequest, "the device address {start:#x} is null, or not aligned for {dtype}");
        }
        Ok(Self { dtype, shape, storage: Storage::Device { address, _owner: owner } })
    }

    #[inline]
    pub(crate) fn blob(&self) -> Option<&Blob> {
        if let Storage::Host { blob, .. } = &self.storage { Some(blob) } else { None }
    }

    #[inline]
    pub(crate) fn address(&self) -> Option<Address> {
        if let Storage::Device { address, .. } = &self.storage { Some(*address) } else { None }
    }

    /// Gives it new contents in the blob that it has, which must have room for them.
    #[inline]
    pub(crate) fn resize(&mut self, shape: Shape, bytes: usize) {
        let Storage::Host { blob, len } = &mut self.storage else { unreachable!("it has a blob") };
        assert!(bytes <= blob.bytes);
        self.shape = shape;
        *len = bytes;
    }

    /// How many bytes of the CPU's memory it holds, in use or not.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.blob().map_or(0, |blob| blob.bytes)
    }
}

impl Tensor {
    /// Takes over `elements`, without a copy.
    pub fn new<T: Element>(shape: &[usize], mut elements: Vec<T>) -> Result<Self> {
        let shape = Shape::new(shape)?;
        let len = shape.bytes(T::DTYPE)?;
        if elements.len() != shape.elements() {
            bail!(BadRequest, "shape {shape:?} has {} elements, but {} were given", shape.elements(), elements.len());
        }
        let memory = NonNull::from(bytemuck::cast_slice_mut::<T, u8>(&mut elements));
        Ok(Self::in_blob(T::DTYPE, shape, len, Blob::on_host(memory, Owner::Rust(Box::new(elements)))))
    }

    /// A tensor over another language's array, to be an input.
    ///
    /// # Safety
    /// `start` must be aligned for the type, and the array's bytes must be readable until `owner` is dropped. Nothing
    /// may be written through the tensor.
    pub unsafe fn from_raw(
        dtype: DType,
        shape: &[usize],
        start: NonNull<u8>,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Self> {
        let shape = Shape::new(shape)?;
        let len = shape.bytes(dtype)?;
        let blob = Blob::on_host(NonNull::slice_from_raw_parts(start, len), Owner::Rust(owner));
        Ok(Self::in_blob(dtype, shape, len, blob))
    }

    /// A tensor of zeroes, or of empty strings.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let mut tensor = Self::default();
        Domain::HOST.fit(&mut tensor, dtype, shape)?;
        Ok(tensor)
    }

    /// Zeroes that fit an input, with 1 for each dynamic dimension.
    #[doc(hidden)]
    pub fn zeros_for(spec: &TensorSpec) -> Result<Self> {
        let shape: Vec<_> = spec.dims().unwrap_or_default().iter().map(|dim| dim.size().unwrap_or(1)).collect();
        Self::zeros(spec.dtype(), &shape)
    }

    /// A tensor of strings, none of which may hold a NUL.
    pub fn from_strings(shape: &[usize], strings: &[impl AsRef<str>]) -> Result<Self> {
        let bytes = text::pack(strings.iter().map(AsRef::as_ref))?;
        let tensor = Self { dtype: DType::String, shape: Shape::new(shape)?, ..Self::new(&[bytes.len()], bytes)? };
        tensor.check_strings().map(|()| tensor)
    }

    /// The type of its elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its dimensions.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Gives it another shape with as many elements.
    pub(crate) fn reshape(&mut self, shape: &[usize]) -> Result<()> {
        let shape = Shape::new(shape)?;
        shape.bytes(self.dtype)?;
        if shape.elements() != self.shape.elements() {
            bail!(BadRequest, "a tensor of shape {:?} cannot become {shape:?}", self.shape);
        }
        self.shape = shape;
        Ok(())
    }

    /// Its elements, if they are of type `T`.
    #[inline]
    pub fn data<T: Element>(&self) -> Result<&[T]> {
        self.dtype.expect::<T>()?;
        Ok(bytemuck::cast_slice(self.bytes()))
    }

    /// Its elements, to be written.
    #[inline]
    pub fn data_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.dtype.expect::<T>()?;
        Ok(bytemuck::cast_slice_mut(self.bytes_mut()))
    }

    /// Its elements, if they are strings.
    pub fn strings(&self) -> Result<Vec<Cow<'_, str>>> {
        if self.dtype != DType::String {
            bail!(BadRequest, "the tensor holds {}, not string", self.dtype);
        }
        Ok(text::unpack(self.bytes()).map(String::from_utf8_lossy).collect())
    }

    /// What it holds, if it is an output that is a sequence, a map or an optional. The tensors in that are copies.
    pub fn nested(&self) -> Result<Nested<Self>> {
        if self.dtype != DType::Nested {
            bail!(BadRequest, "the tensor holds {}, not a sequence or a map", self.dtype);
        }
        Nested::read(self.bytes(), |dtype, shape, bytes| {
            let mut tensor = Self::default();
            let shape = Shape::new(shape)?;
            if dtype != DType::String && shape.bytes(dtype)? != bytes.len() {
                bail!(BadRequest, "{} bytes do not fit {dtype} {shape:?}", bytes.len());
            }
            Domain::HOST.fit_bytes(&mut tensor, dtype, shape, bytes.len(), &|| None)?;
            tensor.bytes_mut().copy_from_slice(bytes);
            tensor.check_strings().map(|()| tensor)
        })
    }

    /// Its elements as bytes, in the machine's order. Each string ends in NUL.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let Storage::Host { blob, len } = &self.storage else { return &[] };
        // SAFETY: the blob has `len` initialised bytes, which nobody writes while it is borrowed.
        unsafe { slice::from_raw_parts(blob.data.as_ptr(), *len) }
    }

    /// Its bytes, to be written.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let Storage::Host { blob, len } = &mut self.storage else { return &mut [] };
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(blob.data.as_ptr(), *len) }
    }

    /// Whether it has this type and shape, and so this size. Comparing slices would call into libc.
    #[inline]
    pub(crate) fn is_like(&self, dtype: DType, shape: &[usize]) -> bool {
        self.dtype == dtype && dtype != DType::String && self.shape.iter().eq(shape)
    }

    /// A string tensor's size does not follow from its shape, and its bytes may have been written.
    #[inline]
    pub(crate) fn check_strings(&self) -> Result<()> {
        if self.dtype == DType::String { self.count_strings() } else { Ok(()) }
    }

    fn count_strings(&self) -> Result<()> {
        let count = text::unpack(self.bytes()).count();
        if count != self.shape.elements() || self.bytes().last().is_some_and(|&last| last != 0) {
            bail!(BadRequest, "shape {:?} does not fit {count} strings", self.shape);
        }
        Ok(())
    }

    /// `room` is how many bytes of a blob the plugin may touch.
    #[inline]
    pub(crate) fn describe(&self, raw: &mut abi::Tensor, shape: &[usize], room: usize) {
        raw.set_dense_shape(shape);
        match &self.storage {
            Storage::Host { blob, .. } => {
                raw.location = abi::Location::CPU;
                raw.data = blob.data.as_ptr();
                raw.bytes = room as u64;
                raw.blob = blob.handle;
                raw.ready = ptr::null_mut();
            }
            Storage::Device { address, .. } => {
                raw.location = Location::to_abi(Some(address.location));
                raw.data = ptr::without_provenance_mut(address.start as usize);
                raw.bytes = (self.shape.elements() * self.dtype.size()) as u64;
                raw.blob = ptr::null_mut();
                raw.ready = ptr::without_provenance_mut(address.ready as usize);
            }
        }
    }
}

/// No elements.
impl Default for Tensor {
    fn default() -> Self {
        Self::in_blob(DType::U8, Shape::new(&[0]).unwrap_or_default(), 0, Blob::empty(Owner::Nobody))
    }
}

/// The copy is in ordinary memory.
impl Clone for Tensor {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        Domain::HOST.copy(self, &mut copy).expect("out of memory");
        copy
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {:?})", self.dtype, self.shape)
    }
}
