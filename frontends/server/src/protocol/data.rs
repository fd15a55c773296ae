//! An input's elements as the client sent them, and how they get into a buffer.

use super::number::{Number, for_number};
use super::{datatype, json_data, wire};
use crate::budget::TEXT_COST;
use crate::refusal::{Refusal, Result, refusal, refuse};
use bytes::Bytes;
use infermux::DType;
use std::borrow::Cow;
use std::slice::ChunksExactMut;

/// Each string takes 24 bytes while it is read, however short it is.
const MOST_STRINGS: usize = 1 << 20;

#[derive(Debug)]
pub(crate) enum Data {
    /// Little-endian, with four bytes of length before each string.
    Binary(Bytes),
    /// A valid JSON array, flat or nested.
    Json(Bytes),
    /// gRPC's `InferTensorContents`.
    Contents(Bytes),
}

fn wrong_count(wanted: usize, given: &str) -> Refusal {
    refusal!(BadRequest, "its shape has {wanted} elements, but its data has {given}")
}

fn not_of_type(value: impl std::fmt::Display, dtype: DType) -> Refusal {
    refusal!(BadRequest, "its datatype is {}, which cannot hold {value}", datatype::name(dtype))
}

/// Fills a buffer, one element at a time.
struct Filler<'a> {
    places: ChunksExactMut<'a, u8>,
    count: usize,
}

impl Filler<'_> {
    /// Fails unless `write` pushes exactly as many elements as there are places.
    fn fill(buffer: &mut [u8], dtype: DType, write: impl FnOnce(&mut Filler) -> Result<()>) -> Result<()> {
        let count = buffer.len() / dtype.size();
        let mut filler = Filler { places: buffer.chunks_exact_mut(dtype.size()), count };
        write(&mut filler)?;
        match filler.places.len() {
            0 => Ok(()),
            missing => Err(wrong_count(count, &(count - missing).to_string())),
        }
    }

    fn push(&mut self, element: &[u8]) -> Result<()> {
        self.places.next().map(|place| place.copy_from_slice(element)).ok_or_else(|| wrong_count(self.count, "more"))
    }
}

fn fill_from_json<T: Number>(json: &[u8], dtype: DType, filler: &mut Filler) -> Result<()> {
    json_data::values(json).try_for_each(|text| {
        let text = str::from_utf8(text).unwrap_or_default();
        let value = match (dtype, text) {
            (DType::Bool, "true" | "1") => T::parse("1"),
            (DType::Bool, "false" | "0") => T::parse("0"),
            (DType::Bool, _) => None,
            _ => T::parse(text),
        };
        filler.push(bytemuck::bytes_of(&value.ok_or_else(|| not_of_type(text, dtype))?))
    })
}

/// Visits the fields that hold elements of this type, and refuses any other.
fn each_content<'a>(
    contents: &'a [u8],
    dtype: DType,
    mut visit: impl FnMut(wire::Field<'a>) -> Result<()>,
) -> Result<()> {
    let (wanted, name) = match dtype {
        DType::Bool => (1, "bool_contents"),
        DType::I8 | DType::I16 | DType::I32 => (2, "int_contents"),
        DType::I64 => (3, "int64_contents"),
        DType::U8 | DType::U16 | DType::U32 => (4, "uint_contents"),
        DType::U64 => (5, "uint64_contents"),
        DType::F32 => (6, "fp32_contents"),
        DType::F64 => (7, "fp64_contents"),
        DType::String => (8, "bytes_contents"),
        _ => (0, "raw_input_contents"),
    };
    wire::each_field(contents, |number, field| match number == wanted {
        true => visit(field),
        false => refuse!(BadRequest, "elements of {} belong in {name}", datatype::name(dtype)),
    })
}

fn fill_from_contents(contents: &[u8], dtype: DType, filler: &mut Filler) -> Result<()> {
    let size = dtype.size();
    let is_signed = matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64);
    let unused_bits = if dtype == DType::Bool { 63 } else { 64 - 8 * size };
    each_content(contents, dtype, |field| match dtype.is_float() {
        true => field.each_fixed(size, |element| filler.push(element)),
        false => field.each_varint(|value| {
            let kept = value << unused_bits;
            match if is_signed { (kept as i64 >> unused_bits) as u64 } else { kept >> unused_bits } == value {
                true => filler.push(&value.to_le_bytes()[..size]),
                false => Err(not_of_type(value as i64, dtype)),
            }
        }),
    })
}

/// Visits each string of a binary tensor.
pub(crate) fn each_string<'a>(mut rest: &'a [u8], mut visit: impl FnMut(&'a [u8]) -> Result<()>) -> Result<()> {
    while !rest.is_empty() {
        let split = rest
            .split_first_chunk()
            .and_then(|(length, after)| after.split_at_checked(u32::from_le_bytes(*length) as usize));
        let (string, after) = split.ok_or_else(|| refusal!(BadRequest, "a string is cut off"))?;
        visit(string)?;
        rest = after;
    }
    Ok(())
}

/// Strings as a binary tensor.
pub(crate) fn pack_strings(strings: impl Iterator<Item: AsRef<[u8]>>) -> Bytes {
    let mut bytes = Vec::new();
    for string in strings {
        bytes.extend((string.as_ref().len() as u32).to_le_bytes());
        bytes.extend(string.as_ref());
    }
    bytes.into()
}

impl Data {
    fn len(&self) -> usize {
        let (Self::Binary(bytes) | Self::Json(bytes) | Self::Contents(bytes)) = self;
        bytes.len()
    }

    /// How many bytes could be copied in the time that it takes to read.
    pub(crate) fn cost(&self, dtype: DType) -> usize {
        if matches!(self, Self::Binary(_)) && dtype != DType::String { self.len() } else { self.len() * TEXT_COST }
    }

    /// The size of the tensor, if the data is long enough to have so many elements.
    pub(crate) fn bytes_for(&self, dtype: DType, count: usize) -> Result<usize> {
        let (bytes, given) = (count.saturating_mul(dtype.size()), self.len());
        match self {
            Self::Binary(_) if dtype != DType::String && bytes != given => {
                refuse!(BadRequest, "its shape and datatype take {bytes} bytes, but its data has {given}")
            }
            _ if count > given => Err(wrong_count(count, "fewer")),
            _ if dtype != DType::String => Ok(bytes),
            _ if count > MOST_STRINGS => refuse!(TooLarge, "it has {count} strings, and the limit is {MOST_STRINGS}"),
            _ => Ok(given),
        }
    }

    /// Writes all of `buffer`, whose size is that from [`Self::bytes_for`], or fails.
    pub(crate) fn fill(&self, dtype: DType, buffer: &mut [u8]) -> Result<()> {
        match self {
            Self::Binary(bytes) => {
                buffer.copy_from_slice(bytes);
                let odd = if dtype == DType::Bool { bytes.iter().find(|&&byte| byte > 1) } else { None };
                odd.map_or(Ok(()), |odd| Err(not_of_type(odd, dtype)))
            }
            Self::Json(json) => {
                Filler::fill(buffer, dtype, |filler| for_number!(dtype, fill_from_json(json, dtype, filler)))
            }
            Self::Contents(contents) => {
                Filler::fill(buffer, dtype, |filler| fill_from_contents(contents, dtype, filler))
            }
        }
    }

    /// Exactly so many strings. The engines take only UTF-8.
    pub(crate) fn strings<'a>(&'a self, count: usize) -> Result<Vec<Cow<'a, str>>> {
        let mut strings = Vec::new();
        let mut push = |string: Cow<'a, str>| {
            strings.push(string);
            if strings.len() > count { Err(wrong_count(count, "more")) } else { Ok(()) }
        };
        let utf8 =
            |bytes| str::from_utf8(bytes).map(Cow::from).map_err(|_| refusal!(BadRequest, "a string is not UTF-8"));
        match self {
            Self::Binary(bytes) => each_string(bytes, |string| push(utf8(string)?))?,
            Self::Contents(contents) => each_content(contents, DType::String, |field| push(utf8(field.bytes()?)?))?,
            Self::Json(json) => json_data::values(json).try_for_each(|text| {
                let string = serde_json::from_slice::<String>(text);
                push(string.map_err(|_| not_of_type(String::from_utf8_lossy(text), DType::String))?.into())
            })?,
        }
        if strings.len() < count { Err(wrong_count(count, &strings.len().to_string())) } else { Ok(strings) }
    }
}
