//! Between the tensors that the application sees and those of a device's own file: floats to 8-bit integers and back,
//! and channels from second place to last and back.

use crate::memory::tensor::Tensor;
use infermux_types::{DType, Quantization, Result, Shape, bail};

/// Elements that are converted in one go, side by side, before they are reordered.
const BLOCK: usize = 256;

/// Added to a small float, this leaves the nearest integer in the low bits. Unlike `round`, it vectorises everywhere.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// How to make one tensor from another with as many elements.
#[derive(Clone, Debug, PartialEq)]
pub struct Conversion {
    /// The type of the result.
    pub dtype: DType,
    /// Its shape.
    pub shape: Shape,
    /// Of whichever side has 8-bit integers, if the other has `float32`.
    pub quantization: Option<Quantization>,
    /// The source is a run of matrices with these rows and columns, and each is transposed.
    pub transposed: Option<(usize, usize)>,
}

impl Conversion {
    /// `to` already has the type and shape of the result.
    pub(crate) fn apply(&self, from: &Tensor, to: &mut Tensor) -> Result<()> {
        if from.shape.elements() != to.shape.elements() {
            bail!(Unsupported, "a tensor of shape {:?} cannot be converted to {:?}", from.shape, to.shape);
        }
        let source = from.dtype;
        let target = to.dtype;
        let from = from.bytes();
        let to = to.bytes_mut();
        let Some(Quantization { scale, zero_point }) = self.quantization else {
            match source.size() {
                1 => self.map(from, to, |element: u8| element),
                2 => self.map(from, to, |element: u16| element),
                4 => self.map(from, to, |element: u32| element),
                _ => self.map(from, to, |element: u64| element),
            }
            return Ok(());
        };
        let zero = zero_point as f32;
        let quantize = |low: f32, high: f32| {
            move |real: f32| {
                let steps = real / scale;
                let steps = if steps.is_nan() { 0.0 } else { steps };
                let steps = if steps < low - zero { low - zero } else { steps };
                let steps = if steps > high - zero { high - zero } else { steps };
                ((steps + ROUNDER).to_bits() as u8).wrapping_add(zero_point as u8)
            }
        };
        match (source, target) {
            (DType::F32, DType::I8) => self.map(from, to, quantize(-128.0, 127.0)),
            (DType::F32, DType::U8) => self.map(from, to, quantize(0.0, 255.0)),
            (DType::I8, DType::F32) => self.map(from, to, |element: i8| (f32::from(element) - zero) * scale),
            (DType::U8, DType::F32) => self.map(from, to, |element: u8| (f32::from(element) - zero) * scale),
            _ => bail!(Unsupported, "{source} cannot be converted to {target}"),
        }
        Ok(())
    }

    fn map<A: bytemuck::Pod, B: bytemuck::Pod>(&self, from: &[u8], to: &mut [u8], convert: impl Fn(A) -> B) {
        let (from, to) = (bytemuck::cast_slice::<u8, A>(from), bytemuck::cast_slice_mut::<u8, B>(to));
        let side_by_side = |from: &[A], to: &mut [B]| to.iter_mut().zip(from).for_each(|(b, &a)| *b = convert(a));
        let Some((rows, columns)) = self.transposed.filter(|(rows, columns)| rows * columns > 0) else {
            return side_by_side(from, to);
        };
        let mut block = [B::zeroed(); BLOCK];
        for (from, to) in from.chunks(rows * columns).zip(to.chunks_mut(rows * columns)) {
            let mut row = 0;
            let mut column = 0;
            for part in from.chunks(BLOCK) {
                side_by_side(part, &mut block);
                for &element in &block[..part.len()] {
                    to[column * rows + row] = element;
                    (row, column) = if column + 1 == columns { (row + 1, 0) } else { (row, column + 1) };
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert(
        from: Tensor,
        dtype: DType,
        quantization: Option<(f32, i32)>,
        transposed: Option<(usize, usize)>,
    ) -> Tensor {
        let quantization = quantization.map(|(scale, zero_point)| Quantization { scale, zero_point });
        let mut to = Tensor::zeros(dtype, from.shape()).unwrap();
        Conversion { dtype, shape: from.shape, quantization, transposed }.apply(&from, &mut to).unwrap();
        to
    }

    #[test]
    fn floats_round_to_the_nearest_integer_and_saturate() {
        let reals = || {
            Tensor::new(&[9], vec![0.99, 17.0, -17.0, -0.04, 0.03125, 0.09375, f32::NAN, f32::INFINITY, -1e30]).unwrap()
        };
        let signed = convert(reals(), DType::I8, Some((0.0625, 0)), None);
        assert_eq!(signed.data::<i8>().unwrap(), [16, 127, -128, -1, 0, 2, 0, 127, -128]);
        let unsigned = convert(reals(), DType::U8, Some((0.0625, 101)), None);
        assert_eq!(unsigned.data::<u8>().unwrap(), [117, 255, 0, 100, 101, 103, 101, 255, 0]);
        assert_eq!(
            convert(signed, DType::F32, Some((0.0625, 0)), None).data::<f32>().unwrap()[..3],
            [1.0, 7.9375, -8.0]
        );
        assert_eq!(
            convert(unsigned, DType::F32, Some((0.0625, 101)), None).data::<f32>().unwrap()[..3],
            [1.0, 9.625, -6.3125]
        );
    }

    #[test]
    fn each_matrix_is_transposed() {
        let rows = 3;
        let columns = 301;
        let from = Tensor::new(&[2, rows, columns], (0..2 * 3 * 301).collect::<Vec<i32>>()).unwrap();
        let to = convert(from, DType::I32, None, Some((rows, columns)));
        for (place, &element) in to.data::<i32>().unwrap().iter().enumerate() {
            let matrix = place / (rows * columns);
            let column = place / rows % columns;
            let row = place % rows;
            assert_eq!(element as usize, (matrix * rows + row) * columns + column);
        }
    }
}
