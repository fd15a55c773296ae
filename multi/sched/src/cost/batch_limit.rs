//! How large one candidate's batches may be.

/// One full batch in so many is twice as large, since whatever ruled that size out may have been a hiccup. Each failure
/// makes that four times as rare, up to a limit. Both were tuned on `profiles/three-gpus-bert.toml`.
const TRY_LARGER_EVERY: u32 = 8;
const MOST_FAILURES: u32 = 4;
/// In elements, so that gathering never takes much memory, however cheap the rows.
const LARGEST: f64 = (16 << 20) as f64;

#[derive(Debug, Default)]
pub(crate) struct BatchLimit {
    /// What its times say.
    best: f64,
    /// Set once a size has failed that was larger than any to succeed: an engine's range, or its memory, may end there.
    ceiling: Option<f64>,
    failures: u32,
    largest_success: f64,
    full_batches: u32,
}

impl BatchLimit {
    /// The largest run that has succeeded.
    pub(crate) fn largest_success(&self) -> f64 {
        self.largest_success
    }

    pub(crate) fn usual(&self) -> f64 {
        self.best.min(self.ceiling.unwrap_or(LARGEST)).min(LARGEST)
    }

    /// For the next batch.
    pub(crate) fn next(&self) -> f64 {
        let every = TRY_LARGER_EVERY << (2 * self.failures);
        let factor = if self.full_batches % every == every - 1 { 2.0 } else { 1.0 };
        (factor * self.usual()).min(LARGEST)
    }

    pub(super) fn started(&mut self, size: f64) {
        self.full_batches = self.full_batches.wrapping_add(u32::from(1.5 * size > self.usual()));
    }

    pub(super) fn succeeded(&mut self, size: f64, best: f64) {
        self.best = best;
        self.largest_success = self.largest_success.max(size);
        if self.ceiling.take_if(|ceiling| size > *ceiling).is_some() {
            self.failures = 0;
        }
    }

    pub(super) fn failed(&mut self, size: f64) {
        if size > self.largest_success {
            self.ceiling = Some(self.largest_success.max(size / 2.0).min(self.ceiling.unwrap_or(LARGEST)));
            self.failures = (self.failures + 1).min(MOST_FAILURES);
        }
    }
}
