//! The parameters and the result of a repair.

use std::path::PathBuf;

use crate::error::Result;
use crate::model::{Fragment, OperationId, Record};

pub struct RepairRequest<'a> {
    /// The operations that may have lost a record.
    pub in_flight_ids: &'a [OperationId],
    /// Whether the caller asserts that no operation outside `in_flight_ids` lost a record.
    pub is_list_complete: bool,
    pub build_placeholder: &'a PlaceholderBuilder<'a>,
}

/// Returns the placeholder record for an operation, given the fragment of its lost record and its
/// intact records. Returns `None` if the operation needs no placeholder.
pub type PlaceholderBuilder<'a> =
    dyn Fn(&OperationId, &Fragment, &[Record]) -> Result<Option<Record>> + 'a;

/// The result of a repair.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Repair {
    /// The number of intact records before the repair.
    pub records: u64,
    /// The backup files that contain the removed bytes. Empty if the journal was intact.
    pub kept: Vec<PathBuf>,
    /// The operations that the repair marked as in doubt.
    pub in_doubt: Vec<OperationId>,
    /// The operations that may have lost a record, but still count as succeeded. The lost record
    /// may have been an overrule of that success.
    pub succeeded: Vec<OperationId>,
    /// Whether the current PostgreSQL server was accepted as the journal's server.
    pub accepted_server: bool,
    /// Whether the current checks were installed in a database that an older version created.
    pub installed_checks: bool,
}
