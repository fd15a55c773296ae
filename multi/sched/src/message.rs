//! What the scheduler is told, and what it decides.

use crate::{DeviceSet, NEVER, Nanos};

/// What is known of a device before it has compiled. Devices are numbered in order of priority.
#[derive(Clone, Copy, Debug)]
pub struct DeviceConfig {
    /// Devices with the same number share their memory. It is the number of one of them.
    pub memory_domain: usize,
    /// Devices with the same number are lost together.
    pub fault_domain: usize,
    /// When to issue a request again elsewhere; `None` works it out from the device's usual time.
    pub hang_after: Option<Nanos>,
    /// When a run that has not returned makes the device lost.
    pub timeout: Nanos,
}

/// A request's number, which the caller chooses. Numbers are small, and are reused once a request has ended.
pub type JobId = usize;

/// A request, as far as scheduling goes.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// The devices that may run it.
    pub allowed: DeviceSet,
    /// The memory domain that its inputs were lent from.
    pub home: Option<usize>,
    /// When it fails if it has not finished.
    pub deadline: Nanos,
    /// A request that is still queued, and that this one cancels and takes the place of.
    pub replaces: Option<JobId>,
}

impl Default for Job {
    fn default() -> Self {
        Self { allowed: DeviceSet::ALL, home: None, deadline: NEVER, replaces: None }
    }
}

/// One run on one slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attempt {
    /// The device.
    pub device: usize,
    /// Its slot.
    pub slot: usize,
    /// How often the device had been lost. An answer from before a loss is discarded.
    pub generation: u32,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With an answer.
    Done,
    /// The request is at fault.
    BadRequest,
    /// This device cannot do this request.
    Unsupported,
    /// The device failed this once.
    Transient,
    /// The device is gone.
    Lost,
}

/// Something that happened.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// A device has compiled, or has been rebuilt after [`Action::Rebuild`].
    Ready {
        /// The device.
        device: usize,
        /// How many slots it has.
        slots: usize,
        /// How many of those compute at once.
        units: usize,
    },
    /// A device did not compile, and never will serve; or it could not be rebuilt, and will be tried again.
    NotReady(usize),
    /// The application started a request.
    Submit(JobId, Job),
    /// A run ended.
    Finished(Attempt, Outcome),
    /// The application gave up a request.
    Cancel(JobId),
    /// The application took a device out of service, or put it back.
    Pause(usize, bool),
    /// No more requests will come. Those that no working device can finish are cancelled.
    Close,
    /// The whole process has stood still for about this long, which is not to be held against any device.
    Suspended(Nanos),
    /// [`Scheduler::wake_at`](crate::Scheduler::wake_at) has come.
    Tick,
}

/// Why a request ends with no answer from a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Its deadline passed.
    Expired,
    /// It was cancelled or replaced, or the scheduler was closed.
    Cancelled,
    /// Every device that may run it is lost.
    NoDevice,
    /// It was tried as often as a request may be, or wherever it may be.
    GaveUp,
}

/// Why a device is taken out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// It said so, or failed its probe.
    Reported,
    /// A run on it passed the time-out.
    TimedOut,
    /// It keeps failing requests that work elsewhere.
    Errors,
    /// It shares a fault domain with this device, which was lost.
    With(usize),
}

/// Something to do. Each request gets exactly one `Deliver` or `Fail`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Run a request.
    Run(JobId, Attempt),
    /// Run a scratch request, to time or to probe the device.
    Measure(Attempt),
    /// End a request with the answer, or the error, of the run that has just finished.
    Deliver(JobId),
    /// The run that has just finished failed this request. Keep its error, in case the request is given up.
    Retry(JobId),
    /// End a request without an answer. A run may still be reading its inputs.
    Fail(JobId, Failure),
    /// A run on this device is overdue.
    Overdue(usize),
    /// The device is out of service. Its slots are finished with, once they return.
    Quarantine(usize, Loss),
    /// Make new slots for a lost device, and answer with `Ready` or `NotReady`.
    Rebuild(usize),
    /// The device serves again.
    Readmit(usize),
}

/// Where a device stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Not ready yet.
    Compiling,
    /// It did not compile.
    Unavailable,
    /// It takes requests, if the policy gives it any.
    Serving,
    /// The application took it out of service.
    Paused,
    /// A run is overdue, so it gets only what no other device can take.
    Overdue,
    /// Lost, and being probed.
    Lost,
}
