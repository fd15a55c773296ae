//! Finds a TensorRT, and a shim that fits it.

use super::ffi::Shim;
use super::library::number;
use infermux_onnx::{cuda, installed};
use infermux_sdk::{Result, bail, text};
use infermux_shims::{TENSORRT, open, open_carried, own_folder};
use libloading::os::unix::{Library, RTLD_LAZY};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::{env, iter, slice};

/// The versions that are looked for, if only to say that they cannot be used.
const MAJORS: RangeInclusive<i32> = 7..=14;

/// The versions of CUDA that pip has had a TensorRT for, or may have next.
const CUDA_MAJORS: RangeInclusive<i32> = 11..=15;
const FOR_CUDA_13: &str = "pip install 'tensorrt>=10.16,<12'";
const FOR_CUDA_12: &str = "pip install 'tensorrt-cu12>=10.16,<12'";

pub(super) struct Found {
    pub(super) library: &'static Library,
    /// Major, minor and patch.
    pub(super) version: (i32, i32, i32),
    /// Where its other libraries are, unless the loader knows.
    pub(super) folder: Option<PathBuf>,
    pub(super) shim: Shim,
}

/// The libraries that `carried.S` put in the plugin.
fn carried() -> impl Iterator<Item = &'static [u8]> {
    unsafe extern "C" {
        static carried_shims: u8;
    }
    let mut next = &raw const carried_shims;
    // SAFETY: each length is followed by that many bytes, and the list ends with a length of 0.
    iter::from_fn(move || unsafe {
        let bytes = slice::from_raw_parts(next.add(8), next.cast::<u64>().read_unaligned() as usize);
        (!bytes.is_empty()).then_some(bytes).inspect(|bytes| next = bytes.as_ptr_range().end)
    })
}

/// The user's comes first.
fn shims() -> Vec<Shim> {
    let opened = TENSORRT.compiled().map(open).into_iter().chain(carried().map(open_carried));
    let bound = opened.map(|library| library.and_then(Shim::bind));
    bound
        .filter_map(|shim| {
            shim.inspect_err(|why| tracing::warn!("a shim for TensorRT cannot be loaded, and is skipped: {why}")).ok()
        })
        .collect()
}

/// pip's package, which may lie beside infermux's own.
fn pip_folders() -> Vec<PathBuf> {
    let named = env::var_os("INFERMUX_ENGINE_PATH").unwrap_or_default();
    let own = own_folder().into_iter().flat_map(|folder| [folder.join("engines"), folder.join("..")]);
    let parents = env::split_paths(&named).filter(|folder| !folder.as_os_str().is_empty()).chain(own);
    parents.filter_map(|parent| parent.join("tensorrt_libs").canonicalize().ok()).collect()
}

fn file_name(major: i32) -> String {
    format!("libnvinfer.so.{major}")
}

fn is_loaded(file: &Path) -> bool {
    // SAFETY: it loads nothing.
    unsafe { Library::open(Some(file), RTLD_LAZY | libc::RTLD_NOLOAD) }.is_ok()
}

/// Each folder and version to try. The application's own comes first, then pip's, then the system's.
fn candidates(majors: &[i32]) -> Vec<(Option<PathBuf>, i32)> {
    let loaded = majors.iter().filter(|&&major| is_loaded(file_name(major).as_ref()));
    let mut found: Vec<_> = loaded.map(|&major| (None, major)).collect();
    for folder in pip_folders() {
        let present = majors.iter().filter(|&&major| folder.join(file_name(major)).exists());
        found.extend(present.map(|&major| (Some(folder.clone()), major)));
    }
    found.into_iter().chain(majors.iter().map(|&major| (None, major))).collect()
}

fn version(library: &'static Library) -> Result<(i32, i32, i32)> {
    let packed = number(library, "getInferLibVersion")?;
    // Version 10 gave the minor number a second digit.
    let unit = if packed < 10_000 { 1000 } else { 10_000 };
    Ok((packed / unit, packed % unit / 100, packed % 100))
}

/// Fails if the loaded TensorRT is pip's, and is for a newer CUDA than the driver. The plain package is for CUDA 13. The
/// library cannot be asked, but the name of its wheel tells.
fn check_suits_driver(major: i32, driver: (i32, i32)) -> Result<()> {
    let own = pip_folders().into_iter().find(|folder| is_loaded(&folder.join(file_name(major))));
    let Some(packages) = own.as_deref().and_then(Path::parent) else { return Ok(()) };
    let is_installed = |cuda: &i32| !installed::wheel_versions(packages, &format!("tensorrt_cu{cuda}_libs")).is_empty();
    // Where several have written to the one folder, the oldest gets the benefit of the doubt.
    let Some(needed) = CUDA_MAJORS.into_iter().find(is_installed).filter(|&needed| needed > driver.0) else {
        return Ok(());
    };
    let replace = format!(", or pip uninstall tensorrt tensorrt-cu{needed}{{,-libs,-bindings}} and {FOR_CUDA_12}");
    bail!(
        Lost,
        "NVIDIA's driver supports CUDA {}.{}, but the TensorRT in {} is for CUDA {needed}: {}{}",
        driver.0,
        driver.1,
        packages.display(),
        cuda::upgrade_advice(needed),
        if driver.0 == 12 { &replace } else { "" }
    )
}

/// `driver` is the newest CUDA that the driver supports.
pub(super) fn find(driver: (i32, i32)) -> Result<Found> {
    let shims = shims();
    let (usable, others): (Vec<_>, Vec<_>) =
        MAJORS.rev().partition(|&major| shims.iter().any(|shim| shim.version.0 == major));
    let (mut unfit, mut broken) = (None, None);
    for (folder, major) in candidates(&usable).into_iter().chain(candidates(&others)) {
        let name = file_name(major);
        let library = match open(folder.clone().unwrap_or_default().join(&name)) {
            Ok(library) => library,
            Err(why) if why.to_string().starts_with(&format!("{name}: cannot open")) => continue,
            Err(why) => {
                broken.get_or_insert(why);
                continue;
            }
        };
        let version @ (major, minor, _) = version(library)?;
        // NVIDIA promises only that older headers suit a newer library.
        match shims.iter().find(|shim| shim.version.0 == major && shim.version.1 <= minor) {
            Some(&shim) => return check_suits_driver(major, driver).map(|()| Found { library, version, folder, shim }),
            None => unfit.get_or_insert((major, minor, folder)),
        };
    }
    let built = text::list(shims.iter().map(|shim| format!("{}.{}", shim.version.0, shim.version.1)));
    match (unfit, broken) {
        (Some((major, minor, Some(folder))), _) if !shims.is_empty() => bail!(
            Lost,
            "TensorRT {major}.{minor} is in {}, but the plugin was built for {built}: upgrade or remove that package",
            folder.display()
        ),
        (Some((major, minor, _)), _) if (major, minor) < (8, 5) => {
            bail!(Lost, "TensorRT {major}.{minor} is installed, and the oldest that infermux can use is 8.5")
        }
        (Some((major, minor, _)), _) => bail!(
            Lost,
            "TensorRT {major}.{minor} is installed, but the plugin was built for {}: run `infermux shim tensorrt`",
            if built.is_empty() { "no version" } else { &built }
        ),
        (None, Some(why)) => Err(why.about("TensorRT cannot be loaded")),
        (None, None) => {
            let remedy = match driver.0 {
                _ if !cfg!(target_arch = "x86_64") => "on a Jetson, install nvidia-jetpack".into(),
                ..12 => format!("{}, and then {FOR_CUDA_13}", cuda::upgrade_advice(13)),
                12 => FOR_CUDA_12.into(),
                _ => FOR_CUDA_13.to_owned(),
            };
            bail!(Lost, "TensorRT is not installed, or not on the library path: {remedy}")
        }
    }
}
