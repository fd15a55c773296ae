//! The kinds of TIFF that the library reads without complaint, and wrongly.

use image::{DynamicImage, GenericImageView};
use std::io::Cursor;
use tiff::decoder::Decoder;
use tiff::tags::Tag;

const INK_SET: Tag = Tag::Unknown(332);
const LZW_AND_DEFLATE: [u32; 3] = [5, 8, 32946];

/// What the tags say of the decoded pixels.
pub struct Tags {
    is_premultiplied: bool,
}

fn refusal(what: &str) -> String {
    format!("it is a TIFF with {what}, which cannot be read: convert it to PNG")
}

pub fn check_tags(bytes: &[u8]) -> Result<Tags, String> {
    let damaged = |why| format!("cannot decode it as TIFF: {why}");
    let mut decoder = Decoder::new(Cursor::new(bytes)).map_err(damaged)?;
    let mut first = |tag| decoder.find_tag_unsigned_vec::<u32>(tag).map(|all| all?.first().copied()).map_err(damaged);
    let (extra_sample, has_predictor) = (first(Tag::ExtraSamples)?, first(Tag::Predictor)? > Some(1));
    let flaws = [
        (first(Tag::FillOrder)? == Some(2), "the bits of each byte reversed (FillOrder 2)"),
        (first(INK_SET)? == Some(2), "other inks than CMYK"),
        (first(Tag::BitsPerSample)? == Some(32) && first(Tag::SampleFormat)?.is_none(), "32-bit integers"),
        (
            has_predictor && !first(Tag::Compression)?.is_some_and(|code| LZW_AND_DEFLATE.contains(&code)),
            "a predictor that its compression does not use",
        ),
        (has_predictor && extra_sample == Some(0), "a predictor and an unnamed extra channel"),
    ];
    if let Some((_, flaw)) = flaws.iter().find(|(has_it, _)| *has_it) {
        return Err(refusal(flaw));
    }
    for tag in [Tag::StripByteCounts, Tag::TileByteCounts] {
        if decoder.find_tag_unsigned_vec::<u64>(tag).map_err(damaged)?.is_some_and(|lengths| lengths.contains(&0)) {
            return Err(refusal("empty strips or tiles"));
        }
    }
    Ok(Tags { is_premultiplied: extra_sample == Some(1) })
}

/// Floats become 16-bit levels, where 1 is white.
fn check_floats(colors: impl Iterator<Item = f32>) -> Result<(), String> {
    let highest = colors.map(|value| if value >= 0.0 { value } else { f32::INFINITY }).fold(0.0, f32::max);
    match highest == 0.0 || (1.0 / 255.0..=1.0).contains(&highest) {
        true => Ok(()),
        false => Err("it is a TIFF of floats that are not on a scale from 0 to 1: save them as an .npy file".into()),
    }
}

pub fn check_pixels(image: &DynamicImage, tags: &Tags) -> Result<(), String> {
    if tags.is_premultiplied && image.pixels().any(|(_, _, pixel)| pixel[3] < u8::MAX) {
        return Err(refusal("premultiplied alpha"));
    }
    match image {
        DynamicImage::ImageRgb32F(floats) => check_floats(floats.iter().copied()),
        DynamicImage::ImageRgba32F(floats) => check_floats(floats.pixels().flat_map(|it| [it[0], it[1], it[2]])),
        _ => Ok(()),
    }
}
