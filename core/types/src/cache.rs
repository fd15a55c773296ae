//! Where things are kept from one start to the next.

use std::env;
use std::path::PathBuf;

/// The cache folder of a program that names none.
pub fn usual_folder() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("infermux"))
}
