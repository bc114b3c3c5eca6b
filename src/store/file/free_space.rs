//! Checks whether a journal's file system can currently accept a write.

use std::io::ErrorKind;

use nix::sys::statvfs::{FsFlags, statvfs};

use super::path::JournalPath;
use crate::error::{Error, Result};

/// Fails if the file system is read-only or full. File permissions are not checked, because a
/// monitoring process may have only read access.
pub fn ensure_free_space(journal: &JournalPath) -> Result<()> {
    let stats = statvfs(journal.as_path());
    let stats = stats.map_err(|errno| Error::io("read metadata", journal)(errno.into()))?;
    // A file system without a fixed size reports zero blocks.
    let is_full = stats.blocks() > 0 && stats.blocks_available() == 0;
    let cause = if stats.flags().contains(FsFlags::ST_RDONLY) {
        ErrorKind::ReadOnlyFilesystem
    } else if is_full {
        ErrorKind::StorageFull
    } else {
        return Ok(());
    };
    Err(Error::io("write", journal)(cause.into()))
}
