//! Reads an inference request from JSON, and from the binary tensors that may follow it.

use crate::budget::{TEXT_COST, working_on};
use crate::protocol::call::{self, Call, Input, MOST_TENSORS, Wanted};
use crate::protocol::data::Data;
use crate::protocol::json_data;
use crate::refusal::{Result, refusal, refuse};
use bytes::Bytes;
use infermux::MAX_RANK;
use serde::Deserialize;
use serde::de::{self, Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::fmt;

/// A tensor of the highest rank needs 11.
const DEEPEST: usize = 32;

#[derive(Deserialize)]
#[serde(expecting = "an object with \"inputs\"")]
struct JsonRequest<'a> {
    id: Option<String>,
    parameters: Option<RequestParameters>,
    #[serde(borrow)]
    inputs: AtMost<JsonInput<'a>, MOST_TENSORS>,
    outputs: Option<AtMost<JsonOutput, MOST_TENSORS>>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object of parameters")]
struct RequestParameters {
    timeout: Option<u64>,
    binary_data_output: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a name, a shape and a datatype")]
struct JsonInput<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    shape: AtMost<i64, MAX_RANK>,
    #[serde(borrow)]
    datatype: Cow<'a, str>,
    parameters: Option<TensorParameters>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with a name")]
struct JsonOutput {
    name: String,
    parameters: Option<TensorParameters>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object of parameters")]
struct TensorParameters {
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
    classification: Option<usize>,
    shared_memory_region: Option<IgnoredAny>,
}

/// An array that is refused as soon as it is too long.
struct AtMost<T, const MOST: usize>(Vec<T>);

impl<'de, T: Deserialize<'de>, const MOST: usize> Deserialize<'de> for AtMost<T, MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>, const MOST: usize> Visitor<'de> for AtMost<T, MOST> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            if self.0.len() == MOST {
                return Err(de::Error::custom(format_args!("an array has more than {MOST} items")));
            }
            self.0.push(item);
        }
        Ok(self)
    }
}

/// serde_json has a limit of its own, but not for the values that it skips.
fn check_depth(mut rest: &[u8]) -> Result<()> {
    let mut depth = 0usize;
    while let Some(at) = rest.iter().position(|byte| matches!(byte, b'"' | b'[' | b']' | b'{' | b'}')) {
        rest = &rest[at..];
        match rest[0] {
            b'[' | b'{' if depth == DEEPEST => refuse!(BadRequest, "the request is nested more than {DEEPEST} deep"),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => rest = &rest[json_data::string_length(rest) - 1..],
        }
        rest = &rest[1..];
    }
    Ok(())
}

pub(super) fn from_json<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    // Windows's editors put this mark before a body that is sent from a file.
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    check_depth(json)?;
    serde_json::from_slice(json).map_err(|why| refusal!(BadRequest, "the request's JSON cannot be read: {why}"))
}

/// `binary` is what is left of the bytes after the JSON.
fn data_of(input: &mut JsonInput, json: &Bytes, binary: &mut Bytes) -> Result<Data> {
    let parameters = input.parameters.take().unwrap_or_default();
    match (input.data, parameters.binary_data_size) {
        _ if parameters.shared_memory_region.is_some() => call::refuse_shared_memory(),
        (Some(data), None) => Ok(Data::Json(json.slice_ref(data.get().as_bytes()))),
        (None, Some(size)) if size <= binary.len() => Ok(Data::Binary(binary.split_to(size))),
        (None, Some(size)) => {
            refuse!(BadRequest, "its binary_data_size is {size}, but only {} bytes are left", binary.len())
        }
        _ => refuse!(BadRequest, "it needs either \"data\" or the parameter binary_data_size"),
    }
}

fn wanted(output: JsonOutput) -> Result<Wanted> {
    let TensorParameters { binary_data, classification, shared_memory_region, .. } =
        output.parameters.unwrap_or_default();
    if shared_memory_region.is_some() {
        return call::refuse_shared_memory();
    }
    Ok(Wanted { name: call::name(&output.name)?, is_binary: binary_data, classes: classification.unwrap_or(0) })
}

/// `json_length` is the header that says where the JSON ends.
pub(crate) fn parse(mut json: Bytes, json_length: Option<&[u8]>) -> Result<Call> {
    let length = json_length.map_or(Some(json.len()), |text| str::from_utf8(text).ok()?.parse().ok());
    let Some(length) = length.filter(|length| (1..=json.len()).contains(length)) else {
        match json_length {
            None => refuse!(BadRequest, "the request has no body"),
            Some(_) => {
                refuse!(BadRequest, "Inference-Header-Content-Length must be from 1 to the body's {} bytes", json.len())
            }
        }
    };
    let mut binary = json.split_off(length);
    let request: JsonRequest = working_on(length * TEXT_COST, || from_json(&json))?;
    let input = |mut input: JsonInput| {
        let data = data_of(&mut input, &json, &mut binary);
        Input::new(&input.name, &input.datatype, &input.shape.0, data)
    };
    let inputs = request.inputs.0.into_iter().map(input).collect::<Result<_>>()?;
    if !binary.is_empty() {
        refuse!(BadRequest, "{} bytes after the JSON belong to no input", binary.len());
    }
    let parameters = request.parameters.unwrap_or_default();
    Ok(Call {
        id: call::name(&request.id.unwrap_or_default())?,
        timeout: parameters.timeout.and_then(call::timeout),
        patience: None,
        inputs,
        outputs: request.outputs.into_iter().flat_map(|outputs| outputs.0).map(wanted).collect::<Result<_>>()?,
        is_binary: parameters.binary_data_output.unwrap_or(false),
    })
}
