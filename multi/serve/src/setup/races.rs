//! Which of a model's candidates race one another, which other settings they are tried with, and which compile at once.

use super::candidate::Candidate;
use super::lineup::Lineup;
use super::options::{CompileOptions, Policy};
use super::remembered::{self, Recalled, Record};
use infermux_sched::{CandidateId, CandidateSet, MAX_CANDIDATES};
use infermux_types::{DeviceKind, Hint};
use std::num::NonZero;
use std::time::Duration;

/// In ONNX Runtime's place, a remembered winner that takes longer to compile must not hold up the program's start.
const QUICK_COMPILE: Duration = Duration::from_millis(250);

impl Lineup {
    /// `is_plain` is for a `MULTI` that names no device, and so leaves the settings of a lone engine to us too.
    pub(super) fn arrange_races(&mut self, options: &CompileOptions, is_plain: bool) {
        let is_random = self.candidates.iter().any(|candidate| candidate.graph.is_some_and(|graph| graph.is_random));
        for candidate in &mut self.candidates {
            candidate.config.has_tolerance = options.tolerance.is_some();
            candidate.config.may_be_random = candidate.graph.is_none();
            candidate.config.is_compared =
                !candidate.device.timing_only && !is_random && options.tolerance != Some(f64::INFINITY);
        }
        let listed: CandidateSet = CandidateId::first(self.candidates.len()).collect();
        for first in listed.iter().filter(|_| options.policy == Policy::Adaptive) {
            let device = |id: CandidateId| &self.candidates[id].device;
            let engines = listed.filter(|id| device(id).hardware_name() == device(first).hardware_name());
            // Two devices of one family are parts of the hardware, and do add up.
            let is_twice = |id| engines.filter(|it| device(it).name.family == device(id).name.family).len() > 1;
            if engines.first() == Some(first) && !engines.iter().any(is_twice) && (engines.len() > 1 || is_plain) {
                self.arrange_race(engines, options);
            }
        }
    }

    fn arrange_race(&mut self, engines: CandidateSet, options: &CompileOptions) {
        let are_held = engines.iter().all(|id| self.candidates[id].files.hold());
        let record = are_held.then(|| remembered::find(&self.candidates, engines, options)).flatten();
        let first_extra = self.candidates.len();
        for id in engines.iter() {
            let Candidate { config, device, args, .. } = &mut self.candidates[id];
            config.is_emulated = config.is_processor && device.hardware.kind.is_some_and(|it| it != DeviceKind::Cpu);
            config.may_sleep = are_held;
            config.shares_threads = device.capabilities(&args.settings).shares_threads;
            if are_held {
                self.add_extras(id, options, record.as_ref());
            }
        }
        let competitors = engines | (first_extra..self.candidates.len()).map(CandidateId::new).collect();
        if competitors.len() == 1 {
            return;
        }
        competitors.iter().for_each(|id| self.candidates[id].config.competitors = competitors);
        let recalled = record.and_then(|record| record.recall(&self.candidates, competitors));
        let recalled = recalled.filter(|Recalled { choice, compile_time, .. }| {
            let is_quick = compile_time.is_some_and(|time| time <= QUICK_COMPILE);
            !options.is_drop_in || is_quick || engines.first() == Some(choice.winner)
        });
        // Otherwise each must compile before the model is known to be sound.
        let one_file = self.candidates.iter().all(|candidate| candidate.args.path == self.candidates[0].args.path);
        let may_wait = are_held && one_file && !options.strict && options.binds.is_empty();
        for (place, id) in engines.iter().enumerate().filter(|_| may_wait) {
            let candidate = &mut self.candidates[id];
            // Compiling elsewhere may take minutes, and a bad setting must be refused at once.
            let can_wait = place > 0 && candidate.config.is_processor && !candidate.has_own_settings;
            candidate.config.starts_asleep = can_wait || recalled.is_some();
        }
        if let Some(Recalled { choice, shapes, .. }) = &recalled {
            let winner = &mut self.candidates[choice.winner];
            winner.config.starts_asleep = false;
            winner.args.shapes = shapes.clone();
        }
        self.recalled.extend(recalled);
    }

    /// Adds a candidate for each setting that the device says is worth trying, and that the user has left open.
    fn add_extras(&mut self, id: CandidateId, options: &CompileOptions, record: Option<&Record>) {
        let inputs = self.stated.signature.as_ref().map_or(&[][..], |signature| &signature.inputs);
        let promised = options.shapes.of_each(inputs, "").unwrap_or_default();
        let is_dynamic = inputs.iter().zip(promised).any(|(spec, shape)| spec.shape().is_none() && shape.is_none());
        let primary = &mut self.candidates[id];
        if !primary.config.is_processor || primary.watched {
            return;
        }
        let capabilities = primary.device.capabilities(&primary.args.settings);
        let mut divisions = vec![None];
        if capabilities.divides_cores && primary.args.workers.is_none() {
            let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
            let remembered = record.and_then(|record| record.workers_of(&primary.label));
            primary.config.workers = Some(if options.hint == Hint::Latency { 1 } else { cores });
            // Each worker then has about 1, 2, 4 or more threads.
            let ladder = Vec::from_iter((0..=cores.ilog2()).map(|doublings| cores >> doublings).chain(remembered));
            let others = (1..=cores)
                .filter(|workers| ladder.contains(workers))
                .filter(|&workers| Some(workers) != primary.config.workers);
            divisions.extend(others.map(Some));
        }
        let may_fix_shapes = capabilities.gains_from_fixed_shapes && is_dynamic && primary.has_common_file;
        let settings = divisions.into_iter().flat_map(|workers| [(workers, false), (workers, true)]).skip(1);
        for (workers, is_for_one_shape) in settings.filter(|&(_, is_for_one_shape)| may_fix_shapes || !is_for_one_shape)
        {
            if self.candidates.len() < MAX_CANDIDATES {
                self.candidates.push(self.candidates[id].extra(id, workers, is_for_one_shape));
            }
        }
    }
}
