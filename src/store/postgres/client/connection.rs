//! One session with a server. After a failure, drop the connection unless
//! [`Failure::is_session_usable`].

use std::future::poll_fn;
use std::pin::pin;
use std::process;
use std::task::{Context, Poll, Waker};

use futures_util::TryStreamExt;
use futures_util::future::{FusedFuture, FutureExt, try_join3};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_postgres::error::{DbError, Severity, SqlState};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Row};

use super::deadline::Deadline;
use super::failure::Failure;
use super::socket::Socket;

/// The parameters of a statement. Values are never interpolated, because the server logs the text
/// of a failed statement. Types are explicit, because PgBouncer cannot keep a prepared statement.
pub type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

pub struct Connection {
    client: Client,
    driver: Driver,
    /// The index of the connection's host in `Settings::hosts`.
    host_index: usize,
}

/// Performs the socket I/O for a [`Client`].
struct Driver {
    socket: Socket,
    messages: BoxStream<'static, Result<AsyncMessage, tokio_postgres::Error>>,
    warning: Option<String>,
    owner_pid: u32,
}

impl Connection {
    pub fn new<T: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        socket: Socket,
        client: Client,
        mut protocol: tokio_postgres::Connection<Socket, T>,
    ) -> Self {
        let mut driver = Driver {
            socket,
            messages: stream::poll_fn(move |context| protocol.poll_message(context)).boxed(),
            warning: None,
            owner_pid: process::id(),
        };
        // Drain the login's warnings, so that they are not attributed to the first commit. If the
        // session has already ended, the first request reports that.
        let _ = driver.poll_io(&mut Context::from_waker(Waker::noop()));
        Self {
            client,
            driver,
            host_index: 0,
        }
    }

    pub(super) fn with_host_index(self, host_index: usize) -> Self {
        Self { host_index, ..self }
    }

    pub(super) fn host_index(&self) -> usize {
        self.host_index
    }

    /// Returns `false` if the server is known to have closed the session.
    pub fn is_open(&mut self) -> bool {
        self.driver
            .poll_io(&mut Context::from_waker(Waker::noop()))
            .is_ok()
    }

    /// Runs `statement` in its own transaction, in one round trip. Returns the rows only after the
    /// commit is durable.
    pub fn transact(
        &mut self,
        statement: &str,
        parameters: Parameters,
        deadline: &Deadline,
    ) -> Result<Vec<Row>, Failure> {
        match self.run_pipelined(
            &build_begin_sql("", deadline),
            statement,
            parameters,
            deadline,
        ) {
            Err(failure) if failure.code() == Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => {
                let begin_sql = build_begin_sql(self.query_access_mode(deadline)?, deadline);
                self.run_pipelined(&begin_sql, statement, parameters, deadline)
            }
            result => result,
        }
    }

    fn run_pipelined(
        &mut self,
        begin_sql: &str,
        statement: &str,
        parameters: Parameters,
        deadline: &Deadline,
    ) -> Result<Vec<Row>, Failure> {
        let mut commit = pin!(self.client.batch_execute("commit").fuse());
        let steps = try_join3(
            self.client.batch_execute(begin_sql),
            self.client.query_typed(statement, parameters),
            commit.as_mut(),
        );
        let result = self.driver.commit(steps, deadline);
        if result.as_ref().is_err_and(Failure::is_session_usable) && !commit.is_terminated() {
            // The server treats the pipelined `commit` as a rollback. The session is reusable once
            // that reply is read.
            self.driver.run_request(commit, deadline)?;
        }
        result.map(|((), rows, ())| rows)
    }

    pub fn begin(&mut self, deadline: &Deadline) -> Result<(), Failure> {
        let begin_sql = build_begin_sql(self.query_access_mode(deadline)?, deadline);
        self.execute(&begin_sql, deadline)
    }

    /// Returns the access mode for `begin`. Behind PgBouncer, another client may have left the
    /// session read-only, which `read write` overrides. A server, database or role that is
    /// configured as read-only may have been fenced, so it is not overridden.
    fn query_access_mode(&mut self, deadline: &Deadline) -> Result<&'static str, Failure> {
        let is_writable_query = "select from pg_settings
            where name = 'default_transaction_read_only' and reset_val = 'off' and not pg_is_in_recovery()";
        match self.query(is_writable_query, &[], deadline)?[..] {
            [] => Ok(""),
            _ => Ok("read write"),
        }
    }

    pub fn commit(&mut self, deadline: &Deadline) -> Result<(), Failure> {
        self.driver
            .commit(self.client.batch_execute("commit"), deadline)
    }

    /// Runs statements that have no parameters and no result.
    pub fn execute(&mut self, statements: &str, deadline: &Deadline) -> Result<(), Failure> {
        self.driver
            .run_request(self.client.batch_execute(statements), deadline)
    }

    pub fn query(
        &mut self,
        statement: &str,
        parameters: Parameters,
        deadline: &Deadline,
    ) -> Result<Vec<Row>, Failure> {
        self.driver
            .run_request(self.client.query_typed(statement, parameters), deadline)
    }

    /// Streams the rows of `statement`. Each row gets the full timeout.
    pub fn stream(
        &mut self,
        statement: &str,
        deadline: &Deadline,
    ) -> Result<impl Iterator<Item = Result<Row, Failure>> + use<'_>, Failure> {
        let no_parameters: Parameters = &[];
        let start_result = self
            .client
            .query_typed_raw(statement, no_parameters.iter().cloned());
        let rows = self.driver.run_request(start_result, deadline)?;
        let (mut rows, deadline) = (Box::pin(rows), *deadline);
        Ok(std::iter::from_fn(move || {
            let row = self
                .driver
                .run_request(rows.try_next(), &deadline.renewed());
            row.transpose()
        }))
    }
}

/// Builds the SQL that begins a transaction whose behaviour is independent of the role's and the
/// server's defaults. All settings are local to the transaction, because PgBouncer passes the
/// session to other clients.
fn build_begin_sql(access_mode: &str, deadline: &Deadline) -> String {
    let statement_timeout = deadline.statement_timeout().unwrap_or_default().as_millis();
    let lock_timeout = deadline
        .get_server_lock_timeout()
        .as_millis()
        .clamp(1, i32::MAX as u128);
    // - A stricter isolation level would cause serialization failures between unrelated calls.
    // - With `row_security` off, a query fails if a policy would hide rows.
    // - Every statement can use a primary key, but a cached plan that was made for an empty table
    //   would use a sequential scan.
    // - `remote_apply` is the only level of `synchronous_commit` that is stronger than `on`.
    format!(
        "begin isolation level read committed {access_mode};
         set local row_security = off;
         set local enable_seqscan = off;
         set local jit = off;
         set local client_min_messages = warning;
         set local statement_timeout = {statement_timeout};
         set local lock_timeout = {lock_timeout};
         select set_config('synchronous_commit', 'on', true)
         where current_setting('synchronous_commit') <> 'remote_apply'"
    )
}

impl Driver {
    fn run_request<T>(
        &mut self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
        deadline: &Deadline,
    ) -> Result<T, Failure> {
        let (socket, mut request) = (self.socket.clone(), pin!(request));
        let mut close_failure = None;
        let exchange = poll_fn(|context| {
            // `request` is polled once more after the connection closes, because the server's last
            // message may contain the cause.
            loop {
                if let Poll::Ready(reply) = request.as_mut().poll(context) {
                    return Poll::Ready(reply.map_err(Failure::from));
                }
                if let Some(failure) = close_failure.take() {
                    return Poll::Ready(Err(failure));
                }
                match self.poll_io(context) {
                    Ok(()) => return Poll::Pending,
                    Err(failure) => close_failure = Some(failure),
                }
            }
        });
        socket.block_on(exchange, deadline)?
    }

    /// Like [`Self::run_request`], but a warning is a failure. If a commit's wait for a synchronous
    /// standby is cancelled, the server reports success with only a warning.
    fn commit<T>(
        &mut self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
        deadline: &Deadline,
    ) -> Result<T, Failure> {
        self.warning = None;
        let reply = self.run_request(request, deadline)?;
        self.warning
            .take()
            .map(Failure::ConnectionLost)
            .map_or(Ok(reply), Err)
    }

    /// Performs all reads and writes that do not block.
    fn poll_io(&mut self, context: &mut Context) -> Result<(), Failure> {
        while let Poll::Ready(message) = self.messages.poll_next_unpin(context) {
            match message.ok_or_else(|| Failure::ConnectionLost("it was closed".into()))?? {
                AsyncMessage::Notice(notice) if may_be_commit_warning(&notice) => {
                    self.warning = Some(notice.message().into());
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The warning for a cancelled commit has no specific SQLSTATE, and its text is localized.
/// Therefore every warning counts, except one raised inside a function, such as a trigger.
fn may_be_commit_warning(notice: &DbError) -> bool {
    notice.parsed_severity() == Some(Severity::Warning) && notice.where_().is_none()
}

impl Drop for Driver {
    fn drop(&mut self) {
        // A forked child only closes its descriptor, because the session still belongs to the
        // parent.
        if self.owner_pid == process::id() {
            // The `Client` has been dropped, so this poll sends `Terminate`, which avoids an error
            // in the server's log.
            let _ = self.poll_io(&mut Context::from_waker(Waker::noop()));
            self.socket.shut_down();
        }
    }
}
