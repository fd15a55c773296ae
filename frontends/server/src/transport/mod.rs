//! Connections and bodies: who may ask, and how slowly.

pub(crate) mod access;
pub(crate) mod connection;
mod traffic;
pub(crate) mod upload;
mod watchdog;

use std::time::Duration;

/// How long a client may take over a request's head, or pause in its body.
const PATIENCE: Duration = Duration::from_secs(5);
