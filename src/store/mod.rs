//! The storage layer: the [`Store`] trait and its implementations. A store reads and appends
//! records, and contains no decision rule.

mod access;
mod file;
mod input;
mod input_readers;
mod interface;
mod location;
mod migration;
mod options;
#[cfg(feature = "postgres")]
mod per_process;
mod placeholder;
#[cfg(feature = "postgres")]
mod postgres;
mod repair;
pub mod scan;

pub use access::{Access, JournalAccess};
pub use file::{ForkPause, pause_for_fork};
pub use input::Input;
pub use interface::{
    AppendTransaction, Batch, BatchFn, ReadIntegrity, Readiness, Redaction, Scope, Selection,
    Store, UnfinishedPredicate, Write,
};
pub use location::Location;
pub use migration::{RetiredJournal, StagedJournal};
pub use options::{Options, ProgressMeter};
#[cfg(feature = "postgres")]
pub use per_process::PerProcess;
pub use repair::{Repair, RepairRequest};
