//! What the routes do, whichever protocol asked.

mod describe;
mod infer;
mod metrics;

use crate::budget::Budget;
use crate::refusal::{Reason, Result, refuse};
use crate::repository::Repository;
use crate::settings::Settings;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use tokio::sync::watch;

pub(crate) struct Service {
    pub(crate) settings: Arc<Settings>,
    pub(crate) repository: Arc<Repository>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) stopping: watch::Sender<bool>,
    errors: [AtomicU64; Reason::ALL.len()],
}

impl Service {
    pub(crate) fn new(core: infermux::Core, settings: Settings) -> Result<Arc<Self>, String> {
        let settings = Arc::new(settings);
        Ok(Arc::new(Self {
            repository: Repository::new(core, settings.clone())?,
            budget: Budget::new(settings.max_request_bytes),
            stopping: watch::Sender::new(false),
            errors: Default::default(),
            settings,
        }))
    }

    /// For each error that is sent to a client.
    pub(crate) fn count_error(&self, reason: Reason) {
        self.errors[reason as usize].fetch_add(1, Relaxed);
    }

    /// Triton lets a client send a configuration and files with this, which would let it run any model here.
    pub(crate) async fn load(&self, name: &str, parameter: Option<&str>) -> Result<()> {
        if let Some(key) = parameter {
            refuse!(
                BadRequest,
                "models are loaded only from the server's own files, so a load takes no parameter {key:?}"
            );
        }
        self.repository.load(name).await
    }
}
