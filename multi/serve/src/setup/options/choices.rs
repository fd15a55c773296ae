//! The options that are a choice among a few words.

use infermux_sched as sched;
use infermux_types::{Error, bail};
use std::str::FromStr;

/// How requests are shared among devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Policy {
    /// By measured speed. A device that does not help is left idle.
    #[default]
    Adaptive,
    /// The first device in the list that has a free worker, as in OpenVINO's MULTI.
    Priority,
    /// Each device in turn.
    RoundRobin,
}

impl FromStr for Policy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(match text {
            "adaptive" => Self::Adaptive,
            "priority" => Self::Priority,
            "round-robin" => Self::RoundRobin,
            _ => bail!(BadConfig, "there is no policy {text:?}: choose adaptive, priority or round-robin"),
        })
    }
}

/// Whether a model may be computed in a lower precision than its file's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PrecisionChoice {
    /// Only where a device's own setting says so, or it has nothing wider.
    #[default]
    Full,
    /// In whichever is fastest of those that stay within the tolerance.
    Auto,
}

impl FromStr for PrecisionChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(match text {
            "full" => Self::Full,
            "auto" => Self::Auto,
            _ => bail!(
                BadConfig,
                "it takes full or auto; to give one device a precision, use a setting such as GPU:precision=fp16"
            ),
        })
    }
}

/// A model's standing among those of one `Core` that share hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Priority {
    /// Waits for at most one run of a lower priority, and not for that if it would break a deadline.
    High,
    /// Shares evenly with its equals.
    #[default]
    Medium,
    /// Gets what the others leave, and at least a run each second.
    Low,
}

impl Priority {
    pub(crate) fn rank(self) -> sched::Priority {
        match self {
            Self::High => sched::Priority::High,
            Self::Medium => sched::Priority::Medium,
            Self::Low => sched::Priority::Low,
        }
    }
}

impl FromStr for Priority {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(match text {
            "high" => Self::High,
            "medium" => Self::Medium,
            "low" => Self::Low,
            _ => bail!(BadConfig, "there is no priority {text:?}: choose high, medium or low"),
        })
    }
}
