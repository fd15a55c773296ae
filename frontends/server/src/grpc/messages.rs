//! The messages that only gRPC has.

use crate::protocol::call::{Answer, Output};
use crate::protocol::datatype;
use crate::protocol::messages::{ModelConfig, ModelIndex, TensorMetadata};
use bytes::Bytes;
use prost::Message;

/// Each request about one model.
#[derive(Message)]
pub(super) struct Named {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(string, tag = "2")]
    pub(super) version: String,
}

/// Each answer that is yes or no.
#[derive(Message)]
pub(super) struct Flag {
    #[prost(bool, tag = "1")]
    pub(super) is_true: bool,
}

/// The answer of gRPC's own health service.
#[derive(Message)]
pub(super) struct Health {
    /// 1 for serving, and 2 for not serving.
    #[prost(int32, tag = "1")]
    pub(super) status: i32,
}

#[derive(Message)]
pub(super) struct ConfigResponse {
    #[prost(message, required, tag = "1")]
    pub(super) config: ModelConfig,
}

#[derive(Message)]
pub(super) struct IndexRequest {
    #[prost(bool, tag = "2")]
    pub(super) ready: bool,
}

#[derive(Message)]
pub(super) struct IndexResponse {
    #[prost(message, repeated, tag = "1")]
    pub(super) models: Vec<ModelIndex>,
}

/// A request to load or to unload.
#[derive(Message)]
pub(super) struct LoadRequest {
    #[prost(string, tag = "2")]
    pub(super) model_name: String,
    #[prost(message, repeated, tag = "3")]
    pub(super) parameters: Vec<Key>,
}

/// An entry of a map, without its value.
#[derive(Message)]
pub(super) struct Key {
    #[prost(string, tag = "1")]
    pub(super) key: String,
}

#[derive(Message)]
pub(super) struct InferResponse {
    #[prost(string, tag = "1")]
    model_name: String,
    #[prost(string, tag = "2")]
    model_version: String,
    #[prost(string, tag = "3")]
    id: String,
    #[prost(message, repeated, tag = "4")]
    parameters: Vec<Parameter>,
    #[prost(message, repeated, tag = "5")]
    outputs: Vec<TensorMetadata>,
    #[prost(bytes = "bytes", repeated, tag = "6")]
    raw_output_contents: Vec<Bytes>,
}

/// An entry of a map.
#[derive(Message)]
struct Parameter {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: Value,
}

#[derive(Message)]
struct Value {
    #[prost(bool, optional, tag = "1")]
    flag: Option<bool>,
    #[prost(string, optional, tag = "3")]
    text: Option<String>,
}

/// One answer or error in a stream.
#[derive(Message)]
pub(super) struct StreamResponse {
    #[prost(string, tag = "1")]
    error_message: String,
    #[prost(message, required, tag = "2")]
    infer_response: InferResponse,
}

fn flag(key: &str, flag: bool) -> Parameter {
    Parameter { key: key.into(), value: Value { flag: Some(flag), text: None } }
}

fn text(key: &str, text: String) -> Parameter {
    Parameter { key: key.into(), value: Value { flag: None, text: Some(text) } }
}

impl From<Answer> for InferResponse {
    fn from(Answer { model, version, id, device, is_simulated, precision, outputs, .. }: Answer) -> Self {
        let split = |Output { name, dtype, shape, bytes, .. }| {
            let shape = shape.iter().map(|&size| size as i64).collect();
            (TensorMetadata { name, datatype: datatype::name(dtype).into(), shape }, bytes)
        };
        let (outputs, raw_output_contents) = outputs.into_iter().map(split).unzip();
        let mut parameters = vec![text("device", device), flag("simulated", is_simulated)];
        parameters.extend(precision.map(|precision| text("precision", precision.to_string())));
        Self { model_name: model, model_version: version.to_string(), id, parameters, outputs, raw_output_contents }
    }
}

impl StreamResponse {
    /// An error has the request's id too, so that the client knows which has failed.
    pub(super) fn new(id: String, result: Result<InferResponse, String>) -> Self {
        let (mut infer_response, error_message) = match result {
            Ok(response) => (response, String::new()),
            Err(message) => (InferResponse { id, ..InferResponse::default() }, message),
        };
        infer_response.parameters.push(flag("triton_final_response", true));
        Self { error_message, infer_response }
    }
}
