//! Shared libraries as files.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Whether a 64-bit library ends before its segments do. The loader would map it and die of SIGBUS.
/// It reports every other defect by itself.
pub fn is_cut_off(path: &Path) -> io::Result<bool> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let field = |offset: u64, bytes: usize| {
        let mut value = [0; 8];
        file.read_exact_at(&mut value[..bytes], offset).map(|()| u64::from_le_bytes(value))
    };
    let past_the_end = || {
        let (table, entry_size, entries) = (field(32, 8)?, field(54, 2)?, field(56, 2)?);
        for entry in (0..entries).map(|index| table.min(length) + index * entry_size) {
            if field(entry + 8, 8)?.saturating_add(field(entry + 32, 8)?) > length {
                return Ok(true);
            }
        }
        io::Result::Ok(false)
    };
    let is_elf64 = field(0, 6).ok() == Some(u64::from_le_bytes(*b"\x7fELF\x02\x01\0\0"));
    Ok(is_elf64 && past_the_end().unwrap_or(true))
}
