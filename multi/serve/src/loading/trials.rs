//! What a trial needs besides compiling: room in memory, and perhaps a file in a lower precision.

use super::LoadedModel;
use crate::setup::{Candidate, Conversion, Files, Method, private_folder};
use infermux_runtime::lock;
use infermux_sched::CandidateId;
use infermux_types::{ErrorKind, Result, bail, error, room};
use std::sync::Arc;

/// Compiling GPT-2 on a second engine took 3.4 times its file's size, and quantising MiniLM in Python 5 times.
const MEMORY_TO_COMPILE: u64 = 4;
const MEMORY_TO_CONVERT: u64 = 6;

impl LoadedModel {
    /// Fails with `Exhausted` if a trial would take over half of the free memory.
    pub(super) fn check_room(&self, id: CandidateId) -> Result<()> {
        let Candidate { files, version, .. } = &self.described().candidates[id];
        let factor = if version.converted().is_some() { MEMORY_TO_CONVERT } else { MEMORY_TO_COMPILE };
        let (needed, free) = (factor * files.bytes(), room::available());
        if needed > free / 2 {
            bail!(
                Exhausted,
                "it would need about {} MiB of memory, which is over half of the {} MiB free",
                needed >> 20,
                free >> 20
            );
        }
        Ok(())
    }

    /// The files that a candidate compiles, which this makes if need be.
    pub(super) fn files_of(&self, id: CandidateId) -> Result<Arc<Files>> {
        let candidate = &self.described().candidates[id];
        let Some(converted) = candidate.version.converted() else { return Ok(candidate.files.clone()) };
        if let Some(file) = converted.file() {
            return Ok(file);
        }
        let file = Arc::new(self.convert(candidate, converted.method).inspect_err(|why| {
            if why.kind() == ErrorKind::Transient && self.dispatch.is_wanted() && converted.is_first_failure() {
                tracing::warn!("{} is not tried: {why}", candidate.describe_version());
            }
        })?);
        converted.set_file(Some(file.clone()));
        let mut conversions = self.described().candidates.iter().filter_map(|it| it.version.converted());
        if conversions.all(|it| it.method != Method::Int8Static || it.file().is_some()) {
            self.context().calibration.release_samples();
        }
        Ok(file)
    }

    /// Has each file converted anew, with the next requests to calibrate it.
    pub(crate) fn forget_conversions(&self) {
        self.context().calibration.reopen();
        let candidates = self.described().candidates.iter();
        candidates.filter_map(|candidate| candidate.version.converted()).for_each(|converted| converted.set_file(None));
    }

    fn convert(&self, candidate: &Candidate, method: Method) -> Result<Files> {
        let model = self.described();
        let samples = if method == Method::Int8Static { self.context().calibration.samples() } else { Vec::new() };
        if method == Method::Int8Static && samples.is_empty() {
            bail!(Transient, "it needs at least two different requests, one to calibrate it and one to verify it");
        }
        let folder = private_folder().map_err(|why| error!(Transient, "it needs a temporary folder: {why}"))?;
        let target = folder.path().join("converted.onnx");
        let machine = lock(&self.machine).clone().ok_or_else(|| error!(Transient, "the model has been closed"))?;
        let (python, is_wanted) = (machine.python(), &|| self.dispatch.is_wanted());
        let job = |source: &_| {
            (model.formats.convert)(&Conversion {
                method,
                source,
                target: &target,
                samples: &samples,
                python,
                is_wanted,
            })
        };
        candidate.files.with_original(job)?;
        // It is held open, so nothing is left behind however the process ends.
        let file = Files::new(&target, &[]);
        if file.hold() { Ok(file) } else { Err(error!(Transient, "the converted file cannot be opened")) }
    }
}
