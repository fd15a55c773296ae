//! VART lets one process have a card at a time, and makes any other wait for ever on a lock file. That includes the
//! holder's own trials. So the lock is taken here first, without waiting, and its holder leaves a note for the others.

use crate::facts::Core;
use crate::firmware;
use infermux_sdk::{Error, Result, error};
use rustix::fs::{FlockOperation, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType};
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};
use std::{env, io, thread};

/// The name of the note, a file in memory that others find among the holder's descriptors. It lists the cores.
const NOTE: &str = "infermux-dpu-cores-v1";
/// How long to wait for a holder that is only trying something.
const PATIENCE: Duration = Duration::from_secs(45);
/// How long for one that may be on its way out.
pub(crate) const GRACE: Duration = Duration::from_secs(1);

/// Whether the host started this process to try a step, and will throw its results away.
pub(crate) fn is_trial() -> bool {
    env::var_os("INFERMUX_TRIAL").is_some()
}

pub(crate) struct Lock {
    /// Before the note, which must be there for as long as the lock is held.
    _file: Option<OwnedFd>,
    note: Option<File>,
}

/// Another infermux process, which means to keep the card.
pub(crate) struct Holder {
    process: i32,
    pub(crate) cores: Vec<Core>,
}

impl Holder {
    pub(crate) fn refusal(&self) -> Error {
        in_use(self.process)
    }
}

fn in_use(process: i32) -> Error {
    error!(
        Lost,
        "process {process} is using the card, and VART lets only one process have it. If that process is this program or its \
         child, compile all its DPU models on one Core, or set DPU:isolate=false for them all"
    )
}

fn open_lock_file() -> Option<OwnedFd> {
    // VART locks each card in turn, so the first stands for all.
    let path = format!("/tmp/DPU_{}", firmware::enabled_cards().and_then(|cards| cards.first().copied()).unwrap_or(0));
    let (flags, for_all) = (OFlags::WRONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK, Mode::from(0o666));
    let create = |_| {
        let file = rustix::fs::open(&path, flags | OFlags::CREATE, for_all)?;
        // Whatever the umask, other users' programs must be able to lock it later.
        rustix::fs::fchmod(&file, for_all).map(|()| file)
    };
    rustix::fs::open(&path, flags, Mode::empty()).or_else(create).ok()
}

/// `Some(None)` while the holder has not said that it will stay.
fn read_note(process: i32) -> Option<Option<Vec<Core>>> {
    let is_note = |path: &_| fs::read_link(path).is_ok_and(|target| target.to_string_lossy().contains(NOTE));
    let note = fs::read_dir(format!("/proc/{process}/fd")).ok()?.flatten().map(|entry| entry.path()).find(is_note)?;
    Some(serde_json::from_slice(&fs::read(note).ok()?).ok())
}

impl Lock {
    /// Where VART takes no lock.
    pub(crate) const NONE: Self = Self { _file: None, note: None };

    /// Call it only while this process does not hold the lock: closing any descriptor of the file would release it.
    pub(crate) fn take() -> Result<Result<Self, Holder>> {
        // If the file cannot be opened, VART's own complaint is the better one.
        let Some(file) = open_lock_file() else { return Ok(Ok(Self::NONE)) };
        let note = rustix::fs::memfd_create(NOTE, MemfdFlags::CLOEXEC).ok().map(File::from);
        let (start, mut last_seen) = (Instant::now(), Instant::now());
        while let Err(Errno::AGAIN | Errno::ACCESS) =
            rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)
        {
            let holder = rustix::process::fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok().flatten();
            let process = holder.and_then(|holder| holder.pid).map_or(0, |process| process.as_raw_pid());
            match read_note(process) {
                Some(Some(cores)) => return Ok(Err(Holder { process, cores })),
                Some(None) => last_seen = Instant::now(),
                None => {}
            }
            if start.elapsed() > PATIENCE || last_seen.elapsed() > GRACE {
                return Err(in_use(process));
            }
            thread::sleep(Duration::from_millis(10));
        }
        Ok(Ok(Self { _file: Some(file), note }))
    }

    /// Tells others not to wait.
    pub(crate) fn announce(&self, cores: &[Core]) {
        if let Some(Err(why)) = self.note.as_ref().map(|note| serde_json::to_writer(note, cores)) {
            tracing::debug!("cannot leave a note of the card's cores: {}", io::Error::from(why));
        }
    }
}
