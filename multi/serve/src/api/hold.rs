use crate::loading::LoadedModel;
use infermux_sched::CandidateId;
use std::sync::Arc;

/// A request's hold on its model. It does not keep the model open.
pub(super) struct Hold {
    pub(super) model: Arc<LoadedModel>,
    /// The scheduler is counting a lease as on its way there.
    pub(super) lent_from: Option<CandidateId>,
}

impl Drop for Hold {
    #[inline]
    fn drop(&mut self) {
        if self.model.described().process.forked() {
            std::mem::forget(self.model.clone());
        } else if let Some(home) = self.lent_from {
            self.model.dispatch.unlend(home);
        }
    }
}
