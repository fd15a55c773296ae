//! Which of a model's members race one another, in which variants, and which of them compile at once.

use super::lineup::Lineup;
use super::member::Member;
use super::options::{CompileOptions, Policy};
use super::remembered::{self, Recalled};
use infermux_sched::{MAX_MEMBERS, MemberId, MemberSet};
use infermux_types::{DeviceKind, FIX_SHAPES_SETTING, Hint, SHARED_THREADS_SETTING};
use std::num::NonZero;
use std::time::Duration;

/// An engine that has this setting divides the cores among its workers.
const THREADS_SETTING: &str = "threads";
/// One for the holder, and one for an entrant.
const VARIANTS_EACH: usize = 2;
/// In ONNX Runtime's place, a remembered winner that takes longer to compile must not hold up the program's start.
const QUICK_COMPILE: Duration = Duration::from_millis(250);

impl Member {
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
        let is_random = self.members.iter().any(|member| member.graph.is_some_and(|graph| graph.is_random));
        for member in &mut self.members {
            member.config.has_tolerance = options.tolerance.is_some();
            member.config.may_be_random = member.graph.is_none();
            member.config.is_compared =
                !member.device.timing_only && !is_random && options.tolerance != Some(f64::INFINITY);
        }
        let listed = MemberId::first(self.members.len());
        for first in listed.clone().filter(|_| is_adaptive) {
            let device = |id: MemberId| &self.members[id].device;
            let hardware = device(first).hardware_name();
            let engines: MemberSet = listed.clone().filter(|&id| device(id).hardware_name() == hardware).collect();
            // Two devices of one family are parts of the hardware, and do add up.
            let is_twice =
                |id| engines.iter().filter(|&it| device(it).name.family == device(id).name.family).count() > 1;
            if engines.iter().next() == Some(first) && !engines.iter().any(is_twice) && (engines.len() > 1 || is_plain)
            {
                self.arrange_race(engines, options);
            }
        }
    }

    fn arrange_race(&mut self, engines: MemberSet, options: &CompileOptions) {
        let are_held = engines.iter().all(|id| self.members[id].files.hold());
        let mut rivals = engines;
        for engine in engines.iter() {
            let member = &mut self.members[engine];
            member.config.is_emulated =
                member.config.is_processor && member.device.hardware.kind.is_some_and(|kind| kind != DeviceKind::Cpu);
            member.config.may_sleep = are_held;
            member.config.shares_threads = member.setting(SHARED_THREADS_SETTING).is_some();
            if are_held && self.offer_tunings(engine, options) && self.members.len() + VARIANTS_EACH <= MAX_MEMBERS {
                for _ in 0..VARIANTS_EACH {
                    let mut variant = self.members[engine].clone();
                    variant.config.variant_of = Some(engine);
                    variant.config.starts_asleep = true;
                    rivals.set(MemberId::new(self.members.len()), true);
                    self.members.push(variant);
                }
            }
        }
        if rivals.len() == 1 {
            return;
        }
        rivals.iter().for_each(|id| self.members[id].config.rivals = rivals);
        // Otherwise each must compile before the model is known to be sound.
        let one_file = self.members.iter().all(|member| member.args.path == self.members[0].args.path);
        let may_wait = are_held && one_file && !options.strict && options.binds.is_empty();
        let recalled = are_held.then(|| remembered::recall(&self.members, rivals, options)).flatten();
        let recalled = recalled.filter(|Recalled { choice, compile_time, .. }| {
            let is_quick = compile_time.is_some_and(|time| time <= QUICK_COMPILE);
            !options.is_drop_in || is_quick || engines.iter().next() == Some(choice.winner)
        });
        for (place, engine) in engines.iter().enumerate().filter(|_| may_wait) {
            let member = &mut self.members[engine];
            // Compiling elsewhere may take minutes, and a bad setting must be refused at once.
            let can_wait = place > 0 && member.config.is_processor && !member.has_own_settings;
            member.config.starts_asleep = can_wait || recalled.is_some();
        }
        if let Some(Recalled { choice, shapes, .. }) = &recalled {
            let winner = &mut self.members[choice.winner];
            winner.config.starts_asleep = false;
            winner.args.workers = choice.tuning.workers.or(winner.args.workers);
            winner.args.shapes = shapes.clone();
        }
        self.recalled.extend(recalled);
    }

    /// Notes what the user has left open of an engine's settings. Returns whether there is anything.
    fn offer_tunings(&mut self, engine: MemberId, options: &CompileOptions) -> bool {
        let inputs = self.stated.signature.as_ref().map_or(&[][..], |signature| &signature.inputs);
        let promised = options.shapes.of_each(inputs, "").unwrap_or_default();
        let is_dynamic = inputs.iter().zip(promised).any(|(spec, shape)| spec.shape().is_none() && shape.is_none());
        let member = &mut self.members[engine];
        if !member.config.is_processor || member.watched {
            return false;
        }
        if member.has_setting(THREADS_SETTING)
            && member.setting(THREADS_SETTING).is_none()
            && member.args.workers.is_none()
        {
            member.config.cores = std::thread::available_parallelism().map_or(1, NonZero::get);
            member.config.usual_workers = if options.hint == Hint::Latency { 1 } else { member.config.cores };
        }
        let is_allowed = member.setting(FIX_SHAPES_SETTING).is_none_or(|value| value.eq_ignore_ascii_case("true"));
        member.config.fixes_shapes =
            member.has_setting(FIX_SHAPES_SETTING) && is_allowed && is_dynamic && member.has_common_file;
        member.config.cores > 1 || member.config.fixes_shapes
    }
}
