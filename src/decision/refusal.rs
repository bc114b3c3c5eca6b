//! The reasons for which the rules refuse to store a record, with their error codes and hints.

use crate::error::{Error, ErrorKind};
use crate::model::Attempt;

/// No message names the current attempt, so that an operator cannot copy that number into a retry
/// without checking the attempt.
#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
pub enum Refusal {
    #[error("the envelope is blocked ({0})")]
    EnvelopeBlocked(&'static str),
    #[error("the operation is not in the journal")]
    OperationNotFound,
    #[error("attempt {0} was never claimed")]
    UnclaimedAttempt(Attempt),
    #[error("attempt {0} was claimed with more than one payload, as after a merge")]
    AmbiguousAttempt(Attempt),
    #[error("not-applied lets the action run again, so it needs an attempt number")]
    AttemptRequired,
    #[error("attempt {0} is not the current attempt")]
    StaleAttempt(Attempt),
    #[error("the operation has succeeded")]
    AlreadySucceeded,
    #[error("attempt {0} had a different payload than the in-doubt attempt")]
    AttemptPayloadDiffers(Attempt),
    #[error("the operation has no success to overrule")]
    NothingToOverrule,
    #[error("the operation has overlapping attempts, so one worker cannot release it")]
    OverlappingAttempts,
    #[error("the worker, process {pid} ({worker}), is running and may still cause the effect")]
    WorkerAlive { worker: String, pid: u32 },
    #[error("the worker {worker}, or a process that it started, may still be running")]
    WorkerLivenessUnknown { worker: String },
    #[error("process {pid} of the command is running and may still cause the effect")]
    CommandAlive { pid: u32 },
    #[error("a process of the command may still be running")]
    CommandMayBeRunning,
    #[error("process {pid} of the MCP server is running and may still cause the effect")]
    ServerAlive { pid: u32 },
    #[error("this tool call id was already claimed")]
    CallAlreadyClaimed,
    #[error("resolving needs the outcome succeeded or not-applied, and a note")]
    FindingRequired,
    #[error("the guard holds no claim in this process, so it has no outcome to store")]
    NoClaim,
    #[error("the attempt already has an outcome")]
    AlreadyReported,
    #[error("the operation is in doubt with more than one payload")]
    MultiplePayloads,
    #[error("the guard has not requested a lookup")]
    LookupNotRequested,
    #[error("the payload's hash was lost, so a success without a payload would block every retry")]
    PayloadHashLost,
    #[error("no result was stored with the unknown outcome")]
    NoStoredResult,
}

impl Refusal {
    fn get_code_and_hint(&self) -> (&'static str, &'static str) {
        match self {
            Self::EnvelopeBlocked(..) => (
                "envelope-blocked",
                "pass the envelope that was claimed, or check this envelope for details",
            ),
            Self::OperationNotFound => (
                "operation-not-found",
                "compare the id with those in the journal's listing",
            ),
            Self::UnclaimedAttempt(..) => (
                "attempt-not-claimed",
                "pass the attempt number that the claim returned",
            ),
            Self::AmbiguousAttempt(..) => {
                ("attempt-ambiguous", "pass the envelope instead of the id")
            }
            Self::AttemptRequired => (
                "attempt-required",
                "name the attempt that had no effect and can no longer have one",
            ),
            Self::StaleAttempt(..) => (
                "attempt-stale",
                "make sure that the later attempt has ended, then check the provider again",
            ),
            Self::AlreadySucceeded => (
                "already-succeeded",
                "only an operator can overrule a success; see docs/recovery.md",
            ),
            Self::AttemptPayloadDiffers(..) => (
                "attempt-payload-differs",
                "if that attempt took effect, record it as succeeded",
            ),
            Self::NothingToOverrule => (
                "nothing-to-overrule",
                "resolve the operation without an overrule",
            ),
            Self::OverlappingAttempts => (
                "overlapping-attempts",
                "read the history and check the provider, then resolve the operation",
            ),
            Self::WorkerAlive { .. } => (
                "worker-alive",
                "stop that process and its children, then check the provider again; if the worker has abandoned the attempt, first record the attempt as unknown",
            ),
            Self::WorkerLivenessUnknown { .. } => (
                "worker-liveness-unknown",
                "verify that the worker has exited, check the provider again, and then confirm the exit",
            ),
            Self::CommandAlive { .. } | Self::CommandMayBeRunning => (
                "command-alive",
                "stop that process, then check the provider again",
            ),
            Self::ServerAlive { .. } => (
                "server-alive",
                "stop that process, then check the provider again",
            ),
            Self::CallAlreadyClaimed => (
                "call-already-claimed",
                "check that the hook is registered only once",
            ),
            Self::FindingRequired => (
                "finding-required",
                "state in the note what the provider showed",
            ),
            Self::NoClaim => (
                "no-claim",
                "store the outcome from the process that claimed",
            ),
            Self::AlreadyReported => (
                "already-reported",
                "only a lookup or an operator can correct an outcome",
            ),
            Self::MultiplePayloads => (
                "multiple-payloads",
                "an operator must determine which payload took effect",
            ),
            Self::LookupNotRequested => (
                "no-lookup",
                "pass a lookup's result only after the step LookUp",
            ),
            Self::PayloadHashLost => (
                "payload-hash-lost",
                "record the success with the payload that a retry has",
            ),
            Self::NoStoredResult => (
                "no-stored-result",
                "pass a receipt, or store the success without one",
            ),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let (code, hint) = refusal.get_code_and_hint();
        Self::new(ErrorKind::Refused, &refusal)
            .with_code(code)
            .with_hint(hint)
            .with_source(refusal)
    }
}
