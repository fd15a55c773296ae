//! Triton's classification extension: the largest elements of an output, as `value:index:label`.

use super::data::pack_strings;
use super::number::{Number, elements, for_number};
use crate::refusal::{Result, refuse};
use bytes::Bytes;
use infermux::DType;

/// For all the rows of one output. Each is a string, many times the size of its element.
const MOST_CLASSES: usize = 1 << 18;

/// A row's largest elements with their indices, from the largest. It holds only twice as many at a time.
fn largest<T: Number>(row: &[u8], count: usize) -> Vec<(usize, f64)> {
    let order = |a: &(usize, f64), b: &(usize, f64)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    let mut best = Vec::new();
    for element in elements::<T>(row).map(T::to_f64).enumerate() {
        best.push(element);
        if best.len() > 2 * count {
            best.select_nth_unstable_by(count, order);
            best.truncate(count);
        }
    }
    best.sort_unstable_by(order);
    best.truncate(count);
    best
}

/// Returns the strings' shape and bytes. With `rows`, each row has its own classes.
pub(crate) fn classify(
    dtype: DType,
    bytes: &[u8],
    rows: Option<usize>,
    count: usize,
    labels: &[String],
) -> Result<(Vec<usize>, Bytes)> {
    if matches!(dtype, DType::String | DType::Bool) {
        refuse!(BadRequest, "only an output of numbers can be classified");
    }
    let row_bytes = bytes.len() / rows.unwrap_or(1).max(1);
    let (count, digits) = (count.min(row_bytes / dtype.size()), if dtype.is_float() { 6 } else { 0 });
    let total = rows.unwrap_or(1) * count;
    if total > MOST_CLASSES {
        refuse!(TooLarge, "the classification would have {total} classes in all, and the limit is {MOST_CLASSES}");
    }
    let classes = bytes.chunks_exact(row_bytes.max(1)).flat_map(|row| for_number!(dtype, largest(row, count)));
    let strings = classes.map(|(index, value)| match labels.get(index) {
        Some(label) => format!("{value:.digits$}:{index}:{label}"),
        None => format!("{value:.digits$}:{index}"),
    });
    Ok((rows.into_iter().chain([count]).collect(), pack_strings(strings)))
}
