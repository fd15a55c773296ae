//! A core holds 16 loadables at a time, and each part of each engine is one.

use crate::lock;
use infermux_sdk::{Error, Result, bail, error};
use std::collections::BTreeMap;
use std::sync::Mutex;

const PER_CORE: usize = 16;
const REMEDY: &str = "close another model, use the other core, or build this model in fewer parts";

/// By core. Those of other processes cannot be seen.
static HELD: Mutex<BTreeMap<u32, usize>> = Mutex::new(BTreeMap::new());

/// One engine's.
pub(crate) struct Loadables {
    core: u32,
    count: usize,
}

impl Loadables {
    pub(crate) fn take(core: u32, count: usize) -> Result<Self> {
        let mut held = lock(&HELD);
        let held = held.entry(core).or_default();
        if *held + count > PER_CORE {
            bail!(
                Unsupported,
                "a DLA core holds {PER_CORE} parts of models (loadables); {held} are in use, and this model needs {count}: {REMEDY}"
            );
        }
        *held += count;
        Ok(Self { core, count })
    }
}

impl Drop for Loadables {
    fn drop(&mut self) {
        *lock(&HELD).entry(self.core).or_default() -= self.count;
    }
}

/// TensorRT may meet the limit first. The plan is then sound, and building it again would not help.
pub(crate) fn explain_full_core(why: Error) -> Error {
    match why.to_string().to_lowercase().contains("loadable") {
        true => error!(Unsupported, "{why}. A DLA core holds {PER_CORE} parts of models (loadables): {REMEDY}"),
        false => why,
    }
}
