//! What is asked of NVIDIA's driver itself: its GPUs, and their page-locked memory.

use crate::library::Shared;
use crate::provider::Lent;
use infermux_onnx::installed;
use infermux_sdk::{Blob, Hardware, Result, bail, error};
use once_cell::sync::OnceCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

/// The attributes that are a GPU's PCI domain, bus and device.
const ADDRESS: [c_int; 3] = [50, 33, 34];
/// Page-locked in every context, and mapped for the GPU.
const PORTABLE_AND_MAPPED: u32 = 3;

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Driver {
            $($name: unsafe extern "C" fn($($argument),*) -> u32,)*
        }

        impl Driver {
            fn open() -> Result<Self> {
                let library = installed::open("libcuda.so.1".as_ref())
                    .map_err(|why| why.about("NVIDIA's driver is not installed"))?;
                let lacks = |why| error!(Lost, "NVIDIA's driver is broken: {why}");
                // SAFETY: each symbol is given the type that `cuda.h` declares, and the library is never unloaded.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name)).map_err(lacks)?,)* }) }
            }
        }
    };
}

functions! {
    cuInit(u32);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetAttribute(*mut u32, c_int, c_int);
    cuDevicePrimaryCtxRetain(*mut *mut c_void, c_int);
    cuCtxPushCurrent_v2(*mut c_void);
    cuCtxPopCurrent_v2(*mut *mut c_void);
    cuMemHostAlloc(*mut *mut c_void, usize, u32);
    cuMemFreeHost(*mut c_void);
}

pub(super) struct Gpu {
    pub(super) name: String,
    pub(super) pci_address: String,
    driver: &'static Driver,
    device: c_int,
    /// The primary one, which the provider uses too. Never released: blobs outlive their models.
    context: OnceCell<Shared<c_void>>,
}

impl Driver {
    pub(super) fn get() -> Result<&'static Self> {
        static DRIVER: OnceCell<Driver> = OnceCell::new();
        DRIVER.get_or_try_init(|| {
            let driver = Self::open()?;
            // SAFETY: any thread may call it, and 0 is its only flag.
            if let code @ 1.. = unsafe { (driver.cuInit)(0) } {
                installed::check_access(&installed::entries("/dev".as_ref(), "nvidiactl"))?;
                bail!(Lost, "NVIDIA's driver offers no GPU (CUDA error {code})");
            }
            Ok(driver)
        })
    }

    /// The major and minor version of the newest CUDA that it supports.
    pub(super) fn cuda(&self) -> (i32, i32) {
        let mut version = 0;
        // SAFETY: `version` outlives the call.
        unsafe { (self.cuDriverGetVersion)(&mut version) };
        (version / 1000, version % 1000 / 10)
    }

    /// Numbered as CUDA does. Listing them makes no context.
    pub(super) fn gpus(&'static self) -> Vec<Gpu> {
        (0..).map_while(|ordinal| self.gpu(ordinal)).collect()
    }

    fn gpu(&'static self, ordinal: c_int) -> Option<Gpu> {
        let (mut device, mut name, mut address) = (0, [0u8; 256], [0; 3]);
        // SAFETY: each pointer outlives its call, and the name has room for the stated length.
        unsafe {
            if (self.cuDeviceGet)(&mut device, ordinal) != 0 {
                return None;
            }
            (self.cuDeviceGetName)(name.as_mut_ptr().cast(), name.len() as c_int - 1, device);
            for (value, attribute) in address.iter_mut().zip(ADDRESS) {
                (self.cuDeviceGetAttribute)(value, attribute, device);
            }
        }
        Some(Gpu {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            pci_address: Hardware::pci_address(address[0], address[1], address[2], 0),
            driver: self,
            device,
            context: OnceCell::new(),
        })
    }
}

fn check(code: u32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(error!(Transient, "NVIDIA's driver cannot lock memory (CUDA error {code})")) }
}

impl Gpu {
    /// Makes one call in its context, and puts back the thread's own, which may be the application's.
    fn in_context(&self, call: impl FnOnce(&Driver) -> u32) -> Result<()> {
        let (driver, mut context) = (self.driver, ptr::null_mut());
        // SAFETY: each pointer outlives its call, the context is never released, and only what was pushed is popped.
        unsafe {
            let retain =
                || check((driver.cuDevicePrimaryCtxRetain)(&mut context, self.device)).map(|()| Shared(context));
            check((driver.cuCtxPushCurrent_v2)(self.context.get_or_try_init(retain)?.0))?;
            let code = call(driver);
            (driver.cuCtxPopCurrent_v2)(&mut ptr::null_mut());
            check(code)
        }
    }

    /// Page-locked memory, which the GPU uploads and downloads with no copy on the host.
    pub(super) fn allocate(&'static self, bytes: usize) -> Result<Blob> {
        let mut start = ptr::null_mut();
        // SAFETY: `start` outlives the call.
        self.in_context(|driver| unsafe {
            (driver.cuMemHostAlloc)(&mut start, Lent::room_for(bytes), PORTABLE_AND_MAPPED)
        })?;
        let free = move |start| {
            // SAFETY: the driver gave this memory, and nothing uses it now.
            let _ = self.in_context(|driver| unsafe { (driver.cuMemFreeHost)(start) });
        };
        // SAFETY: the allocation has that room, the host can reach it, and only `free` frees it.
        unsafe { Lent::blob(start, bytes, free) }
    }
}
