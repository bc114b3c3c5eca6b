//! The owner, group and mode of a file. A replacement copies them, so that no user gains or loses
//! access.

use std::fs::{File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

/// The permissions of a file-based journal.
#[derive(Clone, Copy)]
pub struct JournalAccess {
    pub file: Access,
    /// `None` if the journal is a single file.
    pub directory: Option<Access>,
}

#[derive(Clone, Copy)]
pub struct Access {
    owner: u32,
    group: u32,
    mode: u32,
}

impl Access {
    pub fn from_metadata(metadata: &Metadata) -> Self {
        Self {
            owner: metadata.uid(),
            group: metadata.gid(),
            mode: metadata.mode() & 0o7777,
        }
    }

    /// Returns the permissions for a directory of such files: read access implies search access.
    pub fn to_directory_access(self) -> Self {
        let mode = self.mode & 0o666 | (self.mode & 0o444) >> 2 | 0o700;
        Self { mode, ..self }
    }

    /// Returns the permissions for a file that is moved out of `directory`. A user class that could
    /// not search `directory` loses all access.
    pub fn restricted_by(self, directory: Self) -> Self {
        let mode = self.mode & ((directory.mode & 0o111) * 7);
        Self { mode, ..self }
    }

    pub fn apply_to(self, file: &File) -> io::Result<()> {
        // `fchown` comes first, because it can clear mode bits.
        fchown(file, Some(self.owner), Some(self.group))?;
        file.set_permissions(Permissions::from_mode(self.mode))
    }
}
