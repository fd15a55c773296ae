//! Brings devices into service: all at once at the start, and again after a loss.

use super::lease::Pool;
use super::threads::Kind;
use super::worker::Worker;
use super::{Engine, Interface};
use crate::Change;
use crate::setup::{self, Member};
use infermux_runtime::{Model, Tensor};
use infermux_sched::{Event, State};
use infermux_types::{Error, ErrorKind, LEFT_OUT, Result, Signature, TensorSpec, bail, error, text};
use std::sync::{Arc, PoisonError, mpsc};
use std::time::Duration;

/// How long a device that was given settings has to refuse them, once another is ready.
const TIME_TO_REFUSE_SETTINGS: Duration = Duration::from_millis(100);
/// Another device of its fault domain may take the child down in the middle of a compile.
const TRIES_IN_A_CHILD: usize = 3;

impl Engine {
    /// Compiles on every device in parallel, and returns when the model can serve.
    pub(crate) fn compile(self: &Arc<Self>) -> Result<()> {
        if self.options.strict && !self.absent.is_empty() {
            return Err(join(self.absences().collect()));
        }
        self.start_timer()?;
        let (sender, signatures) = mpsc::channel();
        for index in 0..self.members.len() {
            let (engine, sender) = (self.clone(), sender.clone());
            if let Err(error) = self.spawn_for(index, "compile", move || engine.join(index, sender)) {
                self.give_up(index, error);
            }
        }
        drop(sender);
        // Which file names the tensors must not depend on a race, and files that differ must be refused here.
        let one_file = self.members.iter().all(|member| member.args.path == self.members[0].args.path);
        let mut wait_for_all = self.options.strict || !one_file;
        let mut compiled: Vec<(usize, Signature)> = signatures.iter().take(1).collect();
        if compiled.iter().any(|(_, first)| self.stated.signature_like(first).is_none()) {
            wait_for_all |= setup::may_differ(&self.members);
        }
        compiled.extend(signatures.iter().take(if wait_for_all { usize::MAX } else { 0 }));
        let interface = self.choose_interface(&compiled).inspect_err(|_| drop(self.interface.set(None)))?;
        drop(self.interface.set(interface));
        self.await_devices(wait_for_all, &compiled)
    }

    fn choose_interface(&self, compiled: &[(usize, Signature)]) -> Result<Option<Interface>> {
        let reference = compiled.iter().min_by_key(|(index, _)| (!self.members[*index].has_common_file, *index));
        let Some((index, signature)) = reference else { return Ok(None) };
        let name = text::file_name(self.members[*index].path()).into_owned();
        let has_common_file = self.members[*index].has_common_file;
        // A device that is alone has no other to agree with.
        let stated = self.stated.signature_like(signature).filter(|_| has_common_file && self.members.len() > 1);
        let signature = stated.cloned().unwrap_or_else(|| self.stated.required(signature));
        let mut signature = if self.options.dequantize { setup::dequantized(&signature) } else { signature };
        let shapes = self.options.shapes.of_each(&signature.inputs, &name)?;
        for (spec, shape) in signature.inputs.iter_mut().zip(shapes) {
            if let Some(shape) = shape.filter(|_| spec.shape().is_none()) {
                *spec = TensorSpec::fixed(spec.name(), spec.dtype(), &shape);
            }
        }
        let tensors = || compiled.iter().flat_map(|(_, signature)| signature.inputs.iter().chain(&signature.outputs));
        let mut bound = self.options.binds.iter().flat_map(|(a, b)| [a, b]);
        let is_complete = self.absent.is_empty() && compiled.len() == self.members.len();
        if let Some(unknown) = bound.find(|name| is_complete && !tensors().any(|spec| spec.name() == *name)) {
            bail!(BadConfig, "{unknown:?} is to be bound, but no file of the model has a tensor of that name");
        }
        self.pool.permits.raise_limit(self.options.max_requests.unwrap_or(Pool::default_limit(&signature, 0)));
        let is_fixed = signature.inputs.iter().all(|spec| spec.shape().is_some());
        let is_taken = |spec: &TensorSpec| signature.inputs.iter().any(|input| input.name() == spec.name());
        let optional =
            Some(&self.stated.inputs_with_defaults).filter(|specs| has_common_file && !specs.iter().any(is_taken));
        let optional = optional.cloned().unwrap_or_default();
        let left_out =
            optional.iter().map(|spec| Tensor::zeros(spec.dtype(), &LEFT_OUT).map(Arc::new)).collect::<Result<_>>()?;
        signature.inputs.extend(optional);
        Ok(Some(Interface { name, device: self.members[*index].label.clone(), signature, left_out, is_fixed }))
    }

    fn await_devices(&self, wait_for_all: bool, compiled: &[(usize, Signature)]) -> Result<()> {
        let each = || 0..self.members.len();
        let is = |books: &super::Books, index, state| books.scheduler.state(index) == state;
        let waiting = self.changed.wait_while(self.books(), |books| {
            each().any(|index| is(books, index, State::Compiling))
                && (wait_for_all || !each().any(|index| is(books, index, State::Serving)))
        });
        let waiting = self.changed.wait_timeout_while(
            waiting.unwrap_or_else(PoisonError::into_inner),
            TIME_TO_REFUSE_SETTINGS,
            |books| {
                each().any(|index| is(books, index, State::Compiling) && !self.members[index].args.settings.is_empty())
            },
        );
        let mut books = waiting.unwrap_or_else(PoisonError::into_inner).0;
        books.serving = true;
        let failed = each().filter(|&index| is(&books, index, State::Unavailable));
        let failed: Vec<_> =
            failed.filter_map(|index| Some((index, books.members[index].last_error.clone()?))).collect();
        drop(books);

        let is_mismatch = |index: usize, error: &Error| {
            error.kind() == ErrorKind::BadModel && compiled.iter().any(|(other, _)| *other == index)
        };
        let is_fatal = |&(index, ref error): &(usize, Error)| {
            let named = self.members[index].named;
            failed.len() == self.members.len()
                || error.kind() == ErrorKind::BadConfig
                || named && (self.options.strict || is_mismatch(index, error))
        };
        let fatal: Vec<_> = failed
            .iter()
            .filter(|failure| is_fatal(failure))
            .map(|(index, error)| self.members[*index].cannot_run(error))
            .collect();
        if failed.len() == self.members.len() {
            return Err(join(fatal.into_iter().chain(self.absences()).collect()));
        }
        if !fatal.is_empty() {
            return Err(join(fatal));
        }
        self.absences().for_each(|absence| tracing::warn!("{absence}"));
        failed.iter().for_each(|(index, error)| self.members[*index].log_failure(error));
        Ok(())
    }

    /// Waits until no device is compiling.
    pub(crate) fn await_all(&self) {
        let is_compiling = |books: &mut super::Books| {
            (0..self.members.len()).any(|index| books.scheduler.state(index) == State::Compiling)
        };
        drop(self.changed.wait_while(self.books(), is_compiling));
    }

    fn absences(&self) -> impl Iterator<Item = Error> {
        self.absent.iter().map(|(name, why)| why.clone().about(format_args!("{name} is not available")))
    }

    fn spawn_for(&self, index: usize, job: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let member = &self.members[index];
        self.threads.spawn(
            format!("{}/{job}", member.label),
            if member.watched { Kind::MayHang(index) } else { Kind::Sure },
            work,
        )
    }

    fn join(self: &Arc<Self>, index: usize, signatures: mpsc::Sender<(usize, Signature)>) {
        self.tell(index, Change::Compiling { step: "compiling".into(), done: 0.0 });
        let mut signatures = Some(signatures);
        let mut attempt = || {
            let model = self.compile_member(index)?;
            signatures.take().inspect(|sender| drop(sender.send((index, model.info.signature.clone()))));
            self.activate(index, model)
        };
        let mut joined = attempt();
        for _ in 1..if self.members[index].isolator.is_some() { TRIES_IN_A_CHILD } else { 1 } {
            if joined.as_ref().is_err_and(|why| why.kind() == ErrorKind::Lost) {
                joined = attempt();
            }
        }
        drop(signatures);
        joined.unwrap_or_else(|error| self.give_up(index, error));
        self.changed.notify_all();
    }

    fn give_up(self: &Arc<Self>, index: usize, error: Error) {
        let mut books = self.books();
        books.members[index].last_error = Some(error.clone());
        let must_say = books.serving && !books.closed;
        self.step(books, Event::NotReady(index));
        if must_say {
            self.members[index].log_failure(&error);
        }
        self.tell(index, Change::Unavailable(error));
    }

    fn compile_member(self: &Arc<Self>, index: usize) -> Result<Arc<Model>> {
        let progress = |step: &str, done| {
            self.tell(index, Change::Compiling { step: step.into(), done });
            let books = self.books();
            !books.closed || books.scheduler.in_flight() > 0
        };
        let member = &self.members[index];
        Model::compile(&member.device, &member.args, member.isolator.as_deref(), &progress)
    }

    /// Makes the slots and their threads, and tells the scheduler.
    fn activate(self: &Arc<Self>, index: usize, model: Arc<Model>) -> Result<()> {
        let Some(interface) = self.interface.wait() else { bail!(Cancelled, "compiling was cancelled") };
        let wiring = setup::wire(
            &interface.signature,
            interface.required_inputs().len(),
            &model.info.signature,
            &self.options.binds,
            self.members[index].layout,
        )
        .map_err(|why| why.about(format_args!("it does not match {} on {}", interface.name, interface.device)))?;
        let (workers, batch) = (Worker::crew(&model, wiring)?, model.info.batch);
        // To the scheduler, each place in a batch is a slot.
        let (slots, units) = (workers.len() * batch, model.info.units.min(workers.len()) * batch);
        let started = workers.iter().enumerate().try_for_each(|(slot, worker)| {
            let (engine, worker) = (self.clone(), worker.clone());
            self.spawn_for(index, &slot.to_string(), move || worker.serve(&engine))
        });
        if self.options.max_requests.is_none() {
            let others: usize = self
                .books()
                .members
                .iter()
                .enumerate()
                .filter(|(other, _)| *other != index)
                .map(|(_, m)| m.slots)
                .sum();
            self.pool.permits.raise_limit(Pool::default_limit(&interface.signature, others + slots));
        }
        let mut books = self.books();
        // Once the last request has ended, nobody is left to retire new workers.
        if started.is_err() || books.closed && books.scheduler.in_flight() == 0 {
            drop(books);
            workers.iter().for_each(|worker| worker.retire());
            return started.and(Err(error!(Cancelled, "the model has been shut down")));
        }
        let entry = &mut books.members[index];
        entry.workers = workers.into_iter().flat_map(|worker| std::iter::repeat_n(worker, batch)).collect();
        (entry.slots, entry.units, entry.batch, entry.notes) = (slots, units, batch, model.info.notes.clone());
        let replaced = entry.model.replace(model);
        // Under the lock, so that news of its first fault cannot come before this.
        let has_news = books.scheduler.state(index) == State::Compiling && self.announce(index, Change::Ready);
        self.step(books, Event::Ready { device: index, slots, units });
        if has_news {
            self.publish_events();
        }
        drop(replaced);
        Ok(())
    }

    pub(super) fn start_rebuild(self: &Arc<Self>, index: usize) {
        let engine = self.clone();
        let rebuild = move || engine.rebuild(index).unwrap_or_else(|error| engine.rebuild_failed(index, error));
        self.spawn_for(index, "rebuild", rebuild).unwrap_or_else(|error| self.rebuild_failed(index, error));
    }

    fn rebuild_failed(self: &Arc<Self>, index: usize, error: Error) {
        let mut books = self.books();
        books.members[index].last_error = Some(error);
        self.step(books, Event::NotReady(index));
    }

    fn rebuild(self: &Arc<Self>, index: usize) -> Result<()> {
        let member = &self.members[index];
        if let Some(isolator) = &member.isolator {
            isolator.kill_if(|child| {
                let mut books = self.books();
                let is_mate = |other: &usize| self.members[*other].config.fault_domain == member.config.fault_domain;
                let in_use =
                    (0..self.members.len()).filter(is_mate).any(|mate| !books.members[mate].workers.is_empty());
                !in_use && books.members[member.config.fault_domain].faulty_child.take() == Some(child)
            });
        }
        let mut books = self.books();
        let entry = &mut books.members[index];
        entry.rebuilds += 1;
        // New slots may be all that it takes, and compiling can take minutes, so the two are tried in turn.
        let (old, slots, last_error) =
            (entry.model.clone().filter(|_| entry.rebuilds % 2 == 1), entry.slots, entry.last_error.clone());
        drop(books);
        // A probe that hangs keeps its thread, so their number must be bounded.
        if self.threads.count(Kind::MayHang(index)) > 2 * slots + 2 {
            return Err(last_error.unwrap_or_else(|| error!(Lost, "its runs do not return")));
        }
        if old.is_some_and(|model| self.activate(index, model).is_ok()) {
            return Ok(());
        }
        member.check_file_unchanged().inspect_err(|why| {
            if !std::mem::replace(&mut self.books().members[index].is_kept_out, true) {
                tracing::warn!("{} stays out of service: {why}", member.label);
            }
        })?;
        self.activate(index, self.compile_member(index)?)
    }
}

impl Member {
    fn cannot_run(&self, error: &Error) -> Error {
        let file = text::file_name(self.path());
        match error.kind() {
            ErrorKind::BadModel if error.to_string().starts_with(&*file) => error.clone(),
            ErrorKind::BadConfig => error.clone().about(&self.label),
            _ => error.clone().about(format_args!("{} cannot run {file}", self.label)),
        }
    }

    fn log_failure(&self, error: &Error) {
        let failure = self.cannot_run(error);
        if self.named {
            tracing::warn!("{failure}; going on without {}", self.label)
        } else {
            tracing::info!("{failure}")
        }
    }
}

/// One error of the first one's kind, with each distinct message on its own line.
fn join(errors: Vec<Error>) -> Error {
    let mut lines: Vec<_> = errors.iter().map(Error::to_string).collect();
    lines.dedup();
    Error::new(errors.first().map_or(ErrorKind::Lost, Error::kind), lines.join("\n"))
}
