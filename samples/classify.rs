//! Classifies photos with an ImageNet model, writing each straight into the buffer of the device that will run it.
//!
//! usage: classify DEVICES MODEL LABELS PHOTO...

use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader};
use infermux::{Core, Error, ErrorKind, Request};

const SIZE: u32 = 224;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

fn open_upright(path: &str) -> image::ImageResult<DynamicImage> {
    let mut decoder = ImageReader::open(path)?.into_decoder()?;
    let (orientation, mut photo) = (decoder.orientation()?, DynamicImage::from_decoder(decoder)?);
    photo.apply_orientation(orientation);
    Ok(photo)
}

fn decode_into(path: &str, request: &mut Request) -> infermux::Result<()> {
    let photo = open_upright(path).map_err(|why| Error::new(ErrorKind::BadRequest, why))?;
    let photo = photo.resize_to_fill(256, 256, FilterType::Triangle).crop_imm(16, 16, SIZE, SIZE).into_rgb8();
    request.set_zeroing(false);
    let input = request.input_mut_shaped::<f32>(0, &[1, 3, SIZE as usize, SIZE as usize])?;
    for (channel, plane) in input.chunks_mut((SIZE * SIZE) as usize).enumerate() {
        for (value, pixel) in plane.iter_mut().zip(photo.pixels()) {
            *value = (f32::from(pixel[channel]) / 255.0 - MEAN[channel]) / DEVIATION[channel];
        }
    }
    Ok(())
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [devices, model, labels, photos @ ..] = &arguments[..] else {
        return Err("usage: classify DEVICES MODEL LABELS PHOTO...".into());
    };
    let labels = std::fs::read_to_string(labels)?;
    let model = Core::new()?.compile(model, devices)?;
    // Otherwise a few photos are done before a slow device has built, and cached, its engine.
    model.wait_for_devices()?;

    // `map_with` keeps every device fed, and gives the results in order.
    for (result, photo) in model.map_with(photos.iter().map(String::as_str), decode_into).zip(photos) {
        let done = result.map_err(|why| format!("{photo}: {why}"))?;
        let scores = done.output::<f32>(0)?;
        let best = (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap_or(0);
        let label = labels.lines().nth(best).unwrap_or("no label");
        let note = if done.is_simulated() { " (simulated)" } else { "" };
        println!("{photo}: {label}, on {}{note}, {} bytes copied", done.device(), done.copied_bytes());
    }
    Ok(())
}

fn main() {
    if let Err(why) = run() {
        eprintln!("error: {why}");
        std::process::exit(1);
    }
}
