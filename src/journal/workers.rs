//! Describes the worker of a new claim, and observes the workers of existing claims.

use super::clock::has_passed;
use super::marker::{self, Marker};
use super::process;
use crate::decision::{Liveness, MarkerSearch, Observation, OpenClaim, OperationState};
use crate::model::{Attempt, Record, Worker};

/// The worker of a claim. While its process is known to be alive, only that worker can release the
/// attempt.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Claimant {
    /// The process that calls the library.
    #[default]
    ThisProcess,
    /// The process that started this one.
    ParentProcess,
    /// A tool call that another program will make, with its id if it has one. Its outcome is stored
    /// with [`AttemptRef::Call`](crate::AttemptRef::Call).
    Call(Option<String>),
    /// This process, and a command that it starts with this marker.
    Gate(Marker),
    /// This process and, until the call has an outcome, a server that it started with this marker.
    Proxy(Marker),
}

/// What the gate knows about the processes of its command, without the process table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Survivors {
    /// Every process has exited.
    None,
    /// A process may be running. A complete process table can disprove that.
    Possible,
    /// A process has the output pipe open, even if that process has lost its marker.
    Certain,
}

impl Claimant {
    /// Whether the process table is complete, and has no process of this gate's command.
    pub(crate) fn has_command_exited(&self) -> bool {
        let worker = self.describe_worker();
        marker::find_marked_process(&worker, worker.marker.as_deref(), true)
            == MarkerSearch::NotFound
    }

    pub(crate) fn describe_worker(&self) -> Worker {
        match self {
            Self::ThisProcess => process::describe_self(),
            Self::ParentProcess => process::describe_parent(),
            Self::Call(_) => process::describe_host(),
            Self::Gate(marker) => Worker {
                marker: Some(marker.name().into()),
                ..process::describe_self()
            },
            Self::Proxy(marker) => Worker {
                server_marker: Some(marker.name().into()),
                ..process::describe_self()
            },
        }
    }

    pub(crate) fn call_id(&self) -> Option<&str> {
        match self {
            Self::Call(call_id) => call_id.as_deref(),
            _ => None,
        }
    }

    /// A tool never receives the key. A key in its claim would wrongly suggest that a lookup can
    /// search the provider by that key.
    pub(crate) fn uses_idempotency_key(&self) -> bool {
        !matches!(self, Self::Call(_) | Self::Proxy(_))
    }
}

/// The combined liveness of the unreported workers of an operation in doubt.
#[derive(Default)]
pub struct Activity {
    /// At least one worker is alive.
    pub is_running: bool,
    /// At least one worker is alive or of unknown liveness, and is not past its deadline.
    pub may_be_running: bool,
    /// The operation is in doubt, and no worker is known to be alive.
    pub is_idle: bool,
}

pub fn get_activity(state: &OperationState, is_local: bool) -> Activity {
    let mut activity = Activity::default();
    for claim in state.unreported_claims().filter(|_| state.is_in_doubt()) {
        let liveness = get_claim_liveness(claim, is_local);
        activity.is_running |= liveness == Liveness::Alive;
        activity.may_be_running |=
            liveness != Liveness::Exited && !claim.deadline.is_some_and(has_passed);
    }
    activity.is_idle = state.is_in_doubt() && !activity.is_running;
    activity
}

fn get_claim_liveness(claim: &OpenClaim, is_local: bool) -> Liveness {
    let worker = claim.parse_worker();
    worker.map_or(Liveness::Unknown, |worker| {
        process::get_liveness(&worker, is_local)
    })
}

/// Returns the attempt and the worker of each claim in one operation's
/// [history](crate::Journal::history) whose worker is alive and has not reported.
pub fn running_workers(history: &[Record]) -> Vec<(Attempt, Worker)> {
    let state = OperationState::from_records(history);
    let is_alive = |claim: &&OpenClaim| get_claim_liveness(claim, false) == Liveness::Alive;
    let running_claims = state.unreported_claims().filter(is_alive);
    Vec::from_iter(running_claims.filter_map(|claim| Some((claim.attempt, claim.parse_worker()?))))
}

/// Inspects the worker of each claim since the operation's last release.
pub fn observe_workers(state: &OperationState, is_local: bool) -> Vec<Observation> {
    let observe_claim = |claim: &OpenClaim| {
        let worker = claim.parse_worker()?;
        let search_marker = |marker: &Option<String>| {
            marker::find_marked_process(&worker, marker.as_deref(), is_local)
        };
        let is_caller =
            |pid| pid == std::process::id() || (!worker.is_guard && process::is_ancestor(pid));
        let liveness = (!claim.has_reported).then(|| process::get_liveness(&worker, is_local));
        let server_search = match liveness {
            Some(Liveness::Exited | Liveness::Unknown) => search_marker(&worker.server_marker),
            Some(Liveness::Alive) | None => MarkerSearch::Inconclusive,
        };
        Some(Observation {
            attempt: claim.attempt,
            has_reported: claim.has_reported,
            liveness: liveness.unwrap_or(Liveness::Unknown),
            is_caller: worker.pid.is_some_and(is_caller),
            command_search: search_marker(&worker.marker),
            server_search,
            worker,
        })
    };
    state.claims().iter().filter_map(observe_claim).collect()
}
