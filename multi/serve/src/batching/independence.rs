//! Whether a model's rows really are independent, from comparing some of them with the same rows run alone.
//!
//! An input whose rows are all equal can hide a dependence, so a batch vouches only for the inputs that vary in it.
//! Each device must show it for itself, since an engine may quantise a batch as a whole.

use super::rows::{are_all_equal, row_bytes};
use crate::difference::{self, Limits, Rounding, Values};
use infermux_runtime::{Tensor, lock};
use infermux_sched::{CandidateId, Likeness};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// It is shown for an input once this many rows have agreed, among others that differed from them in that input.
const ROWS_TO_SHOW: usize = 4;
/// From then on one batch is looked at after 16, after 64 and after 256, and then one in this many.
const SPOT_CHECK_EVERY: usize = 1024;

pub(crate) struct Independence {
    is_refuted: AtomicBool,
    /// For each candidate.
    evidence: Vec<Mutex<Evidence>>,
}

#[derive(Default)]
struct Evidence {
    /// For each input. It is empty until a batch has agreed.
    rows_agreed: Vec<usize>,
    batches_since: usize,
}

impl Evidence {
    /// How many more rows must agree before a batch of these inputs can be trusted.
    fn wanting(&self, Variety(varies): &Variety) -> usize {
        let of = |(index, varies): (usize, &bool)| match self.rows_agreed.get(index) {
            Some(&agreed) if agreed >= ROWS_TO_SHOW => 0,
            agreed if !varies => agreed.is_none().into(),
            agreed => ROWS_TO_SHOW - agreed.unwrap_or(&0),
        };
        varies.iter().enumerate().map(of).max().unwrap_or(0)
    }
}

/// For each input of a batch or of a request, whether its rows differ. Finding that out may read all of them.
#[derive(Default)]
pub(crate) struct Variety(Vec<bool>);

impl Variety {
    pub(crate) fn of<'a>(inputs: impl Iterator<Item = &'a Tensor>) -> Self {
        Self(inputs.map(|input| !are_all_equal(input)).collect())
    }
}

/// How closely to look at one batch.
pub(crate) struct RowCheck {
    /// How many of its requests, or rows, to run alone.
    pub(crate) samples: usize,
    candidate: CandidateId,
    variety: Variety,
}

impl Independence {
    pub(crate) fn new(candidates: usize) -> Self {
        Self { is_refuted: false.into(), evidence: (0..candidates).map(|_| Mutex::default()).collect() }
    }

    pub(crate) fn is_refuted(&self) -> bool {
        self.is_refuted.load(SeqCst)
    }

    /// Whether these rows may be run apart. Any candidate's word will do, since the others check the batches that they get.
    pub(crate) fn allows_splitting(&self, variety: &Variety) -> bool {
        !self.is_refuted() && self.evidence.iter().any(|evidence| lock(evidence).wanting(variety) == 0)
    }

    pub(crate) fn row_check(&self, candidate: CandidateId, variety: Variety) -> Option<RowCheck> {
        let mut evidence = lock(&self.evidence[candidate]);
        let samples = match evidence.wanting(&variety) {
            _ if self.is_refuted() => return None,
            0 => {
                evidence.batches_since += 1;
                let count = evidence.batches_since;
                (matches!(count, 16 | 64 | 256) || count.is_multiple_of(SPOT_CHECK_EVERY)).then_some(1)?
            }
            // One row may be the very one that sets a batch's scale.
            wanting => wanting.max(2),
        };
        Some(RowCheck { candidate, samples, variety })
    }

    pub(crate) fn confirm(&self, row_check: &RowCheck, samples: usize) {
        let rows_agreed = &mut lock(&self.evidence[row_check.candidate]).rows_agreed;
        rows_agreed.resize(row_check.variety.0.len(), 0);
        for (agreed, _) in rows_agreed.iter_mut().zip(&row_check.variety.0).filter(|(_, varies)| **varies) {
            *agreed += samples;
        }
    }

    /// Returns whether that is news, of which the caller must [`warn`](super::warn).
    #[must_use]
    pub(crate) fn refute(&self) -> bool {
        !self.is_refuted.swap(true, SeqCst)
    }
}

/// How an output of rows that ran alone differs from the same rows of a batch, if it does.
pub(crate) fn compare(alone: &Tensor, batch: &Tensor, rows: Range<usize>, precision: Rounding) -> Option<String> {
    if alone.shape().first() != Some(&rows.len()) || alone.shape()[1..] != batch.shape()[1..] {
        return Some(format!("has shape {:?} when run alone, but {:?} in a batch", alone.shape(), batch.shape()));
    }
    let together = Values { bytes: row_bytes(batch, rows), ..Values::of(alone) };
    let found = difference::compare(together, Values::of(alone), 0.0, Limits::of_one_engine(precision));
    (found.likeness != Likeness::Same).then(|| match found.difference {
        share if share.is_finite() => format!("changes by {share:.1e} of its size when the request runs in a batch"),
        _ => "changes when the request runs in a batch".into(),
    })
}
