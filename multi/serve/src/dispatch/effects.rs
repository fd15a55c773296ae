//! What must wait until the lock is released, because it can block or run the application's code.

use super::records::{Outlets, RequestRecord};
use crate::background::{Counted, MustNotWait};
use crate::buffers::Lease;
use crate::workers::{Task, Worker};
use infermux_sched::MemberId;
use infermux_types::Error;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Effects {
    /// Most events start one run at most, and so allocate nothing.
    pub(super) post: Option<(Arc<Worker>, Task)>,
    more_posts: Vec<(Arc<Worker>, Task)>,
    /// The request that the run which has just finished answers.
    pub(super) answered: Option<Lease>,
    pub(super) rare: Vec<Rare>,
}

pub(super) enum Rare {
    /// It is counted, since its model may be closing, and this may be no thread of that model's.
    Fail {
        request: Box<RequestRecord>,
        error: Error,
        counted: Counted,
    },
    Retire {
        workers: Vec<Arc<Worker>>,
    },
    Rebuild {
        outlets: Arc<Outlets>,
        member: MemberId,
    },
    Publish {
        outlets: Arc<Outlets>,
    },
}

impl Effects {
    #[inline(always)]
    pub(super) fn push_post(&mut self, worker: Arc<Worker>, task: Task) {
        match self.post {
            None => self.post = Some((worker, task)),
            Some(_) => self.more_posts.push((worker, task)),
        }
    }

    /// Comes first, so that no device waits while an answer is handed over.
    #[inline(always)]
    pub(super) fn post_tasks(&mut self) {
        if let Some((worker, task)) = self.post.take() {
            worker.post(task);
        }
        if !self.more_posts.is_empty() {
            self.more_posts.drain(..).for_each(|(worker, task)| worker.post(task));
        }
    }

    #[inline(always)]
    pub(super) fn carry_out(&mut self) {
        self.post_tasks();
        if !self.rare.is_empty() {
            carry_out_rare(std::mem::take(&mut self.rare));
        }
    }
}

#[cold]
fn carry_out_rare(effects: Vec<Rare>) {
    let _must_not_wait = MustNotWait::begin();
    for effect in effects {
        match effect {
            Rare::Fail { request, error, counted } => {
                request.submission.lease.fail(error, request.attempts);
                drop(counted);
            }
            Rare::Retire { workers } => workers.iter().for_each(Worker::retire),
            Rare::Rebuild { outlets, member } => (outlets.rebuild)(member),
            Rare::Publish { outlets } => outlets.events.publish(),
        }
    }
}
