//! Starts and ends one child process.

use super::wire::{self, CHILD_ARGUMENT, PROTOCOL};
use crate::memory::arena::Arena;
use crate::plugin::Origin;
use crate::python::PythonPlugin;
use crate::{lock, search};
use infermux_types::{Error, Result, error};
use rustix::process::{Pid, Resource, Rlimit};
use std::fs::File;
use std::io::{BufRead, BufReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::{env, io};

/// Where a child's standard output and error go. They must not land among the results.
pub(crate) enum Chatter {
    /// To standard error, as they would if the user had not asked for a child.
    Shown,
    /// To the log, for finding faults.
    Logged,
    /// For a trial, whose child may well die.
    Transcript(File),
}

/// A plugin in Python writes a traceback as one line that starts with this.
const WARNING: &str = "infermux: ";

/// A pipe whose lines reach the log, until its last writer has gone.
fn log_pipe() -> io::Result<PipeWriter> {
    let (reader, writer) = io::pipe()?;
    std::thread::Builder::new().name("infermux-child".into()).spawn(|| {
        for line in BufReader::new(reader).split(b'\n').map_while(io::Result::ok) {
            let line = String::from_utf8_lossy(&line);
            match line.strip_prefix(WARNING) {
                Some(warning) => tracing::warn!("{}", warning.replace('\r', "\n")),
                None => tracing::debug!("a device's process wrote: {line}"),
            }
        }
    })?;
    Ok(writer)
}

/// The `infermux` command: where plugins are, in a `bin` beside their `lib`, or on the `PATH`.
pub(crate) fn find_command() -> Result<PathBuf> {
    if let Some(command) = env::var_os("INFERMUX_COMMAND").filter(|command| !command.is_empty()) {
        return Ok(command.into());
    }
    let with_plugins =
        search::folders().into_iter().flat_map(|folder| [folder.join("../../bin"), folder].into_iter().rev());
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = with_plugins.chain(env::split_paths(&path).filter(|folder| folder.is_absolute()));
    folders.map(|folder| folder.join("infermux")).find(|command| command.is_file()).ok_or_else(|| {
        error!(
            BadConfig,
            "a child process needs the infermux command: install it, or give its path in INFERMUX_COMMAND"
        )
    })
}

/// What a plugin's children run.
pub(super) enum Program {
    Infermux(PathBuf),
    Python(PythonPlugin),
}

impl Program {
    pub(super) fn of(origin: &Origin) -> Result<Self> {
        match origin {
            Origin::Python(plugin) => Ok(Self::Python(plugin.clone())),
            _ => find_command().map(Self::Infermux),
        }
    }

    pub(super) fn command(&self) -> Command {
        match self {
            Self::Infermux(path) => Command::new(path),
            Self::Python(plugin) => plugin.command(),
        }
    }
}

pub(super) struct Child {
    pub(super) id: u32,
    process: Mutex<process::Child>,
    pub(super) socket: UnixStream,
}

impl Child {
    pub(super) fn spawn(command: &mut Command, arena: &Arena, chatter: &Chatter) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        wire::send_descriptor(&socket, arena.file.as_fd())?;
        let is_trial = matches!(chatter, Chatter::Transcript(_));
        let chatter: Option<OwnedFd> = match chatter {
            Chatter::Shown => None,
            Chatter::Logged => Some(log_pipe()?.into()),
            Chatter::Transcript(file) => Some(file.try_clone()?.into()),
        };
        let log = || chatter.as_ref().map_or_else(|| Ok(io::stderr().into()), |to| to.try_clone().map(Stdio::from));
        let process = command
            .args([CHILD_ARGUMENT, PROTOCOL])
            // A plugin may rehearse there without its device, which the application may be holding.
            .envs(is_trial.then_some(("INFERMUX_TRIAL", "1")))
            .stdin(OwnedFd::from(theirs))
            .stdout(log()?)
            .stderr(log()?)
            // Ctrl-C is for the host, which may want to finish what it has started.
            .process_group(0)
            .spawn()?;
        if is_trial {
            let no_dumps = Rlimit { current: Some(0), maximum: Some(0) };
            let _ = rustix::process::prlimit(Some(Pid::from_child(&process)), Resource::Core, no_dumps);
        }
        Ok(Self { id: process.id(), process: Mutex::new(process), socket })
    }

    pub(super) fn is_alive(&self) -> bool {
        matches!(lock(&self.process).try_wait(), Ok(None))
    }

    /// Once this returns, the child no longer touches shared memory.
    pub(super) fn end(&self) -> io::Result<ExitStatus> {
        let mut process = lock(&self.process);
        let _ = process.kill();
        process.wait()
    }

    pub(super) fn gone(&self, why: io::Error) -> Error {
        match self.end() {
            Ok(_) if why.kind() == io::ErrorKind::WouldBlock => error!(Lost, "its process hung, and was killed"),
            Ok(status) => error!(Lost, "its process ended ({status})"),
            Err(_) => error!(Lost, "its process stopped answering ({why})"),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.end();
    }
}
