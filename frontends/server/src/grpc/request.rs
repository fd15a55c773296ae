//! Reads a `ModelInferRequest`.

use crate::budget::working_on;
use crate::protocol::call::{self, Call, Input, MOST_TENSORS, Wanted};
use crate::protocol::data::Data;
use crate::protocol::wire::{self, Field};
use crate::refusal::{Result, refusal, refuse};
use bytes::Bytes;
use infermux::MAX_RANK;

#[derive(Debug, Default)]
pub(crate) struct InferRequest {
    pub(crate) model: String,
    pub(crate) version: String,
    pub(crate) call: Call,
}

/// A parameter's key, and its value if that is a whole number from 0. Shared memory is refused.
fn parameter(entry: Field<'_>) -> Result<(&str, Option<u64>)> {
    let (mut key, mut number) = ("", None);
    wire::each_field(entry.bytes()?, |tag, field| match tag {
        1 => field.text().map(|text| key = text),
        2 => wire::each_field(field.bytes()?, |tag, field| {
            number = match (tag, field) {
                (2, Field::Varint(signed)) => Some(signed).filter(|&signed| signed as i64 >= 0),
                (5, Field::Varint(unsigned)) => Some(unsigned),
                _ => None,
            };
            Ok(())
        }),
        _ => Ok(()),
    })?;
    if key == "shared_memory_region" { call::refuse_shared_memory() } else { Ok((key, number)) }
}

/// The value of a parameter, if it has this key.
fn number_named(wanted: &str, entry: Field) -> Result<Option<u64>> {
    match parameter(entry)? {
        (key, None) if key == wanted => refuse!(BadRequest, "the parameter {key} must be a whole number, 0 or more"),
        (key, number) => Ok(number.filter(|_| key == wanted)),
    }
}

/// `raw` is its entry of `raw_input_contents`, if the request has those.
fn input(message: &Bytes, tensor: &[u8], raw: Option<&[u8]>) -> Result<Input> {
    let (mut name, mut datatype, mut shape, mut contents) = ("", "", Vec::new(), &[][..]);
    wire::each_field(tensor, |tag, field| match tag {
        1 => field.text().map(|text| name = text),
        2 => field.text().map(|text| datatype = text),
        3 => field.each_varint(|size| {
            shape.push(size as i64);
            if shape.len() > MAX_RANK {
                refuse!(BadRequest, "a shape has more than {MAX_RANK} sizes");
            }
            Ok(())
        }),
        4 => parameter(field).map(drop),
        5 => field.bytes().map(|bytes| contents = bytes),
        _ => Ok(()),
    })?;
    let data = match raw {
        Some(raw) if contents.is_empty() => Ok(Data::Binary(message.slice_ref(raw))),
        Some(_) => Err(refusal!(BadRequest, "it has contents, though the request has raw_input_contents")),
        None => Ok(Data::Contents(message.slice_ref(contents))),
    };
    Input::new(name, datatype, &shape, data)
}

fn wanted(tensor: &[u8]) -> Result<Wanted> {
    let mut wanted = Wanted::default();
    wire::each_field(tensor, |tag, field| match tag {
        1 => call::name(field.text()?).map(|name| wanted.name = name),
        2 => number_named("classification", field)
            .map(|count| wanted.classes = count.map_or(wanted.classes, |it| it as usize)),
        _ => Ok(()),
    })?;
    Ok(wanted)
}

fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    list.push(item);
    if list.len() > MOST_TENSORS {
        refuse!(BadRequest, "the request has more than {MOST_TENSORS} tensors");
    }
    Ok(())
}

impl InferRequest {
    /// If it fails, `self` keeps what had been read, such as the id.
    pub(crate) fn read(&mut self, message: Bytes) -> Result<()> {
        working_on(message.len(), || self.read_fields(&message))
    }

    fn read_fields(&mut self, message: &Bytes) -> Result<()> {
        let (Self { model, version, call }, mut inputs, mut raw) = (self, Vec::new(), Vec::new());
        wire::each_field(message, |tag, field| match tag {
            1 => call::name(field.text()?).map(|name| *model = name),
            2 => call::name(field.text()?).map(|name| *version = name),
            3 => call::name(field.text()?).map(|id| call.id = id),
            4 => number_named("timeout", field).map(|time| call.timeout = time.map_or(call.timeout, call::timeout)),
            5 => push(&mut inputs, field.bytes()?),
            6 => push(&mut call.outputs, wanted(field.bytes()?)?),
            7 => push(&mut raw, field.bytes()?),
            _ => Ok(()),
        })?;
        if !raw.is_empty() && raw.len() != inputs.len() {
            refuse!(BadRequest, "the request has {} inputs, but {} raw_input_contents", inputs.len(), raw.len());
        }
        let each = inputs.iter().enumerate().map(|(at, tensor)| input(message, tensor, raw.get(at).copied()));
        call.inputs = each.collect::<Result<_>>()?;
        Ok(())
    }
}
