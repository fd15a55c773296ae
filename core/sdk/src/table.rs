//! Turns the safe traits into the ABI's tables. The host calls each function as `infermux-abi` describes it.

use crate::guard::{c_text, drop_handle, guard, into_handle, rust_text};
use crate::model::Description;
use crate::{
    BlobOwner, CompileArgs, Device, Model, Plugin, Precision, Result, Slot, Stopper, Usage, bail, error, slot,
};
use infermux_abi::{self as abi, ErrorText, Opaque, Status};
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

struct Instance<P> {
    plugin: P,
    families: CString,
    table: abi::Plugin,
    memory: abi::Memory,
    batch: abi::Batch,
    hardware: abi::Hardware,
    stop: abi::Stop,
    capabilities: abi::Capabilities,
    listed: Mutex<Listed>,
}

/// Each device that has been listed, by its family and index.
type Listed = HashMap<(String, i32), Device>;

struct Compiled<M> {
    model: M,
    description: Description,
    precision: Option<Precision>,
}

/// The entry point of a plugin that is a shared library.
///
/// # Safety
/// The arguments must be those of [`abi::Entry`].
pub unsafe fn enter_loaded<P: Plugin>(
    create: impl FnOnce() -> Result<P>,
    host: *const abi::Host,
    table: *mut *const abi::Plugin,
    error: *mut ErrorText,
) -> Status {
    // SAFETY: the caller's promise. Only the version is read from a host of another version, which refuses us.
    unsafe {
        if (*host).abi_version == abi::ABI_VERSION {
            crate::log::forward_to(*host);
        }
        enter_linked(create, &mut *table, &mut *error)
    }
}

/// The entry point of a plugin that is linked into the host, and so shares its `tracing`.
pub fn enter_linked<P: Plugin>(
    create: impl FnOnce() -> Result<P>,
    table: &mut *const abi::Plugin,
    error: &mut ErrorText,
) -> Status {
    let enter = || {
        let plugin = create()?;
        let instance = Box::into_raw(Box::new(Instance {
            families: c_text(&plugin.families().join(",")),
            plugin,
            table: abi::Plugin {
                abi_version: abi::ABI_VERSION,
                size: size_of::<abi::Plugin>() as u32,
                flags: if P::MAY_ABORT { abi::PLUGIN_MAY_ABORT } else { 0 },
                families: ptr::null(),
                state: ptr::null_mut(),
                list_devices: Some(list_devices::<P>),
                compile: Some(compile::<P>),
                create_slot: Some(create_slot::<P::Model>),
                run: Some(run::<<P::Model as Model>::Slot>),
                release_slot: Some(drop_handle::<<P::Model as Model>::Slot>),
                release_model: Some(drop_handle::<Compiled<P::Model>>),
                release: Some(drop_handle::<Instance<P>>),
                get_extension: Some(get_extension::<P>),
            },
            memory: abi::Memory {
                allocate: Some(allocate::<P>),
                import: Some(import::<P>),
                release: Some(release_blob),
            },
            batch: abi::Batch { run_batch: Some(run_batch::<<P::Model as Model>::Slot>) },
            hardware: abi::Hardware { describe: Some(describe_hardware::<P>) },
            stop: abi::Stop {
                create_stopper: Some(create_stopper::<<P::Model as Model>::Slot>),
                set_stopped: Some(set_stopped),
                release_stopper: Some(drop_handle::<Arc<dyn Stopper>>),
            },
            capabilities: abi::Capabilities {
                describe: Some(describe_capabilities::<P>),
                precision_of: Some(precision_of::<P::Model>),
            },
            listed: Mutex::default(),
        }));
        // SAFETY: the box was made just above, and nothing else has seen it.
        unsafe {
            (*instance).table.families = (*instance).families.as_ptr();
            (*instance).table.state = instance.cast();
            *table = &raw const (*instance).table;
        }
        Ok(())
    };
    // SAFETY: `error` is a reference.
    unsafe { guard(error, enter) }
}

/// # Safety
/// `state` must be that of a live `Instance<P>`.
unsafe fn plugin<'a, P>(state: *mut Opaque) -> &'a P {
    // SAFETY: the caller's promise.
    unsafe { &(*state.cast::<Instance<P>>()).plugin }
}

/// # Safety
/// As for [`plugin`].
unsafe fn listed<'a, P>(state: *mut Opaque) -> MutexGuard<'a, Listed> {
    // SAFETY: the caller's promise.
    unsafe { &(*state.cast::<Instance<P>>()).listed }.lock().unwrap_or_else(PoisonError::into_inner)
}

unsafe extern "C" fn list_devices<P: Plugin>(
    state: *mut Opaque,
    family: *const c_char,
    sink: *const abi::DeviceSink,
    error: *mut ErrorText,
) -> Status {
    // SAFETY: the host passes our state, a C string and its own sink.
    unsafe {
        guard(error, || {
            for device in plugin::<P>(state).devices(&rust_text(family))? {
                device.report(|info| {
                    listed::<P>(state).insert((rust_text(family), info.index), device.clone());
                    ((*sink).add)((*sink).context, info);
                });
            }
            Ok(())
        })
    }
}

/// # Safety
/// As for [`plugin`], and `family` must be a C string.
unsafe fn listed_device<P>(state: *mut Opaque, family: *const c_char, index: i32) -> Result<Device> {
    // SAFETY: the caller's promise.
    let found = unsafe { listed::<P>(state).get(&(rust_text(family), index)).cloned() };
    found.ok_or_else(|| error!(Lost, "the device has not been listed"))
}

unsafe extern "C" fn describe_hardware<P: Plugin>(
    state: *mut Opaque,
    family: *const c_char,
    index: i32,
    info: *mut abi::HardwareInfo,
    error: *mut ErrorText,
) -> Status {
    // SAFETY: the host passes our state, a C string and room for the answer.
    unsafe { guard(error, || listed_device::<P>(state, family, index).map(|device| *info = device.hardware_info())) }
}

unsafe extern "C" fn describe_capabilities<P: Plugin>(
    state: *mut Opaque,
    family: *const c_char,
    index: i32,
    info: *mut abi::CapabilitiesInfo,
    error: *mut ErrorText,
) -> Status {
    // SAFETY: the host passes our state, a C string and room for the answer.
    unsafe {
        guard(error, || listed_device::<P>(state, family, index).map(|device| *info = device.capabilities_info()))
    }
}

unsafe extern "C" fn precision_of<M: Model>(model: *mut Opaque) -> abi::Precision {
    // SAFETY: `model` is a live handle from `compile`.
    unsafe { (*model.cast::<Compiled<M>>()).precision }.map_or(abi::Precision::UNKNOWN, Precision::to_abi)
}

unsafe extern "C" fn compile<P: Plugin>(
    state: *mut Opaque,
    args: *const abi::CompileArgs,
    raw_info: *mut abi::ModelInfo,
    error: *mut ErrorText,
) -> Status {
    // SAFETY: the host passes our state, valid arguments and room for the answer.
    unsafe {
        guard(error, || {
            let (model, info) = plugin::<P>(state).compile(&CompileArgs::from_abi(&*args))?;
            let mut compiled = Compiled { model, description: Description::default(), precision: info.precision };
            compiled.description.describe(&info, &mut *raw_info)?;
            (*raw_info).model = into_handle(compiled);
            Ok(())
        })
    }
}

unsafe extern "C" fn create_slot<M: Model>(
    model: *mut Opaque,
    slot: *mut *mut Opaque,
    error: *mut ErrorText,
) -> Status {
    // SAFETY: `model` is a live handle from `compile`.
    unsafe {
        guard(error, || {
            *slot = into_handle((*model.cast::<Compiled<M>>()).model.create_slot()?);
            Ok(())
        })
    }
}

unsafe extern "C" fn run<S: Slot>(slot: *mut Opaque, args: *mut abi::RunArgs, error: *mut ErrorText) -> Status {
    // SAFETY: `slot` is a live handle from `create_slot`, and calls on one slot never overlap.
    unsafe { guard(error, || slot::run_one(&mut *slot.cast::<S>(), &mut *args)) }
}

unsafe extern "C" fn run_batch<S: Slot>(
    slot: *mut Opaque,
    requests: *mut abi::RunArgs,
    count: u32,
    error: *mut ErrorText,
) -> Status {
    // SAFETY: as for `run`, and the host passes `count` requests.
    unsafe {
        guard(error, || {
            slot::run_many(&mut *slot.cast::<S>(), std::slice::from_raw_parts_mut(requests, count as usize))
        })
    }
}

unsafe extern "C" fn create_stopper<S: Slot>(slot: *mut Opaque) -> *mut Opaque {
    // SAFETY: `slot` is a live handle from `create_slot`, and is not running.
    let slot = unsafe { &*slot.cast::<S>() };
    catch_unwind(AssertUnwindSafe(|| slot.stopper())).ok().flatten().map_or(ptr::null_mut(), into_handle)
}

unsafe extern "C" fn set_stopped(stopper: *mut Opaque, is_stopped: u32) {
    // SAFETY: `stopper` is a live handle from `create_stopper`.
    let stopper = unsafe { &*stopper.cast::<Arc<dyn Stopper>>() };
    let _ = catch_unwind(AssertUnwindSafe(|| stopper.set_stopped(is_stopped != 0)));
}

unsafe extern "C" fn get_extension<P: Plugin>(state: *mut Opaque, name: *const c_char) -> *const Opaque {
    // SAFETY: the host passes our state and a C string.
    unsafe {
        let instance = state.cast::<Instance<P>>();
        match CStr::from_ptr(name) {
            name if name == abi::MEMORY_EXTENSION => (&raw const (*instance).memory).cast(),
            name if name == abi::BATCH_EXTENSION => (&raw const (*instance).batch).cast(),
            name if name == abi::HARDWARE_EXTENSION => (&raw const (*instance).hardware).cast(),
            name if name == abi::STOP_EXTENSION => (&raw const (*instance).stop).cast(),
            name if name == abi::CAPABILITIES_EXTENSION => (&raw const (*instance).capabilities).cast(),
            _ => ptr::null(),
        }
    }
}

unsafe extern "C" fn allocate<P: Plugin>(
    state: *mut Opaque,
    domain: *const c_char,
    usage: *const abi::BlobUsage,
    raw: *mut abi::Blob,
    error: *mut ErrorText,
) -> Status {
    // SAFETY: the host passes our state, a C string, a live model of ours if any, and a blob to fill.
    unsafe {
        guard(error, || {
            let bytes = (*raw).bytes as usize;
            let usage = usage.as_ref().map(|usage| Usage {
                model: &(*usage.model.cast::<Compiled<P::Model>>()).model,
                index: usage.index as usize,
                is_output: usage.is_output != 0,
            });
            let blob = plugin::<P>(state).allocate(&rust_text(domain), bytes, usage)?;
            if blob.memory.len() < bytes {
                bail!(Transient, "the plugin allocated {} bytes when asked for {bytes}", blob.memory.len());
            }
            (*raw).data = blob.memory.as_ptr().cast();
            (*raw).handle = into_handle(blob.owner);
            Ok(())
        })
    }
}

unsafe extern "C" fn import<P: Plugin>(
    state: *mut Opaque,
    domain: *const c_char,
    raw: *mut abi::Blob,
    error: *mut ErrorText,
) -> Status {
    // SAFETY: the host passes our state, a C string and a blob whose memory is not null.
    unsafe {
        guard(error, || {
            let memory = NonNull::slice_from_raw_parts(NonNull::new_unchecked((*raw).data), (*raw).bytes as usize);
            (*raw).handle = into_handle(plugin::<P>(state).import(&rust_text(domain), memory)?);
            Ok(())
        })
    }
}

unsafe extern "C" fn release_blob(_state: *mut Opaque, blob: *const abi::Blob) {
    // SAFETY: `allocate` or `import` made the handle, and the host releases it once.
    unsafe { drop_handle::<BlobOwner>((*blob).handle) }
}
