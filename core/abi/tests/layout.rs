//! Every size and offset, as released. A number here never changes: a plugin that is already built has it baked in.

#![cfg(target_pointer_width = "64")]

use infermux_abi::*;
use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::offset_of;
use std::process::{Command, Stdio};

/// What C calls a number, what Rust makes of it, and what it must be.
type Pin = (String, usize, usize);

fn size_of_field<T, F>(_: fn(T) -> F) -> usize {
    size_of::<F>()
}

macro_rules! pins {
    ($($name:ident $size:literal align $align:literal { $($field:ident $offset:literal + $bytes:literal),* })*) => {{
        let mut pins: Vec<Pin> = Vec::new();
        $(
            // It has no `..`, so a new field does not compile, even one that hides in padding.
            let _ = |$name { $($field: _),* }: $name| ();
            let name = concat!("Infermux", stringify!($name));
            pins.push((format!("sizeof({name})"), size_of::<$name>(), $size));
            pins.push((format!("_Alignof({name})"), align_of::<$name>(), $align));
            $(
                let field = stringify!($field);
                pins.push((format!("offsetof({name}, {field})"), offset_of!($name, $field), $offset));
                pins.push((format!("sizeof((({name} *)0)->{field})"), size_of_field(|it: $name| it.$field), $bytes));
            )*
        )*
        pins
    }};
}

fn pins() -> Vec<Pin> {
    pins! {
        ErrorText 2048 align 1 { message 0 + 2048 }
        Location 8 align 4 { kind 0 + 4, index 4 + 4 }
        TensorInfo 160 align 8 {
            name 0 + 8, element_type 8 + 4, rank 12 + 4, dims 16 + 64, dim_names 80 + 64, scale 144 + 4,
            zero_point 148 + 4, flags 152 + 4
        }
        Tensor 192 align 8 {
            data 0 + 8, bytes 8 + 8, blob 16 + 8, element_type 24 + 4, rank 28 + 4, dims 32 + 64, strides 96 + 64,
            release 160 + 8, owner 168 + 8, location 176 + 8, ready 184 + 8
        }
        DeviceInfo 56 align 8 {
            index 0 + 4, flags 4 + 4, location 8 + 8, description 16 + 8, memory_domain 24 + 8, fault_domain 32 + 8,
            formats 40 + 8, settings 48 + 8
        }
        DeviceSink 16 align 8 { context 0 + 8, add 8 + 8 }
        Setting 16 align 8 { key 0 + 8, value 8 + 8 }
        CompileArgs 80 align 8 {
            family 0 + 8, index 8 + 4, hint 12 + 4, path 16 + 8, cache_dir 24 + 8, settings 32 + 8, shapes 40 + 8,
            setting_count 48 + 4, shape_count 52 + 4, workers 56 + 4, progress_context 64 + 8, progress 72 + 8
        }
        ModelInfo 56 align 8 {
            model 0 + 8, inputs 8 + 8, outputs 16 + 8, notes 24 + 8, input_count 32 + 4, output_count 36 + 4,
            workers 40 + 4, units 44 + 4, batch 48 + 4
        }
        RunArgs 56 align 8 {
            inputs 0 + 8, outputs 8 + 8, input_count 16 + 4, output_count 20 + 4, copied_bytes 24 + 8,
            upload_ns 32 + 8, compute_ns 40 + 8, download_ns 48 + 8
        }
        Blob 24 align 8 { data 0 + 8, bytes 8 + 8, handle 16 + 8 }
        BlobUsage 16 align 8 { model 0 + 8, index 8 + 4, is_output 12 + 4 }
        Memory 24 align 8 { allocate 0 + 8, import 8 + 8, release 16 + 8 }
        Batch 8 align 8 { run_batch 0 + 8 }
        Completion 16 align 8 { ticket 0 + 8, complete 8 + 8 }
        Submit 8 align 8 { submit 0 + 8 }
        HardwareInfo 260 align 4 { kind 0 + 4, engine 4 + 128, hardware 132 + 128 }
        Hardware 8 align 8 { describe 0 + 8 }
        Stop 24 align 8 { create_stopper 0 + 8, set_stopped 8 + 8, release_stopper 16 + 8 }
        CapabilitiesInfo 388 align 4 {
            precisions 0 + 4, precision_setting 4 + 64, threads_setting 68 + 64, shared_threads_setting 132 + 64,
            fix_shapes_setting 196 + 64, max_batch_setting 260 + 64, overridable_inputs_setting 324 + 64
        }
        Capabilities 16 align 8 { describe 0 + 8, precision_of 8 + 8 }
        Host 32 align 8 { abi_version 0 + 4, log_enabled 8 + 8, log 16 + 8, get_extension 24 + 8 }
        Plugin 96 align 8 {
            abi_version 0 + 4, size 4 + 4, flags 8 + 8, families 16 + 8, state 24 + 8, list_devices 32 + 8,
            compile 40 + 8, create_slot 48 + 8, run 56 + 8, release_slot 64 + 8, release_model 72 + 8, release 80 + 8,
            get_extension 88 + 8
        }
    }
}

#[test]
fn rust_has_the_released_layout() {
    for (what, actual, released) in pins() {
        assert_eq!(actual, released, "{what}");
    }
}

#[test]
fn the_header_has_the_released_layout() {
    let mut source = format!("#include <stddef.h>\n{}", include_str!("../include/infermux_plugin.h"));
    for (what, _, released) in pins() {
        writeln!(source, "_Static_assert({what} == {released}, \"{what}\");").unwrap();
    }
    let mut cc =
        Command::new("cc").args(["-std=c11", "-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    cc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(cc.wait().unwrap().success());
}

#[test]
fn every_struct_of_the_header_is_pinned() {
    let (header, pins) = (include_str!("../include/infermux_plugin.h"), pins());
    for name in header.lines().filter_map(|line| line.strip_prefix("typedef struct ")?.strip_suffix(" {")) {
        assert!(pins.iter().any(|(what, ..)| *what == format!("sizeof({name})")), "{name}");
    }
}
