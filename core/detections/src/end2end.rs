//! Models that have done their own NMS, or need none: a row has left, top, right, bottom, score and class.

use crate::detection::{Detection, LARGEST_SHARE, Size, to_pixels};
use crate::output::Table;

/// Such a model gives a few hundred rows, and a grid has thousands.
pub(crate) const MOST_ROWS: usize = 1000;
/// What holds in more rows than this is no accident.
pub(crate) const ENOUGH_ROWS: usize = 10;

/// Without the rows that only pad the table, whose score is 0 or less.
fn live_rows<'a>(table: &'a Table) -> impl Iterator<Item = &'a [f32]> + Clone {
    table.each_row().filter(|row| row[4] > 0.0 || row[4].is_nan())
}

fn is_index(table: &Table, value: f32) -> bool {
    let slack = if table.is_quantized { table.slack } else { 0.0 };
    value.round() >= 0.0 && (value - value.round()).abs() <= slack
}

/// Whether its sixth and last column is a class's index, and not a class's score, which is seldom whole.
pub(crate) fn has_class_indices(table: &Table) -> bool {
    table.columns == 6
        && table.rows <= MOST_ROWS
        && live_rows(table).all(|row| is_index(table, row[5]))
        && (live_rows(table).any(|row| row[5].round() != 1.0) || live_rows(table).count() > ENOUGH_ROWS)
}

pub(crate) fn decode(table: &Table, threshold: f32, input: Option<Size>) -> Result<Vec<Detection>, String> {
    if table.columns != 6 {
        return Err(format!("its rows have {} values, not 6", table.columns));
    }
    table.check_steps()?;
    let mut found = Vec::new();
    for row in live_rows(table) {
        table.check_scores(&row[4..5])?;
        if !is_index(table, row[5]) {
            return Err(format!("a class is {}, which is not an index", row[5]));
        }
        found.push(Detection {
            edges: [row[0], row[1], row[2], row[3]],
            score: row[4],
            class: row[5].round() as usize,
        });
    }
    // An unlikely guess may be inside out, but most cannot be.
    let is_inside_out = |Detection { edges: [left, top, right, bottom], .. }: &&Detection| right < left || bottom < top;
    if 2 * found.iter().filter(is_inside_out).count() > found.len() {
        return Err("most boxes end before they begin, so their four numbers are not edges".into());
    }
    let is_in_pixels = found.iter().flat_map(|it| it.edges).any(|edge| edge > LARGEST_SHARE);
    found.retain(|it| it.score > threshold);
    if is_in_pixels { Ok(found) } else { to_pixels(found, input) }
}
