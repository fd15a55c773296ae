use crate::{Opaque, c_enum, c_struct};
use std::ffi::c_char;
use std::ptr;

/// The most dimensions that a model's input or output may have.
pub const MAX_RANK: usize = 8;

/// In a [`TensorInfo`], a dimension or a rank that is known only at run time.
pub const DYNAMIC: i32 = -1;

c_enum! {
    /// A tensor's element type, numbered as ONNX does. Elements are in the machine's byte order.
    pub struct ElementType {
        /// 32-bit float.
        FLOAT32 = 1,
        /// 8-bit unsigned integer.
        UINT8 = 2,
        /// 8-bit signed integer.
        INT8 = 3,
        /// 16-bit unsigned integer.
        UINT16 = 4,
        /// 16-bit signed integer.
        INT16 = 5,
        /// 32-bit signed integer.
        INT32 = 6,
        /// 64-bit signed integer.
        INT64 = 7,
        /// Text. The elements follow one another, each ending in NUL, and fill the tensor's `bytes` exactly.
        STRING = 8,
        /// One byte, 0 or 1.
        BOOL = 9,
        /// 16-bit float.
        FLOAT16 = 10,
        /// 64-bit float.
        FLOAT64 = 11,
        /// 32-bit unsigned integer.
        UINT32 = 12,
        /// 64-bit unsigned integer.
        UINT64 = 13,
        /// 16-bit brain float.
        BFLOAT16 = 16,
        /// Not ONNX's: an output that is a sequence, a map or an optional, as bytes along one dimension. A value is 64-bit
        /// numbers, of which the first is 0 for nothing; 1 for a tensor, then its type, rank, dimensions and length in
        /// bytes, and those bytes, padded to 8; 2 for a sequence, then its length and its values; or 3 for a map, then a
        /// tensor of keys and one of values.
        NESTED = 256,
    }
}

c_enum! {
    /// A kind of memory. Those beyond the CPU's reach are numbered as DLPack does, and any of its numbers may be used.
    pub struct MemoryKind {
        /// Memory that the CPU can read and write, in whatever domain.
        CPU = 0,
        /// A CUDA device's own memory, in its primary context. Its events are `CUevent`s.
        CUDA = 2,
    }
}

c_struct! {
    /// Where a tensor lies.
    pub struct Location {
        /// The kind of memory.
        pub kind: MemoryKind,
        /// The vendor's number for the device; 0 for the CPU.
        pub index: u32,
    }
}

impl Location {
    /// Within the CPU's reach.
    pub const CPU: Self = Self { kind: MemoryKind::CPU, index: 0 };
}

/// The tensor has its channels in its last dimension. The host reorders for a model that has them in its second.
pub const TENSOR_CHANNELS_LAST: u32 = 1;

c_struct! {
    /// One input or output, as a model declares it.
    pub struct TensorInfo {
        /// Unique among the model's inputs, or among its outputs.
        pub name: *const c_char,
        /// The type of each element.
        pub element_type: ElementType,
        /// How many of `dims` count, or [`DYNAMIC`].
        pub rank: i32,
        /// Each size, or [`DYNAMIC`].
        pub dims: [i64; MAX_RANK],
        /// What the model calls each dynamic dimension, or null.
        pub dim_names: [*const c_char; MAX_RANK],
        /// For 8-bit integers that stand for `(element - zero_point) * scale`, or else 0. The host converts for a
        /// model that has floats.
        pub scale: f32,
        /// See `scale`.
        pub zero_point: i32,
        /// [`TENSOR_CHANNELS_LAST`], or 0.
        pub flags: u32,
    }
}

c_struct! {
    /// One input or output of a request.
    pub struct Tensor {
        /// The first element, aligned for its type and perhaps no further. The CPU can reach it, unless `location`
        /// says otherwise.
        pub data: *mut u8,
        /// How many bytes there are at `data`. An output may have more than its shape needs.
        pub bytes: u64,
        /// The handle of the [`Blob`](crate::Blob) that starts at `data`, or null for ordinary memory.
        pub blob: *mut Opaque,
        /// The type of each element.
        pub element_type: ElementType,
        /// How many of `dims` and `strides` count.
        pub rank: u32,
        /// Each size.
        pub dims: [i64; MAX_RANK],
        /// Elements from one index to the next. Dense and row-major, unless an extension agrees on another format. A
        /// plugin that sets an output's shape need not set these.
        pub strides: [i64; MAX_RANK],
        /// Set by a plugin that answers with memory of its own. The host calls it once, with `owner`, from any
        /// thread, before it releases the model: even if the run failed. Until then the memory is the host's alone.
        /// The slot may be running by then, or released. It should not block.
        pub release: Option<unsafe extern "C" fn(owner: *mut Opaque)>,
        /// Passed to `release`.
        pub owner: *mut Opaque,
        /// Zeroes, or the device's own [`DeviceInfo::location`](crate::DeviceInfo::location).
        pub location: Location,
        /// For an input with a `location`: a vendor's event to wait for before reading it, or null.
        pub ready: *mut Opaque,
    }
}

impl Tensor {
    /// A tensor with no memory and no dimensions.
    pub const fn empty(element_type: ElementType) -> Self {
        Self {
            data: ptr::null_mut(),
            bytes: 0,
            blob: ptr::null_mut(),
            element_type,
            rank: 0,
            dims: [0; MAX_RANK],
            strides: [0; MAX_RANK],
            release: None,
            owner: ptr::null_mut(),
            location: Location::CPU,
            ready: ptr::null_mut(),
        }
    }

    /// Sets the rank, the dimensions and dense strides. Panics beyond [`MAX_RANK`].
    #[inline]
    pub fn set_dense_shape(&mut self, dims: &[usize]) {
        self.rank = dims.len() as u32;
        let mut stride = 1i64;
        for (axis, &size) in dims.iter().enumerate().rev() {
            self.dims[axis] = size as i64;
            self.strides[axis] = stride;
            stride = stride.saturating_mul(size as i64);
        }
    }
}
