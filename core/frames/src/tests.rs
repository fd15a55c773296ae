//! What Python cannot reach. `tests/python/test_frames.py` compares the pixels with Pillow's and OpenCV's.

use crate::{Color, Frame, Preprocess, Resize, Target};
use infermux_types::{DType, Quantization, TensorSpec};

fn drawn(spec: &TensorSpec, preprocess: Preprocess, frame: &Frame, is_spread: bool) -> Vec<u8> {
    let target = Target::new(spec, preprocess).unwrap();
    let (shape, drawing) = target.plan(frame).unwrap();
    let mut bytes = vec![0xee; shape.elements()];
    drawing.draw([None, Some((target.form, &mut bytes))], || is_spread);
    bytes
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index.wrapping_mul(2_654_435_761) >> 13) as u8).collect()
}

#[test]
fn a_frame_that_is_spread_over_cores_is_the_same() {
    let bytes = pattern(3 * 1400 * 900);
    for (color, stride) in [(Color::Bgr, 4200), (Color::Nv12, 1400), (Color::I420, 1400)] {
        let frame = Frame::with_stride(color, 1400, 900, &bytes, stride).unwrap();
        for shape in [[3, 101, 60], [37, 200, 3], [1, 1, 2]] {
            let spec = TensorSpec::fixed("x", DType::U8, &shape);
            for preprocess in [Resize::Letterbox, Resize::Crop].map(Preprocess::new) {
                assert_eq!(drawn(&spec, preprocess, &frame, true), drawn(&spec, preprocess, &frame, false));
            }
        }
    }
}

#[test]
fn a_crop_is_that_part_of_the_whole() {
    let (bytes, same) = (pattern(3 * 8 * 6), Preprocess::new(Resize::Stretch));
    for (color, length) in [(Color::Rgb, 144), (Color::Nv12, 72), (Color::I420, 72)] {
        let frame = Frame::new(color, 8, 6, &bytes[..length]).unwrap();
        let whole = drawn(&TensorSpec::fixed("x", DType::U8, &[6, 8, 3]), same, &frame, false);
        let part = drawn(&TensorSpec::fixed("x", DType::U8, &[2, 4, 3]), same, &frame.crop(2, 4, 4, 2).unwrap(), false);
        assert_eq!(part, [&whole[102..114], &whole[126..138]].concat());
        assert!(frame.crop(6, 0, 4, 2).unwrap_err().to_string().contains("does not fit"));
    }
    assert!(Frame::new(Color::Nv12, 8, 6, &bytes[..72]).unwrap().crop(1, 0, 4, 2).is_err());
    assert!(
        Frame::new(Color::Gray, 8, 6, &bytes).unwrap_err().to_string().contains("needs 48 bytes, but 144 were given")
    );
    assert!(Frame::with_stride(Color::Rgb, 8, 6, &bytes, 25).unwrap_err().to_string().contains("needs 149 bytes"));
}

#[test]
fn a_crop_of_an_hd_frame_keeps_its_matrix() {
    let (bytes, spec) = (pattern(1280 * 1080), TensorSpec::fixed("x", DType::U8, &[2, 4, 3]));
    let crop = Frame::new(Color::I420, 1280, 720, &bytes).unwrap().crop(2, 4, 4, 2).unwrap();
    let with = |changes: &str| drawn(&spec, format!("raw{changes}").parse().unwrap(), &crop, false);
    assert_eq!(with(""), with(",matrix=bt709"));
    assert_ne!(with(""), with(",matrix=bt601"));
}

#[test]
fn a_quantised_input_gets_steps_that_saturate() {
    let steps = Quantization { scale: 1.0 / 256.0, zero_point: -100 };
    let spec = TensorSpec::fixed("x", DType::I8, &[1, 1, 3, 1]).with_quantization(steps).with_channels_last();
    let frame = Frame::new(Color::Gray, 3, 1, &[0, 51, 255]).unwrap();
    assert_eq!(drawn(&spec, Preprocess::new(Resize::Stretch), &frame, false), [-100i8 as u8, -49i8 as u8, 127]);
}
