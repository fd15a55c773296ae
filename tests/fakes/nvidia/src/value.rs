//! Moves tensors between TensorRT's element types and the four that rten has.

use bytemuck::Pod;
use half::f16;
use infermux_types::DType;
use rten::Value;
use rten_tensor::{AsView, Layout, Tensor};
use std::convert::identity;

const FLOAT: i32 = 0;
const HALF: i32 = 1;
const INT8: i32 = 2;
const INT32: i32 = 3;
const BOOL: i32 = 4;
const UINT8: i32 = 5;
const INT64: i32 = 8;

pub(crate) fn tensorrt_type(onnx: DType) -> Option<i32> {
    Some(match onnx {
        DType::F32 => FLOAT,
        DType::F16 => HALF,
        DType::I8 => INT8,
        DType::I32 => INT32,
        DType::Bool => BOOL,
        DType::U8 => UINT8,
        DType::I64 => INT64,
        _ => return None,
    })
}

pub(crate) fn to_engine(dtype: i32, dims: &[i64], bytes: &[u8]) -> Value {
    fn read<A: Pod, B>(dims: &[i64], bytes: &[u8], convert: impl Fn(A) -> B) -> Tensor<B> {
        let shape: Vec<_> = dims.iter().map(|&size| size as usize).collect();
        Tensor::from_data(&shape, bytemuck::pod_collect_to_vec(bytes).into_iter().map(convert).collect::<Vec<_>>())
    }
    match dtype {
        FLOAT => read(dims, bytes, identity::<f32>).into(),
        HALF => read(dims, bytes, f16::to_f32).into(),
        INT8 => read(dims, bytes, identity::<i8>).into(),
        UINT8 => read(dims, bytes, identity::<u8>).into(),
        BOOL => read(dims, bytes, |x: u8| i32::from(x)).into(),
        INT64 => read(dims, bytes, |x: i64| i32::try_from(x).expect("the stand-in computes in int32")).into(),
        _ => read(dims, bytes, identity::<i32>).into(),
    }
}

pub(crate) fn from_engine(dtype: i32, value: Value) -> (Vec<i64>, Vec<u8>) {
    fn write<A: Copy, B: Pod>(tensor: Tensor<A>, convert: impl Fn(A) -> B) -> (Vec<i64>, Vec<u8>) {
        let elements: Vec<_> = tensor.iter().copied().map(convert).collect();
        (tensor.shape().iter().map(|&size| size as i64).collect(), bytemuck::cast_slice(&elements).into())
    }
    match (value, dtype) {
        (Value::FloatTensor(tensor), HALF) => write(tensor, f16::from_f32),
        (Value::FloatTensor(tensor), _) => write(tensor, identity),
        (Value::Int32Tensor(tensor), INT64) => write(tensor, i64::from),
        (Value::Int32Tensor(tensor), BOOL) => write(tensor, |x| u8::from(x != 0)),
        (Value::Int32Tensor(tensor), _) => write(tensor, identity),
        (Value::Int8Tensor(tensor), _) => write(tensor, identity),
        (Value::UInt8Tensor(tensor), _) => write(tensor, identity),
        _ => panic!("an output is not a tensor"),
    }
}
