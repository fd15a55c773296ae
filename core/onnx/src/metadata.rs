//! Reads what a model's author says of it. The numbers are those of the fields in ONNX's `onnx.proto`.

use crate::wire::Reader;
use crate::wire::Value::{Number, Span};
use std::io::{self, Read, Seek, SeekFrom};

/// Its fields have the names that ONNX Runtime gives them.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "ONNX's specification describes each field")]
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
    /// It skips the weights.
    pub fn read(mut file: impl Read + Seek) -> io::Result<Self> {
        let (mut found, mut has_graph) = (Self::default(), false);
        let length = file.seek(SeekFrom::End(0))?;
        file.rewind()?;
        Reader::new(file).fields(length, |reader, field, value| {
            has_graph |= field == 7;
            match (field, value) {
                (2, Span(end)) => found.producer_name = reader.text(end)?,
                (4, Span(end)) => found.domain = reader.text(end)?,
                (5, Number(version)) => found.version = Some(version as i64),
                (6, Span(end)) => found.description = reader.text(end)?,
                (7, Span(end)) => [found.graph_name, found.graph_description] = reader.texts(end, [2, 10])?,
                (14, Span(end)) => found.custom.push(reader.texts(end, [1, 2])?.into()),
                _ => {}
            }
            Ok(())
        })?;
        if has_graph { Ok(found) } else { Err(io::ErrorKind::InvalidData.into()) }
    }
}
