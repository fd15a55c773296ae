//! Gets an image file's pixels from the libraries, and refuses the files that they would read wrongly.

mod jpeg;
mod orientation;
mod tiff;

use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};
use std::io::{self, Cursor, Read};

const MAX_PIXELS: u64 = infermux_frames::MAX_PIXELS as u64;
const MAX_FILE_BYTES: u64 = 1 << 30;

/// Upright and as RGB, of 8 bits or of 16.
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
    let is_cut_off = || format == ImageFormat::Jpeg && jpeg::ends_in_header(&bytes);
    let mut decoder = reader.into_decoder().map_err(|why| if is_cut_off() { cut_off() } else { explain(why) })?;
    let (width, height) = decoder.dimensions();
    if !(1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height))) {
        return Err(format!(
            "its header claims {width} x {height} pixels, and the limit is {} megapixels",
            MAX_PIXELS / 1_000_000
        ));
    }
    let orientation = orientation::read(&mut decoder, &bytes, format);
    let mut image = match format {
        ImageFormat::Jpeg => jpeg::decode(&bytes).map_err(|why| match why.is_recoverable_eof() {
            true => cut_off(),
            false => format!("not a whole JPEG file, or a damaged one: {why}"),
        })?,
        ImageFormat::Tiff => {
            let tags = tiff::check_tags(&bytes)?;
            let image = DynamicImage::from_decoder(decoder).map_err(explain)?;
            tiff::check_pixels(&image, &tags).map(|()| image)?
        }
        _ => DynamicImage::from_decoder(decoder).map_err(explain)?,
    };
    image.apply_orientation(orientation);
    let is_deep = image.color().bytes_per_pixel() > image.color().channel_count();
    Ok(if is_deep { image.into_rgb16().into() } else { image.into_rgb8().into() })
}
