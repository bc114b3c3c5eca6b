//! Tells an event loop which jobs have completed, with one wake-up for a batch of them.

use std::io::{Read, Write};
use std::mem;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;

/// Identifies one job. It is never zero, because Python tests an optional job id for truth.
pub type JobId = u64;

#[pyclass(frozen)]
#[derive(Clone)]
pub struct CompletionQueue(Arc<Shared>);

struct Shared {
    last_job_id: AtomicU64,
    completed_jobs: Mutex<Vec<JobId>>,
    /// Readable whenever `completed_jobs` is not empty.
    reader: UnixStream,
    writer: UnixStream,
}

#[pymethods]
impl CompletionQueue {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self(Arc::new(Shared {
            last_job_id: AtomicU64::new(0),
            completed_jobs: Mutex::default(),
            reader,
            writer,
        })))
    }

    fn fileno(&self) -> RawFd {
        self.0.reader.as_raw_fd()
    }

    pub fn allocate_job_id(&self) -> JobId {
        self.0.last_job_id.fetch_add(1, Relaxed) + 1
    }

    pub fn mark_completed(&self, job_id: JobId) {
        let mut completed_jobs = self.lock_completed_jobs();
        let was_empty = completed_jobs.is_empty();
        completed_jobs.push(job_id);
        drop(completed_jobs);
        if was_empty {
            // If the socket's buffer is full, `reader` is readable already.
            let _ = (&self.0.writer).write(&[0]);
        }
    }

    /// Reads the socket first, so that it never consumes the wake-up of a job that stays queued.
    fn take_completed(&self) -> Vec<JobId> {
        let _ = (&self.0.reader).read(&mut [0; 64]);
        mem::take(&mut self.lock_completed_jobs())
    }
}

impl CompletionQueue {
    fn lock_completed_jobs(&self) -> MutexGuard<'_, Vec<JobId>> {
        let completed_jobs = &self.0.completed_jobs;
        completed_jobs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
