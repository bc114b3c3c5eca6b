//! Every exit code. Scripts depend on these numbers, so they never change.

use std::process::ExitCode;

use crate::Decision;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// `check` or `claim` printed `execute`, or another command succeeded.
    Success = 0,
    /// `hook` failed after the tool call. Exit code 2 would replace the tool's result.
    Unrecorded = 1,
    /// An error. For `hook`, also a tool call that must not run.
    Error = 2,
    ReuseReceipt = 10,
    Reconcile = 11,
    Block = 12,
    /// The gate's command ran, but its outcome could not be stored or its output printed.
    ResultLost = 13,
    /// The gate's command had no effect, and may run again.
    NotApplied = 14,
    /// Only a `--find` command exits with this code: the provider has declined the attempt's key.
    Declined = 15,
}

impl From<Decision> for Exit {
    fn from(decision: Decision) -> Self {
        match decision {
            Decision::Execute => Self::Success,
            Decision::ReuseReceipt => Self::ReuseReceipt,
            Decision::Reconcile => Self::Reconcile,
            Decision::Block => Self::Block,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
