use super::histogram::Buckets;
use infermux_types::{Error, ErrorKind, Phases, Precision};
use std::fmt;
use std::time::Duration;

/// A model's counts and health, since it was compiled. Each started request is in exactly one of `completed`,
/// `failed`, `expired`, `cancelled` and `in_flight`.
///
/// ```no_run
/// # use infermux_multi as infermux;
/// # fn f(model: infermux::Model) -> infermux_types::Result<()> {
/// for device in model.stats()?.devices {
///     println!("{} is {}, and has answered {}", device.name, device.state, device.completed);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The model's name.
    pub model: String,
    /// Requests that were answered. The devices' own counts add up to this.
    pub completed: u64,
    /// Requests that ended with an error, apart from the next two kinds.
    pub failed: u64,
    /// Requests whose deadline passed.
    pub expired: u64,
    /// Requests that were cancelled, or replaced in a stream.
    pub cancelled: u64,
    /// Requests that have not ended.
    pub in_flight: u64,
    /// Requests that were run more than once.
    pub retried: u64,
    /// Bytes copied or converted between the application's memory and devices' buffers.
    pub copied_bytes: u64,
    /// The time from start to answer that half of the completed requests kept within, to 2%.
    pub latency_p50: Option<Duration>,
    /// The same for 90% of them.
    pub latency_p90: Option<Duration>,
    /// The same for 99% of them.
    pub latency_p99: Option<Duration>,
    /// Each device in the list, with those that are not here last.
    pub devices: Vec<DeviceStats>,
    /// These three are for the page of metrics.
    pub(crate) latencies: Buckets,
    pub(crate) queue_times: Buckets,
    pub(crate) batch_sizes: Buckets,
}

/// The figures of all the models of a `Core` that have not been dropped or shut down.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CoreStats {
    /// In the order of loading. Where two have one name, the later has a number after it, as in `net.onnx#2`.
    pub models: Vec<Stats>,
}

/// One device's part in a model.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeviceStats {
    /// Such as `DLA.1`.
    pub name: String,
    /// Where it stands.
    pub state: DeviceState,
    /// Whether it is simulated.
    pub simulated: bool,
    /// Whether it runs in a child process.
    pub isolated: bool,
    /// The narrowest type that it computes in, if it has compiled the model and says.
    pub precision: Option<Precision>,
    /// How many runs it takes at once.
    pub workers: usize,
    /// How many requests one run can hold.
    pub batch: usize,
    /// Requests that it answered.
    pub completed: u64,
    /// Runs that failed through its own fault.
    pub errors: u64,
    /// For how long this model has kept it fully busy, counting a half-busy moment as half.
    pub busy: Duration,
    /// How long it computes one request, of late.
    pub service_time: Option<Duration>,
    /// The sums over the requests that it answered, if it can tell them apart.
    pub phases: Option<Phases>,
    /// Its latest fault, or why it is unavailable.
    pub last_error: Option<Error>,
    /// Why it is left idle, if it is.
    pub idle_reason: Option<String>,
    /// What its plugin says of how it runs the model.
    pub notes: String,
    /// How it stands among the engines on its hardware, if there are several, or under a tolerance.
    pub race: Option<Race>,
    /// The requests a second that it reached in that race, with its best settings.
    pub race_rate: Option<f64>,
    /// By what share of their norm its outputs have differed from the first's, at most, on the few inputs compared.
    pub difference: Option<f64>,
}

/// How an engine stands. It prints in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Race {
    /// It takes more requests to tell.
    Undecided,
    /// It serves.
    Won,
    /// It takes only what the winner cannot.
    Lost,
    /// It is excluded, because its answers differ from the first engine's.
    Differs,
}

impl fmt::Display for Race {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Where a device stands. It prints in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceState {
    /// Not ready yet.
    Compiling,
    /// It takes requests.
    Active,
    /// It works, but gets no requests. It is left idle because it does not help, or because another engine or model
    /// has its hardware; or it is excluded because its answers differ.
    Idle,
    /// The application paused it.
    Paused,
    /// It is lost, failing or hung, and will be taken back when it recovers.
    Quarantined,
    /// It is not here, or cannot run the model.
    #[default]
    Unavailable,
}

impl fmt::Display for DeviceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl Stats {
    pub(crate) fn count_failure(&mut self, error: &Error) {
        *match error.kind() {
            ErrorKind::Expired => &mut self.expired,
            ErrorKind::Cancelled => &mut self.cancelled,
            _ => &mut self.failed,
        } += 1;
    }
}
