use crate::{ErrorText, Opaque, Status, c_enum, c_struct};
use std::ffi::{CStr, c_char};

/// The name of the [`Capabilities`] extension.
pub const CAPABILITIES_EXTENSION: &CStr = c"capabilities.v1";

/// The room for each key in a [`CapabilitiesInfo`], with its NUL.
pub const SETTING_KEY_BYTES: usize = 64;

c_enum! {
    /// A type that a model is computed in. Each is one bit. Treat an unknown value as [`Precision::UNKNOWN`].
    pub struct Precision {
        /// The plugin cannot tell.
        UNKNOWN = 0,
        /// 32-bit floats, or wider. As a setting's value it is `fp32`.
        FP32 = 1,
        /// NVIDIA's TensorFloat-32: `tf32`.
        TF32 = 2,
        /// IEEE's 16-bit floats: `fp16`.
        FP16 = 4,
        /// bfloat16: `bf16`.
        BF16 = 8,
        /// 8-bit integers, or narrower: `int8`.
        INT8 = 16,
    }
}

c_struct! {
    /// What a device can do. The host zeroes it and `describe` fills it. Each key is one of those that the device
    /// listed, or is empty if the device has no such setting.
    pub struct CapabilitiesInfo {
        /// The sum of each [`Precision`] in which it can compute a model of 32-bit floats, with no other help than
        /// `precision_setting`. The host ignores other bits.
        pub precisions: u32,
        /// The key whose value names the narrowest precision that the device may use.
        pub precision_setting: [c_char; SETTING_KEY_BYTES],
        /// The key for each worker's number of threads. Unless the user sets it, the device divides the processor's
        /// cores among its workers, so the host may try other numbers of workers.
        pub threads_setting: [c_char; SETTING_KEY_BYTES],
        /// The key that gives all its workers one pool of threads. With it set, the device suits any number of
        /// requests in flight.
        pub shared_threads_setting: [c_char; SETTING_KEY_BYTES],
        /// The key of a device that is faster when it is promised `shapes`. Unless the user sets it to `false`, the
        /// host may also compile a model for its commonest shapes.
        pub fix_shapes_setting: [c_char; SETTING_KEY_BYTES],
        /// The key for the most rows that a model is built for. The host sets it when batching is on.
        pub max_batch_setting: [c_char; SETTING_KEY_BYTES],
        /// The key of a device that can take the inputs which have defaults in the model's file. The host sets it to
        /// `true` for such a file, and the model then lists those inputs after the others.
        pub overridable_inputs_setting: [c_char; SETTING_KEY_BYTES],
    }
}

c_struct! {
    /// The extension of a plugin that says what its devices can do. `get_extension` gives it for
    /// [`CAPABILITIES_EXTENSION`]. Without it, the host knows the keys `precision`, `fix_shapes` and
    /// `overridable_inputs` by their names, and no model's precision.
    pub struct Capabilities {
        /// Fills `info` for a device that `list_devices` has reported.
        ///
        /// Any thread, several at once; may block. After a failure the host offers none of the family's devices.
        pub describe: Option<
            unsafe extern "C" fn(state: *mut Opaque, family: *const c_char, index: i32, info: *mut CapabilitiesInfo, error: *mut ErrorText) -> Status,
        >,
        /// Optional. The narrowest type that a compiled model computes in, whether its file or the device chose that.
        /// The host allows for that type's rounding when it compares answers.
        ///
        /// Any thread, several at once; must not block.
        pub precision_of: Option<unsafe extern "C" fn(model: *mut Opaque) -> Precision>,
    }
}
