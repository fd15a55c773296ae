use crate::error::{bad_request, required};
use infermux::{Color, Plane};
use std::ptr::NonNull;

/// `InfermuxFrame`.
#[repr(C)]
pub struct Frame {
    color: i32,
    width: usize,
    height: usize,
    data: *mut u8,
    stride: usize,
    uv: *mut u8,
    uv_stride: usize,
}

/// `InfermuxPlacement`.
#[repr(C)]
pub struct Placement {
    pub scale: [f64; 2],
    pub offset: [f64; 2],
}

/// # Safety
/// `start` is null, or has rows of this shape, `stride` apart, for as long as the plane lives.
unsafe fn plane<'a>(start: *mut u8, shape: [usize; 3], stride: usize) -> infermux::Result<Plane<'a>> {
    let strides = Plane::strides(shape, stride)?;
    let (_, length) = Plane::extent(shape, strides)?;
    let start = required(NonNull::new(start), "the frame's data")?;
    // SAFETY: the caller's promise.
    Plane::new(unsafe { std::slice::from_raw_parts(start.as_ptr(), length) }, shape, strides)
}

impl Frame {
    /// # Safety
    /// Its pixels are where it says.
    pub unsafe fn view(&self) -> infermux::Result<infermux::Frame<'_>> {
        let Self { width, height, data, .. } = *self;
        let (color, channels) = match self.color {
            1 => (Color::Rgb, 3),
            2 => (Color::Bgr, 3),
            3 => (Color::Gray, 1),
            4 => (Color::Nv12, 1),
            5 => (Color::I420, 1),
            other => {
                return Err(bad_request(format_args!(
                    "the frame's color is {other}, which is not RGB, BGR, gray, NV12 or I420"
                )));
            }
        };
        let stride = if self.stride == 0 { width.saturating_mul(channels) } else { self.stride };
        // SAFETY: the caller's promise.
        let first = unsafe { plane(data, [height, width, channels], stride) }?;
        if !matches!(color, Color::Nv12 | Color::I420) {
            return infermux::Frame::from_plane(color, first);
        }
        let uv = if self.uv.is_null() { data.wrapping_add(stride * height) } else { self.uv };
        if color == Color::I420 {
            let half_stride = if self.uv_stride == 0 { stride / 2 } else { self.uv_stride };
            // SAFETY: the caller's promise.
            let half = |start| unsafe { plane(start, [height / 2, width / 2, 1], half_stride) };
            return infermux::Frame::from_i420_planes(
                first,
                half(uv)?,
                half(uv.wrapping_add(half_stride * (height / 2)))?,
            );
        }
        let uv_stride = if self.uv_stride == 0 { stride } else { self.uv_stride };
        // SAFETY: the caller's promise.
        infermux::Frame::from_nv12_planes(first, unsafe { plane(uv, [height / 2, width / 2, 2], uv_stride) }?)
    }
}
