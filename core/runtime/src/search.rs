//! Where plugins, and the files installed with them, are looked for. Never in the current folder.

use infermux_types::text;
use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// An executable's folder holds other things too, so only libraries named like this are opened there.
const PREFIX_BESIDE_EXECUTABLE: &str = "libinfermux_plugin_";

const SYSTEM_FOLDERS: [&str; 2] = ["/usr/local/lib/infermux", "/usr/lib/infermux"];

/// The file that holds this code: the executable, or a shared library such as the Python module. `dladdr` may give a
/// path that was relative to another current folder.
fn own_file() -> Option<PathBuf> {
    let own = (own_file as *const ()).addr();
    let maps = std::fs::read("/proc/self/maps").ok()?;
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let (numbers, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        let (start, end) = str::from_utf8(numbers).ok()?.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&own).then(|| OsStr::from_bytes(path).into())
    })
}

fn own_folders() -> Vec<PathBuf> {
    let files = own_file().into_iter().chain(env::current_exe());
    let mut folders: Vec<_> = files.filter_map(|file| Some(file.parent()?.to_owned())).collect();
    folders.dedup();
    folders
}

/// The paths in a variable, which has colons between them.
pub fn paths_in(variable: &str) -> Vec<PathBuf> {
    let paths = env::var_os(variable).unwrap_or_default();
    env::split_paths(&paths).filter(|path| !path.as_os_str().is_empty()).collect()
}

fn named_by_user() -> Vec<PathBuf> {
    paths_in("INFERMUX_PLUGIN_PATH")
}

fn installed() -> impl Iterator<Item = PathBuf> {
    let own = own_folders().into_iter().map(|folder| folder.join("../lib/infermux"));
    own.chain(SYSTEM_FOLDERS.map(PathBuf::from))
}

/// Every folder that may hold plugins, best first.
pub fn folders() -> Vec<PathBuf> {
    named_by_user().into_iter().chain(own_folders()).chain(installed()).collect()
}

/// Every folder that may hold an engine's library, or the package from pip that it is in, best first.
pub fn engine_folders(extra: &[PathBuf]) -> Vec<PathBuf> {
    let with_plugins = extra.iter().cloned().chain(folders()).flat_map(|folder| [folder.join("engines"), folder]);
    paths_in("INFERMUX_ENGINE_PATH").into_iter().chain(with_plugins).collect()
}

fn libraries_in(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    files_in(folder, prefix, ".so")
}

/// A folder may hold the application's own scripts too, which must not be run.
fn scripts_in(folder: &Path) -> Vec<PathBuf> {
    let is_base = |word: &str| word.trim().rsplit('.').next() == Some("Plugin");
    let declares_class = |line: &str| line.starts_with("class ") && line.split(['(', ',', ')']).skip(1).any(is_base);
    let is_plugin = |text: String| text.contains("infermux") && text.lines().any(declares_class);
    let scripts = files_in(folder, "", ".py").into_iter();
    scripts.filter(|path| std::fs::read(path).is_ok_and(|bytes| is_plugin(text::decode(&bytes)))).collect()
}

/// Whether a plugin's file is in Python.
pub fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}

fn files_in(folder: &Path, prefix: &str, suffix: &str) -> Vec<PathBuf> {
    let wanted = |name: &str| name.starts_with(prefix) && name.ends_with(suffix) && !name.starts_with('.');
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.filter(|e| wanted(&e.file_name().to_string_lossy())).map(|e| e.path()).collect();
    paths.sort();
    paths
}

/// The libraries and scripts to load, best first and each once. `extra` holds files or folders that come before the rest.
pub fn plugins(extra: &[PathBuf]) -> Vec<PathBuf> {
    let all_in = |folder: &Path| [libraries_in(folder, ""), scripts_in(folder)].concat();
    let named = extra.iter().cloned().chain(named_by_user());
    let found = named
        .flat_map(|path| if path.is_dir() { all_in(&path) } else { vec![path] })
        .chain(own_folders().into_iter().flat_map(|folder| libraries_in(&folder, PREFIX_BESIDE_EXECUTABLE)))
        .chain(installed().flat_map(|folder| all_in(&folder)));
    let mut paths = Vec::new();
    for path in found.map(|path| path.canonicalize().or_else(|_| std::path::absolute(&path)).unwrap_or(path)) {
        if !paths.contains(&path) {
            paths.push(path);
        }
    }
    paths
}
