use crate::CandidateId;
use std::fmt;
use std::ops::{BitAnd, BitOr, Sub};

/// The most devices in one list.
pub const MAX_CANDIDATES: usize = 64;

/// Some of one model's candidates.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct CandidateSet(pub(crate) u64);

impl CandidateSet {
    /// None of them.
    pub const EMPTY: Self = Self(0);
    /// All of them.
    pub const ALL: Self = Self(u64::MAX);

    /// One device.
    pub const fn only(candidate: CandidateId) -> Self {
        Self(1 << candidate.index())
    }

    /// Whether it has this device.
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

    /// Its devices, lowest first.
    pub fn iter(self) -> impl Iterator<Item = CandidateId> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let candidate = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
            rest &= rest - 1;
            Some(CandidateId::new(candidate))
        })
    }

    /// Its lowest device alone, or none.
    pub(crate) const fn first(self) -> Self {
        Self(self.0 & self.0.wrapping_neg())
    }

    /// Puts a device in, or takes it out.
    #[inline]
    pub fn set(&mut self, candidate: CandidateId, present: bool) {
        self.0 = self.0 & !(1 << candidate.index()) | u64::from(present) << candidate.index();
    }

    /// Its part in `wanted`, or all of it if that part is empty.
    #[inline]
    pub(crate) fn prefer(self, wanted: Self) -> Self {
        if (self & wanted).is_empty() { self } else { self & wanted }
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
