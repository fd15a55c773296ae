//! The shim, and VART's objects behind it.

#![allow(unsafe_code, reason = "this is the vendor's edge")]

use crate::facts::{Core, OwnBuffers, Subgraph};
use crate::locked;
use infermux_sdk::{Error, ErrorKind, Result, bail, error};
use infermux_shims::{VART, open_carried};
use libloading::os::unix::Library;
use once_cell::sync::OnceCell;
use serde::de::DeserializeOwned;
use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::iter;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};

/// Carried inside the plugin, which is then one file to install and loads without VART.
const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));

/// The only libraries that VART is ever told to load. The card decides which, never the model file.
const PINNING_RUNNER: &str = "libvart-dpu-runner.so";
pub(crate) const PLACING_RUNNER: &CStr = c"librt-engine.so";

type Raw = *mut c_void;

macro_rules! shim {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub(crate) struct Vart {
            $($name: unsafe extern "C" fn($($argument),*) -> $result,)*
            /// Held to make or release anything: VART's registries have no locks.
            turn: Mutex<()>,
        }

        impl Vart {
            fn bind(library: &Library) -> Result<Self, libloading::Error> {
                Ok(Self {
                    // SAFETY: shim.cpp, which is built with this file, defines it with this type.
                    $($name: *unsafe { library.get(concat!("shim_", stringify!($name)))? },)*
                    turn: Mutex::default(),
                })
            }
        }
    };
}

shim! {
    text() -> *const c_char;
    vart_file() -> *const c_char;
    release(Raw) -> ();
    count_cards() -> usize;
    go_dry(usize, usize, usize, usize) -> bool;
    open_controller() -> Raw;
    load_graph(*const c_char) -> Raw;
    create_runner(Raw, usize, *const c_char, isize) -> Raw;
    sync_own(Raw, bool, usize, usize) -> bool;
    execute(Raw, *const u64) -> bool;
    allocate(usize, usize, *const c_char, *mut *mut u8, *mut u64) -> Raw;
    sync(Raw, usize, usize, bool) -> bool;
}

/// A part of the VART that the user installed.
pub(crate) fn open(name: &CStr) -> Result<&'static Library> {
    infermux_shims::open(OsStr::from_bytes(name.to_bytes()))
}

/// Whether the process has an XRT of its own, which may find cards in other ways.
pub(crate) fn xrt_is_loaded() -> bool {
    // SAFETY: the symbol is only looked up.
    unsafe { Library::this().get::<*const c_void>("xclProbe") }.is_ok()
}

/// The user's, or else the one that the plugin was built with.
fn open_shim() -> Result<&'static Library> {
    const REMEDY: &str = "install g++, libvart-dev, libxir-dev and libunilog-dev, and run `infermux shim vart`";
    let carried = iter::once_with(|| (!SHIM.is_empty()).then(|| open_carried(SHIM))).flatten();
    let mut first_failure = None;
    for opened in VART.compiled().map(infermux_shims::open).into_iter().chain(carried) {
        match opened {
            Ok(shim) => return Ok(shim),
            Err(why) => first_failure.get_or_insert(why),
        };
    }
    match first_failure {
        Some(why) => bail!(
            Lost,
            "cannot load the VART that the plugin was built for: {why}. To use another version of VART, {REMEDY}"
        ),
        None => bail!(Lost, "the plugin was built without VART, because {}: {REMEDY}", env!("WHY_NO_SHIM")),
    }
}

impl Vart {
    pub(crate) fn get() -> Result<&'static Self> {
        static OPENED: OnceCell<Vart> = OnceCell::new();
        OPENED.get_or_try_init(|| {
            Self::bind(open_shim()?).map_err(|why| error!(Lost, "the shim for VART is damaged: {why}"))
        })
    }

    fn file(&self) -> &Path {
        // SAFETY: it returns a C string of the loader's, which lasts as long as the library.
        Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr((self.vart_file)()) }.to_bytes()))
    }

    /// As its library's name gives it.
    pub(crate) fn version(&self) -> Option<String> {
        Some(self.file().canonicalize().ok()?.to_str()?.rsplit_once(".so.")?.1.into())
    }

    /// VART's own runner, of the version that the shim was linked with.
    pub(crate) fn pinning_runner(&self) -> CString {
        let file = self.file().to_string_lossy();
        let version = file.rsplit_once(".so").map_or("", |(_, version)| version);
        CString::new(format!("{PINNING_RUNNER}{version}")).expect("it came from a C string")
    }

    fn text(&self) -> String {
        // SAFETY: it returns a C string that lasts until this thread's next call.
        unsafe { CStr::from_ptr((self.text)()) }.to_string_lossy().into_owned()
    }

    fn check(&self, succeeded: bool) -> Result<()> {
        if succeeded { Ok(()) } else { Err(error!(Transient, "VART failed: {}", self.text())) }
    }

    fn make(&'static self, kind: ErrorKind, call: impl FnOnce() -> Raw) -> Result<Object> {
        let _turn = locked(&self.turn);
        let raw = NonNull::new(call()).ok_or_else(|| Error::new(kind, format_args!("VART failed: {}", self.text())))?;
        Ok(Object { raw, vart: self })
    }

    fn describe<T: DeserializeOwned>(
        &'static self,
        kind: ErrorKind,
        call: impl FnOnce() -> Raw,
    ) -> Result<(Object, T)> {
        let object = self.make(kind, call)?;
        let facts = serde_json::from_str(&self.text())
            .map_err(|why| error!(Lost, "the reply from the shim for VART cannot be parsed: {why}"))?;
        Ok((object, facts))
    }

    /// How many cards XRT sees, without opening any.
    pub(crate) fn count_cards(&self) -> usize {
        let _turn = locked(&self.turn);
        // SAFETY: it takes no arguments.
        unsafe { (self.count_cards)() }
    }

    /// From now on, this process has only this core, which computes nothing.
    pub(crate) fn go_dry(&self, index: usize, core: &Core) -> Result<()> {
        let _turn = locked(&self.turn);
        // SAFETY: it takes plain numbers.
        self.check(unsafe { (self.go_dry)(index, core.card, core.batch, core.registers) })
    }

    /// The cards stay open while the object lives.
    pub(crate) fn open_controller(&'static self) -> Result<(Object, Vec<Core>)> {
        // SAFETY: it takes no arguments.
        self.describe(ErrorKind::Lost, || unsafe { (self.open_controller)() })
    }

    pub(crate) fn load_graph(&'static self, path: &Path) -> Result<Graph> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|why| error!(BadModel, "{why}"))?;
        // SAFETY: the string outlives the call.
        let (object, subgraphs) = self.describe(ErrorKind::BadModel, || unsafe { (self.load_graph)(path.as_ptr()) })?;
        Ok(Graph { object, subgraphs })
    }

    pub(crate) fn allocate(&'static self, bytes: usize, core: &Core) -> Result<Buffer> {
        let name = CString::new(&*core.name).unwrap_or_default();
        let (mut host, mut address) = (ptr::null_mut(), 0);
        // SAFETY: the arguments outlive the call.
        let allocate = || unsafe { (self.allocate)(bytes, core.card, name.as_ptr(), &mut host, &mut address) };
        let object = self.make(ErrorKind::Exhausted, allocate)?;
        let host = NonNull::new(host).ok_or_else(|| error!(Exhausted, "the card's memory cannot be mapped"))?;
        Ok(Buffer { object, host, bytes, address })
    }
}

pub(crate) struct Object {
    raw: NonNull<c_void>,
    vart: &'static Vart,
}

// SAFETY: VART ties none of its objects to a thread.
unsafe impl Send for Object {}
// SAFETY: what `&self` allows either takes the turn or is a sync, which XRT lets threads share.
unsafe impl Sync for Object {}

impl Drop for Object {
    fn drop(&mut self) {
        let _turn = locked(&self.vart.turn);
        // SAFETY: the shim made it, and whatever was made from it has gone.
        unsafe { (self.vart.release)(self.raw.as_ptr()) }
    }
}

pub(crate) struct Graph {
    object: Object,
    /// In the order that they run.
    pub(crate) subgraphs: Vec<Subgraph>,
}

pub(crate) struct Runner {
    object: Object,
    pub(crate) own: OwnBuffers,
    /// After the runner, which points into it.
    _graph: Arc<Graph>,
}

impl Runner {
    /// With no `core`, rt-engine chooses one.
    pub(crate) fn new(graph: &Arc<Graph>, subgraph: usize, core: Option<usize>) -> Result<Self> {
        let Object { raw, vart } = graph.object;
        let (library, core) = core.map_or((PLACING_RUNNER.into(), -1), |core| (vart.pinning_runner(), core as isize));
        // SAFETY: it is a graph, which the runner keeps. The shim checks both numbers.
        let create = || unsafe { (vart.create_runner)(raw.as_ptr(), subgraph, library.as_ptr(), core) };
        let (object, own) = vart.describe(ErrorKind::Unsupported, create)?;
        Ok(Self { object, own, _graph: graph.clone() })
    }

    /// Sends an input to the card, or fetches an output: `bytes` of every row.
    pub(crate) fn sync_own(&mut self, is_output: bool, tensor: usize, bytes: usize) -> Result<()> {
        assert!(tensor < if is_output { &self.own.outputs } else { &self.own.inputs }.len());
        let Object { raw, vart } = self.object;
        // SAFETY: it is a runner, and has that tensor.
        vart.check(unsafe { (vart.sync_own)(raw.as_ptr(), is_output, tensor, bytes) })
    }

    /// Runs one job, in the runner's own buffers if there are no `addresses`.
    ///
    /// # Safety
    /// There is an address for each row of each input, then output. Each is 0 for the runner's own row, or else the
    /// tensor's place in a buffer on this card that holds its whole register, and that the job may use.
    pub(crate) unsafe fn execute(&mut self, addresses: Option<&[u64]>) -> Result<()> {
        let Object { raw, vart } = self.object;
        // SAFETY: it is a runner; the rest is the caller's promise.
        vart.check(unsafe { (vart.execute)(raw.as_ptr(), addresses.map_or(ptr::null(), <[u64]>::as_ptr)) })
    }
}

/// Card memory, of the kind that a runner's own buffers are made of. The host and the card each see their own bytes
/// until a sync.
pub(crate) struct Buffer {
    object: Object,
    host: NonNull<u8>,
    pub(crate) bytes: usize,
    /// As the card knows it.
    pub(crate) address: u64,
}

// SAFETY: the mapping belongs to the object, and is only handed out as raw pointers.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub(crate) fn memory(&self, offset: usize, bytes: usize) -> NonNull<[u8]> {
        assert!(offset + bytes <= self.bytes);
        // SAFETY: the offset is within the mapping.
        NonNull::slice_from_raw_parts(unsafe { self.host.add(offset) }, bytes)
    }

    pub(crate) fn send(&self, offset: usize, bytes: usize) -> Result<()> {
        self.sync(offset, bytes, true)
    }

    pub(crate) fn fetch(&self, offset: usize, bytes: usize) -> Result<()> {
        self.sync(offset, bytes, false)
    }

    fn sync(&self, offset: usize, bytes: usize, to_card: bool) -> Result<()> {
        assert!(offset + bytes <= self.bytes);
        let Object { raw, vart } = self.object;
        // SAFETY: it is a buffer, and holds the range.
        vart.check(unsafe { (vart.sync)(raw.as_ptr(), offset, bytes, to_card) })
    }
}
