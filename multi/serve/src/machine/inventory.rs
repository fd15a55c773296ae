//! Finds, for each candidate of a new model, what it has in common with the candidates of the others.

use crate::background::{Supervisor, Threads};
use crate::buffers::BufferPool;
use crate::dispatch::{Dispatcher, WeakDispatcher};
use crate::setup::Candidate;
use infermux_runtime::{Device, Domain, Isolator};
use infermux_sched::{DeviceId, DomainId, HardwareId, MemoryId};
use infermux_types::{DeviceName, Result};
use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

/// Each list is in the order of its ids.
#[derive(Default)]
pub(super) struct Inventory {
    devices: Vec<(DeviceName, DomainId)>,
    domains: Vec<FaultDomain>,
    hardware: Vec<Hardware>,
    pools: Vec<Weak<BufferPool>>,
}

struct FaultDomain {
    /// Any of its devices.
    device: Arc<Device>,
    /// In a child it is another domain than in this process: the two are lost apart.
    is_isolated: bool,
    supervisor: Option<Arc<Supervisor>>,
    dispatcher: Option<WeakDispatcher>,
}

struct Hardware {
    name: String,
    dispatcher: Option<WeakDispatcher>,
}

/// The place of the entry that `is_it`, which is added if there is none.
fn place_of<T>(list: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> usize {
    list.iter().position(is_it).unwrap_or_else(|| {
        list.push(new());
        list.len() - 1
    })
}

impl Inventory {
    /// Fills in each candidate's ids, memory and child. Returns the model's dispatcher, and each candidate's pool.
    pub(super) fn place(
        &mut self,
        candidates: &mut [Candidate],
        threads: &Arc<Threads>,
    ) -> Result<(Dispatcher, Vec<Arc<BufferPool>>)> {
        let mut pools = Vec::<Arc<BufferPool>>::new();
        for candidate in &mut *candidates {
            self.identify(candidate)?;
            candidate.config.memory =
                MemoryId::new(pools.iter().position(|pool| pool.domain == candidate.domain).unwrap_or(pools.len()));
            pools.push(self.pool(&candidate.domain, threads));
        }
        let configs = || candidates.iter().map(|candidate| candidate.config).filter(|config| config.concerns_others());
        let shared = configs().flat_map(|config| {
            [&self.hardware[config.hardware.index()].dispatcher, &self.domains[config.domain.index()].dispatcher]
        });
        let dispatcher = Dispatcher::joining(&threads.timer, shared.flatten().filter_map(WeakDispatcher::upgrade));
        for config in configs() {
            self.hardware[config.hardware.index()].dispatcher = Some(dispatcher.downgrade());
            self.domains[config.domain.index()].dispatcher = Some(dispatcher.downgrade());
        }
        Ok((dispatcher, pools))
    }

    fn identify(&mut self, candidate: &mut Candidate) -> Result<()> {
        let Candidate { ref device, is_isolated, .. } = *candidate;
        let domain = DomainId::new(place_of(
            &mut self.domains,
            |known| known.is_isolated == is_isolated && known.device.shares_faults_with(device),
            || FaultDomain { device: device.clone(), is_isolated, supervisor: None, dispatcher: None },
        ));
        let key = (device.name.clone(), domain);
        let name = device.hardware_name();
        let new_hardware = || Hardware { name: name.clone(), dispatcher: None };
        candidate.config.domain = domain;
        candidate.config.device = DeviceId::new(place_of(&mut self.devices, |known| *known == key, || key.clone()));
        candidate.config.hardware = HardwareId::new(place_of(&mut self.hardware, |it| it.name == name, new_hardware));
        if is_isolated {
            let supervisor = match &mut self.domains[domain.index()].supervisor {
                Some(supervisor) => supervisor,
                none if device.must_be_isolated => {
                    none.insert(Arc::new(Supervisor::new(Isolator::new(device.origin())?.quiet())))
                }
                none => none.insert(Arc::new(Supervisor::new(Isolator::new(device.origin())?))),
            };
            candidate.domain = supervisor.isolator.domain();
            candidate.supervisor = Some(supervisor.clone());
        }
        Ok(())
    }

    fn pool(&mut self, domain: &Domain, threads: &Arc<Threads>) -> Arc<BufferPool> {
        self.pools.retain(|pool| pool.strong_count() > 0);
        self.pools.iter().filter_map(Weak::upgrade).find(|pool| pool.domain == *domain).unwrap_or_else(|| {
            let pool = BufferPool::new(domain.clone(), threads);
            self.pools.push(Arc::downgrade(&pool));
            pool
        })
    }

    /// Gives up the children of all other domains than these.
    pub(super) fn release_children(&mut self, needed: BTreeSet<DomainId>) -> Vec<Arc<Supervisor>> {
        let domains = self.domains.iter_mut().enumerate();
        let unneeded = domains.filter(|(index, _)| !needed.contains(&DomainId::new(*index)));
        unneeded.filter_map(|(_, domain)| domain.supervisor.take()).collect()
    }
}
