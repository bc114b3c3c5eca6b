//! The release policy. A release is the only record that can lead to a second effect, and every
//! report of `not-applied` passes [`check_release`], whoever makes it.
//!
//! The policy fails closed: if a process that could still cause the effect has unknown liveness,
//! the release needs an operator's confirmation. `tests/internal/release_policy.rs` has the cases
//! as a table.

use super::history::{Histories, History};
use super::observation::{Liveness, MarkerSearch, Observation};
use super::refusal::Refusal;
use super::report::{Report, Reporter};
use crate::model::{Attempt, Worker};
use crate::text::quote::quote_if_ambiguous;

/// Returns the attempt that `report` may release, or the first condition that forbids the release.
///
/// `named_attempt` comes from the report, or from the claim of its tool call. `observations` has
/// the worker of each claim since the last release.
pub fn check_release(
    report: &Report,
    named_attempt: Option<Attempt>,
    histories: &Histories,
    observations: &[Observation],
) -> Result<Attempt, Refusal> {
    // A slow worker or a second operator must not release a later claim.
    let id = report.reporter.operation_id();
    let state = histories.get_state(id);
    let attempt = state.ensure_current(named_attempt.ok_or(Refusal::AttemptRequired)?)?;

    let history = histories.get(id).ok_or(Refusal::OperationNotFound)?;
    if !history.successes.is_empty() && !report.is_overrule {
        return Err(Refusal::AlreadySucceeded);
    }
    // A worker or a lookup knows the outcome of only one of the overlapping attempts.
    if state.requires_manual_resolution() && !matches!(report.reporter, Reporter::Operator(_)) {
        return Err(Refusal::OverlappingAttempts);
    }
    if history.expired_attempts.has_late_record && !report.reporter.is_external_observer() {
        return Err(Refusal::OverlappingAttempts);
    }
    // A guard's retried release must not cancel an `unknown` that the guard stored later. A hook's
    // release must not cancel an `unknown` either, because that may belong to a second tool call.
    let may_be_late = report.is_retry || matches!(report.reporter, Reporter::Hook(..));
    if may_be_late && state.is_in_doubt() && !state.has_unreported_claim(attempt) {
        return Err(Refusal::AlreadyReported);
    }
    // Whatever the provider shows now, a running process can still cause the effect.
    for observation in observations {
        check_worker_stopped(report, observation)?;
        check_command_stopped(report, observation, history)?;
    }
    if report.may_have_survivors {
        return Err(Refusal::CommandMayBeRunning);
    }
    Ok(attempt)
}

/// Refuses the release while the worker's own process, or a proxy's MCP server, may be running the
/// attempt.
fn check_worker_stopped(report: &Report, observation: &Observation) -> Result<(), Refusal> {
    let worker = &observation.worker;
    // A tool call has no process to check, and a worker that has reported has stopped sending.
    let (Some(pid), false) = (worker.pid, observation.has_reported) else {
        return Ok(());
    };
    // A running worker may release its own attempt. For a guard's claim, only the guard counts as
    // the worker. An operator never counts, because an agent's shell descends from its worker.
    let is_reported_by_worker = observation.is_caller
        && match report.reporter {
            Reporter::Guard(_) => true,
            reporter => !worker.is_guard && !reporter.is_external_observer(),
        };
    // A worker without a guard may record its own release from any host.
    let requires_exit_evidence = worker.is_guard || report.reporter.is_external_observer();
    match (observation.liveness, observation.server_search) {
        (Liveness::Alive | Liveness::Unknown, _) if is_reported_by_worker => Ok(()),
        (Liveness::Alive, _) => Err(Refusal::WorkerAlive {
            worker: describe_worker(worker),
            pid,
        }),
        (Liveness::Unknown, _) if requires_exit_evidence && !report.is_worker_exit_confirmed => {
            require_confirmed_exit(report, worker)
        }
        // The worker counts as exited from here on. An MCP server outlives a proxy that is killed,
        // and continues the call.
        (_, MarkerSearch::Found(pid)) => Err(Refusal::ServerAlive { pid }),
        (_, MarkerSearch::Inconclusive) => require_confirmed_exit(report, worker),
        (_, MarkerSearch::NotFound) => Ok(()),
    }
}

/// Refuses the release while a process of the gate's command may be running. Such a process can
/// outlive the gate's report, so the check also applies to a worker that has reported.
fn check_command_stopped(
    report: &Report,
    observation: &Observation,
    history: &History,
) -> Result<(), Refusal> {
    let may_have_survivors = match report.reporter {
        // A gate reports its own survivors in `Report::may_have_survivors`, which `check_release` tests.
        Reporter::Guard(_) => false,
        // A gate that reported without `lived_on` saw every process of its command exit.
        _ => !observation.has_reported || history.has_surviving_process(),
    };
    match observation.command_search {
        MarkerSearch::Found(pid) => Err(Refusal::CommandAlive { pid }),
        MarkerSearch::Inconclusive if may_have_survivors => {
            require_confirmed_exit(report, &observation.worker)
        }
        MarkerSearch::Inconclusive | MarkerSearch::NotFound => Ok(()),
    }
}

/// An operator's confirmation replaces missing evidence. It never overrides a process that is
/// known to be alive.
fn require_confirmed_exit(report: &Report, worker: &Worker) -> Result<(), Refusal> {
    if report.is_worker_exit_confirmed {
        return Ok(());
    }
    Err(Refusal::WorkerLivenessUnknown {
        worker: describe_worker(worker),
    })
}

fn describe_worker(worker: &Worker) -> String {
    quote_if_ambiguous(&worker.to_string()).into_owned()
}

/// Whether an `unknown` for `attempt` needs the flag `lived_on`, which prevents a later release by
/// a lookup.
pub fn may_still_be_running(
    report: &Report,
    attempt: Attempt,
    observations: &[Observation],
) -> bool {
    // An attempt that is already released has no observation, so only its gate's view counts.
    report.may_have_survivors
        || observations.iter().any(|observation| {
            observation.attempt == attempt && may_have_running_process(report, observation)
        })
}

fn may_have_running_process(report: &Report, observation: &Observation) -> bool {
    let is_third_party_report =
        !observation.has_reported && !matches!(report.reporter, Reporter::Guard(_));
    let is_guard_alive = observation.worker.is_guard && observation.liveness == Liveness::Alive;
    (is_third_party_report && is_guard_alive)
        || match observation.command_search {
            MarkerSearch::Found(_) => true,
            // Without a complete process table, only the gate knows whether its command has exited.
            MarkerSearch::Inconclusive => is_third_party_report,
            MarkerSearch::NotFound => false,
        }
}
