use crate::ffi;
use crate::fork::NoFork;
use crate::host::HOST;
use crate::python::PythonPlugin;
use abi_stable::abi_stability::check_layout_compatibility;
use infermux_abi::{self as abi, ErrorText, Opaque, Status, layout};
use infermux_types::{DeviceName, Result, bail, elf, error};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use serde::{Deserialize, Serialize};
use std::error::Error as _;
use std::ffi::{CStr, OsString};
use std::fmt;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::sync::Arc;

/// Where a plugin came from: enough for a child process to start the same one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    /// The path of a shared library.
    Library(OsString),
    /// A plugin that is linked into the program.
    Linked {
        /// Which one.
        name: String,
        /// What it was made from, in a form of its own.
        config: String,
    },
    /// A plugin in Python, whose child is an interpreter.
    Python(PythonPlugin),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Library(path) => path.display().fmt(f),
            Self::Linked { name, .. } => write!(f, "the built-in {name} plugin"),
            Self::Python(plugin) => plugin.source.fmt(f),
        }
    }
}

/// One instance of a plugin, whose table has every required function.
pub struct Plugin {
    /// Its base functions.
    pub table: abi::Plugin,
    /// An extension, if it has that.
    pub memory: Option<abi::Memory>,
    /// Likewise.
    pub batch: Option<abi::Batch>,
    /// Likewise.
    pub submit: Option<abi::Submit>,
    /// Likewise.
    pub hardware: Option<abi::Hardware>,
    /// Likewise.
    pub stop: Option<abi::Stop>,
    /// Likewise.
    pub capabilities: Option<abi::Capabilities>,
    /// The families that it offers.
    pub families: Vec<String>,
    /// Where it came from.
    pub origin: Origin,
}

// SAFETY: the ABI lets any thread call a plugin's functions, several at once.
unsafe impl Send for Plugin {}
// SAFETY: as above.
unsafe impl Sync for Plugin {}

/// A function that [`Plugin::start`] has found to be there.
pub(crate) fn required<F>(function: Option<F>) -> F {
    function.expect("checked when the plugin was loaded")
}

/// # Safety
/// `table` must be live, and `T` the type that the ABI gives the extension `name`.
unsafe fn extension<T: Copy>(table: &abi::Plugin, name: &CStr) -> Option<T> {
    // SAFETY: the caller's promise.
    unsafe { table.get_extension?(table.state, name.as_ptr()).cast::<T>().as_ref().copied() }
}

impl Plugin {
    /// Loads a shared library, which is never unloaded: its threads may outlive any handle.
    pub fn load(path: &Path) -> Result<Arc<Self>> {
        let load = || {
            let _no_fork = NoFork::enter_engine()?;
            // The loader searches for a name that has no slash.
            let path = std::path::absolute(path).map_err(|why| error!(BadConfig, "{why}"))?;
            if elf::is_cut_off(&path).map_err(|why| error!(BadConfig, "{why}"))? {
                bail!(BadConfig, "the file is truncated");
            }
            // SAFETY: whoever put a library where plugins are looked for trusts its code.
            let library = unsafe { Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL) }
                .map(ManuallyDrop::new)
                .map_err(|why| error!(BadConfig, "{}", why.source().unwrap_or(&why)))?;
            // SAFETY: the ABI gives this symbol this type.
            let entry = unsafe { library.get::<abi::Entry>(abi::ENTRY_SYMBOL) }
                .map_err(|_| error!(BadConfig, "it is not an infermux plugin: it lacks {:?}", abi::ENTRY_SYMBOL))?;
            // SAFETY: likewise.
            let layout = unsafe { library.get::<layout::LayoutFn>(layout::LAYOUT_SYMBOL) }.ok().map(|get| get());
            // SAFETY: the entry point keeps the ABI's rules, and `HOST` is static.
            unsafe { Self::start(Origin::Library(path.into()), layout, |table, error| entry(&HOST, table, error)) }
        };
        load().map_err(|why| why.about(format_args!("cannot load the plugin {}", path.display())))
    }

    /// Starts a plugin that is linked into the program.
    ///
    /// # Safety
    /// `entry`, and the table that it gives, must keep the ABI's rules.
    pub unsafe fn link(
        origin: Origin,
        entry: impl FnOnce(&mut *const abi::Plugin, &mut ErrorText) -> Status,
    ) -> Result<Arc<Self>> {
        let _no_fork = NoFork::begin();
        // SAFETY: the caller's promise.
        unsafe { Self::start(origin, None, entry) }
    }

    unsafe fn start(
        origin: Origin,
        layout: Option<&'static layout::Layout>,
        entry: impl FnOnce(&mut *const abi::Plugin, &mut ErrorText) -> Status,
    ) -> Result<Arc<Self>> {
        let mut table = std::ptr::null();
        ffi::call(|error| entry(&mut table, error))?;
        if table.is_null() {
            bail!(BadConfig, "its entry point returned no function table");
        }
        // SAFETY: every version of the table starts with these two fields.
        let [version, size] = unsafe { table.cast::<[u32; 2]>().read() };
        if version != abi::ABI_VERSION {
            bail!(
                BadConfig,
                "it was built for ABI version {version}, and this infermux has version {}",
                abi::ABI_VERSION
            );
        }
        if size as usize != size_of::<abi::Plugin>() {
            bail!(BadConfig, "its table has {size} bytes, and the ABI's has {}", size_of::<abi::Plugin>());
        }
        if let Some(Err(difference)) =
            layout.map(|theirs| check_layout_compatibility(layout::layout(), theirs).into_result())
        {
            tracing::debug!("{difference}");
            bail!(BadConfig, "its type layouts differ from the host's: rebuild it against a released infermux-sdk");
        }
        // SAFETY: the table is of our version and size, so its pointers are as the ABI says.
        let plugin = unsafe {
            let table = *table;
            Self {
                memory: extension(&table, abi::MEMORY_EXTENSION),
                batch: extension(&table, abi::BATCH_EXTENSION),
                submit: extension(&table, abi::SUBMIT_EXTENSION),
                hardware: extension(&table, abi::HARDWARE_EXTENSION),
                stop: extension(&table, abi::STOP_EXTENSION),
                capabilities: extension(&table, abi::CAPABILITIES_EXTENSION),
                families: ffi::comma_list(table.families),
                table,
                origin,
            }
        };
        plugin.check()?;
        Ok(Arc::new(plugin))
    }

    fn check(&self) -> Result<()> {
        let functions = [
            ("list_devices", self.table.list_devices.is_some()),
            ("compile", self.table.compile.is_some()),
            ("create_slot", self.table.create_slot.is_some()),
            ("run", self.table.run.is_some() || self.submit.is_some()),
            ("batch.run_batch", self.batch.is_none_or(|batch| batch.run_batch.is_some())),
            ("submit.submit", self.submit.is_none_or(|submit| submit.submit.is_some())),
            ("hardware.describe", self.hardware.is_none_or(|hardware| hardware.describe.is_some())),
            ("memory.allocate", self.memory.is_none_or(|memory| memory.allocate.is_some())),
            ("memory.release", self.memory.is_none_or(|memory| memory.release.is_some())),
            ("stop.create_stopper", self.stop.is_none_or(|stop| stop.create_stopper.is_some())),
            ("stop.set_stopped", self.stop.is_none_or(|stop| stop.set_stopped.is_some())),
            ("capabilities.describe", self.capabilities.is_none_or(|capabilities| capabilities.describe.is_some())),
        ];
        if let Some((name, _)) = functions.iter().find(|(_, present)| !present) {
            bail!(BadConfig, "its table lacks the function {name}");
        }
        if self.families.is_empty() {
            bail!(BadConfig, "it names no family of devices");
        }
        if let Some(family) = self.families.iter().find(|family| !DeviceName::is_family(family)) {
            bail!(BadConfig, "{family:?} cannot name a family: use capital letters, with digits or _ only inside");
        }
        Ok(())
    }

    pub(crate) fn may_abort(&self) -> bool {
        self.table.flags & abi::PLUGIN_MAY_ABORT != 0
    }

    pub(crate) fn state(&self) -> *mut Opaque {
        self.table.state
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        if let Some(release) = self.table.release {
            let _no_fork = NoFork::begin();
            // SAFETY: every model and blob holds an `Arc` of the plugin, so none is left.
            unsafe { release(self.state()) };
        }
    }
}
