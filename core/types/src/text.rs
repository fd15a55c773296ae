//! Text in messages, in files and in string tensors.

use crate::{Result, bail};
use std::any::Any;
use std::borrow::Cow;
use std::fmt::Display;
use std::path::Path;

/// The items with commas between.
pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Whether a file's extension is one of these, in any case.
pub fn has_extension(path: &Path, extensions: &[impl AsRef<str>]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|known| own.eq_ignore_ascii_case(known.as_ref())))
}

/// How messages name a model file.
pub fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy()
}

/// A text file as editors save it: UTF-8 or UTF-16, with or without a byte order mark, or else Latin-1.
pub fn decode(bytes: &[u8]) -> String {
    let wide = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map_or_else(|_| rest.iter().copied().map(char::from).collect(), String::from)
        }
    }
}

/// The value of one of Prometheus's labels, with its quotes.
pub fn metric_label(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

/// What a caught panic said.
pub fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

/// The bytes of a string tensor.
pub fn pack(strings: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for string in strings {
        if string.as_ref().contains(&0) {
            bail!(BadRequest, "a string in a tensor cannot hold a NUL character");
        }
        bytes.extend_from_slice(string.as_ref());
        bytes.push(0);
    }
    Ok(bytes)
}

/// The elements in the bytes of a string tensor.
pub fn unpack(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == 0).filter_map(|element| element.strip_suffix(&[0]))
}

/// A problem in a text file, with the number and the start of the line that has the byte at `offset`.
pub fn quote_line(text: &str, offset: usize, problem: impl std::fmt::Display) -> String {
    let number = text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    let line = text.lines().nth(number).unwrap_or_default().trim();
    let line: String = line.chars().filter(|c| !c.is_control()).take(100).collect();
    format!("line {}, `{line}`: {problem}", number + 1)
}
