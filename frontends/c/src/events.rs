use crate::c_string;
use crate::error::Error;
use crate::request::Context;
use infermux::{Change, CompileOptions, DeviceEvent};
use std::ffi::{c_char, c_void};
use std::sync::{Arc, Mutex, PoisonError};

/// `InfermuxEvent`.
#[repr(C)]
pub struct Event {
    device: *const c_char,
    change: i32,
    error: Option<Box<Error>>,
    step: *const c_char,
    done: f32,
}

pub type Callback = unsafe extern "C" fn(*mut c_void, &Event);

/// Passes events to the application until it is dropped. A device that is hung or still compiling may outlive its model,
/// and must not reach a context that the application has freed by then.
pub struct Subscription {
    /// Locked for the whole of each call.
    listener: Arc<Mutex<Option<(Callback, Context)>>>,
    process: u32,
}

impl Subscription {
    pub fn new(callback: Callback, context: Context) -> Self {
        Self { listener: Arc::new(Mutex::new(Some((callback, context)))), process: std::process::id() }
    }

    pub fn add_to(&self, options: CompileOptions) -> CompileOptions {
        let listener = self.listener.clone();
        options.on_event(move |event| {
            if let Some((callback, context)) = &*listener.lock().unwrap_or_else(PoisonError::into_inner) {
                // SAFETY: the application gave this context for this callback, and has not yet freed the model.
                with_c_form(event, |event| unsafe { callback(context.0, event) });
            }
        })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // In a forked child, the thread that holds the lock may not exist.
        if self.process == std::process::id() {
            *self.listener.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
    }
}

fn with_c_form(event: &DeviceEvent, call: impl FnOnce(&Event)) {
    let (change, error) = match &event.change {
        Change::Compiling { .. } => (1, None),
        Change::Ready => (2, None),
        Change::Unavailable(error) => (3, Some(error)),
        Change::Overdue => (4, None),
        Change::Quarantined(error) => (5, Some(error)),
        Change::Readmitted => (6, None),
        _ => return,
    };
    let (step, done) =
        if let Change::Compiling { step, done, .. } = &event.change { (&**step, *done) } else { ("", 0.0) };
    let (device, step) = (c_string(&event.device), c_string(step));
    call(&Event { device: device.as_ptr(), change, error: error.map(Error::new), step: step.as_ptr(), done });
}
