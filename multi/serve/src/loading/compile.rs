//! Brings a model's devices into service: all at once, but for the standbys.

use super::{LoadedModel, interface};
use crate::buffers::Lender;
use crate::report::Change;
use crate::setup::{self, Candidate, Version};
use crate::workers::Worker;
use infermux_runtime::{self as runtime, CompileArgs, Model, lock};
use infermux_sched::{CandidateId, CandidateSet, Nanos, State};
use infermux_types::{Error, ErrorKind, Result, Signature, bail};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Once another device is ready, one that was given settings has this long to refuse them. The first of the list has
/// as long to get ready too, since until then the others serve unverified.
const PATIENCE: Duration = Duration::from_millis(100);
/// Another device of its fault domain may take the child down in the middle of a compile.
const TRIES_IN_A_CHILD: usize = 3;

/// When a candidate is compiled.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    AtStart,
    /// Its files may be gone by now.
    Late,
    /// No request needs it, so it may be skipped.
    Trial,
}

impl LoadedModel {
    /// Compiles on every device in parallel, and returns when the model can serve.
    pub(crate) fn compile(self: &Arc<Self>) -> Result<()> {
        let model = self.described();
        if model.options.strict && !model.absent.is_empty() {
            return Err(join_errors(self.absences().collect()));
        }
        model.candidate_ids().filter(|&id| !model.candidates[id].config.starts_asleep).for_each(|id| {
            self.start_compiling(id, if model.options.holds_files { Occasion::Late } else { Occasion::AtStart })
        });
        // Which file names the tensors must not depend on a race, and files that differ must be refused here.
        let mut wait_for_all = model.options.strict || !setup::have_one_file(&model.candidates);
        let mut compiled = self.await_signatures(false);
        if compiled.iter().any(|(_, first)| model.stated.signature_like(first).is_none()) {
            wait_for_all |= setup::may_differ(&model.candidates[..model.listed().count()]);
        }
        // A remembered winner's file must not name the tensors, if it is not the model's own.
        let is_of_other_file = |(id, first): &(CandidateId, Signature)| {
            !model.candidates[*id].has_common_file
                && model.primary(*id) != *id
                && model.stated.signature_like(first).is_none()
        };
        wait_for_all |= compiled.iter().any(is_of_other_file);
        if wait_for_all {
            self.dispatch.compile_all();
            compiled = self.await_signatures(true);
        }
        let interface = interface::choose(model, &compiled).inspect_err(|_| drop(model.interface.set(None)))?;
        drop(model.interface.set(interface));
        self.await_devices(wait_for_all);
        self.judge(&compiled)?;
        lock(&self.machine).iter().for_each(|machine| machine.name(&self.dispatch));
        Ok(())
    }

    pub(super) fn start_compiling(self: &Arc<Self>, id: CandidateId, occasion: Occasion) {
        let [this, failing] = [self.clone(), self.clone()];
        self.spawn_for(id, "compile", move || this.join(id, occasion), move |error| failing.give_up(id, error));
    }

    /// There are none if no candidate has compiled.
    fn await_signatures(&self, of_all: bool) -> Vec<(CandidateId, Signature)> {
        self.dispatch.outlets.changed.wait_until(None, || {
            let compiling = self.dispatch.candidates_in(State::Compiling);
            let known: CandidateSet = lock(&self.signatures).iter().map(|(id, _)| *id).collect();
            (compiling - known).is_empty() || !of_all && !known.is_empty()
        });
        lock(&self.signatures).clone()
    }

    fn await_devices(&self, wait_for_all: bool) {
        let compiling = || self.dispatch.candidates_in(State::Compiling);
        let changed = &self.dispatch.outlets.changed;
        changed.wait_until(None, || compiling().is_empty() || !wait_for_all && self.dispatch.can_serve());
        changed.wait_until(Some(Instant::now() + PATIENCE), || {
            compiling().iter().all(|id| id.index() > 0 && self.described().candidates[id].args.settings.is_empty())
        });
    }

    /// Waits until no device is compiling.
    pub(crate) fn await_all(&self) {
        self.dispatch.compile_all();
        self.dispatch.outlets.changed.wait_until(None, || self.dispatch.candidates_in(State::Compiling).is_empty());
    }

    /// Fails if the model must not go on without the devices that have failed so far.
    fn judge(&self, compiled: &[(CandidateId, Signature)]) -> Result<()> {
        let candidates = &self.described().candidates;
        let failed = self.dispatch.start_serving();
        let all_failed = failed.len() == self.described().listed().count();
        let is_fatal = |(id, error): &&(CandidateId, Error)| {
            let is_mismatch = error.kind() == ErrorKind::BadModel && compiled.iter().any(|(other, _)| other == id);
            all_failed
                || error.kind() == ErrorKind::BadConfig
                || self.is_missed(*id) && (self.described().options.strict || is_mismatch)
        };
        let mut fatal: Vec<_> =
            failed.iter().filter(is_fatal).map(|(id, why)| cannot_run(&candidates[*id], why)).collect();
        if all_failed {
            fatal.extend(self.absences());
        }
        if all_failed || !fatal.is_empty() {
            return Err(join_errors(fatal));
        }
        self.absences().for_each(|absence| tracing::warn!("{absence}"));
        failed.iter().for_each(|(id, error)| self.go_on_without(*id, error));
        Ok(())
    }

    fn is_missed(&self, id: CandidateId) -> bool {
        self.described().is_missed(id, self.dispatch.candidates_in(State::Unavailable))
    }

    fn absences(&self) -> impl Iterator<Item = Error> {
        self.described().absent.iter().map(|(name, why)| why.clone().about(format_args!("{name} is not available")))
    }

    fn tell(&self, id: CandidateId, change: Change) {
        if self.described().primary(id) == id {
            self.dispatch.outlets.events.tell(&self.described().candidates[id].label, change);
        }
    }

    fn join(&self, id: CandidateId, occasion: Occasion) {
        self.tell(id, Change::Compiling { step: "compiling".into(), done: 0.0 });
        let (Candidate { args, config, .. }, began) = (&self.described().candidates[id], Instant::now());
        let compile = |path: &Path| self.compile_candidate(id, path);
        let attempt = || {
            if occasion == Occasion::Trial {
                self.check_room(id)?;
            }
            let is_in_place = occasion == Occasion::AtStart && config.version == 0;
            let model =
                if is_in_place { compile(args.path.as_ref()) } else { self.files_of(id)?.with_original(compile) }?;
            if self.described().interface.get().is_none() {
                lock(&self.signatures).push((id, model.info.signature.clone()));
                self.dispatch.outlets.changed.raise();
            }
            self.activate(id, model, began.elapsed())
        };
        let mut joined = attempt();
        for _ in 1..if self.described().candidates[id].is_isolated { TRIES_IN_A_CHILD } else { 1 } {
            if joined.as_ref().is_err_and(|why| why.kind() == ErrorKind::Lost) {
                joined = attempt();
            }
        }
        match joined {
            Err(why)
                if occasion == Occasion::Trial && matches!(why.kind(), ErrorKind::Exhausted | ErrorKind::Transient) =>
            {
                tracing::info!("the trial of {} is skipped: {why}", self.described().candidates[id].label);
                self.dispatch.skip(id, why);
                self.dispatch.outlets.changed.raise();
            }
            joined => joined.unwrap_or_else(|error| self.give_up(id, error)),
        }
    }

    fn give_up(&self, id: CandidateId, error: Error) {
        let candidate = &self.described().candidates[id];
        let is_serving = self.dispatch.give_up(id, error.clone());
        if matches!(candidate.version, Version::Alternative(_)) && error.kind() == ErrorKind::BadModel {
            tracing::warn!("an alternative model file is skipped: {}", cannot_run(candidate, &error));
        } else if candidate.primary.is_some() {
            tracing::debug!("with other settings, {}", cannot_run(candidate, &error));
        } else if is_serving {
            self.go_on_without(id, &error);
        }
        self.tell(id, Change::Unavailable(error));
        self.dispatch.outlets.changed.raise();
    }

    fn go_on_without(&self, id: CandidateId, error: &Error) {
        log_failure(&self.described().candidates[id], error, self.is_missed(id));
        if error.kind() == ErrorKind::Lost {
            self.dispatch.await_return(id);
        }
    }

    pub(super) fn compile_candidate(&self, id: CandidateId, path: &Path) -> Result<Arc<Model>> {
        let progress = |step: &str, done| {
            self.tell(id, Change::Compiling { step: step.into(), done });
            self.dispatch.is_wanted()
        };
        let Candidate { device, supervisor, .. } = &self.described().candidates[id];
        let args = CompileArgs { path: path.into(), ..self.dispatch.args(id) };
        let began = Instant::now();
        runtime::compile(device, &args, supervisor.as_ref().map(|supervisor| &supervisor.isolator), &progress)
            .inspect(|_| self.dispatch.note_compile_time(id, began.elapsed()))
    }

    /// Makes the slots, and tells the dispatcher.
    pub(super) fn activate(&self, id: CandidateId, model: Arc<Model>, took: Duration) -> Result<()> {
        let described = self.described();
        let Some(interface) = described.interface.wait() else { bail!(Cancelled, "compiling was cancelled") };
        let wiring = setup::wire(
            &interface.signature,
            interface.required_inputs().len(),
            &model.info.signature,
            &described.options.binds,
            described.candidates[id].layout,
        )
        .map_err(|why| {
            why.about(format_args!(
                "its inputs and outputs do not match those of {} on {}",
                interface.name, interface.device
            ))
        })?;
        described.note_precision(id, model.info.precision);
        let workers = Worker::for_each_slot(self.context(), id, &model, wiring, self.dispatch.clone())?;
        let slots = self.dispatch.places_apart_from(id) + workers.len() * model.info.batch;
        let usual_limit = Lender::default_limit(interface.required_inputs(), slots);
        self.lender.permits.raise_limit(described.options.max_requests.unwrap_or(usual_limit));
        if let Err(unwanted) = self.dispatch.activate(id, model, workers, took.as_nanos() as Nanos) {
            unwanted.iter().for_each(Worker::retire);
            bail!(Cancelled, "the model has been shut down");
        }
        Ok(())
    }
}

fn cannot_run(candidate: &Candidate, error: &Error) -> Error {
    let file = candidate.file_name();
    match error.kind() {
        ErrorKind::BadModel if error.to_string().starts_with(&*file) => error.clone(),
        ErrorKind::BadConfig => error.clone().about(&candidate.label),
        _ => error.clone().about(format_args!("{} cannot run {file}", candidate.label)),
    }
}

fn log_failure(candidate: &Candidate, error: &Error, is_missed: bool) {
    let failure = cannot_run(candidate, error);
    if is_missed {
        tracing::warn!("{failure}; going on without {}", candidate.label)
    } else {
        tracing::info!("{failure}")
    }
}

/// One error of the first one's kind, with each distinct message on its own line.
fn join_errors(errors: Vec<Error>) -> Error {
    let mut lines: Vec<_> = errors.iter().map(Error::to_string).collect();
    lines.dedup();
    Error::new(errors.first().map_or(ErrorKind::Lost, Error::kind), lines.join("\n"))
}
