//! Which of a model's candidates race one another, which other settings they are tried with, and which compile at once.

use super::approximations::Approximations;
use super::candidate::{Candidate, have_one_file};
use super::lineup::Lineup;
use super::options::{CompileOptions, Policy};
use super::remembered::{Recalled, Records};
use infermux_sched::{CandidateId, CandidateSet, MAX_CANDIDATES};
use infermux_types::Hint;
use std::num::NonZero;
use std::time::Duration;

/// In ONNX Runtime's place, a remembered winner that takes longer to compile must not hold up the program's start.
const QUICK_COMPILE: Duration = Duration::from_millis(250);

impl Lineup {
    /// `is_plain` is for a `MULTI` that names no device, and so leaves the settings of a lone engine to us too.
    pub(super) fn arrange_races(&mut self, options: &CompileOptions, is_plain: bool, mut others: Approximations) {
        let is_random = self.candidates.iter().any(|candidate| candidate.graph.is_some_and(|graph| graph.is_random));
        for candidate in &mut self.candidates {
            candidate.config.has_tolerance = options.tolerance.is_some();
            candidate.config.may_be_random = candidate.graph.is_none();
            candidate.config.is_compared =
                !candidate.device.timing_only && !is_random && options.tolerance != Some(f64::INFINITY);
        }
        let can_approximate = !is_random || options.tolerance == Some(f64::INFINITY);
        if others.are_wanted() && !can_approximate {
            tracing::warn!("the model draws random numbers, so no lower precision or other file can be verified");
        }
        let listed: CandidateSet = CandidateId::first(self.candidates.len()).collect();
        for first in listed.iter() {
            let device = |id: CandidateId| &self.candidates[id].device;
            let engines = listed.filter(|id| device(id).hardware_name() == device(first).hardware_name());
            // Two devices of one family are parts of the hardware, and do add up.
            let is_twice = |id| engines.filter(|it| device(it).name.family == device(id).name.family).len() > 1;
            let is_ours = options.policy == Policy::Adaptive && !engines.iter().any(is_twice);
            let engines = if is_ours { engines } else { CandidateSet::only(first) };
            if engines.first() != Some(first) {
                continue;
            }
            let first_extra = self.candidates.len();
            if others.are_wanted() && can_approximate {
                self.add_approximations(engines, &mut others);
            }
            if self.candidates.len() > first_extra || is_ours && (engines.len() > 1 || is_plain) {
                self.arrange_race(engines, first_extra, options, is_ours.then_some(engines == listed));
            }
        }
        if can_approximate {
            others.warn_of_unused();
        }
    }

    fn add_approximations(&mut self, engines: CandidateSet, others: &mut Approximations) {
        for id in engines.iter() {
            let own = &self.candidates[id];
            let competes = !own.config.only_stands_by || engines.first() == Some(id);
            if competes && !own.device.timing_only && own.files.hold() {
                let room = MAX_CANDIDATES - self.candidates.len();
                self.candidates.extend(others.of(id, own).into_iter().take(room));
            }
        }
    }

    /// The candidates from `first_extra` on are its approximations. `has_all_devices` is `None` unless settings race too.
    fn arrange_race(
        &mut self,
        engines: CandidateSet,
        first_extra: usize,
        options: &CompileOptions,
        has_all_devices: Option<bool>,
    ) {
        let with_extras = |count: usize| engines | (first_extra..count).map(CandidateId::new).collect();
        let primaries = with_extras(self.candidates.len());
        let are_held = primaries.iter().all(|id| self.candidates[id].files.hold());
        let records = are_held.then(|| Records::new(&self.candidates, primaries, options)).flatten();
        for id in primaries.iter() {
            let Candidate { config, device, args, .. } = &mut self.candidates[id];
            config.only_stands_by &= engines.first() != Some(id) && engines.has(id);
            config.may_sleep = are_held;
            config.shares_threads = device.capabilities(&args.settings).shares_threads;
            has_all_devices.filter(|_| are_held).inspect(|&is_alone| self.add_settings(id, options, is_alone));
        }
        let competitors = with_extras(self.candidates.len());
        if competitors.len() == 1 {
            return;
        }
        competitors.iter().for_each(|id| self.candidates[id].config.competitors = competitors);
        let mut recalled = records.as_ref().and_then(|records| records.recall(&self.candidates));
        let is_chosen = |it: &Recalled| it.progress.is_decided || Some(it.progress.winner) != engines.first();
        if !options.tune && primaries != engines && !recalled.as_ref().is_some_and(is_chosen) {
            tracing::warn!(
                "tuning is off, and no choice is remembered for this model, machine and options, so no lower precision \
                 or alternative is used. Run `infermux tune` with the same options"
            );
        }
        if let Some(recalled) = recalled.as_mut().filter(|_| options.is_drop_in && options.tune) {
            self.keep_start_quick(recalled);
        }
        // Otherwise each must compile before the model is known to be sound.
        let may_wait = are_held && have_one_file(&self.candidates) && !options.strict && options.binds.is_empty();
        for (place, id) in engines.iter().enumerate().filter(|_| may_wait) {
            let candidate = &mut self.candidates[id];
            // Compiling elsewhere may take minutes, and a bad setting must be refused at once.
            let can_wait = place > 0 && candidate.config.is_processor && !candidate.has_own_settings;
            let has_lost = recalled.as_ref().is_some_and(|it| it.progress.is_decided || place == 0);
            candidate.config.starts_asleep = can_wait || has_lost;
        }
        if let Some(Recalled { progress, shapes, .. }) = &recalled {
            let winner = &mut self.candidates[progress.winner];
            winner.config.starts_asleep = false;
            winner.args.shapes = shapes.clone();
        }
        self.recalled.extend(recalled);
        self.records.extend(records);
    }

    /// Starts on the first engine, and leaves a winner that is slow to compile to be tried again within the budget.
    fn keep_start_quick(&self, Recalled { progress, shapes, compile_time, .. }: &mut Recalled) {
        let config = self.candidates[progress.winner].config;
        let is_slow = compile_time.is_none_or(|time| time > QUICK_COMPILE) && config.version == 0;
        if let Some(first) = config.competitors.first().filter(|&first| is_slow && first != progress.winner) {
            progress.tried.set(progress.winner, false);
            (progress.winner, progress.only_shape, progress.is_decided) = (first, None, false);
            *shapes = self.candidates[first].args.shapes.clone();
        }
    }

    /// Adds a candidate for each setting that the device says is worth trying, and that the user has left open.
    /// The processor `is_alone` if the model has no other hardware.
    fn add_settings(&mut self, id: CandidateId, options: &CompileOptions, is_alone: bool) {
        let inputs = self.stated.signature.as_ref().map_or(&[][..], |signature| &signature.inputs);
        let promised = options.shapes.of_each(inputs, "").unwrap_or_default();
        let is_dynamic = inputs.iter().zip(promised).any(|(spec, shape)| spec.shape().is_none() && shape.is_none());
        let listed = self.candidates[id].primary.unwrap_or(id);
        let has_common_file = self.candidates[listed].has_common_file;
        let primary = &mut self.candidates[id];
        if !primary.config.is_processor || primary.watched {
            return;
        }
        let capabilities = primary.device.capabilities(&primary.args.settings);
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let (mut divisions, mut shared_threads) = (vec![None], None);
        if capabilities.divides_cores && primary.args.workers.is_none() {
            // With a worker for each core, a lone caller would get one core until a race had found that out.
            let is_needed = is_alone && options.hint != Hint::Latency && cores > 1;
            shared_threads = primary.device.stated.shared_threads_setting.clone().filter(|_| is_needed);
            let usual = if options.hint == Hint::Latency || shared_threads.is_some() { 1 } else { cores };
            primary.config.workers = Some(usual);
            // Each worker then has about 1, 2, 4 or more threads. Approximations are many, so they get only the two ends.
            let ladder = (0..=cores.ilog2()).rev().map(|doublings| cores >> doublings);
            let ladder = ladder.filter(|&workers| id == listed || workers == 1 || workers == cores);
            divisions.extend(ladder.filter(|&workers| workers != usual).map(Some));
        }
        let may_fix_shapes = capabilities.gains_from_fixed_shapes && is_dynamic && has_common_file;
        let settings = divisions.into_iter().flat_map(|workers| [(workers, false), (workers, true)]).skip(1);
        for (workers, is_for_one_shape) in settings.filter(|&(_, is_for_one_shape)| may_fix_shapes || !is_for_one_shape)
        {
            if self.candidates.len() < MAX_CANDIDATES {
                self.candidates.push(self.candidates[id].extra(listed, workers, is_for_one_shape));
            }
        }
        if let Some(key) = shared_threads {
            self.candidates[id].args.settings.push((key, cores.to_string()));
            self.candidates[id].config.shares_threads = true;
        }
    }
}
