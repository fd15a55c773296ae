//! Finds what a model uses, wherever in the file it is, without reading the weights. The numbers are those of the fields
//! in ONNX's `onnx.proto`.

use crate::wire::Reader;
use crate::wire::Value::{Number, Span};
use infermux_sdk::{Result, error};
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

/// Protocol Buffers' own parser takes no deeper messages.
const MAX_DEPTH: u32 = 100;

/// What an ONNX file uses, in its subgraphs and functions too.
#[derive(Default)]
pub struct Survey {
    /// The kinds of its nodes.
    pub operators: BTreeSet<String>,
    /// The element types of its weights, by ONNX's numbers.
    pub weight_types: BTreeSet<i32>,
    /// The other files that hold its weights, as it names them.
    pub weight_locations: BTreeSet<String>,
}

#[derive(Clone, Copy)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    SparseTensor,
    Tensor,
}

impl Survey {
    /// It reads only the file's structure.
    pub fn read(path: &Path) -> Result<Self> {
        let mut survey = Self::default();
        let walked = File::open(path).and_then(|file| {
            let length = file.metadata()?.len();
            survey.visit(&mut Reader::new(file), length, Message::Model, 0)
        });
        walked.map(|()| survey).map_err(|why| error!(BadModel, "cannot read {}: {why}", path.display()))
    }

    fn visit(&mut self, reader: &mut Reader<File>, end: u64, message: Message, depth: u32) -> io::Result<()> {
        use Message::*;
        if depth > MAX_DEPTH {
            return Err(io::Error::new(ErrorKind::InvalidData, "its subgraphs nest too deeply"));
        }
        let (mut is_external, mut location) = (false, None);
        reader.fields(end, |reader, field, value| {
            let (inner, end) = match (message, field, value) {
                (Model, 25, Span(end)) => (Function, end),
                (Model, 7, Span(end)) | (Attribute, 6 | 11, Span(end)) => (Graph, end),
                (Function, 7, Span(end)) | (Graph, 1, Span(end)) => (Node, end),
                (Function, 11, Span(end)) | (Node, 5, Span(end)) => (Attribute, end),
                (Graph, 15, Span(end)) | (Attribute, 22 | 23, Span(end)) => (SparseTensor, end),
                (Graph, 5, Span(end)) | (Attribute, 5 | 10, Span(end)) | (SparseTensor, 1 | 2, Span(end)) => {
                    (Tensor, end)
                }
                (Node, 4, Span(end)) => return reader.text(end).map(|kind| _ = self.operators.insert(kind)),
                (Tensor, 2, Number(code)) => {
                    self.weight_types.insert(code as i32);
                    return Ok(());
                }
                (Tensor, 13, Span(end)) => {
                    let [key, value] = reader.texts(end, [1, 2])?;
                    location = location.take().or((key == "location").then_some(value));
                    return Ok(());
                }
                (Tensor, 14, Number(place)) => {
                    is_external = place != 0;
                    return Ok(());
                }
                _ => return Ok(()),
            };
            self.visit(reader, end, inner, depth + 1)
        })?;
        self.weight_locations.extend(is_external.then(|| location.unwrap_or_default()));
        Ok(())
    }
}
