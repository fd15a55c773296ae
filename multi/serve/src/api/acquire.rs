//! The ways to get a request, which differ in what they do at the limit.

use super::{Model, Request, RequestOptions};
use crate::background::{Alarm, Timer};
use crate::buffers::Filling;
use crate::loading::{LoadedModel, Need};
use crate::workers::Reading;
use infermux_sched::{CandidateSet, Nanos};
use infermux_types::{Error, Result, bail, error};
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// With nothing in flight and no lease returned for this long, the application itself must be holding them all.
const STANDSTILL: Duration = Duration::from_secs(1);

fn exhausted(model: &LoadedModel) -> Error {
    let limit = model.lender.permits.limit();
    error!(Exhausted, "all {limit} requests are in use: drop finished results, or raise max_requests")
}

/// Notices when waiting for a lease has become hopeless.
struct Watch {
    released: u64,
    was_still: bool,
}

impl Watch {
    fn new(model: &LoadedModel) -> Self {
        Self { released: model.lender.permits.released(), was_still: is_still(model) }
    }

    /// Call it once every [`STANDSTILL`].
    fn check(&mut self, model: &LoadedModel) -> Result<()> {
        let earlier = std::mem::replace(self, Self::new(model));
        if earlier.was_still && self.was_still && earlier.released == self.released {
            Err(exhausted(model))
        } else {
            Ok(())
        }
    }
}

fn is_still(model: &LoadedModel) -> bool {
    // Callbacks that all wait for a lease would otherwise wait for one another.
    let callbacks_may_release = model.callbacks.are_running() && !model.callbacks.is_current_thread();
    model.dispatch.in_flight() == 0 && !callbacks_may_release
}

/// One waiting task's alarm. It has one at a time, and leaves none behind.
struct Reminder<'a> {
    timer: &'a Timer,
    alarm: Option<Alarm>,
}

impl Reminder<'_> {
    /// Returns false if the timer has stopped.
    fn set(&mut self, time: Nanos, waker: Waker) -> bool {
        self.alarm.inspect(|earlier| self.timer.cancel(*earlier));
        self.alarm = self.timer.set(time, |_| waker.wake());
        self.alarm.is_some()
    }
}

impl Drop for Reminder<'_> {
    fn drop(&mut self) {
        self.alarm.inspect(|alarm| self.timer.cancel(*alarm));
    }
}

impl Request {
    /// Waits for the device's buffers of the inputs whose shape is fixed, so that filling them need not.
    async fn await_buffers(&mut self) -> Result<()> {
        let (model, lease) = (&self.hold.model, &mut self.submission.lease);
        let (home, clock) = (lease.home, model.described().clock);
        for (index, spec) in model.described().interface().required_inputs().iter().enumerate() {
            let Some(shape) = spec.shape() else { continue };
            let need = Need { home, input: Reading::AsItIs(index), dtype: spec.dtype(), shape };
            let input = &mut lease.inputs_mut().each[index];
            if input.coming.is_some() || !model.may_hang(need, &input.lent) {
                continue;
            }
            let waiter = model.allocate_aside(need, None)?;
            let give_up_at = clock.now().saturating_add(model.patience(home).as_nanos() as Nanos);
            let mut reminder = Reminder { timer: &model.threads().timer, alarm: None };
            let ended = poll_fn(|context| match waiter.0.buffer.poll(context.waker()) {
                None if clock.now() < give_up_at && reminder.set(give_up_at, context.waker().clone()) => Poll::Pending,
                ended => Poll::Ready(ended),
            });
            match ended.await {
                Some(Some(fresh)) => (input.lent, input.filling) = (fresh, Filling::Never),
                Some(None) => {}
                None => model.warn_of_slow_allocation(home),
            }
        }
        Ok(())
    }
}

impl Model {
    /// Lends the input buffers of the device that is expected to serve it soonest.
    ///
    /// At the limit of [`max_requests`](crate::CompileOptions::max_requests) it waits for a lease to come back. If the
    /// application holds them all, it fails with `Exhausted` after a second or two, and does not deadlock.
    #[inline]
    pub fn request(&self) -> Result<Request> {
        self.acquire(CandidateSet::ALL, None)
    }

    /// As [`request`](Self::request), but kept on one device, or one family: it does not fail over to others.
    pub fn request_on(&self, device: &str) -> Result<Request> {
        self.request_with(&RequestOptions::new().device(device))
    }

    /// As [`request`](Self::request), with options. The other ways to get a request take them afterwards, through
    /// [`Request::set_options`].
    pub fn request_with(&self, options: &RequestOptions) -> Result<Request> {
        let allowed = options.device.as_deref().map(|device| self.loaded().described().find(device)).transpose()?;
        let mut request = self.acquire(allowed.unwrap_or(CandidateSet::ALL), None)?;
        request.set_options(options).map(|()| request)
    }

    /// As [`request`](Self::request), but fails with `Exhausted` at once.
    pub fn try_request(&self) -> Result<Request> {
        self.request_timeout(Duration::ZERO)
    }

    /// As [`request`](Self::request), but waits for exactly this long before it fails with `Exhausted`.
    pub fn request_timeout(&self, timeout: Duration) -> Result<Request> {
        self.acquire(CandidateSet::ALL, Some(timeout))
    }

    /// As [`request`](Self::request), but waits without blocking the thread. It works on any executor.
    ///
    /// Filling the request never blocks either: see [`RequestOptions::wait_for_memory`].
    pub async fn request_async(&self) -> Result<Request> {
        let model = self.live()?;
        if let Err(turn) = model.lender.permits.acquire() {
            model.callbacks.step_aside();
            let mut watch = Watch::new(model);
            let mut reminder = Reminder { timer: &model.threads().timer, alarm: None };
            let next_check = || model.described().clock.now() + STANDSTILL.as_nanos() as Nanos;
            let mut check_at = next_check();
            poll_fn(|context| {
                if turn.granted.poll(context.waker()).is_some() {
                    return Poll::Ready(Ok(()));
                }
                if model.described().clock.now() >= check_at {
                    watch.check(model)?;
                    check_at = next_check();
                }
                match !model.dispatch.is_retired() && reminder.set(check_at, context.waker().clone()) {
                    true => Poll::Pending,
                    false => Poll::Ready(Err(error!(Cancelled, "the model has been shut down"))),
                }
            })
            .await?;
            turn.claim();
        }
        let mut request = Request::new(model, CandidateSet::ALL);
        request.waits_for_memory = false;
        request.await_buffers().await.map(|()| request)
    }

    #[inline]
    fn acquire(&self, allowed: CandidateSet, timeout: Option<Duration>) -> Result<Request> {
        let model = self.live()?;
        if let Err(turn) = model.lender.permits.acquire() {
            if timeout != Some(Duration::ZERO) {
                model.callbacks.step_aside();
            }
            let granted_within = |time| turn.granted.wait_until(Instant::now().checked_add(time));
            match timeout {
                Some(timeout) if granted_within(timeout) => {}
                Some(_) => bail!(Exhausted, "{}", exhausted(model)),
                None => {
                    let mut watch = Watch::new(model);
                    while !granted_within(STANDSTILL) {
                        watch.check(model)?;
                    }
                }
            }
            turn.claim();
        }
        Ok(Request::new(model, allowed))
    }
}
