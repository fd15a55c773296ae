//! Walks a Protocol Buffers file without loading it. A decoder would read gigabytes of weights to reach a few names,
//! and would believe a damaged length.

use std::io::{self, BufReader, ErrorKind, Read, Seek};

pub(crate) struct Reader<R> {
    file: BufReader<R>,
    position: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Value {
    Number(u64),
    /// Text, bytes or a message, which ends at this position.
    Span(u64),
    Float,
}

impl<R: Read + Seek> Reader<R> {
    pub(crate) fn new(file: R) -> Self {
        Self { file: BufReader::new(file), position: 0 }
    }

    fn varint(&mut self) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let mut byte = [0];
            self.file.read_exact(&mut byte)?;
            self.position += 1;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        Err(ErrorKind::InvalidData.into())
    }

    /// Calls `visit` for each field up to `end`, and skips whatever it leaves unread.
    pub(crate) fn fields(
        &mut self,
        end: u64,
        mut visit: impl FnMut(&mut Self, u64, Value) -> io::Result<()>,
    ) -> io::Result<()> {
        while self.position < end {
            let tag = self.varint()?;
            let (value, length) = match (tag >> 3, tag & 7) {
                (1.., 0) => (Value::Number(self.varint()?), 0),
                (1.., 1) => (Value::Float, 8),
                (1.., 5) => (Value::Float, 4),
                (1.., 2) => self.varint().map(|length| (Value::Span(self.position.saturating_add(length)), length))?,
                _ => return Err(ErrorKind::InvalidData.into()),
            };
            let next = self.position.saturating_add(length);
            if next > end {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            visit(self, tag >> 3, value)?;
            self.file.seek_relative((next - self.position) as i64)?;
            self.position = next;
        }
        Ok(())
    }

    pub(crate) fn bytes(&mut self, end: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.position += (&mut self.file).take(end - self.position).read_to_end(&mut bytes)? as u64;
        Ok(bytes)
    }
}
