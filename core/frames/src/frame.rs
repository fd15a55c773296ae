//! Pixels where they lie.

use crate::yuv::Matrix;
use infermux_types::{Error, Result, bail, error};
use std::fmt;
use std::str::FromStr;

/// The most that a frame may have.
pub const MAX_PIXELS: usize = 128_000_000;

/// How a frame's bytes stand for colours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Color {
    /// Red, green and blue.
    Rgb,
    /// Blue, green and red, as OpenCV has them.
    Bgr,
    /// One byte for each pixel.
    Gray,
    /// A plane of Y, and then one of U and V in turn for each two by two pixels.
    Nv12,
    /// A plane of Y, and then one of U and one of V, each of half the width and height. FFmpeg calls it `yuv420p`.
    I420,
}

impl Color {
    pub(crate) fn channels(self) -> usize {
        if matches!(self, Self::Rgb | Self::Bgr) { 3 } else { 1 }
    }

    fn is_yuv(self) -> bool {
        matches!(self, Self::Nv12 | Self::I420)
    }
}

impl FromStr for Color {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.to_lowercase().as_str() {
            "rgb" => Self::Rgb,
            "bgr" => Self::Bgr,
            "gray" | "grey" => Self::Gray,
            "nv12" => Self::Nv12,
            "i420" => Self::I420,
            _ => bail!(BadConfig, "there is no color {text:?}: choose rgb, bgr, gray, nv12 or i420"),
        })
    }
}

/// Pixels with any strides, for [`Frame::from_plane`]. A shape is height, width and channels, and strides are in bytes.
#[derive(Clone, Copy)]
pub struct Plane<'a> {
    pub(crate) bytes: &'a [u8],
    origin: usize,
    shape: [usize; 3],
    pub(crate) strides: [isize; 3],
}

impl<'a> Plane<'a> {
    /// How many of its bytes lie before the first pixel, and how many it has in all. It refuses what is no frame.
    pub fn extent(shape: [usize; 3], strides: [isize; 3]) -> Result<(usize, usize)> {
        let [height, width, _] = shape;
        check_size(width, height)?;
        let reaches = || shape.iter().zip(strides).map(|(&size, stride)| (size as i128 - 1) * stride as i128);
        let before: i128 = reaches().map(|reach| (-reach).max(0)).sum();
        match isize::try_from(reaches().map(i128::abs).sum::<i128>() + 1) {
            Ok(length) => Ok((before as usize, length as usize)),
            Err(_) => bail!(BadRequest, "the frame's strides, {strides:?}, are too large to address"),
        }
    }

    /// `bytes` begins where its [`extent`](Self::extent) does.
    pub fn new(bytes: &'a [u8], shape: [usize; 3], strides: [isize; 3]) -> Result<Self> {
        let (origin, length) = Self::extent(shape, strides)?;
        if bytes.len() < length {
            bail!(BadRequest, "the frame needs {length} bytes, but has {}", bytes.len());
        }
        Ok(Self { bytes, origin, shape, strides })
    }

    /// The strides of rows whose pixels lie side by side.
    pub fn strides([_, width, channels]: [usize; 3], row_stride: usize) -> Result<[isize; 3]> {
        let row = isize::try_from(row_stride).ok().filter(|_| row_stride.checked_div(channels) >= Some(width));
        let row = row.ok_or_else(|| {
            error!(BadRequest, "a stride of {row_stride} bytes is too small for a row of {width} pixels")
        })?;
        Ok([row, channels as isize, 1])
    }

    fn with_rows(bytes: &'a [u8], shape: [usize; 3], row_stride: usize) -> Result<Self> {
        Self::new(bytes, shape, Self::strides(shape, row_stride)?)
    }

    /// Where a pixel's first channel is.
    pub(crate) fn at(&self, row: usize, column: usize) -> usize {
        self.origin.wrapping_add_signed(row as isize * self.strides[0] + column as isize * self.strides[1])
    }

    /// One of its channels, as a plane.
    fn channel(self, index: usize) -> Self {
        let origin = self.origin.wrapping_add_signed(index as isize * self.strides[2]);
        Self { origin, shape: [self.shape[0], self.shape[1], 1], ..self }
    }

    fn part(self, left: usize, top: usize, width: usize, height: usize) -> Self {
        Self { origin: self.at(top, left), shape: [height, width, self.shape[2]], ..self }
    }
}

fn check_size(width: usize, height: usize) -> Result<()> {
    match width.saturating_mul(height) {
        0 => bail!(BadRequest, "the frame is empty: it is {width} wide and {height} high"),
        1..=MAX_PIXELS => Ok(()),
        _ => {
            bail!(BadRequest, "the frame is {width} x {height}, and the limit is {} megapixels", MAX_PIXELS / 1_000_000)
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Pixels<'a> {
    Plain(Color, Plane<'a>),
    /// `usual` is the matrix for the size of the whole picture, which a crop keeps.
    Yuv {
        y: Plane<'a>,
        u: Plane<'a>,
        v: Plane<'a>,
        usual: Matrix,
    },
    Deep {
        rgb: &'a [u16],
        keeps_levels: bool,
    },
}

/// A picture in the application's memory, of up to 128 megapixels. Nothing is copied to make one.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub(crate) width: usize,
    pub(crate) height: usize,
    pub(crate) pixels: Pixels<'a>,
}

impl<'a> Frame<'a> {
    /// One with no gap between its rows. `bytes` must be just its size.
    pub fn new(color: Color, width: usize, height: usize, bytes: &'a [u8]) -> Result<Self> {
        check_size(width, height)?;
        let frame = Self::with_stride(color, width, height, bytes, width * color.channels())?;
        let length = if color.is_yuv() { width * height * 3 / 2 } else { width * height * color.channels() };
        if bytes.len() != length {
            bail!(
                BadRequest,
                "a frame of {width} x {height} in {color:?} needs {length} bytes, but {} were given",
                bytes.len()
            );
        }
        Ok(frame)
    }

    /// One whose rows begin `stride` bytes apart. In I420, the rows of U and V begin half as far apart.
    pub fn with_stride(color: Color, width: usize, height: usize, bytes: &'a [u8], stride: usize) -> Result<Self> {
        let chroma = bytes.get(stride.saturating_mul(height)..).unwrap_or_default();
        match color {
            Color::Nv12 => Self::nv12(width, height, bytes, stride, chroma, stride),
            Color::I420 => {
                let v = chroma.get((stride / 2).saturating_mul(height / 2)..).unwrap_or_default();
                Self::i420(width, height, [(bytes, stride), (chroma, stride / 2), (v, stride / 2)])
            }
            _ => Self::from_plane(color, Plane::with_rows(bytes, [height, width, color.channels()], stride)?),
        }
    }

    /// One in NV12 whose two planes lie apart, as a decoder's do.
    pub fn nv12(
        width: usize,
        height: usize,
        y: &'a [u8],
        y_stride: usize,
        uv: &'a [u8],
        uv_stride: usize,
    ) -> Result<Self> {
        Self::check_yuv(width, height)?;
        let luma = Plane::with_rows(y, [height, width, 1], y_stride)?;
        Self::from_nv12_planes(luma, Plane::with_rows(uv, [height / 2, width / 2, 2], uv_stride)?)
    }

    /// One in I420, from the bytes and the stride of Y, of U and of V.
    pub fn i420(width: usize, height: usize, [y, u, v]: [(&'a [u8], usize); 3]) -> Result<Self> {
        Self::check_yuv(width, height)?;
        let half = |(bytes, stride)| Plane::with_rows(bytes, [height / 2, width / 2, 1], stride);
        Self::from_i420_planes(Plane::with_rows(y.0, [height, width, 1], y.1)?, half(u)?, half(v)?)
    }

    /// A part of it. In NV12 and I420, each of the four numbers must be even.
    pub fn crop(&self, left: usize, top: usize, width: usize, height: usize) -> Result<Self> {
        check_size(width, height)?;
        if left.saturating_add(width) > self.width || top.saturating_add(height) > self.height {
            bail!(BadRequest, "a crop of {width} x {height} at ({left}, {top}) does not fit {self:?}");
        }
        match self.pixels {
            Pixels::Plain(color, plane) => Self::from_plane(color, plane.part(left, top, width, height)),
            Pixels::Yuv { y, u, v, usual } if (left | top | width | height).is_multiple_of(2) => {
                let [u, v] = [u, v].map(|plane| plane.part(left / 2, top / 2, width / 2, height / 2));
                Ok(Self { width, height, pixels: Pixels::Yuv { y: y.part(left, top, width, height), u, v, usual } })
            }
            Pixels::Yuv { .. } => {
                bail!(
                    BadRequest,
                    "a crop of NV12 or I420 needs an even size and position, not {width} x {height} at ({left}, {top})"
                )
            }
            Pixels::Deep { .. } => bail!(BadRequest, "a 16-bit frame cannot be cropped"),
        }
    }

    fn check_yuv(width: usize, height: usize) -> Result<()> {
        if (width | height) % 2 == 1 {
            bail!(BadRequest, "the frame is {width} x {height}, but NV12 and I420 must have an even width and height");
        }
        check_size(width, height)
    }

    /// One with any strides, such as those of a NumPy array.
    pub fn from_plane(color: Color, plane: Plane<'a>) -> Result<Self> {
        let [height, width, channels] = plane.shape;
        if color.is_yuv() {
            bail!(BadRequest, "a frame in {color:?} needs more than one plane, but one was given");
        }
        if channels != color.channels() {
            bail!(BadRequest, "the frame has {channels} channels, but {color:?} has {}", color.channels());
        }
        Ok(Self { width, height, pixels: Pixels::Plain(color, plane) })
    }

    /// The same for NV12, whose second plane has half the height and width, and two channels.
    pub fn from_nv12_planes(luma: Plane<'a>, chroma: Plane<'a>) -> Result<Self> {
        let [height, width, channels] = luma.shape;
        Self::check_yuv(width, height)?;
        if channels != 1 || chroma.shape != [height / 2, width / 2, 2] {
            bail!(BadRequest, "NV12 cannot have Y of the shape {:?} and UV of {:?}", luma.shape, chroma.shape);
        }
        Self::from_i420_planes(luma, chroma.channel(0), chroma.channel(1))
    }

    /// The same for I420, whose second and third planes have half the height and width.
    pub fn from_i420_planes(y: Plane<'a>, u: Plane<'a>, v: Plane<'a>) -> Result<Self> {
        let [height, width, channels] = y.shape;
        Self::check_yuv(width, height)?;
        if channels != 1 || [u.shape, v.shape] != [[height / 2, width / 2, 1]; 2] {
            bail!(
                BadRequest,
                "I420 cannot have Y of the shape {:?}, U of {:?} and V of {:?}",
                y.shape,
                u.shape,
                v.shape
            );
        }
        Ok(Self { width, height, pixels: Pixels::Yuv { y, u, v, usual: Matrix::usual_for(width, height) } })
    }

    /// RGB of 16 bits. Its levels count as 0 to 255, unless it keeps them.
    pub fn rgb16(width: usize, height: usize, rgb: &'a [u16], keeps_levels: bool) -> Result<Self> {
        check_size(width, height)?;
        if rgb.len() != 3 * width * height {
            bail!(
                BadRequest,
                "a frame of {width} x {height} needs {} values, but {} were given",
                3 * width * height,
                rgb.len()
            );
        }
        Ok(Self { width, height, pixels: Pixels::Deep { rgb, keeps_levels } })
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Frame({} x {})", self.width, self.height)
    }
}
