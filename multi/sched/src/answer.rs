//! What the scheduler knows of answers. It holds them as handles, and is told how they compare.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A copy of a request and of one device's answer to it, in whatever form the scheduler's owner likes.
#[derive(Clone, Debug)]
pub struct Answer {
    contents: Arc<dyn Any + Send + Sync>,
    serial: u64,
}

impl Answer {
    /// The contents are dropped when the scheduler has no more use for them.
    pub fn new(contents: impl Any + Send + Sync) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self { contents: Arc::new(contents), serial: MADE.fetch_add(1, Relaxed) }
    }

    /// What it was made of. It panics if that was not a `T`.
    pub fn contents<T: Any>(&self) -> &T {
        self.contents.downcast_ref().expect("a scheduler's answers are all of one type")
    }

    /// A newer answer has a higher one.
    pub(crate) fn serial(&self) -> u64 {
        self.serial
    }
}

impl PartialEq for Answer {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

/// Why a real run keeps its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// For unverified candidates to match. Noise should take the place of blank inputs.
    AsReference,
    /// The same, for an approximation. That is judged on real requests, whatever the answer is.
    ForProof,
    /// For a trusted candidate to run too.
    ForAudit,
}

/// Names a check: one run of a kept request, whose answer is compared with kept answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckId(pub(crate) u64);

/// Whether two answers count as the same. A later one is worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// They differ by no more than their devices may.
    Same,
    /// They differ only in what the model has picked, such as a class or a box. A near tie would explain that once.
    Doubtful,
    /// One of them is wrong.
    Different,
}

/// How one answer differs from another.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    /// As a share of the output's size, in the output where that is largest.
    pub difference: f64,
    /// What that amounts to.
    pub likeness: Likeness,
}

/// One of the application's requests, on which an approximation can be judged.
#[derive(Clone, Copy, Debug)]
pub struct RealRequest {
    /// Equal for equal inputs.
    pub identity: u64,
    /// Whether a quantiser takes its scales from it. A match on it then says little, though a difference still counts.
    pub has_calibrated: bool,
}

/// What came of a run that was to keep its answer, or of a check.
#[derive(Clone, Debug)]
pub struct Report {
    /// The run's own.
    pub answer: Answer,
    /// Whether its inputs or its outputs are one repeated value, on which devices that differ may still agree.
    pub is_blank: bool,
    /// `None` if its inputs are made up, or are only a part of a request.
    pub request: Option<RealRequest>,
    /// For a check, one for each answer that it was to be compared with.
    pub comparisons: Vec<Comparison>,
}

/// What a run does for the verifier.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Duty {
    Keep { shape: u64, why: Keep },
    Check(CheckId),
}
