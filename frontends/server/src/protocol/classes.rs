//! Triton's classification extension: the largest elements of an output, as `value:index:label`.

use super::data::pack_strings;
use super::number::{Number, elements, for_number};
use crate::refusal::{Result, refuse};
use bytes::Bytes;
use infermux::DType;

fn widen<T: Number>(bytes: &[u8]) -> Vec<f64> {
    elements::<T>(bytes).map(T::to_f64).collect()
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
    let values = for_number!(dtype, widen(bytes));
    let width = values.len() / rows.unwrap_or(1).max(1);
    let (count, digits) = (count.min(width), if dtype.is_float() { 6 } else { 0 });
    let of_row = |row: &[f64]| {
        let mut order = Vec::from_iter(0..row.len());
        order.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
        Vec::from_iter(order[..count].iter().map(|&index| match labels.get(index) {
            Some(label) => format!("{:.digits$}:{index}:{label}", row[index]),
            None => format!("{:.digits$}:{index}", row[index]),
        }))
    };
    Ok((rows.into_iter().chain([count]).collect(), pack_strings(values.chunks_exact(width.max(1)).flat_map(of_row))))
}
