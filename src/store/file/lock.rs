//! File locks. They use `flock`, so the kernel releases a lock when its holder exits.

use std::fmt::Display;
use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Write};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::error::StoreError;
use super::fork::ForkBlocker;
use crate::error::Error;
use crate::store::Options;

const MIN_BACKOFF: Duration = Duration::from_micros(50);
/// The maximum interval between two attempts to acquire a lock.
pub const MAX_BACKOFF: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockMode {
    Shared,
    Exclusive,
    /// Like `Exclusive`, and the file is opened for appending.
    Write,
}

/// Opens and locks `path`. Fails with [`io::ErrorKind::TimedOut`] after `options.lock_timeout`.
pub fn open(path: &Path, mode: LockMode, options: &Options) -> io::Result<(LockedFile, Metadata)> {
    let start = Instant::now();
    loop {
        match try_open(path, mode)? {
            Some(opened) => return Ok(opened),
            None => back_off(start, options)?,
        }
    }
}

/// Sleeps before the next attempt to acquire a lock. Fails if `options.lock_timeout` has elapsed
/// since `start`.
///
/// Callers poll, because a blocking `flock` has no timeout and cannot be cancelled.
pub fn back_off(start: Instant, options: &Options) -> io::Result<()> {
    let wait_time = start.elapsed();
    if wait_time >= options.lock_timeout {
        return Err(io::ErrorKind::TimedOut.into());
    }
    thread::sleep((wait_time / 8).clamp(MIN_BACKOFF, MAX_BACKOFF));
    // `check_interrupt` can be expensive, as in Python, so short waits skip it.
    if wait_time >= MAX_BACKOFF {
        options.check_interrupt()?;
    }
    Ok(())
}

/// Opens and locks `path`. Returns `None` if the caller must retry, as when the lock is not
/// available.
pub fn try_open(path: &Path, mode: LockMode) -> io::Result<Option<(LockedFile, Metadata)>> {
    let Some(fork_blocker) = ForkBlocker::try_new() else {
        return Ok(None);
    };
    let is_append = mode == LockMode::Write;
    let file = File::options().read(true).append(is_append).open(path)?;
    let lock_result = match mode {
        LockMode::Shared => file.try_lock_shared(),
        LockMode::Exclusive | LockMode::Write => file.try_lock(),
    };
    match lock_result {
        Err(TryLockError::WouldBlock) => return Ok(None),
        result => result?,
    }
    let file = LockedFile {
        descriptor: Descriptor::new(file, true),
        fork_blocker: Some(fork_blocker),
    };
    // The previous lock holder may have replaced or renamed the file. The open file's records would
    // then be stale, and a write to it would be lost.
    let (file_metadata, path_metadata) = (file.metadata()?, fs::metadata(path)?);
    let is_same_file =
        (file_metadata.dev(), file_metadata.ino()) == (path_metadata.dev(), path_metadata.ino());
    Ok(is_same_file.then_some((file, file_metadata)))
}

pub fn convert_error(error: io::Error, file: impl Display, options: &Options) -> Error {
    let seconds = options.lock_timeout.as_secs_f64();
    match error.kind() {
        io::ErrorKind::TimedOut => StoreError::LockTimeout(seconds).into_error(file),
        _ => Error::io("open", file)(error),
    }
}

/// An open file that is explicitly unlocked on drop. Closing is not enough: a `fork` in another
/// thread duplicates the descriptor, and the duplicate keeps the lock.
pub struct Descriptor {
    file: File,
    is_locked: AtomicBool,
}

impl Descriptor {
    fn new(file: File, is_locked: bool) -> Arc<Self> {
        let is_locked = is_locked.into();
        Arc::new(Self { file, is_locked })
    }

    fn unlock(&self) {
        // If unlocking fails, closing the file releases the lock.
        if self.is_locked.swap(false, Relaxed) {
            let _ = self.file.unlock();
        }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.unlock();
    }
}

/// One thread's reference to a locked file.
pub struct LockedFile {
    /// Declared before `fork_blocker` so that it is dropped first: no fork may start before the
    /// file is unlocked.
    descriptor: Arc<Descriptor>,
    fork_blocker: Option<ForkBlocker>,
}

impl LockedFile {
    /// Wraps a file that the caller will lock while holding another `LockedFile`, which already
    /// blocks forks.
    pub fn new_nested(file: File) -> Self {
        Self::from_descriptor(Descriptor::new(file, true))
    }

    /// Wraps a file that is never locked.
    pub fn new_unlocked(file: File) -> Self {
        Self::from_descriptor(Descriptor::new(file, false))
    }

    /// Shares the lock of `descriptor`. The caller must hold a [`ForkBlocker`].
    pub fn from_descriptor(descriptor: Arc<Descriptor>) -> Self {
        Self {
            descriptor,
            fork_blocker: None,
        }
    }

    /// Returns the descriptor, to pass the lock to other threads. Each of them must hold a
    /// [`ForkBlocker`].
    pub fn into_descriptor(self) -> Arc<Descriptor> {
        self.descriptor
    }

    pub fn unlock(&mut self) {
        self.descriptor.unlock();
        self.fork_blocker = None;
    }
}

impl Deref for LockedFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.descriptor.file
    }
}

impl Write for LockedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&self.descriptor.file).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        (&self.descriptor.file).flush()
    }
}
