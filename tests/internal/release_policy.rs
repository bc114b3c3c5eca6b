//! `check_release` as a table over the reporter, the worker's liveness and the marker searches.

use super::samples;
use crate::decision::Liveness::{self, Alive, Exited, Unknown};
use crate::decision::MarkerSearch::{self, Found, Inconclusive, NotFound};
use crate::decision::{Observation, Report, Reporter, check_release};
use crate::{Attempt, Envelope, Error, Histories, Outcome, Record, Worker};

use ClaimKind::{Guarded, Manual};
use Source::{ConfirmingOperator, Guard, Lookup, Operator, RecordCommand};

#[derive(Clone, Copy, Debug, PartialEq)]
enum ClaimKind {
    Guarded,
    /// Made with `claim`, without a guard.
    Manual,
}

/// The source of the `not-applied`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    Guard,
    RecordCommand,
    Lookup,
    Operator,
    /// An operator who passes `--worker-ended`.
    ConfirmingOperator,
}

/// The claim, the report's source, `is_caller`, the worker's liveness, the search for the gate's
/// command, the search for the proxy's server, and the expected error code.
type Case = (
    ClaimKind,
    Source,
    bool,
    Liveness,
    MarkerSearch,
    MarkerSearch,
    Option<&'static str>,
);

/// The worker has not reported in any of these cases.
#[rustfmt::skip]
const CASES: [Case; 25] = [
    // Only the worker itself can release its attempt while it is alive.
    (Guarded, Guard,              true,  Alive,   NotFound,     Inconclusive, None),
    (Guarded, RecordCommand,      true,  Alive,   NotFound,     Inconclusive, Some("worker-alive")),
    (Guarded, Lookup,             true,  Alive,   NotFound,     Inconclusive, Some("worker-alive")),
    (Guarded, ConfirmingOperator, false, Alive,   NotFound,     Inconclusive, Some("worker-alive")),
    (Manual,  RecordCommand,      true,  Alive,   NotFound,     Inconclusive, None),
    (Manual,  RecordCommand,      false, Alive,   NotFound,     Inconclusive, Some("worker-alive")),
    (Manual,  Operator,           true,  Alive,   NotFound,     Inconclusive, Some("worker-alive")),
    // Unknown liveness needs a confirmation, unless the report can be the worker's own.
    (Guarded, Guard,              true,  Unknown, NotFound,     NotFound,     None),
    (Guarded, RecordCommand,      false, Unknown, NotFound,     NotFound,     Some("worker-liveness-unknown")),
    (Guarded, Lookup,             false, Unknown, NotFound,     NotFound,     Some("worker-liveness-unknown")),
    (Guarded, ConfirmingOperator, false, Unknown, NotFound,     NotFound,     None),
    (Manual,  RecordCommand,      false, Unknown, NotFound,     NotFound,     None),
    (Manual,  Operator,           false, Unknown, NotFound,     NotFound,     Some("worker-liveness-unknown")),
    // A worker that has exited blocks nothing.
    (Guarded, Operator,           false, Exited,  NotFound,     NotFound,     None),
    (Manual,  RecordCommand,      false, Exited,  NotFound,     NotFound,     None),
    // The gate's command can outlive the gate.
    (Guarded, Guard,              true,  Alive,   Found(8),     Inconclusive, Some("command-alive")),
    (Guarded, Guard,              true,  Alive,   Inconclusive, Inconclusive, None),
    (Guarded, ConfirmingOperator, false, Exited,  Found(8),     NotFound,     Some("command-alive")),
    (Guarded, Operator,           false, Exited,  Inconclusive, NotFound,     Some("worker-liveness-unknown")),
    (Guarded, ConfirmingOperator, false, Exited,  Inconclusive, NotFound,     None),
    // The proxy's server can outlive the proxy.
    (Guarded, Operator,           false, Exited,  NotFound,     Found(8),     Some("server-alive")),
    (Guarded, ConfirmingOperator, false, Exited,  NotFound,     Found(8),     Some("server-alive")),
    (Guarded, ConfirmingOperator, false, Unknown, NotFound,     Found(8),     Some("server-alive")),
    (Guarded, Operator,           false, Exited,  NotFound,     Inconclusive, Some("worker-liveness-unknown")),
    (Guarded, ConfirmingOperator, false, Exited,  NotFound,     Inconclusive, None),
];

#[test]
fn a_release_is_refused_while_a_process_may_still_cause_the_effect() {
    let envelope = Envelope::parse(&samples::build_envelope("pay", 100)).unwrap();
    let claim = samples::build_record("pay", r#""status":"started","attempt":1"#);
    let histories = Histories::from([Record::parse(&claim).unwrap()]);
    let release = Outcome::not_applied("declined");
    for case in CASES {
        let (claim_kind, source, is_caller, liveness, command_search, server_search, expected_code) =
            case;
        let reporter = match source {
            Guard => Reporter::Guard(&envelope),
            RecordCommand => Reporter::Worker(&envelope),
            Lookup => Reporter::Lookup(envelope.id()),
            Operator | ConfirmingOperator => Reporter::Operator(envelope.id()),
        };
        let report = Report {
            is_worker_exit_confirmed: source == ConfirmingOperator,
            ..Report::new(reporter, &release, Some(Attempt::FIRST))
        };
        let observation = Observation {
            attempt: Attempt::FIRST,
            worker: Worker {
                pid: Some(7),
                is_guard: claim_kind == Guarded,
                ..Worker::default()
            },
            has_reported: false,
            liveness,
            is_caller,
            command_search,
            server_search,
        };
        let result = check_release(&report, report.attempt, &histories, &[observation]);
        let error = result.err().map(Error::from);
        assert_eq!(error.as_ref().map(Error::code), expected_code, "{case:?}");
    }
}
