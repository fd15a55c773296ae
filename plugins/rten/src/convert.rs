//! Moves tensors between the model's types and the four that rten has. A conversion counts as a copy.

use half::{bf16, f16};
use infermux_sdk::{DType, Element, Input, Output, Result, bail, error, room};
use rten::{Value, ValueOrView, ValueView};
use rten_tensor::{AsView, Layout, Tensor};

/// The guard has checked that each value fits.
pub(crate) fn to_engine<'a>(input: &'a Input, copied_bytes: &mut u64) -> Result<ValueOrView<'a>> {
    let shape = input.shape();
    macro_rules! borrow {
        ($type:ty) => {
            return Ok(ValueView::from_shape(&shape[..], input.data::<$type>()?)
                .map_err(|why| error!(BadRequest, "{why}"))?
                .into())
        };
    }
    fn converted<A: Element, B>(input: &Input, convert: impl Fn(A) -> B) -> Result<Tensor<B>> {
        let _room = room::reserve((input.shape().elements() * size_of::<B>()) as u64)?;
        Ok(Tensor::from_data(&input.shape()[..], Vec::from_iter(input.data::<A>()?.iter().map(|&x| convert(x)))))
    }
    let value: Value = match input.dtype() {
        DType::F32 => borrow!(f32),
        DType::I32 => borrow!(i32),
        DType::I8 => borrow!(i8),
        DType::U8 => borrow!(u8),
        DType::Bool => converted(input, |x: u8| i32::from(x != 0))?.into(),
        DType::F16 => converted(input, f16::to_f32)?.into(),
        DType::BF16 => converted(input, bf16::to_f32)?.into(),
        DType::F64 => converted(input, |x: f64| x as f32)?.into(),
        DType::I16 => converted(input, |x: i16| i32::from(x))?.into(),
        DType::U16 => converted(input, |x: u16| i32::from(x))?.into(),
        DType::U32 => converted(input, |x: u32| x as i32)?.into(),
        DType::I64 => converted(input, |x: i64| x as i32)?.into(),
        DType::U64 => converted(input, |x: u64| x as i32)?.into(),
        other => bail!(Unsupported, "rten does not support {other}"),
    };
    *copied_bytes += input.bytes().len() as u64;
    Ok(value.into())
}

/// With `in_place`, it fills the host's buffer even where it could give rten's own.
pub(crate) fn from_engine(value: Value, output: &mut Output, in_place: bool, copied_bytes: &mut u64) -> Result<()> {
    fn give<T: Element>(tensor: Tensor<T>, output: &mut Output, in_place: bool) -> Result<u64> {
        if in_place {
            return write(tensor, output, |element| element);
        }
        let shape = tensor.shape().to_vec();
        output.give(&shape, tensor.into_data()).map(|()| 0)
    }
    fn write<A: Copy, B: Element>(tensor: Tensor<A>, output: &mut Output, convert: impl Fn(A) -> B) -> Result<u64> {
        let elements = output.data_mut::<B>(tensor.shape())?;
        elements.iter_mut().zip(tensor.iter()).for_each(|(to, &from)| *to = convert(from));
        Ok(size_of_val(elements) as u64)
    }
    *copied_bytes += match (value, output.dtype()) {
        (Value::FloatTensor(tensor), DType::F32) => give(tensor, output, in_place),
        (Value::Int32Tensor(tensor), DType::I32) => give(tensor, output, in_place),
        (Value::Int8Tensor(tensor), DType::I8) => give(tensor, output, in_place),
        (Value::UInt8Tensor(tensor), DType::U8) => give(tensor, output, in_place),
        (Value::FloatTensor(tensor), DType::F16) => write(tensor, output, f16::from_f32),
        (Value::FloatTensor(tensor), DType::BF16) => write(tensor, output, bf16::from_f32),
        (Value::FloatTensor(tensor), DType::F64) => write(tensor, output, f64::from),
        (Value::Int32Tensor(tensor), DType::I64) => write(tensor, output, i64::from),
        (Value::Int32Tensor(tensor), DType::I16) => write(tensor, output, |x| x as i16),
        (Value::Int32Tensor(tensor), DType::U16) => write(tensor, output, |x| x as u16),
        (Value::Int32Tensor(tensor), DType::U32) => write(tensor, output, |x| x as u32),
        (Value::Int32Tensor(tensor), DType::U64) => write(tensor, output, |x| x as u64),
        (Value::Int32Tensor(tensor), DType::Bool) => write(tensor, output, |x| u8::from(x != 0)),
        (value, dtype) => bail!(Unsupported, "the model declares {dtype}, but rten computed {}", value.dtype()),
    }?;
    Ok(())
}
