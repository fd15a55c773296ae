//! Which of a model's candidates race one another, in which variants, and which of them compile at once.

use super::candidate::Candidate;
use super::lineup::Lineup;
use super::options::{CompileOptions, Policy};
use super::remembered::{self, Recalled};
use infermux_sched::{CandidateId, CandidateSet, MAX_CANDIDATES};
use infermux_types::{DeviceKind, FIX_SHAPES_SETTING, Hint, SHARED_THREADS_SETTING};
use std::num::NonZero;
use std::time::Duration;

/// An engine that has this setting divides the cores among its workers.
const THREADS_SETTING: &str = "threads";
/// One for the holder, and one for an entrant.
const VARIANTS_EACH: usize = 2;
/// In ONNX Runtime's place, a remembered winner that takes longer to compile must not hold up the program's start.
const QUICK_COMPILE: Duration = Duration::from_millis(250);

impl Candidate {
    fn has_setting(&self, key: &str) -> bool {
        self.device.settings.iter().any(|known| known == key)
    }

    fn setting(&self, key: &str) -> Option<&str> {
        self.args.settings.iter().find(|(given, _)| given == key).map(|(_, value)| value.as_str())
    }
}

impl Lineup {
    /// `is_plain` is for a `MULTI` that names no device, and so leaves the settings of a lone engine to us too.
    pub(super) fn arrange_races(&mut self, options: &CompileOptions, is_plain: bool) {
        let is_adaptive = options.policy == Policy::Adaptive;
        let is_random = self.candidates.iter().any(|candidate| candidate.graph.is_some_and(|graph| graph.is_random));
        for candidate in &mut self.candidates {
            candidate.config.has_tolerance = options.tolerance.is_some();
            candidate.config.may_be_random = candidate.graph.is_none();
            candidate.config.is_compared =
                !candidate.device.timing_only && !is_random && options.tolerance != Some(f64::INFINITY);
        }
        let listed = CandidateId::first(self.candidates.len());
        for first in listed.clone().filter(|_| is_adaptive) {
            let device = |id: CandidateId| &self.candidates[id].device;
            let hardware = device(first).hardware_name();
            let engines: CandidateSet = listed.clone().filter(|&id| device(id).hardware_name() == hardware).collect();
            // Two devices of one family are parts of the hardware, and do add up.
            let is_twice =
                |id| engines.iter().filter(|&it| device(it).name.family == device(id).name.family).count() > 1;
            if engines.iter().next() == Some(first) && !engines.iter().any(is_twice) && (engines.len() > 1 || is_plain)
            {
                self.arrange_race(engines, options);
            }
        }
    }

    fn arrange_race(&mut self, engines: CandidateSet, options: &CompileOptions) {
        let are_held = engines.iter().all(|id| self.candidates[id].files.hold());
        let mut rivals = engines;
        for engine in engines.iter() {
            let candidate = &mut self.candidates[engine];
            candidate.config.is_emulated = candidate.config.is_processor
                && candidate.device.hardware.kind.is_some_and(|kind| kind != DeviceKind::Cpu);
            candidate.config.may_sleep = are_held;
            candidate.config.shares_threads = candidate.setting(SHARED_THREADS_SETTING).is_some();
            if are_held
                && self.offer_tunings(engine, options)
                && self.candidates.len() + VARIANTS_EACH <= MAX_CANDIDATES
            {
                for _ in 0..VARIANTS_EACH {
                    let mut variant = self.candidates[engine].clone();
                    variant.config.variant_of = Some(engine);
                    variant.config.starts_asleep = true;
                    rivals.set(CandidateId::new(self.candidates.len()), true);
                    self.candidates.push(variant);
                }
            }
        }
        if rivals.len() == 1 {
            return;
        }
        rivals.iter().for_each(|id| self.candidates[id].config.rivals = rivals);
        // Otherwise each must compile before the model is known to be sound.
        let one_file = self.candidates.iter().all(|candidate| candidate.args.path == self.candidates[0].args.path);
        let may_wait = are_held && one_file && !options.strict && options.binds.is_empty();
        let recalled = are_held.then(|| remembered::recall(&self.candidates, rivals, options)).flatten();
        let recalled = recalled.filter(|Recalled { choice, compile_time, .. }| {
            let is_quick = compile_time.is_some_and(|time| time <= QUICK_COMPILE);
            !options.is_drop_in || is_quick || engines.iter().next() == Some(choice.winner)
        });
        for (place, engine) in engines.iter().enumerate().filter(|_| may_wait) {
            let candidate = &mut self.candidates[engine];
            // Compiling elsewhere may take minutes, and a bad setting must be refused at once.
            let can_wait = place > 0 && candidate.config.is_processor && !candidate.has_own_settings;
            candidate.config.starts_asleep = can_wait || recalled.is_some();
        }
        if let Some(Recalled { choice, shapes, .. }) = &recalled {
            let winner = &mut self.candidates[choice.winner];
            winner.config.starts_asleep = false;
            winner.args.workers = choice.tuning.workers.or(winner.args.workers);
            winner.args.shapes = shapes.clone();
        }
        self.recalled.extend(recalled);
    }

    /// Notes what the user has left open of an engine's settings. Returns whether there is anything.
    fn offer_tunings(&mut self, engine: CandidateId, options: &CompileOptions) -> bool {
        let inputs = self.stated.signature.as_ref().map_or(&[][..], |signature| &signature.inputs);
        let promised = options.shapes.of_each(inputs, "").unwrap_or_default();
        let is_dynamic = inputs.iter().zip(promised).any(|(spec, shape)| spec.shape().is_none() && shape.is_none());
        let candidate = &mut self.candidates[engine];
        if !candidate.config.is_processor || candidate.watched {
            return false;
        }
        if candidate.has_setting(THREADS_SETTING)
            && candidate.setting(THREADS_SETTING).is_none()
            && candidate.args.workers.is_none()
        {
            candidate.config.cores = std::thread::available_parallelism().map_or(1, NonZero::get);
            candidate.config.usual_workers = if options.hint == Hint::Latency { 1 } else { candidate.config.cores };
        }
        let is_allowed = candidate.setting(FIX_SHAPES_SETTING).is_none_or(|value| value.eq_ignore_ascii_case("true"));
        candidate.config.fixes_shapes =
            candidate.has_setting(FIX_SHAPES_SETTING) && is_allowed && is_dynamic && candidate.has_common_file;
        candidate.config.cores > 1 || candidate.config.fixes_shapes
    }
}
