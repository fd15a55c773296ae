use crate::{ErrorText, Opaque, Status, c_enum, c_struct};
use std::ffi::{CStr, c_char};

/// The name of the [`Hardware`] extension.
pub const HARDWARE_EXTENSION: &CStr = c"hardware.v1";

/// The room for each name in a [`HardwareInfo`], with its NUL.
pub const HARDWARE_NAME_BYTES: usize = 128;

c_enum! {
    /// What kind of hardware a device computes on. Treat an unknown value as [`DeviceKind::OTHER`].
    pub struct DeviceKind {
        /// None of the kinds below.
        OTHER = 0,
        /// The processor.
        CPU = 1,
        /// A graphics processor.
        GPU = 2,
        /// A neural processor.
        NPU = 3,
        /// NVIDIA's deep learning accelerator.
        DLA = 4,
        /// An FPGA.
        FPGA = 5,
    }
}

c_struct! {
    /// What a device is made of. The host zeroes it and `describe` fills it.
    pub struct HardwareInfo {
        /// Its kind.
        pub kind: DeviceKind,
        /// The software that computes, such as `TensorRT`, with no version. It may be empty.
        pub engine: [c_char; HARDWARE_NAME_BYTES],
        /// `cpu` for the processor, or a PCI address in lower case, such as `0000:01:00.0`. Devices that give the same
        /// are engines on one piece of hardware, whichever their plugins. Empty for hardware that is the device's own.
        pub hardware: [c_char; HARDWARE_NAME_BYTES],
    }
}

c_struct! {
    /// The extension of a plugin that says what its devices are made of. `get_extension` gives it for
    /// [`HARDWARE_EXTENSION`]. Without it, each device has hardware of its own.
    pub struct Hardware {
        /// Fills `info` for a device that `list_devices` has reported.
        ///
        /// Any thread, several at once; may block. After a failure the host offers none of the family's devices.
        pub describe: Option<
            unsafe extern "C" fn(state: *mut Opaque, family: *const c_char, index: i32, info: *mut HardwareInfo, error: *mut ErrorText) -> Status,
        >,
    }
}
