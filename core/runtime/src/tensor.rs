use crate::device_tensor;
use crate::memory::{Blob, Domain, Owner};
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
    /// The bytes in use. The blob has at least as many, and is aligned for `dtype`.
    pub(crate) len: usize,
    pub(crate) blob: Blob,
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
        Ok(Self { dtype: T::DTYPE, shape, len, blob: Blob::on_host(memory, Owner::Rust(Box::new(elements))) })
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
    pub fn reshape(&mut self, shape: &[usize]) -> Result<()> {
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
            bail!(BadRequest, "it holds {}, not string", self.dtype);
        }
        Ok(text::unpack(self.bytes()).map(String::from_utf8_lossy).collect())
    }

    /// What it holds, if it is an output that is a sequence, a map or an optional. The tensors in that are copies.
    pub fn nested(&self) -> Result<Nested<Self>> {
        if self.dtype != DType::Nested {
            bail!(BadRequest, "it holds {}, not a sequence or a map", self.dtype);
        }
        Nested::read(self.bytes(), |dtype, shape, bytes| {
            let (mut tensor, shape) = (Self::default(), Shape::new(shape)?);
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
        // SAFETY: the blob has `len` initialised bytes, which nobody writes while it is borrowed.
        unsafe { slice::from_raw_parts(self.blob.data.as_ptr(), self.len) }
    }

    /// Its bytes, to be written.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.blob.data.as_ptr(), self.len) }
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

    #[inline]
    pub(crate) fn describe(&self, raw: &mut abi::Tensor, shape: &[usize], bytes: usize) {
        raw.data = self.blob.data.as_ptr();
        raw.bytes = bytes as u64;
        raw.blob = self.blob.handle;
        raw.set_dense_shape(shape);
        (raw.location, raw.ready) = (abi::Location::CPU, ptr::null_mut());
        if let Some(address) = device_tensor::address(self) {
            raw.location = Location::to_abi(Some(address.location));
            raw.data = ptr::without_provenance_mut(address.start as usize);
            raw.ready = ptr::without_provenance_mut(address.ready as usize);
            raw.bytes = (self.shape.elements() * self.dtype.size()) as u64;
        }
    }
}

/// No elements.
impl Default for Tensor {
    fn default() -> Self {
        Self { dtype: DType::U8, shape: Shape::new(&[0]).unwrap_or_default(), len: 0, blob: Blob::empty(Owner::Nobody) }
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
