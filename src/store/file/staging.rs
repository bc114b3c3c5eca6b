//! Builds a new journal at a staging path and then renames it, so that it appears atomically.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::error::StoreError;
use super::path::JournalPath;
use super::shard::{SYNC_THREAD_COUNT, Shard};
use crate::error::{Error, Result};
use crate::model::FoldedId;
use crate::store::scan::{format, parallel};
use crate::store::{Access, JournalAccess, Options, ProgressMeter, StagedJournal};
use crate::text::limits;

/// The total size of the write buffers, which is divided equally among the files.
const TOTAL_BUFFER_BYTES: usize = 16 << 20;
const MAX_FILE_BUFFER_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    Document,
    Lines,
    Directory,
}

impl Layout {
    fn from_name(name: &Path) -> Self {
        match name.to_string_lossy() {
            name if name.ends_with(".json") => Self::Document,
            name if name.ends_with(".jsonl") || name.ends_with(".ndjson") => Self::Lines,
            _ => Self::Directory,
        }
    }

    /// Creates an empty file or directory that only its owner can access. Fails if `path` exists.
    fn create_empty(self, path: &JournalPath) -> io::Result<()> {
        match self {
            Self::Directory => DirBuilder::new().mode(0o700).create(path.as_path()),
            Self::Document | Self::Lines => path.create_file().map(drop),
        }
    }
}

/// A journal at its staging path. Dropping it removes the files, unless they were renamed to
/// `target`.
pub struct StagedFiles {
    target: JournalPath,
    layout: Layout,
    options: Options,
    files: Vec<BufferedFile>,
    size: u64,
    is_empty: bool,
    /// Whether [`Self::reserve`] created `target` as an empty file or directory.
    has_reserved_target: bool,
    is_renamed: bool,
}

impl StagedFiles {
    /// Reserves `name` with an empty file or directory, which `init` and readers both reject, and
    /// begins staging.
    pub fn reserve(name: &Path, options: &Options) -> Result<Self> {
        let target = JournalPath::from_journal_path(name)?;
        let parent_lock = target.lock_parent(options)?;
        if !target.is_available()? {
            return Err(StoreError::Exists.into_error(target));
        }
        let create_result = Layout::from_name(name).create_empty(&target);
        create_result.map_err(Error::io("create", &target))?;
        let sync_result = target.sync_parent();
        drop(parent_lock);

        let staged_files = sync_result.and_then(|()| Self::begin(name, options));
        let mut staged_files = staged_files.inspect_err(|_| drop(target.remove_if_exists()))?;
        staged_files.has_reserved_target = true;
        Ok(staged_files)
    }

    /// Creates the staging path. The caller must hold the parent directory's lock, or have reserved
    /// `name`.
    pub fn begin(name: &Path, &options: &Options) -> Result<Self> {
        let (target, layout) = (JournalPath::new(name), Layout::from_name(name));
        let staging = target.to_staging_path();
        let create_result = staging
            .remove_if_exists()
            .and_then(|()| layout.create_empty(&staging));
        create_result.map_err(Error::io("create", &target))?;

        let path = staging.as_path();
        let (paths, head) = match layout {
            Layout::Document => (vec![path.to_owned()], format::DOCUMENT_HEAD),
            Layout::Lines => (vec![path.to_owned()], format::LINES_HEAD),
            Layout::Directory => {
                let get_shard_path = |shard: Shard| path.join(shard.file_name());
                (
                    Shard::all().map(get_shard_path).collect(),
                    format::LINES_HEAD,
                )
            }
        };
        let to_buffered_file = |path| BufferedFile {
            path,
            buffer: head.to_owned(),
        };
        Ok(Self {
            target,
            layout,
            options,
            files: paths.into_iter().map(to_buffered_file).collect(),
            size: head.len() as u64,
            is_empty: true,
            has_reserved_target: false,
            is_renamed: false,
        })
    }

    /// Renames the finished journal to `target`. The caller must hold the parent directory's lock
    /// until it has synced that directory.
    pub fn rename(&mut self) -> Result<()> {
        fs::rename(
            self.target.to_staging_path().as_path(),
            self.target.as_path(),
        )
        .map_err(Error::io("create", &self.target))?;
        self.is_renamed = true;
        Ok(())
    }

    fn write_buffered(&mut self, index: usize, texts: [&str; 2]) -> Result<()> {
        let name = &self.target;
        let capacity = (TOTAL_BUFFER_BYTES / self.files.len()).min(MAX_FILE_BUFFER_BYTES);
        let file = &mut self.files[index];
        let length = texts[0].len() + texts[1].len();
        self.size += length as u64;
        if self.layout == Layout::Document {
            limits::DOCUMENT
                .ensure_within(self.size)
                .map_err(Error::in_file(name))?;
        }
        if file.buffer.len() + length > capacity {
            file.append(&texts).map_err(Error::io("write", name))?;
            file.buffer.clear();
        } else {
            file.buffer.extend(texts);
        }
        Ok(())
    }

    fn apply_access_and_sync(&self, file: io::Result<File>, access: Option<Access>) -> Result<()> {
        let name = &self.target;
        let file = file.map_err(Error::io("write", name))?;
        let access_result = access.map_or(Ok(()), |access| access.apply_to(&file));
        access_result.map_err(Error::io("copy the old journal's owner and mode", name))?;
        file.sync_all().map_err(Error::io("write", name))
    }
}

impl StagedJournal for StagedFiles {
    fn push(&mut self, id: &str, record: &str) -> Result<()> {
        let is_first = std::mem::take(&mut self.is_empty);
        match self.layout {
            Layout::Document if is_first => self.write_buffered(0, ["\n", record]),
            Layout::Document => self.write_buffered(0, [",\n", record]),
            Layout::Lines => self.write_buffered(0, [record, "\n"]),
            Layout::Directory => self.write_buffered(
                Shard::from_id(&FoldedId::from_id(id)).index(),
                [record, "\n"],
            ),
        }
    }

    fn finish(&mut self, access: Option<JournalAccess>) -> Result<()> {
        if self.layout == Layout::Document {
            let line_end = if self.is_empty { "" } else { "\n" };
            self.write_buffered(0, [line_end, format::DOCUMENT_TAIL])?;
        }
        let file_access = access.map(|source| match source.directory {
            Some(directory) if self.layout != Layout::Directory => {
                source.file.restricted_by(directory)
            }
            _ => source.file,
        });
        let meter = ProgressMeter::new(&self.options, self.files.len() as u64);
        parallel::try_map(&self.files, SYNC_THREAD_COUNT, |file| {
            let sync_result = self.apply_access_and_sync(file.append(&[]), file_access);
            sync_result.map(|()| meter.advance(1))
        })?;
        // The directory gets its permissions last, so that no other user can access it while it is
        // being built.
        if self.layout == Layout::Directory {
            let access = access.map(|source| {
                source
                    .directory
                    .unwrap_or(source.file.to_directory_access())
            });
            self.apply_access_and_sync(
                File::open(self.target.to_staging_path().as_path()),
                access,
            )?;
        }
        Ok(())
    }

    fn publish(&mut self) -> Result<()> {
        let _parent_lock = self.target.lock_parent(&self.options)?;
        self.rename()?;
        self.target.sync_parent().map_err(Error::after_migration)
    }
}

impl Drop for StagedFiles {
    fn drop(&mut self) {
        if !self.is_renamed {
            // If removal fails, the next `begin` for this name removes the staging path.
            let _ = self.target.to_staging_path().remove_if_exists();
            if self.has_reserved_target {
                let _ = self.target.remove_if_exists();
            }
        }
    }
}

/// A buffered file that is open only during a write, because 1,024 descriptors may exceed the
/// process's limit.
struct BufferedFile {
    path: PathBuf,
    buffer: String,
}

impl BufferedFile {
    /// Appends the buffer and then `extra_texts` to the file, and returns the open file.
    fn append(&self, extra_texts: &[&str]) -> io::Result<File> {
        let mut options = File::options();
        options.append(true).create(true).mode(0o600);
        let mut file = options.open(&self.path)?;
        for text in [&*self.buffer].iter().chain(extra_texts) {
            file.write_all(text.as_bytes())?;
        }
        Ok(file)
    }
}
