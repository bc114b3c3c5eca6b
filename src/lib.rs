//! Prevents a retry from repeating an action. The action runs only if the journal shows that no
//! earlier attempt had an effect, or can still have one.
//!
//! ```
//! use idempotency_check::{Envelope, Guard, Journal, Outcome, Receipt, ReceiptForm, Run};
//! use idempotency_check::judge::Criterion;
//! # let directory = tempfile::tempdir().unwrap();
//! # std::env::set_current_dir(&directory).unwrap();
//! # Journal::init("receipts.jsonl", &Default::default())?;
//! # let mut send_count = 0;
//! # let mut send = || { send_count += 1; Ok::<_, std::io::Error>(r#"{"status": "sent"}"#) };
//!
//! let journal = Journal::open("receipts.jsonl")?;
//! let criterion = Criterion::shape(r#"{"status": "sent"}"#.parse()?)?;
//! for _retry in 0..2 {
//!     let envelope = Envelope::seal("invoice-1042:send".parse()?, r#"{"to": "a"}"#)?;
//!     let run = Guard::new(&journal, envelope, Default::default()).run(|_claim| match send() {
//!         Ok(reply) => criterion.judge(reply).with_receipt(Receipt::text(reply).ok(), ReceiptForm::Value),
//!         Err(error) => Outcome::unknown(error.to_string()),
//!     })?;
//!     match run {
//!         Run::Ran { outcome, .. } => println!("ran: {}", outcome.status().word()),
//!         Run::Skipped(answer) => println!("skipped: {}", answer.message),
//!     }
//! }
//! # assert_eq!(send_count, 1);
//! # Ok::<(), idempotency_check::Error>(())
//! ```
//!
//! A [`Guard`] runs an action, and [`judge`] classifies its result. A [`Journal`] stores the records,
//! and has the methods to claim, resolve, list and maintain operations. For records that you store
//! elsewhere, [`decide`] applies the decision table alone. The library never prints or exits. The
//! default feature `cli` only builds the programs, so a dependent crate can disable it.

#![warn(missing_docs)]
#![cfg_attr(
    not(test),
    deny(
        clippy::unwrap_used,
        clippy::expect_used,
        clippy::panic,
        clippy::unreachable,
        clippy::print_stdout,
        clippy::print_stderr,
        clippy::exit
    )
)]

#[cfg(not(unix))]
compile_error!("journals rely on Unix locks, inodes and renames; on Windows, build under WSL");

#[doc(hidden)]
pub mod cli;
mod decision;
mod error;
mod guard;
mod journal;
mod json;
pub mod judge;
mod model;
mod store;
mod text;
pub mod tools;

pub use decision::{Answer, Decision, Histories, Operation, Reason, decide};
pub use error::{Error, ErrorKind, Result};
#[cfg(feature = "postgres")]
#[doc(hidden)]
pub use guard::runtime;
pub use guard::{Doubt, Guard, Lookup, Run, Settlement, Step};
#[doc(hidden)]
pub use guard::{Job, ThreadPool};
#[doc(hidden)]
pub use journal::Survivors;
pub use journal::{
    AttemptRef, ClaimOptions, Claimant, Filter, Health, Journal, Marker, ResolveOptions,
    StatusFilter, Stored, age, running_workers,
};
pub use json::{Json, canonical::Canonical};
pub use model::{
    Attempt, Envelope, IdPattern, IdempotencyKey, Namespace, OperationId, Outcome, PayloadHash,
    Receipt, ReceiptForm, Record, Status, Template, Worker,
};
pub use store::{ForkPause, Input, Location, Options, Redaction, Repair, pause_for_fork};

#[cfg(test)]
#[path = "../tests/internal/mod.rs"]
mod tests;
