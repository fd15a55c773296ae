//! What the walk knows of one tensor, and of one node's inputs.

use super::size::Size;
use crate::proto::{Node, Tensor, Value};
use std::rc::Rc;

/// Elements are followed only in tensors that are small enough to be shapes.
const MAX_ELEMENTS: i64 = 64;
/// Longer shapes are not followed, since a chain of nodes could double one again and again.
pub(super) const MAX_RANK: usize = 16;

/// A node mixes rows.
pub(super) struct Mixes;

/// How a row's elements depend on the rest of the batch.
#[derive(Clone, Default, PartialEq)]
pub(super) enum Dependence {
    #[default]
    None,
    /// They are the row's number times `step`, and so can index the row itself. `node` made them.
    Place { step: Size, form: Form, node: Rc<str> },
    /// This node computed them from the number of rows, or from the row's place. That is harmless in a shape.
    Count(Rc<str>),
    /// They, or their shape, may come from other rows. This says why, to the user.
    Mixed(Rc<str>),
}

/// What else a [`Dependence::Place`] holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Plain,
    /// An offset within the row has been added.
    Offset,
    /// The last axis holds tuples of indices, of which only the first is the row's.
    Tuples,
}

impl Dependence {
    pub(super) fn severity(&self) -> u8 {
        match self {
            Self::None => 0,
            Self::Place { .. } => 1,
            Self::Count(_) => 2,
            Self::Mixed(_) => 3,
        }
    }
}

/// Whether a shape shows where its tensor has the rows. The walk goes on without that only after a custom operator.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trail {
    #[default]
    Clear,
    /// It comes from the shape of a tensor whose rows were lost, and may have none.
    Unsure,
    /// It has rows, along an axis that is not known.
    Lost,
}

#[derive(Clone)]
pub(super) struct Facts {
    /// The rows are along the one that depends on their number.
    pub(super) dims: Vec<Size>,
    pub(super) trail: Trail,
    /// How often that axis runs through the rows: once for batch × heads, but once a token for tokens × batch.
    pub(super) passes: Option<Size>,
    pub(super) elements: Option<Vec<Size>>,
    pub(super) dependence: Dependence,
    /// Whether it comes from `ArgMax` or `ArgMin`, and so is an index that stays within a row.
    pub(super) is_arg: bool,
}

impl Facts {
    pub(super) fn of_shape(dims: Vec<Size>) -> Self {
        Self { dims, trail: Trail::Clear, passes: None, elements: None, dependence: Dependence::None, is_arg: false }
    }

    pub(super) fn unknown() -> Self {
        Self::of_shape(vec![Size::rest()])
    }

    pub(super) fn lost() -> Self {
        Self { trail: Trail::Lost, ..Self::unknown() }
    }

    pub(super) fn mixed_by(node: &Node) -> Self {
        Self::mixed(format!("its {} makes each row depend on the others", node.label()))
    }

    pub(super) fn lost_in(node: &Node) -> Self {
        Self::mixed(format!("the rows cannot be traced through its {}, which may mix them", node.label()))
    }

    fn mixed(why: String) -> Self {
        Self { dependence: Dependence::Mixed(why.into()), ..Self::lost() }
    }

    pub(super) fn is_mixed(&self) -> bool {
        matches!(self.dependence, Dependence::Mixed(_))
    }

    pub(super) fn of_weight(weight: &Tensor) -> Self {
        let mut facts = Self::of_shape(weight.dims.iter().map(|&size| size.into()).collect());
        let element = |number: f64| if number.fract() == 0.0 { Size::from(number as i64) } else { Size::unknown() };
        let elements = facts.small_count().map(|_| Vec::from_iter(weight.numbers().into_iter().map(element)));
        facts.elements = elements.filter(|elements| Some(elements.len()) == facts.small_count());
        facts
    }

    /// One of the model's inputs, whose first dimension has the rows unless it is fixed.
    pub(super) fn of_input(input: &Value) -> Self {
        let declared = input.declared.as_ref().and_then(|declared| declared.tensor.as_ref()?.shape.as_ref());
        let size = |(axis, dim): (usize, &crate::proto::Dim)| match (dim.size, &dim.name) {
            (Some(size @ 0..), _) => size.into(),
            _ if axis == 0 => Size::rows(),
            (_, Some(name)) if !name.is_empty() => Size::named(name),
            _ => Size::unknown(),
        };
        let dims = declared.map(|shape| shape.dims.iter().enumerate().map(size).collect());
        Self { passes: Some(1.into()), ..Self::of_shape(dims.unwrap_or_else(|| vec![Size::rows(), Size::rest()])) }
    }

    /// How many elements it has, if they are few enough to follow.
    pub(super) fn small_count(&self) -> Option<usize> {
        Size::product(&self.dims).number().filter(|count| (0..=MAX_ELEMENTS).contains(count)).map(|it| it as usize)
    }

    pub(super) fn rows_axis(&self) -> Option<usize> {
        self.dims.iter().position(Size::depends_on_rows)
    }

    pub(super) fn has_rows(&self) -> bool {
        self.trail == Trail::Lost || self.rows_axis().is_some()
    }

    /// Its dimensions, if its rank is known.
    pub(super) fn shape(&self) -> Option<&[Size]> {
        (!self.dims.last().is_some_and(Size::is_rest)).then_some(&self.dims)
    }

    /// Its dimensions, for an operator that takes only this rank.
    pub(super) fn with_rank(&self, rank: usize) -> Vec<Size> {
        let known = self.dims.iter().filter(|size| !size.is_rest()).cloned();
        known.chain(std::iter::repeat_with(Size::unknown)).take(rank).collect()
    }

    /// Counts an axis from the front.
    pub(super) fn axis(&self, axis: i64) -> Option<usize> {
        match self.shape() {
            Some(shape) => from_front(axis, shape.len()),
            None => axis.try_into().ok(),
        }
    }

    /// Where the rank is not known, any axis that is counted from the end may be the rows', except the last.
    pub(super) fn may_have_rows_along(&self, axis: i64) -> bool {
        let is_open = self.shape().is_none() && axis < -1;
        self.rows_axis().is_some_and(|rows| is_open || self.axis(axis) == Some(rows))
    }

    /// Its dimensions with one more, of unknown size. `None` if that could go on either side of the rows.
    pub(super) fn with_new_axis(&self, axis: i64) -> Option<Vec<Size>> {
        let mut dims = self.dims.clone();
        let at = match self.shape() {
            Some(shape) => from_front(axis, shape.len() + 1)?,
            None if (0..dims.len() as i64).contains(&axis) => axis as usize,
            None => return (!self.may_have_rows_along(axis)).then_some(dims),
        };
        dims.insert(at, Size::unknown());
        Some(dims)
    }

    /// Whether it runs through the rows so often, as far as that is known.
    pub(super) fn has_passes(&self, passes: Option<&Size>) -> bool {
        self.passes.as_ref().zip(passes).is_none_or(|(own, other)| own.may_match(other))
    }

    /// Its one element.
    pub(super) fn scalar(&self) -> Option<&Size> {
        self.elements.as_ref().filter(|elements| elements.len() == 1)?.first()
    }

    /// What holds of a tensor that may be either.
    pub(super) fn either(&self, other: &Self) -> Self {
        let merge = |(a, b): (&Size, &Size)| match (a.depends_on_rows(), b.depends_on_rows()) {
            _ if a == b => a.clone(),
            (true, _) => a.clone(),
            (_, true) => b.clone(),
            _ => Size::unknown(),
        };
        let axes = [self.rows_axis(), other.rows_axis()];
        let are_alike = |at: usize| self.dims[at].may_equal(&other.dims[at]) && self.has_passes(other.passes.as_ref());
        let mut merged = match (self.shape(), other.shape(), axes) {
            (.., [Some(a), Some(b)]) if a != b || !are_alike(a) => Self::lost(),
            (Some(a), Some(b), _) if a.len() == b.len() => Self::of_shape(a.iter().zip(b).map(merge).collect()),
            (.., [Some(0), _]) => Self::of_shape(vec![self.dims[0].clone(), Size::rest()]),
            (.., [_, Some(0)]) => Self::of_shape(vec![other.dims[0].clone(), Size::rest()]),
            (.., [None, None]) => Self::unknown(),
            _ => Self::lost(),
        };
        merged.trail = merged.trail.max(self.trail).max(other.trail);
        if merged.trail != Trail::Clear {
            merged.dims = vec![Size::rest()];
        }
        merged.passes = self.passes.clone().or_else(|| other.passes.clone());
        let element = |(a, b): (&Size, &Size)| if a == b { a.clone() } else { Size::function_of([a, b]) };
        let both = self.elements.as_ref().zip(other.elements.as_ref()).filter(|(a, b)| a.len() == b.len());
        merged.elements = both.map(|(a, b)| a.iter().zip(b).map(element).collect());
        merged.dependence = self.dependence.clone();
        merged.depend_on(other);
        merged
    }

    /// Takes on the other's dependence, if that is worse.
    pub(super) fn depend_on(&mut self, other: &Self) {
        let worse = std::cmp::max_by_key(&other.dependence, &self.dependence, |it| it.severity());
        self.dependence = match worse {
            Dependence::Place { node, .. } if self.dependence != other.dependence => Dependence::Count(node.clone()),
            worse => worse.clone(),
        };
    }
}

pub(super) fn from_front(axis: i64, rank: usize) -> Option<usize> {
    usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok().filter(|&axis| axis < rank)
}

/// A node, with what is known of its inputs.
pub(super) struct Step<'a> {
    pub(super) node: &'a Node,
    /// One that is left out is a scalar.
    pub(super) inputs: Vec<Facts>,
    pub(super) opset: i64,
}

impl Step<'_> {
    /// Its operator, if it is ONNX's or ONNX Runtime's.
    pub(super) fn kind(&self) -> &str {
        if self.node.domain == "com.microsoft" { &self.node.kind } else { self.node.standard_kind() }
    }

    pub(super) fn input(&self, index: usize) -> Option<&Facts> {
        self.node.input(index).map(|_| &self.inputs[index])
    }

    pub(super) fn has_list(&self, attribute: &str, index: usize) -> bool {
        self.node.attribute(attribute).is_some() || self.input(index).is_some()
    }

    /// A list that older versions of the operator have as an attribute, and newer ones as an input.
    pub(super) fn list(&self, attribute: &str, index: usize) -> Option<Vec<Size>> {
        match self.node.attribute(attribute) {
            Some(attribute) => Some(attribute.ints.iter().map(|&number| number.into()).collect()),
            None => self.input(index)?.elements.clone(),
        }
    }

    /// Likewise, if it is constant.
    pub(super) fn numbers(&self, attribute: &str, index: usize) -> Option<Vec<i64>> {
        self.list(attribute, index)?.iter().map(Size::number).collect()
    }

    /// The same, or `0..count` if the node has no such list.
    pub(super) fn axes(&self, index: usize, count: usize) -> Option<Vec<i64>> {
        if self.has_list("axes", index) { self.numbers("axes", index) } else { Some((0..count as i64).collect()) }
    }

    pub(super) fn int(&self, attribute: &str, default: i64) -> i64 {
        self.node.int(attribute).unwrap_or(default)
    }

    /// A size of an output that has no formula here. The inputs after the first decide it.
    pub(super) fn some_size(&self) -> Size {
        let is_plain = self.inputs.iter().skip(1).all(|input| input.dependence == Dependence::None);
        if is_plain { Size::unknown() } else { Size::of_rows() }
    }

    /// What a `Slice` takes along each axis that it names.
    pub(super) fn cuts(&self) -> Option<Vec<Cut>> {
        let (starts, ends) = (self.list("starts", 1)?, self.list("ends", 2)?);
        let steps = if self.input(4).is_some() { self.list("steps", 4)? } else { vec![1.into(); starts.len()] };
        let cuts = self.axes(3, starts.len())?.into_iter().zip(starts).zip(ends).zip(steps);
        Some(cuts.map(|(((axis, start), end), step)| Cut { axis, start, end, step }).collect())
    }
}

pub(super) struct Cut {
    pub(super) axis: i64,
    pub(super) start: Size,
    pub(super) end: Size,
    pub(super) step: Size,
}

impl Cut {
    /// Exporters write "to the end" as the largest number of some type, or as a billion.
    pub(super) fn is_to_the_end(&self) -> bool {
        self.end.number().is_some_and(|end| end >= 1_000_000_000)
    }

    pub(super) fn is_all_of(&self, size: &Size) -> bool {
        self.start.is(0) && self.step.is(1) && (self.is_to_the_end() || self.end == *size)
    }

    /// The first index and their count, if all is constant.
    pub(super) fn span(&self, size: i64) -> Option<(i64, i64)> {
        let (start, end, step) = (self.start.number()?, self.end.number()?, self.step.number()?);
        let (size, step) = (i128::from(size.max(0)), i128::from(step));
        let clamp =
            |at: i64, least: i128, most: i128| (i128::from(at) + if at < 0 { size } else { 0 }).max(least).min(most);
        let (start, end) = match step {
            0 => return None,
            1.. => (clamp(start, 0, size), clamp(end, 0, size)),
            _ => (clamp(start, 0, size - 1), clamp(end, -1, size - 1)),
        };
        Some((start as i64, ((end - start + step - step.signum()) / step).max(0) as i64))
    }
}
