//! Tries a step in a throwaway child first, for plugins whose vendor runtime aborts where others return an error.

use crate::compiling::{CompileArgs, Progress};
use crate::device::Device;
use crate::memory::tensor::Tensor;
use crate::model::Model;
use crate::plugin::{Origin, Plugin};
use crate::remote::wire::Order;
use crate::remote::{Chatter, Isolator, find_command};
use crate::rows::{Output, Row};
use crate::slot::Slot;
use crate::wiring::Wiring;
use infermux_types::{Error, ErrorKind, Result, error};
use rustix::fs::MemfdFlags;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// A child that has said nothing for this long has hung.
const PATIENCE: Duration = Duration::from_secs(60);
const TRANSCRIPT_TAIL: u64 = 16 << 10;

const LISTING: &str = "looking for devices";

pub(crate) fn try_listing(plugin: &Plugin, family: &str) -> Result<()> {
    in_child(&plugin.origin, ErrorKind::Lost, LISTING, |isolator, _| {
        isolator.ask(&Order::List(plugin.origin.clone(), family.into()))
    })
}

/// Fails only if starting the plugin, or listing the family, ends or hangs a child. A program that was installed without
/// the command has no child to ask.
pub fn survive_listing(origin: &Origin, family: &str) -> Result<()> {
    if find_command().is_err() {
        return Ok(());
    }
    in_child(origin, ErrorKind::Lost, LISTING, |isolator, _| {
        let listed = isolator.ask(&Order::List(origin.clone(), family.into()));
        if isolator.child_has_ended() { listed } else { Ok(()) }
    })
}

pub(crate) fn list_in_child(plugin: &Arc<Plugin>, family: &str) -> Result<Vec<Arc<Device>>> {
    in_child(&plugin.origin, ErrorKind::Lost, LISTING, |isolator, _| isolator.list(plugin, family))
}

/// Compiles in this process, or in the isolator's child, and after a trial if the plugin or that child needs one.
pub fn compile(
    device: &Device,
    args: &CompileArgs,
    isolator: Option<&Isolator>,
    progress: Progress,
) -> Result<Arc<Model>> {
    if device.plugin.may_abort() {
        try_model(device, args, progress)?;
    } else if isolator.is_some_and(|shared| shared.would_risk_others(device, args)) {
        survive_compiling(device, args, progress)?;
    }
    Model::compile_untried(device, args, isolator, progress)
}

/// Fails only if compiling ends a child. It may take any time.
fn survive_compiling(device: &Device, args: &CompileArgs, progress: Progress) -> Result<()> {
    let isolator = Isolator::new(device.origin())?.quiet();
    match Model::compile_untried(device, args, Some(&isolator), progress) {
        Err(why) if isolator.child_has_ended() => {
            Err(error!(Unsupported, "the vendor's runtime crashed while loading the model, in a child process: {why}"))
        }
        _ => Ok(()),
    }
}

fn try_model(device: &Device, args: &CompileArgs, progress: Progress) -> Result<()> {
    in_child(device.origin(), ErrorKind::Unsupported, "loading and running the model", |isolator, still_alive| {
        let progress = |step: &str, done| still_alive.send(()).is_ok() && progress(step, done);
        let model = Model::compile_untried(device, args, Some(isolator), &progress)?;
        let signature = &model.info.signature;
        let inputs = signature.inputs.iter().map(Tensor::zeros_for).collect::<Result<Vec<_>>>()?;
        let mut outputs: Vec<_> = signature.outputs.iter().map(|_| Output::default()).collect();
        let ran = Slot::new(&model, Wiring::straight(signature))?.run(&mut [Row::new(&inputs, &mut outputs)]);
        // A device that finds fault with zeroes, and lives, has passed.
        if isolator.child_has_ended() { ran } else { Ok(()) }
    })
}

/// `kind` is that of the error if the child dies.
fn in_child<T>(
    origin: &Origin,
    kind: ErrorKind,
    doing: &str,
    step: impl FnOnce(&Isolator, &mpsc::Sender<()>) -> Result<T>,
) -> Result<T> {
    let no_resources = |why: std::io::Error| error!(Exhausted, "cannot test the device in a child process: {why}");
    let mut isolator = Isolator::new(origin)?;
    let transcript =
        rustix::fs::memfd_create("infermux-trial", MemfdFlags::CLOEXEC).map_err(|why| no_resources(why.into()))?;
    let transcript = File::from(transcript);
    isolator.chatter = Chatter::Transcript(transcript.try_clone().map_err(no_resources)?);
    let isolator = &isolator;
    std::thread::scope(|scope| {
        let (still_alive, signs) = mpsc::channel();
        let watch = move || {
            let hung = std::iter::repeat_with(|| signs.recv_timeout(PATIENCE)).find_map(Result::err)
                == Some(RecvTimeoutError::Timeout);
            isolator.kill_if(|_| hung);
            hung
        };
        let watchdog = std::thread::Builder::new().spawn_scoped(scope, watch).map_err(no_resources)?;
        let result = step(isolator, &still_alive);
        drop(still_alive);
        match result {
            _ if watchdog.join().unwrap_or(false) => Err(Error::new(
                kind,
                format_args!("the vendor's runtime hung for {PATIENCE:?} while {doing}, in a child process"),
            )),
            Err(why) if isolator.child_has_ended() => {
                let cause = last_words(&transcript).unwrap_or_else(|| why.to_string());
                Err(Error::new(
                    kind,
                    format_args!("the vendor's runtime crashed while {doing}, in a child process: {cause}"),
                ))
            }
            result => result,
        }
    })
}

/// The last line that is not part of a stack trace.
fn last_words(transcript: &File) -> Option<String> {
    let length = transcript.metadata().ok()?.len();
    let mut tail = vec![0; length.min(TRANSCRIPT_TAIL) as usize];
    transcript.read_exact_at(&mut tail, length.saturating_sub(TRANSCRIPT_TAIL)).ok()?;
    let tail = String::from_utf8_lossy(&tail);
    tracing::debug!("the child wrote: {tail}");
    let says_something = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with(['*', '@', '#']);
    tail.lines().rfind(says_something).map(|line| line.trim().chars().take(500).collect())
}
