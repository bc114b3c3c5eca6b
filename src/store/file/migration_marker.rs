//! The `.migrated` file inside a retired directory journal.
//!
//! A migration renames the directory, but a bind mount does not show the new name. It does show
//! this file, which identifies the path that the directory had before the rename.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

use super::error::StoreError;
use super::path::{JournalPath, RETIRED_SUFFIX};
use crate::error::{Error, Result};

pub fn write_marker(directory: &JournalPath, original_path: &JournalPath) -> Result<()> {
    let marker = get_marker_path(directory);
    let identity = identify_path(original_path).map_err(Error::io("write", &marker))?;
    marker.write_durably(identity.as_bytes())
}

pub fn remove_marker(directory: &JournalPath) -> Result<()> {
    let marker = get_marker_path(directory);
    marker
        .remove_if_exists()
        .map_err(Error::io("remove", marker))
}

/// Fails if `directory` has a marker, unless the directory is back at its original path. Renaming
/// a retired directory back reactivates it, as it does a retired file.
pub fn ensure_unmarked(directory: &JournalPath) -> Result<()> {
    match fs::read_to_string(get_marker_path(directory).as_path()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Ok(original) if identify_path(directory).is_ok_and(|current| current == original) => Ok(()),
        _ => Err(StoreError::HasMigrationMarker.into_error(directory)),
    }
}

fn get_marker_path(directory: &JournalPath) -> JournalPath {
    JournalPath::new(&directory.as_path().join(RETIRED_SUFFIX))
}

/// Returns the device and inode of the parent directory, and the file name. Unlike the path's text,
/// these differ for a mount at the same path in another mount namespace.
fn identify_path(path: &JournalPath) -> io::Result<String> {
    let (parent, name) = (path.parent().metadata()?, path.as_path().file_name());
    let name = name.unwrap_or_default().display();
    Ok(format!("{} {} {name}\n", parent.dev(), parent.ino()))
}
