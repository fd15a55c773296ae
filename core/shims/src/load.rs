#![allow(unsafe_code, reason = "this is the edge to the loader")]

use infermux_types::{Result, bail, elf, error};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use rustix::fs::MemfdFlags;
use std::error::Error as _;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Loads a library for good, since vendors keep pointers into theirs. The loader searches for a name with no slash.
pub fn open(name: impl AsRef<Path>) -> Result<&'static Library> {
    let name = name.as_ref();
    if name.is_absolute() && elf::is_cut_off(name).unwrap_or(false) {
        bail!(Lost, "{} is truncated", name.display());
    }
    // SAFETY: whoever installed or named a library trusts its code.
    let opened = unsafe { Library::open(Some(name.as_os_str()), RTLD_NOW | RTLD_LOCAL) };
    opened.map(|library| &*Box::leak(Box::new(library))).map_err(|why| error!(Lost, "{}", why.source().unwrap_or(&why)))
}

/// Loads a library that a plugin carries inside itself, and so is one file to install.
pub fn open_carried(library: &[u8]) -> Result<&'static Library> {
    let unpack = || -> io::Result<_> {
        let mut file = File::from(rustix::fs::memfd_create("infermux-shim", MemfdFlags::CLOEXEC)?);
        file.write_all(library)?;
        // Left open: the loader knows a library by its path, so no other may get this one.
        Ok(format!("/proc/self/fd/{}", file.into_raw_fd()))
    };
    open(unpack().map_err(|why| error!(Lost, "cannot unpack the shim: {why}"))?)
}

/// The folder of the plugin that this code is in.
pub fn own_folder() -> Option<PathBuf> {
    let mut found = MaybeUninit::uninit();
    // SAFETY: where it succeeds it fills `found`, with a C string that lasts as long as this code.
    let file = unsafe {
        let is_found = libc::dladdr((own_folder as *const ()).cast(), found.as_mut_ptr()) != 0;
        is_found.then(|| CStr::from_ptr(found.assume_init().dli_fname))?
    };
    Some(Path::new(OsStr::from_bytes(file.to_bytes())).parent().filter(|folder| folder.is_absolute())?.into())
}
