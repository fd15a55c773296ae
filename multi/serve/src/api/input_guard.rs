use super::Request;
use crate::buffers::Lease;
use std::fmt;
use std::sync::{Arc, OnceLock};

/// While it lives, a request's lent buffers are neither freed nor lent again, and they count towards the limit on
/// requests. It is for a binding that hands their addresses to a language with no borrow checker.
#[derive(Clone)]
pub struct InputGuard(#[allow(dead_code, reason = "kept to be dropped")] Arc<OnceLock<Lease>>);

impl Request {
    /// An [`InputGuard`], which may outlive the request and its result. Asking for an input in another shape may still
    /// move that input's buffer.
    pub fn guard_inputs(&mut self) -> InputGuard {
        InputGuard(self.submission.lease.guard.get_or_insert_default().clone())
    }
}

impl fmt::Debug for InputGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("InputGuard")
    }
}
