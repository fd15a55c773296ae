//! What never changes about a model's candidates.
//!
//! A *candidate* is one way to run a model: a device, a file and settings. A device's first candidate, its *primary*,
//! has the settings that the user gave. Any others are *extras*, which are compiled only when a race tries them.

use crate::ids::{CandidateId, DeviceId, DomainId, HardwareId, MemoryId};
use crate::set::{CandidateSet, MAX_CANDIDATES};
use crate::time::Nanos;
use std::ops::Index;
use std::sync::Arc;

/// What is known of a candidate before it has compiled.
#[derive(Clone, Copy, Debug, Default)]
pub struct CandidateConfig {
    /// The device that it runs on. Several candidates may have the same one.
    pub device: DeviceId,
    /// Its fault domain.
    pub domain: DomainId,
    /// Its memory domain.
    pub memory: MemoryId,
    /// What it computes on.
    pub hardware: HardwareId,
    /// Whether that is the processor, which the kernel shares out.
    pub is_processor: bool,
    /// Whether a run that does not return is the device's fault, and so every model's concern.
    pub can_hang: bool,
    /// When to issue a request again elsewhere; `None` works it out from the device's usual time.
    pub hang_after: Option<Nanos>,
    /// When a run that has not returned makes the device lost.
    pub timeout: Nanos,
    /// Whether its answers are compared with other candidates'.
    pub is_compared: bool,
    /// Whether it must then match the first of the list, and not just any candidate that is trusted.
    pub has_tolerance: bool,
    /// Whether its model may give other answers from run to run, for all that is known of its file.
    pub may_be_random: bool,
    /// The candidates that race for its hardware, itself included. It is empty if there is no race.
    pub competitors: CandidateSet,
    /// Among how many workers it divides the processor's cores, if a race may try other numbers.
    pub workers: Option<usize>,
    /// Whether it is compiled for the one shape that the requests have at the time.
    pub is_for_one_shape: bool,
    /// Whether its workers share their threads, so that it suits any number of requests in flight.
    pub shares_threads: bool,
    /// Whether it is an accelerator's software, on the processor. It cannot win a race, and only stands by.
    pub is_emulated: bool,
    /// Whether it could be compiled again, if it were released.
    pub may_sleep: bool,
    /// Whether it compiles only at an [`Action::Compile`](crate::Action::Compile).
    pub starts_asleep: bool,
}

impl CandidateConfig {
    /// Whether other models must reckon with it. An engine on the processor, in this process, is each model's own.
    pub fn concerns_others(&self) -> bool {
        !self.is_processor || self.can_hang
    }
}

/// The candidates of one model. Every part has a clone.
#[derive(Clone, Debug)]
pub(crate) struct Candidates {
    each: Arc<[Entry]>,
    all: CandidateSet,
    extras: CandidateSet,
}

#[derive(Debug)]
struct Entry {
    config: CandidateConfig,
    same_device: CandidateSet,
    same_memory: CandidateSet,
    same_faults: CandidateSet,
}

impl Candidates {
    pub(crate) fn new(configs: &[CandidateConfig]) -> Self {
        assert!(configs.len() <= MAX_CANDIDATES);
        let all: CandidateSet = CandidateId::first(configs.len()).collect();
        let entry = |&config: &CandidateConfig| Entry {
            config,
            same_device: all.filter(|other| configs[other].device == config.device),
            same_memory: all.filter(|other| configs[other].memory == config.memory),
            same_faults: all.filter(|other| configs[other].domain == config.domain),
        };
        let each: Arc<[Entry]> = configs.iter().map(entry).collect();
        Self { extras: all.filter(|id| each[id].same_device.first() != Some(id)), each, all }
    }

    pub(crate) fn all(&self) -> CandidateSet {
        self.all
    }

    pub(crate) fn count(&self) -> usize {
        self.each.len()
    }

    pub(crate) fn extras(&self) -> CandidateSet {
        self.extras
    }

    /// The first candidate of this one's device.
    pub(crate) fn primary(&self, id: CandidateId) -> CandidateId {
        self.each[id].same_device.first().unwrap_or(id)
    }

    /// Each of these three sets has the candidate itself too.
    pub(crate) fn same_device(&self, id: CandidateId) -> CandidateSet {
        self.each[id].same_device
    }

    pub(crate) fn same_memory(&self, id: CandidateId) -> CandidateSet {
        self.each[id].same_memory
    }

    pub(crate) fn same_faults(&self, id: CandidateId) -> CandidateSet {
        self.each[id].same_faults
    }
}

impl Index<CandidateId> for Candidates {
    type Output = CandidateConfig;

    fn index(&self, id: CandidateId) -> &CandidateConfig {
        &self.each[id].config
    }
}
