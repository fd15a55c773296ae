//! Bounds the memory that one of rten's operators takes, from its real operands.
//!
//! The list is of rten 0.28's operators whose result, or whose working space, can outgrow their operands. Sizes are
//! floats, which cannot wrap. A dimension of 0 counts as 1 for an operator that might drop it and keep the others.

use infermux_onnx::proto::Node;
use rten::{Value, ValueView};
use rten_tensor::Layout;
use std::collections::HashMap;

/// rten has no wider element.
const ELEMENT_BYTES: f64 = 4.0;
/// What a tensor takes besides its elements.
const TENSOR_BYTES: u64 = 160;
/// rten recurses over a tensor's dimensions, and a request's values can decide how many there are.
pub(super) const MOST_DIMENSIONS: usize = 64;
/// Enough for any list of dimensions, scales or pads.
const MOST_NUMBERS: usize = 2 * MOST_DIMENSIONS;

/// The operands of a node, by their index. One that is left out is neither a value nor a constant.
pub(super) trait Operands {
    fn count(&self) -> usize;
    fn value(&self, index: usize) -> Option<ValueView<'_>>;
    fn is_last_use(&self, index: usize) -> bool;
    fn constant_shape(&self, index: usize) -> Option<&[usize]>;
    /// A copy.
    fn constant(&self, index: usize) -> Option<Value>;
}

/// Whether the values of this input, and not only its shape, bear on the size of the result.
pub(super) fn decides_size(node: &Node, input: usize) -> bool {
    match &*node.kind {
        "ConstantOfShape" | "NonMaxSuppression" | "NonZero" | "Range" => true,
        "DFT" | "Expand" | "Reshape" | "Resize" | "STFT" | "SequenceAt" | "SequenceErase" | "Slice" | "Split"
        | "SplitToSequence" | "Squeeze" | "Tile" | "TopK" | "Unsqueeze" | "Upsample" => input > 0,
        "OneHot" | "Pad" => input == 1 || input == 3,
        "SequenceInsert" => input == 2,
        "GroupQueryAttention" => input == 5 || input == 6,
        kind => kind.starts_with("Reduce") && input > 0,
    }
}

/// Whether the result has no elements if this input has none.
fn stays_empty(node: &Node, input: usize) -> bool {
    const OF_ONE: &str = "Abs Acos Acosh Asin Asinh Atan Atanh Cast CastLike Ceil Clip Cos Cosh Elu Erf Exp Flatten Floor \
        Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Neg Not Reciprocal Relu Reshape Round Sigmoid Sign \
        Sin Sinh Softplus Sqrt Squeeze Tan Tanh Transpose Unsqueeze";
    const OF_ALL: &str = "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Mod Mul Or PRelu Pow Sub Where Xor";
    let is_among = |kinds: &str| kinds.split(' ').any(|kind| kind == node.kind);
    // An operator with any number of operands joins the first two first.
    is_among(OF_ALL) || input < 2 && is_among("Max Mean Min Sum") || input == 0 && is_among(OF_ONE)
}

pub(super) fn bytes(value: &ValueView) -> u64 {
    TENSOR_BYTES
        + match value {
            ValueView::Sequence(items) => items.iter().map(|item| bytes(&item)).sum(),
            ValueView::Int8Tensor(_) | ValueView::UInt8Tensor(_) => value.len() as u64,
            _ => value.len() as u64 * ELEMENT_BYTES as u64,
        }
}

pub(super) fn bytes_of_shape(shape: &[usize]) -> u64 {
    (ELEMENT_BYTES * shape.iter().map(|&size| size as f64).product::<f64>()) as u64
}

/// The bytes that the node may allocate, on so many threads.
pub(super) fn needed_by(node: &Node, operands: &dyn Operands, threads: usize) -> u64 {
    let sizes = Sizes::new(node, operands);
    let bytes_of = |index| {
        operands.value(index).map_or(bytes_of_shape(operands.constant_shape(index).unwrap_or(&[])), |it| bytes(&it))
    };
    match (&*node.kind, operands.value(0)) {
        ("SequenceLength" | "Shape" | "Size", _) => TENSOR_BYTES,
        ("SequenceAt", Some(ValueView::Sequence(items))) => {
            let index = (sizes.number(1) as i64).rem_euclid(items.len().max(1) as i64);
            items.at(index as usize).map_or(0, |item| bytes(&item))
        }
        // It is changed in place, and its list of items doubles when it is full.
        ("Identity" | "SequenceErase" | "SequenceInsert", Some(ValueView::Sequence(items)))
            if operands.is_last_use(0) =>
        {
            bytes_of(1) + if items.len().is_power_of_two() { 2 * TENSOR_BYTES * items.len() as u64 } else { 0 }
        }
        (_, Some(ValueView::Sequence(_))) => (0..operands.count()).map(bytes_of).sum(),
        _ => {
            // It may first copy each operand into another order.
            let copies: u64 =
                (0..operands.count()).filter_map(|index| operands.value(index)).map(|it| bytes(&it)).sum();
            ((ELEMENT_BYTES * sizes.elements_made(threads as f64)) as u64).saturating_add(copies + TENSOR_BYTES)
        }
    }
}

struct Sizes<'a> {
    node: &'a Node,
    operands: &'a dyn Operands,
    shapes: Vec<Vec<f64>>,
}

fn product(dims: &[f64]) -> f64 {
    dims.iter().product()
}

/// The elements of the shape that all of these are broadcast to.
fn broadcast<'a>(shapes: impl Iterator<Item = &'a [f64]> + Clone) -> f64 {
    let rank = shapes.clone().map(<[_]>::len).max().unwrap_or(0);
    let size =
        |from_end| shapes.clone().filter_map(|shape| shape.iter().rev().nth(from_end)).fold(1.0, |a, &b| b.max(a));
    (0..rank).map(size).product()
}

impl<'a> Sizes<'a> {
    fn new(node: &'a Node, operands: &'a dyn Operands) -> Self {
        let floats = |shape: &[usize]| shape.iter().map(|&size| size.max(1) as f64).collect();
        let shape = |index| match operands.value(index) {
            Some(value) => floats(&value.shape()),
            None => floats(operands.constant_shape(index).unwrap_or_default()),
        };
        Self { node, operands, shapes: (0..operands.count()).map(shape).collect() }
    }

    fn shape(&self, index: usize) -> &[f64] {
        self.shapes.get(index).map_or(&[], |shape| shape)
    }

    fn elements(&self, index: usize) -> f64 {
        product(self.shape(index))
    }

    /// A negative axis counts from the end. rten will refuse one that is out of range.
    fn dim(&self, index: usize, axis: i64) -> f64 {
        let shape = self.shape(index);
        shape.get(if axis < 0 { axis.wrapping_add(shape.len() as i64) } else { axis } as usize).copied().unwrap_or(1.0)
    }

    fn dims_from(&self, index: usize, axis: usize) -> &[f64] {
        self.shape(index).get(axis..).unwrap_or_default()
    }

    fn numbers(&self, index: usize) -> Vec<f64> {
        let read = |value: ValueView| match value {
            ValueView::FloatTensor(tensor) => tensor.iter().take(MOST_NUMBERS).map(|&it| it.into()).collect(),
            ValueView::Int32Tensor(tensor) => tensor.iter().take(MOST_NUMBERS).map(|&it| it.into()).collect(),
            _ => Vec::new(),
        };
        match self.operands.value(index) {
            Some(value) => read(value),
            None => self.operands.constant(index).map_or_else(Vec::new, |value| read(value.as_view())),
        }
    }

    fn number(&self, index: usize) -> f64 {
        self.numbers(index).first().copied().unwrap_or(0.0)
    }

    /// An operand whose values are dimensions. Negative ones may be taken for huge ones, whose product wraps.
    fn counts(&self, index: usize) -> Vec<f64> {
        self.numbers(index).into_iter().map(|count| count.abs().max(1.0)).collect()
    }

    fn attribute(&self, name: &str, index: usize, default: f64) -> f64 {
        self.node.ints(name).get(index).map_or(default, |&number| (number as f64).max(default))
    }

    /// The elements of its results and its working space.
    fn elements_made(&self, threads: f64) -> f64 {
        let (node, x) = (self.node, self.elements(0));
        let all_operands = self.shapes.iter().map(|shape| product(shape)).sum::<f64>();
        let broadcast_operands = || broadcast(self.shapes.iter().map(Vec::as_slice));
        let rows = x / self.dim(0, -1);
        let is_too_long = |index| self.elements(index) > MOST_NUMBERS as f64;
        let is_empty = |index| self.operands.value(index).is_some_and(|value| value.is_empty());
        match &*node.kind {
            "ConstantOfShape" if is_too_long(0) => f64::INFINITY,
            "Expand" | "Reshape" | "Tile" | "Unsqueeze" if is_too_long(1) => f64::INFINITY,
            _ if (0..self.shapes.len()).any(|index| is_empty(index) && stays_empty(node, index)) => 0.0,
            "Add" | "And" | "Div" | "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" | "Mod" | "Mul"
            | "Or" | "PRelu" | "Pow" | "Sub" | "Where" | "Xor" => broadcast_operands(),
            "BiasGelu" | "FastGelu" | "Max" | "Mean" | "Min" | "Sum" => 2.0 * broadcast_operands(),
            "SkipLayerNormalization" | "SkipSimplifiedLayerNormalization" => 3.0 * broadcast_operands(),
            "ConstantOfShape" => product(&self.counts(0)),
            "Expand" => broadcast([self.shape(0), &self.counts(1)].into_iter()),
            "Tile" => x * product(&self.counts(1)),
            "OneHot" => x * product(&self.counts(1)),
            "Range" => self.range(),
            "Pad" => self.padded(),
            "Resize" | "Upsample" => self.resized(),
            "Gather" => x / self.dim(0, node.int("axis").unwrap_or(0)) * self.elements(1),
            "GatherND" => {
                let indexed = self.dim(1, -1) + node.int("batch_dims").unwrap_or(0) as f64;
                let is_whole = self.operands.value(1).map_or(self.dim(1, -1) == 1.0, |indices| indices.is_empty());
                let slice = product(self.dims_from(0, indexed as usize - usize::from(is_whole && indexed >= 1.0)));
                self.elements(1) * slice
            }
            "GridSample" => self.dim(0, 1) * self.elements(1),
            "MatMul" | "MatMulInteger" => {
                let batches = [0, 1].map(|index| &self.shape(index)[..self.shape(index).len().saturating_sub(2)]);
                let columns = if self.shape(1).len() > 1 { self.dim(1, -1) } else { 1.0 };
                broadcast(batches.into_iter()) * self.dim(0, -2) * columns + all_operands
            }
            "Gemm" => {
                let [a, b] = ["transA", "transB"].map(|name| i64::from(node.int(name).is_some_and(|it| it != 0)));
                self.dim(0, a) * self.dim(1, 1 - b) + all_operands
            }
            "MatMulNBits" => rows * self.dim(1, 0),
            "Einsum" => self.einsum(),
            "Conv" | "ConvInteger" => (self.dim(0, 0) * self.dim(1, 0) + 3.0) * self.windows(),
            "AveragePool" | "MaxPool" => self.dim(0, 0) * self.dim(0, 1) * self.windows(),
            "ConvTranspose" => self.transposed_convolution(),
            "DynamicQuantizeLSTM" | "GRU" | "LSTM" => 3.0 * rows * self.elements(1) / self.dim(0, -1) + all_operands,
            "Attention" | "GroupQueryAttention" | "MultiHeadAttention" => self.attention(threads) + all_operands,
            "RotaryEmbedding" => {
                let by_positions = |cache, positions| self.dim(cache, -1) * self.elements(positions);
                let (cache, positions) = if node.standard_kind().is_empty() { (2, 1) } else { (1, 3) };
                2.0 * (by_positions(cache, positions) + x)
            }
            "DFT" => {
                let shortest = self.dims_from(0, 1).iter().rev().skip(1).fold(x, |a, &b| b.min(a));
                let length = self.number(1).abs();
                4.0 * x.max(x / shortest * length) + 32.0 * length.max(x)
            }
            "STFT" => {
                let frame = self.number(3).abs().max(self.elements(2));
                (2.0 * x / self.number(1).abs().max(1.0) + 2.0 * self.dim(0, 0) + 32.0) * frame
            }
            // A list that grows is copied into one of twice its size.
            "NonZero" => 3.0 * x * self.shape(0).len() as f64,
            "NonMaxSuppression" => 32.0 * self.elements(1),
            "TopK" => 2.0 * x + 4.0 * self.dim(0, node.int("axis").unwrap_or(-1)),
            "Split" | "SplitToSequence" => {
                let parts = self.dim(0, node.int("axis").unwrap_or(0)) + self.elements(1);
                x + parts * TENSOR_BYTES as f64 / ELEMENT_BYTES
            }
            _ => all_operands,
        }
    }

    /// rten adds the step until it passes the limit, which it never does if the sum wraps, or is rounded back.
    fn range(&self) -> f64 {
        let [start, limit, step] = [0, 1, 2].map(|index| self.number(index));
        let count = (limit - start) / step;
        let first = self.operands.constant(0);
        let first = self.operands.value(0).or(first.as_ref().map(Value::as_view));
        let is_endless = match first {
            Some(ValueView::FloatTensor(_)) => {
                step.abs() <= start.abs().max(limit.abs()) * f64::from(f32::EPSILON) / 2.0
            }
            _ => !(i32::MIN.into()..=i32::MAX.into()).contains(&(start + count.ceil() * step)),
        };
        match step == 0.0 || count.is_nan() || count <= 0.0 {
            true => 0.0,
            false if is_endless => f64::INFINITY,
            false => 3.0 * count,
        }
    }

    /// Which dimension of the first operand each of so many numbers is for.
    fn axes(&self, named: Vec<f64>, count: usize) -> Vec<usize> {
        let rank = self.shape(0).len().max(1) as f64;
        if named.is_empty() {
            (0..count).collect()
        } else {
            named.iter().map(|axis| axis.rem_euclid(rank) as usize).collect()
        }
    }

    fn padded(&self) -> f64 {
        let stated = ["pads", "paddings"].into_iter().flat_map(|name| self.node.ints(name)).map(|&pad| pad as f64);
        let pads: Vec<_> = stated.chain(self.numbers(1)).collect();
        let (mut shape, axes) = (self.shape(0).to_vec(), self.axes(self.numbers(3), pads.len() / 2));
        for (&axis, pad) in axes.iter().cycle().zip(pads) {
            shape.get_mut(axis).into_iter().for_each(|size| *size += pad.max(0.0));
        }
        product(&shape)
    }

    fn resized(&self) -> f64 {
        let (mut shape, sizes) = (self.shape(0).to_vec(), self.counts(3));
        let stated = self.node.attribute("scales").into_iter().flat_map(|scales| &scales.floats).map(|&it| it.into());
        let scales: Vec<f64> = stated.chain(self.numbers(if self.shapes.len() == 2 { 1 } else { 2 })).collect();
        let axes = self.axes(self.node.ints("axes").iter().map(|&axis| axis as f64).collect(), shape.len());
        for (index, axis) in axes.into_iter().enumerate() {
            if let Some(size) = shape.get_mut(axis) {
                let scaled = scales.get(index).map(|scale| (*size * scale.abs()).max(1.0));
                *size = sizes.get(index).copied().into_iter().chain(scaled).reduce(f64::max).unwrap_or(*size);
            }
        }
        product(&shape)
    }

    /// The places of a kernel in one picture.
    fn windows(&self) -> f64 {
        let dims = self.dims_from(0, 2);
        let places = |(axis, size): (usize, &f64)| {
            let pads = self.attribute("pads", axis, 0.0) + self.attribute("pads", axis + dims.len(), 0.0);
            ((size + pads) / self.attribute("strides", axis, 1.0)).ceil() + 1.0
        };
        dims.iter().enumerate().map(places).product()
    }

    fn transposed_convolution(&self) -> f64 {
        let size = |(axis, size): (usize, &f64)| {
            let kernel = self.dim(1, axis as i64 + 2) * self.attribute("dilations", axis, 1.0);
            let size =
                size * self.attribute("strides", axis, 1.0) + kernel + self.attribute("output_padding", axis, 0.0);
            self.attribute("output_shape", axis, size)
        };
        let channels = self.dim(1, 1) * self.node.int("group").unwrap_or(1).max(1) as f64;
        let picture: f64 = self.dims_from(0, 2).iter().enumerate().map(size).product();
        self.dim(0, 0) * channels * picture + product(self.dims_from(1, 1)) * product(self.dims_from(0, 2))
    }

    /// Each thread has the scores of one head.
    fn attention(&self, threads: f64) -> f64 {
        let length = |index| self.dim(index, if self.shape(index).len() == 4 { 2 } else { 1 });
        let pasts = (3..self.shapes.len()).filter(|&index| self.shape(index).len() == 4).map(length);
        let stated = if self.node.kind == "GroupQueryAttention" { self.number(6) } else { 0.0 };
        let keys = stated.max(length(0).max(length(1)) + pasts.fold(0.0, f64::max));
        let widening = (self.dim(2, -1) / self.dim(1, -1)).max(1.0);
        let results = 3.0 * widening * self.elements(0) + 2.0 * stated * self.elements(0) / length(0);
        threads * length(0) * keys + results
    }

    /// rten joins the operands from left to right, and keeps of each product the labels that are still to be used.
    fn einsum(&self) -> f64 {
        /// The dimensions that `...` stands for are labelled by their places from its end.
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        enum Label {
            Letter(char),
            Dots(usize),
        }
        let equation = self.node.text("equation").unwrap_or_default().replace(' ', "");
        let (terms, output) =
            equation.split_once("->").map_or((&*equation, None), |(terms, output)| (terms, Some(output)));
        let (mut sizes, mut first, mut last) = (HashMap::new(), HashMap::new(), HashMap::new());
        let mut labelled = Vec::new();
        for (index, term) in terms.split(',').enumerate() {
            let (before, after) = term.split_once("...").unwrap_or((term, ""));
            let dots = (0..self.shape(index).len().saturating_sub(before.len() + after.len())).rev().map(Label::Dots);
            let labels: Vec<_> =
                before.chars().map(Label::Letter).chain(dots).chain(after.chars().map(Label::Letter)).collect();
            for (&label, &size) in labels.iter().zip(self.shape(index)) {
                sizes.insert(label, size.max(sizes.get(&label).copied().unwrap_or(1.0)));
                first.entry(label).or_insert(index);
                last.insert(label, index);
            }
            labelled.push(labels);
        }
        let is_output = |label: &Label| match *label {
            Label::Letter(letter) => {
                output.map_or(terms.matches(letter).count() == 1, |output| output.contains(letter))
            }
            Label::Dots(_) => true,
        };
        let elements = |has: &dyn Fn(&Label) -> bool| {
            sizes.iter().filter(|(label, _)| has(label)).map(|(_, size)| size).product::<f64>()
        };
        let step = |(index, labels): (usize, &Vec<Label>)| {
            let kept = elements(&|label| first[label] <= index && (last[label] > index || is_output(label)));
            2.0 * kept + elements(&|label| labels.contains(label))
        };
        labelled.iter().enumerate().map(step).sum()
    }
}
