//! One name that clients can ask for, with the versions that are loaded under it.

use super::scan::Place;
use super::served::Served;
use crate::protocol::messages::ModelIndex;
use crate::refusal::{Result, refusal, refuse};
use infermux_types::text;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

pub(crate) struct Entry {
    pub(crate) name: String,
    /// Held for the whole of a load or an unload.
    pub(super) changing: Arc<tokio::sync::Mutex<()>>,
    state: Mutex<State>,
}

pub(super) struct State {
    pub(super) place: Place,
    pub(super) status: Status,
    /// The requests that it has admitted and not answered, and how many there may be.
    held: usize,
    max_queue: usize,
    used_at: Instant,
}

#[derive(Clone)]
pub(super) enum Status {
    /// It was there at the start, and has never been loaded.
    Unused,
    Loading {
        is_first: bool,
    },
    /// From the oldest version. There is at least one.
    Loaded(Vec<Arc<Served>>),
    Unloaded(&'static str),
    Failed(String, Instant),
}

/// A request's place among those that a model holds.
pub(crate) struct Admission<'a>(&'a Entry);

impl Entry {
    pub(super) fn new(name: String, place: Place, status: Status, max_queue: usize) -> Arc<Self> {
        let state = State { place, status, held: 0, max_queue, used_at: Instant::now() };
        Arc::new(Self { name, changing: Arc::default(), state: Mutex::new(state) })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn check(&self, state: &State) -> Result<()> {
        if state.held >= state.max_queue {
            refuse!(Overloaded, "model {:?} already holds {} requests: try again", self.name, state.held);
        }
        Ok(())
    }

    /// Refuses a request that would not be admitted now, before its body is read.
    pub(crate) fn check_room(&self) -> Result<()> {
        self.check(&self.lock())
    }

    pub(crate) fn admit(&self) -> Result<Admission<'_>> {
        let mut state = self.lock();
        self.check(&state)?;
        state.held += 1;
        Ok(Admission(self))
    }

    /// Empty unless it is loaded.
    pub(crate) fn versions(&self) -> Vec<Arc<Served>> {
        if let Status::Loaded(versions) = &self.lock().status { versions.clone() } else { Vec::new() }
    }

    /// The version of this number among some of its own, or the latest for an empty text.
    pub(crate) fn pick(&self, versions: &[Arc<Served>], wanted: &str) -> Result<Arc<Served>> {
        let found = versions.iter().rfind(|served| wanted.is_empty() || wanted.parse() == Ok(served.version));
        found.cloned().ok_or_else(|| {
            let known = text::list(versions.iter().map(|served| served.version));
            refusal!(NoModel, "model {:?} serves version {known}, and not {wanted:?}", self.name)
        })
    }

    /// New requests go to these from now on. Those that have begun keep the versions that they have.
    pub(super) fn serve(&self, versions: Vec<Arc<Served>>) {
        let mut state = self.lock();
        state.max_queue = versions.last().map_or(state.max_queue, |latest| latest.max_queue);
        state.used_at = Instant::now();
        state.status = Status::Loaded(versions);
    }

    /// When it was last used, if it is loaded and nothing is using it.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        let state = self.lock();
        state.is_idle().then_some(state.used_at)
    }

    /// Unloads it if it is idle, and then blocks until its memory is free.
    pub(super) fn evict(&self) -> bool {
        let Ok(_changing) = self.changing.try_lock() else { return false };
        let mut state = self.lock();
        if !state.is_idle() {
            return false;
        }
        let status = std::mem::replace(&mut state.status, Status::Unloaded("it was unloaded to free memory"));
        drop(state);
        if let Status::Loaded(versions) = status {
            versions.iter().for_each(|served| served.model.close());
        }
        true
    }

    pub(crate) fn index(&self) -> Vec<ModelIndex> {
        let line = |version: String, state: &str, reason: String| ModelIndex {
            name: self.name.clone(),
            version,
            state: state.into(),
            reason,
        };
        let of_version = |served: &Arc<Served>| match served.why_not_ready() {
            None => line(served.version.to_string(), "READY", String::new()),
            Some(why) => line(served.version.to_string(), "UNAVAILABLE", why),
        };
        let status = self.lock().status.clone();
        let (state, reason) = match status {
            Status::Loaded(versions) => return versions.iter().map(of_version).collect(),
            Status::Loading { .. } => ("LOADING", String::new()),
            Status::Unused => ("UNAVAILABLE", "it has not been loaded yet".into()),
            Status::Unloaded(why) => ("UNAVAILABLE", why.into()),
            Status::Failed(why, _) => ("UNAVAILABLE", why),
        };
        vec![line(String::new(), state, reason)]
    }
}

impl State {
    fn is_idle(&self) -> bool {
        self.held == 0 && matches!(self.status, Status::Loaded(_))
    }
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.held -= 1;
        state.used_at = Instant::now();
    }
}
