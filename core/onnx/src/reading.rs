//! The one reader of ONNX files. It gives a [`Model`], either whole or without its weights.

use crate::proto::Model;
use crate::wire::{Reader, Value};
use infermux_sdk::{Result, error, text};
use prost::Message;
use prost::bytes::Bytes;
use prost::encoding::{WireType, encode_key, encode_varint};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

/// Engines parse subgraphs by recursion, and would overflow their stacks.
const MAX_NESTING: u32 = 32;

impl Model {
    /// Its weights stay in the one buffer that the file is read into.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|why| error!(BadModel, "cannot read {}: {why}", path.display()))?;
        Self::from_bytes(bytes).map_err(|why| why.about(text::file_name(path)))
    }

    /// As [`read`](Self::read), from a file's contents.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::decode(Bytes::from(bytes)).map_err(|why| error!(Unsupported, "{why}"))
    }

    /// Only the fields that [`treatment`] keeps. It seeks past the rest, so it is quick for a model of any size.
    pub(crate) fn read_without_weights(mut file: impl Read + Seek) -> std::result::Result<Self, Unreadable> {
        let length = file.seek(SeekFrom::End(0)).and_then(|length| file.rewind().map(|()| length));
        let mut kept = Vec::new();
        let copied = length.and_then(|length| copy(&mut Reader::new(file), length, Part::Model, 0, &mut kept));
        match (copied, Self::decode(&kept[..])) {
            (Err(why), _) if !matches!(why.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof) => {
                Err(Unreadable::Other(why))
            }
            (Ok(()), Ok(model)) if model.graph.is_some() && !model.opsets.is_empty() => Ok(model),
            (_, Ok(model)) if model.ir_version == 0 => Err(Unreadable::NotOnnx),
            // Exporters write the version, which is field 1, first.
            (_, Err(_)) if kept.first() != Some(&(1 << 3)) => Err(Unreadable::NotOnnx),
            _ => Err(Unreadable::Damaged),
        }
    }
}

pub(crate) enum Unreadable {
    NotOnnx,
    Damaged,
    Other(io::Error),
}

/// The messages of ONNX's `onnx.proto` from which something is left out.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    SparseTensor,
    Tensor,
    Entry,
}

enum Treatment {
    Skip,
    Keep,
    /// Text, which ONNX Runtime takes even if it is not UTF-8.
    KeepProse,
    Enter(Part),
}

/// The numbers are those of the fields in [`proto`](crate::proto). `nesting` is 1 in the model's own graph.
fn treatment(part: Part, field: u64, nesting: u32) -> Treatment {
    use {Part::*, Treatment::*};
    match (part, field) {
        // Versions, operators, and all that describes a weight.
        (Model, 1 | 5 | 8) | (Node, 4) | (Tensor, 2 | 8 | 13 | 14) => Keep,
        // Inputs, outputs and the values between them.
        (Graph, 11..=13) if nesting == 1 => Keep,
        (Model, 2 | 4 | 6) | (Graph, 2 | 10) | (Node | Entry, 1 | 2) => KeepProse,
        (Model, 14) => Enter(Entry),
        (Model, 25) => Enter(Function),
        (Model, 7) | (Attribute, 6 | 11) => Enter(Graph),
        (Function, 7) | (Graph, 1) => Enter(Node),
        (Function, 11) | (Node, 5) => Enter(Attribute),
        (Graph, 15) | (Attribute, 22 | 23) => Enter(SparseTensor),
        (Graph, 5) | (Attribute, 5 | 10) | (SparseTensor, 1 | 2) => Enter(Tensor),
        _ => Skip,
    }
}

/// Appends the kept fields of the message that goes up to `end`. After an error, `kept` holds only whole fields.
fn copy<R: Read + Seek>(
    reader: &mut Reader<R>,
    end: u64,
    part: Part,
    nesting: u32,
    kept: &mut Vec<u8>,
) -> io::Result<()> {
    let nesting = nesting + u32::from(part == Part::Graph);
    if nesting > 1 + MAX_NESTING {
        return Err(io::Error::other(format!("its subgraphs nest more than {MAX_NESTING} deep")));
    }
    reader.fields(end, |reader, field, value| {
        let contents = match (treatment(part, field, nesting), value) {
            (Treatment::Keep, Value::Number(number)) => {
                encode_key(field as u32, WireType::Varint, kept);
                encode_varint(number, kept);
                return Ok(());
            }
            (Treatment::Keep, Value::Span(end)) => reader.bytes(end)?,
            (Treatment::KeepProse, Value::Span(end)) => String::from_utf8_lossy(&reader.bytes(end)?).as_bytes().into(),
            (Treatment::Enter(inner), Value::Span(end)) => {
                let mut contents = Vec::new();
                copy(reader, end, inner, nesting, &mut contents)?;
                // Most attributes hold no tensor and no graph.
                if contents.is_empty() && inner == Part::Attribute {
                    return Ok(());
                }
                contents
            }
            _ => return Ok(()),
        };
        prost::encoding::bytes::encode(field as u32, &contents, kept);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{Attribute, Node, Tensor};
    use std::io::Cursor;

    struct Counted<'a>(Cursor<Vec<u8>>, &'a mut usize);

    impl Read for Counted<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(buffer).inspect(|count| *self.1 += count)
        }
    }

    impl Seek for Counted<'_> {
        fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
            self.0.seek(to)
        }
    }

    #[test]
    fn no_form_of_weight_is_read_and_no_name_need_be_text() {
        let mut model = Model::from_bytes(crate::small::of_one_operator("Relu", &[Some(1)])).unwrap();
        let floats = Tensor::of_floats(&[1 << 18], vec![1.0; 1 << 18]);
        let raw = Tensor { raw: Some(floats.bytes()), floats: Vec::new(), ..floats.clone() };
        let value =
            Attribute { tensor: Some(raw.clone().into()), text: Some(vec![0; 1 << 20]), ..Attribute::default() };
        let graph = model.graph.as_mut().unwrap();
        graph.weights = vec![floats, raw];
        graph.nodes.push(Node { name: "~".into(), ..Node::new("Constant", &[], "c").with(value) });
        model.description = b"caf\xe9".into();
        let mut file = model.into_bytes();
        let name = file.windows(3).position(|bytes| bytes == b"\x1a\x01~").unwrap();
        file[name + 2] = 0xff;

        let mut count = 0;
        let Ok(read) = Model::read_without_weights(Counted(Cursor::new(file), &mut count)) else { panic!() };
        assert!(count < 1 << 16, "{count} bytes were read");
        let graph = read.graph.unwrap();
        assert_eq!((graph.weights.len(), &*graph.nodes[1].kind, &*graph.outputs[0].name), (2, "Constant", "y"));
        assert_eq!(read.description, "caf\u{fffd}".as_bytes());
    }
}
