//! What the scheduler is told, and what it decides.

use crate::answer::{CheckId, Keep, Report};
use crate::ids::{CandidateId, ModelId, RequestId};
use crate::set::CandidateSet;
use crate::time::{NEVER, Nanos};

/// How to choose among the candidates that serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyKind {
    /// By measured speed, leaving out devices that do not help.
    Adaptive {
        /// Never hold a request longer than it must be held, even to finish more of them.
        for_latency: bool,
    },
    /// The first device in the list that has a free slot.
    Priority,
    /// Each device in turn, waiting for it if need be.
    RoundRobin,
}

/// A model's standing among those that share its hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Priority {
    Low,
    #[default]
    Medium,
    High,
}

/// A request, as far as scheduling goes.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The candidates that may run it.
    pub allowed: CandidateSet,
    /// Whether the application named those candidates. It then gets their answer even if they are left out.
    pub is_pinned: bool,
    /// A candidate of the memory domain that its inputs were lent from.
    pub home: Option<CandidateId>,
    /// When it fails if it has not finished.
    pub deadline: Nanos,
    /// A request that is still queued, and that this one cancels and takes the place of.
    pub replaces: Option<RequestId>,
    /// The elements of its largest input. The time that it takes is learnt as a function of this.
    pub size: u64,
    /// Equal for the requests whose inputs' shapes are.
    pub shape: u64,
    /// Set if it may be joined to others.
    pub rows: Option<Rows>,
    /// Whether it may run on two devices at once, without a fault.
    pub may_hedge: bool,
    /// The next event brings another part of the same request, so nothing is to start yet.
    pub has_more_parts: bool,
}

/// The first dimension of a request's inputs.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// How many there are.
    pub count: u32,
    /// Equal for the requests whose other dimensions are.
    pub shape: u64,
}

/// How a candidate runs several requests at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Joining {
    /// It does not.
    #[default]
    Never,
    /// Its hardware has this many places, each for any one request.
    Places(usize),
    /// Their rows are gathered into one tensor.
    Rows,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            allowed: CandidateSet::ALL,
            is_pinned: false,
            home: None,
            deadline: NEVER,
            replaces: None,
            size: 1,
            shape: 0,
            rows: None,
            may_hedge: true,
            has_more_parts: false,
        }
    }
}

/// One run on one slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunId {
    /// Where it runs.
    pub candidate: CandidateId,
    /// The slot there.
    pub slot: usize,
    /// How often the candidate had been lost. An answer from before a loss is discarded.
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
    /// It was told to stop.
    Stopped,
}

/// What only the worker knows of a run that has ended.
#[derive(Clone, Debug, Default)]
pub struct Details {
    /// The size of a scratch request or of a check, if the model's sizes can vary.
    pub size: Option<u64>,
    /// The time that went on other things than the run, such as copying and comparing answers.
    pub excused: Nanos,
    /// What came of an [`Action::Keep`] or an [`Action::Check`].
    pub report: Option<Report>,
}

/// Something that happened to one model.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each field is named for its type")]
pub enum Event {
    /// A candidate has compiled, or has been rebuilt after [`Action::Rebuild`]. `units` of its slots compute at once.
    Ready { candidate: CandidateId, slots: usize, units: usize, joining: Joining, took: Nanos },
    /// A candidate was not compiled for its trial, though it might be at another time.
    Skipped { candidate: CandidateId },
    /// A candidate did not compile, and never will serve; or it could not be rebuilt, and will be tried again.
    NotReady { candidate: CandidateId },
    /// A candidate that did not compile was only lost at the time, and is to be probed until it returns.
    Await { candidate: CandidateId },
    /// The application started a request.
    Submit { id: RequestId, request: Request },
    /// A run ended.
    Finished { run: RunId, outcome: Outcome, details: Details },
    /// An [`Action::Consult`] has ended, and took this long. There is no report if it could not be done.
    Consulted { check: CheckId, time: Nanos, report: Option<Report> },
    /// The application gave up a request.
    Cancel { id: RequestId },
    /// The application took a candidate out of service.
    Pause { candidate: CandidateId },
    /// It put one back.
    Resume { candidate: CandidateId },
    /// The application wants to know of each candidate whether it can run the model.
    CompileAll,
    /// The application wants each race run afresh and at once, and will send so many different requests in turn.
    /// [`Model::set_pace`](crate::Model::set_pace) ends that.
    Tune { samples: usize },
    /// No more requests will come. Those that no working device can finish are cancelled.
    Close,
    /// Every request has ended and every slot has been given up, so the other models need no longer reckon with it.
    Retire,
}

/// Why a request ends with no answer from a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Its deadline passed.
    Expired,
    /// It was cancelled or replaced, or the model was closed.
    Cancelled,
    /// Every device that may run it is lost.
    NoDevice,
    /// It was tried as often as a request may be, or wherever it may be.
    GaveUp,
}

/// Why a candidate is taken out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each field is named for its type")]
pub enum Loss {
    /// It said so, or failed its probe.
    Reported,
    /// A run on it passed the time-out.
    TimedOut,
    /// It keeps failing requests that work elsewhere.
    Errors,
    /// It shares a fault domain with this candidate, of the same model or another, which was lost.
    With { model: ModelId, candidate: CandidateId },
}

/// Something to do for one model. Each request gets exactly one `Deliver` or `Fail`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each field is named for its type")]
pub enum Action {
    /// Run a request.
    Run { id: RequestId, run: RunId },
    /// Add a request to the run of the action before.
    Join { id: RequestId },
    /// The request's latest run is not to count as an attempt: its batch failed, or it is being hedged.
    Refund { id: RequestId },
    /// Run a scratch request, to time or to probe the device.
    Measure { run: RunId },
    /// Have the run of the actions before copy its first request and the answer to it, for a [`Report`].
    Keep { why: Keep },
    /// Run the request of [`Model::answers_for`](crate::Model::answers_for), and report how the answers compare.
    Check { run: RunId, check: CheckId },
    /// The same on the processor, whether or not that is a candidate. Answer with `Consulted`, even if it cannot be done.
    Consult { check: CheckId },
    /// The candidate's answers differ from the reference's, so it gets no more requests. The reference is the candidate
    /// itself if its answers have changed, and `None` for the processor.
    LeaveOut { candidate: CandidateId, reference: Option<CandidateId> },
    /// A candidate that was left out has passed its probes.
    TakeBack { candidate: CandidateId },
    /// No request is waiting for this run any more. Stop it if the engine can, and then it ends as `Stopped`.
    Stop { run: RunId },
    /// Compile a candidate that was asleep, for the shapes of request `like` if there is one. Answer with `Ready` or
    /// `NotReady`. If it `is_trial`, no request needs it, and the answer may be `Skipped`.
    Compile { candidate: CandidateId, like: Option<RequestId>, is_trial: bool },
    /// Let go of a candidate's slots and its compiled model. It has no runs.
    Release { candidate: CandidateId },
    /// Keep the [`Progress`](crate::Progress) of the race on this candidate's hardware, for later processes.
    Save { candidate: CandidateId },
    /// End a request with the answer, or the error, of the run that has just finished.
    Deliver { id: RequestId },
    /// The run that has just finished failed this request. Keep its error, in case the request is given up.
    Retry { id: RequestId },
    /// End a request without an answer. A run may still be reading its inputs.
    Fail { id: RequestId, failure: Failure },
    /// A run on this candidate is overdue.
    Overdue { candidate: CandidateId },
    /// The candidate is out of service. Its slots are finished with, once they return.
    Quarantine { candidate: CandidateId, loss: Loss },
    /// Make new slots for a lost candidate, and answer with `Ready` or `NotReady`.
    Rebuild { candidate: CandidateId },
    /// The candidate serves again.
    Readmit { candidate: CandidateId },
}

/// What to do, and for which model, in order.
pub type Actions = Vec<(ModelId, Action)>;

/// Where a candidate stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Not ready yet.
    Compiling,
    /// A standby with nothing compiled.
    Asleep,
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

/// Where a version stands among those on its hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Verdict {
    Undecided,
    Won,
    Lost,
    Differs,
}

/// How a version has done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Showing {
    /// `None` if it has no competitors, and nothing to prove.
    pub verdict: Option<Verdict>,
    /// Requests a second, with its best settings.
    pub rate: Option<f64>,
    /// The largest that its checks have found.
    pub difference: Option<f64>,
}
