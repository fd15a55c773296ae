//! Reading an ONNX file whole, and the nodes of its graphs.

use crate::proto::{Attribute, Graph, Model, Node, Opset, TensorType, Type, Value};
use infermux_sdk::{Result, error, text};
use prost::Message;
use prost::bytes::Bytes;
use std::path::Path;

impl Model {
    /// Its weights stay in the one buffer that the file is read into.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|why| error!(BadModel, "cannot read {}: {why}", path.display()))?;
        Self::decode(Bytes::from(bytes)).map_err(|why| error!(Unsupported, "{}: {why}", text::file_name(path)))
    }

    /// The file of the smallest model that any engine takes.
    pub fn of_one_relu() -> Vec<u8> {
        let declared = Some(Type { tensor: Some(TensorType { element: 1, shape: None }), ..Type::default() });
        let value = |name: &str| vec![Value { name: name.into(), declared: declared.clone() }];
        let relu = Node { kind: "Relu".into(), inputs: vec!["x".into()], outputs: vec!["y".into()], ..Node::default() };
        let graph = Graph { nodes: vec![relu], inputs: value("x"), outputs: value("y"), ..Graph::default() };
        let opsets = vec![Opset { domain: String::new(), version: 13 }];
        Self { ir_version: 8, graph: Some(graph), opsets, functions: Vec::new() }.encode_to_vec()
    }
}

impl Node {
    /// Names it in a message.
    pub fn label(&self) -> String {
        let name = std::iter::once(&self.name).chain(&self.outputs).find(|name| !name.is_empty());
        format!("{} {:?}", self.kind, name.map_or("", String::as_str))
    }

    /// `None` for one that is left out.
    pub fn input(&self, index: usize) -> Option<&str> {
        self.inputs.get(index).map(String::as_str).filter(|name| !name.is_empty())
    }

    /// An attribute of any type.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    /// An attribute that is an integer.
    pub fn int(&self, name: &str) -> Option<i64> {
        self.attribute(name).map(|attribute| attribute.int.unwrap_or(0))
    }

    /// An attribute that is a string.
    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.attribute(name)?.text.as_ref()?).ok()
    }
}
