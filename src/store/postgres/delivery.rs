//! Sends an [`AppendRequest`] to the server, either in a group commit or in a separate transaction.

use std::sync::Arc;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::client::{Deadline, Failure, Pool};
use super::group_commit::{self, CommitResult};
use super::key_limit::KeyLimit;
use super::queue::{Queue, Role};
use super::request::AppendRequest;

/// Coordinates the concurrent writes of one handle in one process.
#[derive(Default)]
pub struct WriteScheduler {
    queue: Queue<AppendRequest, CommitResult>,
    key_limit: KeyLimit,
}

pub struct Delivery<'a> {
    pool: &'a Pool,
    scheduler: &'a WriteScheduler,
    request: &'a Arc<AppendRequest>,
    deadline: &'a Deadline,
    /// Whether the request may have been sent without its reply being received.
    pub may_be_stored: bool,
}

impl<'a> Delivery<'a> {
    pub fn new(
        pool: &'a Pool,
        scheduler: &'a WriteScheduler,
        request: &'a Arc<AppendRequest>,
        deadline: &'a Deadline,
    ) -> Self {
        Self {
            pool,
            scheduler,
            request,
            deadline,
            may_be_stored: false,
        }
    }

    /// Returns the rows of the SQL function `append`, after the commit is durable.
    pub fn send(&mut self) -> Result<Vec<Row>, Failure> {
        if !group_commit::can_join_group_commit(self.request) {
            return self.send_separately();
        }
        let (result, failure) = match self.scheduler.queue.join(self.request) {
            Role::Leader(_writer, followers) if followers.is_empty() => {
                return self.send_separately();
            }
            Role::Leader(_writer, followers) => {
                group_commit::commit_batch(self.pool, self.request, followers, self.deadline)
            }
            Role::Follower(receiver) => match self.deadline.receive(&receiver) {
                Ok(result) => (result.unwrap_or(CommitResult::MayBeStored), None),
                Err(failure) => (CommitResult::MayBeStored, Some(failure)),
            },
        };
        self.may_be_stored = matches!(result, CommitResult::MayBeStored);
        match (result, failure) {
            (CommitResult::Answered(rows), _) => Ok(rows),
            (_, Some(failure)) if failure.is_timeout_or_interrupt() => Err(failure),
            _ => self.send_separately(),
        }
    }

    /// Sends the request in its own transaction. A retry after a lost reply is safe: it either
    /// stores the record or returns it. The earlier commit may not have reached a synchronous
    /// standby, so the retry also waits for replication.
    fn send_separately(&mut self) -> Result<Vec<Row>, Failure> {
        let (request, deadline) = (self.request, self.deadline);
        let parameters = [
            (&request.key.as_bytes() as _, Type::BYTEA),
            (&request.token as _, Type::INT8),
            (&request.fitness.as_str() as _, Type::TEXT),
            (&request.last_version.position as _, Type::INT4),
            (&request.last_version.token as _, Type::INT8),
            (&request.text.as_str() as _, Type::TEXT),
            (&request.is_unfinished as _, Type::BOOL),
        ];
        let _permit = self.scheduler.key_limit.acquire(&request.key, deadline)?;
        self.pool.run_with_retries(deadline, |connection| {
            let statement = request.build_statement(self.may_be_stored);
            let rows = connection.transact(&statement, &parameters, deadline);
            rows.inspect_err(|failure| self.may_be_stored |= !failure.is_rollback())
        })
    }
}
