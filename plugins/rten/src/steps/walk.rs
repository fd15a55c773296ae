//! One request's way through the steps of a plan.

use super::plan::{Block, Step};
use super::sizes::{self, Operands};
use super::{Context, Runner};
use infermux_sdk::room::{self, Reservation};
use infermux_sdk::{Result, bail, error};
use rten::{Value, ValueOrView, ValueView};
use rten_tensor::{Layout, Tensor};

pub(super) struct Walk<'a, 'v> {
    runner: &'a Runner,
    context: &'a Context<'a>,
    /// For each place. rten keeps the constants.
    values: Vec<Option<ValueOrView<'v>>>,
    /// What has been allocated since there was last known to be room. Many small values add up.
    unchecked_bytes: u64,
    /// Of the tensors in `values`, now and at the most.
    live_bytes: u64,
    peak_bytes: u64,
}

/// A sequence is left out, since measuring a growing one at each turn of a loop would take ever longer.
fn tensor_bytes(value: &ValueOrView) -> u64 {
    match value.as_view() {
        ValueView::Sequence(_) => 0,
        tensor => sizes::bytes(&tensor),
    }
}

fn integer(value: &Value, step: &Step) -> Result<i32> {
    let item = value.as_tensor_view::<i32>().and_then(|tensor| tensor.item().copied());
    item.ok_or_else(|| error!(Unsupported, "{} has a condition or a count that is not one integer", step.node.name))
}

impl<'a, 'v> Walk<'a, 'v> {
    pub(super) fn new(runner: &'a Runner, context: &'a Context) -> Self {
        let values = runner.ids.iter().map(|_| None).collect();
        Self { runner, context, values, unchecked_bytes: 0, live_bytes: 0, peak_bytes: 0 }
    }

    pub(super) fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    pub(super) fn block(&mut self, block: &Block, inputs: Vec<ValueOrView<'v>>) -> Result<Vec<Value>> {
        self.context.check_wanted()?;
        if inputs.len() != block.inputs.len() {
            bail!(Unsupported, "a subgraph takes {} inputs, and is given {}", block.inputs.len(), inputs.len());
        }
        block.inputs.iter().zip(inputs).for_each(|(&place, value)| self.put(place, value));
        for step in &block.steps {
            self.context.check_wanted()?;
            match &step.bodies[..] {
                [] => self.operator(step)?,
                [body] => self.repeat(step, body)?,
                branches => self.branch(step, branches)?,
            }
            step.last_uses.iter().for_each(|&place| drop(self.take(place)));
        }
        let mut outputs = Vec::with_capacity(block.outputs.len());
        for (index, &place) in block.outputs.iter().enumerate() {
            let is_last_use = place >= block.first_place && !block.outputs[index + 1..].contains(&place);
            outputs.push(self.owned(place, is_last_use)?);
        }
        Ok(outputs)
    }

    fn put(&mut self, place: usize, value: ValueOrView<'v>) {
        self.take(place);
        self.live_bytes += tensor_bytes(&value);
        self.values[place] = Some(value);
    }

    fn take(&mut self, place: usize) -> Option<ValueOrView<'v>> {
        self.values[place].take().inspect(|value| self.live_bytes -= tensor_bytes(value))
    }

    fn make_room(&mut self, bytes: u64) -> Result<Reservation> {
        self.peak_bytes = self.peak_bytes.max(self.live_bytes.saturating_add(bytes));
        let unchecked = self.unchecked_bytes.saturating_add(bytes);
        self.unchecked_bytes = if unchecked < room::SMALL { unchecked } else { 0 };
        room::reserve(unchecked)
    }

    /// The value itself if nothing else needs it, or else a copy.
    fn owned(&mut self, place: usize, is_last_use: bool) -> Result<Value> {
        let bytes = match &self.values[place] {
            Some(ValueOrView::Value(_)) if is_last_use => return Ok(self.take(place).expect("just seen").into_owned()),
            Some(value) => sizes::bytes(&value.as_view()),
            None => sizes::bytes_of_shape(self.runner.plan.places[place].constant_shape.as_deref().unwrap_or_default()),
        };
        let _room = self.make_room(bytes)?;
        match &self.values[place] {
            Some(value) => Ok(value.to_owned()),
            None => self.constant(place),
        }
    }

    fn constant(&self, place: usize) -> Result<Value> {
        Ok(self.runner.compute(Vec::new(), &[place], self.context)?.remove(0))
    }

    fn give(&mut self, step: &Step, results: Vec<Value>) -> Result<()> {
        if step.outputs.iter().skip(results.len()).any(Option::is_some) {
            bail!(Unsupported, "{} gives only {} of its {} results", step.node.name, results.len(), step.outputs.len());
        }
        for (place, result) in step.outputs.iter().zip(results) {
            if let Some(place) = *place {
                self.put(place, result.into());
            }
        }
        Ok(())
    }

    fn operator(&mut self, step: &Step) -> Result<()> {
        let bytes = sizes::needed_by(&step.node, &StepOperands { walk: self, step }, self.context.threads);
        let _room = self.make_room(bytes).map_err(|why| why.about(&step.node.name))?;
        let mut read: Vec<_> = step.inputs.iter().flatten().copied().collect();
        read.sort_unstable();
        read.dedup();
        // rten computes in place where it owns an operand.
        let (runner, mut inputs) = (self.runner, Vec::with_capacity(read.len()));
        for &place in read.iter().filter(|place| step.last_uses.contains(place)) {
            inputs.extend(self.take(place).map(|value| (runner.ids[place], value)));
        }
        let lend = |&place: &usize| Some((runner.ids[place], self.values[place].as_ref()?.as_view().into()));
        inputs.extend(read.iter().filter_map(lend));
        let written: Vec<_> = step.outputs.iter().flatten().copied().collect();
        let results = runner.compute(inputs, &written, self.context)?;
        if results.iter().any(|result| result.ndim() > sizes::MOST_DIMENSIONS) {
            bail!(Unsupported, "{} gives more than {} dimensions", step.node.name, sizes::MOST_DIMENSIONS);
        }
        written.into_iter().zip(results).for_each(|(place, result)| self.put(place, result.into()));
        Ok(())
    }

    fn integer_input(&mut self, step: &Step, index: usize) -> Result<Option<i32>> {
        let place = step.inputs.get(index).copied().flatten();
        place.map(|place| integer(&self.owned(place, false)?, step)).transpose()
    }

    fn branch(&mut self, step: &Step, branches: &[Block]) -> Result<()> {
        let Some(condition) = self.integer_input(step, 0)? else {
            bail!(Unsupported, "{} has no condition", step.node.name)
        };
        let results = self.block(&branches[usize::from(condition == 0)], Vec::new())?;
        self.give(step, results)
    }

    fn repeat(&mut self, step: &Step, body: &Block) -> Result<()> {
        let turns = self.integer_input(step, 0)?.unwrap_or(i32::MAX);
        let mut condition = self.integer_input(step, 1)?.unwrap_or(1);
        let carried = step.inputs.iter().skip(2).flatten().map(|&place| self.owned(place, false));
        let mut carried = carried.collect::<Result<Vec<_>>>()?;
        let Some(scanned) = body.outputs.len().checked_sub(1 + carried.len()) else {
            bail!(Unsupported, "the body of {} has too few outputs", step.node.name)
        };
        let (mut scans, mut turn) = (Vec::from_iter((0..scanned).map(|_| Vec::new())), 0);
        while turn < turns && condition != 0 {
            let counters = [turn, condition].map(|number| Value::from(Tensor::from(number)));
            let inputs = counters.into_iter().chain(carried).map(Into::into).collect();
            carried = self.block(body, inputs)?;
            for (scan, part) in scans.iter_mut().zip(carried.split_off(carried.len() - scanned)) {
                let _room = self.make_room_in(scan).map_err(|why| why.about(&step.node.name))?;
                scan.push(part);
            }
            condition = integer(&carried.remove(0), step)?;
            turn += 1;
        }
        // The count, or the lack of one, may have been clamped.
        if turn == i32::MAX && condition != 0 {
            bail!(Unsupported, "{} has more iterations than rten can count", step.node.name);
        }
        for parts in scans {
            let bytes = parts.iter().map(|part| sizes::bytes(&part.as_view())).sum();
            let _room = self.make_room(bytes).map_err(|why| why.about(&step.node.name))?;
            carried.push(stack(&parts).ok_or_else(|| {
                error!(Unsupported, "{} scans no values, or values of different shapes or types", step.node.name)
            })?);
        }
        self.give(step, carried)
    }

    /// A full list doubles.
    fn make_room_in(&mut self, list: &Vec<Value>) -> Result<Reservation> {
        self.make_room(if list.len() == list.capacity() { 2 * size_of_val(&list[..]) as u64 } else { 0 })
    }
}

fn stack(parts: &[Value]) -> Option<Value> {
    let first = parts.first()?;
    let shape: Vec<_> = std::iter::once(parts.len()).chain(first.shape().iter().copied()).collect();
    macro_rules! stack {
        ($type:ty) => {{
            let mut elements = Vec::with_capacity(parts.len() * first.len());
            for part in parts {
                elements
                    .extend(part.as_tensor_view::<$type>().filter(|part| *part.shape() == shape[1..])?.iter().copied());
            }
            Some(Tensor::<$type>::from_data(&shape[..], elements).into())
        }};
    }
    match first {
        Value::FloatTensor(_) => stack!(f32),
        Value::Int32Tensor(_) => stack!(i32),
        Value::Int8Tensor(_) => stack!(i8),
        Value::UInt8Tensor(_) => stack!(u8),
        _ => None,
    }
}

struct StepOperands<'a> {
    walk: &'a Walk<'a, 'a>,
    step: &'a Step,
}

impl StepOperands<'_> {
    fn place(&self, index: usize) -> Option<usize> {
        self.step.inputs.get(index).copied().flatten()
    }
}

impl Operands for StepOperands<'_> {
    fn count(&self) -> usize {
        self.step.inputs.len()
    }

    fn value(&self, index: usize) -> Option<ValueView<'_>> {
        Some(self.walk.values[self.place(index)?].as_ref()?.as_view())
    }

    fn is_last_use(&self, index: usize) -> bool {
        self.place(index).is_some_and(|place| self.step.last_uses.contains(&place))
    }

    fn constant_shape(&self, index: usize) -> Option<&[usize]> {
        self.walk.runner.plan.places[self.place(index)?].constant_shape.as_deref()
    }

    fn constant(&self, index: usize) -> Option<Value> {
        self.walk.constant(self.place(index)?).ok()
    }
}
