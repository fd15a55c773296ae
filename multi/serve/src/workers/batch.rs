//! Runs several requests on one slot, and checks that their rows were independent.

use super::worker::{SlotState, Worker};
use crate::batching::{self, Part, RowCheck, Variety};
use crate::buffers::Outputs;
use infermux_runtime::{Inputs as _, Output, Row, Tensor};
use infermux_types::{ErrorKind, Result, bail};

/// A batch's tensors, which a slot keeps from one to the next.
#[derive(Default)]
pub(super) struct Gathered {
    inputs: Vec<Tensor>,
    outputs: Vec<Output>,
}

impl Gathered {
    pub(super) fn tensors(&mut self) -> impl Iterator<Item = &mut Tensor> {
        self.inputs.iter_mut().chain(self.outputs.iter_mut().map(|output| &mut output.buffer))
    }
}

/// Rows of a batch that are run alone, and where their outputs are.
struct Sample<'a> {
    part: Part,
    outputs: &'a [Output],
    first_row: usize,
}

impl<'a> Sample<'a> {
    fn rows_of(part: &Part, outputs: &'a [Output], count: usize) -> Vec<Self> {
        let one_row = |row: usize| Part { rows: part.rows.start + row..part.rows.start + row + 1, ..part.clone() };
        spread(part.rows.len(), count).map(|row| Self { part: one_row(row), outputs, first_row: row }).collect()
    }
}

/// At most `count` places below `length`, from the last to the first.
fn spread(length: usize, count: usize) -> impl Iterator<Item = usize> {
    let count = count.min(length);
    (0..count).map(move |step| length - 1 - step * (length - 1) / (count - 1).max(1))
}

impl Worker {
    /// Leaves each request's outputs in `whole.parts`. They all succeed, or all fail.
    #[inline(never)]
    pub(super) fn run_batch(&self, state: &mut SlotState, parts: &[Part], whole: &mut Outputs) -> Result<()> {
        whole.parts.extend(parts.iter().map(|part| (part.id, self.outputs_like(whole))).collect::<Vec<_>>());
        if self.places > 1 { self.run_in_places(state, parts, whole) } else { self.run_gathered(state, parts, whole) }
    }

    fn run_in_places(&self, state: &mut SlotState, parts: &[Part], whole: &mut Outputs) -> Result<()> {
        for (part, (_, own)) in parts.iter().zip(&mut whole.parts) {
            part.inputs.outputs_on_device.iter().for_each(|&index| own.each[index].stays_on_device = true);
        }
        let rows = parts.iter().zip(&mut whole.parts).map(|(part, (_, own))| Row::new(&*part.inputs, &mut own.each));
        let mut rows: Vec<_> = rows.collect();
        let result = state.slot.run(&mut rows);
        let costs: Vec<_> = rows.iter().map(|row| (row.copied_bytes, row.phases)).collect();
        for ((_, own), (copied_bytes, phases)) in whole.parts.iter_mut().zip(costs) {
            own.batch = parts.len();
            own.copied_bytes = copied_bytes;
            own.phases = phases;
        }
        result
    }

    fn run_gathered(&self, state: &mut SlotState, parts: &[Part], whole: &mut Outputs) -> Result<()> {
        let independence = &self.context.independence;
        let count = parts.iter().map(|part| part.rows.len()).sum();
        let (copied_bytes, phases) = self.run_rows(state, parts)?;
        let Gathered { inputs, outputs } = &mut state.gathered;
        if !self.has_rows(outputs, count) {
            bail!(Unsupported, "the model's outputs do not have one row for each input row");
        }
        let mut first = 0;
        for (part, (_, own)) in parts.iter().zip(&mut whole.parts) {
            let rows = first..first + part.rows.len();
            first = rows.end;
            own.batch = count;
            own.phases = phases;
            own.copied_bytes = copied_bytes * rows.len() as u64 / count as u64;
            own.copied_bytes += batching::scatter(outputs, rows, &mut own.each, &self.described().domain)?;
            whole.copied_bytes += own.copied_bytes;
        }
        outputs.iter_mut().for_each(|output| output.given = None);
        let variety = (count > 1).then(|| Variety::of(inputs[..self.required()].iter()));
        if let Some(row_check) = variety.and_then(|variety| independence.row_check(self.candidate, variety)) {
            let sample = |at: usize| Sample { part: parts[at].clone(), outputs: &whole.parts[at].1.each, first_row: 0 };
            let samples = match parts {
                [only] => Sample::rows_of(only, &whole.parts[0].1.each, row_check.samples),
                _ => Vec::from_iter(spread(parts.len(), row_check.samples).map(sample)),
            };
            let began = self.now();
            self.check(state, &row_check, &samples)?;
            whole.excused = self.now() - began;
        }
        if parts.len() > 1 && independence.is_refuted() {
            bail!(Unsupported, "the rows of a batch affect one another in this model");
        }
        Ok(())
    }

    /// Sees whether a request of several rows, which has just run whole, could have been split.
    #[inline(never)]
    pub(super) fn check_whole(&self, state: &mut SlotState, part: &Part, outputs: &mut Outputs) -> Result<()> {
        let inputs = (0..self.required()).map(|index| part.inputs.tensor(index));
        let row_check = self.context.independence.row_check(self.candidate, Variety::of(inputs));
        let Some(row_check) = row_check.filter(|_| self.has_rows(&outputs.each, part.rows.len())) else {
            return Ok(());
        };
        let samples = Sample::rows_of(part, &outputs.each, row_check.samples);
        let began = self.now();
        let checked = self.check(state, &row_check, &samples);
        outputs.excused = self.now() - began;
        // Its own answer is good whatever became of these.
        checked.or_else(|why| if why.kind() == ErrorKind::Lost { Err(why) } else { Ok(()) })
    }

    fn required(&self) -> usize {
        self.context.lender.model.interface().required_inputs().len()
    }

    /// Returns the bytes that it copied on the way in, and the phases.
    fn run_rows(&self, state: &mut SlotState, parts: &[Part]) -> Result<(u64, Option<infermux_types::Phases>)> {
        let Gathered { inputs, outputs } = &mut state.gathered;
        batching::gather(parts, self.required(), inputs, &self.described().domain, &|input| self.usage(input))?;
        outputs.resize_with(self.output_count(), Output::default);
        let gathered: usize = inputs.iter().map(|tensor| tensor.bytes().len()).sum();
        let mut rows = [Row::new(inputs, outputs)];
        state.slot.run(&mut rows).map(|()| (gathered as u64 + rows[0].copied_bytes, rows[0].phases))
    }

    fn refute(&self, output: usize, how: &str) {
        self.stop_batching(&format!(
            "output {:?} {how}",
            self.context.lender.model.interface().signature.outputs[output].name()
        ));
    }

    fn stop_batching(&self, why: &str) {
        if self.context.independence.refute() {
            batching::warn(&self.context.lender.model.interface().name, why);
        }
    }

    fn has_rows(&self, outputs: &[Output], count: usize) -> bool {
        let odd = outputs.iter().position(|output| output.tensor().shape().first() != Some(&count));
        odd.inspect(|&odd| {
            self.refute(odd, &format!("has shape {:?} for a batch of {count} rows", outputs[odd].tensor().shape()))
        });
        odd.is_none()
    }

    fn check(&self, state: &mut SlotState, row_check: &RowCheck, samples: &[Sample]) -> Result<()> {
        for Sample { part, outputs, first_row } in samples {
            let ran = self.run_rows(state, std::slice::from_ref(part));
            ran.inspect_err(|why| {
                if why.kind() == ErrorKind::BadRequest {
                    self.stop_batching(&format!("rows that succeed in a batch fail when run alone: {why}"));
                }
            })?;
            let rows = *first_row..first_row + part.rows.len();
            for (index, (alone, together)) in state.gathered.outputs.iter().zip(*outputs).enumerate() {
                if let Some(how) = batching::compare(
                    alone.tensor(),
                    together.tensor(),
                    rows.clone(),
                    self.context.lender.model.precision_of(self.candidate),
                ) {
                    self.refute(index, &how);
                    return Ok(());
                }
            }
        }
        self.context.independence.confirm(row_check, samples.len());
        Ok(())
    }
}
