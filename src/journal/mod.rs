//! The journal's protocol: read an operation's records, apply the rules, and store the result.
//! This layer adds the clock and the process table, which the pure rules cannot read.

mod claim;
mod clock;
mod handle;
mod listing;
mod maintenance;
mod marker;
mod outcomes;
mod pending;
pub mod process;
mod procfs;
mod report;
mod rollback;
mod user;
pub mod workers;

pub use claim::ClaimOptions;
pub use clock::{age, has_passed};
pub use handle::{Journal, RetryMode};
pub use listing::{Filter, Health, StatusFilter};
pub use marker::Marker;
pub use outcomes::{AttemptRef, ResolveOptions};
pub use pending::{DeferredWrite, PendingWrite};
pub use report::{Stored, build_record, find_refusal};
pub use workers::{Claimant, Survivors, running_workers};
