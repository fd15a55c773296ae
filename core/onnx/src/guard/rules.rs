//! What must be made sure of at each node.

use super::checks::{Demand, InputCheck};
use super::facts::{Doubt, EMPTIED_WITHIN};
use super::operators::{
    Jump, emptied_by, growing_operands, ignores_values, is_exact_in_any_precision, is_noisy, jump, moved_inputs,
};
use super::walk::Walk;
use super::{Editor, Engine, Facts, Grade, Need, Range};
use crate::proto::{Node, Tensor};
use infermux_sdk::{DType, Result, bail};

/// How near a tie an approximate value may come: a few dozen of the last bits of `float32`, or two of `float16`.
const MARGIN: f32 = 4e-6;
const MARGIN_OF_FLOAT16: f32 = 2e-3;

impl<E: Engine> Walk<E> {
    pub(super) fn integer_bits() -> String {
        format!("the {} bits that {} keeps", E::INTEGER_BITS + 1, E::NAME)
    }

    fn as_float(&self, name: &str, editor: &mut Editor) -> String {
        if self.scope.of(name).dtype == Some(DType::F32) { name.into() } else { editor.cast(name, DType::F32) }
    }

    /// A probe reads integers as `float32`, which must not round one into the range.
    fn readable(range: Range) -> Range {
        let inwards = |bound: f64| if bound.abs() < 2f64.powi(24) { bound } else { bound * 0.9999 };
        Range::new(inwards(range.low), inwards(range.high))
    }

    /// The place of one of the model's inputs, unless a subgraph needs it, which may not run.
    fn input_index(&self, name: &str) -> Option<usize> {
        self.inputs.get(name).copied().filter(|_| self.depth == 1)
    }

    /// From here on the tensor is within `range`, or the request is refused.
    fn demand(&mut self, name: &str, range: Range, reason: impl Fn() -> String, editor: &mut Editor) -> Result<()> {
        let facts = self.scope.of(name);
        match self.input_index(name) {
            _ if range.holds(facts.range) => return Ok(()),
            _ if facts.constant.is_some() && self.depth == 1 => bail!(Unsupported, "{}", reason()),
            Some(index) => {
                self.checks.inputs.push(InputCheck { index, demand: Demand::Within(range), reason: reason() })
            }
            None => {
                let probed = if facts.is_integer() { Self::readable(range) } else { range };
                let values = self.as_float(name, editor);
                editor.probe_range(&values, probed, reason());
            }
        }
        self.scope.facts.change(name, |facts| facts.range = facts.range.and(range));
        // So that a hard swish, which clips x + 3 and goes on with x, is probed in a network's first layer only.
        if let Some(source) = self.scope.of(name).shows_nan_of.clone() {
            self.scope.facts.change(&source, |facts| facts.range.has_nan &= range.has_nan);
        }
        Ok(())
    }

    /// From here on the engine holds the tensor's own values, or the request is refused.
    pub(super) fn settle_doubt(&mut self, name: &str, user: &str, editor: &mut Editor) -> Result<()> {
        let facts = self.scope.of(name);
        let rounded =
            || format!("{user} has float64 values that float32 cannot hold, and {} computes in float32", E::NAME);
        let beyond = || format!("{user} has an integer that needs more than {}", Self::integer_bits());
        match (facts.doubt, self.inputs.get(name).copied()) {
            (Doubt::None, _) => return Ok(()),
            (Doubt::Rounded, Some(index)) => {
                self.checks.inputs.push(InputCheck { index, demand: Demand::FitsFloat32, reason: rounded() });
            }
            (Doubt::Rounded, None) => bail!(Unsupported, "{}", rounded()),
            // Some engines cut such a constant off, and others clamp it. Only the latter shows.
            (Doubt::Clamped, _) if facts.dims.is_some() || !E::CLAMPS_INTEGERS => bail!(Unsupported, "{}", beyond()),
            (Doubt::Clamped | Doubt::Overflowed, _) => {
                let near = Range::new(-self.scope.integer_limit / 2.0, self.scope.integer_limit / 2.0);
                let values = editor.cast(name, DType::F32);
                editor.probe_range(&values, near, beyond());
                self.scope.facts.change(name, |facts| facts.range = facts.range.and(near));
            }
        }
        self.scope.facts.change(name, |facts| facts.doubt = Doubt::None);
        Ok(())
    }

    /// What a doubtful operand makes of the result, or `None` if the doubt must be settled first.
    fn passed_doubt(&self, node: &Node, index: usize) -> Option<Doubt> {
        let (doubt, to) = (self.scope.input(node, index).doubt, self.scope.output_type(node));
        let is_small = |index| self.scope.input(node, index).range.magnitude() < self.scope.integer_limit / 1024.0;
        let is_bias = || {
            let (levels, zero) = (self.scope.input(node, 0), self.scope.input(node, 2));
            levels.dtype == Some(DType::I32)
                && levels.dims.is_some()
                && (node.input(2).is_none() || zero.range.magnitude() == 0.0)
        };
        match (doubt, node.standard_kind(), index) {
            (Doubt::None, ..) => Some(Doubt::None),
            (Doubt::Clamped, "Slice", 1 | 2) | (Doubt::Clamped, "Loop", 0) => Some(Doubt::None),
            (Doubt::Clamped, "Clip", 1) if self.scope.input(node, 1).range.high < 0.0 && E::CLAMPS_INTEGERS => {
                Some(Doubt::None)
            }
            (Doubt::Clamped, "Clip", 2) if self.scope.input(node, 2).range.low > 0.0 && E::CLAMPS_INTEGERS => {
                Some(Doubt::None)
            }
            // A quantised layer's bias: engines store `int32` whole, and it is `float32` before they compute on it.
            (Doubt::Clamped, "Cast" | "DequantizeLinear", 0) if to == Some(DType::F32) && is_bias() => {
                Some(Doubt::None)
            }
            (Doubt::Rounded, "Cast" | "CastLike", 0) if to == Some(DType::F32) => Some(Doubt::None),
            // An input is checked at once, while that is still cheap.
            (Doubt::Rounded, ..) if node.input(index).is_some_and(|name| self.inputs.contains_key(name)) => None,
            _ if moved_inputs(node).contains(&index) => Some(doubt),
            (Doubt::Clamped | Doubt::Overflowed, "Cast" | "CastLike", 0) if to == Some(DType::I64) => Some(doubt),
            // An attention's table of positions takes the logarithm of 0, and then leaves that out.
            (Doubt::Overflowed, "Add", 0 | 1) if is_small(1 - index) => Some(doubt),
            (Doubt::Overflowed, "Min", _) => Some(doubt),
            _ => None,
        }
    }

    /// Returns the doubt that the operands leave on the result.
    pub(super) fn check_operands(&mut self, node: &Node, editor: &mut Editor) -> Result<Doubt> {
        let mut passed = Doubt::None;
        let read = (0..node.inputs.len()).filter(|&index| !ignores_values(node, index));
        for (index, name) in read.filter_map(|index| Some((index, node.input(index)?))) {
            match self.passed_doubt(node, index) {
                Some(doubt) => passed = passed.max(doubt),
                None => self.settle_doubt(name, &node.label(), editor)?,
            }
            if !self.scope.of(name).is_float()
                || moved_inputs(node).contains(&index)
                || node.subgraphs().next().is_some()
            {
                continue;
            }
            let (range, what) = match E::need(node, index, &self.scope) {
                Need::Anything => continue,
                Need::Numbers => (Range::new(f64::NEG_INFINITY, f64::INFINITY), "NaN".into()),
                Need::NoLarger(most) => (
                    Range { has_nan: true, ..Range::new((-most).into(), most.into()) },
                    format!("a value beyond {most:e}"),
                ),
                Need::FINITE => (Range::new(f32::MIN.into(), f32::MAX.into()), "NaN or an infinity".into()),
                Need::Within(low, high) => {
                    (Range::new(low.into(), high.into()), format!("a value outside {low:e} to {high:e}"))
                }
            };
            self.demand(
                name,
                range,
                || format!("{} is given {what}, and {} would answer wrongly", node.label(), E::NAME),
                editor,
            )?;
        }
        if !E::CHECKS_OPERANDS {
            self.check_validity(node, editor)?;
        }
        if E::crashes_on_empty(node) {
            self.check_not_empty(node)?;
        }
        if node.standard_kind() == "Range" {
            self.check_count(node, editor);
        }
        self.check_divisor(node, editor);
        self.check_ties(node, editor)?;
        Ok(passed)
    }

    /// Where one engine's sums leave a trace, another's cancel, and the phase of a silence is then 0 / 0.
    fn check_divisor(&self, node: &Node, editor: &mut Editor) {
        let is_noise = |index| {
            let facts = self.scope.input(node, index);
            facts.is_float() && facts.grade == Grade::Noisy && facts.range.low < 0.0
        };
        if node.standard_kind() == "Div" && is_noise(0) && is_noise(1) {
            let [above, below] = [0, 1].map(|index| editor.op("Abs", &[&node.inputs[index]]));
            let both = editor.op("Add", &[&above, &below]);
            let (both, zero) = (editor.cast(&both, DType::F32), editor.float(0.0));
            let reason =
                format!("{} computes 0 / 0 in {}, where another engine may not get exactly 0", node.label(), E::NAME);
            editor.probe_tie(&both, &zero, f32::MIN_POSITIVE, reason);
        }
    }

    /// The length of a `Range` of floats is a quotient in `float64`, rounded up.
    fn check_count(&self, node: &Node, editor: &mut Editor) {
        let (step, [start, limit, by]) = (self.scope.input(node, 2), [0, 1, 2].map(|at| node.input(at).unwrap_or("")));
        if !step.is_float() || step.scalar().is_some_and(|step| step.abs().log2().fract() == 0.0) {
            return;
        }
        let length = editor.op("Sub", &[limit, start]);
        let count = editor.op("Div", &[&length, by]);
        let (count, reason) = (self.as_float(&count, editor), "depends on more precision than float32 has");
        let nearest = editor.with_float("Add", &count, 0.5);
        let nearest = editor.op("Floor", &[&nearest]);
        editor.probe_tie(&count, &nearest, MARGIN, format!("the length of {} {reason}", node.label()));
    }

    /// A probe would come too late.
    fn check_not_empty(&mut self, node: &Node) -> Result<()> {
        let reason = format!("{} may be given an empty tensor, which crashes {}", node.label(), E::NAME);
        let causes = emptied_by(node, &self.scope);
        if causes & EMPTIED_WITHIN != 0 {
            bail!(Unsupported, "{reason}");
        }
        for index in (0..63).filter(|index| causes >> index & 1 == 1) {
            self.checks.inputs.push(InputCheck { index, demand: Demand::NotEmpty, reason: reason.clone() });
        }
        Ok(())
    }

    /// Another device then tells the user what is wrong with the request.
    fn check_validity(&mut self, node: &Node, editor: &mut Editor) -> Result<()> {
        match (node.standard_kind(), node.input(0), node.input(1)) {
            ("Gather" | "GatherElements" | "ScatterElements" | "GatherND" | "ScatterND", Some(data), Some(indices)) => {
                self.check_indices(node, data, indices, editor)?;
            }
            ("Div" | "Mod", _, Some(by)) if self.scope.of(by).is_integer() && self.scope.of(by).is_data => {
                let (divisors, half) = (editor.cast(by, DType::F32), editor.float(0.5));
                let sizes = editor.op("Abs", &[&divisors]);
                let excess = editor.op("Sub", &[&half, &sizes]);
                editor.probe_excess(&excess, format!("{} divides an integer by 0", node.label()));
            }
            _ => {}
        }
        Ok(())
    }

    fn check_indices(&mut self, node: &Node, data: &str, indices: &str, editor: &mut Editor) -> Result<()> {
        let out_of_range = || format!("{} is given an index out of range", node.label());
        let (axis, has_tuples) = (node.int("axis").unwrap_or(0), node.kind.ends_with("ND"));
        let (table, places) = (self.scope.of(data), self.scope.of(indices));
        let size = table.dims.as_ref().and_then(|dims| dims.get(axis.rem_euclid(dims.len().max(1) as i64) as usize));
        if let Some(&size) = size.filter(|_| !has_tuples) {
            return self.demand(indices, Range::new(-(size as f64), size as f64 - 1.0), out_of_range, editor);
        }
        // A model's own indices are taken to suit its shapes and its layers, but a request may be too short for them.
        let may_be_short = table.is_data && table.grade != Grade::Noisy && !Range::new(-1.0, 0.0).holds(places.range);
        if !places.is_data && !may_be_short {
            return Ok(());
        }
        let shape = editor.op("Shape", &[data]);
        let sizes = if has_tuples {
            let first = editor.weight(Tensor::of_integers(&[1], vec![node.int("batch_dims").unwrap_or(0)]));
            let (tuples, last) = (editor.op("Shape", &[indices]), editor.weight(Tensor::of_integers(&[1], vec![-1])));
            let depth = editor.op("Gather", &[&tuples, &last]);
            let end = editor.op("Add", &[&first, &depth]);
            editor.op("Slice", &[&shape, &first, &end])
        } else {
            let axis = editor.weight(Tensor::of_integers(&[], vec![axis]));
            editor.op("Gather", &[&shape, &axis])
        };
        let (sizes, indices) = (editor.cast(&sizes, DType::F32), editor.cast(indices, DType::F32));
        let middles = editor.with_float("Add", &indices, 0.5);
        let distances = editor.op("Abs", &[&middles]);
        let excess = editor.op("Sub", &[&distances, &sizes]);
        editor.probe_excess(&excess, out_of_range());
        Ok(())
    }

    fn check_ties(&mut self, node: &Node, editor: &mut Editor) -> Result<()> {
        let (result, scope) = (Facts::of_type(self.scope.output_type(node)), &self.scope);
        let Some(jump) = jump(node, result.is_integer(), result.dtype == Some(DType::Bool)) else { return Ok(()) };
        // In a quantised network's first layer, as in all its others, a level more or less is lost in the sums.
        if node.kind.ends_with("QuantizeLinear") && node.output(0).is_some_and(|levels| scope.summed.contains(levels)) {
            return Ok(());
        }
        // What a `Resize` takes its pixels from decides nothing.
        let first = usize::from(matches!(node.standard_kind(), "Resize" | "Upsample"));
        let grades = (first..node.inputs.len()).filter(|&index| !ignores_values(node, index));
        let margin = match grades.map(|index| scope.input(node, index).grade).max() {
            Some(Grade::Approximate) => MARGIN,
            Some(Grade::Elementary) if matches!(node.standard_kind(), "DynamicQuantizeLinear" | "Mod") => MARGIN,
            Some(Grade::Rough) => MARGIN_OF_FLOAT16,
            _ => return Ok(()),
        };
        let reason = format!("{} depends on the last bits of a value that {} only approximates", node.label(), E::NAME);
        if jump == Jump::Elsewhere {
            bail!(Unsupported, "{reason}");
        }
        let value = self.as_float(node.input(0).unwrap_or_default(), editor);
        let edge = match jump {
            Jump::AtEquality => self.as_float(node.input(1).unwrap_or_default(), editor),
            Jump::AtWholeNumbers => {
                let raised = editor.with_float("Add", &value, 0.5);
                editor.op("Floor", &[&raised])
            }
            Jump::AtHalves => {
                let below = editor.op("Floor", &[&value]);
                editor.with_float("Add", &below, 0.5)
            }
            Jump::AtZero | Jump::Elsewhere => editor.float(0.0),
        };
        editor.probe_tie(&value, &edge, margin, reason);
        Ok(())
    }

    pub(super) fn check_result(&mut self, node: &Node, result: &mut Facts, editor: &mut Editor) -> Result<()> {
        let Some(dtype) = result.dtype else { return Ok(()) };
        let is_cast = matches!(node.standard_kind(), "Cast" | "CastLike");
        if dtype == DType::F64 && E::NARROWS_FLOAT64 {
            return self.check_float64(node, is_cast, editor);
        }
        if !result.is_integer() || result.doubt != Doubt::None {
            return Ok(());
        }
        let held = self.scope.held(dtype);
        let beyond = || match held.holds(Range::of_type(dtype)) {
            true => format!("the result of {} overflows {dtype}, and {} would not wrap it", node.label(), E::NAME),
            false => format!("the {dtype} result of {} needs more than {}", node.label(), Self::integer_bits()),
        };
        let wraps = E::wraps(dtype) && matches!(node.standard_kind(), "Add" | "Sub" | "Mul");
        let source = node.input(0).unwrap_or_default();
        let operand = self.scope.of(source);
        if is_cast && operand.is_float() && operand.grade == Grade::Noisy {
            // A network's range is only assumed.
            result.range = Range { has_nan: operand.range.has_nan, ..Range::ANY };
            self.scope.facts.change(source, |facts| facts.range = result.range);
        }
        match growing_operands(node) {
            _ if is_cast && self.scope.of(source).is_float() && dtype == DType::I64 && E::CLAMPS_INTEGERS => {
                self.demand(source, Range::new(f64::NEG_INFINITY, f64::INFINITY), beyond, editor)?;
                result.doubt = if held.holds(result.range) { Doubt::None } else { Doubt::Overflowed };
            }
            _ if is_cast && self.scope.of(source).is_float() => {
                // The fraction is cut off.
                let whole = Range::new(held.low - 0.99, held.high + 0.99);
                self.demand(source, Self::readable(whole), beyond, editor)?;
            }
            _ if is_cast && self.scope.of(source).is_integer() => self.demand(source, held, beyond, editor)?,
            _ if matches!(node.standard_kind(), "ReduceMax" | "ReduceMin") => {
                // Of no elements, it gives the type's own least or most.
                editor.probe_empty(source, beyond());
            }
            _ if held.holds(result.range) => return Ok(()),
            _ if wraps => {
                result.range = Range::of_type(dtype);
                return Ok(());
            }
            Some(operands) => {
                // The same operation in floating point cannot wrap.
                let mut shadow = node.clone();
                let is_long_sum = is_noisy(node) || node.kind.contains("Sum") || node.kind.starts_with("Scatter");
                for index in operands.into_iter().filter(|&index| node.input(index).is_some()) {
                    let values = self.as_float(&node.inputs[index], editor);
                    // Terms that cancel may still pass the limit on the way.
                    shadow.inputs[index] = if is_long_sum { editor.op("Abs", &[&values]) } else { values };
                }
                let shadow = editor.add(shadow);
                editor.probe_range(&shadow, Self::readable(held), beyond());
            }
            None if matches!(
                node.standard_kind(),
                "BitShift" | "BitwiseNot" | "ReduceL2" | "ReduceLogSum" | "ReduceLogSumExp"
            ) && !held.holds(Range::of_type(dtype)) =>
            {
                bail!(Unsupported, "the {dtype} result of {} may need more than {}", node.label(), Self::integer_bits())
            }
            None => {}
        }
        result.range =
            result.range.and(held).or(Range::new(result.range.low.trunc(), result.range.high.trunc()).and(held));
        Ok(())
    }

    /// `float64` may only be moved, compared and picked among, and so keep values that `float32` has too.
    fn check_float64(&mut self, node: &Node, is_cast: bool, editor: &mut Editor) -> Result<()> {
        let reason = || format!("{} needs float64, which {} computes in float32", node.label(), E::NAME);
        let source = node.input(0).unwrap_or_default();
        match () {
            () if is_cast && self.scope.of(source).is_integer() => {
                self.demand(source, Range::new(-2f64.powi(24) + 1.0, 2f64.powi(24) - 1.0), reason, editor)
            }
            () if is_exact_in_any_precision(node) => Ok(()),
            () => bail!(Unsupported, "{}", reason()),
        }
    }
}
