//! The deadline of a call, and the waits that respect it.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::failure::Failure;
use crate::store::Options;

/// A `lock_timeout` of zero means "do not wait for a lock", but the server still needs time to
/// respond.
const MIN_TIMEOUT: Duration = Duration::from_secs(1);
/// The maximum interval between two checks for an interrupt.
const INTERRUPT_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// The `lock_timeout` of one call, which all of the call's waits share.
#[derive(Clone, Copy)]
pub struct Deadline {
    start: Instant,
    timeout: Duration,
    statement_timeout: Option<Duration>,
    options: Options,
}

impl Deadline {
    pub fn start(&options: &Options) -> Self {
        Self {
            start: Instant::now(),
            timeout: options.lock_timeout.max(MIN_TIMEOUT),
            statement_timeout: None,
            options,
        }
    }

    /// Returns a new deadline with the full timeout, for a long task that may continue while the
    /// server responds.
    pub fn renewed(&self) -> Self {
        Self::start(&self.options)
    }

    /// Returns a deadline that expires after `timeout`, or with this one if that is sooner.
    pub fn shortened_to(&self, timeout: Duration) -> Self {
        Self {
            timeout: timeout.min(self.remaining()),
            ..self.renewed()
        }
    }

    /// Returns the same deadline, with a `statement_timeout` for the server.
    pub fn with_statement_timeout(&self, timeout: Duration) -> Self {
        Self {
            statement_timeout: Some(timeout),
            ..*self
        }
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        self.statement_timeout
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Returns the server's `lock_timeout`. It expires before this deadline, so that the client
    /// receives an error that proves that nothing was stored.
    pub fn get_server_lock_timeout(&self) -> Duration {
        (self.remaining() / 10 * 9).min(self.options.lock_timeout)
    }

    /// Returns how long the next wait may block. Fails if the deadline has expired.
    pub fn get_wait_timeout(&self) -> Result<Duration, Failure> {
        match self.remaining() {
            Duration::ZERO => Err(Failure::Timeout),
            remaining => Ok(remaining.min(INTERRUPT_CHECK_INTERVAL)),
        }
    }

    /// Like [`Self::get_wait_timeout`], but first checks for an interrupt. Call it only after a
    /// wait has timed out, because the check takes the GIL in Python.
    pub fn get_next_wait_timeout(&self) -> Result<Duration, Failure> {
        self.check_interrupt()?;
        self.get_wait_timeout()
    }

    /// Waits for a message. Returns `None` if the sender was dropped without sending one.
    pub fn receive<T>(&self, receiver: &Receiver<T>) -> Result<Option<T>, Failure> {
        let mut timeout = self.get_wait_timeout()?;
        loop {
            match receiver.recv_timeout(timeout) {
                Err(RecvTimeoutError::Timeout) => timeout = self.get_next_wait_timeout()?,
                received => return Ok(received.ok()),
            }
        }
    }

    /// Locks `mutex` once `has_capacity` is true. Other calls notify `state_changed` when they release
    /// capacity.
    pub fn lock_when<'a, T>(
        &self,
        mutex: &'a Mutex<T>,
        state_changed: &Condvar,
        has_capacity: impl Fn(&T) -> bool,
    ) -> Result<MutexGuard<'a, T>, Failure> {
        let mut timeout = self.get_wait_timeout()?;
        loop {
            let guard = mutex.lock().unwrap_or_else(PoisonError::into_inner);
            let wait_result =
                state_changed.wait_timeout_while(guard, timeout, |state| !has_capacity(state));
            let (guard, _) = wait_result.unwrap_or_else(PoisonError::into_inner);
            if has_capacity(&guard) {
                return Ok(guard);
            }
            drop(guard);
            self.check_interrupt()?;
            timeout = self.get_wait_timeout().map_err(|_| Failure::PoolTimeout)?;
        }
    }

    pub fn check_interrupt(&self) -> Result<(), Failure> {
        self.options
            .check_interrupt()
            .map_err(|_| Failure::Interrupted)
    }

    pub fn remaining(&self) -> Duration {
        self.timeout.saturating_sub(self.elapsed())
    }
}
