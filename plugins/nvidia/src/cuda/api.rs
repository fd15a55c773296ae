//! The driver's functions, and what their errors mean.

use cudarc::driver::sys::{self, *};
use infermux_onnx::cuda::is_loss;
use infermux_sdk::{Error, ErrorKind, Result, bail, error};
use once_cell::sync::OnceCell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

/// cudarc returns a Rust enum, which a newer driver's codes do not fit, and panics over a missing symbol. So the
/// functions are looked up here, to return a number, and their arguments are checked against cudarc's.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) -> u32,)*
            error_name: unsafe extern "C" fn(u32, *mut *const c_char) -> u32,
        }

        $(const _: unsafe fn($($argument),*) -> CUresult = sys::$name;)*

        impl Api {
            fn find() -> Result<Self> {
                // SAFETY: each symbol is given the type that `cuda.h` declares.
                unsafe { Ok(Self { $($name: symbol(stringify!($name))?,)* error_name: symbol("cuGetErrorName")? }) }
            }
        }
    };
}

functions! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemHostRegister_v2(*mut c_void, usize, c_uint);
    cuMemHostUnregister(*mut c_void);
    cuMemHostGetDevicePointer_v2(*mut CUdeviceptr, *mut c_void, c_uint);
    cuPointerGetAttribute(*mut c_void, CUpointer_attribute, CUdeviceptr);
    cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream);
    cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream);
    cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamDestroy_v2(CUstream);
    cuStreamSynchronize(CUstream);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode);
    cuStreamEndCapture(CUstream, *mut CUgraph);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventDestroy_v2(CUevent);
    cuEventRecord(CUevent, CUstream);
    cuEventSynchronize(CUevent);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, u64);
    cuGraphDestroy(CUgraph);
    cuGraphLaunch(CUgraphExec, CUstream);
    cuGraphExecDestroy(CUgraphExec);
}

/// # Safety
/// The driver is present, and `F` is the type of its function `name`.
unsafe fn symbol<F: Copy>(name: &str) -> Result<F> {
    // SAFETY: the caller's promise. cudarc never unloads the library.
    let found = unsafe { culib().get::<F>(name) };
    found
        .map(|function| *function)
        .map_err(|_| error!(Lost, "the NVIDIA driver lacks {name}: infermux needs a driver for CUDA 11.4 or later"))
}

/// Calls the driver through an [`Api`], a [`Gpu`](super::Gpu) or a [`Current`](super::Current) context.
macro_rules! cu {
    ($through:expr, $name:ident($($argument:expr),*)) => {
        $through.check(stringify!($name), ($through.api().$name)($($argument),*))
    };
}
pub(super) use cu;

impl Api {
    pub(super) fn get() -> Result<&'static Self> {
        static API: OnceCell<Api> = OnceCell::new();
        API.get_or_try_init(|| {
            // SAFETY: whoever installed a driver trusts its code.
            if !unsafe { is_culib_present() } {
                bail!(Lost, "no NVIDIA driver is installed: libcuda.so.1 was not found");
            }
            Self::find()
        })
    }

    pub(super) fn api(&self) -> &Self {
        self
    }

    #[inline]
    pub(super) fn check(&self, call: &str, code: u32) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(self.error(call, code)) }
    }

    #[cold]
    fn error(&self, call: &str, code: u32) -> Error {
        let mut name = ptr::null();
        // SAFETY: the driver gives a static C string, or leaves null.
        let name = unsafe {
            (self.error_name)(code, &mut name);
            if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }
        };
        let kind = if is_loss(code) { ErrorKind::Lost } else { ErrorKind::Transient };
        Error::new(
            kind,
            format_args!("{} failed with {} ({code})", call.trim_end_matches("_v2"), name.to_string_lossy()),
        )
    }
}
