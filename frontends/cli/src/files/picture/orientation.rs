//! Which way up a photo is. The `image` crate finds only the usual form of the tag, in its usual place.

use exif::{Exif, In, Reader, Tag, Value};
use image::metadata::Orientation;
use image::{ImageDecoder, ImageFormat};
use std::io::Cursor;

fn in_exif(exif: Result<Exif, exif::Error>) -> Option<u32> {
    let exif = exif.or_else(|why| why.distill_partial_result(drop)).ok()?;
    match &exif.get_field(Tag::Orientation, In::PRIMARY)?.value {
        Value::SShort(values) => (*values.first()?).try_into().ok(),
        Value::SLong(values) => (*values.first()?).try_into().ok(),
        Value::Rational(values) => values.first().and_then(|ratio| ratio.num.checked_div(ratio.denom)),
        other => other.get_uint(0),
    }
}

fn in_xmp(xmp: &[u8]) -> Option<u32> {
    let xmp = String::from_utf8_lossy(xmp);
    let (_, after) = xmp.split_once("tiff:Orientation")?;
    after.trim_start_matches(['=', '"', '\'', '>']).chars().next()?.to_digit(10)
}

/// ImageMagick keeps a PNG's EXIF as text: three lines of heading, and then hexadecimal.
fn chunk_in_png_text(file: &[u8]) -> Option<Vec<u8>> {
    const KEY: &str = "Raw profile type exif";
    let reader = png::Decoder::new(Cursor::new(file)).read_info().ok()?;
    let plain = reader.info().uncompressed_latin1_text.iter().find(|text| text.keyword == KEY);
    let compressed = || reader.info().compressed_latin1_text.iter().find(|text| text.keyword == KEY)?.get_text().ok();
    let text = plain.map(|plain| plain.text.clone()).or_else(compressed)?;
    let digits: Vec<_> = text.lines().skip(3).flat_map(str::chars).filter_map(|digit| digit.to_digit(16)).collect();
    Some(digits.chunks_exact(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect())
}

/// As in Pillow, EXIF comes first, and then XMP. Metadata that cannot be read turns nothing.
pub fn read(decoder: &mut impl ImageDecoder, file: &[u8], format: ImageFormat) -> Orientation {
    let mut reader = Reader::new();
    reader.continue_on_error(true);
    let in_chunk = |chunk: Vec<u8>| in_exif(reader.read_raw(chunk.strip_prefix(b"Exif\0\0").unwrap_or(&chunk).into()));
    let in_file = || in_exif(reader.read_from_container(&mut Cursor::new(file)));
    let code = match (decoder.exif_metadata(), format) {
        (Ok(Some(chunk)), _) => in_chunk(chunk),
        (_, ImageFormat::Tiff) => in_file(),
        // The chunk may come after the pixels.
        (_, ImageFormat::Png) => in_file().or_else(|| in_chunk(chunk_in_png_text(file)?)),
        _ => None,
    };
    let code = code.or_else(|| in_xmp(&decoder.xmp_metadata().ok()??));
    code.and_then(|code| Orientation::from_exif(code.try_into().ok()?)).unwrap_or(Orientation::NoTransforms)
}
