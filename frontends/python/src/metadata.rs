use infermux::Metadata;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::collections::HashMap;
use std::io::Cursor;
use std::path::PathBuf;

#[derive(IntoPyObject)]
pub struct Fields {
    producer_name: String,
    graph_name: String,
    domain: String,
    description: String,
    graph_description: String,
    version: i64,
    custom_metadata_map: HashMap<String, String>,
}

/// As ONNX Runtime gives it, from a path or from bytes. `None` for a model that is not ONNX.
#[pyfunction]
pub fn read_metadata(model: &Bound<PyAny>) -> Option<Fields> {
    let found = match model.cast::<PyBytes>() {
        Ok(bytes) => Metadata::read(Cursor::new(bytes.as_bytes())),
        Err(_) => Metadata::of_file(&model.extract::<PathBuf>().ok()?),
    };
    let found = found.ok()?;
    Some(Fields {
        producer_name: found.producer_name,
        graph_name: found.graph_name,
        domain: found.domain,
        description: found.description,
        graph_description: found.graph_description,
        version: found.version.unwrap_or(i64::MAX),
        custom_metadata_map: found.custom.into_iter().collect(),
    })
}
