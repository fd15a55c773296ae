//! Compiles in a fault domain's child, whichever that is by now.

use super::process::{Chatter, Child, Program};
use super::slot::RemoteSlot;
use super::wire::{self, Channel, Compiling, Order};
use crate::compiling::{CompileArgs, ModelInfo, Progress};
use crate::device::{Device, Listed};
use crate::lock;
use crate::memory::arena::Arena;
use crate::memory::domain::{Domain, Kind};
use crate::plugin::{Origin, Plugin};
use infermux_types::{ErrorKind, Result, bail, error};
use serde::de::DeserializeOwned;
use std::collections::HashMap;
use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A model that compiles within this time is back in a new child well before its waiting requests give up.
const QUICK_COMPILE: Duration = Duration::from_secs(2);

#[derive(PartialEq, Eq, Hash)]
struct Compile {
    path: OsString,
    /// The device and the other arguments, any of which may change how long it takes.
    rest: String,
}

impl Compile {
    fn of(device: &Device, args: &CompileArgs) -> Self {
        Self { path: args.path.clone(), rest: format!("{} {args:?}", device.name) }
    }
}

/// Of a compile that has succeeded, or during which a child has ended.
#[derive(Clone, Copy, Default)]
struct History {
    longest: Duration,
    has_succeeded: bool,
}

/// Keeps one child process for a fault domain, and starts another when that one has gone.
pub struct Isolator {
    program: Program,
    arena: Arc<Arena>,
    child: Mutex<Option<Arc<Child>>>,
    closed: AtomicBool,
    compiles: Mutex<HashMap<Compile, History>>,
    pub(crate) chatter: Chatter,
}

impl Isolator {
    /// For the devices of this plugin. It starts nothing yet.
    pub fn new(origin: &Origin) -> Result<Self> {
        Ok(Self {
            program: Program::of(origin)?,
            arena: Arena::new()?,
            child: Mutex::default(),
            closed: false.into(),
            compiles: Mutex::default(),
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
        if let Some(child) = child.as_ref().filter(|child| child.is_alive()) {
            return Ok(child.clone());
        }
        if self.closed.load(Ordering::Relaxed) {
            bail!(Cancelled, "the model has been shut down");
        }
        let mut command = self.program.command();
        let started = Child::spawn(&mut command, &self.arena, &self.chatter)
            .map_err(|why| error!(Lost, "cannot start {}: {why}", command.get_program().display()))?;
        Ok(child.insert(Arc::new(started)).clone())
    }

    /// Whether the child has died, or been killed.
    pub(crate) fn child_has_ended(&self) -> bool {
        lock(&self.child).as_ref().is_some_and(|child| !child.is_alive())
    }

    /// A family's devices, as the child lists them.
    pub fn list(&self, plugin: &Arc<Plugin>, family: &str) -> Result<Vec<Arc<Device>>> {
        let order = Order::Describe(plugin.origin.clone(), family.into());
        let (mut listed, stated): (Vec<Listed>, Vec<_>) = self.ask_with_appendix(&order)?;
        listed.iter_mut().zip(stated).for_each(|(listed, stated)| listed.stated = stated);
        Ok(listed.into_iter().map(|listed| Device::of_child(plugin, listed)).collect())
    }

    /// Gives an order that has one answer.
    pub(crate) fn ask(&self, order: &Order) -> Result<()> {
        self.ask_with_appendix(order).map(|((), ())| ())
    }

    /// The same, for an answer that holds something, and to which a newer child may append more.
    fn ask_with_appendix<T: DeserializeOwned, A: DeserializeOwned + Default>(&self, order: &Order) -> Result<(T, A)> {
        let child = self.child()?;
        let gone = |why| child.gone(why);
        let mut channel = wire::open_channel(&child.socket)?.map_err(gone)?;
        let received = channel.send(order).and_then(|()| channel.receive_with_appendix::<Result<T>, A>());
        let (answer, appendix) = received.map_err(gone)?;
        Ok((answer?, appendix))
    }

    pub(crate) fn compile(
        &self,
        device: &Device,
        args: &CompileArgs,
        progress: Progress,
    ) -> Result<(RemoteModel, ModelInfo)> {
        // A first compile may take any time. A later one that was only slow gets ten times as long when it is retried.
        let patience = |known: Option<Duration>| Some(args.timeout?.max(10 * known?));
        let key = Compile::of(device, args);
        let known = lock(&self.compiles).get(&key).map(|history| history.longest);
        let began = Instant::now();
        let compiled = self.compile_within(patience(known), device, args, progress);
        let longest = began.elapsed().max(known.unwrap_or_default());
        if compiled.as_ref().err().is_none_or(|why| why.kind() == ErrorKind::Lost) {
            let mut compiles = lock(&self.compiles);
            let history = compiles.entry(key).or_default();
            history.longest = longest;
            history.has_succeeded |= compiled.is_ok();
        }
        compiled.map(|(model, info)| (RemoteModel { patience: patience(Some(longest)), ..model }, info))
    }

    /// Whether a new model had better be tried in another child: if it crashed this one, other models would be slow to
    /// come back, or it may have done so once already.
    pub(crate) fn would_risk_others(&self, device: &Device, args: &CompileArgs) -> bool {
        let compiles = lock(&self.compiles);
        let own = compiles.get(&Compile::of(device, args));
        let mut others = compiles.iter().filter(|(other, history)| other.path != args.path && history.has_succeeded);
        own.is_none_or(|own| !own.has_succeeded) && others.any(|(_, it)| own.is_some() || it.longest > QUICK_COMPILE)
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
        let mut channel = wire::open_channel(&child.socket)?.map_err(gone)?;
        channel.socket().set_read_timeout(patience).map_err(gone)?;
        let origin = device.plugin.origin.clone();
        channel.send(&Order::Compile(origin, device.name.clone(), args.clone())).map_err(gone)?;
        loop {
            let (message, precision) = channel.receive_with_appendix().map_err(gone)?;
            match message {
                Compiling::Progress(step, done) if !progress(&step, done) => {
                    bail!(Cancelled, "compiling was cancelled")
                }
                Compiling::Progress(..) => {}
                Compiling::Done(info) => {
                    let info = ModelInfo { precision, ..info? };
                    return Ok((RemoteModel { channel, child, arena: self.arena.clone(), patience }, info));
                }
            }
        }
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
        let mut channel = wire::open_channel(self.channel.socket())?.map_err(gone)?;
        channel.socket().set_read_timeout(self.patience).map_err(gone)?;
        let (made, stop_id) = channel.receive_with_appendix::<Result<()>, _>().map_err(gone)?;
        made?;
        // Runs have the scheduler's watchdog.
        channel.socket().set_read_timeout(None).map_err(gone)?;
        Ok(RemoteSlot::new(channel, &self.child, &self.arena, stop_id))
    }
}
