//! The shapes of a node's outputs, which show where the rows go.

use super::facts::{Facts, Mixes, Step, from_front};
use super::size::Size;
use std::collections::BTreeMap;

type Shape = Vec<Size>;

/// Why a rule gives no shape.
pub(super) enum Stop {
    Mixes,
    NotKnown,
}

impl From<Mixes> for Stop {
    fn from(_: Mixes) -> Self {
        Self::Mixes
    }
}

fn known<T>(fact: Option<T>) -> Result<T, Stop> {
    fact.ok_or(Stop::NotKnown)
}

fn is_among(kinds: &str, kind: &str) -> bool {
    kinds.split_ascii_whitespace().any(|listed| listed == kind)
}

/// Those that broadcast their inputs, and compute each element by itself.
pub(super) fn is_elementwise(kind: &str) -> bool {
    const KINDS: &str = "Add Sub Mul Div Pow Mod Max Min Sum Mean Where PRelu And Or Xor Not Equal Less Greater \
        LessOrEqual GreaterOrEqual BitShift BitwiseAnd BitwiseOr BitwiseXor BitwiseNot Clip Abs Neg Sign Floor Ceil Round \
        Sqrt Reciprocal Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh IsNaN IsInf Relu \
        LeakyRelu Elu Celu Selu Gelu Mish Swish Sigmoid HardSigmoid HardSwish Softplus Softsign ThresholdedRelu Shrink \
        BiasGelu FastGelu QuickGelu QLinearAdd QLinearMul QLinearWhere QLinearSigmoid QLinearLeakyRelu";
    is_among(KINDS, kind)
}

/// Those whose outputs are shaped as their first input.
fn keeps_shape(kind: &str) -> bool {
    const KINDS: &str = "Identity Cast CastLike Dropout Softmax LogSoftmax Hardmax QLinearSoftmax CumSum CumProd Trilu \
        LayerNormalization RMSNormalization SimplifiedLayerNormalization SkipLayerNormalization \
        SkipSimplifiedLayerNormalization BatchNormalization InstanceNormalization GroupNormalization LpNormalization \
        MeanVarianceNormalization LRN QuantizeLinear DequantizeLinear ReverseSequence ScatterND ScatterElements Scatter \
        RotaryEmbedding RandomNormalLike RandomUniformLike Bernoulli SequenceAt SequenceErase";
    is_among(KINDS, kind)
}

/// Those that take a batch first, and work across all the other axes.
pub(super) fn is_spatial(kind: &str) -> bool {
    const KINDS: &str = "Conv ConvTranspose ConvInteger QLinearConv FusedConv DeformConv MaxPool AveragePool LpPool \
        QLinearAveragePool GlobalAveragePool GlobalMaxPool GlobalLpPool QLinearGlobalAveragePool InstanceNormalization \
        GroupNormalization LRN DepthToSpace SpaceToDepth GridSample STFT Col2Im Attention MultiHeadAttention QAttention \
        RotaryEmbedding";
    is_among(KINDS, kind)
}

/// Whether an operator that has no rule here, or an input of unknown rank, is taken to leave the first axis first.
pub(super) fn keeps_first_axis(step: &Step) -> bool {
    let is_first = |input: &Facts| input.rows_axis() == Some(0);
    let is_after_first = |axes: Option<Vec<i64>>| axes.is_some_and(|axes| !axes.contains(&0));
    let leads = step.input(0).is_some_and(is_first);
    step.inputs.iter().all(|input| is_first(input) || !input.has_rows())
        && match step.kind() {
            "Reshape" | "Einsum" | "Tile" | "Expand" | "Gemm" | "QGemm" | "ConstantOfShape" | "Range" => false,
            "Transpose" => step.node.ints("perm").first() == Some(&0),
            "Unsqueeze" => is_after_first(step.numbers("axes", 1)),
            "Flatten" | "OneHot" => leads && step.int("axis", 1) != 0,
            "ConcatFromSequence" => step.int("new_axis", 0) == 0,
            "Gather" => step.int("axis", 0) == 0 || !step.input(1).is_some_and(Facts::has_rows),
            "Concat" | "SequenceInsert" => true,
            kind => leads || is_elementwise(kind),
        }
}

/// The size that two take on when they are broadcast.
fn meet(a: &Size, b: &Size) -> Result<Size, Mixes> {
    match (a.depends_on_rows(), b.depends_on_rows()) {
        _ if a == b || b.is(1) => Ok(a.clone()),
        _ if a.is(1) => Ok(b.clone()),
        (true, true) if a.may_equal(b) => Ok(if a.is_unknown() { b } else { a }.clone()),
        (true, false) if b.is_unknown() => Ok(a.clone()),
        (false, true) if a.is_unknown() => Ok(b.clone()),
        (false, false) => Ok(if b.number().is_some() || a.is_unknown() { b } else { a }.clone()),
        _ => Err(Mixes),
    }
}

fn broadcast(a: &[Size], b: &[Size]) -> Result<Shape, Mixes> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let (front, back) = long.split_at(long.len() - short.len());
    front.iter().cloned().map(Ok).chain(back.iter().zip(short).map(|(a, b)| meet(a, b))).collect()
}

fn matrix_product(a: &[Size], b: &[Size]) -> Result<Shape, Stop> {
    let ((a_batch, a_matrix), (b_batch, b_matrix)) =
        (a.split_at(a.len().saturating_sub(2)), b.split_at(b.len().saturating_sub(2)));
    let ((summed, down), (also_summed, across)) = known(a_matrix.split_last().zip(b_matrix.split_first()))?;
    if summed.depends_on_rows() || also_summed.depends_on_rows() {
        return Err(Stop::Mixes);
    }
    Ok([&broadcast(a_batch, b_batch)?, down, across].concat())
}

fn einsum(step: &Step) -> Result<Shape, Stop> {
    let equation = known(step.node.text("equation"))?.replace(' ', "").replace("...", ".");
    let (terms, result) = equation.split_once("->").map_or((&*equation, None), |(terms, it)| (terms, Some(it)));
    let (mut sizes, mut shared) = (BTreeMap::<u8, Size>::new(), Shape::new());
    for (term, input) in terms.split(',').zip(&step.inputs) {
        let mut dims = known(input.shape())?.iter();
        let unnamed = known((dims.len() + 1).checked_sub(term.len()))?;
        for label in term.bytes() {
            if label == b'.' {
                shared = broadcast(&shared, &Vec::from_iter(dims.by_ref().take(unnamed).cloned()))?;
            } else {
                let size = meet(sizes.get(&label).unwrap_or(&1.into()), known(dims.next())?)?;
                sizes.insert(label, size);
            }
        }
    }
    let is_alone = |label: &u8| terms.bytes().filter(|other| other == label).count() == 1;
    let labels =
        result.map_or_else(|| [b'.'].into_iter().chain(sizes.keys().copied().filter(is_alone)).collect(), Vec::from);
    if sizes.iter().any(|(label, size)| size.depends_on_rows() && !labels.contains(label)) {
        return Err(Stop::Mixes);
    }
    Ok(labels.iter().flat_map(|label| sizes.get(label).map_or(shared.clone(), |size| vec![size.clone()])).collect())
}

/// The same elements in another shape. Each row must stay together as it was.
fn reshaped(data: &Facts, dims: Shape) -> Result<Facts, Stop> {
    let mut result = Facts::of_shape(dims);
    let Some(from) = data.rows_axis() else { return Ok(result) };
    let Some(to) = result.rows_axis() else {
        return Err(if result.dims.iter().any(Size::is_unknown) { Stop::NotKnown } else { Stop::Mixes });
    };
    if let (Some(passes), Some(each)) = (&data.passes, result.dims[to].per_row()) {
        let (before, now) = (Size::product(&data.dims[..from]).times(passes), Size::product(&result.dims[..to]));
        if !before.may_be_multiple_of(&now) || !now.times(&each).may_be_multiple_of(&before) {
            return Err(Stop::Mixes);
        }
        result.passes = before.exactly_over(&now);
    }
    Ok(result)
}

fn reshape(step: &Step, data: &Facts) -> Result<Facts, Stop> {
    let mut dims = known(step.list("shape", 1))?;
    if step.int("allowzero", 0) == 0 {
        let old = data.with_rank(dims.len());
        dims.iter_mut().zip(old).filter(|(size, _)| size.is(0)).for_each(|(size, old)| *size = old);
    }
    if let Some(open) = dims.iter().position(|size| size.is(-1)) {
        dims[open] = 1.into();
        dims[open] = Size::product(&data.dims).over(&Size::product(&dims));
    }
    reshaped(data, dims)
}

fn tile(step: &Step, data: &Facts) -> Result<Facts, Stop> {
    let repeats = known(step.list("repeats", 1).filter(|repeats| !repeats.iter().any(Size::is_rest)))?;
    let old = data.with_rank(repeats.len());
    let dims = old.iter().zip(&repeats).map(|(size, times)| size.times(times)).collect();
    let passes = match data.rows_axis() {
        Some(rows) => data.passes.as_ref().zip(repeats.get(rows)).map(|(passes, times)| passes.times(times)),
        // Each row gets one copy, and the copies follow one another. That is no matter if each is one element.
        None => old.iter().zip(&repeats).any(|(size, times)| times.depends_on_rows() && !size.is(1)).then(|| 1.into()),
    };
    Ok(Facts { passes, ..Facts::of_shape(dims) })
}

/// The same, but for the axes without rows, of which nothing is known.
fn resized(step: &Step, shape: &[Size]) -> Shape {
    shape.iter().map(|size| if size.depends_on_rows() { size.clone() } else { step.some_size() }).collect()
}

fn reduced(step: &Step, shape: &[Size], axes: &[i64]) -> Shape {
    let is_reduced = |axis| axes.iter().any(|&named| from_front(named, shape.len()) == Some(axis));
    let kept = (step.int("keepdims", 1) != 0 && step.kind() != "Squeeze").then(|| Size::from(1));
    shape
        .iter()
        .enumerate()
        .filter_map(|(axis, size)| if is_reduced(axis) { kept.clone() } else { Some(size.clone()) })
        .collect()
}

fn concat(step: &Step, parts: &[&Facts]) -> Result<Shape, Stop> {
    let rank = known(parts.iter().find_map(|part| part.shape()))?.len();
    let axis = known(from_front(step.int("axis", 0), rank))?;
    parts[1..].iter().try_fold(parts[0].with_rank(rank), |whole, part| {
        let sizes = whole.iter().zip(part.with_rank(rank)).enumerate();
        sizes.map(|(at, (a, b))| if at == axis { Ok(a.plus(&b)) } else { Ok(meet(a, &b)?) }).collect()
    })
}

/// The shape of every output of an operator whose outputs are alike.
fn common_shape(step: &Step, data: &Facts) -> Result<Shape, Stop> {
    let shape_of = |index| known(step.input(index).and_then(Facts::shape));
    let elements_of = |index| known(step.input(index).and_then(|input| input.elements.clone()));
    let axis = |default| known(from_front(step.int("axis", default), shape_of(0)?.len()));
    let replaced =
        |axis: usize, sizes: &[Size]| shape_of(0).map(|all| [&all[..axis], sizes, &all[axis + 1..]].concat());
    let transposed = |mut shape: Shape, attribute| {
        if let ([.., a, b], 1) = (&mut shape[..], step.int(attribute, 0)) {
            std::mem::swap(a, b);
        }
        shape
    };
    Ok(match step.kind() {
        kind if keeps_shape(kind) => data.dims.clone(),
        kind if is_elementwise(kind) => {
            step.inputs.iter().try_fold(Shape::new(), |all, it| Ok::<_, Stop>(broadcast(&all, known(it.shape())?)?))?
        }
        "Size" | "SequenceLength" => Shape::new(),
        "Shape" => vec![Size::unknown()],
        "ConstantOfShape" => elements_of(0)?,
        "Expand" => {
            let target = elements_of(1)?;
            match (data.shape(), target.last().is_some_and(Size::is_rest)) {
                (Some(shape), false) => broadcast(shape, &target)?,
                _ if !data.has_rows() || data.dims.first() == target.first() => target,
                _ => return Err(Stop::NotKnown),
            }
        }
        "Range" => {
            let [start, limit, delta] = [0, 1, 2].map(|index| known(step.input(index).and_then(Facts::scalar)));
            vec![limit?.plus(&start?.times(&(-1).into())).over(delta?)]
        }
        "Transpose" => match step.node.ints("perm") {
            [] => shape_of(0)?.iter().rev().cloned().collect(),
            order => {
                let shape = data.with_rank(order.len());
                known(order.iter().map(|&axis| shape.get(axis as usize).cloned()).collect())?
            }
        },
        "Unsqueeze" => {
            let (axes, mut old) = (known(step.numbers("axes", 1))?, shape_of(0)?.iter().cloned());
            let rank = old.len() + axes.len();
            let is_new = |axis| axes.iter().any(|&named| from_front(named, rank) == Some(axis));
            known((0..rank).map(|axis| if is_new(axis) { Some(1.into()) } else { old.next() }).collect())?
        }
        "Squeeze" if step.axes(1, 0).is_some_and(|axes| axes.is_empty()) => {
            let is_sure = |size: &Size| size.number().is_some() || size.depends_on_rows();
            let shape = known(data.shape().filter(|shape| shape.iter().all(is_sure)))?;
            shape.iter().filter(|size| !size.is(1)).cloned().collect()
        }
        kind if kind.starts_with("Reduce") || kind == "Squeeze" => {
            let (shape, axes) = (shape_of(0)?, known(step.axes(1, 0))?);
            let is_all = axes.is_empty() && step.int("noop_with_empty_axes", 0) == 0;
            reduced(step, shape, &if is_all { (0..shape.len() as i64).collect() } else { axes })
        }
        "ArgMax" | "ArgMin" => reduced(step, shape_of(0)?, &[step.int("axis", 0)]),
        "TopK" => {
            let count = step.input(1).and_then(Facts::scalar).cloned();
            replaced(axis(-1)?, &[count.unwrap_or_else(|| step.some_size())])?
        }
        "Compress" if step.node.int("axis").is_some() => replaced(axis(0)?, &[step.some_size()])?,
        // A sequence has the shape of its tensors.
        "SplitToSequence" if step.input(1).is_none() && step.int("keepdims", 1) == 0 => replaced(axis(0)?, &[])?,
        "SplitToSequence" => replaced(axis(0)?, &[step.some_size()])?,
        "ConcatFromSequence" if step.int("new_axis", 0) == 0 => replaced(axis(0)?, &[Size::unknown()])?,
        "ConcatFromSequence" => known(data.with_new_axis(step.int("axis", 0)))?,
        "Det" => known(shape_of(0)?.split_last_chunk::<2>())?.0.to_vec(),
        "AffineGrid" => match &elements_of(1)?[..] {
            [batch, _, spatial @ ..] if !spatial.iter().any(Size::is_rest) => {
                [std::slice::from_ref(batch), spatial, &[Size::unknown()]].concat()
            }
            _ => return Err(Stop::NotKnown),
        },
        "Concat" => concat(step, &Vec::from_iter(&step.inputs))?,
        "QLinearConcat" => concat(step, &Vec::from_iter(step.inputs.iter().skip(2).step_by(3)))?,
        "Slice" => {
            let mut shape = shape_of(0)?.to_vec();
            let Some(cuts) = step.cuts() else { return Ok(resized(step, &shape)) };
            for cut in cuts {
                let size = known(from_front(cut.axis, shape.len()).map(|axis| &mut shape[axis]))?;
                if !cut.is_all_of(size) {
                    let count = size.number().and_then(|size| cut.span(size)).map(|(_, count)| count.into());
                    *size = count.unwrap_or_else(|| Size::function_of([&cut.start, &cut.end, &cut.step]));
                }
            }
            shape
        }
        "Pad" => {
            let shape = shape_of(0)?;
            match step.list("pads", 1).filter(|pads| pads.len() == 2 * shape.len() && step.input(3).is_none()) {
                Some(pads) if !pads.iter().any(Size::is_unknown) => {
                    let (front, back) = pads.split_at(shape.len());
                    shape.iter().zip(front).zip(back).map(|((size, front), back)| size.plus(front).plus(back)).collect()
                }
                _ => resized(step, shape),
            }
        }
        kind @ ("Resize" | "CenterCropPad") => match elements_of(if kind == "Resize" { 3 } else { 1 }) {
            Ok(sizes) if step.node.attribute("axes").is_none() && !sizes.is_empty() => sizes,
            _ => resized(step, shape_of(0)?),
        },
        "Gather" => replaced(axis(0)?, shape_of(1)?)?,
        "GatherElements" => {
            let (indices, axis) = (shape_of(1)?, axis(0)?);
            // A row of the indices reads the same row of the data, so the data must have one for each.
            let is_shifted = |(at, (own, index)): (usize, (&Size, &Size))| {
                at != axis && index.depends_on_rows() && !own.depends_on_rows()
            };
            if shape_of(0)?.iter().zip(indices).enumerate().any(is_shifted) {
                return Err(Stop::Mixes);
            }
            indices.to_vec()
        }
        "GatherND" => {
            let (depth, front) = known(shape_of(1)?.split_last())?;
            let skipped = known(depth.number())?.saturating_add(step.int("batch_dims", 0));
            [front, known(shape_of(0)?.get(skipped as usize..))?].concat()
        }
        "OneHot" => {
            let (mut shape, depth) = (shape_of(0)?.to_vec(), step.input(1).and_then(Facts::scalar).cloned());
            let axis = known(from_front(step.int("axis", -1), shape.len() + 1))?;
            shape.insert(axis, depth.unwrap_or_else(|| step.some_size()));
            shape
        }
        "MatMul" | "MatMulInteger" | "MatMulIntegerToFloat" => matrix_product(shape_of(0)?, shape_of(1)?)?,
        "QLinearMatMul" => matrix_product(shape_of(0)?, shape_of(3)?)?,
        "FusedMatMul" if step.int("transBatchA", 0) == 0 && step.int("transBatchB", 0) == 0 => {
            matrix_product(&transposed(shape_of(0)?.to_vec(), "transA"), &transposed(shape_of(1)?.to_vec(), "transB"))?
        }
        "Gemm" | "FusedGemm" | "QGemm" => {
            let (weights, bias) = if step.kind() == "QGemm" { (3, 6) } else { (1, 2) };
            let b = transposed(known(step.input(weights))?.with_rank(2), "transB");
            let product = matrix_product(&transposed(data.with_rank(2), "transA"), &b)?;
            broadcast(&product, shape_of(bias).unwrap_or_default())?
        }
        "MatMulNBits" => replaced(known(shape_of(0)?.len().checked_sub(1))?, &[step.int("N", 0).into()])?,
        "Einsum" => einsum(step)?,
        "Conv" | "ConvInteger" | "FusedConv" | "QLinearConv" => {
            let weights = shape_of(if step.kind() == "QLinearConv" { 3 } else { 1 })?;
            let (channels, kernel) = known(weights.split_first())?;
            let spatial = kernel.iter().skip(1).map(|size| Size::function_of([size]));
            data.with_rank(1).into_iter().chain([channels.clone()]).chain(spatial).collect()
        }
        "GlobalAveragePool" | "GlobalMaxPool" | "GlobalLpPool" => {
            shape_of(0)?.iter().enumerate().map(|(axis, size)| if axis < 2 { size.clone() } else { 1.into() }).collect()
        }
        "MaxPool" | "AveragePool" | "LpPool" | "ConvTranspose" | "DepthToSpace" | "SpaceToDepth" | "GridSample"
        | "Upsample" => resized(step, shape_of(0)?),
        _ => return Err(Stop::NotKnown),
    })
}

/// Each output, with no more than its shape. The last stands for any others.
pub(super) fn outputs(step: &Step) -> Result<Vec<Facts>, Stop> {
    let data = known(step.input(0))?;
    let shapes = match step.kind() {
        "Reshape" => return Ok(vec![reshape(step, data)?]),
        "Tile" => return Ok(vec![tile(step, data)?]),
        "Flatten" => {
            let (axis, rank) = (step.int("axis", 1), data.shape().map(<[_]>::len));
            let axis =
                known(if axis < 0 { rank.and_then(|rank| from_front(axis, rank)) } else { Some(axis as usize) })?;
            let (front, back) = known(data.dims.split_at_checked(axis))?;
            return Ok(vec![reshaped(data, vec![Size::product(front), Size::product(back)])?]);
        }
        "Split" => {
            let (shape, count) = (known(data.shape())?, step.node.outputs.len());
            let axis = known(data.axis(step.int("axis", 0)))?;
            let even = shape[axis].exactly_over(&(count as i64).into()).filter(|_| !step.has_list("split", 1));
            let sizes = step.list("split", 1).or(even.map(|size| vec![size; count])).unwrap_or_default();
            let part = |index: usize| sizes.get(index).cloned().unwrap_or_else(|| step.some_size());
            (0..count).map(|index| [&shape[..axis], &[part(index)], &shape[axis + 1..]].concat()).collect()
        }
        "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss" if step.node.text("reduction") == Some("none") => {
            vec![known(step.input(1))?.dims.clone(), data.dims.clone()]
        }
        "RNN" | "GRU" | "LSTM" => {
            let ways = Size::from(if step.node.text("direction") == Some("bidirectional") { 2 } else { 1 });
            let hidden = step.node.int("hidden_size").map_or_else(Size::unknown, Size::from);
            let [a, b] = [0, 1].map(|axis| data.with_rank(2).swap_remove(axis));
            match step.int("layout", 0) {
                0 => vec![vec![a, ways.clone(), b.clone(), hidden.clone()], vec![ways, b, hidden]],
                _ => vec![vec![a.clone(), b, ways.clone(), hidden.clone()], vec![a, ways, hidden]],
            }
        }
        _ => vec![common_shape(step, data)?],
    };
    Ok(shapes.into_iter().map(Facts::of_shape).collect())
}
