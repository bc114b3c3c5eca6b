//! Accepts a server that may have lost commits, after marking the affected operations as in doubt.

use super::database::Database;
use super::fitness::Fitness;
use super::statistics::drop_statistics;
use crate::error::Result;
use crate::store::placeholder::append_placeholder;
use crate::store::{Repair, RepairRequest, Store};

pub fn repair_journal(
    store: &dyn Store,
    database: &Database,
    request: &RepairRequest,
) -> Result<Repair> {
    // The caller's list applies even if the server appears fit, because not every restore is
    // detectable.
    let are_losses_listed = request.is_list_complete || !request.in_flight_ids.is_empty();
    let trust_server = database.options.trust_server;
    let mut repair = Repair {
        accepted_server: are_losses_listed || trust_server,
        ..Repair::default()
    };

    // The identity is read before the placeholders are stored, so that a failover in between, which
    // may lose them, is not accepted.
    let (metadata, identity) = database.run_in_transaction(|connection| {
        let metadata = database.read_metadata(connection)?;
        match metadata.fitness {
            Fitness::NotAccepted if are_losses_listed => {}
            Fitness::NoFsync if trust_server => {}
            fitness => database.ensure_fit(fitness)?,
        }
        let identity = if repair.accepted_server {
            Some(database.query_identity(connection, trust_server)?)
        } else if metadata.is_outdated {
            Some(database.query_identity(connection, metadata.was_trusted)?)
        } else {
            None
        };
        repair.records = database.rebuild_unfinished_index(connection)?;
        Ok((metadata, identity))
    })?;

    for id in request.in_flight_ids {
        if append_placeholder(store, id, request)? {
            repair.in_doubt.push(id.clone());
        }
    }
    // The server is accepted after the placeholders are stored, so that a killed repair allows no
    // action.
    if let Some(identity) = identity {
        database.replace_metadata(&metadata, &identity)?;
    }
    repair.installed_checks = metadata.is_outdated;
    if metadata.is_outdated {
        drop_statistics(database)
            .map_err(|error| error.with_hint("the rest of the repair is complete"))?;
    }
    Ok(repair)
}
