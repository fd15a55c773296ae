//! The child process of one isolated fault domain, which every model that isolates that domain shares.

use infermux_runtime::{Isolator, lock};
use std::sync::Mutex;

pub(crate) struct Supervisor {
    pub(crate) isolator: Isolator,
    /// The id of a child that must be replaced, if it is still there.
    faulty_child: Mutex<Option<u32>>,
}

impl Supervisor {
    pub(crate) fn new(isolator: Isolator) -> Self {
        Self { isolator, faulty_child: Mutex::default() }
    }

    pub(crate) fn condemn(&self, child: Option<u32>) {
        *lock(&self.faulty_child) = child;
    }

    /// Ends a condemned child, so that the next compile starts another, unless some model is using it again.
    pub(crate) fn replace_faulty_child(&self, is_in_use: impl FnOnce() -> bool) {
        self.isolator.kill_if(|child| !is_in_use() && lock(&self.faulty_child).take_if(|id| *id == child).is_some());
    }
}
