//! Decodes an image and fits it to a model's input.

use crate::numbers;
use image::imageops::{self, FilterType};
use image::metadata::Orientation;
use image::{DynamicImage, ImageBuffer, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits, Rgb};
use infermux::{DType, Dim, Tensor, TensorSpec};
use std::io::{self, Cursor, Read};
use std::sync::Once;

/// The last three are listed so that such a file is refused by name, not skipped in silence.
pub const EXTENSIONS: &[&str] = &[
    "png", "jpg", "jpeg", "jpe", "jfif", "bmp", "gif", "tif", "tiff", "webp", "ppm", "pgm", "pnm", "heic", "heif",
    "avif",
];

const MAX_PIXELS: u64 = 128_000_000;
const MAX_FILE_BYTES: u64 = 1 << 30;
const IMAGENET_MEAN: [f64; 3] = [0.485, 0.456, 0.406];
const IMAGENET_DEVIATION: [f64; 3] = [0.229, 0.224, 0.225];
const LETTERBOX_GREY: u8 = 114;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Preprocess {
    /// Shorter side to 256/224 of the size, centre crop, ImageNet mean and deviation
    Imagenet,
    /// Keep the aspect, pad with grey 114, 0 to 1
    Letterbox,
    /// Stretch, 0 to 1
    Unit,
    /// Stretch, 0 to 255
    Raw,
    /// Stretch, and keep the file's own levels: 0 to 65535 for 16 bits
    Levels,
}

/// The decoder paints the missing part of a JPEG grey, and says nothing.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    let mut rest = &bytes[2..];
    loop {
        // Segments are stepped over, because a thumbnail in one has an end marker of its own.
        rest = match rest {
            [0xff, START_OF_SCAN, scan @ ..] => return scan.windows(2).any(|pair| pair == [0xff, 0xd9]),
            [0xff, 0xc0..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or_default()
            }
            [_, after @ ..] => after,
            [] => return false,
        };
    }
}

/// As RGB, of 8 bits or of 16.
pub fn decode(mut file: impl Read, length: u64, format: ImageFormat) -> Result<DynamicImage, String> {
    if length > MAX_FILE_BYTES {
        return Err("it is larger than the limit of 1 GiB for an image file".into());
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(|why| format!("cannot read it: {why}"))?;
    let kind = format!("{format:?}").to_uppercase();
    let cut_off = || format!("not a whole {kind} file: it ends after {length} bytes");
    let explain = |why| match why {
        ImageError::IoError(why) if why.kind() == io::ErrorKind::UnexpectedEof => cut_off(),
        ImageError::Limits(_) => {
            format!("its header claims an image beyond the limit of {} megapixels", MAX_PIXELS / 1_000_000)
        }
        why => format!("cannot decode it as {kind}: {why}"),
    };
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_PIXELS * 8);
    let mut reader = ImageReader::with_format(Cursor::new(&bytes), format);
    reader.limits(limits);
    let is_cut_off = format == ImageFormat::Jpeg && !jpeg_is_whole(&bytes);
    let mut decoder = reader.into_decoder().map_err(|why| if is_cut_off { cut_off() } else { explain(why) })?;
    let (width, height) = decoder.dimensions();
    if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        return Err(format!(
            "its header claims {width} x {height} pixels, and the limit is {} megapixels",
            MAX_PIXELS / 1_000_000
        ));
    }
    if is_cut_off {
        return Err(cut_off());
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder).map_err(explain)?;
    image.apply_orientation(orientation);
    let is_deep = image.color().bytes_per_pixel() > image.color().channel_count();
    Ok(if is_deep { image.into_rgb16().into() } else { image.into_rgb8().into() })
}

/// An input that takes images.
pub struct Target {
    dtype: DType,
    preprocess: Preprocess,
    batched: bool,
    channels_first: bool,
    channels: usize,
    /// Where the model fixes them.
    width: Option<usize>,
    height: Option<usize>,
}

fn is_named_channels(spec: &TensorSpec) -> bool {
    let last = spec.dims().and_then(<[_]>::last).map(|dim| dim.to_string().to_lowercase());
    last.is_some_and(|name| name == "c" || name.contains("chan"))
}

impl Target {
    pub fn new(spec: &TensorSpec, preprocess: Option<Preprocess>) -> Result<Self, String> {
        let (name, dtype) = (spec.name(), spec.dtype());
        let sizes: Vec<_> = spec.dims().unwrap_or_default().iter().map(Dim::size).collect();
        let not_an_image = || format!("input {name:?} is {spec}, which is not the shape or type of one image");
        let (channels_first, channels, height, width) =
            match sizes[usize::from(matches!(sizes[..], [None | Some(1), _, _, _]))..] {
                [Some(channels @ (1 | 3)), height, width] => (true, channels, height, width),
                [height, width, Some(channels @ (1 | 3))] => (false, channels, height, width),
                // With the channels open, their name or the fixed sides tell where they are. Most models have them first.
                [height, width, None] if height.is_some() || is_named_channels(spec) => (false, 3, height, width),
                [None, height, width] => (true, 3, height, width),
                _ => return Err(not_an_image()),
            };
        let takes_reals = dtype.is_float() || spec.quantization().is_some();
        if matches!(dtype, DType::Bool | DType::String | DType::I8) && !takes_reals
            || width == Some(0)
            || height == Some(0)
        {
            return Err(not_an_image());
        }
        let preprocess = match (preprocess, takes_reals) {
            (None, true) => {
                return Err(format!(
                    "input {name:?} is {dtype}, so an image needs --preprocess: imagenet, letterbox, unit or raw"
                ));
            }
            (Some(Preprocess::Imagenet | Preprocess::Unit), false) => {
                return Err(format!(
                    "input {name:?} is {dtype}, which takes pixels from 0 to 255: use --preprocess raw or letterbox"
                ));
            }
            (preprocess, _) => preprocess.unwrap_or(Preprocess::Raw),
        };
        Ok(Self { dtype, preprocess, batched: sizes.len() == 4, channels_first, channels, width, height })
    }

    pub fn fit(&self, image: DynamicImage) -> Result<Tensor, String> {
        let side = |fixed: Option<usize>, own: u32| {
            fixed.unwrap_or(if self.preprocess == Preprocess::Imagenet { 224 } else { own as usize })
        };
        let (width, height) = (side(self.width, image.width()), side(self.height, image.height()));
        let shape =
            if self.channels_first { [1, self.channels, height, width] } else { [1, height, width, self.channels] };
        let mut tensor =
            Tensor::zeros(self.dtype, &shape[usize::from(!self.batched)..]).map_err(|why| why.to_string())?;
        let pixels = match self.preprocess {
            Preprocess::Imagenet => centre_crop(image, width as u32, height as u32),
            Preprocess::Letterbox => letterbox(image, width as u32, height as u32),
            Preprocess::Unit | Preprocess::Raw | Preprocess::Levels => resize(image, width as u32, height as u32),
        };
        let (deep, area) = (pixels.as_rgb16().map(|pixels| pixels.as_raw()), width * height);
        let (bytes, white) = (pixels.as_bytes(), if deep.is_some() { 65535.0 } else { 255.0 });
        let sample = |at: usize| deep.map_or_else(|| f64::from(bytes[at]), |deep| f64::from(deep[at]));
        let holds_16_bits = matches!(self.dtype, DType::U16 | DType::I32 | DType::U32 | DType::I64 | DType::U64);
        let keeps_levels = holds_16_bits || self.preprocess == Preprocess::Levels && self.dtype.size() > 2;
        if deep.is_some() && self.preprocess == Preprocess::Raw && self.dtype.is_float() {
            static TOLD: Once = Once::new();
            TOLD.call_once(|| {
                tracing::warn!("16-bit images are scaled to 0 to 255: --preprocess levels keeps their own levels")
            });
        }
        let value = |index: usize| {
            let (pixel, channel) = if self.channels_first {
                (index % area, index / area)
            } else {
                (index / self.channels, index % self.channels)
            };
            let of = |rgb: [f64; 3]| {
                if self.channels == 1 { 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2] } else { rgb[channel] }
            };
            let level = of([0, 1, 2].map(|part| sample(3 * pixel + part))).round();
            match self.preprocess {
                Preprocess::Imagenet => (level / white - of(IMAGENET_MEAN)) / of(IMAGENET_DEVIATION),
                Preprocess::Unit | Preprocess::Letterbox if self.dtype.is_float() => level / white,
                _ if keeps_levels => level,
                _ if self.dtype.is_float() => level * 255.0 / white,
                _ => (level * 255.0 / white).round(),
            }
        };
        numbers::fill(self.dtype, tensor.bytes_mut(), (0..area * self.channels).map(value));
        Ok(tensor)
    }
}

/// Bilinear, and averaging when it shrinks, as Pillow and torchvision do.
fn resize(image: DynamicImage, width: u32, height: u32) -> DynamicImage {
    // The resizer's first pass keeps the width, so a very wide strip is narrowed before it is made taller.
    let image = if image.height() < height && image.width() > 8 * width {
        image.resize_exact(width, image.height(), FilterType::Triangle)
    } else {
        image
    };
    image.resize_exact(width, height, FilterType::Triangle)
}

fn middle(image: DynamicImage, width: u32, height: u32) -> DynamicImage {
    let margin = |whole: u32, part: u32| (f64::from(whole.saturating_sub(part)) / 2.0).round_ties_even() as u32;
    let (left, top) = (margin(image.width(), width), margin(image.height(), height));
    image.crop_imm(left, top, width, height)
}

fn centre_crop(mut image: DynamicImage, width: u32, height: u32) -> DynamicImage {
    let scale = (f64::from(width) / f64::from(image.width())).max(f64::from(height) / f64::from(image.height()))
        * 256.0
        / 224.0;
    // Of a very long strip, only the middle is worth scaling.
    let [most_wide, most_high] = [width, height].map(|side| (8.0 * f64::from(side) / scale).ceil() as u32);
    if image.width() > most_wide || image.height() > most_high {
        image = middle(image, most_wide, most_high);
    }
    let scaled = |side: u32, least: u32| ((f64::from(side) * scale + 1e-6) as u32).max(least);
    let (scaled_width, scaled_height) = (scaled(image.width(), width), scaled(image.height(), height));
    middle(resize(image, scaled_width, scaled_height), width, height)
}

fn letterbox(image: DynamicImage, width: u32, height: u32) -> DynamicImage {
    let scale = (f64::from(width) / f64::from(image.width())).min(f64::from(height) / f64::from(image.height()));
    let scaled = |side: u32, most: u32| ((f64::from(side) * scale).round() as u32).clamp(1, most);
    let (inner_width, inner_height) = (scaled(image.width(), width), scaled(image.height(), height));
    let (left, top) = (((width - inner_width) / 2).into(), ((height - inner_height) / 2).into());
    match resize(image, inner_width, inner_height) {
        DynamicImage::ImageRgb16(inner) => {
            let mut boxed = ImageBuffer::from_pixel(width, height, Rgb([u16::from(LETTERBOX_GREY) * 257; 3]));
            imageops::replace(&mut boxed, &inner, left, top);
            boxed.into()
        }
        inner => {
            let mut boxed = ImageBuffer::from_pixel(width, height, Rgb([LETTERBOX_GREY; 3]));
            imageops::replace(&mut boxed, &inner.into_rgb8(), left, top);
            boxed.into()
        }
    }
}
