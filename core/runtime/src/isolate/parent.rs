//! The host's side.

use super::CHILD_ARGUMENT;
use super::arena::{Arena, Region};
use super::wire::{self, Channel, Compiling, Contents, Order, PROTOCOL, Ran, Run};
use crate::memory::{Kind, Owner};
use crate::slot::Tensors;
use crate::{CompileArgs, Device, Domain, ModelInfo, Progress, Tensor, lock, search};
use infermux_types::{DType, Error, Result, Shape, bail, error};
use rustix::process::{Pid, Resource, Rlimit};
use serde::de::DeserializeOwned;
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, io};

/// Keeps one child process for a fault domain, and starts another when that one has gone.
pub struct Isolator {
    command: PathBuf,
    arena: Arc<Arena>,
    child: Mutex<Option<Arc<Child>>>,
    closed: AtomicBool,
    /// The longest that each device has taken to compile, whether or not it finished.
    compile_times: Mutex<HashMap<String, Duration>>,
    pub(super) chatter: Chatter,
}

/// Where a child's standard output and error go. They must not land among the results.
pub(super) enum Chatter {
    /// To standard error, as they would if the user had not asked for a child.
    Shown,
    /// To the log, for finding faults.
    Logged,
    /// For a trial, whose child may well die.
    Transcript(File),
}

/// A pipe whose lines reach the log, until its last writer has gone.
fn log_pipe() -> io::Result<PipeWriter> {
    let (reader, writer) = io::pipe()?;
    std::thread::Builder::new().name("infermux-child".into()).spawn(|| {
        for line in BufReader::new(reader).split(b'\n').map_while(io::Result::ok) {
            tracing::debug!("a device's process wrote: {}", String::from_utf8_lossy(&line));
        }
    })?;
    Ok(writer)
}

/// The `infermux` command: where plugins are, in a `bin` beside their `lib`, or on the `PATH`.
pub(super) fn find_command() -> Result<PathBuf> {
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

impl Isolator {
    /// Starts nothing yet.
    pub fn new() -> Result<Self> {
        Ok(Self {
            command: find_command()?,
            arena: Arena::new()?,
            child: Mutex::default(),
            closed: false.into(),
            compile_times: Mutex::default(),
            chatter: Chatter::Shown,
        })
    }

    /// The same, but what its children print goes only to the log.
    #[must_use]
    pub fn quiet(self) -> Self {
        Self { chatter: Chatter::Logged, ..self }
    }

    /// The memory that the host shares with each of the children.
    pub fn domain(&self) -> Domain {
        Domain(Kind::Shared(self.arena.clone()))
    }

    /// Kills the child if `is_due`, which is given its id and which no compile can overtake. Its runs fail, and the
    /// next compile starts another.
    pub fn kill_if(&self, is_due: impl FnOnce(u32) -> bool) {
        let mut child = lock(&self.child);
        child.take_if(|child| is_due(child.id)).inspect(|child| drop(child.end()));
    }

    /// Kills the child, and starts no other.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
        self.kill_if(|_| true);
    }

    fn child(&self) -> Result<Arc<Child>> {
        let mut child = lock(&self.child);
        if let Some(child) = child.as_ref().filter(|child| matches!(lock(&child.process).try_wait(), Ok(None))) {
            return Ok(child.clone());
        }
        if self.closed.load(Ordering::Relaxed) {
            bail!(Cancelled, "the model has been shut down");
        }
        let started = self.spawn().map_err(|why| error!(Lost, "cannot start {}: {why}", self.command.display()))?;
        Ok(child.insert(Arc::new(started)).clone())
    }

    fn spawn(&self) -> io::Result<Child> {
        let (socket, theirs) = UnixStream::pair()?;
        wire::send_descriptor(&socket, self.arena.file.as_fd())?;
        let is_trial = matches!(self.chatter, Chatter::Transcript(_));
        let chatter: Option<OwnedFd> = match &self.chatter {
            Chatter::Shown => None,
            Chatter::Logged => Some(log_pipe()?.into()),
            Chatter::Transcript(file) => Some(file.try_clone()?.into()),
        };
        let log = || chatter.as_ref().map_or_else(|| Ok(io::stderr().into()), |to| to.try_clone().map(Stdio::from));
        let process = Command::new(&self.command)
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
        Ok(Child { id: process.id(), process: Mutex::new(process), socket })
    }

    /// Whether the child has died, or been killed.
    pub(super) fn child_has_ended(&self) -> bool {
        lock(&self.child).as_ref().is_some_and(|child| !matches!(lock(&child.process).try_wait(), Ok(None)))
    }

    /// Gives an order that has one answer.
    pub(super) fn ask<T: DeserializeOwned>(&self, order: &Order) -> Result<T> {
        let child = self.child()?;
        let gone = |why| child.gone(why);
        let mut channel = wire::open_channel(&child.socket).map_err(gone)?;
        channel.send(order).and_then(|()| channel.receive()).map_err(gone)?
    }

    pub(crate) fn compile(
        &self,
        device: &Device,
        args: &CompileArgs,
        progress: Progress,
    ) -> Result<(RemoteModel, ModelInfo)> {
        // A first compile may take any time. A later one that was only slow gets ten times as long when it is retried.
        let patience = |known: Option<Duration>| Some(args.timeout?.max(10 * known?));
        let (name, began) = (device.name.to_string(), Instant::now());
        let known = lock(&self.compile_times).get(&name).copied();
        let compiled = self.compile_within(patience(known), device, args, progress);
        let longest = began.elapsed().max(known.unwrap_or_default());
        lock(&self.compile_times).insert(name, longest);
        compiled.map(|(model, info)| (RemoteModel { patience: patience(Some(longest)), ..model }, info))
    }

    fn compile_within(
        &self,
        patience: Option<Duration>,
        device: &Device,
        args: &CompileArgs,
        progress: Progress,
    ) -> Result<(RemoteModel, ModelInfo)> {
        let child = self.child()?;
        let gone = |why| child.gone(why);
        let mut channel = wire::open_channel(&child.socket).map_err(gone)?;
        channel.socket().set_read_timeout(patience).map_err(gone)?;
        let origin = device.plugin.origin.clone();
        channel.send(&Order::Compile(origin, device.name.clone(), args.clone())).map_err(gone)?;
        loop {
            match channel.receive().map_err(gone)? {
                Compiling::Progress(step, done) if !progress(&step, done) => {
                    bail!(Cancelled, "compiling was cancelled")
                }
                Compiling::Progress(..) => {}
                Compiling::Done(info) => {
                    return Ok((RemoteModel { channel, child, arena: self.arena.clone(), patience }, info?));
                }
            }
        }
    }
}

struct Child {
    id: u32,
    process: Mutex<process::Child>,
    socket: UnixStream,
}

impl Child {
    /// Once this returns, the child no longer touches shared memory.
    fn end(&self) -> io::Result<ExitStatus> {
        let mut process = lock(&self.process);
        let _ = process.kill();
        process.wait()
    }

    fn gone(&self, why: io::Error) -> Error {
        match self.end() {
            Ok(_) if why.kind() == io::ErrorKind::WouldBlock => error!(Lost, "its process hung, and was ended"),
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

pub(crate) struct RemoteModel {
    channel: Channel,
    child: Arc<Child>,
    arena: Arc<Arena>,
    patience: Option<Duration>,
}

impl RemoteModel {
    pub(crate) fn child_id(&self) -> u32 {
        self.child.id
    }

    pub(crate) fn create_slot(&self) -> Result<RemoteSlot> {
        let gone = |why| self.child.gone(why);
        let mut channel = wire::open_channel(self.channel.socket()).map_err(gone)?;
        channel.socket().set_read_timeout(self.patience).map_err(gone)?;
        channel.receive::<Result<()>>().map_err(gone)??;
        // Runs have the scheduler's watchdog.
        channel.socket().set_read_timeout(None).map_err(gone)?;
        Ok(RemoteSlot { channel, child: self.child.clone(), arena: self.arena.clone() })
    }
}

pub(crate) struct RemoteSlot {
    channel: Channel,
    child: Arc<Child>,
    arena: Arc<Arena>,
}

fn region(tensor: &Tensor) -> Region {
    match &tensor.blob.owner {
        Owner::Mapped(mapping) => mapping.region,
        _ => unreachable!("a slot brings every tensor into its domain"),
    }
}

/// Each request's index with each tensor's, in the order of the wire.
fn places(rows: usize, each: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..rows).flat_map(move |row| (0..each).map(move |index| (row, index)))
}

fn output_regions(tensors: &mut Tensors) -> Vec<Region> {
    let places = places(tensors.rows.len(), tensors.model.info.signature.outputs.len());
    places.map(|(row, index)| region(&tensors.output(row, index).1.buffer)).collect()
}

/// Gives each output buffer the shape, and the room, that the child states.
fn fit_outputs(tensors: &mut Tensors, outputs: &[Contents]) -> Result<()> {
    let (rows, each, domain) = (tensors.rows.len(), tensors.model.info.signature.outputs.len(), &tensors.model.domain);
    if outputs.len() != rows * each {
        bail!(Transient, "its process answered with {} outputs, not {}", outputs.len(), rows * each);
    }
    for ((row, index), contents) in places(rows, each).zip(outputs) {
        let (spec, output) = tensors.output(row, index);
        let len = if spec.dtype() == DType::String { contents.len } else { contents.shape.bytes(spec.dtype())? };
        domain.fit_bytes(&mut output.buffer, spec.dtype(), contents.shape, len, &|| None)?;
    }
    Ok(())
}

impl RemoteSlot {
    pub(crate) fn run(&mut self, tensors: &mut Tensors) -> Result<()> {
        let input = |(row, index)| {
            let (tensor, shape) = tensors.input(row, index);
            Ok((region(tensor), Contents { dtype: tensor.dtype, shape: Shape::new(shape)?, len: tensor.len }))
        };
        let run = Run {
            inputs: places(tensors.rows.len(), tensors.model.info.signature.inputs.len())
                .map(input)
                .collect::<Result<_>>()?,
            outputs: output_regions(tensors),
            freed: self.arena.take_freed(),
            costs: tensors.rows.iter().map(|row| (row.copied_bytes, None)).collect(),
        };
        let gone = |why| self.child.gone(why);
        self.channel.send(&run).map_err(gone)?;
        loop {
            match self.channel.receive().map_err(gone)? {
                Ran::Needs(outputs) => {
                    let room = fit_outputs(tensors, &outputs).map(|()| output_regions(tensors));
                    self.channel.send(&room).map_err(gone)?;
                }
                Ran::Done { outputs, costs } => {
                    tensors.rows.iter_mut().zip(costs).for_each(|(row, cost)| (row.copied_bytes, row.phases) = cost);
                    return fit_outputs(tensors, &outputs?);
                }
            }
        }
    }
}
