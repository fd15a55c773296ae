//! Compares the outputs of a model that ranks or picks rows, as a detector does with `TopK` or NMS. In another
//! precision, rows with nearly equal scores change places, and a few at the end of the list come or go.
//!
//! A row runs across the outputs: a detector's score, label and box belong together.

use super::{Limits, Values};
use infermux_types::DType;

/// Each row may be tried against every other.
const MOST_ROWS: usize = 1024;
const MOST_ELEMENTS: usize = 1 << 20;
/// The share of the rows that may have no partner is this many times the limit, and at most a quarter.
const LACKING_PER_LIMIT: f64 = 5.0;
const MOST_LACKING: f64 = 0.25;
/// Among a hundred boxes, one is nearly always within a quarter of any other.
const BOX_WIDTHS: std::ops::RangeInclusive<usize> = 2..=16;
const LIMIT_FOR_BOXES: f64 = 0.1;

/// One output's part in the rows of both answers. In each pair, ours comes first.
struct Columns {
    output: usize,
    numbers: [Vec<f64>; 2],
    width: usize,
    limit: f64,
    /// The norm that a row of the reference typically has.
    size: f64,
}

/// Two answers as lists of rows.
pub(super) struct Table {
    rows: [usize; 2],
    columns: Vec<Columns>,
    may_lack: f64,
}

impl Columns {
    /// If its first dimensions make so many rows.
    fn of(output: usize, pair: [Values; 2], rows: [usize; 2], limits: Limits) -> Option<Self> {
        let splits_at = |axis: usize| {
            (0..2).all(|side| pair[side].shape[..axis].iter().product::<usize>() == rows[side])
                && pair[0].shape[axis..] == pair[1].shape[axis..]
        };
        let is_small = pair.iter().all(|values| values.count() <= MOST_ELEMENTS);
        let axis = (1..=pair[1].shape.len()).find(|&axis| is_small && splits_at(axis))?;
        let width = pair[1].shape[axis..].iter().product();
        let limit = match limits.share(pair[1].dtype) {
            _ if pair[1].dtype == DType::I64 => 0.0,
            limit if BOX_WIDTHS.contains(&width) => limit.min(LIMIT_FOR_BOXES),
            limit => limit,
        };
        let numbers = [pair[0].numbers()?.collect(), pair[1].numbers()?.collect()];
        let size = (pair[1].size() * (width as f64).sqrt()).max(f64::MIN_POSITIVE);
        Some(Self { output, numbers, width, limit, size })
    }

    fn distance(&self, ours: usize, theirs: usize) -> Option<f64> {
        let row = |side: usize, index: usize| &self.numbers[side][index * self.width..][..self.width];
        let squares: f64 = row(0, ours).iter().zip(row(1, theirs)).map(|(a, b)| (a - b).powi(2)).sum();
        Some(squares.sqrt() / self.size).filter(|distance| *distance <= self.limit)
    }

    /// Whether one of its columns falls from row to row in both answers, as scores do.
    fn has_ranking(&self) -> bool {
        let falls = |numbers: &Vec<f64>, column: usize| {
            let values = || numbers.iter().skip(column).step_by(self.width);
            values().is_sorted_by(|a, b| a >= b) && values().next() > values().next_back()
        };
        (0..self.width).any(|column| self.numbers.iter().all(|numbers| falls(numbers, column)))
    }
}

impl Table {
    /// The ways to read two answers as lists of picked rows, among which one output that differs has its part.
    pub(super) fn readings(outputs: &[[Values; 2]], differing: usize, limits: Limits) -> Vec<Self> {
        let pair = outputs[differing];
        // There may be a batch dimension before the rows'.
        let axes = (0..pair[1].shape.len()).filter(|&axis| pair.iter().any(|values| values.shape[axis] != 1)).take(2);
        let table = |axis: usize| {
            let rows = pair.map(|values| values.shape[..=axis].iter().product::<usize>());
            let columns =
                outputs.iter().enumerate().filter_map(|(index, &pair)| Columns::of(index, pair, rows, limits));
            let may_lack = (LACKING_PER_LIMIT * limits.floats).min(MOST_LACKING);
            (rows[0].max(rows[1]) <= MOST_ROWS).then(|| Self { rows, columns: columns.collect(), may_lack })
        };
        let is_picked = |table: &Self| {
            // Any two lists of scores have much the same numbers, so those alone show nothing.
            let has_substance =
                table.columns.iter().map(|it| it.width).sum::<usize>() > 1 || pair[1].dtype == DType::I64;
            let is_ranked = limits.picks.unwrap_or_else(|| table.columns.iter().any(Columns::has_ranking));
            table.has(differing) && (table.rows[0] != table.rows[1] || has_substance && is_ranked)
        };
        axes.filter(|_| limits.picks != Some(false)).filter_map(table).filter(is_picked).collect()
    }

    pub(super) fn has(&self, output: usize) -> bool {
        self.columns.iter().any(|columns| columns.output == output)
    }

    /// The largest difference between a row and its partner, if nearly every row has a partner of its own.
    pub(super) fn difference(&self) -> Option<f64> {
        let distance = |ours, theirs| {
            self.columns.iter().try_fold(0.0, |most: f64, columns| Some(most.max(columns.distance(ours, theirs)?)))
        };
        let mut single = Vec::from_iter(0..self.rows[1]);
        let mut distances = Vec::new();
        for ours in 0..self.rows[0] {
            let near = single.iter().enumerate().filter_map(|(place, &theirs)| Some((place, distance(ours, theirs)?)));
            if let Some((place, distance)) = near.min_by(|a, b| a.1.total_cmp(&b.1)) {
                single.remove(place);
                distances.push(distance);
            }
        }
        let most = self.rows[0].max(self.rows[1]);
        // An object near the threshold may be the only one.
        let may_lack = ((self.may_lack * most as f64) as usize).max(usize::from(self.rows[0] != self.rows[1]));
        (most - distances.len() <= may_lack).then(|| distances.into_iter().fold(0.0, f64::max))
    }
}
