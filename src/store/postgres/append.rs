//! Appends a record. This takes one round trip if the key's records are guessed correctly: a first
//! claim expects no records, and an outcome expects those that its claim cached.

use std::sync::Arc;

use super::claim_cache::ClaimCache;
use super::client::Deadline;
use super::database::Database;
use super::delivery::{Delivery, WriteScheduler};
use super::request::AppendRequest;
use super::rows::{RowVersion, Snapshot};
use crate::error::{Error, Result};
use crate::model::{FoldedId, Record, Status};
use crate::store::{AppendTransaction, PerProcess, ReadIntegrity, Write};

/// The state that the appends of one handle share.
#[derive(Default)]
pub struct Appender {
    claim_cache: ClaimCache,
    scheduler: PerProcess<WriteScheduler>,
}

impl Appender {
    pub fn append(
        &self,
        database: &Database,
        key: &FoldedId,
        transaction: &mut dyn AppendTransaction,
    ) -> Result<()> {
        let deadline = database.start_deadline();
        let (mut snapshot, mut is_guess) = (self.claim_cache.guess_snapshot(key), true);
        loop {
            for record in &snapshot.records {
                transaction.visit_record(record.clone());
            }
            let decision = transaction.decide(ReadIntegrity {
                is_guess,
                ..database.get_integrity(&snapshot)
            });
            snapshot = match decision {
                Ok(Write::Record(record)) => {
                    match self.compare_and_append(database, key, snapshot, *record, &deadline)? {
                        None => return Ok(()),
                        Some(actual) => actual,
                    }
                }
                _ if is_guess => database.read_snapshot(key, &deadline)?,
                Ok(Write::Sync) => match database.read_durable_snapshot(key, &deadline)? {
                    durable if durable.versions.starts_with(&snapshot.versions) => return Ok(()),
                    actual => actual,
                },
                Ok(Write::Nothing) => return Ok(()),
                Err(error) => return Err(error),
            };
            is_guess = false;
        }
    }

    /// Appends `record` if `snapshot` is still current, and returns `None`. Otherwise returns the
    /// key's actual snapshot.
    fn compare_and_append(
        &self,
        database: &Database,
        key: &FoldedId,
        mut snapshot: Snapshot,
        record: Record,
        deadline: &Deadline,
    ) -> Result<Option<Snapshot>> {
        let (last_version, is_claim) =
            (snapshot.last_version(), record.status() == Status::Started);
        let new_version = RowVersion {
            position: last_version.position.saturating_add(1),
            token: database.generate_token()?,
        };
        let (text, is_overrule) = (record.as_json().clone(), record.metadata.is_overrule);
        snapshot.records.push(record);
        snapshot.versions.push(new_version);
        let request = AppendRequest {
            key: key.clone(),
            token: new_version.token,
            last_version,
            fitness: snapshot.fitness,
            text,
            is_unfinished: (database.is_any_unfinished)(&snapshot.records),
            is_overrule,
        };

        let is_stored = |actual: &Snapshot| {
            if is_claim {
                // A claim permits execution only while it is the last record. A later record may
                // have released it.
                (actual.last_version(), actual.fitness) == (new_version, snapshot.fitness)
            } else {
                actual.versions.contains(&new_version)
            }
        };
        let conflict = self
            .send_request(database, request, deadline)?
            .filter(|actual| !is_stored(actual));
        let open_claim = (is_claim && conflict.is_none()).then_some(snapshot);
        self.claim_cache.update(key, open_claim);
        Ok(conflict)
    }

    /// Returns `None` if the server replies `stored`, and otherwise the key's snapshot. That
    /// snapshot contains the new record if an earlier send stored it.
    fn send_request(
        &self,
        database: &Database,
        request: AppendRequest,
        deadline: &Deadline,
    ) -> Result<Option<Snapshot>> {
        let request = Arc::new(request);
        let mut delivery = Delivery::new(&database.pool, self.scheduler.get(), &request, deadline);
        let rows = delivery.send().map_err(database.to_error());
        let reply = rows.and_then(|rows| database.parse_reply(rows, &request.key, request.token));
        let actual = reply.and_then(|reply| match &*reply.status {
            "stored" => Ok(None),
            _ => database.build_snapshot(&reply).map(Some),
        });
        if delivery.may_be_stored {
            actual.map_err(Error::may_be_stored)
        } else {
            actual
        }
    }
}
