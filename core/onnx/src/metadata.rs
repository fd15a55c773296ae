//! Reads what a model's author says of it.

use crate::proto::Model;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

/// What an ONNX file says of itself. Its fields have the names that ONNX Runtime gives them.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "ONNX's specification describes each field")]
#[non_exhaustive]
pub struct Metadata {
    pub producer_name: String,
    pub domain: String,
    pub version: Option<i64>,
    pub description: String,
    pub graph_name: String,
    pub graph_description: String,
    pub custom: Vec<(String, String)>,
}

impl Metadata {
    /// Reads it from the ONNX file at this path.
    pub fn of_file(path: &Path) -> io::Result<Self> {
        Self::read(File::open(path)?)
    }

    /// Reads it from the bytes of an ONNX file, and skips the weights.
    pub fn read(file: impl Read + Seek) -> io::Result<Self> {
        let model = Model::read_without_weights(file).map_err(|_| io::ErrorKind::InvalidData)?;
        let (graph, text) = (model.graph.unwrap_or_default(), |bytes: &[u8]| String::from_utf8_lossy(bytes).into());
        Ok(Self {
            producer_name: text(&model.producer),
            domain: text(&model.domain),
            version: model.version,
            description: text(&model.description),
            graph_name: graph.name,
            graph_description: text(&graph.description),
            custom: model.metadata.into_iter().map(|entry| (entry.key, entry.value)).collect(),
        })
    }
}
