//! Group commit: stores the records of several calls with one statement and one commit.
//!
//! The group commit is only an optimization, and is never retried. After a failure each call sends
//! its request separately, so that it gets only its own error or lock wait.

use std::collections::HashMap;
use std::iter;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::client::{Connection, Deadline, Failure, Pool};
use super::fitness::Fitness;
use super::queue::Follower;
use super::request::AppendRequest;

const GROUP_COMMIT_SQL: &str = include_str!("group_commit.sql");
/// The maximum size of a record in a group commit or in its reply.
const MAX_RECORD_BYTES: i32 = 32 << 10;
/// Bounds how long one locked or slow row can delay the other requests in the statement.
const STATEMENT_TIMEOUT: Duration = Duration::from_millis(250);

/// The result of a group commit for one request.
pub enum CommitResult {
    /// The rows that the SQL function `append` would have returned.
    Answered(Vec<Row>),
    NotStored,
    MayBeStored,
}

pub fn can_join_group_commit(request: &AppendRequest) -> bool {
    let is_small = request.text.as_str().len() <= MAX_RECORD_BYTES as usize;
    is_small && request.fitness == Fitness::Fit && !request.is_overrule
}

/// Sends the requests of the leader and its followers, and passes each follower its result. Returns
/// the leader's result, and the failure of the statement if there was one.
pub fn commit_batch(
    pool: &Pool,
    leader_request: &Arc<AppendRequest>,
    followers: Vec<Follower<AppendRequest, CommitResult>>,
    deadline: &Deadline,
) -> (CommitResult, Option<Failure>) {
    let mut tokens = vec![None; followers.len()];
    let mut was_sent = false;
    let send_result = pool.run_once(deadline, |connection| {
        // The requests are collected here, because a follower may have timed out during the wait
        // for a connection.
        let follower_requests =
            Vec::from_iter(followers.iter().map(|follower| follower.request.upgrade()));
        tokens = Vec::from_iter(
            follower_requests
                .iter()
                .map(|request| Some(request.as_ref()?.token)),
        );
        let requests = follower_requests
            .iter()
            .flatten()
            .chain(iter::once(leader_request));
        was_sent = true;
        send_requests(
            connection,
            requests.map(|request| &**request).collect(),
            deadline,
        )
    });
    let (mut replies, failure) = match send_result {
        Ok(rows) => (group_by_token(rows), None),
        Err(failure) => (HashMap::new(), Some(failure)),
    };
    let may_be_stored = was_sent
        && failure
            .as_ref()
            .is_some_and(|failure| !failure.is_rollback());
    let mut take_result = |token: Option<i64>| match token.and_then(|token| replies.remove(&token))
    {
        Some(rows) => CommitResult::Answered(rows),
        None if may_be_stored => CommitResult::MayBeStored,
        None => CommitResult::NotStored,
    };
    for (follower, token) in followers.into_iter().zip(tokens) {
        // `send` fails only if the follower has stopped waiting.
        let _ = follower.reply_sender.send(take_result(token));
    }
    (take_result(Some(leader_request.token)), failure)
}

fn send_requests(
    connection: &mut Connection,
    mut requests: Vec<&AppendRequest>,
    deadline: &Deadline,
) -> Result<Vec<Row>, Failure> {
    requests.sort_unstable_by_key(|request| request.key.as_bytes());
    let requests = requests.iter();
    let keys = Vec::from_iter(requests.clone().map(|request| request.key.as_bytes()));
    let tokens = Vec::from_iter(requests.clone().map(|request| request.token));
    let last_positions = Vec::from_iter(
        requests
            .clone()
            .map(|request| request.last_version.position),
    );
    let last_tokens = Vec::from_iter(requests.clone().map(|request| request.last_version.token));
    let records = Vec::from_iter(requests.clone().map(|request| request.text.as_str()));
    let unfinished_tokens = Vec::from_iter(
        requests
            .filter(|request| request.is_unfinished)
            .map(|request| request.token),
    );
    let parameters = [
        (&keys as _, Type::BYTEA_ARRAY),
        (&tokens as _, Type::INT8_ARRAY),
        (&last_positions as _, Type::INT4_ARRAY),
        (&last_tokens as _, Type::INT8_ARRAY),
        (&records as _, Type::TEXT_ARRAY),
        (&unfinished_tokens as _, Type::INT8_ARRAY),
        (&MAX_RECORD_BYTES as _, Type::INT4),
    ];
    let deadline = deadline.with_statement_timeout(STATEMENT_TIMEOUT);
    connection.transact(GROUP_COMMIT_SQL, &parameters, &deadline)
}

/// Splits `rows` into replies. Each reply ends with the only row whose `request` column is set, to
/// the request's token.
fn group_by_token(rows: Vec<Row>) -> HashMap<i64, Vec<Row>> {
    let (mut replies, mut reply) = (HashMap::new(), Vec::new());
    for row in rows {
        let token = row.try_get::<_, Option<i64>>(4);
        reply.push(row);
        if let Ok(Some(token)) = token {
            replies.insert(token, mem::take(&mut reply));
        }
    }
    replies
}
