//! Runs one command under the guard, or reconciles in-doubt operations with a lookup.

mod child;
mod claim;
mod deadline;
mod execution;
mod lookup;
mod message;
mod payload;
mod preflight;
mod process;
mod process_tree;
mod program;
mod reconcile;
mod relay;
mod run;
mod signals;
mod skip;
mod supervisor;

pub use self::reconcile::reconcile_operations;
pub use self::relay::{DRAIN_FLAG, drain_stdin};
pub use self::run::run_command;
