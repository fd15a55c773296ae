//! Splits JSON that is known to be valid into its values, without building them.

const fn is_punctuation(byte: u8) -> bool {
    matches!(byte, b'[' | b']' | b',' | b' ' | b'\t' | b'\r' | b'\n')
}

/// The length of the string that `json` starts with, with its quotes. It is all of `json` if the string never ends.
pub(crate) fn string_length(json: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = json.get(at) {
        if byte == b'"' {
            return at + 1;
        }
        at += 1 + usize::from(byte == b'\\');
    }
    json.len()
}

/// The text of each value in an array, however the array is nested. An object comes out as pieces that are no value.
pub(crate) fn values(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        rest = &rest[rest.iter().position(|&byte| !is_punctuation(byte))?..];
        let length = match rest[0] {
            b'"' => string_length(rest),
            _ => rest.iter().position(|&byte| is_punctuation(byte)).unwrap_or(rest.len()),
        };
        rest.split_off(..length)
    })
}
