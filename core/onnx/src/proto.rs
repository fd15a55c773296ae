//! The parts of an ONNX file that infermux uses. The numbers are those of the fields in ONNX's `onnx.proto`.

#![allow(missing_docs, reason = "ONNX's specification describes each field")]

use prost::Message;
use prost::bytes::Bytes;

#[derive(Clone, PartialEq, Message)]
pub struct Model {
    #[prost(int64, tag = 1)]
    pub ir_version: i64,
    #[prost(bytes = "vec", tag = 2)]
    pub producer: Vec<u8>,
    #[prost(bytes = "vec", tag = 4)]
    pub domain: Vec<u8>,
    #[prost(int64, optional, tag = 5)]
    pub version: Option<i64>,
    #[prost(bytes = "vec", tag = 6)]
    pub description: Vec<u8>,
    #[prost(message, optional, tag = 7)]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = 8)]
    pub opsets: Vec<Opset>,
    #[prost(message, repeated, tag = 14)]
    pub metadata: Vec<Entry>,
    #[prost(message, repeated, tag = 25)]
    pub functions: Vec<Function>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Opset {
    #[prost(string, required, tag = 1)]
    pub domain: String,
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Function {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, repeated, tag = 4)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 5)]
    pub outputs: Vec<String>,
    #[prost(string, repeated, tag = 6)]
    pub attributes: Vec<String>,
    #[prost(message, repeated, tag = 7)]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = 9)]
    pub opsets: Vec<Opset>,
    #[prost(string, tag = 10)]
    pub domain: String,
    #[prost(message, repeated, tag = 11)]
    pub defaults: Vec<Attribute>,
    #[prost(string, tag = 13)]
    pub overload: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Graph {
    #[prost(message, repeated, tag = 1)]
    pub nodes: Vec<Node>,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, repeated, tag = 5)]
    pub weights: Vec<Tensor>,
    #[prost(bytes = "vec", tag = 10)]
    pub description: Vec<u8>,
    #[prost(message, repeated, tag = 11)]
    pub inputs: Vec<Value>,
    #[prost(message, repeated, tag = 12)]
    pub outputs: Vec<Value>,
    #[prost(message, repeated, tag = 13)]
    pub values: Vec<Value>,
    #[prost(message, repeated, tag = 15)]
    pub sparse_weights: Vec<SparseTensor>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, repeated, tag = 1)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub outputs: Vec<String>,
    #[prost(string, tag = 3)]
    pub name: String,
    #[prost(string, tag = 4)]
    pub kind: String,
    #[prost(message, repeated, tag = 5)]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = 7)]
    pub domain: String,
    #[prost(string, tag = 8)]
    pub overload: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(float, optional, tag = 2)]
    pub float: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    pub int: Option<i64>,
    #[prost(bytes = "vec", optional, tag = 4)]
    pub text: Option<Vec<u8>>,
    #[prost(message, optional, boxed, tag = 5)]
    pub tensor: Option<Box<Tensor>>,
    #[prost(message, optional, boxed, tag = 6)]
    pub graph: Option<Box<Graph>>,
    #[prost(float, repeated, packed = "false", tag = 7)]
    pub floats: Vec<f32>,
    #[prost(int64, repeated, packed = "false", tag = 8)]
    pub ints: Vec<i64>,
    #[prost(bytes = "vec", repeated, tag = 9)]
    pub texts: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = 10)]
    pub tensors: Vec<Tensor>,
    #[prost(message, repeated, tag = 11)]
    pub graphs: Vec<Graph>,
    #[prost(message, optional, boxed, tag = 14)]
    pub declared_type: Option<Box<Type>>,
    #[prost(int32, tag = 20)]
    pub kind: i32,
    /// In a function: the attribute of the call that gives this one its value.
    #[prost(string, tag = 21)]
    pub reference: String,
    #[prost(message, optional, boxed, tag = 22)]
    pub sparse_tensor: Option<Box<SparseTensor>>,
    #[prost(message, repeated, tag = 23)]
    pub sparse_tensors: Vec<SparseTensor>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Tensor {
    #[prost(int64, repeated, packed = "false", tag = 1)]
    pub dims: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub element: i32,
    #[prost(float, repeated, tag = 4)]
    pub floats: Vec<f32>,
    #[prost(int32, repeated, tag = 5)]
    pub int32s: Vec<i32>,
    #[prost(bytes = "vec", repeated, tag = 6)]
    pub texts: Vec<Vec<u8>>,
    #[prost(int64, repeated, tag = 7)]
    pub int64s: Vec<i64>,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(bytes = "bytes", optional, tag = 9)]
    pub raw: Option<Bytes>,
    #[prost(double, repeated, tag = 10)]
    pub doubles: Vec<f64>,
    #[prost(uint64, repeated, tag = 11)]
    pub uint64s: Vec<u64>,
    #[prost(message, repeated, tag = 13)]
    pub external: Vec<Entry>,
    #[prost(bool, tag = 14)]
    pub is_external: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct SparseTensor {
    #[prost(message, optional, tag = 1)]
    pub values: Option<Tensor>,
    #[prost(message, optional, tag = 2)]
    pub indices: Option<Tensor>,
    #[prost(int64, repeated, packed = "false", tag = 3)]
    pub dims: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(string, tag = 2)]
    pub value: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Value {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, optional, tag = 2)]
    pub declared: Option<Type>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Type {
    #[prost(message, optional, tag = 1)]
    pub tensor: Option<TensorType>,
    #[prost(message, optional, boxed, tag = 4)]
    pub sequence: Option<Box<Wrapped>>,
    #[prost(message, optional, boxed, tag = 5)]
    pub map: Option<Box<MapType>>,
    #[prost(message, optional, boxed, tag = 9)]
    pub optional: Option<Box<Wrapped>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Wrapped {
    #[prost(message, optional, tag = 1)]
    pub inner: Option<Type>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MapType {
    #[prost(int32, tag = 1)]
    pub key: i32,
    #[prost(message, optional, tag = 2)]
    pub value: Option<Type>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TensorType {
    #[prost(int32, tag = 1)]
    pub element: i32,
    #[prost(message, optional, tag = 2)]
    pub shape: Option<Shape>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Shape {
    #[prost(message, repeated, tag = 1)]
    pub dims: Vec<Dim>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Dim {
    #[prost(int64, optional, tag = 1)]
    pub size: Option<i64>,
    #[prost(string, optional, tag = 2)]
    pub name: Option<String>,
}
