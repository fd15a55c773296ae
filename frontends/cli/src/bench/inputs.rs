//! The inputs that a benchmark goes round: files or random numbers, in the shapes and the batch that the flags ask for.

use super::args::Args;
use crate::files;
use crate::random_inputs::RandomInputs;
use infermux::{DType, Dim, Model, Tensor, TensorSpec};
use infermux_onnx::read_signature;
use infermux_types::NamedShapes;
use std::path::{Path, PathBuf};

/// Each buffer is filled once, so more files than this would hardly be used.
pub const MAX_FILES: usize = 64;

pub struct Inputs {
    /// Each request's.
    pub sets: Vec<Vec<Tensor>>,
    /// How many requests the files would have made.
    pub files: usize,
    /// The mean batch of a request.
    pub rows: f64,
    /// The shapes or the batches differ, so a buffer cannot be filled once.
    pub take_turns: bool,
}

/// What `--shape` becomes under `-b`. A device that builds for its shapes must know the batch beforehand.
pub fn shapes_for_batch(args: &Args) -> Vec<(String, Vec<usize>)> {
    let NamedShapes(mut shapes) = args.model.options.get("shape").unwrap_or_default();
    let Some(rows) = args.batch_size.map(|rows| rows as usize) else { return shapes };
    // An input that starts with another size than the first does has no batch.
    let batch = shapes.first().and_then(|(_, shape)| shape.first().copied());
    shapes
        .iter_mut()
        .filter_map(|(_, shape)| shape.first_mut())
        .filter(|first| Some(**first) == batch)
        .for_each(|first| *first = rows);
    if shapes.is_empty() && args.data_shape.is_none() {
        let declared = args.model.common_path().and_then(|path| read_signature(path).ok());
        let with_rows = |spec: &TensorSpec| {
            let (Dim::Dynamic(_), rest) = spec.dims()?.split_first()? else { return None };
            Some((
                spec.name().into(),
                [Some(rows)].into_iter().chain(rest.iter().map(Dim::size)).collect::<Option<_>>()?,
            ))
        };
        shapes.extend(declared.iter().flat_map(|signature| &signature.inputs).filter_map(with_rows));
    }
    shapes
}

/// Takes `x[1,8][2,8]` apart. That needs the model, since a name may have brackets of its own.
fn series(given: Option<&NamedShapes>, model: &Model) -> Result<Vec<NamedShapes>, String> {
    let peel = |(name, last): &(String, Vec<usize>)| {
        let (mut name, mut shapes) = (name.clone(), vec![last.clone()]);
        while model.inputs().iter().all(|spec| spec.name() != name)
            && let Ok(NamedShapes(mut earlier)) = name.parse()
            && let Some((shorter, shape)) = earlier.pop()
        {
            shapes.insert(0, shape);
            name = shorter;
        }
        (name, shapes)
    };
    let each = Vec::from_iter(given.iter().flat_map(|shapes| &shapes.0).map(peel));
    let count = each.iter().map(|(_, shapes)| shapes.len()).max().unwrap_or(1);
    if let Some((name, shapes)) = each.iter().find(|(_, shapes)| ![1, count].contains(&shapes.len())) {
        return Err(format!("-data_shape gives {name:?} {} shapes, but gives another input {count}", shapes.len()));
    }
    let turn = |turn: usize| each.iter().map(|(name, all)| (name.clone(), all[turn % all.len()].clone())).collect();
    Ok((0..count).map(turn).map(NamedShapes).collect())
}

/// The files that are whole requests, and those of each input, from `a.npz` or `ids:a.npy,b.npy,mask:folder`.
fn list_files(args: &Args, model: &Model) -> Result<(Vec<PathBuf>, Vec<Vec<PathBuf>>), String> {
    let (mut whole, mut of_input) = (Vec::new(), vec![Vec::new(); model.inputs().len()]);
    for argument in args.input.arguments() {
        let Some(text) = argument.to_str().filter(|_| !argument.exists()) else {
            whole.push(argument.clone());
            continue;
        };
        let mut files = &mut whole;
        for item in text.split(',') {
            let after_name =
                |(index, spec): (usize, &TensorSpec)| Some((index, item.strip_prefix(spec.name())?.strip_prefix(':')?));
            match model.inputs().iter().enumerate().filter_map(after_name).min_by_key(|(_, path)| path.len()) {
                Some((index, path)) => {
                    files = &mut of_input[index];
                    files.push(path.into());
                }
                None if item.contains(':') && !Path::new(item).exists() => {
                    return Err(format!(
                        "-i {item} is not a file, and names none of the inputs {}",
                        files::input_names(model)
                    ));
                }
                None => files.push(item.into()),
            }
        }
    }
    if !whole.is_empty() && of_input.iter().any(|files| !files.is_empty()) {
        return Err("-i names an input for some files and not for others".into());
    }
    let list = |paths: &Vec<PathBuf>| if paths.is_empty() { Ok(Vec::new()) } else { files::list(paths, &[files::RAW]) };
    Ok((list(&whole)?, of_input.iter().map(list).collect::<Result<_, _>>()?))
}

fn with_dims(spec: &TensorSpec, dims: Vec<Dim>) -> TensorSpec {
    let plain = TensorSpec::new(spec.name(), spec.dtype(), Some(dims));
    let quantised = spec.quantization().into_iter().fold(plain, TensorSpec::with_quantization);
    if spec.is_channels_last() { quantised.with_channels_last() } else { quantised }
}

/// The tensor with its rows repeated, until there are `rows`.
pub fn repeated(tensor: &Tensor, rows: usize) -> Option<Tensor> {
    let mut shape = tensor.shape().to_vec();
    let had = std::mem::replace(shape.first_mut()?, rows);
    let times = rows.checked_div(had).filter(|times| times * had == rows && tensor.dtype() != DType::String)?;
    let mut batch = Tensor::zeros(tensor.dtype(), &shape).ok()?;
    let length = batch.bytes().len() / times.max(1);
    batch.bytes_mut().chunks_exact_mut(length.max(1)).for_each(|part| part.copy_from_slice(tensor.bytes()));
    Some(batch)
}

/// A file's tensors. One that holds a single row fills a whole batch.
fn read(args: &Args, model: &Model, path: &Path, spec: Option<&TensorSpec>) -> Result<Vec<Tensor>, String> {
    let as_one_row = || {
        let (Dim::Fixed(rows), rest @ [_, ..]) = spec?.dims()?.split_first()? else { return None };
        let row = with_dims(spec?, [&[Dim::Fixed(1)], rest].concat());
        let [tensor] = &args.input.read_leniently(path, model, Some(&row)).ok()?[..] else { return None };
        Some(vec![repeated(tensor, *rows)?])
    };
    let tensors = args.input.read_leniently(path, model, spec).or_else(|why| as_one_row().ok_or(why));
    tensors.map_err(|why| format!("{}: {why}", path.display()))
}

/// Gives the batch of `-b` to each input that can have it.
fn set_rows(tensors: &mut [Tensor], model: &Model, rows: usize) -> Result<(), String> {
    for (tensor, spec) in tensors.iter_mut().zip(model.inputs()) {
        if let Some(batch) = repeated(tensor, rows).filter(|batch| spec.accepts(batch.shape())) {
            *tensor = batch;
        }
    }
    match (model.inputs().first(), tensors.first()) {
        (Some(spec), Some(first)) if tensors.iter().all(|tensor| tensor.shape().first() != Some(&rows)) => {
            Err(format!(
                "-b {rows} cannot change input {:?} from {:?}: it is {spec}, and a model is never reshaped",
                spec.name(),
                first.shape()
            ))
        }
        _ => Ok(()),
    }
}

pub fn make(args: &Args, model: &Model) -> Result<Inputs, String> {
    let (series, (whole, of_input)) = (series(args.data_shape.as_ref(), model)?, list_files(args, model)?);
    let files = of_input.iter().chain([&whole]).map(Vec::len).max().unwrap_or(0);
    let mut random = RandomInputs::new(None);
    let set = |turn: usize| {
        let shapes =
            series[turn % series.len()].of_each(model.inputs(), model.name()).map_err(|why| why.to_string())?;
        let specs = Vec::from_iter(model.inputs().iter().zip(&shapes).map(|(spec, shape)| {
            shape.map_or_else(|| spec.clone(), |shape| with_dims(spec, shape.iter().copied().map(Dim::Fixed).collect()))
        }));
        let next = |files: &[PathBuf]| files.get(turn.checked_rem(files.len())?).cloned();
        let of_one = |(spec, files): (&TensorSpec, &Vec<PathBuf>)| match next(files) {
            Some(path) => <[_; 1]>::try_from(read(args, model, &path, Some(spec))?)
                .map(|[tensor]| tensor)
                .map_err(|_| format!("{} holds every input, so give it with no name", path.display())),
            None => random.tensor(spec, None, 0.0),
        };
        let mut tensors = match next(&whole) {
            Some(path) => read(args, model, &path, specs.first().filter(|_| specs.len() == 1))?,
            None => specs.iter().zip(&of_input).map(of_one).collect::<Result<_, _>>()?,
        };
        if let Some((tensor, spec)) = tensors.iter().zip(&specs).find(|(tensor, spec)| !spec.accepts(tensor.shape())) {
            return Err(format!(
                "a file gives {:?} the shape {:?}, but -data_shape gives a different shape",
                spec.name(),
                tensor.shape()
            ));
        }
        args.batch_size.map_or(Ok(()), |rows| set_rows(&mut tensors, model, rows as usize)).map(|()| tensors)
    };
    let sets: Vec<_> = (0..files.min(MAX_FILES).max(series.len())).map(set).collect::<Result<_, _>>()?;
    let rows = Vec::from_iter(sets.iter().map(|tensors| batch_of(model, tensors).unwrap_or(1)));
    let take_turns = series.len() > 1 || rows.iter().any(|&other| other != rows[0]);
    Ok(Inputs { sets, files, rows: rows.iter().sum::<usize>() as f64 / rows.len() as f64, take_turns })
}

/// A first dimension counts as a batch if an output starts with it too.
fn batch_of(model: &Model, tensors: &[Tensor]) -> Option<usize> {
    let (spec, tensor) = model.inputs().iter().zip(tensors).find(|(_, tensor)| tensor.shape().len() > 1)?;
    let (rows, is_open) = (tensor.shape()[0], spec.dims().is_none_or(|dims| dims[0].size().is_none()));
    let has_rows = |output: &TensorSpec| match output.dims().and_then(<[_]>::first).and_then(Dim::size) {
        Some(size) => size == rows,
        None => is_open || output.dims().is_some_and(|dims| !dims.is_empty()),
    };
    model.outputs().iter().any(has_rows).then_some(rows)
}
