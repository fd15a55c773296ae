//! One `Core` for the front ends' calls that name none, so that their models share the machine.

use infermux_multi::Machine;
use infermux_runtime::{NoFork, Process, lock};
use infermux_types::Result;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

/// All that decides which devices a `Core` has.
#[derive(PartialEq)]
pub(crate) struct Recipe {
    pub(crate) plugins: Vec<PathBuf>,
    pub(crate) engine_folders: Vec<PathBuf>,
    /// The file may have been written again.
    pub(crate) profile: Option<(PathBuf, Option<String>)>,
    pub(crate) variables: Vec<(OsString, OsString)>,
}

struct Shared {
    recipe: Recipe,
    process: Process,
    machine: Weak<Machine>,
}

static SHARED: Mutex<Vec<Shared>> = Mutex::new(Vec::new());

fn find(all: &mut Vec<Shared>, recipe: &Recipe) -> Option<Arc<Machine>> {
    all.retain(|shared| shared.machine.strong_count() > 0 && !shared.process.forked());
    all.iter().filter(|shared| shared.recipe == *recipe).find_map(|shared| shared.machine.upgrade())
}

/// It lasts while a handle or an open model has it.
pub(crate) fn machine(recipe: Recipe, build: impl FnOnce() -> Result<Arc<Machine>>) -> Result<Arc<Machine>> {
    let no_fork = NoFork::begin();
    if let Some(machine) = find(&mut lock(&SHARED), &recipe) {
        // A driver may have come up since, which a new one would see.
        machine.registry().forget_failures();
        return Ok(machine);
    }
    drop(no_fork);
    // Not under the lock, which a child that is forked meanwhile would inherit.
    let built = build()?;
    let _no_fork = NoFork::begin();
    let mut all = lock(&SHARED);
    Ok(find(&mut all, &recipe).unwrap_or_else(|| {
        all.push(Shared { recipe, process: Process::current(), machine: Arc::downgrade(&built) });
        built.clone()
    }))
}
