//! Opens the cards, and keeps them open while any model or buffer needs them.

use crate::facts::Core;
use crate::lock::{self, Holder, Lock};
use crate::locked;
use crate::vart::{Object, Vart};
use infermux_sdk::{Result, bail};
use once_cell::sync::OnceCell;
use std::env;
use std::sync::Mutex;
use std::time::Instant;

/// Counted by hand, because the last release must end before the next opening begins.
static OPEN: Mutex<Option<(Open, usize)>> = Mutex::new(None);

struct Open {
    _controller: Object,
    lock: Lock,
    cores: Vec<Core>,
}

impl Open {
    fn new(vart: &'static Vart) -> Result<Result<Self, Holder>> {
        let is_disabled = env::var("DISABLE_DPU_CONTROLLER_XRT").is_ok_and(|value| value != "0");
        let lock = if is_disabled || vart.count_cards() == 0 { Ok(Lock::NONE) } else { Lock::take()? };
        lock.map_or_else(|holder| Ok(Err(holder)), |lock| Self::under(vart, lock).map(Ok))
    }

    fn under(vart: &'static Vart, lock: Lock) -> Result<Self> {
        vart.open_controller().map(|(controller, cores)| Self { _controller: controller, lock, cores })
    }
}

/// Every core, in VART's order. It may program the cards, and leaves them free for others.
pub(crate) fn list_cores(vart: &'static Vart) -> Result<&'static [Core]> {
    static CORES: OnceCell<Vec<Core>> = OnceCell::new();
    let list = || match &*locked(&OPEN) {
        Some((open, _)) => Ok(open.cores.clone()),
        None => Ok(Open::new(vart)?.map_or_else(|holder| holder.cores, |open| open.cores)),
    };
    CORES.get_or_try_init(list).map(Vec::as_slice)
}

/// Keeps the cards open.
pub(crate) struct Claim(());

impl Claim {
    /// For the core that was listed at `index`.
    pub(crate) fn new(vart: &'static Vart, index: usize, core: &Core) -> Result<Self> {
        let mut state = locked(&OPEN);
        let (open, claims) = match state.take() {
            Some(open) => open,
            None => (Self::open(vart, index, core)?, 0),
        };
        let is_unchanged = open.cores.get(index) == Some(core);
        let claims = claims + usize::from(is_unchanged);
        *state = (claims > 0).then_some((open, claims));
        if !is_unchanged {
            bail!(Lost, "the card's firmware has changed since its cores were listed");
        }
        Ok(Self(()))
    }

    fn open(vart: &'static Vart, index: usize, core: &Core) -> Result<Open> {
        // The holder may be the child of a model that has just been closed.
        let (start, mut opened) = (Instant::now(), Open::new(vart)?);
        while opened.is_err() && !lock::is_trial() && start.elapsed() < lock::GRACE {
            std::thread::sleep(lock::GRACE / 20);
            opened = Open::new(vart)?;
        }
        match opened {
            Ok(open) if lock::is_trial() => Ok(open),
            Ok(open) => {
                open.lock.announce(&open.cores);
                Ok(open)
            }
            Err(holder) if lock::is_trial() => {
                tracing::debug!("the model is tried without the card: {}", holder.refusal());
                vart.go_dry(index, core)?;
                Ok(Open { cores: holder.cores, ..Open::under(vart, Lock::NONE)? })
            }
            Err(holder) => Err(holder.refusal()),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut state = locked(&OPEN);
        *state = state.take().and_then(|(open, claims)| (claims > 1).then_some((open, claims - 1)));
    }
}
