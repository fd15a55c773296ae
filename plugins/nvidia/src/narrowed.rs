//! TensorRT 8 has no `int64`, and makes such a tensor `int32`. The application keeps the file's type, as it does on
//! every other device, at the price of a counted conversion.

use infermux_sdk::{Input, Output, Result, Shape, bail, error};
use std::ptr::NonNull;
use std::slice;

/// One tensor, as the engine has it.
#[derive(Default)]
pub(crate) struct Narrowed {
    values: Vec<i32>,
    shape: Shape,
}

impl Narrowed {
    /// The bytes to upload.
    pub(crate) fn narrow(&mut self, input: &Input) -> Result<&[u8]> {
        if input.device_memory().is_some() {
            bail!(
                Unsupported,
                "this TensorRT has no int64, so an int64 input must be in CPU memory, where it can be converted"
            );
        }
        self.values.clear();
        for &value in input.data::<i64>()? {
            let too_large = |_| error!(Unsupported, "it holds {value}, and this TensorRT has only 32-bit integers");
            self.values.push(value.try_into().map_err(too_large)?);
        }
        // SAFETY: integers have no padding.
        Ok(unsafe { slice::from_raw_parts(self.values.as_ptr().cast(), size_of_val(&self.values[..])) })
    }

    /// Where to download an output of this shape.
    pub(crate) fn room(&mut self, output: &Output, shape: &[usize]) -> Result<NonNull<[u8]>> {
        if output.stays_on_device() {
            bail!(Unsupported, "this TensorRT has no int64, so an int64 output cannot stay on the device");
        }
        self.shape = Shape::new(shape)?;
        self.shape.bytes(output.dtype())?;
        self.values.resize(self.shape.elements(), 0);
        let bytes = size_of_val(&self.values[..]);
        Ok(NonNull::slice_from_raw_parts(NonNull::from(&mut self.values[..]).cast(), bytes))
    }

    /// Once the download has ended. Returns how many bytes it wrote.
    pub(crate) fn widen(&self, output: &mut Output) -> Result<u64> {
        let wide = output.data_mut::<i64>(&self.shape)?;
        wide.iter_mut().zip(&self.values).for_each(|(wide, &value)| *wide = value.into());
        Ok(size_of_val(wide) as u64)
    }
}
