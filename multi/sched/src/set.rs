//! A set of candidates, in one machine word.

use crate::ids::CandidateId;
use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

/// The most candidates that one model can have.
pub const MAX_CANDIDATES: usize = 64;

/// Some of one model's candidates.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct CandidateSet(u64);

impl CandidateSet {
    /// None of them.
    pub const EMPTY: Self = Self(0);
    /// All of them.
    pub const ALL: Self = Self(u64::MAX);

    /// One candidate.
    pub const fn only(candidate: CandidateId) -> Self {
        Self(1 << candidate.index())
    }

    /// Whether it has this candidate.
    pub const fn has(self, candidate: CandidateId) -> bool {
        self.0 >> candidate.index() & 1 == 1
    }

    /// Whether it has none.
    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// How many it has.
    pub const fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// Its candidates, lowest first.
    pub fn iter(self) -> impl Iterator<Item = CandidateId> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let candidate = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some(CandidateId::new(candidate))
        })
    }

    /// Its lowest candidate.
    pub fn first(self) -> Option<CandidateId> {
        self.iter().next()
    }

    /// A set of only that one, or an empty set.
    pub(crate) const fn only_first(self) -> Self {
        Self(self.0 & self.0.wrapping_neg())
    }

    /// Those for which `is_wanted` holds.
    pub fn filter(self, mut is_wanted: impl FnMut(CandidateId) -> bool) -> Self {
        self.iter().filter(|&id| is_wanted(id)).collect()
    }

    /// Whether the two have a candidate in common.
    pub const fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Puts a candidate in, or takes it out.
    #[inline]
    pub fn set(&mut self, candidate: CandidateId, present: bool) {
        self.0 = self.0 & !(1 << candidate.index()) | u64::from(present) << candidate.index();
    }

    /// Its part in `wanted`, or all of it if that part is empty.
    #[inline]
    pub(crate) fn prefer(self, wanted: Self) -> Self {
        if self.meets(wanted) { self & wanted } else { self }
    }
}

impl BitAnd for CandidateSet {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for CandidateSet {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for CandidateSet {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl FromIterator<Self> for CandidateSet {
    fn from_iter<I: IntoIterator<Item = Self>>(sets: I) -> Self {
        sets.into_iter().fold(Self::EMPTY, BitOr::bitor)
    }
}

impl FromIterator<CandidateId> for CandidateSet {
    fn from_iter<I: IntoIterator<Item = CandidateId>>(candidates: I) -> Self {
        candidates.into_iter().fold(Self::EMPTY, |set, candidate| set | Self::only(candidate))
    }
}

impl fmt::Debug for CandidateSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter().map(CandidateId::index)).finish()
    }
}
