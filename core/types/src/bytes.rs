use crate::{Result, error, room};
use infermux_abi::BLOB_ALIGNMENT;
use std::ops::{Deref, DerefMut};

/// Zeroed memory that is aligned as a blob must be. Large ones cost nothing until they are touched.
pub struct AlignedBytes {
    padded: Vec<u8>,
    start: usize,
}

impl AlignedBytes {
    /// Fails, and does not abort, when memory runs out.
    pub fn zeroed(bytes: usize) -> Result<Self> {
        drop(room::reserve(bytes as u64)?);
        // Asking the allocator for the alignment would make it write the zeroes itself.
        let mut padded = bytemuck::allocation::try_zeroed_vec::<u8>(bytes.saturating_add(BLOB_ALIGNMENT))
            .map_err(|()| error!(Exhausted, "there is no memory for a tensor of {bytes} bytes"))?;
        let start = padded.as_ptr().addr().wrapping_neg() % BLOB_ALIGNMENT;
        padded.truncate(start + bytes);
        Ok(Self { padded, start })
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.padded[self.start..]
    }
}

impl DerefMut for AlignedBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.padded[self.start..]
    }
}
