//! What never changes about a model's candidates.
//!
//! A *candidate* is one way to run a model: a device, a file and settings. A device's first candidate has the file and
//! the settings that the user gave. Any others are *extras*, which are compiled only when a race tries them.
//!
//! The candidates of one device that should give the same answers are a *version*, whose first is its *primary*. They
//! differ in such things as their threads. A version in a lower precision, or from another file, is an *approximation*.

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
    /// Which of that device's versions it is. Any but 0 is an approximation.
    pub version: usize,
    /// About how long it takes to make that version's file, if it has to be made.
    pub conversion_time: Nanos,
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
    /// Whether it is too unlikely to win to be worth a trial.
    pub only_stands_by: bool,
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
    approximations: CandidateSet,
}

#[derive(Debug)]
struct Entry {
    config: CandidateConfig,
    same_version: CandidateSet,
    same_memory: CandidateSet,
    same_faults: CandidateSet,
}

impl Candidates {
    pub(crate) fn new(configs: &[CandidateConfig]) -> Self {
        assert!(configs.len() <= MAX_CANDIDATES);
        let all: CandidateSet = CandidateId::first(configs.len()).collect();
        let entry = |&config: &CandidateConfig| Entry {
            config,
            same_version: all.filter(|it| (configs[it].device, configs[it].version) == (config.device, config.version)),
            same_memory: all.filter(|other| configs[other].memory == config.memory),
            same_faults: all.filter(|other| configs[other].domain == config.domain),
        };
        let each: Arc<[Entry]> = configs.iter().map(entry).collect();
        let approximations = all.filter(|id| configs[id].version > 0);
        let extras = approximations | all.filter(|id| each[id].same_version.first() != Some(id));
        Self { each, all, extras, approximations }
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

    pub(crate) fn approximations(&self) -> CandidateSet {
        self.approximations
    }

    /// The first candidate of this one's version.
    pub(crate) fn primary(&self, id: CandidateId) -> CandidateId {
        self.each[id].same_version.first().unwrap_or(id)
    }

    /// Each of these three sets has the candidate itself too.
    pub(crate) fn same_version(&self, id: CandidateId) -> CandidateSet {
        self.each[id].same_version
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
