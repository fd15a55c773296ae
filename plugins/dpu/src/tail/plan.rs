//! Turns a model's operators into the steps of a tail. The file is not trusted, so each shape is worked out again here.

use super::ops::{Operator, Rounding};
use super::{Source, Step, Tail, Work};
use crate::facts::{Op, Subgraph, Tensor, power_of_two};
use infermux_sdk::{DType, Quantization, Result, Shape, TensorSpec, bail, error};
use std::collections::{HashMap, HashSet};

/// One request's part of a tensor.
#[derive(Clone)]
struct Value {
    source: Source,
    shape: Vec<usize>,
    /// What a step of `int8` stands for. `None` for floats.
    scale: Option<f32>,
    /// Where the DPU's channels have got to, if they are still an axis.
    channel_axis: Option<usize>,
}

struct Planner<'a> {
    /// The first dimension of the DPU's outputs. Above 1, each row is another request's.
    rows: i32,
    values: HashMap<&'a str, Value>,
    steps: Vec<Step>,
}

impl Tail {
    /// For a model whose only DPU subgraph is `dpu`, with the outputs `specs`. Fails if it leaves any other work.
    pub(crate) fn plan(subgraphs: &[Subgraph], dpu: &Subgraph, specs: &[TensorSpec]) -> Result<Self> {
        let ops = after_the_dpu(subgraphs, dpu)?;
        let is_dpus = |name: &String| dpu.outputs.iter().any(|tensor| tensor.name == *name);
        if ops.iter().all(|op| op.kind == "fix2float" && op.inputs.iter().all(is_dpus)) {
            return Ok(Self::empty(specs));
        }
        let mut planner = Planner::new(dpu, specs)?;
        let read: HashSet<_> = ops.iter().flat_map(|op| op.inputs.iter().chain(&op.other_inputs)).collect();
        let unread = dpu.outputs.iter().filter(|tensor| !read.contains(&tensor.name));
        let mut outputs = Vec::from_iter(unread.map(|tensor| planner.values[&*tensor.name].output(&tensor.name)));
        let mut kinds = Vec::new();
        for op in needed(&ops, &read) {
            let about =
                |why: infermux_sdk::Error| why.about(format_args!("{:?}, which makes {:?}", op.kind, op.output.name));
            let is_last = !read.contains(&op.output.name);
            // As in a model with no tail, the host does the last conversion, and only if it is asked to.
            if is_last && op.kind == "fix2float" {
                let integers = planner.integers_of(op).map_err(about)?;
                outputs.push(integers.output(&op.inputs[0]));
                continue;
            }
            let value = planner.add(op).map_err(about)?;
            outputs.extend(is_last.then(|| value.output(&op.output.name)));
            planner.values.insert(&op.output.name, value);
            kinds.extend((!kinds.contains(&op.kind)).then(|| op.kind.clone()));
        }
        outputs.sort_by(|(a, _), (b, _)| a.name().cmp(b.name()));
        outputs.dedup();
        if let Some(pair) = outputs.windows(2).find(|pair| pair[0].0.name() == pair[1].0.name()) {
            bail!(Unsupported, "{:?} is an output at two scales", pair[0].0.name());
        }
        Ok(Self { steps: planner.steps, outputs, kinds })
    }
}

/// The processor's operators in order, without those that declare an input or convert it for the DPU, as the host can.
fn after_the_dpu<'a>(subgraphs: &'a [Subgraph], dpu: &Subgraph) -> Result<Vec<&'a Op>> {
    let (mut inputs, mut ops) = (HashSet::new(), Vec::new());
    for op in subgraphs.iter().flat_map(|subgraph| &subgraph.ops) {
        if matches!(&*op.kind, "data" | "data-fix") {
            inputs.insert(&op.output.name);
        } else if !dpu.inputs.iter().any(|tensor| tensor.name == op.output.name) {
            ops.push(op);
        } else if op.kind != "float2fix" || !op.inputs.iter().all(|input| inputs.contains(input)) {
            bail!(Unsupported, "the DPU's input {:?} must first be computed on the CPU", op.output.name);
        }
    }
    Ok(ops)
}

/// Without the operators that only work out the shape for a `reshape`, since the file states every shape.
fn needed<'a>(ops: &[&'a Op], read: &HashSet<&String>) -> Vec<&'a Op> {
    let (mut wanted, mut needed) = (HashSet::new(), Vec::new());
    for &op in ops.iter().rev() {
        if !read.contains(&op.output.name) || wanted.contains(&op.output.name) {
            wanted.extend(&op.inputs);
            needed.push(op);
        }
    }
    needed.reverse();
    needed
}

fn required<T>(attribute: Option<T>, name: &str) -> Result<T> {
    attribute.ok_or_else(|| error!(Unsupported, "it has no usable {name}"))
}

/// What a step of `int8` stands for in a conversion.
fn scale_of(Op { attributes, .. }: &Op) -> Result<f32> {
    if (attributes.bit_width, attributes.if_signed) != (Some(8), Some(true)) {
        bail!(Unsupported, "only signed 8-bit integers are supported");
    }
    Ok(1.0 / required(attributes.fix_point.and_then(power_of_two), "fix_point")?)
}

fn quantize(op: &Op) -> Result<Operator> {
    let rounding = match op.attributes.round_mode.as_deref() {
        Some("DPU_ROUND") => Some(Rounding::Up),
        Some("STD_ROUND") => Some(Rounding::AwayFromZero),
        Some("PY3_ROUND") => Some(Rounding::ToEven),
        _ => None,
    };
    Ok(Operator::Quantize(1.0 / scale_of(op)?, required(rounding, "round_mode")?))
}

fn elements(shape: &[usize]) -> usize {
    shape.iter().product()
}

impl Value {
    fn output(&self, name: &str) -> (TensorSpec, Source) {
        let spec = match self.scale {
            Some(scale) => {
                TensorSpec::fixed(name, DType::I8, &self.shape).with_quantization(Quantization { scale, zero_point: 0 })
            }
            None => TensorSpec::fixed(name, DType::F32, &self.shape),
        };
        let is_channels_last = self.channel_axis.is_some_and(|axis| axis + 1 == self.shape.len());
        (if is_channels_last { spec.with_channels_last() } else { spec }, self.source)
    }
}

impl<'a> Planner<'a> {
    fn new(dpu: &'a Subgraph, specs: &[TensorSpec]) -> Result<Self> {
        let rows = dpu.outputs.first().map_or(1, |tensor| tensor.shape[0]);
        let mut planner = Self { rows, values: HashMap::new(), steps: Vec::new() };
        for (index, (tensor, spec)) in dpu.outputs.iter().zip(specs).enumerate() {
            let shape = planner.shape_of(tensor)?;
            let channel_axis = spec.is_channels_last().then(|| shape.len() - 1);
            let scale = spec.quantization().map(|steps| steps.scale);
            planner.values.insert(&tensor.name, Value { source: Source::Dpu(index), shape, scale, channel_axis });
        }
        Ok(planner)
    }

    /// One request's part of the shape that the file states.
    fn shape_of(&self, Tensor { name, shape: stated, .. }: &Tensor) -> Result<Vec<usize>> {
        let mut shape = Vec::from_iter(stated.iter().map(|&size| size.try_into().unwrap_or(0)));
        if shape.contains(&0) || Shape::new(&shape).and_then(|shape| shape.bytes(DType::F32)).is_err() {
            bail!(Unsupported, "{name:?} has the shape {stated:?}");
        }
        if self.rows > 1 {
            self.keep_rows_apart(stated.first() != Some(&self.rows))?;
            shape[0] = 1;
        }
        Ok(shape)
    }

    fn keep_rows_apart(&self, would_mix: bool) -> Result<()> {
        if would_mix && self.rows > 1 {
            bail!(Unsupported, "it would mix the {} requests of a batch", self.rows);
        }
        Ok(())
    }

    fn axis_of(&self, op: &Op, rank: usize) -> Result<usize> {
        let axis = op.attributes.axis.map(|axis| if axis < 0 { axis + rank as i32 } else { axis });
        let axis = required(axis.and_then(|axis| usize::try_from(axis).ok()).filter(|&axis| axis < rank), "axis")?;
        self.keep_rows_apart(axis == 0).map(|()| axis)
    }

    /// At least one.
    fn inputs_of(&self, op: &Op) -> Result<Vec<Value>> {
        let value = |name: &String| {
            let found = self.values.get(&**name).cloned();
            found.ok_or_else(|| error!(Unsupported, "its input {name:?} does not come from the DPU"))
        };
        required((!op.inputs.is_empty()).then_some(()), "input")?;
        op.inputs.iter().map(value).collect()
    }

    /// The input of a `fix2float`, at the scale that the operator gives it.
    fn integers_of(&self, op: &Op) -> Result<Value> {
        let input = self.inputs_of(op)?.swap_remove(0);
        required(input.scale, "integer input")?;
        Ok(Value { scale: Some(scale_of(op)?), ..input })
    }

    fn push(&mut self, work: Work, shape: &[usize]) -> usize {
        self.steps.push(Step { work, elements: elements(shape) });
        self.steps.len() - 1
    }

    fn buffer_of(&mut self, value: &Value) -> usize {
        match value.source {
            Source::Buffer(buffer) => buffer,
            Source::Dpu(output) => {
                let loaded = self.steps.iter().position(|step| matches!(step.work, Work::Load(it) if it == output));
                loaded.unwrap_or_else(|| self.push(Work::Load(output), &value.shape))
            }
        }
    }

    /// Adds a step whose result is like `like`.
    fn compute(&mut self, operator: Operator, inputs: &[Value], like: Value) -> Value {
        let inputs = inputs.iter().map(|input| self.buffer_of(input)).collect();
        Value { source: Source::Buffer(self.push(Work::Compute(operator, inputs), &like.shape)), ..like }
    }

    fn elementwise(&mut self, operator: Operator, input: Value, scale: Option<f32>) -> Value {
        self.compute(operator, std::slice::from_ref(&input), Value { scale, ..input.clone() })
    }

    fn add(&mut self, op: &Op) -> Result<Value> {
        let (shape, attributes) = (self.shape_of(&op.output)?, &op.attributes);
        let first = || Ok(self.inputs_of(op)?.swap_remove(0));
        let floats = || first().and_then(|input| required(input.scale.is_none().then_some(input), "float input"));
        let value = match &*op.kind {
            "fix2float" => self.elementwise(Operator::Scale(scale_of(op)?), self.integers_of(op)?, None),
            "float2fix" => self.elementwise(quantize(op)?, floats()?, Some(scale_of(op)?)),
            "fix" => {
                let rounded = self.elementwise(quantize(op)?, floats()?, None);
                self.elementwise(Operator::Scale(scale_of(op)?), rounded, None)
            }
            "sigmoid" => self.elementwise(Operator::Sigmoid, floats()?, None),
            "hard-sigmoid" => self.elementwise(Operator::HardSigmoid, floats()?, None),
            "hard-sigmoid-fix" => {
                let one = required(attributes.hsigmoid_in.and_then(power_of_two), "hsigmoid_in")?;
                let divisor = required(attributes.shift_hsigmoid.and_then(power_of_two), "shift_hsigmoid")?;
                let input = first()?;
                required(input.scale, "integer input")?;
                let scale = required(op.output.scale(), "fix_point")?;
                self.elementwise(Operator::FixedHardSigmoid { one, divisor }, input, Some(scale))
            }
            "softmax" => {
                let input = floats()?;
                let axis = self.axis_of(op, input.shape.len())?;
                let (length, stride) = (input.shape[axis], elements(&input.shape[axis + 1..]));
                self.elementwise(Operator::Softmax { length, stride }, input, None)
            }
            "reshape" | "reshape-fix" | "flatten" | "squeeze" => self.reshape(first()?, &shape)?,
            "transpose" => self.transpose(op, first()?)?,
            "concat" | "concat-fix" => self.concat(op, &shape)?,
            _ => bail!(Unsupported, "infermux does not implement this operator"),
        };
        let dtype = if value.scale.is_some() { "XINT8" } else { "FLOAT32" };
        if value.shape != shape || !op.output.dtype.eq_ignore_ascii_case(dtype) {
            bail!(Unsupported, "it gives {dtype} {:?}, but the file says {:?} {shape:?}", value.shape, op.output.dtype);
        }
        Ok(value)
    }

    fn reshape(&mut self, input: Value, shape: &[usize]) -> Result<Value> {
        if elements(shape) != elements(&input.shape) {
            bail!(Unsupported, "{:?} cannot be given the shape {shape:?}", input.shape);
        }
        let channel_axis = input.channel_axis.filter(|_| input.shape == shape);
        Ok(Value { source: Source::Buffer(self.buffer_of(&input)), shape: shape.into(), channel_axis, ..input })
    }

    fn transpose(&mut self, op: &Op, input: Value) -> Result<Value> {
        let order = Vec::from_iter(op.attributes.order.iter().flatten().map(|&axis| axis as usize));
        let is_whole = order.len() == input.shape.len() && (0..order.len()).all(|axis| order.contains(&axis));
        required(is_whole.then_some(()), "order")?;
        self.keep_rows_apart(order.first() != Some(&0))?;
        let axes = Vec::from_iter(order.iter().map(|&axis| (input.shape[axis], elements(&input.shape[axis + 1..]))));
        let channel_axis = order.iter().position(|&axis| Some(axis) == input.channel_axis);
        let like = Value { shape: axes.iter().map(|(length, _)| *length).collect(), channel_axis, ..input };
        Ok(self.compute(Operator::Transpose(axes), &[input], like))
    }

    fn concat(&mut self, op: &Op, shape: &[usize]) -> Result<Value> {
        let (inputs, axis) = (self.inputs_of(op)?, self.axis_of(op, shape.len())?);
        let but_axis = |shape: &[usize]| Vec::from_iter((0..shape.len()).map(|at| (at != axis).then_some(shape[at])));
        let fits = inputs.iter().all(|input| but_axis(&input.shape) == but_axis(shape))
            && inputs.iter().map(|input| input.shape[axis]).sum::<usize>() == shape[axis];
        if !fits {
            bail!(Unsupported, "its inputs do not add up to the shape {shape:?}");
        }
        let Value { source, scale, channel_axis, .. } = inputs[0];
        if inputs.iter().any(|input| input.scale != scale) || scale.zip(op.output.scale()).is_some_and(|(a, b)| a != b)
        {
            bail!(Unsupported, "its tensors differ in their types or scales");
        }
        let channel_axis = channel_axis.filter(|_| inputs.iter().all(|input| input.channel_axis == channel_axis));
        let lengths = inputs.iter().map(|input| elements(&input.shape[axis..])).collect();
        Ok(self.compute(Operator::Concat(lengths), &inputs, Value { source, shape: shape.into(), scale, channel_axis }))
    }
}
