//! A bounded, thread-safe connection pool, with retries that span a server restart.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::connect::Connector;
use super::connection::Connection;
use super::deadline::Deadline;
use super::failure::Failure;
use super::settings::Settings;
use crate::store::PerProcess;

/// The maximum number of connections of one handle in one process. No connection is leased while an
/// action runs.
const MAX_CONNECTIONS: usize = 8;
/// How long to retry if no connection has ever succeeded. A restart closes the port only briefly,
/// and a mistyped address should not take the whole `lock_timeout` to report.
const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A connection that is lost after at least this duration is assumed to have hit
/// `tcp_user_timeout`, rather than been reset.
const MIN_TCP_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_millis(200);

pub struct Pool {
    connector: Connector,
    has_connected: AtomicBool,
    slots: PerProcess<Slots>,
}

#[derive(Default)]
struct Slots {
    connections: Mutex<Connections>,
    slot_freed: Condvar,
}

#[derive(Default)]
struct Connections {
    idle_connections: Vec<Connection>,
    leased_count: usize,
}

impl Pool {
    /// Reads the connection settings, without connecting.
    pub fn new(url: &str) -> Result<Self, Failure> {
        let settings = Settings::read(url, &|name| std::env::var(name).ok())?;
        Ok(Self {
            connector: Connector::new(settings),
            has_connected: false.into(),
            slots: PerProcess::default(),
        })
    }

    /// Runs `task` at most once. `task` must leave no transaction open.
    pub fn run_once<T>(
        &self,
        deadline: &Deadline,
        task: impl FnOnce(&mut Connection) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let (lease, result) =
            self.lease_and_run(deadline, |connection| match task(connection) {
                Err(failure) if !failure.is_session_usable() => Err(failure),
                result => Ok(result),
            })?;
        lease.return_to_pool();
        result
    }

    /// Runs `task`, and retries it after each transient failure. `task` must be idempotent, because
    /// a failed run may have committed.
    pub fn run_with_retries<T>(
        &self,
        deadline: &Deadline,
        mut task: impl FnMut(&mut Connection) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.retry(deadline, || self.run_once(deadline, &mut task))
    }

    /// Leases a connection and begins a transaction, for a task that cannot be retried.
    pub fn begin(&self, deadline: &Deadline) -> Result<Lease<'_>, Failure> {
        let begin = || self.lease_and_run(deadline, |connection| connection.begin(deadline));
        self.retry(deadline, begin).map(|(lease, ())| lease)
    }

    fn retry<T>(
        &self,
        deadline: &Deadline,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        loop {
            let failure = match attempt() {
                Err(failure) if failure.is_transient() => failure,
                result => return result,
            };
            let is_unverified_address =
                failure.may_be_wrong_address() && !self.has_connected.load(Relaxed);
            if is_unverified_address && deadline.elapsed() >= FIRST_CONNECT_TIMEOUT {
                return Err(failure);
            }
            // The backoff starts near zero, because usually only one connection was lost.
            let backoff = (deadline.elapsed() / 4).min(MAX_BACKOFF);
            thread::sleep(backoff.min(deadline.remaining()));
            deadline.check_interrupt()?;
            if deadline.remaining().is_zero() {
                return Err(failure);
            }
        }
    }

    fn lease_and_run<T>(
        &self,
        deadline: &Deadline,
        task: impl FnOnce(&mut Connection) -> Result<T, Failure>,
    ) -> Result<(Lease<'_>, T), Failure> {
        let (slot, idle_connections) = self.slots.get().acquire(deadline)?;
        let open_connection = idle_connections.and_then(|mut idle_connections| {
            idle_connections.is_open().then_some(idle_connections)
        });
        let mut connection =
            open_connection.map_or_else(|| self.connector.connect(deadline), Ok)?;
        self.has_connected.store(true, Relaxed);
        let start = Instant::now();
        let result = task(&mut connection).inspect_err(|failure| {
            let has_timed_out = match failure {
                Failure::Timeout => true,
                Failure::ConnectionLost(_) => start.elapsed() >= MIN_TCP_TIMEOUT,
                _ => false,
            };
            // The idle connections are closed, because each would cost another call the same
            // timeout if the host is down.
            if has_timed_out {
                self.connector.deprioritize_host(connection.host_index());
                let idle_connections = mem::take(&mut slot.0.lock().idle_connections);
                drop(idle_connections);
            }
        })?;
        Ok((Lease { connection, slot }, result))
    }
}

impl Slots {
    fn acquire(&self, deadline: &Deadline) -> Result<(Slot<'_>, Option<Connection>), Failure> {
        let has_capacity = |connections: &Connections| connections.leased_count < MAX_CONNECTIONS;
        let mut connections =
            deadline.lock_when(&self.connections, &self.slot_freed, has_capacity)?;
        connections.leased_count += 1;
        Ok((Slot(self), connections.idle_connections.pop()))
    }

    fn lock(&self) -> MutexGuard<'_, Connections> {
        let connections = self.connections.lock();
        connections.unwrap_or_else(PoisonError::into_inner)
    }
}

/// A permit to use one connection.
struct Slot<'a>(&'a Slots);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.lock().leased_count -= 1;
        self.0.slot_freed.notify_one();
    }
}

/// A leased connection. Dropping the lease closes the connection, which rolls back its transaction.
pub struct Lease<'a> {
    connection: Connection,
    slot: Slot<'a>,
}

impl Lease<'_> {
    /// Returns the connection to the pool. It must have no open transaction and no pending reply.
    pub fn return_to_pool(self) {
        self.slot.0.lock().idle_connections.push(self.connection);
    }

    /// Removes the connection from the pool permanently.
    pub fn detach(self) -> Connection {
        self.connection
    }
}

impl Deref for Lease<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
