//! A worker's part in verifying: it keeps the answer of a real run, and runs other candidates' kept requests.

use super::Load;
use super::answers::{Kept, copy_to_host};
use super::sample;
use super::worker::{SlotState, Worker};
use crate::batching::{self, Part};
use crate::buffers::Outputs;
use crate::difference::Values;
use infermux_runtime::{Inputs as _, Output, Tensor, device_tensor};
use infermux_sched::{Answer, Keep, Report};
use infermux_types::{DType, Result, bail};
use std::sync::Arc;

/// A shorter input of one value is more likely a parameter, such as a scale, than a stand-in for data.
const SHORTEST_BLANK: usize = 8;

/// Integers other than bytes are indices, which noise would put out of range.
fn takes_noise(input: &Tensor) -> bool {
    let is_data = matches!(input.dtype(), DType::F16 | DType::F32 | DType::F64 | DType::U8 | DType::I8);
    is_data && input.bytes().len() >= SHORTEST_BLANK * input.dtype().size()
}

/// A warm-up on zeroes is common, and devices that differ on real data can agree on those.
fn is_blank(input: &Tensor) -> bool {
    takes_noise(input) && Values::of(input).are_all_equal()
}

/// A device that answers only zeroes would match such an answer. A single number may well say something.
fn says_nothing<'a>(outputs: impl IntoIterator<Item = &'a Tensor>) -> bool {
    let is_flat = |output: &Tensor| output.bytes().len() > output.dtype().size() && Values::of(output).are_all_equal();
    outputs.into_iter().all(|output| output.bytes().is_empty() || is_flat(output))
}

fn is_whole(part: &Part) -> bool {
    part.rows.is_empty() || part.rows.len() == part.inputs.tensor(0).shape()[0]
}

fn is_out_of_reach(part: &Part, own: &[Output]) -> bool {
    let given = (0..part.inputs.each.len()).map(|index| part.inputs.tensor(index));
    given.chain(own.iter().map(Output::tensor)).any(|it| device_tensor::location(it).is_some())
}

/// A copy, or else noise of its shape.
fn noise_if(is_wanted: bool, input: &Tensor) -> Result<Tensor> {
    let mut copy = copy_to_host(input)?;
    let mut random = fastrand::Rng::with_seed(0);
    match (input.dtype(), copy.bytes_mut()) {
        _ if !is_wanted || !takes_noise(input) => {}
        (DType::F16, bytes) => bytes.as_chunks_mut().0.fill_with(|| half::f16::from_f32(random.f32()).to_ne_bytes()),
        (DType::F32, bytes) => bytes.as_chunks_mut().0.fill_with(|| random.f32().to_ne_bytes()),
        (DType::F64, bytes) => bytes.as_chunks_mut().0.fill_with(|| random.f64().to_ne_bytes()),
        (_, bytes) => random.fill(bytes),
    }
    Ok(copy)
}

impl Worker {
    /// Copies the first request of a run that has succeeded, and its answer. If that fails, the request loses nothing.
    #[cold]
    pub(super) fn keep_answer(&self, state: &mut SlotState, load: &Load, keep: Keep, outputs: &mut Outputs) {
        let began = self.now();
        let (part, own) = match load {
            Load::Whole(part) => (part, &outputs.each),
            Load::Batch(parts) => (&parts[0], &outputs.parts[0].1.each),
            Load::Scratch | Load::Check(_) => return,
        };
        let whole = (keep == Keep::ForProof).then(|| self.copy_for_proof(state, part, own).ok()).flatten();
        outputs.report = whole.or_else(|| self.copy_answer(state, part, own, keep).ok());
        outputs.excused += self.now() - began;
    }

    /// An approximation may be far off on any row, so it gets the whole request, as that was given.
    fn copy_for_proof(&self, state: &mut SlotState, part: &Part, own: &[Output]) -> Result<Report> {
        let interface = self.context.lender.model.interface();
        let inputs: Arc<[Tensor]> = sample::copy_of(interface, &part.whole())?.into();
        let request = self.context.calibration.recognise(&inputs[..interface.required_inputs().len()]);
        if request.is_none() || is_out_of_reach(part, own) {
            bail!(Unsupported, "the request is a warm-up, or its tensors are in device memory");
        }
        let report = if is_whole(part) {
            self.report_of(inputs, own.iter().map(|output| copy_to_host(output.tensor())).collect::<Result<_>>()?)
        } else {
            self.answer_anew(state, inputs)?
        };
        let outputs = &report.answer.contents::<Kept>().outputs;
        self.context.comparer.learn(self.candidate, outputs);
        Ok(Report { is_blank: says_nothing(outputs), request, ..report })
    }

    fn copy_answer(&self, state: &mut SlotState, part: &Part, own: &[Output], keep: Keep) -> Result<Report> {
        let interface = self.context.lender.model.interface();
        // One row spares a slow device a long run.
        let takes_one_row = !part.rows.is_empty() && !self.context.independence.is_refuted();
        if !takes_one_row && !is_whole(part) {
            bail!(Unsupported, "the device answered only a part of the request");
        }
        let whole = part.whole();
        let inputs: Arc<[Tensor]> = sample::copy_of(interface, if takes_one_row { part } else { &whole })?.into();
        let is_out_of_reach = is_out_of_reach(part, own);
        let is_empty = inputs[..interface.required_inputs().len()].iter().all(|input| input.bytes().is_empty());
        let is_flat = !is_out_of_reach && says_nothing(own.iter().map(Output::tensor));
        let is_weak = is_flat || inputs.iter().any(is_blank);
        if keep != Keep::ForAudit && (is_out_of_reach || is_weak && inputs.iter().any(takes_noise)) {
            let noise =
                inputs.iter().map(|input| noise_if(is_flat || is_blank(input), input)).collect::<Result<_>>()?;
            // The model may refuse noise.
            match self.answer_anew(state, noise) {
                Err(_) if is_out_of_reach => return self.answer_anew(state, inputs),
                Err(_) => {}
                Ok(report) => return Ok(report),
            }
        } else if is_out_of_reach {
            bail!(Unsupported, "the request's tensors are in device memory");
        }
        let copy = |output: &Output| match takes_one_row {
            true => batching::first_row(output.tensor()),
            false => copy_to_host(output.tensor()),
        };
        let outputs: Vec<_> = own.iter().map(copy).collect::<Result<_>>()?;
        self.context.comparer.learn(self.candidate, &outputs);
        Ok(Report {
            is_blank: is_empty && is_flat || is_weak && keep == Keep::ForAudit,
            ..self.report_of(inputs, outputs)
        })
    }

    fn answer_anew(&self, state: &mut SlotState, inputs: Arc<[Tensor]>) -> Result<Report> {
        let mut scratch = Outputs::default();
        scratch.each.resize_with(self.output_count(), Output::default);
        self.run_scratch(state, &inputs, &mut scratch)?;
        let outputs = scratch.each.iter().map(|output| copy_to_host(output.tensor())).collect::<Result<_>>()?;
        Ok(self.report_of(inputs, outputs))
    }

    fn report_of(&self, inputs: Arc<[Tensor]>, outputs: Vec<Tensor>) -> Report {
        let answer = Answer::new(Kept { by: Some(self.candidate), inputs, outputs });
        Report { answer, is_blank: false, request: None, comparisons: Vec::new() }
    }

    #[cold]
    pub(super) fn run_check(&self, state: &mut SlotState, against: &[Answer], outputs: &mut Outputs) -> Result<()> {
        let Some(first) = against.first() else { bail!(Unsupported, "the comparison of answers was cancelled") };
        self.run_scratch(state, &first.contents::<Kept>().inputs, outputs)?;
        let began = self.now();
        let model = &self.context.lender.model;
        outputs.report = self.context.comparer.report(model, Some(self.candidate), &outputs.each, against).ok();
        outputs.excused = self.now() - began;
        Ok(())
    }
}
