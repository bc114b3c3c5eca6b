//! The target and the source of a migration. `Journal::migrate` defines the order of the steps.

use super::access::JournalAccess;
use crate::error::Result;

/// The target of a migration, which is unusable until it is published. Dropping an unpublished
/// journal removes it.
pub trait StagedJournal {
    /// Adds `record`, which is one line of JSON. The records of each operation must be pushed
    /// oldest first.
    fn push(&mut self, id: &str, record: &str) -> Result<()>;

    /// Writes all pushed records to disk. `access` holds the source's permissions, if the source is
    /// file-based.
    fn finish(&mut self, access: Option<JournalAccess>) -> Result<()>;

    /// Makes the journal usable. After an error of kind `MayBeStored`, the journal may be usable.
    fn publish(&mut self) -> Result<()>;
}

/// The source of a migration, which accepts no more writes.
pub trait RetiredJournal {
    /// Makes the retirement durable, waits for writers that started before it, copies every record
    /// to `target`, and finishes `target`. Returns the record count.
    fn export(&mut self, target: &mut dyn StagedJournal) -> Result<u64>;

    /// Undoes the retirement.
    fn restore(&mut self) -> Result<()>;
}
