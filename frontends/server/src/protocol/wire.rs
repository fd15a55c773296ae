//! Walks over a protobuf message without building it.
//!
//! A decoder that builds the message would turn each two bytes of a hostile request into a struct of its own.

use crate::refusal::{Refusal, Result, refusal};
use prost::encoding::{WireType, decode_key, decode_varint};

#[derive(Clone, Copy)]
pub(crate) enum Field<'a> {
    Varint(u64),
    Fixed(&'a [u8]),
    Bytes(&'a [u8]),
}

fn malformed(why: impl std::fmt::Display) -> Refusal {
    refusal!(BadRequest, "the message is not valid protobuf: {why}")
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Result<(u32, Field<'a>)> {
    let (number, kind) = decode_key(rest).map_err(malformed)?;
    let take = |rest: &mut &'a [u8], length: u64| {
        rest.split_off(..usize::try_from(length).unwrap_or(usize::MAX)).ok_or_else(|| malformed("a field is cut off"))
    };
    let field = match kind {
        WireType::Varint => Field::Varint(decode_varint(rest).map_err(malformed)?),
        WireType::ThirtyTwoBit => Field::Fixed(take(rest, 4)?),
        WireType::SixtyFourBit => Field::Fixed(take(rest, 8)?),
        WireType::LengthDelimited => {
            let length = decode_varint(rest).map_err(malformed)?;
            Field::Bytes(take(rest, length)?)
        }
        WireType::StartGroup | WireType::EndGroup => return Err(malformed("the protocol has no groups")),
    };
    Ok((number, field))
}

/// Visits each field, with its number.
pub(crate) fn each_field<'a>(mut rest: &'a [u8], mut visit: impl FnMut(u32, Field<'a>) -> Result<()>) -> Result<()> {
    while !rest.is_empty() {
        let (number, field) = take_field(&mut rest)?;
        visit(number, field)?;
    }
    Ok(())
}

impl<'a> Field<'a> {
    pub(crate) fn bytes(self) -> Result<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(malformed("a field has the wrong type")) }
    }

    pub(crate) fn text(self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| malformed("a string is not UTF-8"))
    }

    /// Visits the integers of a repeated field, packed or not.
    pub(crate) fn each_varint(self, mut visit: impl FnMut(u64) -> Result<()>) -> Result<()> {
        if let Self::Varint(value) = self {
            return visit(value);
        }
        let mut rest = self.bytes()?;
        while !rest.is_empty() {
            visit(decode_varint(&mut rest).map_err(malformed)?)?;
        }
        Ok(())
    }

    /// The same for floats of this size.
    pub(crate) fn each_fixed(self, size: usize, visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        match self {
            Self::Fixed(bytes) if bytes.len() == size => bytes.chunks(size).try_for_each(visit),
            Self::Bytes(bytes) if bytes.len() % size == 0 => bytes.chunks(size).try_for_each(visit),
            _ => Err(malformed("a field has the wrong type")),
        }
    }
}
