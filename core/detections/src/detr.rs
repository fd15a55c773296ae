//! DETR and its descendants, which need no NMS. For each query they give a box, as a centre and a size in shares of the
//! picture, and something for each class.

use crate::detection::{Detection, LARGEST_SHARE, Size, best_class, to_pixels};
use crate::output::Table;
use crate::{end2end, yolo};

/// Most of DETR's queries find nothing, and are at least this sure of it.
const SURE: f32 = 0.8;

fn are_shares(table: &Table, values: &[f32]) -> bool {
    values.iter().all(|value| (-table.slack..=LARGEST_SHARE).contains(value))
}

fn in_most_rows(table: &Table, holds: impl Fn(&[f32]) -> bool) -> bool {
    2 * table.each_row().filter(|row| holds(row)).count() > table.rows
}

fn softmax(logits: &[f32], logit: f32) -> f32 {
    1.0 / logits.iter().map(|other| (other - logit).exp()).sum::<f32>()
}

/// The logits and the boxes, which may come in either order.
fn sorted<'a>([first, second]: [&'a Table; 2]) -> Result<(&'a Table<'a>, &'a [[f32; 4]]), String> {
    let are_boxes = |table: &Table| table.columns == 4 && are_shares(table, &table.values);
    let (logits, boxes) = if are_boxes(second) { (first, second) } else { (second, first) };
    if !are_boxes(boxes) || logits.rows != boxes.rows || logits.columns == 0 {
        return Err("it needs a table of logits, and a table with as many boxes, normalised to 0 to 1".into());
    }
    if logits.values.iter().any(|logit| logit.is_nan()) {
        return Err("a logit is NaN".into());
    }
    if logits.values.iter().all(|logit| (0.0..=1.0).contains(logit)) && logits.values.iter().any(|&logit| logit > 0.0) {
        return Err("its scores all lie from 0 to 1, so they are probabilities and not logits".into());
    }
    Ok((logits, boxes.values.as_chunks().0))
}

/// DETR itself: a softmax over the classes, of which the last is "nothing".
pub(crate) fn detr(outputs: [&Table; 2], threshold: f32, input: Option<Size>) -> Result<Vec<Detection>, String> {
    let (logits, boxes) = sorted(outputs)?;
    let last = logits.columns - 1;
    if last == 0 || in_most_rows(logits, |row| row.iter().all(|&logit| logit < 0.0) && softmax(row, row[last]) < SURE) {
        return Err("its last class is not a \"no object\" class".into());
    }
    let decode = |(logits, centre): (&[f32], &[f32; 4])| {
        let (class, best) = best_class(logits[..last].iter().copied());
        Detection::from_centre(*centre, softmax(logits, best), class)
    };
    to_pixels(logits.each_row().zip(boxes).map(decode).filter(|it| it.score > threshold).collect(), input)
}

/// RT-DETR and the like: a sigmoid for each class alone.
pub(crate) fn rtdetr(outputs: [&Table; 2], threshold: f32, input: Option<Size>) -> Result<Vec<Detection>, String> {
    let (logits, boxes) = sorted(outputs)?;
    if logits.columns > 1 && in_most_rows(logits, |row| row[row.len() - 1] > 0.0) {
        return Err("most queries choose its last class, so that class means \"no object\"".into());
    }
    let mut found = Vec::new();
    for (logits, centre) in logits.each_row().zip(boxes) {
        let scores = logits.iter().map(|logit| 1.0 / (1.0 + (-logit).exp())).enumerate();
        let likely = scores.filter(|(_, score)| *score > threshold);
        found.extend(likely.map(|(class, score)| Detection::from_centre(*centre, score, class)));
    }
    to_pixels(found, input)
}

/// Ultralytics joins RT-DETR's outputs. After the box comes a score and a class or, in older exports, each class's score.
pub(crate) fn joined(table: &Table, threshold: f32, input: Option<Size>) -> Result<Vec<Detection>, String> {
    yolo::check_table(table, table.rows, table.columns, yolo::BOX)?;
    let has_edges =
        table.rows > end2end::ENOUGH_ROWS && table.each_row().all(|row| row[0] <= row[2] && row[1] <= row[3]);
    if table.rows > end2end::MOST_ROWS || has_edges || !table.each_row().all(|row| are_shares(table, &row[..4])) {
        return Err("its rows are not queries that begin with a centre and a size, normalised to 0 to 1".into());
    }
    let (has_indices, mut found) = (end2end::has_class_indices(table), Vec::new());
    for row in table.each_row() {
        table.check_scores(if has_indices { &row[4..5] } else { &row[4..] })?;
        let (class, score) =
            if has_indices { (row[5].round() as usize, row[4]) } else { best_class(row[4..].iter().copied()) };
        found.extend(
            (score > threshold).then(|| Detection::from_centre([row[0], row[1], row[2], row[3]], score, class)),
        );
    }
    to_pixels(found, input)
}
