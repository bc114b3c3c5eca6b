//! The part of a language binding that is the same in every language. It is not a stable API.
//!
//! A binding keeps one [`JournalHandle`] for each journal. For each call of a guarded function, it
//! builds an envelope with [`seal_call`], and drives a [`SequencedGuard`]. It calls
//! [`flush_before_exit`] from its language's exit hook. A sweep gets a function's operations from an
//! [`OperationSelector`].

mod action_name;
mod journal_handle;
mod lazy_journal;
mod process_state;
mod progress;
mod selector;
mod sequenced_guard;
mod sync;

pub use action_name::{ActionName, Discriminators, compute_hash_suffix, seal_call};
pub use journal_handle::JournalHandle;
pub use process_state::flush_before_exit;
pub use selector::{OperationSelector, UnfinishedOperation};
pub use sequenced_guard::{PendingStep, SequencedGuard, StoredResult};
