//! The formats that give a box for each cell of a grid, and so need NMS: `yolo`, `yolov5` and `yolox`.
//!
//! Exports for LiteRT give shares of the picture in place of pixels, so that boxes and scores can have one quantisation.

use crate::detection::{Detection, LARGEST_SHARE, NO_SIZE, Size, best_class, to_pixels};
use crate::end2end;
use crate::output::Table;
use multiversion::multiversion;

/// How many values come before the classes' scores: a centre and a size, and in older formats how likely an object is.
pub(crate) const BOX: usize = 4;
pub(crate) const BOX_AND_OBJECT: usize = 5;
/// A model with more classes than this has still more boxes, so a table with fewer has been read the wrong way round.
const MANY_CLASSES: usize = 256;
/// Centres that are offsets from their cells stay below this. Centres in pixels cover the whole input.
const LARGEST_OFFSET: f32 = 32.0;
/// Sizes that are logarithms stay below this.
const LARGEST_LOGARITHM: f32 = 8.0;
/// The last is only in the models for large pictures.
const YOLOX_STRIDES: [usize; 4] = [8, 16, 32, 64];

pub(crate) fn check_table(table: &Table, boxes: usize, values: usize, before_classes: usize) -> Result<(), String> {
    let classes = values.saturating_sub(before_classes);
    if classes == 0 || values > boxes.max(MANY_CLASSES) {
        return Err(format!("the output has {boxes} boxes of {classes} classes"));
    }
    table.check_steps()
}

/// The highest bits in each column, in one pass over memory. Floats from 0 up are in the order of their bits, and
/// integers vectorise where floats do not. A negative number or a NaN comes out above every score.
#[multiversion(targets("x86_64+avx2"))]
fn highest_bits(scores: &[u32], columns: usize) -> Vec<u32> {
    let (mut highest, rows) = (vec![0; columns], scores.len().checked_div(columns).unwrap_or(0));
    for first in (0..rows).step_by(4) {
        let [a, b, c, d] = std::array::from_fn(|row| &scores[(first + row).min(rows - 1) * columns..][..columns]);
        for (column, highest) in highest.iter_mut().enumerate() {
            *highest = a[column].max(b[column]).max(c[column].max(d[column])).max(*highest);
        }
    }
    highest
}

/// YOLOv8 and later: a column for each box, with its centre, its size and then a score for each class.
pub(crate) fn yolo(table: &Table, threshold: f32, input: Option<Size>) -> Result<Vec<Detection>, String> {
    let (boxes, values) = (table.columns, &*table.values);
    check_table(table, boxes, table.rows, BOX)?;
    let (scores, mut found, mut of_box) = (&values[BOX * boxes..], Vec::new(), Vec::new());
    let highest = highest_bits(bytemuck::cast_slice(scores), boxes);
    for (column, _) in highest.iter().enumerate().filter(|(_, bits)| **bits > threshold.abs().to_bits()) {
        of_box.clear();
        of_box.extend(scores[column..].iter().step_by(boxes));
        table.check_scores(&of_box)?;
        let (class, score) = best_class(of_box.iter().copied());
        let centre = std::array::from_fn(|row| values[row * boxes + column]);
        found.extend((score > threshold).then(|| Detection::from_centre(centre, score, class)));
    }
    let is_in_pixels = values[..2 * boxes].iter().any(|&centre| centre > LARGEST_SHARE);
    if is_in_pixels { Ok(found) } else { to_pixels(found, input) }
}

/// Reads a row for each box: four numbers that `place` turns into a centre and a size, how likely it is that there is
/// an object, and then a score for each class.
fn read_rows(
    table: &Table,
    threshold: f32,
    place: impl Fn(usize, [f32; 4]) -> [f32; 4],
) -> Result<Vec<Detection>, String> {
    let mut found = Vec::new();
    for (index, row) in table.each_row().enumerate() {
        let is_likely = row[4] > threshold;
        table.check_scores(if is_likely { &row[4..] } else { &row[4..6] })?;
        if is_likely {
            let (class, score) = best_class(row[5..].iter().map(|score| score * row[4]));
            let centre = place(index, [row[0], row[1], row[2], row[3]]);
            found.extend((score > threshold).then(|| Detection::from_centre(centre, score, class)));
        }
    }
    Ok(found)
}

fn furthest_centre(table: &Table) -> f32 {
    table.each_row().fold(0.0, |furthest, row| row[0].max(row[1]).max(furthest))
}

/// YOLOv5 and v7, whose rows are in pixels.
pub(crate) fn yolov5(table: &Table, threshold: f32, input: Option<Size>) -> Result<Vec<Detection>, String> {
    check_table(table, table.rows, table.columns, BOX_AND_OBJECT)?;
    let found = read_rows(table, threshold, |_, centre| centre)?;
    if end2end::has_class_indices(table) {
        return Err("its last column is a class's index, not a class's score".into());
    }
    let furthest = furthest_centre(table);
    let is_a_grid = input.or_else(|| square_with(table.rows)).is_some_and(|size| grids(size, table.rows).is_some());
    let has_logarithms = || table.each_row().all(|row| row[2].max(row[3]) < LARGEST_LOGARITHM);
    if is_a_grid && furthest < LARGEST_OFFSET && has_logarithms() && table.each_row().any(|row| row[4] > 0.0) {
        return Err("its centres are offsets in a grid, not pixels".into());
    }
    if furthest > LARGEST_SHARE { Ok(found) } else { to_pixels(found, input) }
}

struct Grid {
    /// The row of its first cell.
    first: usize,
    across: usize,
    stride: usize,
}

/// YOLOX's grids for an input, if together they have so many cells.
fn grids([width, height]: Size, cells: usize) -> Option<Vec<Grid>> {
    let (mut grids, mut first) = (Vec::new(), 0usize);
    for stride in YOLOX_STRIDES {
        grids.push(Grid { first, across: width / stride, stride });
        first = first.checked_add((width / stride).checked_mul(height / stride)?)?;
        if first == cells && stride >= 32 {
            return Some(grids);
        }
    }
    None
}

/// The square input whose grids have so many cells: 16, 4 and 1 for each 32 by 32 pixels.
pub(crate) fn square_with(cells: usize) -> Option<Size> {
    let side = (cells / 21).isqrt();
    (21 * side * side == cells).then_some([32 * side; 2])
}

/// YOLOX, whose rows have the centre's offset from their cell and the logarithm of the size, both in cells.
pub(crate) fn yolox(table: &Table, threshold: f32, input: Option<Size>) -> Result<Vec<Detection>, String> {
    check_table(table, table.rows, table.columns, BOX_AND_OBJECT)?;
    if furthest_centre(table) >= LARGEST_OFFSET {
        return Err("its centres are pixels, not offsets in a grid".into());
    }
    let [width, height] = input.ok_or(NO_SIZE)?;
    let grids = grids([width, height], table.rows).ok_or_else(|| {
        format!("the grids of an input {width} wide and {height} high do not have {} cells", table.rows)
    })?;
    read_rows(table, threshold, |index, [x, y, width, height]| {
        let Grid { first, across, stride } = grids[grids.partition_point(|grid| grid.first <= index) - 1];
        let (column, row) = ((index - first) % across, (index - first) / across);
        [x + column as f32, y + row as f32, width.exp(), height.exp()].map(|cells| cells * stride as f32)
    })
}
