use super::hold::Hold;
use super::{Answer, Completed, Failed};
use crate::buffers::Ending;
use crate::setup::Description;
use crate::sync::Completion;
use infermux_runtime::spin::SHORT;
use infermux_sched::RequestId;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

#[inline]
fn answer_of(ending: Ending) -> Answer {
    ending.map(Completed).map_err(Failed)
}

/// A request in flight. Wait for it, await it on any executor, or give it a callback.
///
/// Dropping it lets the request run on, and discards the result.
///
/// ```no_run
/// # use infermux_multi as infermux;
/// # fn f(request: infermux::Request) -> infermux_types::Result<()> {
/// request.start().on_done(|answer| match answer {
///     Ok(done) => println!("answered by {}", done.device()),
///     Err(failed) => eprintln!("{failed}"),
/// });
/// # Ok(()) }
/// ```
pub struct Pending {
    hold: Hold,
    pub(super) id: Option<RequestId>,
    /// `None` once the result has been taken, or left to a callback.
    completion: Option<Arc<Completion<Ending>>>,
}

impl Pending {
    pub(super) fn new(hold: Hold, id: Option<RequestId>, completion: Arc<Completion<Ending>>) -> Self {
        Self { hold, id, completion: Some(completion) }
    }

    #[inline]
    fn model(&self) -> &Description {
        self.hold.model.described()
    }

    #[inline]
    fn completion(&self) -> Result<&Completion<Ending>, Failed> {
        self.model().process.check()?;
        Ok(self.completion.as_deref().expect("a Pending has no second result to give"))
    }

    /// Blocks until it has ended.
    #[inline]
    pub fn wait(mut self) -> Answer {
        let completion = self.completion()?;
        let answer = completion.take().unwrap_or_else(|| self.spin(completion, || completion.wait()));
        self.completion = None;
        answer_of(answer)
    }

    /// Blocks for at most `timeout`, and returns whether it has ended, so that [`wait`](Self::wait) will not block.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        let Ok(completion) = self.completion() else { return true };
        let block = || completion.wait_until(Instant::now().checked_add(timeout));
        completion.is_complete() || if timeout > SHORT { self.spin(completion, block) } else { block() }
    }

    #[inline(never)]
    fn spin<T>(&self, completion: &Completion<Ending>, block: impl FnOnce() -> T) -> T {
        self.hold.model.dispatch.outlets.context.spinner.wait(|| completion.is_complete(), block)
    }

    /// Whether it has ended.
    pub fn is_done(&self) -> bool {
        self.wait_timeout(Duration::ZERO)
    }

    /// Calls `callback` once it has ended, on a thread that no device needs. So a callback may be slow, and may start
    /// or wait for other requests. Up to 64 of a model's callbacks run at once, not counting those that have had to
    /// wait for one of its leases.
    pub fn on_done(mut self, callback: impl FnOnce(Answer) + Send + 'static) {
        match self.completion() {
            Err(forked) => return callback(Err(forked)),
            Ok(completion) => {
                let callbacks = self.hold.model.callbacks.clone();
                let pass_on = move |ending| callbacks.call(move || callback(answer_of(ending)));
                if let Some((pass_on, ending)) = completion.call_back(Box::new(pass_on)) {
                    pass_on(ending);
                }
            }
        }
        self.completion = None;
    }

    /// Ends it with `Cancelled` at once, unless it has already ended. If it is still queued, it never runs.
    pub fn cancel(&self) {
        if let Some(id) = self.id.filter(|_| !self.model().process.forked()) {
            self.hold.model.dispatch.cancel(id);
        }
    }
}

impl Future for Pending {
    type Output = Answer;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Answer> {
        let Some(answer) = self.completion()?.poll(context.waker()) else { return Poll::Pending };
        self.completion = None;
        Poll::Ready(answer_of(answer))
    }
}

impl Drop for Pending {
    #[inline]
    fn drop(&mut self) {
        match self.completion.take() {
            completion if self.model().process.forked() => std::mem::forget(completion),
            Some(completion) => completion.detach(),
            None => {}
        }
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pending({})", self.model().interface().name)
    }
}
