//! Ctrl-C. The first lets a command report what it has done; a second ends the process.

use infermux::Model;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};
use std::thread::Builder;
use std::time::Duration;

/// For requests that are in flight.
const GRACE: Duration = Duration::from_millis(500);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);
static MODELS: OnceLock<Vec<Model>> = OnceLock::new();

pub fn listen() {
    // A write past the limit on a file's size then fails, as one to a full disk does, and can be cleaned up after.
    let _ = signal_hook::flag::register(SIGXFSZ, Default::default());
    let (listening, listens) = mpsc::channel::<()>();
    // The signals are taken over only once there is a thread to hear them.
    let _ = Builder::new().spawn(move || {
        let Ok(mut signals) = Signals::new([SIGINT, SIGTERM]) else { return };
        drop(listening);
        for _ in &mut signals {
            let models = MODELS.get().filter(|_| !INTERRUPTED.swap(true, Relaxed));
            let winds_down = |model: &'static Model| Builder::new().spawn(|| model.shutdown(GRACE)).is_ok();
            if !models.is_some_and(|models| models.iter().all(winds_down)) {
                tracing::error!("interrupted");
                signal_hook::low_level::exit(1);
            }
        }
    });
    let _ = listens.recv();
}

/// From now on, an interrupt shuts these models down, so that whatever waits on them returns.
pub fn wind_down<'a>(models: impl IntoIterator<Item = &'a Model>) {
    let _ = MODELS.set(models.into_iter().cloned().collect());
}

pub fn happened() -> bool {
    INTERRUPTED.load(Relaxed)
}
