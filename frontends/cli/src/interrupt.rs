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
/// Returns whether it could start to wind the command down.
static ON_FIRST: OnceLock<Box<dyn Fn() -> bool + Send + Sync>> = OnceLock::new();

pub fn listen() {
    // A write past the limit on a file's size then fails, as one to a full disk does, and can be cleaned up after.
    let _ = signal_hook::flag::register(SIGXFSZ, Default::default());
    let (listening, listens) = mpsc::channel::<()>();
    // The signals are taken over only once there is a thread to hear them.
    let _ = Builder::new().spawn(move || {
        let Ok(mut signals) = Signals::new([SIGINT, SIGTERM]) else { return };
        drop(listening);
        for _ in &mut signals {
            if !ON_FIRST.get().is_some_and(|winds_down| !INTERRUPTED.swap(true, Relaxed) && winds_down()) {
                tracing::error!("interrupted");
                signal_hook::low_level::exit(1);
            }
        }
    });
    let _ = listens.recv();
}

/// From now on, an interrupt shuts these models down, so that whatever waits on them returns.
pub fn wind_down<'a>(models: impl IntoIterator<Item = &'a Model>) {
    let models = Vec::from_iter(models.into_iter().cloned());
    let winds_down = |model: Model| Builder::new().spawn(move || model.shutdown(GRACE)).is_ok();
    let _ = ON_FIRST.set(Box::new(move || models.iter().cloned().all(winds_down)));
}

/// From now on, the first interrupt only calls `stop`, which must not block.
pub fn on_first(stop: impl Fn() + Send + Sync + 'static) {
    let _ = ON_FIRST.set(Box::new(move || {
        stop();
        true
    }));
}

pub fn happened() -> bool {
    INTERRUPTED.load(Relaxed)
}
