//! A journal that the hook of version 0.3.0 wrote keeps its receipts.

use super::*;
use crate::support::JOURNAL_OF_0_3_0;

#[test]
fn a_retry_gets_the_stored_result_without_its_metadata() {
    for session in start_sessions_with_rule(
        json!({"id": "{charge}:refund", "ignore": ["reason"], "succeeded": true}),
    ) {
        session.scratch.write("j.jsonl", JOURNAL_OF_0_3_0);
        assert_eq!(
            session.read_history()[1]["receipt"]["_meta"]["token"],
            "hunter2"
        );
        let stderr = session
            .send_before("b", build_arguments(100))
            .assert_exit_code(2)
            .assert_stderr_contains("already succeeded")
            .assert_stderr_contains("re_1")
            .stderr;
        assert!(!stderr.contains("hunter2"), "{stderr}");
        assert_eq!(session.scratch.read("j.jsonl"), JOURNAL_OF_0_3_0);
    }
}
