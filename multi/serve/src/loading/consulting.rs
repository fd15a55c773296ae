//! Asks the processor for a third opinion. It compiles the model for that one run, since that is seldom needed.

use super::LoadedModel;
use crate::background::{Niceness, Work};
use crate::setup::{self, Candidate};
use crate::workers::{Kept, copy_to_host};
use infermux_runtime::{self as runtime, CompileArgs, Device, Output, Row, Slot, lock};
use infermux_sched::{Answer, CheckId, Report};
use infermux_types::{DeviceKind, Result, bail, error};
use std::path::Path;
use std::sync::Arc;

impl LoadedModel {
    pub(super) fn start_consulting(self: Arc<Self>, check: CheckId, against: Vec<Answer>) {
        let (this, dispatch) = (self.clone(), self.dispatch.clone());
        let consult = move || {
            let began = this.described().clock.now();
            let report = this.consult(&against).inspect_err(|why| {
                tracing::debug!("the CPU cannot decide which of two differing devices is right: {why}")
            });
            this.dispatch.consulted(check, report.ok(), this.described().clock.now() - began);
        };
        // Nothing can stop it, so closing must not wait for it.
        let on_failure = move |_| dispatch.consulted(check, None, 0);
        self.spawn("infermux-verify".into(), Niceness::default(), Work::Aside, consult, on_failure);
    }

    /// By the most trusted engine that can run the request.
    fn consult(&self, against: &[Answer]) -> Result<Report> {
        let machine = lock(&self.machine).clone();
        let candidates = &self.described().candidates;
        let id = self.described().candidate_ids().find(|&id| candidates[id].has_common_file);
        let (Some(machine), Some(id), [_, ..]) = (machine, id, against) else {
            bail!(Unsupported, "there is no model file for the CPU");
        };
        self.check_room(id)?;
        let registry = machine.registry();
        let mut families =
            Vec::from_iter(registry.families().filter(|it| DeviceKind::of_family(it) == Some(DeviceKind::Cpu)));
        families.sort_by_key(|family| registry.trust_in(family));
        let engines = families.into_iter().flat_map(|family| registry.devices(family).unwrap_or_default());
        // This run is in the application's process, which the user may have kept an engine out of.
        let is_isolated = |device: &Device| candidates.iter().any(|it| it.is_isolated && it.device.name == device.name);
        let mut reports =
            engines.filter(|it| !is_isolated(it)).map(|it| self.consult_engine(it, &candidates[id], against));
        reports.find_map(Result::ok).ok_or_else(|| error!(Unsupported, "no CPU engine can run the model"))
    }

    fn consult_engine(&self, device: &Arc<Device>, candidate: &Candidate, against: &[Answer]) -> Result<Report> {
        let described = self.described();
        let interface = described.interface();
        let compile = |path: &Path| {
            let args = CompileArgs { path: path.into(), workers: Some(1), ..CompileArgs::default() };
            runtime::compile(device, &args, None, &|_, _| self.dispatch.is_wanted())
        };
        let model = candidate.files.with_original(compile)?;
        let required = interface.required_inputs().len();
        let wiring = setup::wire(&interface.signature, required, &model.info.signature, &[], None)?;
        let inputs: Vec<_> = against[0].contents::<Kept>().inputs.iter().map(copy_to_host).collect::<Result<_>>()?;
        let mut outputs = Vec::from_iter(wiring.outputs.iter().map(|_| Output::default()));
        Slot::new(&model, wiring)?.run(&mut [Row::new(&inputs, &mut outputs)])?;
        self.context().comparer.report(described, None, &outputs, against)
    }
}
