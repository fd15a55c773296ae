use crate::Verdict;
use infermux_abi::Status;
use std::fmt;

/// Why a rule ended early.
#[derive(Debug)]
pub(crate) enum Stop {
    Broken(String),
    Skipped(String),
    /// A call failed, in good form. That breaks the rule unless the rule asked for it.
    Refused {
        call: &'static str,
        status: Status,
        message: String,
    },
}

pub(crate) type Check<T = ()> = Result<T, Stop>;

macro_rules! broken {
    ($($format:tt)+) => { return Err($crate::stop::Stop::Broken(format!($($format)+))) };
}

macro_rules! skip {
    ($($format:tt)+) => { return Err($crate::stop::Stop::Skipped(format!($($format)+))) };
}

pub(crate) use {broken, skip};

pub(crate) fn status_name(status: Status) -> Option<&'static str> {
    Some(match status {
        Status::OK => "OK",
        Status::BAD_REQUEST => "BAD_REQUEST",
        Status::TRANSIENT => "TRANSIENT",
        Status::LOST => "LOST",
        Status::UNSUPPORTED => "UNSUPPORTED",
        Status::BAD_SETTING => "BAD_SETTING",
        Status::EXHAUSTED => "EXHAUSTED",
        _ => return None,
    })
}

/// Says in what circumstances a rule was broken.
pub(crate) fn when<T>(circumstance: impl fmt::Display, check: Check<T>) -> Check<T> {
    check.map_err(|stop| match stop {
        Stop::Skipped(_) => stop,
        _ => Stop::Broken(format!("{circumstance}, {stop}")),
    })
}

/// Lets a call fail with one of these statuses, and returns whether it succeeded.
pub(crate) fn allow<T>(statuses: &[Status], check: Check<T>) -> Check<bool> {
    match check {
        Ok(_) => Ok(true),
        Err(Stop::Refused { status, .. }) if statuses.contains(&status) => Ok(false),
        Err(stop @ Stop::Refused { .. }) => {
            let names: Vec<_> = statuses.iter().copied().filter_map(status_name).collect();
            broken!("{stop}; the status for that is {}", names.join(" or "))
        }
        Err(stop) => Err(stop),
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broken(reason) | Self::Skipped(reason) => f.write_str(reason),
            Self::Refused { call, status, message } => {
                write!(f, "{call} failed with {}: {message}", status_name(*status).unwrap_or_default())
            }
        }
    }
}

impl From<Stop> for Verdict {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Skipped(reason) => Self::Skipped(reason),
            _ => Self::Failed(stop.to_string()),
        }
    }
}

impl From<infermux_types::Error> for Stop {
    fn from(error: infermux_types::Error) -> Self {
        Self::Broken(error.to_string())
    }
}
