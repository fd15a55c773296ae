use super::{Mutex, MutexGuard, lock};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

/// A lock that can be joined to another. From then on, taking either takes the same one.
pub(crate) struct Joinable<T> {
    /// `None` once it has been joined to `joined_to`.
    value: Mutex<Option<T>>,
    joined_to: OnceLock<Arc<Self>>,
}

pub(crate) struct Guard<'a, T>(MutexGuard<'a, Option<T>>);

impl<T> Joinable<T> {
    pub(crate) fn new(value: T) -> Arc<Self> {
        Arc::new(Self { value: Mutex::new(Some(value)), joined_to: OnceLock::new() })
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        let mut this = self;
        loop {
            let value = lock(&this.value);
            if value.is_some() {
                return Guard(value);
            }
            this = this.joined_to.get().expect("it is set before the value is taken");
        }
    }

    /// The one that holds the value.
    pub(crate) fn root(self: &Arc<Self>) -> &Arc<Self> {
        self.joined_to.get().map_or(self, Self::root)
    }

    /// Moves the other's value into this one's. The caller sees to it that no two joins overlap.
    pub(crate) fn join(self: &Arc<Self>, other: &Arc<Self>, absorb: impl FnOnce(&mut T, T)) {
        let root = self.root();
        let other = other.root();
        if !Arc::ptr_eq(root, other) {
            let mut ours = root.lock();
            let mut theirs = lock(&other.value);
            other.joined_to.get_or_init(|| root.clone());
            absorb(&mut ours, theirs.take().expect("a root holds a value"));
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.as_ref().expect("checked when it was locked")
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("checked when it was locked")
    }
}
