//! One type for each kind of thing that is known by number.

use std::ops::{Index, IndexMut};

slotmap::new_key_type! {
    /// A model of the machine.
    pub struct ModelId;
    /// A request of one model. It names no other request after this one has ended.
    pub struct RequestId;
}

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl $name {
            /// They are counted from 0.
            #[inline]
            pub const fn new(index: usize) -> Self {
                Self(index as u32)
            }

            /// Its number.
            #[inline]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

numbers! {
    /// A candidate of one model.
    CandidateId,
    /// A device of the machine. One that runs in a child process is another than the same in this process.
    DeviceId,
    /// A fault domain: the devices that are lost together.
    DomainId,
    /// A memory domain, among one model's: the devices that can use one another's blobs.
    MemoryId,
    /// What the devices that are engines on one piece of hardware take turns on.
    HardwareId,
}

impl CandidateId {
    /// Those of a list of this length.
    pub fn first(count: usize) -> impl Iterator<Item = Self> + Clone {
        (0..count).map(Self::new)
    }
}

macro_rules! index_by_candidate {
    ($($list:ty),*) => {$(
        impl<T> Index<CandidateId> for $list {
            type Output = T;

            #[inline]
            fn index(&self, candidate: CandidateId) -> &T {
                &self[candidate.index()]
            }
        }

        impl<T> IndexMut<CandidateId> for $list {
            #[inline]
            fn index_mut(&mut self, candidate: CandidateId) -> &mut T {
                &mut self[candidate.index()]
            }
        }
    )*};
}

index_by_candidate!([T], Vec<T>);

/// The requests of one run. Most runs have one, which needs no allocation.
pub(crate) type RequestIds = smallvec::SmallVec<[RequestId; 1]>;
