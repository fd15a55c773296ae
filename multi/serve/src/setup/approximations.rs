//! Adds the candidates that approximate a model: other precisions, and other files.

use super::candidate::Candidate;
use super::files::{Files, check_file};
use super::formats::{Formats, Method};
use super::graph::GraphTraits;
use super::options::{CompileOptions, PrecisionChoice};
use super::version::{Converted, Version};
use infermux_sched::{CandidateId, Nanos, SECOND};
use infermux_types::{DeviceKind, Precision, Result, text};
use std::path::PathBuf;
use std::sync::Arc;

/// Converting took 1 to 5 s on the models of `make bench`: this long, and this much more for each byte of the files.
const CONVERSION_TIME: Nanos = SECOND;
const NANOS_PER_BYTE: Nanos = 30;

struct Alternative {
    path: PathBuf,
    files: Arc<Files>,
    graph: Option<GraphTraits>,
    mixes_rows: bool,
    is_taken: bool,
}

/// Makes the approximations of one model's devices.
pub(super) struct Approximations {
    lowers_precision: bool,
    alternatives: Vec<Alternative>,
    converted: Vec<Arc<Converted>>,
}

impl Approximations {
    pub(super) fn new(options: &CompileOptions, formats: Formats) -> Result<Self> {
        let open = |path: &PathBuf| {
            check_file(path)?;
            let stated = (formats.read)(path, options.batching);
            let files = Arc::new(Files::new(path, &stated.weight_files));
            files.hold();
            let (graph, mixes_rows) = (stated.graph, stated.mixes_rows.is_some());
            Ok(Alternative { path: files.path().into(), files, graph, mixes_rows, is_taken: false })
        };
        let alternatives = options.alternatives.iter().map(open).collect::<Result<_>>()?;
        Ok(Self { lowers_precision: options.precision == PrecisionChoice::Auto, alternatives, converted: Vec::new() })
    }

    pub(super) fn are_wanted(&self) -> bool {
        self.lowers_precision || !self.alternatives.is_empty()
    }

    /// Those of one candidate of the list, the cheapest to try first.
    pub(super) fn of(&mut self, id: CandidateId, own: &Candidate) -> Vec<Candidate> {
        let mut found = Vec::new();
        let takers = self.alternatives.iter_mut().enumerate().filter(|(_, it)| own.device.takes(&it.path));
        for (place, alternative) in takers {
            alternative.is_taken = true;
            let mut candidate = of_other_file(id, own, Version::Alternative(place));
            candidate.args.path = alternative.path.clone().into();
            (candidate.files, candidate.graph) = (alternative.files.clone(), alternative.graph);
            found.push(Candidate { mixes_rows: alternative.mixes_rows, ..candidate });
        }
        let capabilities = own.device.capabilities(&own.args.settings);
        let key = own.device.stated.precision_setting.as_ref();
        let is_set = own.args.settings.iter().any(|(own, _)| Some(own) == key);
        let is_full = own.graph.is_none_or(|graph| graph.precision == Precision::Fp32);
        if self.lowers_precision && is_full && !is_set && capabilities.precisions.contains(&Precision::Fp32) {
            let lower = [Precision::Fp16, Precision::Bf16, Precision::Tf32];
            for (precision, key) in
                lower.into_iter().filter(|it| capabilities.precisions.contains(it)).zip(key.iter().cycle())
            {
                let mut candidate = Candidate { version: Version::Narrowed(precision), ..own.extra(id, None, false) };
                candidate.args.settings.push(((*key).clone(), precision.to_string()));
                found.push(candidate);
            }
            found.extend(methods(own, &capabilities.precisions).map(|method| self.converted(id, own, method)));
        }
        found.iter_mut().zip(1..).for_each(|(candidate, number)| candidate.config.version = number);
        found
    }

    fn converted(&mut self, id: CandidateId, own: &Candidate, method: Method) -> Candidate {
        let known =
            self.converted.iter().find(|it| it.method == method && Arc::ptr_eq(&it.source, &own.files)).cloned();
        let converted = known.unwrap_or_else(|| {
            self.converted.push(Arc::new(Converted::new(method, own.files.clone())));
            self.converted[self.converted.len() - 1].clone()
        });
        let mut candidate = of_other_file(id, own, Version::Converted(converted));
        candidate.config.conversion_time = CONVERSION_TIME + NANOS_PER_BYTE * own.files.bytes();
        // Its scales would follow all the requests of a batch.
        Candidate { mixes_rows: method == Method::Int8Dynamic, ..candidate }
    }

    pub(super) fn warn_of_unused(&self) {
        for alternative in self.alternatives.iter().filter(|it| !it.is_taken) {
            tracing::warn!("no device here can try the alternative model file {}", text::file_name(&alternative.path));
        }
    }
}

/// It cannot take inputs in the place of weights, since those may have been converted.
fn of_other_file(id: CandidateId, own: &Candidate, version: Version) -> Candidate {
    let mut candidate = Candidate { version, has_common_file: false, ..own.extra(id, None, false) };
    candidate.args.settings.retain(|(key, _)| Some(key) != own.device.stated.overridable_inputs_setting.as_ref());
    candidate
}

/// INT8 pays on a processor. FP16 does on a GPU, where it takes a file unless the device has a setting for it.
fn methods(own: &Candidate, offered: &[Precision]) -> impl Iterator<Item = Method> + use<> {
    let (is_processor, is_gpu) = (own.config.is_processor, own.device.hardware.kind == Some(DeviceKind::Gpu));
    let suited = own.graph.map(|graph| {
        [
            (is_gpu && !offered.contains(&Precision::Fp16)).then_some(Method::Fp16),
            (is_processor && graph.has_products).then_some(Method::Int8Dynamic),
            (is_processor && graph.has_convolutions).then_some(Method::Int8Static),
        ]
    });
    suited.into_iter().flatten().flatten()
}
