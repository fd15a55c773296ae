//! Finds, loads, replaces and unloads models.

pub(crate) mod config;
mod counters;
mod entry;
mod pbtxt;
mod scan;
mod served;
pub(crate) mod signature;

use crate::refusal::{Result, refusal, refuse};
use crate::settings::{DEFAULT_MAX_QUEUE, Settings};
pub(crate) use entry::Entry;
use entry::Status;
use infermux::{Core, ErrorKind};
use infermux_types::{room, text};
use scan::Place;
pub(crate) use served::Served;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};
use tokio::sync::{OwnedMutexGuard, Semaphore};

/// More than one, so that a model that is slow to compile does not hold up the rest.
const LOADS_AT_ONCE: usize = 4;
/// On demand, a model that has failed to load is tried again no sooner than this.
const RETRY_AFTER: Duration = Duration::from_secs(5);
/// While it compiles, an engine holds the file's weights and its own.
const COPIES_OF_WEIGHTS: u64 = 2;
/// Unless another model needs the room, only one that has been idle for this long is unloaded.
const IDLE: Duration = Duration::from_secs(5);

pub(crate) struct Repository {
    core: Core,
    settings: Arc<Settings>,
    keep_free: u64,
    entries: RwLock<BTreeMap<String, Arc<Entry>>>,
    loads: Semaphore,
    /// The bytes that the loads under way are expected to take.
    reserved: Mutex<u64>,
    released: Condvar,
}

/// One load's part of [`Repository::reserved`].
struct Reservation<'a>(&'a Repository, u64);

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *self.0.reserved.lock().unwrap_or_else(PoisonError::into_inner) -= self.1;
        self.0.released.notify_all();
    }
}

impl Repository {
    /// Finds the models, and loads none.
    pub(crate) fn new(core: Core, settings: Arc<Settings>) -> Result<Arc<Self>, String> {
        settings.sources.iter().try_for_each(scan::check)?;
        let keep_free = settings.keep_free_bytes.unwrap_or_else(|| room::available() / 10);
        let this = Self {
            core,
            settings,
            keep_free,
            entries: RwLock::default(),
            loads: Semaphore::new(LOADS_AT_ONCE),
            reserved: Mutex::new(0),
            released: Condvar::new(),
        };
        this.scan(Status::Unused);
        if this.entries().is_empty() {
            return Err("no models were found: give a model's file, a folder of them, or a Triton repository".into());
        }
        Ok(Arc::new(this))
    }

    /// In the order of their names.
    pub(crate) fn entries(&self) -> Vec<Arc<Entry>> {
        self.entries.read().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    pub(crate) fn find(&self, name: &str) -> Result<Arc<Entry>> {
        let found = self.entries.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned();
        found.ok_or_else(|| {
            let known = text::list(self.entries().iter().take(20).map(|entry| format!("{:?}", entry.name)));
            refusal!(NoModel, "there is no model {name:?}; the models are {known}")
        })
    }

    /// Looks at the disk again. A model that is new there is not loaded until it is asked for.
    pub(crate) fn rescan(&self) {
        tokio::task::block_in_place(|| self.scan(Status::Unloaded("it is new, and has not been loaded")));
    }

    fn scan(&self, if_new: Status) {
        let mut found = scan::scan(&self.settings.sources);
        let mut entries = self.entries.write().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|name, entry| {
            let (place, mut state) = (found.remove(name), entry.lock());
            let stays = place.is_some() || matches!(state.status, Status::Loading { .. } | Status::Loaded(_));
            state.place = place.unwrap_or_else(|| Place::Nowhere("its files have gone".into()));
            stays
        });
        let max_queue = self.settings.max_queue.unwrap_or(DEFAULT_MAX_QUEUE);
        entries.extend(
            found.into_iter().map(|(name, place)| (name.clone(), Entry::new(name, place, if_new.clone(), max_queue))),
        );
    }

    /// A model's versions. It waits for a load that is due or under way.
    pub(crate) async fn versions(self: &Arc<Self>, entry: &Arc<Entry>) -> Result<Vec<Arc<Served>>> {
        let versions = entry.versions();
        if !versions.is_empty() {
            return Ok(versions);
        }
        let changing = entry.changing.clone().lock_owned().await;
        let (status, on_demand) = (entry.lock().status.clone(), self.settings.load_on_demand);
        let loaded = match status {
            Status::Loaded(versions) => Ok(versions),
            Status::Unloaded(why) if !on_demand => Err(why.into()),
            Status::Failed(why, at) if !on_demand || at.elapsed() < RETRY_AFTER => Err(why),
            _ => self.load_holding(entry, changing).await,
        };
        loaded.map_err(|why| refusal!(Unavailable, "model {:?} is not available: {why}", entry.name))
    }

    /// Loads a model, or replaces it with what its files now hold. If that fails, the old one goes on serving.
    pub(crate) async fn load(self: &Arc<Self>, name: &str) -> Result<()> {
        self.rescan();
        let entry = self.find(name)?;
        let changing = entry.changing.clone().lock_owned().await;
        match self.load_holding(&entry, changing).await {
            Ok(_) => Ok(()),
            Err(why) => refuse!(BadRequest, "cannot load model {name:?}: {why}"),
        }
    }

    /// The requests that it holds are still answered.
    pub(crate) async fn unload(&self, name: &str) -> Result<()> {
        let entry = self.find(name)?;
        let _changing = entry.changing.lock().await;
        entry.lock().status = Status::Unloaded("unloaded");
        Ok(())
    }

    /// In a task of its own, which goes on if the client that asked for it leaves.
    async fn load_holding(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        changing: OwnedMutexGuard<()>,
    ) -> Result<Vec<Arc<Served>>, String> {
        let (this, entry) = (self.clone(), entry.clone());
        let load = async move {
            let old = entry.versions().pop();
            if old.is_none() {
                let status = &mut entry.lock().status;
                *status = Status::Loading { is_first: matches!(status, Status::Unused) };
            }
            let _turn = this.loads.acquire().await;
            let (repository, own, replaced) = (this.clone(), entry.clone(), old.clone());
            let compiled = tokio::task::spawn_blocking(move || repository.compile(&own, replaced.as_deref())).await;
            let compiled = compiled.unwrap_or_else(|panic| Err(panic.to_string()));
            match &compiled {
                Ok(versions) => entry.serve(versions.clone()),
                Err(why) if old.is_some() => tracing::warn!("model {:?} was not replaced: {why}", entry.name),
                Err(why) => {
                    tracing::warn!("cannot load model {:?}: {why}", entry.name);
                    entry.lock().status = Status::Failed(why.clone(), Instant::now());
                }
            }
            drop(changing);
            compiled
        };
        tokio::spawn(load).await.unwrap_or_else(|why| Err(why.to_string()))
    }

    fn compile(&self, entry: &Entry, old: Option<&Served>) -> Result<Vec<Arc<Served>>, String> {
        let place = entry.lock().place.clone();
        let config = place.config(&entry.name)?;
        if !config.ignored.is_empty() {
            tracing::warn!(
                "model {:?}: config.pbtxt has fields that are ignored: {}",
                entry.name,
                text::list(&config.ignored)
            );
        }
        let (mut all, on_demand) = (Vec::new(), self.settings.load_on_demand);
        for version in place.versions(&config)? {
            let _room = on_demand.then(|| self.reserve(COPIES_OF_WEIGHTS * version.bytes()));
            let served = loop {
                match Served::compile(
                    &self.core,
                    &self.settings,
                    &config,
                    place.folder().unwrap_or(Path::new("")),
                    &version,
                ) {
                    Err(why) if on_demand && why.kind() == ErrorKind::Exhausted && self.evict(Duration::ZERO) => {}
                    compiled => break compiled.map_err(|why| why.to_string())?,
                }
            };
            old.inspect(|old| served.catch_up_with(old));
            tracing::info!("loaded version {} of model {:?}", served.version, entry.name);
            all.push(Arc::new(served));
        }
        Ok(all)
    }

    /// Unloads the model that has been idle for longest, if one has been for at least so long.
    fn evict(&self, idle_for: Duration) -> bool {
        let mut idle =
            Vec::from_iter(self.entries().into_iter().filter_map(|entry| Some((entry.idle_since()?, entry))));
        idle.sort_by_key(|(since, _)| *since);
        let evicted = idle.iter().find(|(since, entry)| since.elapsed() >= idle_for && entry.evict());
        evicted.inspect(|(_, entry)| tracing::info!("unloaded model {:?} to free memory", entry.name)).is_some()
    }

    fn make_room(&self, bytes: u64, idle_for: Duration) {
        while room::available() < self.keep_free.saturating_add(bytes) && self.evict(idle_for) {}
    }

    /// Makes room for a load. It blocks while other loads are under way, unless there is room for them all.
    fn reserve(&self, bytes: u64) -> Reservation<'_> {
        let must_wait =
            |others: &mut u64| *others > 0 && room::available() < self.keep_free.saturating_add(*others + bytes);
        let reserved = self.reserved.lock().unwrap_or_else(PoisonError::into_inner);
        *self.released.wait_while(reserved, must_wait).unwrap_or_else(PoisonError::into_inner) += bytes;
        let reservation = Reservation(self, bytes);
        self.make_room(bytes, Duration::ZERO);
        reservation
    }

    /// For ever, since other programs take memory too.
    pub(crate) async fn watch_memory(self: Arc<Self>) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let this = self.clone();
            let _ = tokio::task::spawn_blocking(move || this.make_room(0, IDLE)).await;
        }
    }

    /// Whether the first loads are over, and each model that is loaded has a device. One that failed to load does not
    /// count, or it would take the others out of service with it.
    pub(crate) fn is_ready(&self) -> bool {
        let on_demand = self.settings.load_on_demand;
        let statuses = Vec::from_iter(self.entries().iter().map(|entry| entry.lock().status.clone()));
        statuses.iter().any(|status| !matches!(status, Status::Failed(..)) || on_demand)
            && statuses.iter().all(|status| match status {
                Status::Loaded(versions) => versions.iter().all(|served| served.model.is_ready()),
                Status::Unused | Status::Loading { is_first: true } => on_demand,
                Status::Loading { .. } | Status::Unloaded(_) | Status::Failed(..) => true,
            })
    }
}
