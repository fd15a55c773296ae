//! The messages that describe the server and its models. Each is both protobuf for gRPC and JSON for HTTP.

use super::datatype;
use prost::Message;
use serde::{Serialize, Serializer};
use std::collections::BTreeMap;

/// In the order of their numbers.
pub(crate) const FORMATS: [&str; 3] = ["FORMAT_NONE", "FORMAT_NHWC", "FORMAT_NCHW"];

#[derive(Message, Serialize)]
pub(crate) struct Empty {}

#[derive(Message, Serialize)]
pub(crate) struct ServerMetadata {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, tag = "2")]
    pub(crate) version: String,
    #[prost(string, repeated, tag = "3")]
    pub(crate) extensions: Vec<String>,
}

#[derive(Message, Serialize)]
pub(crate) struct ModelMetadata {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, repeated, tag = "2")]
    pub(crate) versions: Vec<String>,
    #[prost(string, tag = "3")]
    pub(crate) platform: String,
    #[prost(message, repeated, tag = "4")]
    pub(crate) inputs: Vec<TensorMetadata>,
    #[prost(message, repeated, tag = "5")]
    pub(crate) outputs: Vec<TensorMetadata>,
}

#[derive(Message, Serialize)]
pub(crate) struct TensorMetadata {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, tag = "2")]
    pub(crate) datatype: String,
    #[prost(int64, repeated, tag = "3")]
    pub(crate) shape: Vec<i64>,
}

#[derive(Message, Serialize)]
pub(crate) struct ModelConfig {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, tag = "2")]
    pub(crate) platform: String,
    #[prost(string, tag = "17")]
    pub(crate) backend: String,
    #[prost(int32, tag = "4")]
    pub(crate) max_batch_size: i32,
    #[prost(message, repeated, tag = "5")]
    pub(crate) input: Vec<InputConfig>,
    #[prost(message, repeated, tag = "6")]
    pub(crate) output: Vec<OutputConfig>,
    #[prost(message, optional, tag = "11")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) dynamic_batching: Option<Empty>,
    #[prost(btree_map = "string, message", tag = "14")]
    pub(crate) parameters: BTreeMap<String, ConfigParameter>,
}

#[derive(Message, Serialize)]
pub(crate) struct InputConfig {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(int32, tag = "2")]
    #[serde(serialize_with = "type_name")]
    pub(crate) data_type: i32,
    #[prost(int32, tag = "3")]
    #[serde(serialize_with = "format_name")]
    pub(crate) format: i32,
    #[prost(int64, repeated, tag = "4")]
    pub(crate) dims: Vec<i64>,
    #[prost(bool, tag = "8")]
    pub(crate) optional: bool,
}

#[derive(Message, Serialize)]
pub(crate) struct OutputConfig {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(int32, tag = "2")]
    #[serde(serialize_with = "type_name")]
    pub(crate) data_type: i32,
    #[prost(int64, repeated, tag = "3")]
    pub(crate) dims: Vec<i64>,
    #[prost(string, tag = "4")]
    pub(crate) label_filename: String,
}

#[derive(PartialEq, Message, Serialize)]
pub(crate) struct ConfigParameter {
    #[prost(string, tag = "1")]
    pub(crate) string_value: String,
}

fn type_name<S: Serializer>(code: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(datatype::config_name(*code))
}

fn format_name<S: Serializer>(code: &i32, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(FORMATS[*code as usize])
}

#[derive(Message, Serialize)]
pub(crate) struct Statistics {
    #[prost(message, repeated, tag = "1")]
    pub(crate) model_stats: Vec<ModelStatistics>,
}

#[derive(Message, Serialize)]
pub(crate) struct ModelStatistics {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, tag = "2")]
    pub(crate) version: String,
    /// In milliseconds since 1970.
    #[prost(uint64, tag = "3")]
    pub(crate) last_inference: u64,
    #[prost(uint64, tag = "4")]
    pub(crate) inference_count: u64,
    #[prost(uint64, tag = "5")]
    pub(crate) execution_count: u64,
    #[prost(message, required, tag = "6")]
    pub(crate) inference_stats: InferStatistics,
    /// Clients expect the list. Batch sizes are on the page of metrics.
    #[prost(message, repeated, tag = "7")]
    pub(crate) batch_stats: Vec<Empty>,
}

#[derive(Clone, Message, Serialize)]
pub(crate) struct InferStatistics {
    #[prost(message, required, tag = "1")]
    pub(crate) success: Total,
    #[prost(message, required, tag = "2")]
    pub(crate) fail: Total,
    #[prost(message, required, tag = "3")]
    pub(crate) queue: Total,
    #[prost(message, required, tag = "4")]
    pub(crate) compute_input: Total,
    #[prost(message, required, tag = "5")]
    pub(crate) compute_infer: Total,
    #[prost(message, required, tag = "6")]
    pub(crate) compute_output: Total,
    /// There is no cache of responses, but `perf_analyzer` needs these two.
    #[prost(message, required, tag = "7")]
    pub(crate) cache_hit: Total,
    #[prost(message, required, tag = "8")]
    pub(crate) cache_miss: Total,
}

#[derive(Clone, Message, Serialize)]
pub(crate) struct Total {
    #[prost(uint64, tag = "1")]
    pub(crate) count: u64,
    #[prost(uint64, tag = "2")]
    pub(crate) ns: u64,
}

/// Where one version of a model stands.
#[derive(Message, Serialize)]
pub struct ModelIndex {
    /// The name that clients use.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Empty if no version is loaded.
    #[prost(string, tag = "2")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// `READY`, `LOADING` or `UNAVAILABLE`.
    #[prost(string, tag = "3")]
    pub state: String,
    /// Why it is not ready.
    #[prost(string, tag = "4")]
    pub reason: String,
}
