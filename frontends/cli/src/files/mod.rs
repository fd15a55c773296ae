//! Input files as people save them, and result files.

mod ahead;
mod array;
mod image;
mod npy;
mod npz;
mod output;
mod picture;

pub use ahead::read_ahead;
pub use output::{check_outputs, create_output_folder, outputs, parts, save, save_picture};

use self::image::{ImageInput, Preset};
use infermux::{DType, Model, Placement, Request, Tensor, TensorSpec};
use infermux_types::text::has_extension;
use std::borrow::Borrow;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

const ARRAY_EXTENSIONS: [&str; 2] = ["npy", "npz"];
/// The extension of a tensor's bare bytes, which only a benchmark reads: nothing in such a file can be checked.
pub const RAW: &str = "bin";
/// A larger image is fitted by the thread that decoded it, so that few wait in memory.
const MOST_WAITING_BYTES: usize = 8 << 20;

#[derive(Clone, clap::Args)]
pub struct InputFlags {
    /// Files or folders: .npy, .npz keyed by input name, or images
    #[arg(short, long = "input", alias = "i", num_args = 1.., value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// How an image is fitted to the input: imagenet, letterbox, unit, raw or levels, or as in letterbox,filter=linear
    #[arg(long)]
    preprocess: Option<Preset>,
}

/// What a file gives one request.
pub enum Contents {
    Tensors(Vec<Tensor>),
    Image(Box<ImageInput>, ::image::DynamicImage),
    /// A large image that has already been made into the input.
    Fitted(Tensor, Placement),
}

impl Contents {
    fn into_tensors(self) -> Result<Vec<Tensor>, String> {
        match self {
            Self::Tensors(tensors) => Ok(tensors),
            Self::Image(input, image) => Ok(vec![input.to_tensor(&image).map_err(|why| why.to_string())?.0]),
            Self::Fitted(tensor, _) => Ok(vec![tensor]),
        }
    }

    pub fn lend(&self, request: &mut Request) -> infermux::Result<()> {
        match self {
            Self::Tensors(tensors) => lend(tensors, request),
            Self::Image(input, image) => input.lend(image, request),
            Self::Fitted(tensor, placement) => {
                lend(std::slice::from_ref(tensor), request).and_then(|()| request.set_placement(0, *placement))
            }
        }
    }
}

fn list_folder(folder: &Path, more: &[&str]) -> std::io::Result<Vec<PathBuf>> {
    let mut paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    paths.retain(|path| {
        !is_hidden(path)
            && [&ARRAY_EXTENSIONS, image::EXTENSIONS, more].iter().any(|known| has_extension(path, known))
            && !path.is_dir()
    });
    paths.sort();
    Ok(paths)
}

/// Each file that is named, and those in each folder that have a known extension, or else one of `more`.
pub fn list(inputs: &[PathBuf], more: &[&str]) -> Result<Vec<PathBuf>, String> {
    let mut paths = Vec::new();
    for input in inputs {
        if !input.is_dir() {
            paths.push(input.clone());
            continue;
        }
        let found = list_folder(input, &[])
            .and_then(|found| if found.is_empty() { list_folder(input, more) } else { Ok(found) });
        let found = found.map_err(|why| format!("cannot list {}: {why}", input.display()))?;
        if found.is_empty() {
            tracing::warn!("{} holds no .npy, .npz or image file", input.display());
        }
        paths.extend(found);
    }
    if paths.is_empty() { Err("there are no inputs to run".into()) } else { Ok(paths) }
}

impl InputFlags {
    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    /// With this preprocessing, unless the user has chosen another.
    pub fn or_preprocess(&self, usual: Option<&str>) -> Self {
        Self { inputs: self.inputs.clone(), preprocess: self.preprocess.or_else(|| usual?.parse().ok()) }
    }

    pub fn makes_floats(&self) -> bool {
        self.preprocess.is_some()
    }

    pub fn arguments(&self) -> &[PathBuf] {
        &self.inputs
    }

    pub fn list(&self) -> Result<Vec<PathBuf>, String> {
        list(&self.inputs, &[])
    }

    /// Refuses once what would fail for every file.
    pub fn check_usable(&self, paths: &[PathBuf], model: &Model) -> Result<(), String> {
        if paths.iter().all(|path| has_extension(path, image::EXTENSIONS)) {
            ImageInput::new(only_input(model, "an image")?, self.preprocess)?;
        }
        Ok(())
    }

    /// The inputs of one request, in the model's order and types.
    pub fn read(&self, path: &Path, model: &Model) -> Result<Vec<Tensor>, String> {
        self.open(path, model)?.into_tensors()
    }

    /// For a benchmark, where values hardly matter. A file of one tensor is read for `spec`, if that is given.
    pub fn read_leniently(&self, path: &Path, model: &Model, spec: Option<&TensorSpec>) -> Result<Vec<Tensor>, String> {
        let flags = Self { inputs: Vec::new(), preprocess: self.preprocess.or_else(|| "raw".parse().ok()) };
        match flags.open_for(path, model, spec) {
            Err(_) if has_extension(path, &[RAW]) && path.is_file() => {
                Ok(vec![array::read_raw(path, spec.map_or_else(|| only_input(model, "a .bin file"), Ok)?)?])
            }
            contents => contents?.into_tensors(),
        }
    }

    pub fn open(&self, path: &Path, model: &Model) -> Result<Contents, String> {
        self.open_for(path, model, None)
    }

    /// A file is known by its contents, not its name.
    fn open_for(&self, path: &Path, model: &Model, spec: Option<&TensorSpec>) -> Result<Contents, String> {
        let input = |what| spec.map_or_else(|| only_input(model, what), Ok);
        let unreadable = |why| format!("cannot read it: {why}");
        let facts = path.metadata().map_err(unreadable)?;
        if !facts.is_file() {
            return Err("it is not a regular file".into());
        }
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        match file.fill_buf().map_err(unreadable)? {
            [] => Err("the file is empty".into()),
            [b'P', b'K', ..] => npz::read(file, model).map(Contents::Tensors),
            start if start.starts_with(npy::MAGIC) => {
                Ok(Contents::Tensors(vec![array::read(file, facts.len(), input("an .npy file")?, model)?]))
            }
            [0x80, ..] if has_extension(path, &ARRAY_EXTENSIONS) => Err(npy::PICKLED.into()),
            start => {
                let format = ::image::guess_format(start)
                    .map_err(|_| "it is not a NumPy array, or an image in a known format")?;
                let input = Box::new(ImageInput::new(input("an image")?, self.preprocess)?);
                match picture::decode(file, facts.len(), format)? {
                    image if image.as_bytes().len() <= MOST_WAITING_BYTES => Ok(Contents::Image(input, image)),
                    image => input
                        .to_tensor(&image)
                        .map(|(tensor, at)| Contents::Fitted(tensor, at))
                        .map_err(|why| why.to_string()),
                }
            }
        }
    }
}

/// An image file's pixels, upright. `None` if it is no image.
pub fn read_picture(path: &Path) -> Result<Option<::image::RgbImage>, String> {
    let unreadable = |why| format!("cannot read it: {why}");
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    let Ok(format) = ::image::guess_format(file.fill_buf().map_err(unreadable)?) else { return Ok(None) };
    Ok(Some(picture::decode(file, path.metadata().map_err(unreadable)?.len(), format)?.into_rgb8()))
}

pub fn input_names(model: &Model) -> String {
    model.inputs().iter().map(|spec| format!("{:?}", spec.name())).collect::<Vec<_>>().join(", ")
}

fn only_input<'a>(model: &'a Model, what: &str) -> Result<&'a TensorSpec, String> {
    match model.inputs() {
        [only] => Ok(only),
        _ => Err(format!(
            "{what} is one input, but {} takes {}: use an .npz file with these keys",
            model.name(),
            input_names(model)
        )),
    }
}

/// Keeps the place of an optional input that a file does not give.
fn left_out() -> Tensor {
    Tensor::zeros(DType::Nested, &[0]).unwrap_or_default()
}

/// Each tensor that a file gives, with the index of its input.
pub fn given<T: Borrow<Tensor>>(tensors: &[T]) -> impl Iterator<Item = (usize, &T)> {
    tensors.iter().enumerate().filter(|(_, tensor)| (*tensor).borrow().dtype() != DType::Nested)
}

/// Writes tensors that fit the model into a request's lent buffers.
pub fn lend(tensors: &[Tensor], request: &mut Request) -> infermux::Result<()> {
    request.set_zeroing(false);
    for (index, tensor) in given(tensors) {
        match tensor.dtype() {
            DType::String => request.set_input(index, tensor.clone())?,
            _ => request.input_bytes_mut(index, tensor.shape())?.copy_from_slice(tensor.bytes()),
        }
    }
    Ok(())
}
