//! The options of a journal handle, and progress reporting.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Settings of a [`Journal`](crate::Journal).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// How long to wait for a lock; 30 seconds by default.
    pub lock_timeout: Duration,
    /// The progress callback. It is called from any thread with the completed and the total amount
    /// of work, which are equal in the last call.
    pub progress: fn(u64, u64),
    /// Polled on the calling thread during a wait. If it returns `true`, the call fails.
    pub interrupted: fn() -> bool,
    /// Applies when a PostgreSQL journal is created or repaired, and permanently disables the
    /// checks for `fsync=off` and for a promoted server. Use it for a service that guarantees the
    /// durability of commits by other means.
    pub trust_server: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            lock_timeout: Duration::from_secs(30),
            progress: |_, _| {},
            interrupted: || false,
            trust_server: false,
        }
    }
}

impl Options {
    pub(crate) fn check_interrupt(&self) -> io::Result<()> {
        if (self.interrupted)() {
            Err(io::ErrorKind::Interrupted.into())
        } else {
            Ok(())
        }
    }
}

/// Reports progress through [`Options::progress`]. Dropping the meter reports completion.
pub struct ProgressMeter {
    report_progress: fn(u64, u64),
    completed_amount: AtomicU64,
    total: u64,
}

impl ProgressMeter {
    /// Nothing is reported if `total` is 1, or 0 for an unknown total.
    pub fn new(options: &Options, total: u64) -> Self {
        Self {
            report_progress: options.progress,
            completed_amount: 0.into(),
            total,
        }
    }

    pub fn advance(&self, amount: u64) {
        let completed_count = self.completed_amount.fetch_add(amount, Relaxed) + amount;
        if completed_count < self.total {
            (self.report_progress)(completed_count, self.total);
        }
    }
}

impl Drop for ProgressMeter {
    fn drop(&mut self) {
        if self.total > 1 {
            (self.report_progress)(self.total, self.total);
        }
    }
}
