//! The `image` crate runs its JPEG decoder leniently, which paints a missing or damaged part grey and says nothing.

use image::{DynamicImage, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

const END_MARKER: [u8; 2] = [0xff, 0xd9];
/// The scan of a flat picture may end in this many zeros of its own.
const MOST_OWN_ZEROS: usize = 2;

/// Stray bytes between the header's segments are common, and harm no pixel.
fn open(bytes: &[u8]) -> Result<JpegDecoder<ZCursor<&[u8]>>, DecodeErrors> {
    let options = DecoderOptions::default().set_max_width(usize::MAX).set_max_height(usize::MAX);
    let options = options.jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options.set_strict_mode(false));
    decoder.decode_headers()?;
    decoder.set_options(options.set_strict_mode(true));
    Ok(decoder)
}

pub fn ends_in_header(bytes: &[u8]) -> bool {
    open(bytes).is_err_and(|why| why.is_recoverable_eof())
}

fn pixels(mut decoder: JpegDecoder<ZCursor<&[u8]>>) -> Result<DynamicImage, DecodeErrors> {
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let mut image = RgbImage::new(width as u32, height as u32);
    decoder.decode_into(&mut image).map(|()| image.into())
}

/// The file up to the end of the scan that begins at `start`, with an end marker in the place of whatever followed.
fn ended_after_scan(bytes: &[u8], start: usize) -> Vec<u8> {
    // Within a scan, 0xff comes only before a zero or a restart marker.
    let is_marker = |pair: &[u8]| pair[0] == 0xff && !matches!(pair[1], 0 | 0xd0..=0xd7);
    let scan = &bytes[start..];
    // An interrupted download leaves zeros, and those decode as pixels.
    let before_zeros = || {
        let end = scan.windows(2).rposition(|pair| pair[0] == 0xff || pair[1] != 0).map_or(0, |at| at + 2);
        if scan.len() - end > MOST_OWN_ZEROS { end } else { scan.len() }
    };
    let length = scan.windows(2).position(is_marker).unwrap_or_else(before_zeros);
    [&bytes[..start + length], &END_MARKER].concat()
}

/// A file of one scan needs only its pixels. With several, only the end marker tells that none is missing.
pub fn decode(bytes: &[u8]) -> Result<DynamicImage, DecodeErrors> {
    let mut decoder = open(bytes)?;
    if decoder.buffers_all_coefficients() != Some(false) {
        return pixels(decoder);
    }
    let start = (decoder.inner_reader().position()? as usize).min(bytes.len());
    let ended = ended_after_scan(bytes, start);
    pixels(open(&ended)?)
}
