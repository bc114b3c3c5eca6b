//! The decision rules. They are pure functions: they use no file, clock or terminal.
//!
//! `table.rs` decides whether an action may run, `outcome.rs` decides which outcomes are stored,
//! and `release.rs` has the release policy. All three read a `History`, which `history.rs` folds
//! from an operation's records with the state machine of `state.rs`.

mod absence;
mod advice;
mod answer;
mod attribution;
mod expired_attempts;
mod history;
mod key_generations;
mod message;
mod observation;
mod operation;
mod outcome;
mod overrule;
mod overrun;
mod reason;
mod refusal;
mod release;
mod repair;
mod repeat;
mod report;
mod state;
mod table;
mod termination;

pub use absence::{Absence, ReleaseBlocker, decide_absence};
pub use advice::{GUARD_FAILED_ADVICE, MAY_HAVE_RUN, NO_EFFECT};
pub use answer::{Answer, decide};
pub use history::{Histories, is_any_unfinished};
pub use observation::{Liveness, MarkerSearch, Observation};
pub use operation::Operation;
pub use outcome::decide_outcome;
pub use overrun::{OVERRUN_DELAY, decide_overrun};
pub use reason::{Decision, Reason};
pub use refusal::Refusal;
#[cfg(test)]
pub use release::check_release;
pub use repair::build_placeholder;
pub use repeat::{REPEAT_AFTER_FIELD, RepeatDecision, decide_repeat};
pub use report::{RecordFields, Report, Reporter, WriteDecision};
pub use state::{OpenClaim, OperationState};
pub use termination::LIVED_ON_FIELD;
