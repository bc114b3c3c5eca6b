//! `hook --namespace`.

use super::{Session, build_arguments, start_claude_session};
use crate::support::CommandResult;

fn send_call(session: &Session, namespace: &str, call_id: &str) -> CommandResult {
    let event = session.build_event(true, call_id, build_arguments(100));
    session.scratch.write("event", event.to_string());
    let command = format!("idempotency-check hook --namespace '{namespace}' rules j.jsonl < event");
    session.scratch.run_shell(&command)
}

#[test]
fn each_namespace_has_its_own_operations() {
    let session = start_claude_session();
    send_call(&session, "prod", "a").assert_exit_code(0);
    send_call(&session, "prod", "b").assert_exit_code(2);
    send_call(&session, "test", "c").assert_exit_code(0);
    let rows = session
        .scratch
        .run_line("list j.jsonl --json")
        .parse_json_lines();
    let ids = Vec::from_iter(rows.iter().map(|row| &row["operation_id"]));
    assert_eq!(ids, ["prod/ch_1:refund", "test/ch_1:refund"]);
}

#[test]
fn an_empty_namespace_blocks_the_call() {
    let session = start_claude_session();
    send_call(&session, "", "a")
        .assert_exit_code(2)
        .assert_stderr_contains("invalid-namespace");
    assert_eq!(
        session.scratch.read("j.jsonl").matches("started").count(),
        0
    );
}
